package simulation

import (
	"cmp"
	"fmt"
	"math/bits"
	"net/http"
	"time"
)

// The product's documented defaults and waits.
const (
	defaultMaxBackoff = time.Minute
	defaultRetryFor   = 15 * time.Minute
	defaultProbeWait  = 4 * time.Second // at most, between a breaker's probes
	haltedProbeWait   = time.Minute     // the same, after a rejected credential
	slotLease         = 10 * time.Second
	// pauseProbing is how long a paused bucket waits to hear of a probe that was lost.
	pauseProbing = 10 * time.Second
	// turnaround covers a batch's wait, an acknowledgement and the next fetch.
	turnaround = 250 * time.Millisecond
)

// bounds says how long events may take once nothing stands in their way. Each is a sum of worst
// cases that follow from the plan, so passing one means that something waited for no stated reason.
type bounds struct {
	// healthy is for an event that only the faults and the bad events of other keys could delay.
	healthy time.Duration
	// bystander is for an event behind a flood.
	bystander time.Duration
	// tried is for a healthy event that has been in a failed call, as beside a bad one in a batch.
	// Behind an open breaker it then waits among the retries.
	tried time.Duration
	// retried is for an event that failed for long, or is to fail for good, and so may be in its longest backoff.
	retried time.Duration
	// expired is for an event that fails until RetryFor is over.
	expired  time.Duration
	retryFor time.Duration
	// troubleEnds is after every event that the trouble does not touch is due.
	troubleEnds time.Duration
}

func newBounds(p *plan, events backlog) bounds {
	failing, maxBackoff := events.count((*event).fails), cmp.Or(p.maxBackoff, defaultMaxBackoff)
	b := bounds{retryFor: cmp.Or(p.retryFor, defaultRetryFor)}
	work := recoveryTime(p) + drainTime(p, events)
	b.healthy = work + probingTime(p, events, p.callsFail())
	b.troubleEnds = p.faults.end() + b.healthy + 2*pollEvery
	if p.flood.tenants > 0 {
		b.bystander = bystanderTime(p, events)
		b.troubleEnds = p.faults.end() + b.bystander + 2*pollEvery + p.flood.lingers
	}
	if p.trouble == revokedCredential {
		maxBackoff = max(maxBackoff, haltedProbeWait)
	}
	b.tried = work + probingTime(p, events, true)
	b.retried = b.tried + jittered(maxBackoff)
	// RetryFor leaves out the waits for a token, and each try may wait behind all that fail.
	tries := doublings(int(maxBackoff/p.minBackoff)) + int(2*b.retryFor/cmp.Or(p.maxBackoff, defaultMaxBackoff))
	b.expired = b.retried + b.retryFor + times(tries*failing, callCost(p))
	return b
}

// recoveryTime is how long the last fault's effects outlast it: lost messages and slots come back, a
// paused bucket probes, and a backoff ends. A backoff doubles, so it is at most twice the faults' length.
func recoveryTime(p *plan) time.Duration {
	if len(p.faults) == 0 {
		return 0
	}
	backoff := min(2*p.faults.end()+p.minBackoff, cmp.Or(p.maxBackoff, defaultMaxBackoff))
	return max(p.lease, slotLease) + pauseProbing + jittered(backoff)
}

// probingTime is how long open breakers take to get past the events that fail. Each probe goes twice as far
// into the untried events. One that has been tried waits for a whole round of those that fail, and its
// tenant may get only every second probe.
func probingTime(p *plan, events backlog, tried bool) time.Duration {
	failing := events.count((*event).fails)
	probes := min(failing, 2*doublings(len(events)))
	if tried {
		probes = 2*failing + 1
	}
	return times(probes, jittered(cmp.Or(p.maxBackoff, defaultProbeWait))+callCost(p))
}

// drainTime is how long the whole backlog takes if it waits for each limit in turn, and batches save nothing.
func drainTime(p *plan, events backlog) time.Duration {
	// An event that fails is tried again, and halves its batch down to itself. Retries take a fifth of the calls.
	extra := events.count((*event).fails) * 2 * doublings(p.batch)
	calls := func(events int) int { return (events + extra) * 5 / 4 }
	total := times(calls(len(events))*p.tokens(), p.spacing())
	if p.tenantRate > 0 {
		busiest := events.largest(func(e *event) string { return e.tenant })
		total += times(calls(busiest)*p.tokens(), p.period/time.Duration(p.tenantRate))
	}
	// Calls overlap only as far as memory, slots and order allow.
	rounds := 1 + calls(len(events))/p.spareReadAhead
	if p.slots > 0 {
		rounds += calls(len(events)) / p.slots
	}
	if p.ordered {
		rounds += calls(events.largest(func(e *event) string { return e.key }))
	}
	return total + times(rounds, callTime(p)+turnaround) + 2*time.Second
}

// callTime is how long a call is on the wire.
func callTime(p *plan) time.Duration {
	return times(p.connects(), p.connect) + times(p.steps, p.latency)
}

// callCost is how long a call takes on its own, with its waits for tokens.
func callCost(p *plan) time.Duration {
	return callTime(p) + times(p.requests(), p.period/time.Duration(cmp.Or(p.tenantRate, p.rate)))
}

// of returns how long an event may take. A bad event that only the default RetryFor can end is not waited for.
func (b bounds) of(e *event, p *plan) (bound time.Duration, awaited bool) {
	if p.flood.tenants > 0 && !e.flooding {
		return b.bystander, true
	}
	// Its delays are added only up to a point, so that it cannot be postponed for ever.
	away := min(e.postponedBy, longestDelay)
	switch {
	case e.bad && p.badStatus >= http.StatusInternalServerError:
		return b.expired + away, p.retryFor > 0
	case e.fails():
		return b.retried + away, true
	case e.tried:
		return b.tried + away, true
	}
	return b.healthy + away, true
}

func times(n int, d time.Duration) time.Duration { return time.Duration(n) * d }

func jittered(wait time.Duration) time.Duration { return wait * 3 / 2 }

// doublings returns how many of 1, 2, 4 and so on are at most n.
func doublings(n int) int { return bits.Len(uint(n)) }

func (b bounds) String() string {
	return fmt.Sprintf("healthy %s, bystander %s, tried %s, retried %s, expired %s; the trouble ends at %s", b.healthy, b.bystander, b.tried, b.retried, b.expired, b.troubleEnds)
}
