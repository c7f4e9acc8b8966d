package simulation

import (
	"net/http"

	"github.com/paceline-go/paceline/queue"
)

// mostRefused is how many healthy events a process may make dead letters of in an outage that answers
// 4xx, besides those whose calls were under way when it began.
const mostRefused = 10

// deadLettered allows a healthy event's dead letter only within the stated limits.
func (p *process) deadLettered(e *event, reason string) {
	p.record("worker %d: %s is a dead letter: %s", p.worker, e.id, reason)
	if e.dead {
		return
	}
	e.dead, p.lastFinish = true, p.now()
	switch {
	case e.bad:
	case e.status == http.StatusNotFound:
		if p.plan.faults.left(notFound, anyWorker, e.calledAt) > 0 {
			p.refused++
		}
		p.require(p.refused <= mostRefused, "an outage that answers 4xx makes ten dead letters at most", e.id, reason)
	case e.status == http.StatusBadGateway:
		p.require(p.looksBad(e), "a tenant's outage makes no dead letter", e.id, reason)
	default:
		p.require(false, "throttling and outages make no dead letter", e.id, reason)
	}
}

// looksBad reports whether the process has too few of a tenant's events to tell its outage from bad events.
// A tenant's only event is judged by the other tenants, and a few open no breaker before RetryFor is over.
func (p *process) looksBad(e *event) bool {
	failing := map[*queue.Message]bool{} // a batch and its first half are not two events
	for what := range p.streaks[scope{tenant: e.tenant}] {
		if _, held := p.leases[what.first]; held {
			failing[what.first] = true
		}
	}
	return len(failing) <= 1 || len(failing) < failuresToOpen && p.now() >= p.bounds.retryFor
}
