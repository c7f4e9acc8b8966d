package kafkaqueue

import (
	"context"
	"slices"
	"time"

	"github.com/paceline-go/paceline/queue"
)

var _ queue.Rereader = (*Source)(nil)

// Annotate implements queue.Rereader. The note is committed with the next Ack or heartbeat.
func (s *Source) Annotate(p *queue.Partition, note queue.Note, covered []*queue.Message) {
	r := p.Receipt.(*receipt)
	r.generation.annotate(r.partition, note, covered)
}

// SetAside implements queue.Rereader.
func (s *Source) SetAside(messages []*queue.Message) {
	if len(messages) > 0 {
		generationOf(messages).letGo(len(messages))
	}
}

func (g *generation) annotate(p *partition, note queue.Note, covered []*queue.Message) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ending && g.held == 0 {
		return
	}
	note.Data = slices.Clone(note.Data)
	p.note, g.annotated = note, true
	for _, m := range covered {
		r := receiptOf(m)
		p.passed.Add(r.from, r.to)
	}
}

// notes reports whether any partition has a note, and whether the consumer has ever changed one.
func (g *generation) notes() (exist, annotated bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(g.partitions, func(p *partition) bool { return p.hasNote() }), g.annotated
}

// offerNote asks the consumer whether it takes up a partition's note, until it answers or the generation ends.
func (gr *group) offerNote(g *generation, p *partition, note queue.Note) {
	for retries := newBackoff(); g.life.Err() == nil; sleep(g.life, retries.NextBackOff()) {
		accepted, err := gr.resume(g.life, p.public, note)
		switch {
		case g.life.Err() != nil:
		case err != nil:
			gr.report(inPartition(p.id, err))
		default:
			g.resumed(p, accepted)
			return
		}
	}
}

// resumed lets the reading of a partition begin.
func (g *generation) resumed(p *partition, keepNote bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !keepNote {
		p.progress = progress{passed: p.finished()}
	}
	p.resuming = false
	p.rewind()
	p.roomFreed.send()
}

// commitNotes stores notes that have changed since the last commit of a generation that has ended.
// If the group has moved on, their events are only repeated.
func (gr *group) commitNotes(ctx context.Context, g *generation) error {
	_, annotated := g.notes()
	if left, _ := g.lease.Left(time.Now()); left == 0 || !annotated {
		return nil
	}
	err := gr.committer.commit(ctx, min(gr.member.session/4, callTimeout), g, nil)
	if needsOnlyRejoining(err) {
		return nil
	}
	return err
}
