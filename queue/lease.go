package queue

import (
	"math"
	"sync"
	"time"
)

// Lease is the time for which a source promises to give a message to no one
// else. Messages may share one. The driver writes it and the consumer reads it,
// concurrently. A nil Lease never ends.
type Lease struct {
	mu      sync.Mutex
	until   time.Time
	revoked bool
}

// NewLease returns a lease that ends at until. Count that from before the
// request that won it, so that the lease ends no later than the broker's.
func NewLease(until time.Time) *Lease { return &Lease{until: until} }

// Renew moves the end of the lease to until.
func (l *Lease) Renew(until time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.until = until
}

// Revoke asks for the message back: no call starts on it, but one that has
// started may finish in the time that is left.
func (l *Lease) Revoke() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.revoked = true
}

// Lose says that someone else may have the message already. A call on it is cancelled.
func (l *Lease) Lose() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.until, l.revoked = time.Time{}, true
}

// Left returns the time from now to the end of the lease, which is 0 once it has
// ended, and whether it was revoked.
func (l *Lease) Left(now time.Time) (left time.Duration, revoked bool) {
	if l == nil {
		return math.MaxInt64, false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(0, l.until.Sub(now)), l.revoked
}
