package pause

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// Heard holds the pauses that this process has just heard of, so that those who sleep on an earlier booking do not
// go ahead. Bookings are known by their round: the number of the store call that made them. It is safe for concurrent use.
type Heard struct {
	until atomic.Int64 // the end of the last

	mu      sync.Mutex
	byKey   map[string]heard
	pruneAt int
}

type heard struct {
	round int64
	until time.Duration
}

// Add voids the bookings on key, up to those of a round, until a time.
func (h *Heard) Add(now time.Duration, key string, round int64, until time.Duration) {
	until = min(until, now+timing.LongWait)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byKey == nil {
		h.byKey = map[string]heard{}
	}
	if len(h.byKey) > h.pruneAt {
		maps.DeleteFunc(h.byKey, func(_ string, old heard) bool { return old.until <= now })
		h.pruneAt = 2*len(h.byKey) + 16
	}
	h.byKey[key] = heard{round, until}
	h.until.Store(max(h.until.Load(), int64(until)))
}

// Voids reports whether a booking of a round is void.
func (h *Heard) Voids(now time.Duration, keys []string, round int64) bool {
	if int64(now) >= h.until.Load() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, key := range keys {
		if p, ok := h.byKey[key]; ok && round <= p.round && now < p.until {
			return true
		}
	}
	return false
}
