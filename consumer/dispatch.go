package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/paceline-go/paceline/throttle"
)

const (
	// minAsking is the fewest jobs that may wait in the bucket at once.
	minAsking = 4
	// ownWait is the longest that a job waits in the bucket on its tenant's limit.
	// A longer wait is spent in the lane, where it holds up no one.
	ownWait = 50 * time.Millisecond
	// The bucket is asked again at least this often, since an operator may lift a pause.
	longestPark = 2 * time.Second
	longestLull = 200 * time.Millisecond
)

// dispatch sends jobs to the bucket, one from each lane in turn.
func (r *run) dispatch() {
	// Enough to cover the bucket's bookings. More would only stand ahead of a lane that comes later.
	askers := minAsking + r.callRate.perSecond(r.now)/5
	for r.turns.Len() > 0 && r.asking < askers && r.asking+r.running < r.Concurrency {
		if r.stopping || r.now.Before(r.askAgainAt) || r.api.blocks(r.now) || r.stalled() != nil {
			return
		}
		l := r.turns.Front().Value.(*lane)
		r.turns.MoveToBack(l.turn)
		switch t := l.front().tenant; {
		case t.health.blocks(r.now):
			r.park(l, min(max(t.health.probeAt.Sub(r.now), tickEvery), longestPark))
		case t.name != "" && t.busy >= 4*(r.Concurrency-r.asking-r.running):
			r.park(l, ownWait/5) // a tenant whose calls hang leaves room for the others
		default:
			r.ask(l)
		}
	}
}

// ask starts the goroutine that gets a token for the lane's next job and makes its call.
func (r *run) ask(l *lane) {
	j := r.take(l)
	taken := len(j.events)
	ok := r.prune(j)
	// The wait ends while the call still fits in the lease.
	timeout := j.leaseLeft(r.now) - r.callRoom()
	if !ok || timeout <= 0 {
		r.resize(l, -taken)
		r.rest(j, tickEvery/2) // until its lease is extended
		return
	}
	timeout = min(timeout, time.Hour)
	if r.MaxAge > 0 {
		timeout = min(timeout, time.Second) // its age is looked at between waits
	}
	j.state = asking
	for _, e := range j.events {
		e.failure = nil
	}
	r.asking, l.asking, j.tenant.busy = r.asking+1, l.asking+1, j.tenant.busy+1
	r.resize(l, len(j.events)-taken)
	for _, h := range []*health{&r.api, &j.tenant.health} {
		if h.open {
			h.prober, j.probes = j, true
		}
	}
	waits, request := r.waits, r.request(j)
	r.start(func() { r.work(waits, j, timeout, request) })
}

// start runs work on a goroutine that has done so before, if one is free: its stack has already grown.
func (r *run) start(work func()) {
	select {
	case r.idle <- work:
	default:
		r.workers.Go(func() {
			for ok := true; ok; work, ok = <-r.idle {
				work()
			}
		})
	}
}

func (r *run) request(j *job) throttle.Request {
	route := j.events[0].route
	request := throttle.Request{
		Tenant: route.Tenant, Plan: route.Plan, Keys: route.Keys, Costs: route.Costs,
		Priority: r.Priority, Group: r.Name, Blamed: j.strikes >= strikesToSuspect,
	}
	if route.Tenant != "" || len(route.Keys) > 0 {
		request.OwnWait = ownWait
	}
	if len(j.events) > 1 && len(route.Costs) > 0 {
		request.Costs = map[string]int64{}
		for _, e := range j.events {
			for name, cost := range e.route.Costs {
				request.Costs[name] += cost
			}
		}
	}
	return request
}

// begin moves a job that has its token into a call, unless things changed while it waited.
func (r *run) begin(j *job, cancel context.CancelFunc) bool {
	r.recovered(&r.storeTrouble)
	open := r.api.open || j.tenant.health.open
	if r.stopping || open && !j.probes || j.leaseLeft(r.now) < r.callRoom() {
		r.notStarted(j, context.Canceled)
		return false
	}
	l := j.lane
	r.asking, l.asking, l.window = r.asking-1, l.asking-1, min(l.window+1, r.Concurrency)
	r.resize(l, -len(j.events))
	r.running, r.seq = r.running+1, r.seq+1
	j.state, j.cancel, j.sealed, j.started = running, cancel, true, r.seq
	r.callRate.add(1, r.now)
	r.eventRate.add(len(j.events), r.now)
	return true
}

// notStarted takes back a job that got no token, or could not use it.
func (r *run) notStarted(j *job, err error) {
	l, taken := j.lane, len(j.events)
	r.asking, l.asking = r.asking-1, l.asking-1
	r.vacate(j)
	// The lane counts the job until it is back, so that it is not closed in between.
	defer r.resize(l, -taken)
	if errors.Is(err, throttle.ErrTooCostly) {
		r.refuse(j, Permanent(err))
		return
	}
	for i := taken - 1; i >= 0; i-- {
		if e := j.events[i]; e.repeated {
			r.skip(e)
		}
	}
	r.requeue(j, true)
	if wait, ok := errors.AsType[*throttle.WaitError](err); ok && wait.Own {
		l.window = max(1, l.asking)
		r.park(l, min(max(wait.RetryAfter-ownWait/2, ownWait/10), longestPark))
		return
	}
	r.lull(err)
}

// lull stops asking for a moment after the bucket as a whole has said no.
func (r *run) lull(err error) {
	pause := longestLull
	switch wait, ok := errors.AsType[*throttle.WaitError](err); {
	case err == nil || errors.Is(err, context.Canceled):
		return
	case errors.Is(err, throttle.ErrStoreDown) || !ok:
		r.failed(&r.storeTrouble, err)
	default:
		r.recovered(&r.storeTrouble)
		r.lastWait, r.lastWaitAt = *wait, r.now
		pause = min(max(wait.RetryAfter/2, ownWait/5), longestLull)
	}
	if !r.now.Before(r.askAgainAt) {
		r.askAgainAt = r.now.Add(pause)
		r.after(pause, func() {})
	}
}

// vacate frees the places that a job took when it began to ask.
func (r *run) vacate(j *job) {
	j.state, j.probes = moving, false
	j.tenant.busy--
	for _, h := range []*health{&r.api, &j.tenant.health} {
		if h.prober == j {
			h.prober = nil
		}
	}
}
