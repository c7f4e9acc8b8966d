package consumer

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/paceline-go/paceline/consumer/internal/backlog"
	"github.com/paceline-go/paceline/consumer/internal/breaker"
	"github.com/paceline-go/paceline/queue"
)

// Status is a consumer's state at one moment. It holds no event's body.
type Status struct {
	// Open is true from the opening of the source to the end of Run.
	Open   bool
	Source queue.Info
	Counts
	// Held counts the events in memory, and Running the calls in flight.
	Held, Running int
	// SetAside counts the events that have left the memory, to be read again. Those that were postponed are in Counts.
	SetAside int64
	// CannotSetAside is why the latest try to postpone events failed, if it did.
	CannotSetAside string
	// Waiting is what keeps the consumer from going faster. Detail names the limit or the error.
	Waiting Reason
	Detail  string
	// Tenants are the ten with the most events held, and Failures the last ten, newest first.
	Tenants  []TenantStatus
	Failures []Failure
}

// Counts are totals since Run began.
type Counts struct {
	// Done, Dead, Repeated and Released count events: those that succeeded, became
	// dead letters, were on record as finished already, and went back to the source.
	Done, Dead, Repeated, Released int64
	// Replaced counts the events that a later one stood for, and Postponed those that were sent to their queue again, for later.
	Replaced, Postponed int64
	// Calls counts calls, and Throttled those refused for rate.
	Calls, Throttled int64
}

// TenantStatus is one tenant's part of a Status.
type TenantStatus struct {
	Name     string
	Held     int
	SetAside int64
	// Halted is why the tenant's calls have stopped, if they have.
	Halted string
}

// Failure is a failed call or a dead letter.
type Failure struct {
	At                          time.Time
	ID, Tenant, Outcome, Reason string
}

// Reason is what a consumer is waiting for.
type Reason string

// The reasons.
const (
	WaitEvents      Reason = "events"       // the source is empty
	WaitLimit       Reason = "limit"        // a limit of the bucket
	WaitTenantLimit Reason = "tenant_limit" // each held tenant's own limit, pause or breaker
	WaitPause       Reason = "pause"        // the API or an operator has paused the bucket
	WaitStore       Reason = "store"        // the bucket's store is down
	WaitBreaker     Reason = "breaker"      // the API is down
	WaitHalted      Reason = "halted"       // a person must fix something
	WaitBroker      Reason = "broker"       // the source or a sink is failing, or results are stored too slowly
	WaitConcurrency Reason = "concurrency"  // as many calls are in flight as Config.Concurrency, or a slow API, allows
	WaitCalls       Reason = "calls"        // the calls in flight, or the pause before a retry
	WaitNothing     Reason = "nothing"      // it has not begun, or has ended
)

func reasons() []Reason {
	return []Reason{
		WaitEvents, WaitLimit, WaitTenantLimit, WaitPause, WaitStore, WaitBreaker,
		WaitHalted, WaitBroker, WaitConcurrency, WaitCalls, WaitNothing,
	}
}

// Status may be called at any time, from any goroutine. After Run it gives the final counts.
func (c *Consumer) Status() Status {
	r := c.run.Load()
	if r == nil {
		return Status{Waiting: WaitNothing}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s := Status{
		Open: !r.over, Source: r.source, Counts: r.journal.counts, Held: r.held.count(), Running: r.asker.running,
		Tenants: busiest(10, r.lanes.Tenants(), r.breakers), Failures: slices.Clone(r.journal.failures),
	}
	shelved := r.shelf.state()
	s.SetAside = shelved.count()
	if shelved.obstacle != nil {
		s.CannotSetAside = shelved.obstacle.Error()
	}
	for i, t := range s.Tenants {
		s.Tenants[i].SetAside = shelved.aside[backlog.TenantOf(t.Name)]
	}
	s.Waiting, s.Detail = r.waitingFor()
	slices.Reverse(s.Failures)
	return s
}

// busiest returns the n tenants with the most events.
func busiest(n int, tenants iter.Seq2[string, int], breakers *breaker.Table) []TenantStatus {
	var top []TenantStatus
	for name, events := range tenants {
		status := TenantStatus{Name: name, Held: events}
		at, _ := slices.BinarySearchFunc(top, status, func(a, b TenantStatus) int {
			return cmp.Or(cmp.Compare(b.Held, a.Held), cmp.Compare(a.Name, b.Name))
		})
		if at == n || name == "" {
			continue
		}
		if cause := breakers.Status(name).Cause; cause != nil {
			status.Halted = cause.Error()
		}
		top = slices.Insert(top, at, status)
		top = top[:min(n, len(top))]
	}
	return top
}
