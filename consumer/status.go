package consumer

import (
	"cmp"
	"slices"
	"time"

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
	// Calls counts calls, and Throttled those refused for rate.
	Calls, Throttled int64
}

// TenantStatus is one tenant's part of a Status.
type TenantStatus struct {
	Name string
	Held int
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
	WaitHalted      Reason = "halted"       // a person must mend something
	WaitBroker      Reason = "broker"       // the source or a sink is failing
	WaitConcurrency Reason = "concurrency"  // Config.Concurrency calls are in flight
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
		Open: !r.over, Source: r.source, Counts: r.counts, Held: r.held.count(), Running: r.running,
		Tenants: r.busiest(10), Failures: slices.Clone(r.failures),
	}
	s.Waiting, s.Detail = r.waitingFor()
	slices.Reverse(s.Failures)
	return s
}

func (r *run) waitingFor() (Reason, string) {
	switch stalled := r.stalled(); {
	case r.over:
		return WaitNothing, ""
	case r.api.halted:
		return WaitHalted, r.api.cause.Error()
	case r.api.open:
		return WaitBreaker, r.api.cause.Error()
	case stalled != nil:
		return WaitBroker, stalled.trouble.what + ": " + stalled.trouble.last.Error()
	case r.storeTrouble.count > 0 && len(r.lanes) > 0:
		return WaitStore, r.storeTrouble.last.Error()
	case r.running >= r.Concurrency*9/10 && r.running > 0 && r.startable > r.asking:
		return WaitConcurrency, ""
	case r.startable > 0:
		wait, ok := r.Bucket.Waiting()
		if !ok && r.now.Sub(r.lastWaitAt) < 2*longestLull {
			wait = r.lastWait
		}
		if wait.Paused {
			return WaitPause, wait.Limit
		}
		return WaitLimit, wait.Limit
	case r.fetcher.trouble.count > 0:
		return WaitBroker, "fetching: " + r.fetcher.trouble.last.Error()
	case r.heldBack > 0 && r.held.sawTenant:
		return WaitTenantLimit, ""
	case len(r.tenants) > 0:
		return WaitCalls, ""
	}
	return WaitEvents, ""
}

func (r *run) busiest(n int) []TenantStatus {
	var top []TenantStatus
	for _, t := range r.tenants {
		at, _ := slices.BinarySearchFunc(top, t, func(s TenantStatus, t *tenant) int {
			return cmp.Or(cmp.Compare(t.events, s.Held), cmp.Compare(s.Name, t.name))
		})
		if at == n || t.name == "" {
			continue
		}
		status := TenantStatus{Name: t.name, Held: t.events}
		if t.health.open {
			status.Halted = t.health.cause.Error()
		}
		top = slices.Insert(top, at, status)
		top = top[:min(n, len(top))]
	}
	return top
}
