package consumer

import (
	"context"
	"fmt"
	"time"

	"github.com/paceline-go/paceline/queue"
)

// minLease is the shortest lease that leaves time to wait, to extend and to call.
func minLease(timeout time.Duration) time.Duration { return max(2*timeout, timeout+time.Second) }

// callRoom is the lease that a call needs at its start: its timeout, and slack to acknowledge it.
func (r *run) callRoom() time.Duration {
	return r.Timeout + min(max(r.source.Lease/10, 250*time.Millisecond), 2*time.Second)
}

// sweep deals with the events whose lease or time has run out, and with all of them once the run is stopping.
func (r *run) sweep() {
	if r.source.Lease == 0 && r.MaxAge == 0 && !r.stopping {
		return
	}
	interrupt := false
	for _, e := range r.held.events {
		left, revoked := e.message.Lease.Left(r.now)
		switch j := e.job; {
		case e.settling:
		case j != nil && j.state == running:
			if left == 0 {
				j.lost = true
				j.cancel()
			}
		case j != nil && j.state == asking:
			interrupt = interrupt || revoked || left == 0
		default:
			r.dropIfStale(e)
		}
	}
	if interrupt {
		r.interruptWaits()
	}
}

// dropIfStale settles an event, which is in no call, if it must not be sent.
func (r *run) dropIfStale(e *event) {
	if left, revoked := e.message.Lease.Left(r.now); r.stopping || revoked || left == 0 {
		r.handBack(e)
	} else if age := r.now.Sub(e.born); r.MaxAge > 0 && age > r.MaxAge && e.job != nil {
		r.bury(e, fmt.Sprintf("too old: it waited %s, and the limit is %s", age.Round(time.Millisecond), r.MaxAge), "", e.job.attempts)
	}
}

// extend renews leases once half of their time for waiting is gone. Those that are
// nearly due go along, so that they share the requests.
func (r *run) extend() {
	if r.source.Lease == 0 || r.extending {
		return
	}
	spare := r.source.Lease - r.callRoom()
	var batch []*queue.Message
	due := false
	for _, e := range r.held.events {
		left, _ := e.message.Lease.Left(r.now)
		if !e.leaving && left > 0 && left < r.source.Lease-spare/4 {
			batch = append(batch, e.message)
			due = due || left < r.source.Lease-spare/2
		}
	}
	if !due {
		return
	}
	r.extending = true
	r.workers.Go(func() {
		// A request that hangs must leave time for another.
		ctx, cancel := context.WithTimeout(r.base, min(r.source.Lease/4, brokerTimeout))
		defer cancel()
		err := r.Source.Extend(ctx, batch)
		r.do(func() {
			r.extending = false
			if err != nil && len(queue.Each(err, len(batch)).Unwrap()) == len(batch) {
				r.failed(&r.extendTrouble, err)
			} else {
				r.recovered(&r.extendTrouble)
			}
		})
	})
}
