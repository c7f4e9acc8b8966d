package kafkaqueue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/paceline-go/paceline/queue"
)

// maxRecord leaves room for the framing inside the 1 MiB that brokers allow by default.
const maxRecord = 1_000_000

// Sink is a queue.Sink on one topic. It places keys as Java's producer does.
type Sink struct {
	cluster
	writer *kafka.Writer
}

// NewSink returns a Sink. It does not connect.
func NewSink(config Config) *Sink {
	c := connect(config)
	return &Sink{c, &kafka.Writer{
		Addr: c.client.Addr, Transport: c.transport, Topic: config.Topic, AllowAutoTopicCreation: true,
		RequiredAcks: kafka.RequireAll, Balancer: kafka.Murmur2Balancer{}, MaxAttempts: 4, BatchSize: 1000, BatchTimeout: 2 * time.Millisecond,
	}}
}

// Send implements queue.Sink.
func (s *Sink) Send(ctx context.Context, messages ...*queue.Message) error {
	outcomes := make(queue.Errors, len(messages))
	var records []kafka.Message
	var origins []int
	for i, m := range messages {
		var r kafka.Message
		if r, outcomes[i] = encode(queue.Stamp(m, s.IDs)); outcomes[i] == nil {
			records, origins = append(records, r), append(origins, i)
		}
	}
	for i, err := range s.write(ctx, records) {
		if errors.Is(err, kafka.MessageSizeTooLarge) { // perhaps only with the rest of its batch
			if err = s.write(ctx, records[i:i+1])[0]; errors.Is(err, kafka.MessageSizeTooLarge) {
				err = fmt.Errorf("%w: %w", queue.ErrTooLarge, err)
			}
		}
		outcomes[origins[i]] = s.failure(err)
	}
	return outcomes.Err()
}

func (s *Sink) write(ctx context.Context, records []kafka.Message) queue.Errors {
	err := s.writer.WriteMessages(ctx, records...)
	if each, ok := errors.AsType[kafka.WriteErrors](err); ok {
		return queue.Errors(each)
	}
	return queue.Each(err, len(records))
}

// encode returns m as a record, in an envelope if it is too large or its attributes have types.
func encode(m *queue.Message) (r kafka.Message, err error) {
	r = kafka.Message{Key: m.Key, Value: m.Body}
	size, typed := len(m.Key)+len(m.Body), false
	for _, a := range queue.PackedAttributes(m) {
		r.Headers = append(r.Headers, kafka.Header{Key: a.Name, Value: a.Value})
		size, typed = size+len(a.Name)+len(a.Value)+8, typed || a.Type != ""
	}
	if typed || size > maxRecord {
		r.Headers = nil
		r.Value, err = queue.Envelope(m, maxRecord-len(m.Key))
	}
	return r, err
}

// Close implements queue.Sink.
func (s *Sink) Close() error {
	defer s.transport.CloseIdleConnections()
	return s.writer.Close()
}
