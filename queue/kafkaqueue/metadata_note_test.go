package kafkaqueue

import (
	"reflect"
	"slices"
	"testing"

	"github.com/paceline-go/paceline/internal/spans"
	"github.com/paceline-go/paceline/queue"
)

const storedNote = "paceline2:rAKsAgcEYWNtZQBkAtYEMKTPPQ"

var noted = progress{spans.Set{{0, 400}, {402, 1000}}, queue.Note{From: 300, Count: 7, Data: []byte("acme")}}

func TestAStoredNoteOpens(t *testing.T) {
	stored := commit{300, storedNote}
	if c, _ := noted.commit(true); c != stored || !reflect.DeepEqual(progressOf(stored), noted) {
		t.Errorf("wrote %v and read %v", c, progressOf(stored))
	}
	if got := decodeCommit(300, storedNote); !slices.Equal(got, spans.Set{{0, 300}}) {
		t.Errorf("a reader of version 1 got %v", got)
	}
}

func TestADamagedNoteOnlyRepeats(t *testing.T) {
	commits := []commit{{7, storedNote}}
	for i := range len(storedNote) - 1 { // the last character has spare bits
		changed := []byte(storedNote)
		changed[i] ^= 1
		commits = append(commits, commit{300, storedNote[:i]}, commit{300, string(changed)})
	}
	for _, c := range commits {
		if got := progressOf(c); got.hasNote() || !slices.Equal(got.passed, spans.Set{{0, c.offset}}) {
			t.Errorf("%v gave %v", c, got)
		}
	}
}

func TestANoteIsStoredWithAllItsRangesOrNotAtAll(t *testing.T) {
	p := progress{note: queue.Note{From: 1, Count: 1, Data: make([]byte, 1000)}}
	for n := range int64(1100) {
		p.passed.Add(2*n, 2*n+1)
		c, tooLarge := p.commit(true)
		want := p
		if tooLarge {
			want = progress{passed: spans.Set{{0, 1}}}
		}
		if len(c.metadata) > 4096 || !reflect.DeepEqual(progressOf(c), want) || tooLarge && n < 1000 || !tooLarge && n > 1050 {
			t.Fatalf("with %d ranges, %d bytes hold %d", n+1, len(c.metadata), len(progressOf(c).passed))
		}
	}
}

func TestWithoutItsNoteACommitEndsAtFrom(t *testing.T) {
	p := progress{spans.Set{{0, 3}, {5, 100}}, queue.Note{From: 10, Count: 1, Data: make([]byte, maxNoted)}}
	if c, tooLarge := p.commit(true); !tooLarge || !slices.Equal(progressOf(c).passed, spans.Set{{0, 3}, {5, 10}}) {
		t.Errorf("a large note gave %v", progressOf(c))
	}
	if c, _ := noted.commit(false); c != (commit{offset: 300}) {
		t.Errorf("with no metadata it commits %v", c)
	}
}

func TestANoteOutlivesAFirstCommitThatWasRefused(t *testing.T) {
	if got := carryOver(progress{}, partition{progress: noted, committed: noCommit}); !reflect.DeepEqual(got, noted) {
		t.Errorf("got %v", got)
	}
}

func TestANoteAndItsRangesAreCarriedOverTogether(t *testing.T) {
	early, later := progress{passed: spans.Set{{0, 200}}}, progress{passed: spans.Set{{0, 350}}}
	for name, row := range map[string]struct{ committed, last, stored, want progress }{
		"the commit of a note was refused":     {early, noted, early, noted},
		"the commit of its end was refused":    {noted, later, noted, later},
		"another member went on, with no note": {noted, noted, later, later},
		"another member made a note":           {early, later, noted, noted},
	} {
		last := partition{progress: row.last}
		last.committed, _ = row.committed.commit(true)
		row.stored.passed = slices.Clone(row.stored.passed)
		if got := carryOver(row.stored, last); !reflect.DeepEqual(got, row.want) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
