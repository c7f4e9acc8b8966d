package kafkaqueue

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/paceline-go/paceline/queue"
)

// maxRecord leaves room for the framing inside maxBatch, which is about what brokers allow by default.
const maxRecord, maxBatch = 1_000_000, 1 << 20

// Sink is a queue.Sink on one topic. It places keys as Java's producer does. It waits out an election or the topic's
// creation for as long as its context lasts, and such a wait writes no record twice.
type Sink struct {
	config  Config
	connect func() (*cluster, error)
	sound   atomic.Bool // the last Send succeeded
}

// NewSink returns a Sink. It does not connect.
func NewSink(config Config) *Sink {
	return &Sink{config: config, connect: sync.OnceValues(func() (*cluster, error) { return connect(config, byName) })}
}

// Send implements queue.Sink.
func (s *Sink) Send(ctx context.Context, messages ...*queue.Message) error {
	c, err := s.connect()
	if err == nil && len(messages) > 0 && !s.sound.Load() {
		err = c.client.Ping(ctx) // records would wait for a broker that cannot be reached, and not say so
	}
	if err != nil {
		return s.config.failure(err)
	}
	outcomes, records := make(queue.Errors, len(messages)), make([]*kgo.Record, len(messages))
	for i, m := range messages {
		records[i], outcomes[i] = encode(queue.Stamp(m, s.config.IDs))
	}
	c.write(ctx, records, outcomes)
	for i, r := range records {
		if errors.Is(outcomes[i], kerr.MessageTooLarge) { // perhaps only with the rest of its batch
			records[i], outcomes[i] = &kgo.Record{Key: r.Key, Value: r.Value, Headers: r.Headers}, nil
			c.write(ctx, records[i:i+1], outcomes[i:i+1])
		}
		switch {
		case errors.Is(outcomes[i], kerr.MessageTooLarge):
			outcomes[i] = fmt.Errorf("%w: %w", queue.ErrTooLarge, outcomes[i])
		case errors.Is(outcomes[i], context.DeadlineExceeded):
			outcomes[i] = fmt.Errorf("the partition's leader did not confirm it in time: %w", outcomes[i])
		}
		outcomes[i] = s.config.failure(outcomes[i])
	}
	s.sound.Store(outcomes.Err() == nil)
	return outcomes.Err()
}

// write sends the records that have no outcome yet, and fills those in.
func (c *cluster) write(ctx context.Context, records []*kgo.Record, outcomes queue.Errors) {
	var pending sync.WaitGroup
	for i, r := range records {
		if outcomes[i] != nil {
			continue
		}
		pending.Add(1)
		c.client.Produce(ctx, r, func(_ *kgo.Record, err error) {
			outcomes[i] = err
			pending.Done()
		})
	}
	pending.Wait()
}

// encode returns m as a record, in an envelope if it is too large or its attributes have types.
func encode(m *queue.Message) (r *kgo.Record, err error) {
	r = &kgo.Record{Key: m.Key, Value: m.Body}
	size, typed := len(m.Key)+len(m.Body), false
	for _, a := range queue.PackedAttributes(m) {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: a.Name, Value: a.Value})
		size, typed = size+len(a.Name)+len(a.Value)+8, typed || a.Type != ""
	}
	if typed || size > maxRecord || isBookmark(record{Record: r}) {
		r.Headers = nil
		r.Value, err = queue.Envelope(m, maxRecord-len(m.Key))
	}
	return r, err
}

// Close implements queue.Sink.
func (s *Sink) Close() error {
	if c, err := s.connect(); err == nil {
		c.client.Close()
	}
	return nil
}
