package throttle

import (
	"context"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
	"github.com/paceline-go/paceline/throttle/internal/waitq"
)

// Decision is the answer to Take or Peek. Remaining, Limit, Period and Reset describe the limit that
// has room for the fewest further requests of the same size; Limit is zero if none applies.
type Decision struct {
	Granted bool
	// Remaining is what that limit could grant at once. It is at most 1 for a slow paced Rate.
	Remaining int64
	// Limit is that limit's count or capacity, and Period its period.
	Limit  int64
	Period time.Duration
	// RetryAfter is the least wait before a refused request could be granted.
	RetryAfter time.Duration
	// Reset is how long until that limit has all its tokens again.
	Reset time.Duration
	// Grant is set when Take granted the request.
	Grant *Grant
}

// Take grants req if that needs no waiting. A refusal is not an error, and spends nothing.
func (b *Bucket) Take(ctx context.Context, req Request) (Decision, error) {
	c, err := b.resolve(&req)
	if err == nil {
		err = ctx.Err()
	}
	var bk waitq.Booking
	var d Decision
	if err == nil {
		d, err = b.take(ctx, &c, &bk)
	}
	switch {
	case err != nil:
		b.metrics.count(err)
	case !d.Granted:
		b.metrics.count(ErrTimeout)
	default:
		b.metrics.count(nil)
		d.Grant = &Grant{bucket: b, request: req.detached(), demand: c, booking: bk}
		if c.TakesSlots() {
			d.Grant.held = new(c)
		}
	}
	return d, err
}

func (b *Bucket) take(ctx context.Context, c *rules.Demand, bk *waitq.Booking) (Decision, error) {
	if b.direct(c) {
		var res engine.Result
		op := engine.Op{Verb: engine.Take, Flags: engine.Detail, Layout: &c.Layout.Engine, Units: c.Units, Count: 1}
		bk.Start, bk.Round = b.store.clock.Local(), b.pump.rounds.Load()
		bk.Made, bk.At = b.store.memory.take(b.store.fakeClock, c.Keys, &op, &res)
		bk.Marks, res.Now = res.Marks, bk.Made
		if res.Outcome == engine.Done || res.Blocker().Rule >= 0 { // a gate may have a probe to send, which is the pump's business
			return decide(c.Layout, &res), nil
		}
	}
	w := b.callers.get(b.store.clock.Local())
	w.Demand, w.Instant, w.Detail = *c, true, true
	if err := w.ask(ctx); err != nil {
		return Decision{}, err
	}
	*bk = w.Booking
	bk.Start = bk.Answered
	d := decide(c.Layout, &w.Result)
	b.callers.put(w)
	return d, nil
}

func decide(layout *rules.Layout, res *engine.Result) Decision {
	d := Decision{Granted: res.Outcome == engine.Done}
	if tight := res.Tightest; tight.At > 0 {
		l := &layout.Scopes[tight.Scope].Limits[tight.Rule]
		d.Remaining, d.Reset = int64(res.Left), timing.Duration(tight.At-res.Now)
		d.Limit, d.Period = max(l.Capacity(), d.Remaining), l.Period
		if l.Algorithm == rules.Concurrency {
			d.Period, d.Reset = 0, 0
		}
	}
	if !d.Granted {
		d.RetryAfter = timing.Duration(max(res.Shared.At, res.Own.At) - res.Now)
		if blocker := res.Blocker(); layout.EndUnknown(blocker) {
			d.RetryAfter = max(d.RetryAfter, waitq.SlotPoll)
		} else if blocker.Rule == engine.Paused {
			d.Remaining = 0
		}
	}
	return d
}

// Peek says whether Take would grant req now, and how the limits stand, without taking anything.
func (b *Bucket) Peek(ctx context.Context, req Request) (Decision, error) {
	c, err := b.resolve(&req)
	if err != nil {
		return Decision{}, err
	}
	now, states, err := b.callers.read(ctx, c.Keys)
	if err != nil {
		return Decision{}, err
	}
	var machine engine.Machine
	var before, tried engine.Result
	op := engine.Op{Verb: engine.Take, Flags: engine.Detail, Layout: &c.Layout.Engine, Units: c.Units}
	machine.Apply(now, b.store.holder, &op, states, &before)
	op.Count = 1
	machine.Apply(now, b.store.holder, &op, states, &tried)
	tried.Now, tried.Left, tried.Tightest = now, before.Left, before.Tightest
	return decide(c.Layout, &tried), nil
}

// Available returns the Remaining of Peek: how many tokens req's tightest limit could grant now.
func (b *Bucket) Available(ctx context.Context, req Request) (int64, error) {
	d, err := b.Peek(ctx, req)
	return d.Remaining, err
}
