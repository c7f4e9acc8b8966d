package consumer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/paceline-go/paceline/consumer/internal/breaker"
	"github.com/paceline-go/paceline/consumer/internal/policy"
	"github.com/paceline-go/paceline/throttle"
)

const (
	// minAsking is the fewest calls that may wait in the bucket at once.
	minAsking = 4
	// ownWait is the longest that a call waits in the bucket on its tenant's limit.
	// A longer wait is spent in the lane, where it holds up no one.
	ownWait = 50 * time.Millisecond
	// A lane, and the run as a whole, asks the bucket again at least this often, since an operator may lift a pause.
	longestPark    = 2 * time.Second
	longestBackOff = 200 * time.Millisecond
	// stalledAfter is how long a call that has begun waits for a token before it counts as no load on the API.
	stalledAfter = time.Second
)

// asker is the state of the calls that wait for a token or have one.
type asker struct {
	base            context.Context
	ctx             context.Context // of the waits
	cancel          context.CancelFunc
	asking, running int
	calls, events   meter // that start

	notBefore  time.Time          // the bucket said not to ask before this
	lastWait   throttle.WaitError // its latest reason
	lastWaitAt time.Time
	failures   streak
}

func newAsker(base context.Context) asker {
	a := asker{base: base, failures: streak{what: "asking the store"}}
	a.ctx, a.cancel = context.WithCancel(base)
	return a
}

// interrupt sends every call that is waiting for its first token back to its lane.
func (a *asker) interrupt() {
	a.cancel()
	a.ctx, a.cancel = context.WithCancel(a.base)
}

// backOff stops asking for a moment, after the bucket as a whole has said no.
func (a *asker) backOff(wait time.Duration, now time.Time) {
	if !now.Before(a.notBefore) {
		a.notBefore = now.Add(min(max(wait, ownWait/5), longestBackOff))
	}
}

// dispatch sends jobs to the bucket, one from each lane in turn.
func (r *run) dispatch() {
	a := &r.asker
	// Enough to cover the bucket's bookings. More would only stand ahead of a lane that comes later.
	most := minAsking + a.calls.perSecond(r.now)/5
	for a.asking < most {
		key, ready := r.lanes.Next()
		if !ready || r.stopping || r.now.Before(a.notBefore) || r.now.Before(r.filling.until) || r.outboxes.blocking(r.ReadAheadBytes, r.now) != nil {
			return
		}
		free := r.breakers.Concurrency() - a.asking - a.running
		blockedFor := func(tenant string) time.Duration { return r.breakers.BlockedFor(tenant, free, r.now) }
		if free <= 0 || blockedFor("") > 0 {
			return
		}
		var j *job
		upstream, own := r.breakers.Status(""), r.breakers.Status(key.Tenant)
		switch wait := blockedFor(key.Tenant); {
		case wait > 0:
			r.lanes.Park(key, min(wait, longestPark))
			continue
		case upstream.State != breaker.Closed:
			// A tenant that is known to be failing says least about the others, so it gets only every second probe.
			j = r.lanes.TakeProbe(upstream.Depth, func(tenant string) bool {
				sound := tenant == "" || r.breakers.Status(tenant).State == breaker.Closed
				return sound || upstream.FailedProbes%2 == 1 && blockedFor(tenant) == 0
			})
		}
		switch {
		case j != nil:
		case own.State != breaker.Closed:
			j = r.lanes.TakeTenantProbe(own.Depth, key.Tenant)
		default:
			j = r.lanes.Take()
		}
		r.ask(j)
	}
}

// ask starts the goroutine that gets a token for a job and makes its call.
func (r *run) ask(j *job) {
	if r.LatestOnly {
		for _, e := range j.Events {
			supersede(r.lanes, e)
		}
	}
	r.dropStale(j)
	if len(j.Events) == 0 {
		r.lanes.PutBack(j)
		return
	}
	if lease, _ := shortestLease(j.Events, r.now); lease < callRoom(r.source.Lease, r.Timeout) {
		r.lanes.Started(j)
		r.lanes.RetryAfter(j, tickEvery/2) // its lease is about to be extended
		return
	}
	a, c := &r.asker, &call{config: &r.Config, job: j, request: requestFor(&r.Config, j.Events)}
	for _, e := range j.Events {
		e.Value.call = c
	}
	a.asking++
	r.breakers.Ask(&c.health, j.Key().Tenant)
	c.request.Blamed = policy.WaitsAlone(j.History, c.health.OwnPeers())
	waits := a.ctx
	r.workers.start(func() { r.work(waits, c) })
}

// work waits for a call's token and makes the call. It runs outside the lock, and the job's events
// are its own until it hands them back through do.
func (r *run) work(waits context.Context, c *call) {
	grant, err := c.acquire(waits)
	if grant == nil {
		r.do(func() { r.notStarted(c, err) })
		return
	}
	lease, revoked := shortestLease(c.job.Events, time.Now())
	if revoked || lease < callRoom(r.source.Lease, r.Timeout) || waits.Err() != nil {
		c.withdraw()
	}
	c.prepare(r.base, grant, leaseSlack(r.source.Lease))
	begun := c.state.CompareAndSwap(waiting, running)
	if begun {
		r.inbox.add(callReport{call: c})
		c.run(grant, func() { r.inbox.add(callReport{c, true}) })
		return
	}
	c.ctx.end()
	r.do(func() { r.notStarted(c, nil) })
	ctx, cancel := context.WithTimeout(r.base, r.Timeout)
	defer cancel()
	_ = grant.Return(ctx) // if it stays spent, the cap still holds
}

// began records that a call has its token and is under way.
func (r *run) began(c *call) {
	a, j := &r.asker, c.job
	a.failures.succeed(r.now, r.Logger)
	r.breakers.Begin(&c.health, j.History)
	r.lanes.Started(j)
	a.asking, a.running = a.asking-1, a.running+1
	a.calls.add(1, r.now)
	a.events.add(len(j.Events), r.now)
	r.journal.callBegan(j.Events, r.now)
}

// noteStalls tells the breakers which calls have long been waiting for a token.
func (r *run) noteStalls() {
	if r.asker.running == 0 {
		return
	}
	for _, e := range r.held.events {
		if c := e.Value.call; c != nil {
			c.health.SetStalled(c.ctx.waited(r.now) >= stalledAfter)
		}
	}
}

// notStarted takes back a call that got no token, or could not use it.
func (r *run) notStarted(c *call, err error) {
	a, j, key := &r.asker, c.job, c.job.Key()
	a.asking--
	r.breakers.Cancel(&c.health)
	c.detach()
	if errors.Is(err, throttle.ErrTooCostly) {
		r.lanes.Started(j)
		if len(j.Events) > 1 {
			r.lanes.Split(j)
		} else {
			r.deadLetter(j.Events[0], err.Error(), "", 1)
		}
		return
	}
	for _, e := range slices.Clone(j.Events) {
		if !e.Value.repeated {
			continue
		}
		if len(e.Value.replaced) > 0 { // a late copy of an old event stands for no other
			e = reinstate(e)
		}
		r.journal.repeated()
		r.post(acknowledging, e)
	}
	r.dropStale(j)
	wait, refused := errors.AsType[*throttle.WaitError](err)
	if refused && wait.Own && wait.Paused && policy.Yields(j.History) && len(j.Events) > 0 {
		r.lanes.Started(j)
		r.lanes.RetryAfter(j, j.Rested)
	} else {
		r.lanes.PutBack(j)
	}
	switch {
	case err == nil || errors.Is(err, context.Canceled):
	case errors.Is(err, throttle.ErrStoreDown) || !refused:
		r.failed(&a.failures, err)
		a.backOff(longestBackOff, r.now)
	case wait.Own:
		for _, e := range j.Events {
			e.Value.delay = wait
		}
		comeback := min(wait.AskAfter, wait.RetryAfter-ownWait/2)
		r.lanes.Park(key, min(max(comeback, ownWait/10), longestPark))
	default:
		a.failures.succeed(r.now, r.Logger)
		a.lastWait, a.lastWaitAt = *wait, r.now
		a.backOff(wait.RetryAfter/2, r.now)
	}
}

func requestFor(c *Config, events []*event) throttle.Request {
	route := events[0].Value.route
	request := throttle.Request{
		Tenant: route.Tenant, Plan: route.Plan, Keys: route.Keys, Costs: route.Costs,
		Priority: c.Priority, Group: c.Name, HeadStart: c.HeadStart,
	}
	if route.Tenant != "" || len(route.Keys) > 0 {
		request.OwnWait = ownWait
	}
	if len(events) > 1 && len(route.Costs) > 0 {
		request.Costs = map[string]int64{}
		for _, e := range events {
			for name, cost := range e.Value.route.Costs {
				request.Costs[name] += cost
			}
		}
	}
	return request
}
