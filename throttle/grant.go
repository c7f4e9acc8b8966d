package throttle

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
	"github.com/paceline-go/paceline/throttle/internal/waitq"
)

// Grant is leave to send a request, and the record of what went on the wire and what came of it.
// Its calls go in this order, and all are optional:
//
//	Begin                  if other code, such as an HTTP transport, will use the grant
//	Spend or Use           right before each request
//	Accepted or Throttled  after its reply; Remaining and Settle too
//	Release                at the end; or Return, if nothing was sent
//
// It is safe for concurrent use; reports are taken to be about the latest Spend.
type Grant struct {
	bucket  *Bucket
	request Request
	// spending admits one Spend at a time to a grant with concurrency slots, so that only one takes them.
	spending chan struct{}

	mu         sync.Mutex
	demand     rules.Demand // what is booked now
	booking    waitq.Booking
	held       *rules.Demand // the slots, until Release
	needsSlots bool          // its next booking must take them
	requests   int           // that went on the wire
	spent      bool          // used or returned
	returned   bool
	settled    bool
	answer     answer // to the latest request

	begun  bool // between Begin and Release
	onWait func() (resume func(error) error)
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

// Requests returns how many requests have been sent through Spend and Use.
func (g *Grant) Requests() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.requests
}

// Begin says that the caller has the last word on the call's outcome. From here on Accepted takes
// effect only at the next Spend or at Release, and only if no Throttled has come between: a 200 may
// yet prove to be a refusal.
//
// onWait, which may be nil, is called whenever Spend has to book a token, and the function that it
// returns when that wait is over. That function is given the wait's error, and returns the Spend's.
func (g *Grant) Begin(onWait func() (resume func(error) error)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.begun, g.onWait = true, onWait
}

// book waits for a booking and makes it the grant's.
func (g *Grant) book(ctx context.Context, timeout time.Duration, req *Request, stage waitq.Stage) error {
	b := g.bucket
	c, err := b.resolve(req)
	var bk waitq.Booking
	if err == nil {
		if stage == waitq.InCall && c.Layout.HasSlots {
			c = c.With(rules.UnitSlots, 0)
		}
		c = b.estimates.Pad(c)
		err = b.acquire(ctx, timeout, req, stage, &c, &bk)
	}
	b.metrics.count(err)
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.demand, g.booking, g.returned, g.settled, g.answer = c, bk, false, false, answer{}
	g.needsSlots = bk.Early
	if stage == waitq.NotStarted && c.Layout.HasSlots {
		g.spending = make(chan struct{}, 1)
	}
	if c.TakesSlots() && !bk.Early {
		g.held = new(c)
	}
	return nil
}

// Spend is called right before each request goes on the wire. The first call uses the grant if it
// is still fresh and books again if not; each later call books one more like it, in the same
// concurrency slots, which it gives up while its own tenant or key keeps it waiting or the store is
// down. Such a booking goes ahead of this process's callers that have no grant yet.
// Only ctx bounds the wait, and the errors are those of Acquire.
func (g *Grant) Spend(ctx context.Context) error {
	_, err := g.Use(ctx)
	return err
}

// Use is Spend for a request that may yet fail to leave, as when its connection proves to be
// closed. Calling undo then keeps the token for the next Spend.
func (g *Grant) Use(ctx context.Context) (undo func(), err error) {
	if g.spending != nil {
		select {
		case g.spending <- struct{}{}:
			defer func() { <-g.spending }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	b := g.bucket
	g.mu.Lock()
	now, unused, c, bk, first := b.store.clock.Local(), !g.spent, g.demand, g.booking, g.requests == 0
	usable := unused && b.pump.usable(now, &c, &bk)
	g.spent = true
	if unused && !usable {
		g.returned, g.booking.Probes = true, nil
	}
	g.mu.Unlock()
	if !usable {
		if unused {
			b.pump.giveBack(c.With(rules.UnitSlots, 0), bk)
		}
		if err := g.bookAgain(ctx); err != nil {
			return nil, err
		}
		if first && g.request.HeadStart {
			b.pump.passOnHeadStart(c.Layout, now-bk.Start, b.store.clock.Local()-now)
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.requests++
	start := g.booking.Start
	return func() { g.undo(start) }, nil
}

func (g *Grant) undo(start time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.requests--
	if g.booking.Start == start { // and not that of a request sent beside this one
		g.spent = false
	}
}

// bookAgain books the next request of a call that has begun.
func (g *Grant) bookAgain(ctx context.Context) error {
	g.reportAcceptance()
	g.mu.Lock()
	onWait, sent := g.onWait, g.requests > 0
	g.mu.Unlock()
	if onWait == nil {
		return g.bookNext(ctx)
	}
	resume := onWait()
	err := g.bookNext(ctx)
	// To give up now would mean sending the call's earlier requests again.
	for sent && errors.Is(err, ErrStoreDown) && ctx.Err() == nil {
		select {
		case <-g.bucket.store.clock.After(timing.Poll):
			err = g.bookNext(ctx)
		case <-ctx.Done():
		}
	}
	return resume(err)
}

func (g *Grant) bookNext(ctx context.Context) error {
	g.mu.Lock()
	req, early, needsSlots, holdsSlots := g.request, g.booking.Early, g.needsSlots, g.held != nil
	g.mu.Unlock()
	stage := waitq.InCall
	if needsSlots {
		stage = waitq.WithoutSlots
	}
	switch {
	case early && req.OwnWait > 0:
		req.OwnWait = max(req.OwnWait, timing.LongWait) // it can still give up at no cost
	case holdsSlots:
		req.OwnWait = timing.LongWait
	default:
		req.OwnWait = 0
	}
	err := g.book(ctx, timing.Forever, &req, stage)
	if holdsSlots && errors.Is(err, ErrStoreDown) {
		g.freeSlots(true) // they cannot be renewed, so another call may have them when the store is back
	}
	if wait, ok := errors.AsType[*WaitError](err); !ok || !wait.Own || !holdsSlots {
		return err
	}
	g.freeSlots(true) // other tenants may be waiting for them
	return g.bookNext(ctx)
}

// Release ends the call and frees the grant's concurrency slots. It is safe to repeat and does not
// wait for the store.
func (g *Grant) Release() {
	g.reportAcceptance()
	g.freeSlots(false)
}

func (g *Grant) freeSlots(callGoesOn bool) {
	g.mu.Lock()
	held := g.held
	g.held, g.needsSlots, g.begun = nil, callGoesOn, g.begun && callGoesOn
	g.mu.Unlock()
	if held != nil {
		g.bucket.pump.freeSlots(held)
	}
}
