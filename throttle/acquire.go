package throttle

import (
	"context"
	"fmt"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
	"github.com/paceline-go/paceline/throttle/internal/waitq"
)

// AcquireToken waits for one token, for at most timeout. It returns nil, a *WaitError that matches
// ErrTimeout, ctx's error, or one that matches ErrStoreDown. When the wait is known to outlast
// timeout or ctx it fails at once and spends nothing. A timeout of zero or less means no waiting.
// A bucket with a Concurrency limit needs Acquire, whose grant can be released.
func (b *Bucket) AcquireToken(ctx context.Context, timeout time.Duration) error {
	c := &b.store.rules.Get().Plain
	if c.Layout.HasSlots {
		return fmt.Errorf("throttle: bucket %q has a concurrency limit: use Acquire, and release the grant", b.Name())
	}
	err := b.acquire(ctx, timeout, &Request{}, waitq.NotStarted, c, nil)
	b.metrics.count(err)
	return err
}

// Acquire is AcquireToken for a Request. The caller must Release the grant if the bucket has a
// Concurrency limit. A request that no limit could ever grant fails with ErrTooCostly.
func (b *Bucket) Acquire(ctx context.Context, timeout time.Duration, req Request) (*Grant, error) {
	g := &Grant{bucket: b, request: req.detached()}
	if err := g.book(ctx, timeout, &g.request, waitq.NotStarted); err != nil {
		return nil, err
	}
	return g, nil
}

// Do runs fn once req is granted, with the grant in its context, and then releases the grant.
func (b *Bucket) Do(ctx context.Context, timeout time.Duration, req Request, fn func(context.Context) error) error {
	g, err := b.Acquire(ctx, timeout, req)
	if err != nil {
		return err
	}
	g.Begin(nil)
	defer g.Release()
	return fn(NewContext(ctx, g))
}

// acquire waits until c may start. It may replace *c only if out is not nil.
func (b *Bucket) acquire(ctx context.Context, timeout time.Duration, req *Request, stage waitq.Stage, c *rules.Demand, out *waitq.Booking) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	patience := max(0, timeout)
	if stage == waitq.NotStarted {
		patience = min(patience, c.Layout.MaxWait)
	}
	if deadline, ok := ctx.Deadline(); ok {
		patience = max(0, min(patience, time.Until(deadline)))
	}
	var bk waitq.Booking
	booked := false
	if b.direct(c) {
		var res engine.Result
		op := engine.Op{Verb: engine.Take, Layout: &c.Layout.Engine, Units: c.Units, Count: 1, Ahead: timing.Micros(min(patience, timing.Horizon))}
		bk.Round = b.pump.rounds.Load()
		bk.Made, bk.At = b.store.memory.take(b.store.fakeClock, c.Keys, &op, &res)
		booked, bk.Marks, bk.Waited = res.Outcome == engine.Done, res.Marks, bk.At > bk.Made
		if booked && !bk.Waited && out == nil {
			return nil
		}
	}
	now := b.store.clock.Local()
	bk.Start, bk.Answered = now+timing.Duration(bk.At-bk.Made), now
	if booked && !bk.Waited {
		*out = bk
		return nil
	}
	w := b.callers.get(now)
	w.Demand, w.Request, w.Booking, w.Instant = *c, req.rules(), bk, timeout <= 0
	w.Rank, w.OwnWait, w.HeadStart = waitq.Rank{Stage: stage, Priority: req.Priority, Group: req.Group}, req.OwnWait, req.HeadStart
	w.Deadline = timing.After(now, patience)
	if timeout > 0 {
		w.giveUp = timing.After(now, timeout)
	}
	if err := w.start(ctx, booked); err != nil {
		return err
	}
	if out != nil {
		*c, *out = w.Demand, w.Booking
	} else if w.Demand.TakesSlots() { // an Update added them while it waited, and it has no grant to release
		b.pump.freeSlots(&w.Demand)
	}
	b.callers.put(w)
	return nil
}
