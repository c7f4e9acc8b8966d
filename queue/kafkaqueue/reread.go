package kafkaqueue

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/paceline-go/paceline/queue"
)

var errGivenUp = errors.New("this worker has given it up")

// Reread implements queue.Rereader. It goes as far as one reply from the partition's leader.
func (s *Source) Reread(ctx context.Context, p *queue.Partition, from, to int64, choose func(*queue.Message) queue.Choice) (kept []*queue.Message, next int64, err error) {
	if from >= to {
		return nil, from, nil
	}
	r := p.Receipt.(*receipt)
	g, id := r.generation, r.partition.id
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(g.life, cancel)
	defer stop()
	got, err := patiently(ctx, func() (chunk, error) { return s.readAgain(ctx, position{id, from}, to) })
	if err == nil {
		kept, next = g.sift(r.partition, got, to, choose)
	}
	if !g.lend(len(kept)) {
		err = inPartition(id, errGivenUp)
	}
	if err != nil {
		return nil, from, s.config.failure(err)
	}
	return kept, next, nil
}

// readAgain returns a chunk that ends after at. It passes over deleted records, up to the offset to.
func (s *Source) readAgain(ctx context.Context, at position, to int64) (chunk, error) {
	got, err := s.rereading.readOne(ctx, at, 0)
	if err == nil && got.next == at.offset { // a new leader may not show all of its records yet
		return got, inPartition(at.partition, kerr.OffsetNotAvailable)
	}
	if !isAny(err, kerr.OffsetOutOfRange) {
		return got, err
	}
	all, err := s.rereading.bounds(ctx, []int32{at.partition})
	if err == nil {
		err = s.rereading.checkDeleted(at, all[at.partition])
	}
	if err != nil {
		return got, err
	}
	next := min(all[at.partition].first, to)
	s.rereading.logDeleted(s.group.log, at, next)
	return chunk{next: next}, nil
}

// sift shows choose the messages of a chunk that come before the offset to.
func (g *generation) sift(p *partition, got chunk, to int64, choose func(*queue.Message) queue.Choice) (kept []*queue.Message, next int64) {
	for _, r := range got.records {
		if r.Offset >= to {
			break
		}
		if isBookmark(r) {
			continue
		}
		m := message(g.topic, p.id, r)
		m.Lease, m.Place = g.lease, queue.Place{Partition: p.public, Position: r.Offset}
		switch choose(m) {
		case queue.Keep:
			m.Receipt, kept = &receipt{g, p, r.Offset, r.Offset + 1}, append(kept, m)
		case queue.Stop:
			return kept, r.Offset
		case queue.Skip:
		}
	}
	return kept, min(got.next, to)
}

// lend counts messages as held, unless the generation has ended.
func (g *generation) lend(count int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.ending {
		g.held += count
	}
	return !g.ending
}
