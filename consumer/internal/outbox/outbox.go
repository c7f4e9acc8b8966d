// Package outbox gathers writes to a broker or a sink into batches, one at a time, and says when to
// make them and when to try them again.
package outbox

import (
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	// A batch has at most this many items, and takes no more once it has this many bytes.
	maxItems, maxBytes = 1000, 4 << 20
	// An outbox is stuck once this many items have been failing for this long: more than a stray one.
	stuckItems, stuckFor = 3, time.Second
	// firstBackoff is also the longest that a new item waits for its first write while others back off.
	firstBackoff = 100 * time.Millisecond
)

// Outbox is not safe for concurrent use.
type Outbox[T any] struct {
	linger time.Duration
	size   func(T) int

	pending, sending []T
	bytes            int
	dueAt            time.Time
	untriedSince     time.Time // when the first item was added after the last write began, or zero

	failures     int
	failingSince time.Time
	backoff      backoff.ExponentialBackOff
}

// New returns an outbox in which an item waits for company for linger. An item's size must not change while it is there.
func New[T any](linger time.Duration, size func(T) int) *Outbox[T] {
	return &Outbox[T]{linger: linger, size: size, backoff: backoff.ExponentialBackOff{
		InitialInterval: firstBackoff, MaxInterval: 2 * time.Second, Multiplier: 2, RandomizationFactor: 0.5,
	}}
}

// Add queues an item.
func (o *Outbox[T]) Add(item T, now time.Time) {
	if len(o.pending) == 0 && o.failures == 0 {
		o.dueAt = now.Add(o.linger)
	}
	if o.untriedSince.IsZero() {
		o.untriedSince = now
	}
	o.Retry(item)
}

// Retry queues an item whose write has failed, to wait for a backoff.
func (o *Outbox[T]) Retry(item T) {
	o.pending, o.bytes = append(o.pending, item), o.bytes+o.size(item)
}

// Len counts the items, those being written included.
func (o *Outbox[T]) Len() int { return len(o.pending) + len(o.sending) }

// Bytes is their size.
func (o *Outbox[T]) Bytes() int { return o.bytes }

// Failures counts the writes that have failed since an item was last written.
func (o *Outbox[T]) Failures() int { return o.failures }

// Stuck reports whether its writes have been failing for a while.
func (o *Outbox[T]) Stuck(now time.Time) bool {
	return o.failures > 0 && o.Len() >= stuckItems && now.Sub(o.failingSince) >= stuckFor
}

// DueAt returns when the next write is due, or the zero time if none is waiting to begin.
func (o *Outbox[T]) DueAt() time.Time {
	if len(o.pending) == 0 || o.sending != nil {
		return time.Time{}
	}
	if first := o.untriedSince.Add(firstBackoff); !o.untriedSince.IsZero() && first.Before(o.dueAt) {
		return first
	}
	return o.dueAt
}

// Ready reports whether there is a batch to write now. Items stop lingering once there are enough of them.
func (o *Outbox[T]) Ready(enough int, now time.Time) bool {
	early := len(o.pending) >= min(enough, maxItems) && o.failures == 0
	return len(o.pending) > 0 && o.sending == nil && (early || !now.Before(o.DueAt()))
}

// Begin returns the batch that is Ready, or nil.
func (o *Outbox[T]) Begin(enough int, now time.Time) []T {
	if !o.Ready(enough, now) {
		return nil
	}
	count := 0
	for bytes := 0; count < min(len(o.pending), maxItems) && bytes < maxBytes; count++ {
		bytes += o.size(o.pending[count])
	}
	o.sending, o.pending = o.pending[:count:count], append([]T(nil), o.pending[count:]...)
	o.untriedSince = time.Time{}
	return o.sending
}

// End takes the outcome for each item of the batch. Those that were not written are the caller's
// again, to Retry or to drop.
func (o *Outbox[T]) End(outcomes []error, now time.Time) {
	failed := false
	for i, item := range o.sending {
		o.bytes -= o.size(item)
		if outcomes[i] == nil {
			o.failures = 0
			o.backoff.Reset()
		} else {
			failed = true
		}
	}
	o.sending = nil
	if !failed || o.failures > 0 && now.Before(o.dueAt) { // a write for a new item leaves the backoff as it is
		return
	}
	if o.failures == 0 {
		o.failingSince = now
	}
	o.failures++
	o.dueAt = now.Add(o.backoff.NextBackOff())
}
