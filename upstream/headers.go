package upstream

import (
	"cmp"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// longestWait keeps absurd numbers in range. The bucket caps a wait further, and logs that.
const longestWait = 10 * 365 * 24 * time.Hour

// gauge is what a reply says about one of the vendor's limits. A count that it does not give is negative.
type gauge struct {
	cost        string // empty for requests
	left, limit int64
	reset       time.Duration
	// refills is set if the reset is when a refilling bucket is full again, not when a window ends.
	refills bool
}

// serverTime returns the server's clock. Its Date has whole seconds, so ours is used where it agrees.
func serverTime(h http.Header, now time.Time) time.Time {
	if date, err := http.ParseTime(h.Get("Date")); err == nil && !now.Truncate(time.Second).Equal(date) {
		return date
	}
	return now
}

// statedWait returns the wait that the headers ask for outright, or 0.
func statedWait(h http.Header, now time.Time) time.Duration {
	millis, _ := strconv.ParseFloat(h.Get("Retry-After-Ms"), 64)
	return cmp.Or(seconds(millis/1000), parseWait(h.Get("Retry-After"), h, now))
}

func seconds(n float64) time.Duration {
	if n > 0 && !math.IsInf(n, 0) {
		return time.Duration(min(n, longestWait.Seconds()) * float64(time.Second))
	}
	return 0
}

// parseWait reads seconds, a duration, an epoch in seconds or milliseconds, or a timestamp. Junk and the past give 0.
func parseWait(text string, h http.Header, now time.Time) time.Duration {
	if text = strings.TrimSpace(text); text == "" {
		return 0
	}
	if n, err := strconv.ParseFloat(text, 64); err == nil {
		if n > 1e12 {
			n /= 1000
		}
		if n > 1e9 {
			n -= float64(serverTime(h, now).UnixMilli()) / 1000
		}
		return seconds(n).Round(time.Microsecond)
	}
	if d, err := time.ParseDuration(text); err == nil {
		return min(max(0, d), longestWait)
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		at, _ = http.ParseTime(text)
	}
	return min(max(0, at.Sub(serverTime(h, now))), longestWait)
}

func parseCount(text string) int64 {
	if n, err := strconv.ParseFloat(strings.TrimSpace(text), 64); err == nil && n >= 0 {
		return int64(min(n, 1e15))
	}
	return -1
}

// gaugeName matches, say, X-RateLimit-Remaining, X-RateLimit-Reset-Tokens and Anthropic-RateLimit-Input-Tokens-Limit.
var gaugeName = regexp.MustCompile(`^(?:x-|anthropic-)?rate-?limit-(?:([a-z-]+)-)??(remaining|limit|reset-after|reset)(?:-([a-z-]+))?$`)

// readGauges returns every limit that the headers report on.
func readGauges(h http.Header, now time.Time) (gauges []gauge) {
	var fields map[string]map[string]string // by dimension, then by role
	for name, values := range h {
		if !strings.Contains(name, "imit-") || len(values) == 0 {
			continue
		}
		if m := gaugeName.FindStringSubmatch(strings.ToLower(name)); m != nil {
			if fields == nil {
				fields = map[string]map[string]string{}
			}
			if fields[m[1]+m[3]] == nil {
				fields[m[1]+m[3]] = map[string]string{}
			}
			fields[m[1]+m[3]][m[2]] = values[0]
		}
	}
	add := func(dimension string, f map[string]string) {
		g := gauge{left: parseCount(cmp.Or(f["remaining"], f["r"])), limit: parseCount(f["limit"])}
		g.reset = parseWait(cmp.Or(f["reset-after"], f["reset"], f["t"]), h, now)
		if g.refills = dimension == "requests" || strings.HasSuffix(dimension, "tokens"); g.refills && dimension != "requests" {
			g.cost = dimension
		}
		gauges = append(gauges, g)
	}
	for dimension, f := range fields {
		add(dimension, f)
	}
	// The IETF field is a list of policies with parameters or, in older drafts, one list of pairs.
	for _, value := range h["Ratelimit"] {
		policies := []string{strings.ReplaceAll(value, ",", ";")}
		if strings.Contains(value, ";") {
			policies = strings.Split(value, ",")
		}
		for _, policy := range policies {
			f := map[string]string{}
			for pair := range strings.SplitSeq(policy, ";") {
				name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
				f[name] = value
			}
			if parseCount(cmp.Or(f["remaining"], f["r"])) >= 0 {
				add("", f)
			}
		}
	}
	return gauges
}
