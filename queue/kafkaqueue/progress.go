package kafkaqueue

import (
	"slices"

	"github.com/paceline-go/paceline/internal/spans"
	"github.com/paceline-go/paceline/queue"
)

// progress is a group's place in one partition. Its two parts only go together: without their note,
// passed offsets would count as finished.
type progress struct {
	passed spans.Set
	note   queue.Note
}

func (p progress) hasNote() bool { return p.note.Count > 0 }

// finished returns a copy of the offsets that are known to be finished without reading the note.
func (p progress) finished() (finished spans.Set) {
	if !p.hasNote() {
		return slices.Clone(p.passed)
	}
	for _, span := range p.passed {
		finished.Add(span[0], min(span[1], p.note.From))
	}
	return finished
}

// unfinished counts the open offsets within b, and the messages of the note.
func (p progress) unfinished(b bounds) int64 {
	count := b.end - b.first + p.note.Count
	for _, span := range p.passed {
		count -= max(0, min(span[1], b.end)-max(span[0], b.first))
	}
	return count
}

// commit returns what to store. If that cannot hold the note, it holds only what is finished.
func (p progress) commit(withMetadata bool) (c commit, noteTooLarge bool) {
	if p.hasNote() && withMetadata {
		noted, fits := encodeNoted(p)
		if fits {
			return noted, false
		}
		noteTooLarge = true
	}
	finished := p.passed
	if p.hasNote() {
		finished = p.finished()
	}
	return commitOf(finished, withMetadata), noteTooLarge
}

// progressOf reads a commit of any version.
func progressOf(c commit) progress {
	if p, ok := decodeNoted(c); ok {
		return p
	}
	return progress{passed: decodeCommit(c.offset, c.metadata)}
}

// carryOver returns where to go on in a partition of the last generation, given what the broker has now.
// What that generation did counts even if its last commit was refused.
func carryOver(stored progress, last partition) progress {
	if !stored.hasNote() && !last.hasNote() {
		stored.passed.AddAll(last.passed)
		return stored
	}
	if c, _ := stored.commit(true); c == last.committed || c == (commit{}) && last.committed == noCommit { // no one else has committed since
		return last.progress
	}
	return stored
}
