package backlog

import (
	"math/rand/v2"
	"time"
)

const (
	// paceMemory is about how far back a Pace looks.
	paceMemory = 2 * time.Minute
	// shortestStall is the least delay for the events of a tenant that is getting nowhere.
	shortestStall = 15 * time.Second
)

// Pace follows how fast a tenant's events finish, to say when those that are postponed should come back.
type Pace struct {
	since, lastAt time.Time
	finished      float64
	// gap is the time before the last that finished, and stall the last gap that was taken for one.
	gap, stall time.Duration
	booked     time.Time // when the last that was postponed is due
}

// NewPace begins to follow a tenant.
func NewPace(now time.Time) *Pace { return &Pace{since: now, lastAt: now} }

// Finished counts an event.
func (p *Pace) Finished(now time.Time) {
	gap, passed := now.Sub(p.lastAt), now.Sub(p.since)
	switch {
	case p.mostlyOneGap() && gap < p.gap/8: // it was a stall, which says nothing of the pace
		p.since, p.finished, p.booked, p.stall = p.lastAt, 0, now, p.gap
	case passed > paceMemory && p.finished >= 4:
		p.since, p.finished = now.Add(-passed/2), p.finished/2
	}
	p.finished, p.lastAt, p.gap = p.finished+1, now, gap
}

// mostlyOneGap reports whether the last gap is most of what is known. One that recurs, as between batches, is part of the pace.
func (p *Pace) mostlyOneGap() bool {
	return p.gap > max(time.Second, 2*p.stall, p.lastAt.Sub(p.since)*2/3)
}

// Delay returns that of one more event, behind held ones. It is about half the time to the event's turn,
// since one that is early only costs another move, and one that is late leaves quota unused.
func (p *Pace) Delay(held int, longest time.Duration, now time.Time) time.Duration {
	spread := func(d time.Duration) time.Duration { return d - rand.N(d/4+1) }
	idle := now.Sub(p.lastAt)
	each := time.Duration(float64(now.Sub(p.since)) / max(1, p.finished))
	if p.finished < 2 || p.mostlyOneGap() || idle > 2*max(each, p.stall)+time.Second {
		return spread(min(max(2*idle, shortestStall), longest))
	}
	each = min(each/2, longest)
	delay := max(p.booked.Sub(now), time.Duration(held)*each) + each
	p.booked = now.Add(min(delay, longest))
	if delay >= longest {
		return spread(longest)
	}
	return delay
}
