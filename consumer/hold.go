package consumer

import (
	"fmt"
	"time"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/verdict"
)

// event is a message from its fetch until it is acknowledged or handed back.
type event struct {
	message    *queue.Message
	route      Route
	size       int
	born       time.Time
	unreadable error // why it can never be sent

	index  int     // in holding.events
	tenant *tenant // until it is settling
	job    *job    // while it is in a lane, in a call or between tries
	// before and next link the events of one order key. Only the first has a job.
	before, next      *event
	ordered           bool // it is in such a chain
	settling          bool // it is in an outbox
	leaving           bool // that outbox hands it back
	checked, repeated bool // the record of finished tokens was asked, and has it

	failure *verdict.Error // its own verdict from the last call, if that was a batch's
	stored  *queue.Message // its dead letter or its result
}

// holding is every event that the run has.
type holding struct {
	events    []*event
	bytes     int
	lastOfKey map[string]*event
	behind    int // events that wait for an earlier one of their order key
	sawTenant bool
}

func (h *holding) count() int { return len(h.events) }

// hold takes in a fetched event.
func (r *run) hold(e *event) {
	h := &r.held
	e.index, h.events, h.bytes = len(h.events), append(h.events, e), h.bytes+e.size
	if e.message.Fetched = r.now; e.born.IsZero() {
		e.born = r.now
	}
	switch {
	case r.stopping:
		r.handBack(e)
		return
	case e.unreadable != nil:
		r.bury(e, e.unreadable.Error(), "", 0)
		r.countUnreadable(e.unreadable)
		return
	}
	r.unreadable = -1
	h.sawTenant = h.sawTenant || e.route.Tenant != ""
	e.tenant = r.joinTenant(e.route.Tenant)
	if key := e.route.OrderKey; key != "" {
		e.before, e.ordered, h.lastOfKey[key] = h.lastOfKey[key], true, e
	}
	if e.before == nil {
		r.admit(e)
		return
	}
	e.before.next = e
	h.behind++
}

// countUnreadable ends a run that has yet to read one event, before a wrong setting empties the queue.
func (r *run) countUnreadable(cause error) {
	if r.unreadable < 0 {
		return
	}
	if r.unreadable++; r.unreadable == 10*r.HaltAfter {
		r.giveUp(fmt.Errorf("the first %d events all became dead letters, the last because: %w", r.unreadable, cause))
	}
}

// passTurn lets the next event of a finished event's order key start.
func (r *run) passTurn(e *event) {
	if !e.ordered {
		return
	}
	next := e.next
	e.ordered, e.next = false, nil
	if next == nil {
		delete(r.held.lastOfKey, e.route.OrderKey)
		return
	}
	next.before = nil
	r.held.behind--
	r.admit(next)
}

// handBack returns an event that is in no call to the source. The later events
// of its order key go too, or they would overtake it.
func (r *run) handBack(e *event) {
	if e.ordered {
		if e.before == nil {
			delete(r.held.lastOfKey, e.route.OrderKey)
		} else {
			e.before.next, r.held.lastOfKey[e.route.OrderKey] = nil, e.before
		}
	}
	for e != nil {
		if e.before != nil {
			r.held.behind--
		}
		next := e.next
		e.before, e.next, e.ordered, e.leaving = nil, nil, false, true
		r.post(&r.releases, e)
		e = next
	}
}

// forget ends an event's life.
func (r *run) forget(e *event) {
	h := &r.held
	end := len(h.events) - 1
	last := h.events[end]
	h.events[e.index], last.index = last, e.index
	h.events[end] = nil
	h.events, h.bytes = h.events[:end], h.bytes-e.size
}

// tenant is the state of a tenant, for as long as it has unfinished events.
type tenant struct {
	name   string
	events int
	busy   int // jobs that are asking or running
	health health
	// passed and refused count its calls that succeeded, and that were throttled.
	passed, refused int
}

func (r *run) joinTenant(name string) *tenant {
	t := r.tenants[name]
	if t == nil {
		t = &tenant{name: name}
		r.tenants[name] = t
	}
	t.events++
	return t
}

func (r *run) leaveTenant(e *event) {
	if t := e.tenant; t != nil {
		if t.events--; t.events == 0 {
			delete(r.tenants, t.name)
		}
		e.tenant = nil
	}
}
