package throttle_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/paceline-go/paceline/throttle"
)

func TestParseRate(t *testing.T) {
	for text, want := range map[string]string{
		"100/s": "100 1s", "100/sec": "100 1s", " 100 / Second ": "100 1s", "17/30s": "17 30s", "6,000 per minute": "6000 1m0s",
		"10k/day": "10000 24h0m0s", "5r/s": "5 1s", "0.5/s": "1 2s", "2.5/s": "5 2s", "100 per 10 seconds": "100 10s",
	} {
		if n, period, err := throttle.ParseRate(text); err != nil || fmt.Sprint(n, period) != want {
			t.Errorf("%q: got %d per %v, %v", text, n, period, err)
		}
	}
	for text, cause := range map[string]string{"5/m": "minute", "1,5/s": "comma", "100/month": "month", "100": "100/s", "0/s": "", "-1/s": "", "1/0s": "", "1e99/s": ""} {
		if _, _, err := throttle.ParseRate(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want an error about %q", text, err, cause)
		}
	}
}

func FuzzParseRate(f *testing.F) {
	for _, text := range []string{"0.0000001/day", "999999999999999999999k/ms", "1/99999999999h", "1.5k per 2.5 min"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		n, period, err := throttle.ParseRate(text)
		if err != nil {
			return
		}
		limit := throttle.Rate(n, period)
		if again, same, err := throttle.ParseRate(limit.String()); limit.Validate() != nil || err != nil || again != n || same != period {
			t.Errorf("%q gave %v, which reads as %d per %v, %v", text, limit, again, same, err)
		}
	})
}
