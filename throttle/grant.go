package throttle

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
)

// Grant is leave to send a request, and the way to say what came of it. It is safe for concurrent
// use; reports are taken to be about the latest Spend.
type Grant struct {
	bucket  *Bucket
	request Request

	mu       sync.Mutex
	claim    claim // what is booked now
	booking  booking
	held     *claim // the slots, until Release
	spent    bool   // used or returned
	returned bool
	reported bool
	settled  bool
}

type grantKey struct{}

// NewContext returns a context that carries g.
func NewContext(ctx context.Context, g *Grant) context.Context {
	return context.WithValue(ctx, grantKey{}, g)
}

// FromContext returns the grant that ctx carries, or nil.
func FromContext(ctx context.Context) *Grant {
	g, _ := ctx.Value(grantKey{}).(*Grant)
	return g
}

// Bucket returns the bucket that made the grant.
func (g *Grant) Bucket() *Bucket { return g.bucket }

// Request returns what was asked for. Its maps must not be changed.
func (g *Grant) Request() Request { return g.request }

// book waits for a booking and makes it the grant's. Only the first takes slots.
func (g *Grant) book(ctx context.Context, timeout time.Duration, first bool) error {
	b, req := g.bucket, g.request
	c, err := b.resolve(&req)
	var bk booking
	if err == nil {
		if !first {
			req.OwnWait = 0
			if c.shape.slots {
				c = c.with(unitSlots, 0)
			}
		}
		c = b.estimates.pad(c)
		err = b.acquire(ctx, timeout, &req, &c, &bk)
	}
	if b.metrics.count(err); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.claim, g.booking, g.returned, g.reported, g.settled = c, bk, false, false, false
	if c.takesSlots() {
		held := c
		g.held = &held
	}
	return nil
}

// Spend is called right before each request goes on the wire. The first call uses the grant if it
// is still fresh and books again if not; each later call books one more like it, in the same
// concurrency slots. Only ctx bounds the wait, and the errors are those of Acquire.
func (g *Grant) Spend(ctx context.Context) error {
	b := g.bucket
	g.mu.Lock()
	unused, c, bk := !g.spent, g.claim, g.booking
	usable := unused && b.usable(b.now(), &c, &bk)
	g.spent = true
	if unused && !usable {
		g.returned, g.booking.probes = true, nil
	}
	g.mu.Unlock()
	if usable {
		return nil
	}
	if unused {
		b.abandon(c.with(unitSlots, 0), bk)
	}
	return g.book(ctx, forever, false)
}

// Release frees the grant's concurrency slots. It is safe to repeat and does not wait for the store.
func (g *Grant) Release() {
	g.mu.Lock()
	held := g.held
	g.held = nil
	g.mu.Unlock()
	if held != nil {
		g.bucket.mu.Lock()
		defer g.bucket.mu.Unlock()
		g.bucket.freeSlots(held)
	}
}

// Return releases the grant and gives back its tokens, as far as that cannot break a limit. After
// Spend, Settle or an earlier Return there is nothing to give back. It is never retried: after an
// error the tokens may stay spent.
func (g *Grant) Return(ctx context.Context) error {
	g.Release()
	g.mu.Lock()
	unused, c, bk := !g.spent && !g.settled && !g.reported, g.claim, g.booking
	if unused {
		g.spent, g.returned = true, true
	}
	g.mu.Unlock()
	if !unused {
		return nil
	}
	g.bucket.mu.Lock()
	g.bucket.keepPasses(g.bucket.now(), bk.probes)
	g.bucket.mu.Unlock()
	return g.bucket.adjust(ctx, &c, &bk, make([]float64, len(c.units)))
}

// Settle replaces the estimates of the named costs with their true amounts, up or down. An amount
// above what is left is still charged, and later requests wait for it.
func (g *Grant) Settle(ctx context.Context, costs map[string]int64) error {
	b := g.bucket
	g.mu.Lock()
	c, bk, first := g.claim, g.booking, !g.settled
	units := slices.Clone(c.units)
	if err := b.setCosts(c.rules, units, costs); err != nil || g.returned {
		g.mu.Unlock()
		return err
	}
	for unit := range units {
		units[unit] = min(units[unit], maxCount)
	}
	g.claim.units, g.settled = slices.Clone(units), true
	g.mu.Unlock()
	if first {
		b.estimates.learn(g.request.Costs, costs)
	}
	if slices.Equal(units, c.units) {
		return nil
	}
	return b.adjust(ctx, &c, &bk, units)
}

func (b *Bucket) adjust(ctx context.Context, c *claim, bk *booking, units []float64) error {
	if bk.local {
		return nil
	}
	op := c.adjustment(bk.at, units)
	err := b.submit(ctx, &waiter{claim: *c, op: &op, arrived: b.now(), giveUp: forever})
	if err == nil && slices.Min(op.Units) < 0 {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.reconsider(c)
	}
	return err
}

// reconsider lets the waiters that tokens given back on c may help ask again.
func (b *Bucket) reconsider(c *claim) {
	q := &b.queue
	helps := func(k block) bool { return k.shape != nil && k.cause.Rule > 0 }
	if helps(q.block) {
		q.askAt = min(q.askAt, b.now()+slotPoll/5)
	}
	for _, g := range q.groups {
		if l := q.lanes[laneID{g.id, laneKeys(c.keys)}]; l != nil && l.parked && helps(l.block) {
			q.setParked(l, false, 0)
		}
	}
	b.kick()
}

// Remaining passes on the vendor's own count: left of the named cost, or of requests if cost is
// empty, may be spent until reset has passed. The fleet then spends no more than that, less what it
// has booked since this grant. A later report replaces it. It does not wait for the store.
func (g *Grant) Remaining(cost string, left int64, reset time.Duration) {
	g.mu.Lock()
	c, bk := g.claim, g.booking
	g.mu.Unlock()
	unit, home := c.rules.unit(cost), c.shape.home
	if unit < 0 || left < 0 || reset <= 0 {
		return
	}
	op := engine.Op{
		Verb: engine.Report, Shape: c.shape.scopes[home].alone, Unit: unit,
		Count: float64(min(left, maxCount)), Ahead: micros(min(reset, c.rules.MaxPause)),
	}
	if bk.marks != nil {
		op.At = bk.marks[unit]
	}
	g.bucket.mu.Lock()
	defer g.bucket.mu.Unlock()
	g.bucket.post(c.keys[home:home+1], op)
}

// estimates learns by how much true costs exceed their estimates. A window could otherwise be
// filled with estimates before the first of them is settled.
type estimates struct {
	mu       sync.Mutex
	byCost   map[string]estimate
	settling atomic.Bool // some estimate has been settled
}

type estimate struct {
	samples int
	ratio   float64 // a slowly fading maximum
}

const (
	minSamples = 8
	maxRatio   = 8
	ratioFade  = 0.99
)

func (e *estimates) learn(estimated, settled map[string]int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for cost, amount := range settled {
		if estimated[cost] > 0 {
			if e.byCost == nil {
				e.byCost = map[string]estimate{}
				e.settling.Store(true)
			}
			old, ratio := e.byCost[cost], min(maxRatio, float64(amount)/float64(estimated[cost]))
			e.byCost[cost] = estimate{old.samples + 1, max(ratio, old.ratio*ratioFade)}
		}
	}
}

// pad raises c's costs to what they may well turn out to be. It never lowers them.
func (e *estimates) pad(c claim) claim {
	if len(c.rules.costs) == 0 {
		return c
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for unit := firstCost; unit < len(c.units); unit++ {
		if seen := e.byCost[c.rules.costName(unit)]; seen.samples >= minSamples && seen.ratio > 1 {
			c = c.with(unit, min(c.shape.most[unit], math.Ceil(c.units[unit]*seen.ratio)))
		}
	}
	return c
}
