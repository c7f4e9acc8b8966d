package httplimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle"
)

func guarded(limits throttle.Config, config Config) func(path, key string) *httptest.ResponseRecorder {
	if limits.Name = "api"; limits.Store == nil {
		limits.Store = throttle.NewMemoryStore()
	}
	config.Bucket, _ = throttle.NewBucket(limits)
	mux := http.NewServeMux()
	mux.HandleFunc("/a/{id}", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/b", func(http.ResponseWriter, *http.Request) {})
	handler := Wrap(mux, config)
	return func(path, key string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
		r.Header.Set("X-Key", key)
		handler.ServeHTTP(w, r)
		return w
	}
}

func Example() {
	bucket, _ := throttle.NewBucket(throttle.Config{
		Name: "api", Store: throttle.NewMemoryStore(), Clock: clockwork.NewFakeClock(),
		Limits: []throttle.Limit{throttle.TokenBucket(10, 10, time.Minute).PerTenant()},
	})
	handler := Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), Config{Bucket: bucket})
	for call := 1; call <= 11; call++ {
		w := httptest.NewRecorder()
		if handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil)); call >= 10 {
			fmt.Printf("%d: %d %s %s [%s]\n", call, w.Code, w.Header().Get("RateLimit-Policy"), w.Header().Get("RateLimit"), w.Header().Get("Retry-After"))
		}
	}
	// Output:
	// 10: 200 "default";q=10;w=60 "default";r=0;t=60 []
	// 11: 429 "default";q=10;w=60 "default";r=0;t=6 [6]
}

func TestClientsRoutesPlansAndTheWhole(t *testing.T) {
	get := guarded(throttle.Config{
		Limits: []throttle.Limit{throttle.SlidingWindow(1, time.Hour).PerTenant().Per(RouteKey), throttle.SlidingWindow(5, time.Hour)},
		Plans:  map[string][]throttle.Limit{"gold": {throttle.SlidingWindow(9, time.Hour)}},
	}, Config{Client: Header("X-Key"), Plan: func(r *http.Request) string { return r.Header.Get("X-Key") }})
	for i, row := range []struct {
		path, key string
		want      int
	}{{"/a/1", "x", 200}, {"/a/2", "x", 429}, {"/b", "x", 200}, {"/b", "", 200}, {"/b", "gold", 200}, {"/b", "gold", 200}, {"/b", "gold", 429}} {
		if got := get(row.path, row.key).Code; got != row.want {
			t.Errorf("call %d got %d, want %d", i+1, got, row.want)
		}
	}
}

func TestDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		get := guarded(throttle.Config{Limits: []throttle.Limit{throttle.GCRA(1, time.Second, 1), throttle.SlidingWindow(2, time.Hour)}}, Config{MaxDelay: 2 * time.Second})
		start := time.Now()
		if got := fmt.Sprint(get("/b", "").Code, get("/b", "").Code, get("/b", "").Code, time.Since(start).Round(time.Millisecond)); got != "200 200 429 1s" {
			t.Errorf("got %s", got)
		}
	})
}

type downStore struct{}

func (downStore) Update(context.Context, throttle.Batch) error { return errors.New("down") }

func TestAStoreThatIsDown(t *testing.T) {
	for want, fallback := range map[int]throttle.Fallback{503: {}, 200: throttle.FailOpen()} {
		get := guarded(throttle.Config{Store: downStore{}, WhenDown: fallback, Limits: []throttle.Limit{throttle.Rate(1, time.Hour)}}, Config{})
		if got := get("/b", "").Code; got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	}
}

func TestClientAddress(t *testing.T) {
	config := Config{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}
	for _, row := range [][3]string{
		{"192.0.2.1:1", "198.51.100.1", "192.0.2.1"},
		{"10.0.0.1:1", "203.0.113.9, 198.51.100.1:443, 10.0.0.2", "198.51.100.1"},
		{"[::ffff:10.0.0.1]:1", "2001:db8:1:2:3::4", "2001:db8:1:2::/64"},
		{"10.0.0.1:1", "198.51.100.1, junk", "10.0.0.1"},
	} {
		if got := config.client(&http.Request{RemoteAddr: row[0], Header: http.Header{"X-Forwarded-For": {row[1]}}}); got != row[2] {
			t.Errorf("%q gave %s", row, got)
		}
	}
}
