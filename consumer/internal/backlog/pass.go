package backlog

import (
	"slices"

	"github.com/paceline-go/paceline/internal/spans"
	"github.com/paceline-go/paceline/queue"
)

const (
	// A pass looks at up to longestPass positions, and begins up to detour earlier for the sake of other tenants.
	longestPass, detour = 100_000, 5_000
)

// Pass is one reading of a partition, for a leading tenant and those whose events lie nearby.
// Between Plan and Settle it shares nothing with its Book.
type Pass struct {
	From, To int64
	// Room is the weight that it may keep: in all, and for each tenant.
	Room  int
	Rooms map[Tenant]int

	lead   *want
	wants  map[Tenant]*want
	left   int
	strays spans.Set
	kept   []Entry
}

// want is what a pass knows of an account.
type want struct {
	aside   spans.Set // from the cursor on
	rewinds int
	room    int
}

// Neediest returns, of the tenants with events aside that hungry accepts, the one that was served longest ago.
func (b *Book) Neediest(hungry func(Tenant) bool) (lead Tenant, served uint64) {
	for t := range b.Aside() {
		if a := b.noted[t]; (lead == None || a.served < served) && hungry(t) {
			lead, served = t, a.served
		}
	}
	return lead, served
}

// Plan returns a pass that keeps up to free in all, and up to room of each tenant. Passes have rising numbers.
func (b *Book) Plan(number uint64, lead Tenant, free int, room func(Tenant) int) *Pass {
	unread := func(a *account) spans.Set {
		aside := slices.Clone(a.aside)
		aside.Remove(0, a.cursor)
		return aside
	}
	b.noted[lead].served = number
	leading := unread(b.noted[lead])
	start := leading[0][0]
	p := &Pass{From: start, To: min(leading.End(), start+longestPass), Rooms: map[Tenant]int{}, wants: map[Tenant]*want{}, strays: slices.Clone(b.strays)}
	for t := range b.Aside() {
		w := &want{aside: unread(b.noted[t]), rewinds: b.noted[t].rewinds, room: min(room(t), free)}
		if first := w.aside[0][0]; w.room > 0 && first >= start-detour && first < p.To {
			p.wants[t], p.Rooms[t] = w, w.room
			p.From, p.Room = min(p.From, first), min(p.Room+w.room, free)
		}
	}
	p.lead, p.left = p.wants[lead], p.Room
	return p
}

// Offer says what to do with an event that was read again.
func (p *Pass) Offer(t Tenant, position int64, weight int) queue.Choice {
	w := p.wants[t]
	switch {
	case p.lead.room <= 0 || p.left <= 0:
		return queue.Stop
	case !w.takes(position):
		return queue.Skip
	}
	w.room, p.left = w.room-weight, p.left-weight
	p.kept = append(p.kept, Entry{t, position, position})
	return queue.Keep
}

func (w *want) takes(position int64) bool { return w != nil && w.room > 0 && w.aside.Has(position) }

// Suspect returns a tenant to which an event that cannot be read may have belonged when it was
// fetched, or None if it could not be read then either.
func (p *Pass) Suspect(position int64) Tenant {
	for t, w := range p.wants {
		if w.takes(position) && !p.strays.Has(position) {
			return t
		}
	}
	return None
}

// Settle records a pass that has reached next. It returns an entry for each event that was kept, with
// None for one that must stay aside after all, and the number of events that were not where they had been.
func (b *Book) Settle(p *Pass, next int64) (entries []Entry, missing int64) {
	for t, w := range p.wants {
		if b.noted[t].rewinds != w.rewinds {
			delete(p.wants, t)
		}
	}
	for _, entry := range p.kept {
		if p.wants[entry.Tenant] == nil {
			entries = append(entries, Entry{})
			continue
		}
		a := b.noted[entry.Tenant]
		for a.aside[0][1] <= entry.Position {
			a.dropFirst()
		}
		entry.From = a.aside[0][0]
		a.aside.Remove(0, entry.Position+1)
		a.waiting--
		entries = append(entries, entry)
	}
	for t, w := range p.wants {
		a := b.noted[t]
		if w.room > 0 {
			a.cursor = max(a.cursor, min(next, w.aside.End()))
		}
		for len(a.aside) > 0 && a.aside[0][1] <= a.cursor {
			a.dropFirst()
		}
		if len(a.aside) == 0 {
			missing += max(0, a.waiting)
			a.tally.count, a.waiting = a.tally.count-a.waiting, 0
			b.closeIfEmpty(t)
		}
	}
	return entries, missing
}

// dropFirst forgets the first range that is aside, which has none of the tenant's events.
func (a *account) dropFirst() {
	a.unfinished.Remove(a.aside[0][0], a.aside[0][1])
	a.aside = a.aside[1:]
}
