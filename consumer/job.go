package consumer

import (
	"container/list"
	"context"
	"math"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// job is the events that go out in one call: one, or a batch.
type job struct {
	events []*event
	tenant *tenant
	state  jobState
	lane   *lane              // while queued or asking
	place  *list.Element      // while queued
	timer  *time.Timer        // while resting
	cancel context.CancelFunc // while running

	since   time.Time // when it joined its lane
	sealed  bool      // it has been sent, so it takes no new members and keeps its key
	probes  bool      // an open breaker let it through
	started uint64    // the seq of its last start
	lost    bool      // its call was cancelled, because a lease was lost
	history
}

type jobState int

const (
	moving  jobState = iota // between two states, under the lock
	queued                  // in its lane
	asking                  // for a token
	running                 // in the handler
	resting                 // between tries
)

// history is what earlier tries of a job have shown.
type history struct {
	attempts int
	failedAt uint64 // the seq at which its last try failed, or 0
	unjudged bool   // its first failure may yet prove to be its own fault
	guilty   bool   // it has failed while others succeeded
	// lastChance is set when a finite run has waited long enough for proof against a guilty job.
	lastChance bool
	// strikes counts the times it was throttled or stopped while its tenant's other calls passed.
	strikes         int
	passed, refused int // the tenant's counts at its last try
	backoff         backoff.ExponentialBackOff
}

// part returns a job for some of j's events, with j's history.
func (j *job) part(events []*event) *job {
	part := &job{events: slices.Clone(events), tenant: j.tenant, sealed: true, started: j.started, history: j.history}
	for _, e := range events {
		e.job = part
	}
	return part
}

// leaseLeft returns the shortest lease among the job's events, or 0 if one is revoked.
func (j *job) leaseLeft(now time.Time) time.Duration {
	shortest := time.Duration(math.MaxInt64)
	for _, e := range j.events {
		left, revoked := e.message.Lease.Left(now)
		if revoked {
			return 0
		}
		shortest = min(shortest, left)
	}
	return shortest
}

// rest keeps a job out of its lane for a while.
func (r *run) rest(j *job, wait time.Duration) {
	if !r.prune(j) {
		return
	}
	j.state = resting
	j.timer = r.after(wait, func() {
		if j.state == resting {
			// Behind an open breaker it goes last, so that an event which has not failed is the next probe.
			r.requeue(j, !r.api.open && !j.tenant.health.open)
		}
	})
}

// requeue puts a job back in its lane, at the front or at the back.
func (r *run) requeue(j *job, front bool) {
	if r.prune(j) {
		r.enqueue(j, front)
	}
}

// prune takes from a job the events that must not be sent, and reports whether any are left.
func (r *run) prune(j *job) bool {
	j.state = moving
	for i := len(j.events) - 1; i >= 0; i-- {
		r.dropIfStale(j.events[i])
	}
	return len(j.events) > 0
}

// detach takes an event out of its job, which is neither asking nor running.
func (r *run) detach(e *event) {
	j := e.job
	if j == nil {
		return
	}
	e.job = nil
	j.events = slices.DeleteFunc(j.events, func(member *event) bool { return member == e })
	switch {
	case j.state == queued:
		l := j.lane
		if len(j.events) == 0 {
			l.jobs.Remove(j.place)
		}
		r.resize(l, -1)
	case j.state == resting && len(j.events) == 0:
		j.state = moving
		j.timer.Stop()
	}
}
