// Package lanes says which events go out next. Tenants take turns, untried events go before retries,
// an order key has one event under way, and events are gathered into batches.
//
// A job goes from Take, by way of Started or PutBack, to its call, and from there to Requeue,
// RetryAfter or Split, unless all its events Leave. It keeps no timer: the caller tells it the time.
package lanes

import (
	"iter"
	"maps"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/paceline-go/paceline/consumer/internal/policy"
)

// Lanes is not safe for concurrent use. T is what the caller knows of an event.
type Lanes[T any] struct {
	turns    turns[T]
	order    order[T]
	tenants  map[string]int // their events
	arrivals uint64
	resting  int // events between two tries
}

// New returns lanes whose batches leave when they have batchSize events, or have waited for batchWait.
func New[T any](batchSize int, batchWait time.Duration) *Lanes[T] {
	return &Lanes[T]{
		turns:   turns[T]{batchSize: batchSize, batchWait: batchWait, byTenant: map[string]map[string]*lane[T]{}},
		order:   order[T]{last: map[orderKey]*Event[T]{}},
		tenants: map[string]int{},
	}
}

// Advance sets the time, and ends the waits that are over.
func (s *Lanes[T]) Advance(now time.Time) {
	s.turns.now = now
	s.turns.alarms.ringUntil(now)
}

// DueAt returns when the next wait ends, or the zero time.
func (s *Lanes[T]) DueAt() time.Time {
	if len(s.turns.alarms) == 0 {
		return time.Time{}
	}
	return s.turns.alarms[0].at
}

// Add takes in an event.
func (s *Lanes[T]) Add(e *Event[T]) {
	s.arrivals++
	e.arrival, e.counted = s.arrivals, true
	s.tenants[e.Key.Tenant]++
	if s.order.add(e) {
		s.admit(e)
	}
}

func (s *Lanes[T]) admit(e *Event[T]) {
	e.job = &Job[T]{Events: []*Event[T]{e}, since: s.turns.now}
	s.turns.push(e.job, fresh, false)
}

// Close says that no more events will be added, so that a short batch need not wait.
func (s *Lanes[T]) Close() {
	s.turns.batchWait = 0
	for _, lanes := range s.turns.byTenant {
		for _, l := range lanes {
			s.turns.change(l, func() {})
		}
	}
}

// SetCrowded says whether failed events fill much of the memory. While they do, retries get four
// turns in five, so that those events end before they leave no room for others.
func (s *Lanes[T]) SetCrowded(crowded bool) { s.turns.crowded = crowded }

// Next returns the lane whose turn it is.
func (s *Lanes[T]) Next() (key Key, ok bool) {
	l, _ := s.turns.next()
	if l == nil {
		return Key{}, false
	}
	return l.key, true
}

// Take returns the job of the lane that Next has named, to ask for a token.
func (s *Lanes[T]) Take() *Job[T] { return s.turns.take(s.turns.next()) }

// Park keeps a lane from asking for a while, because of a limit or a breaker of its own.
func (s *Lanes[T]) Park(key Key, wait time.Duration) {
	if l := s.turns.find(key); l != nil {
		l.window = max(1, l.asking)
		s.turns.park(l, wait)
	}
}

// Started says that a job from Take has its token.
func (s *Lanes[T]) Started(j *Job[T]) {
	j.sealed = true
	s.turns.started(j)
}

// PutBack returns a job from Take to where it was.
func (s *Lanes[T]) PutBack(j *Job[T]) { s.turns.putBack(j) }

// Requeue puts a job behind the untried ones of its lane.
func (s *Lanes[T]) Requeue(j *Job[T]) { s.turns.push(j, fresh, false) }

// RetryAfter puts a job behind its lane's retries, once wait has passed.
func (s *Lanes[T]) RetryAfter(j *Job[T], wait time.Duration) {
	if wait <= 0 {
		s.turns.push(j, retry, false)
		return
	}
	s.resting += len(j.Events)
	s.turns.alarms.set(&j.rest, s.turns.now.Add(wait), func() {
		s.turns.alarms.clear(&j.rest)
		s.resting -= len(j.Events)
		s.turns.push(j, retry, false)
	})
}

// Split halves a batch, to find the event that spoils it. The halves go next, as if they were untried.
func (s *Lanes[T]) Split(j *Job[T]) {
	half := len(j.Events) / 2
	s.turns.push(j.untriedPart(j.Events[half:]), fresh, true)
	s.turns.push(j.untriedPart(j.Events[:half]), fresh, true)
}

// Leave takes out an event that will not be sent again. Its order key waits until Finish.
func (s *Lanes[T]) Leave(e *Event[T]) {
	if e.counted {
		e.counted = false
		s.tenants[e.Key.Tenant]--
		if s.tenants[e.Key.Tenant] == 0 {
			delete(s.tenants, e.Key.Tenant)
		}
	}
	j := e.job
	if j == nil {
		return
	}
	e.job = nil
	switch l := j.lane; {
	case l != nil:
		s.turns.change(l, func() {
			j.remove(e)
			l.events[j.class]--
			if len(j.Events) == 0 && j.place != nil {
				l.unqueue(j)
			}
		})
	case j.rest.isSet():
		j.remove(e)
		s.resting--
		if len(j.Events) == 0 {
			s.turns.alarms.clear(&j.rest)
		}
	default:
		j.remove(e)
	}
}

// Finish lets the next event of an order key start, after one that has left.
func (s *Lanes[T]) Finish(e *Event[T]) {
	next := s.order.finish(e)
	if next != nil {
		s.admit(next)
	}
}

// TakeSuccessor takes out the next event of an order key, so that it can stand in for the first, whose job then
// counts as untried. It returns nil if there is none in the same lane, or the job is a batch that has been sent.
func (s *Lanes[T]) TakeSuccessor(e *Event[T]) *Event[T] {
	next, j := e.next, e.job
	if next == nil || j == nil || next.Key != e.Key || j.sealed && len(j.Events) > 1 {
		return nil
	}
	j.History, j.Backoff, j.Rested = policy.History{FirstThrottle: j.History.FirstThrottle}, backoff.ExponentialBackOff{}, 0
	s.order.skip(next)
	s.Leave(next)
	return next
}

// Withdraw takes out an unfinished event and the later ones of its order key, which would
// otherwise overtake it, and returns them all.
func (s *Lanes[T]) Withdraw(e *Event[T]) []*Event[T] {
	all := s.order.cut(e)
	for _, e := range all {
		s.Leave(e)
	}
	return all
}

// Counts says where the events are. Those in a call are in none of the counts.
type Counts struct {
	// Untried events are in lanes. Of them, Startable are in lanes that are free to start, and Fresh
	// are those of the startable that no probe has gone past.
	Untried, Startable, Fresh int
	// Retries have failed, and DueRetries are those of them that could start now.
	Retries, DueRetries int
	// HeldBack wait for their lane's own limit, breaker or batch, and Behind for their order key.
	HeldBack, Behind int
	Lanes, Tenants   int
}

// Counts returns the totals.
func (s *Lanes[T]) Counts() Counts {
	queued, held := &s.turns.queued, &s.turns.heldBack
	untried := queued[fresh] + queued[skipped]
	return Counts{
		Untried: untried, Startable: untried - held[fresh] - held[skipped], Fresh: queued[fresh] - held[fresh],
		Retries: queued[retry] + s.resting, DueRetries: queued[retry] - held[retry],
		HeldBack: held[fresh] + held[skipped] + held[retry], Behind: s.order.behind,
		Lanes: s.turns.lanes, Tenants: len(s.tenants),
	}
}

// Tenants yields each tenant that has events, and how many.
func (s *Lanes[T]) Tenants() iter.Seq2[string, int] { return maps.All(s.tenants) }

// EventsOf counts a tenant's events.
func (s *Lanes[T]) EventsOf(tenant string) int { return s.tenants[tenant] }
