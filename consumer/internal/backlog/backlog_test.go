package backlog

import (
	"encoding/hex"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/paceline-go/paceline/internal/spans"
	"github.com/paceline-go/paceline/queue"
)

var acme, globex = TenantOf("acme"), TenantOf("globex")

// alternating returns a book in which acme has the even positions from 10 to 28, and globex the odd ones.
func alternating() (*Book, []Entry) {
	b := NewBook()
	var entries []Entry
	for position := int64(10); position < 30; position++ {
		entry, _ := b.Enter(tenantAt(position), queue.Place{Position: position})
		entries = append(entries, entry)
	}
	return b, entries
}

func tenantAt(position int64) Tenant { return []Tenant{acme, globex}[position%2] }

const storedBook = "0180d8cf82f3d3f4f9078fbcdba7bff03409d8b7b08d02020001021000"

func TestAStoredBookOpens(t *testing.T) {
	b, entries := alternating()
	b.PutAside(entries[18])
	b.Remove(entries[2])
	note, _ := b.Note("body.account", 0)
	if got := hex.EncodeToString(note.Data); got != storedBook || note.From != 10 || note.Count != 9 {
		t.Errorf("wrote %s, from %d, for %d", got, note.From, note.Count)
	}
	data, _ := hex.DecodeString(storedBook)
	opened, sameRule := Open(queue.Note{From: 10, Count: 9, Data: data}, "body.account")
	if !sameRule || !slices.Equal(opened.noted[acme].aside, spans.Set{{10, 11}, {13, 29}}) {
		t.Fatalf("read %+v", opened)
	}
	for moved, want := range map[int64]bool{0: true, 14: false} {
		audit := opened.Audit()
		for position := int64(10); position < 30; position++ {
			switch {
			case moved > 0 && (position == moved || position == moved+1):
				audit.See(tenantAt(position+1), position)
			default:
				audit.See(tenantAt(position), position)
			}
		}
		if audit.Passed() != want {
			t.Errorf("with the tenants at %d exchanged, the audit gives %t", moved, !want)
		}
	}
	for size := range data {
		if cut, _ := Open(queue.Note{From: 10, Count: 9, Data: data[:size]}, ""); cut != nil {
			t.Errorf("its first %d bytes open", size)
		}
	}
}

func TestAPassIsVoidForATenantThatLostEventsMeanwhile(t *testing.T) {
	b, entries := alternating()
	b.PutAside(entries[18])
	b.PutAside(entries[19])
	pass := b.Plan(1, globex, 10, func(Tenant) int { return 5 })
	pass.Offer(acme, 28, 1)
	pass.Offer(globex, 29, 1)
	b.PutAside(entries[16])
	kept, missing := b.Settle(pass, 30)
	if !slices.Equal(kept, []Entry{{}, entries[19]}) || missing != 0 || !maps.Equal(maps.Collect(b.Aside()), map[Tenant]int64{acme: 2}) {
		t.Errorf("kept %v, missed %d, and has %v aside", kept, missing, maps.Collect(b.Aside()))
	}
}

func TestEventsThatTheBrokerDeletedLeaveTheBook(t *testing.T) {
	b := NewBook()
	entry, _ := b.Enter(acme, queue.Place{Position: 3})
	b.PutAside(entry)
	b.Enter(acme, queue.Place{Position: 9})
	_, missing := b.Settle(b.Plan(1, acme, 10, func(Tenant) int { return 5 }), 10)
	if note, _ := b.Note("", 0); missing != 2 || note.Count != 0 {
		t.Errorf("%d are missing, and the note is %+v", missing, note)
	}
}

func TestWhatSmallTenantsLeaveGoesToTheBigOnes(t *testing.T) {
	s := NewShares(1000, 1000, 1)
	s.Add(1, 10)
	s.Add(2, 40)
	s.Add(acme, 900)
	if alone, shared := s.Level(nil), s.Level(map[Tenant]int64{globex: 1}); alone != 700 || shared != 350 {
		t.Errorf("the levels are %d and %d", alone, shared)
	}
}

func TestAStallIsNoPartOfThePaceButRegularBurstsAre(t *testing.T) {
	for bursts, want := range map[int][2]time.Duration{1: {0, 10 * time.Second}, 4: {10 * time.Minute, 15 * time.Minute}} {
		now := time.Unix(0, 0)
		p := NewPace(now)
		for range bursts {
			now = now.Add(30 * time.Second)
			for range 100 {
				now = now.Add(time.Millisecond)
				p.Finished(now)
			}
		}
		if delay := p.Delay(10_000, 15*time.Minute, now); delay < want[0] || delay > want[1] {
			t.Errorf("after %d bursts the delay is %s", bursts, delay)
		}
	}
}

func TestPostponedEventsReturnBeforeTheirTurn(t *testing.T) {
	now := time.Unix(0, 0)
	p := NewPace(now)
	for range 10 {
		now = now.Add(time.Second)
		p.Finished(now)
	}
	for turn := 101; turn < 3000; turn++ {
		if delay, wait := p.Delay(100, 15*time.Minute, now), time.Duration(turn)*time.Second; delay > min(wait, 15*time.Minute) || delay < min(wait/3, 10*time.Minute) {
			t.Fatalf("an event that is %s from its turn is delayed by %s", wait, delay)
		}
	}
}
