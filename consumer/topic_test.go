package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/paceline-go/paceline/internal/spans"
	"github.com/paceline-go/paceline/queue"
)

// topic is a broker that can read again, with one reader at a time. Its records are given before that.
type topic struct {
	maxNote int
	latency time.Duration // of a Fetch, beyond a millisecond

	mu     sync.Mutex
	bodies [][]string
	stored []place
	reread int // records
}

// place is how far a partition has been read.
type place struct {
	passed spans.Set
	note   queue.Note
}

func newTopic(partitions int) *topic {
	return &topic{bodies: make([][]string, partitions), stored: make([]place, partitions)}
}

func (t *topic) send(partition int, tenant string, from, count int) {
	for i := range count {
		t.bodies[partition] = append(t.bodies[partition], fmt.Sprintf("%s/%d", tenant, from+i))
	}
}

// unfinished counts the records that the stored places do not have as finished.
func (t *topic) unfinished() (count int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, p := range t.stored {
		count += int64(len(t.bodies[i])) + p.note.Count
		for _, span := range p.passed {
			count -= span[1] - span[0]
		}
	}
	return count
}

// topicReader is a queue.Source and a queue.Rereader.
type topicReader struct {
	*topic
	options    queue.Options
	partitions []*queue.Partition
	places     []place
	heads      []queue.Place
	resumed    bool
	crashed    bool // it stores nothing more
	lent       map[*queue.Message]bool
	mostLent   int
}

func (t *topic) reader() *topicReader { return &topicReader{topic: t, lent: map[*queue.Message]bool{}} }

func (s *topicReader) crash() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.crashed = true
}

func (s *topicReader) Open(_ context.Context, options queue.Options) (queue.Info, error) {
	s.options = options
	for i, p := range s.stored {
		partition := &queue.Partition{MaxNote: s.maxNote, Receipt: i}
		s.partitions, s.heads = append(s.partitions, partition), append(s.heads, queue.Place{Partition: partition})
		s.places = append(s.places, place{slices.Clone(p.passed), p.note})
	}
	return queue.Info{Name: "topic", Ordered: true, Exclusive: true, Finite: true, Rereads: true}, nil
}

func (s *topicReader) message(at queue.Place) *queue.Message {
	partition := at.Partition.Receipt.(int)
	id := fmt.Sprint(partition, ":", at.Position)
	return &queue.Message{Body: []byte(s.bodies[partition][at.Position]), ID: id, Identity: id, Place: at}
}

func (s *topicReader) lend(messages []*queue.Message) []*queue.Message {
	for _, m := range messages {
		s.lent[m] = true
	}
	s.mostLent = max(s.mostLent, len(s.lent))
	return messages
}

func (s *topicReader) resume(ctx context.Context) error {
	for i := range s.places {
		s.mu.Lock()
		note := s.places[i].note
		s.mu.Unlock()
		if note.Count == 0 {
			continue
		}
		holds, err := s.options.Resume(ctx, s.partitions[i], note)
		if err != nil {
			return err
		}
		if !holds {
			s.mu.Lock()
			s.places[i].passed.Remove(note.From, int64(len(s.bodies[i])))
			s.places[i].note = queue.Note{}
			s.mu.Unlock()
		}
	}
	s.resumed = true
	return nil
}

func (s *topicReader) Fetch(ctx context.Context, count, bytes int) (messages []*queue.Message, err error) {
	if !s.resumed {
		if err := s.resume(ctx); err != nil {
			return nil, err
		}
	}
	time.Sleep(time.Millisecond + s.latency)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.heads {
		for head := &s.heads[i]; len(messages) < count && bytes > 0; head.Position++ {
			if next := s.places[i].passed.Next(head.Position); next > head.Position {
				head.Position, head.Since = next, next
			}
			if head.Position >= int64(len(s.bodies[i])) {
				break
			}
			messages = append(messages, s.message(*head))
			bytes -= messages[len(messages)-1].Size()
		}
	}
	if len(messages) == 0 {
		return nil, io.EOF
	}
	return s.lend(messages), nil
}

func (s *topicReader) Reread(_ context.Context, p *queue.Partition, from, to int64, choose func(*queue.Message) queue.Choice) (kept []*queue.Message, next int64, err error) {
	time.Sleep(2 * time.Millisecond)
	for next = from; next < min(to, from+700); next++ {
		m := s.message(queue.Place{Partition: p, Position: next})
		choice := choose(m)
		if choice == queue.Stop {
			break
		}
		if choice == queue.Keep {
			kept = append(kept, m)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reread += int(next - from)
	return s.lend(kept), next, nil
}

func (s *topicReader) pass(messages []*queue.Message) {
	for _, m := range messages {
		s.places[m.Place.Partition.Receipt.(int)].passed.Add(m.Place.Position, m.Place.Position+1)
	}
}

// Annotate stores at once, as a source may.
func (s *topicReader) Annotate(p *queue.Partition, note queue.Note, covered []*queue.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.places[p.Receipt.(int)].note = note
	s.pass(covered)
	s.store()
}

func (s *topicReader) store() {
	for i, p := range s.places {
		p.passed = slices.Clone(p.passed)
		if s.maxNote > 0 && p.note.Count > 0 && len(p.passed) > s.maxNote/10 { // as in Kafka's 4 KB
			p.passed.Remove(p.note.From, p.passed.End())
			p.note = queue.Note{}
		}
		if !s.crashed {
			s.stored[i] = p
		}
	}
}

func (s *topicReader) SetAside(messages []*queue.Message) {
	_ = s.Release(context.Background(), messages)
}

func (s *topicReader) Release(_ context.Context, messages []*queue.Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range messages {
		if !s.lent[m] {
			panic(m.ID + " was not lent")
		}
		delete(s.lent, m)
	}
	return nil
}

func (s *topicReader) Ack(ctx context.Context, messages []*queue.Message) error {
	s.mu.Lock()
	s.pass(messages)
	s.store()
	s.mu.Unlock()
	return s.Release(ctx, messages)
}

func (s *topicReader) Extend(context.Context, []*queue.Message) error { return nil }

func (s *topicReader) Close(context.Context) error {
	if len(s.lent) > 0 {
		return errors.New("messages are still lent at Close")
	}
	return nil
}
