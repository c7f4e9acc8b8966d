// Package httplimit protects a net/http handler with a throttle.Bucket.
//
// A request's client is the bucket's tenant, so a limit made with PerTenant is per client, one made
// with Per(RouteKey) is per route, and a plain one is for the whole system.
package httplimit

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/paceline-go/paceline/throttle"
)

// RouteKey is the key under which a request's route reaches the bucket.
const RouteKey = "route"

// Config describes the middleware. Bucket is required.
type Config struct {
	Bucket *throttle.Bucket
	// Client names a request's client. Where it is nil or returns "", the client is the IP address,
	// or for IPv6 its /64 network.
	Client func(*http.Request) string
	// Plan names the client's entry in the bucket's Plans.
	Plan func(*http.Request) string
	// Route names a request's route. Default: the pattern of the http.ServeMux that the middleware wraps or is inside.
	Route func(*http.Request) string
	// TrustedProxies are the only peers whose X-Forwarded-For is believed.
	TrustedProxies []netip.Prefix
	// MaxDelay is how long a request may wait for its turn before it is refused. Default: no waiting.
	MaxDelay time.Duration
}

// Wrap returns next behind the limits. It answers 429 to a request that they refuse, and 503 while
// the bucket's store is down.
func Wrap(next http.Handler, config Config) http.Handler {
	if config.Route == nil {
		config.Route = func(r *http.Request) string { return r.Pattern }
		if mux, ok := next.(*http.ServeMux); ok {
			config.Route = func(r *http.Request) string {
				_, pattern := mux.Handler(r)
				return pattern
			}
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, err := config.decide(r)
		if d.Limit > 0 {
			describe(w.Header(), d)
		}
		switch {
		case err != nil:
			refuse(w, http.StatusServiceUnavailable, time.Second)
		case !d.Granted:
			refuse(w, http.StatusTooManyRequests, d.RetryAfter)
		default:
			defer d.Grant.Release()
			next.ServeHTTP(w, r)
		}
	})
}

func (c *Config) decide(r *http.Request) (throttle.Decision, error) {
	request := throttle.Request{Tenant: c.client(r), Keys: map[string]string{RouteKey: c.Route(r)}}
	if c.Plan != nil {
		request.Plan = c.Plan(r)
	}
	d, err := c.Bucket.Take(r.Context(), request)
	if err != nil || d.Granted || d.RetryAfter > c.MaxDelay || c.MaxDelay <= 0 {
		return d, err
	}
	d.Grant, err = c.Bucket.Acquire(r.Context(), c.MaxDelay, request)
	if wait, late := errors.AsType[*throttle.WaitError](err); late {
		d.RetryAfter = wait.RetryAfter
		return d, nil
	}
	d.Granted = err == nil
	return d, err
}

// describe sets the fields of the IETF draft "RateLimit header fields for HTTP".
func describe(h http.Header, d throttle.Decision) {
	if d.Period == 0 {
		h.Set("RateLimit-Policy", fmt.Sprintf(`"default";q=%d;qu="concurrent-requests"`, d.Limit))
	} else {
		h.Set("RateLimit-Policy", fmt.Sprintf(`"default";q=%d;w=%d`, d.Limit, seconds(d.Period)))
	}
	if !d.Granted {
		d.Remaining, d.Reset = 0, d.RetryAfter
	}
	h.Set("RateLimit", fmt.Sprintf(`"default";r=%d;t=%d`, d.Remaining, seconds(d.Reset)))
}

func refuse(w http.ResponseWriter, status int, wait time.Duration) {
	w.Header().Set("Retry-After", strconv.FormatInt(max(1, seconds(wait)), 10))
	http.Error(w, http.StatusText(status), status)
}

func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
