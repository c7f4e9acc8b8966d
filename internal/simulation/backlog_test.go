package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const firstTenant = "tenant 0"

// event is what the checker knows of one event. Its body is its id.
type event struct {
	id, tenant, key string
	bad, troubled   bool
	flooding        bool
	before          *event // the one ahead of it in its order key

	token       string
	effects     int // calls that the API carried out to their last request
	excuses     int // reasons for it to be sent once more
	unanswered  bool
	tried       bool          // it was in a call that failed
	status      int           // of its latest failure at the API
	calledAt    time.Duration // when its latest call began
	dead        bool
	queued      int           // its messages in the queue: the first, and copies
	postponedBy time.Duration // the sum of its copies' delays
	result      bool
	// freeSince is the last time at which it had a good reason to wait.
	freeSince time.Duration
}

func (e *event) finished() bool { return e.effects > 0 || e.dead }

func (e *event) deleted() bool { return e.queued == 0 }

// fails reports whether the API fails the event, for good or until the trouble ends.
func (e *event) fails() bool { return e.bad || e.troubled }

// blocked reports whether an event that fails is still ahead of e in its order key.
// A dead letter whose acknowledgement was lost comes back, and fails again.
func (e *event) blocked() bool {
	for ahead := e.before; ahead != nil; ahead = ahead.before {
		if ahead.fails() && ahead.effects == 0 && !ahead.deleted() {
			return true
		}
	}
	return false
}

// backlog is a run's events, oldest first.
type backlog []*event

func newBacklog(random *rand.Rand, p *plan) backlog {
	b := make(backlog, p.events)
	runFrom := pick(random, 0, random.IntN(p.events-p.badRun), p.events-p.badRun)
	troubleFrom, troubled := pick(random, 0, random.IntN(p.events/2)), min(12, p.events/2)
	lastOf := map[string]*event{}
	for i := range b {
		e := &event{id: fmt.Sprint("event ", i), queued: 1}
		if p.tenants > 0 {
			e.tenant = fmt.Sprint("tenant ", random.IntN(p.tenants))
		}
		switch {
		case p.troubledTenants > 0 && troubleFrom <= i && i < troubleFrom+troubled:
			e.troubled, e.tenant = true, fmt.Sprint("troubled ", i%p.troubledTenants)
		case p.trouble == throttledResource && i == troubleFrom:
			e.troubled = true
		default:
			e.bad = runFrom <= i && i < runFrom+p.badRun || oneIn(random, p.badOneIn)
		}
		e.key = fmt.Sprint(e.tenant, "/", random.IntN(p.keys))
		if p.ordered {
			e.before, lastOf[e.key] = lastOf[e.key], e
		}
		b[i] = e
	}
	return append(p.flood.events(p.trouble != ""), b...)
}

func (b backlog) count(sort func(*event) bool) (n int) {
	for _, e := range b {
		if sort(e) {
			n++
		}
	}
	return n
}

// largest returns the size of the largest group of events.
func (b backlog) largest(group func(*event) string) (n int) {
	sizes := map[string]int{}
	for _, e := range b {
		sizes[group(e)]++
		n = max(n, sizes[group(e)])
	}
	return n
}

// readAhead leaves room beside the events that can get stuck. That they can fill it, or their tenant's share, is a stated limit.
// A flood gets no room.
func (b backlog) readAhead(p *plan) int {
	stuck := b.count(func(e *event) bool { return !e.flooding && (e.fails() || e.blocked()) })
	if !p.ordered {
		bad := slices.DeleteFunc(slices.Clone(b), func(e *event) bool { return !e.bad })
		stuck = max(stuck, bad.largest(func(e *event) string { return e.tenant })*p.tenants*4/3)
	}
	return p.spareReadAhead + stuck
}
