package consumer

import (
	"context"
	"errors"
	"maps"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/consumer/internal/backlog"
	"github.com/paceline-go/paceline/consumer/internal/breaker"
	"github.com/paceline-go/paceline/queue"
)

const (
	// It tries again this long after a failure, or after being denied.
	postponePause, deniedPause = 2 * time.Second, 5 * time.Minute
	// A message on its last receive is moved once it has waited this long, or at once in an outage.
	lastReceiveWait = 10 * time.Second
	movesRemembered = 10_000
)

// postponing is the shelf of a source that can send an event to its own queue again, for later.
type postponing struct {
	run *run
	shelfState
	paces     map[backlog.Tenant]*backlog.Pace
	notBefore time.Time
	// moved has the identities of messages that were lately copied, the newest in the first set. Should
	// one come again, as when a delete is lost, a second copy would be a duplicate.
	moved [2]map[string]bool
}

func newPostponing(r *run) *postponing {
	return &postponing{run: r, paces: map[backlog.Tenant]*backlog.Pace{}, moved: [2]map[string]bool{{}}}
}

func (s *postponing) state() shelfState { return s.shelfState }

func (s *postponing) admit(e *event) bool {
	if identity := e.Value.message.Identity; s.moved[0][identity] || s.moved[1][identity] {
		s.run.held.add(e)
		e.Value.stage = postponed
		s.run.post(acknowledging, e)
		return false
	}
	s.follow(e.Value.tenant)
	return true
}

func (s *postponing) follow(t backlog.Tenant) {
	if t != backlog.None && s.paces[t] == nil {
		s.paces[t] = backlog.NewPace(s.run.now)
	}
}

// accepts wants enough of the lease left for the acknowledgement, or both the message and its copy would be sent.
func (s *postponing) accepts(e *event) bool {
	r, v := s.run, &e.Value
	left, _ := v.message.Lease.Left(r.now)
	return v.stage == unsettled && v.unreadable == nil && !v.immovable && !r.now.Before(s.notBefore) && left > leaseSlack(r.source.Lease)
}

func (s *postponing) put(events []*event) {
	r := s.run
	for _, e := range events {
		s.move(e, s.paces[e.Value.tenant].Delay(r.lanes.EventsOf(e.Key.Tenant), r.source.MaxDelay, r.now))
	}
}

func (s *postponing) move(e *event, delay time.Duration) {
	v, m := &e.Value, e.Value.message
	var trail queue.Trail
	if m.Trail != nil {
		trail = *m.Trail
	}
	trail.Pipeline, trail.Token, trail.Arrived = s.run.Name, m.Token, v.born.UTC()
	v.stored, v.postponeBy = &queue.Message{Body: m.Body, Key: m.Key, Attributes: m.Attributes, Trail: &trail}, delay
	s.run.post(postponed, e)
}

// reclaim also moves a message that has used up half its receives, since handing it back costs another.
func (s *postponing) reclaim(e *event) bool {
	r, m := s.run, e.Value.message
	worn := r.source.MaxReceives > 0 && 2*m.Receives >= r.source.MaxReceives
	if !worn && !s.endangered(e) || !s.accepts(e) {
		return false
	}
	s.move(e, 0)
	return true
}

func (s *postponing) finished(e *event) {
	if pace := s.paces[e.Value.tenant]; pace != nil && e.Value.stage != postponed {
		pace.Finished(s.run.now)
	}
}

func (s *postponing) work(tick bool) {
	r := s.run
	if !tick {
		return
	}
	maps.DeleteFunc(s.paces, func(t backlog.Tenant, _ *backlog.Pace) bool { return r.held.shares.Held(t) == 0 })
	// While a shared limit is the bound, no other worker could send a tenant's line of events sooner.
	reason, limit := r.waitingFor()
	counts := r.lanes.Counts()
	s.readOn = reason == WaitLimit && limit != "" && counts.Untried >= 2*counts.Tenants && !r.now.Before(s.notBefore)
}

// endangered reports whether the broker would soon take a waiting message back, or give up on it if the worker died.
func (s *postponing) endangered(e *event) bool {
	r, m := s.run, e.Value.message
	if !s.accepts(e) {
		return false
	}
	waited := r.now.Sub(m.Fetched)
	if longest := r.source.LongestHold; longest > 0 && waited >= longest-min(longest/2, 2*r.source.Lease+time.Minute) {
		return true
	}
	// Where the first receive is the last, a copy would be no safer.
	if r.source.MaxReceives <= 1 || m.Receives < r.source.MaxReceives {
		return false
	}
	return waited >= lastReceiveWait || r.breakers.Status("").State != breaker.Closed || r.breakers.Status(e.Key.Tenant).State != breaker.Closed
}

// sent takes the outcome of an event's move. One that failed waits in its lane again.
func (s *postponing) sent(e *event, err error) {
	r := s.run
	switch {
	case err == nil:
		if len(s.moved[0]) >= movesRemembered {
			s.moved = [2]map[string]bool{{}, s.moved[0]}
		}
		if identity := e.Value.message.Identity; identity != "" {
			s.moved[0][identity] = true
		}
		s.obstacle = nil
		r.journal.postponed()
		r.post(acknowledging, e)
		return
	case errors.Is(err, queue.ErrTooLarge):
		e.Value.immovable = true
	case r.now.Before(s.notBefore):
	default:
		s.obstacle, s.notBefore = err, r.now.Add(postponePause)
		if errors.Is(err, queue.ErrDenied) {
			s.notBefore = r.now.Add(deniedPause)
		}
		r.journal.sampled.Warn("events cannot be set aside, so one tenant's backlog may hold up others, and a restart costs each held event a receive", zap.Error(err))
	}
	e.Value.stage, e.Value.stored = unsettled, nil
	r.held.weigh(e, true)
	s.follow(e.Value.tenant)
	r.lanes.Add(e)
	r.dropIfStale(e)
}

// postpone sends the copies of events. It runs outside the lock.
func postpone(ctx context.Context, source queue.Postponer, events []*event) error {
	copies, delays := make([]*queue.Message, len(events)), make([]time.Duration, len(events))
	for i, e := range events {
		copies[i], delays[i] = e.Value.stored, e.Value.postponeBy
	}
	return source.Postpone(ctx, copies, delays)
}
