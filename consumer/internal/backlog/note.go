package backlog

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"github.com/paceline-go/paceline/internal/spans"
	"github.com/paceline-go/paceline/queue"
)

// A note's data is unsigned varints: the version and the rule's hash, and then for each account its
// tenant, its count, its sum and its number of ranges, followed by the edges of those ranges and its
// end, each as the step from the one before, beginning at the note's From.
const noteVersion = 1

// Note returns the note for the book's partition. rule names the way that tenants are found. To come
// within most bytes, unless that is 0, it counts a tenant's later events as unfinished: those are repeated, in order.
func (b *Book) Note(rule string, most int) (note queue.Note, shortened bool) {
	if len(b.noted) == 0 {
		return note, false
	}
	note.From = math.MaxInt64
	ranges := 0
	for _, a := range b.noted {
		note.From, note.Count = min(note.From, a.unfinished[0][0]), note.Count+max(1, a.tally.count)
		ranges = max(ranges, len(a.unfinished))
	}
	tenants := slices.Sorted(maps.Keys(b.noted))
	for ; ; ranges, shortened = ranges*3/4, true {
		note.Data = appendNumbers(note.Data[:0], noteVersion, ruleHash(rule))
		for _, t := range tenants {
			note.Data = b.noted[t].append(note.Data, t, note.From, ranges)
		}
		if most == 0 || len(note.Data) <= most || ranges == 1 {
			return note, shortened
		}
	}
}

func ruleHash(rule string) int64 {
	if rule == "" {
		return 0
	}
	return int64(max(1, hash(rule)>>1))
}

func (a *account) append(data []byte, t Tenant, edge int64, mostRanges int) []byte {
	ranges := a.unfinished[:min(len(a.unfinished), mostRanges)]
	data = appendNumbers(data, int64(t), max(0, a.tally.count), int64(a.tally.sum), int64(len(ranges)))
	for i, span := range ranges {
		if i == len(ranges)-1 && len(ranges) < len(a.unfinished) {
			span[1] = a.end
		}
		data, edge = appendNumbers(data, span[0]-edge, span[1]-span[0]), span[1]
	}
	return appendNumbers(data, a.end-edge)
}

func appendNumbers(data []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		data = binary.AppendUvarint(data, uint64(n))
	}
	return data
}

// numbers reads what appendNumbers wrote.
type numbers struct {
	data    []byte
	damaged bool
}

// after returns the next number, added to base.
func (n *numbers) after(base int64) int64 {
	step, size := binary.Uvarint(n.data)
	if size <= 0 || step > uint64(math.MaxInt64-base) {
		n.data, n.damaged = nil, true
		return base
	}
	n.data = n.data[size:]
	return base + int64(step)
}

// Open returns the book of a stored note, with all its events aside, or nil if the note cannot be read.
// Unless the note was made under this same rule, the book holds only if it passes an Audit.
func Open(note queue.Note, rule string) (b *Book, sameRule bool) {
	n := numbers{data: note.Data}
	if n.after(0) != noteVersion || note.From < 0 {
		return nil, false
	}
	b, sameRule = NewBook(), n.after(0) == ruleHash(rule) && rule != ""
	for len(n.data) > 0 {
		t, a := Tenant(n.after(0)), &account{resumed: true, end: note.From}
		a.tally = tally{count: n.after(0), sum: uint32(n.after(0))}
		for ranges := n.after(0); ranges > 0 && !n.damaged; ranges-- {
			from := n.after(a.end)
			a.end = n.after(from)
			a.unfinished = append(a.unfinished, [2]int64{from, a.end})
		}
		a.end, a.aside, a.waiting = n.after(a.end), slices.Clone(a.unfinished), a.tally.count
		if t == None || b.Noted(t) || len(a.aside) == 0 || !a.aside.Valid() {
			return nil, false
		}
		b.accounts[t], b.noted[t] = a, a
	}
	if n.damaged || len(b.noted) == 0 {
		return nil, false
	}
	return b, sameRule
}

// Audit checks that the events in a book that was opened are those that its note was made for.
type Audit struct {
	// Ranges are the positions to read.
	Ranges spans.Set

	book  *Book
	found map[Tenant]tally
}

// Audit begins one.
func (b *Book) Audit() *Audit {
	audit := &Audit{book: b, found: map[Tenant]tally{}}
	for _, a := range b.noted {
		audit.Ranges.Add(a.aside[0][0], a.aside.End())
	}
	return audit
}

// See counts an event.
func (audit *Audit) See(t Tenant, position int64) {
	if a := audit.book.noted[t]; a != nil && a.aside.Has(position) {
		found := audit.found[t]
		found.add(position, +1)
		audit.found[t] = found
	}
}

// Passed reports whether each tenant's events were all seen, and no others.
func (audit *Audit) Passed() bool {
	return maps.EqualFunc(audit.found, audit.book.noted, func(found tally, a *account) bool { return found == a.tally })
}
