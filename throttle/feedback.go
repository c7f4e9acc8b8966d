package throttle

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/pause"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
	"github.com/paceline-go/paceline/throttle/internal/waitq"
)

// answer is what the API made of one request.
type answer struct {
	accepted bool
	refusal  *Refusal
}

// Accepted reports any answer that was not a refusal for rate. It does not wait for the store.
func (g *Grant) Accepted() {
	g.mu.Lock()
	g.answer.accepted = true
	begun := g.begun
	g.mu.Unlock()
	if !begun {
		g.reportAcceptance()
	}
}

// reportAcceptance opens the gates that the latest request probed, if the API accepted it.
func (g *Grant) reportAcceptance() {
	var probes []string
	g.mu.Lock()
	if g.answer.accepted && g.answer.refusal == nil && !g.returned {
		probes, g.booking.Probes = g.booking.Probes, nil
	}
	g.mu.Unlock()
	for _, key := range probes {
		g.bucket.pump.edit(acceptProbe(g.bucket.pump, key))
	}
}

// Throttled reports a refusal for rate, and at once pauses the fleet: the request's tenant if it has
// one, and otherwise the whole bucket. It overrules Accepted. A second Throttled for one request
// counts only as far as it asks for a longer wait, or for All. It does not wait for the store.
//
// Unless Config.IsolateTenants is set, a second tenant's refusal hints at a limit that they share.
// The fleet then sends one request at a time, of other tenants, until one is accepted.
func (g *Grant) Throttled(r Refusal) {
	g.mu.Lock()
	c, bk, earlier, returned := g.demand, g.booking, g.answer.refusal, g.returned
	if earlier != nil {
		r = Refusal{Wait: max(r.Wait, earlier.Wait), All: r.All || earlier.All, Key: earlier.Key, Cost: earlier.Cost}
	}
	g.answer.refusal = new(r)
	g.mu.Unlock()
	if returned || earlier != nil && r == *earlier {
		return
	}
	p, longest := g.bucket.pump, c.Rules.MaxPause
	if r.Wait > longest {
		p.store.log.Warn("the API asked for a wait beyond the maximum pause", zap.Duration("asked", r.Wait), zap.Duration("pause", longest))
	}
	wait := max(0, min(r.Wait, longest))
	if wait > 0 {
		wait = max(wait, pause.Shortest)
	}
	if g.request.Blamed {
		p.permitProbes(bk.Probes)
		p.retry()
	} else {
		refusal := &report{pump: p, Refusal: pause.Refusal{
			Wait: wait, Cost: r.Cost, Demand: c, Tenant: g.request.Tenant, Holder: p.store.holder,
			StartAt: bk.At, MadeAt: bk.Made, AtCap: bk.Stored() && bk.Waited, Probes: bk.Probes,
		}}
		refusal.send(r.All, r.Key)
	}
	if c.Rules.Adaptive && bk.Stored() && earlier == nil {
		p.post(c.Keys, c.Adjustment(bk.At, c.With(rules.UnitTally, 0).Units))
	}
}

// Return releases the grant and gives back its tokens, as far as that cannot break a limit. After
// Spend, Settle or an earlier Return there is nothing to give back. It is never retried: after an
// error the tokens may stay spent.
func (g *Grant) Return(ctx context.Context) error {
	g.Release()
	g.mu.Lock()
	unused, c, bk := !g.spent && !g.settled && g.answer == (answer{}), g.demand, g.booking
	if unused {
		g.spent, g.returned = true, true
	}
	g.mu.Unlock()
	if !unused {
		return nil
	}
	g.bucket.pump.permitProbes(bk.Probes)
	return g.adjust(ctx, &c, &bk, nil)
}

// Settle replaces the estimates of the named costs with their true amounts, up or down. An amount
// above what is left is still charged, and later requests wait for it.
func (g *Grant) Settle(ctx context.Context, costs map[string]int64) error {
	b := g.bucket
	g.mu.Lock()
	c, bk, first := g.demand, g.booking, !g.settled
	units := slices.Clone(c.Units)
	if err := c.Rules.SetCosts(units, costs); err != nil {
		g.mu.Unlock()
		return b.store.named(err)
	}
	if g.returned {
		g.mu.Unlock()
		return nil
	}
	for unit := range units {
		units[unit] = min(units[unit], rules.MaxCount)
	}
	g.demand.Units, g.settled = slices.Clone(units), true
	g.mu.Unlock()
	if first {
		b.estimates.Learn(g.request.Costs, costs)
	}
	if slices.Equal(units, c.Units) {
		return nil
	}
	return g.adjust(ctx, &c, &bk, units)
}

// adjust turns what was booked into units, or with nil into nothing.
func (g *Grant) adjust(ctx context.Context, c *rules.Demand, bk *waitq.Booking, units []float64) error {
	if !bk.Stored() {
		return nil
	}
	b, op := g.bucket, c.Adjustment(bk.At, units)
	err := b.callers.runOp(ctx, c.Keys, op)
	if err == nil && slices.Min(op.Units) < 0 {
		b.pump.do(func(k *work) { k.queue.Refunded(b.store.clock.Local(), c.Keys) })
	}
	return err
}

// Remaining passes on the vendor's own count: left of the named cost, or of requests if cost is
// empty, may be spent until reset has passed. The fleet then spends no more than that, less what it
// has booked since this grant. A later report replaces it. It does not wait for the store.
func (g *Grant) Remaining(cost string, left int64, reset time.Duration) {
	g.mu.Lock()
	c, bk := g.demand, g.booking
	g.mu.Unlock()
	unit, feedbackScope := c.Rules.Unit(cost), c.Layout.FeedbackScope
	if unit < 0 || left < 0 || reset <= 0 {
		return
	}
	op := engine.Op{
		Verb: engine.Report, Layout: c.Layout.Scopes[feedbackScope].Alone, Unit: unit,
		Count: float64(min(left, rules.MaxCount)), Ahead: timing.Micros(min(reset, c.Rules.MaxPause)),
	}
	if bk.Marks != nil {
		op.Mark = bk.Marks[unit]
	}
	g.bucket.pump.post(c.Keys[feedbackScope:feedbackScope+1], op)
}
