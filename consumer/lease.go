package consumer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/paceline-go/paceline/queue"
)

// minLease is the shortest lease that leaves time to wait, to extend and to call.
func minLease(timeout time.Duration) time.Duration { return max(2*timeout, timeout+time.Second) }

// leaseSlack is the part of a lease that is kept for the acknowledgement.
func leaseSlack(lease time.Duration) time.Duration {
	return min(max(lease/10, 250*time.Millisecond), 2*time.Second)
}

// callRoom is what a call needs of its lease at its start.
func callRoom(lease, timeout time.Duration) time.Duration { return timeout + leaseSlack(lease) }

// sweep deals with the events whose lease or time has run out, and with all of them once the run is stopping.
func (r *run) sweep() {
	if r.source.Lease == 0 && r.MaxAge == 0 && !r.stopping {
		return
	}
	interrupt := false
	for _, e := range slices.Clone(r.held.events) { // one that is set aside leaves at once
		left, revoked := shortestLease([]*event{e}, r.now)
		switch c := e.Value.call; {
		case c == nil:
			r.dropIfStale(e)
		case c.state.Load() != running:
			tooOld := r.MaxAge > 0 && r.now.Sub(e.Value.born) > r.MaxAge
			interrupt = interrupt || revoked || tooOld || r.shelf.endangered(e) || left < callRoom(r.source.Lease, r.Timeout)
		case left == 0:
			c.cutShort.Store(true)
			c.ctx.cancel(context.Canceled)
		case revoked || r.stopping:
			c.ctx.hurry()
		}
	}
	if interrupt {
		r.asker.interrupt()
	}
}

// dropStale takes from a job, which is in no call, the events that must not be sent.
func (r *run) dropStale(j *job) {
	for i := len(j.Events) - 1; i >= 0; i-- {
		r.dropIfStale(j.Events[i])
	}
}

func (r *run) dropIfStale(e *event) {
	s := &e.Value
	if r.LatestOnly && r.MaxAge > 0 && s.stage == unsettled && r.now.Sub(s.born) > r.MaxAge {
		supersede(r.lanes, e)
	}
	left, revoked := shortestLease([]*event{e}, r.now)
	switch age := r.now.Sub(s.born); {
	case s.stage != unsettled && s.stage != unstorable:
	case r.stopping || revoked || left == 0 || r.shelf.endangered(e):
		r.handBack(e)
	case r.MaxAge > 0 && age > r.MaxAge && e.Job() != nil:
		r.deadLetter(e, fmt.Sprintf("too old: it waited %s, and the limit is %s", age.Round(time.Millisecond), r.MaxAge), "", e.Job().History.Attempts)
	}
}

// extend renews leases once half of their time for waiting is gone. Those that are
// nearly due go along, so that they share the requests.
func (r *run) extend() {
	lease := r.source.Lease
	if lease == 0 || r.extending {
		return
	}
	spare := lease - callRoom(lease, r.Timeout)
	var batch []*event
	due := false
	for _, e := range r.held.events {
		left, _ := e.Value.message.Lease.Left(r.now)
		if e.Value.stage != releasing && left > 0 && left < lease-spare/4 {
			batch = append(batch, e)
			due = due || left < lease-spare/2
		}
	}
	if !due {
		return
	}
	r.extending = true
	messages := messagesOf(batch)
	r.workers.start(func() {
		// A request that hangs must leave time for another.
		ctx, cancel := context.WithTimeout(r.base, min(lease/4, brokerTimeout))
		defer cancel()
		outcomes := queue.Each(r.Source.Extend(ctx, messages), len(batch))
		r.do(func() {
			r.extending = false
			// The extension of a message that has been deleted meanwhile fails, and that is no fault.
			needed := slices.IndexFunc(batch, func(e *event) bool { return e.Value.stage != acknowledging })
			switch {
			case slices.Contains(outcomes, nil):
				r.extendFailures.succeed(r.now, r.Logger)
			case needed >= 0:
				r.failed(&r.extendFailures, outcomes[needed])
			}
		})
	})
}
