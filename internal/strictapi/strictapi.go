// Package strictapi is a rate-capped API that counts what reaches it, for the demo, the examples and the tests.
package strictapi

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/gjson"
)

// API is an http.Handler. It takes a JSON event with an "id", or a list of them, and answers an
// event that has a "reply" with that status. Set its fields before the first call.
type API struct {
	// Limit is the most calls that it accepts in any Period, or 0 for no limit.
	Limit  int
	Period time.Duration
	// Latency is how long an accepted call takes.
	Latency time.Duration

	mu       sync.Mutex
	counts   Counts
	accepted []time.Time
	keys     map[string]string // by event
	owners   map[string]string // by key
	done     map[string]int
}

// Counts is what the API has seen.
type Counts struct {
	Calls, Throttled int
	// Unique and Duplicates count accepted events.
	Unique, Duplicates int
	// BadKeys counts calls whose idempotency key was missing, had changed, or was another event's.
	BadKeys int
	// Took is the time from the first accepted call to the last.
	Took time.Duration
}

// Counts returns what the API has seen so far.
func (a *API) Counts() Counts {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.counts
}

// Accepted returns the times of the accepted calls.
func (a *API) Accepted() []time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.accepted)
}

// Times returns how often the event with this id was accepted.
func (a *API) Times(id string) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.done[id]
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	status, wait := a.admit(gjson.ParseBytes(body), r.Header.Get("Idempotency-Key"))
	if wait > 0 {
		w.Header().Set("Retry-After", fmt.Sprint(math.Ceil(wait.Seconds())))
	}
	if status != http.StatusOK {
		http.Error(w, http.StatusText(status), status)
		return
	}
	time.Sleep(a.Latency)
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, `{"ok":true}`)
}

func (a *API) admit(call gjson.Result, key string) (status int, wait time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if a.counts.Calls++; a.done == nil {
		a.keys, a.owners, a.done = map[string]string{}, map[string]string{}, map[string]int{}
	}
	if id := call.Get("id").String(); call.IsObject() {
		if _, seen := a.keys[id]; key == "" || seen && a.keys[id] != key || !seen && a.owners[key] != "" {
			a.counts.BadKeys++
		}
		a.keys[id], a.owners[key] = key, id
	}
	if oldest := len(a.accepted) - a.Limit; a.Limit > 0 && oldest >= 0 {
		if wait = a.accepted[oldest].Add(a.Period).Sub(now); wait > 0 {
			a.counts.Throttled++
			return http.StatusTooManyRequests, wait
		}
	}
	a.accepted = append(a.accepted, now)
	a.counts.Took = now.Sub(a.accepted[0])
	for _, event := range call.Array() {
		if !event.Get("id").Exists() {
			return http.StatusBadRequest, 0
		} else if reply := event.Get("reply"); reply.Exists() {
			return int(reply.Int()), 0
		}
	}
	for _, event := range call.Array() {
		id := event.Get("id").String()
		if a.done[id]++; a.done[id] == 1 {
			a.counts.Unique++
		} else {
			a.counts.Duplicates++
		}
	}
	return http.StatusOK, 0
}
