package backlog

import (
	"iter"

	"github.com/paceline-go/paceline/internal/spans"
	"github.com/paceline-go/paceline/queue"
)

// Book accounts for the unfinished events of one partition, by tenant.
type Book struct {
	accounts map[Tenant]*account
	noted    map[Tenant]*account // those that the partition's note stands for
	// strays are the positions of events that had no tenant because they could not be read.
	strays spans.Set
}

// account holds ranges of positions in which each of one tenant's events is unfinished. They stay few,
// however the tenants are mixed, since each event stands for the positions back to the tenant's last one.
type account struct {
	unfinished, aside spans.Set
	tally             tally // of the unfinished
	waiting           int64 // events aside
	end               int64 // after its last event
	// cursor says that aside has none of its events before this position.
	cursor int64
	// rewinds counts the times that events were put in front of others, which spoils a Pass under way.
	rewinds int
	served  uint64 // the number of its last Pass
	resumed bool
}

// tally sums up a set of positions.
type tally struct {
	count int64
	sum   uint32
}

func (t *tally) add(position, sign int64) {
	mixed := uint64(position+1) * 0x9e3779b97f4a7c15
	mixed = (mixed ^ mixed>>32) * 0xd6e8feb86659fd93
	t.count, t.sum = t.count+sign, t.sum+uint32(sign)*uint32(mixed>>32)
}

// Entry is an event in a Book. It stands for the positions from From to its own.
type Entry struct {
	Tenant         Tenant
	From, Position int64
}

// NewBook returns an empty book.
func NewBook() *Book { return &Book{accounts: map[Tenant]*account{}, noted: map[Tenant]*account{}} }

// Enter records a fetched event, and reports whether it may be held. If not, earlier events
// of its tenant are aside, and it has joined them.
func (b *Book) Enter(t Tenant, place queue.Place) (entry Entry, hold bool) {
	entry = Entry{t, place.Position, place.Position}
	a := b.accounts[t]
	switch {
	case a == nil:
		a = &account{}
		b.accounts[t] = a
	case place.Position < a.end: // it was handed back
	case a.resumed: // what the source skips was passed under this account
		entry.From = a.end
	default:
		entry.From = min(max(a.end, place.Since), place.Position)
	}
	a.unfinished.Add(entry.From, entry.Position+1)
	a.tally.add(entry.Position, +1)
	hold = len(a.aside) == 0
	if !hold {
		a.putAside(entry)
	}
	a.end = max(a.end, entry.Position+1)
	return entry, hold
}

// Stray records a fetched event whose tenant could not be found.
func (b *Book) Stray(position int64) {
	from := position
	for _, a := range b.accounts {
		from = min(from, a.unfinished[0][0])
	}
	b.strays.Remove(0, from)
	b.strays.Add(position, position+1)
}

// Noted reports whether the note stands for a tenant's events, those in memory included.
func (b *Book) Noted(t Tenant) bool { return b.noted[t] != nil }

// PutAside records that a held event has left the memory. Its tenant is noted from now on.
func (b *Book) PutAside(entry Entry) {
	a := b.accounts[entry.Tenant]
	b.noted[entry.Tenant] = a
	a.putAside(entry)
}

func (a *account) putAside(entry Entry) {
	if entry.From < a.end {
		a.cursor, a.rewinds = min(a.cursor, entry.From), a.rewinds+1
	}
	a.aside.Add(entry.From, entry.Position+1)
	a.waiting++
}

// Remove takes out a held event.
func (b *Book) Remove(entry Entry) {
	a := b.accounts[entry.Tenant]
	a.unfinished.Remove(entry.From, entry.Position+1)
	a.tally.add(entry.Position, -1)
	b.closeIfEmpty(entry.Tenant)
}

func (b *Book) closeIfEmpty(t Tenant) {
	if len(b.accounts[t].unfinished) == 0 {
		delete(b.accounts, t)
		delete(b.noted, t)
	}
}

// Aside yields each tenant that has events aside, and about how many.
func (b *Book) Aside() iter.Seq2[Tenant, int64] {
	return func(yield func(Tenant, int64) bool) {
		for t, a := range b.noted {
			if len(a.aside) > 0 && !yield(t, max(1, a.waiting)) {
				return
			}
		}
	}
}
