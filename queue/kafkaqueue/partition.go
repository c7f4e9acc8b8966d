package kafkaqueue

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/segmentio/kafka-go"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/internal/spans"
)

// partition is one assigned partition. Source.mu guards it.
type partition struct {
	id        int
	finished  spans.Set
	committed kafka.OffsetCommit
	buffer    []*queue.Message
	emptied   chan struct{}
	next      int64 // the offset after the buffer
}

// receipt is the offsets that a message stands for: its own, and those before it that hold no event.
type receipt struct {
	generation *generation
	partition  *partition
	from, to   int64
}

// adopt starts on a partition, with Source.mu held. What this source finished there in its last
// generation counts, even if the commit was refused.
func (s *Source) adopt(id int, at standing) *partition {
	p := &partition{id: id, finished: at.finished, emptied: make(chan struct{}, 1)}
	if len(p.finished) == 0 {
		p.finished.Add(0, at.first)
	}
	p.committed = p.commit(true)
	if last := s.current; last != nil {
		if i := slices.IndexFunc(last.partitions, func(old *partition) bool { return old.id == id }); i >= 0 {
			for _, span := range last.partitions[i].finished {
				p.finished.Add(span[0], span[1])
			}
		}
	}
	p.next = p.finished.Next(0)
	return p
}

func (p *partition) commit(withMetadata bool) kafka.OffsetCommit {
	offset, metadata := encodeCommit(p.finished)
	if !withMetadata {
		metadata = ""
	}
	return kafka.OffsetCommit{Partition: p.id, Offset: offset, Metadata: metadata}
}

// follow fills a partition's buffer, and holds one more reply ready.
func (s *Source) follow(ctx context.Context, g *generation, p *partition) {
	retries := newBackoff()
	for offset := p.next; ctx.Err() == nil && offset < s.endOf(p); {
		records, next, err := s.read(ctx, p.id, offset)
		if errors.Is(err, kafka.OffsetOutOfRange) {
			next, err = s.skipDeleted(ctx, p.id, offset)
		}
		if err != nil {
			if ctx.Err() == nil {
				s.report(err)
			}
			sleep(ctx, retries.NextBackOff())
			continue
		}
		retries.Reset()
		for next > offset && !s.fill(g, p, records, min(next, s.endOf(p))) {
			select {
			case <-p.emptied:
			case <-ctx.Done():
				return
			}
		}
		offset = next
	}
}

// fill puts the records before next in the buffer, if that is empty.
func (s *Source) fill(g *generation, p *partition, records []record, next int64) (filled bool) {
	s.update(func() {
		if filled = len(p.buffer) == 0; !filled {
			return
		}
		receipts := make([]receipt, len(records))
		p.buffer = make([]*queue.Message, 0, len(records))
		for i, r := range records {
			if r.offset < next && !p.finished.Has(r.offset) {
				receipts[i] = receipt{g, p, p.next, r.offset + 1}
				r.Lease, r.Receipt = g.lease, &receipts[i]
				p.buffer, p.next = append(p.buffer, r.Message), r.offset+1
			}
		}
		p.finished.Add(p.next, next)
		p.next = next
	})
	return filled
}

// skipDeleted returns where to go on from an offset that the partition does not have.
func (s *Source) skipDeleted(ctx context.Context, id int, offset int64) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	bounds, err := s.bounds(ctx)
	switch b := bounds[id]; {
	case err != nil:
		return 0, err
	case offset < b.FirstOffset:
		s.log.Error("Kafka deleted records before they were sent: they are lost", zap.String("topic", s.Topic), zap.Int("partition", id),
			zap.Int64("from_offset", offset), zap.Int64("lost", b.FirstOffset-offset))
		return b.FirstOffset, nil
	case offset > b.LastOffset:
		return 0, queue.Fatal(fmt.Errorf("group %s is at offset %d of partition %d, which ends at %d: the topic was made anew or cut short, so reset the group's offsets",
			s.Group, offset, id, b.LastOffset))
	}
	return 0, kafka.OffsetOutOfRange
}

// commit stores what has finished in a generation's partitions, if that has changed.
func (s *Source) commit(ctx context.Context, g *generation) error {
	s.committing.Lock()
	defer s.committing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, min(s.lease/4, callTimeout))
	defer cancel()
	err := s.commitOnce(ctx, g)
	if errors.Is(err, kafka.OffsetMetadataTooLarge) {
		s.log.Warn("the broker refuses commit metadata, so a restart will repeat more events: raise offset.metadata.max.bytes to 4096")
		s.noMetadata = true
		err = s.commitOnce(ctx, g)
	}
	// The next generation commits these if it keeps the partition. If not, they are only repeated.
	if s.endedBy(g, err) && errors.Is(err, kafka.RebalanceInProgress) {
		return nil
	}
	return err
}

func (s *Source) commitOnce(ctx context.Context, g *generation) error {
	var commits []kafka.OffsetCommit
	var changed []*partition
	s.mu.Lock()
	for _, p := range g.partitions {
		if c := p.commit(!s.noMetadata); c != p.committed {
			commits, changed = append(commits, c), append(changed, p)
		}
	}
	s.mu.Unlock()
	if len(commits) == 0 {
		return nil
	}
	out, err := s.client.OffsetCommit(ctx, &kafka.OffsetCommitRequest{
		GroupID: s.Group, GenerationID: g.id, MemberID: g.member, Topics: map[string][]kafka.OffsetCommit{s.Topic: commits},
	})
	if err != nil {
		return err
	}
	for _, p := range out.Topics[s.Topic] {
		if p.Error != nil {
			return p.Error
		}
	}
	s.update(func() {
		for i, p := range changed {
			p.committed = commits[i]
		}
	})
	return nil
}
