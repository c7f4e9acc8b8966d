package kafkaqueue

import (
	"context"
	"encoding/binary"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/paceline-go/paceline/queue"
)

const (
	// partitionBytes is asked of a partition at a time, and replyBytes of a broker. It sends a larger batch whole.
	partitionBytes, replyBytes = 256 << 10, 16 << 20
	replyWait                  = time.Second

	logAppendTime = 1
)

var decompressor = kgo.DefaultDecompressor()

// position is the next offset to read in a partition.
type position struct {
	partition int32
	offset    int64
}

// record is a record and the time that its producer gave it. On a topic with LogAppendTime, Timestamp is the broker's.
type record struct {
	*kgo.Record
	created time.Time
}

// chunk is what one reply has of a partition: its committed records, and the offset to read next.
type chunk struct {
	records []record
	next    int64
	err     error
}

// read asks a leader for the records at some positions, and lets it wait so long if it has none.
// It yields a chunk for each position, by index, and decodes each only then.
func (c *cluster) read(ctx context.Context, leader int32, positions []position, wait time.Duration) iter.Seq2[int, chunk] {
	replies, err := c.fetch(ctx, leader, positions, wait)
	return func(yield func(int, chunk) bool) {
		for i, at := range positions {
			got := chunk{next: at.offset}
			if err != nil {
				got.err = leaderLost(at.partition, err)
			} else if reply := replies[at.partition]; reply != nil {
				got = decode(reply, at.offset)
			}
			if !yield(i, got) {
				return
			}
		}
	}
}

func (c *cluster) fetch(ctx context.Context, leader int32, positions []position, wait time.Duration) (map[int32]*kmsg.FetchResponseTopicPartition, error) {
	ctx, cancel := context.WithTimeout(ctx, wait+callTimeout)
	defer cancel()
	topic := kmsg.FetchRequestTopic{Topic: c.Topic, TopicID: c.topicID}
	for _, at := range positions {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = at.partition, at.offset, partitionBytes
		topic.Partitions = append(topic.Partitions, p)
	}
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(wait.Milliseconds()), 1, replyBytes
	request.IsolationLevel, request.Topics = readCommitted, []kmsg.FetchRequestTopic{topic}
	reply, err := request.RequestWith(ctx, c.client.Broker(int(leader)))
	if err == nil {
		err = c.confirmFetch(ctx, leader, reply)
	}
	if err != nil {
		return nil, err
	}
	replies := map[int32]*kmsg.FetchResponseTopicPartition{}
	for _, t := range reply.Topics {
		for i := range t.Partitions {
			replies[t.Partitions[i].Partition] = &t.Partitions[i]
		}
	}
	return replies, kerr.ErrorForCode(reply.ErrorCode)
}

func decode(reply *kmsg.FetchResponseTopicPartition, offset int64) chunk {
	options := kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted()}
	p, next := kgo.ProcessFetchPartition(options, reply, decompressor, nil)
	if p.Err != nil && next <= offset { // a damaged batch is reported once those before it are read
		return chunk{next: offset, err: inPartition(reply.Partition, p.Err)}
	}
	asCreated := p.Records
	if slices.ContainsFunc(p.Records, func(r *kgo.Record) bool { return r.Attrs.TimestampType() == logAppendTime }) {
		useCreateTime(reply.RecordBatches)
		options.DisableCRCValidation = true
		again, _ := kgo.ProcessFetchPartition(options, reply, decompressor, nil)
		asCreated = again.Records
	}
	records := make([]record, len(p.Records))
	for i, r := range p.Records {
		records[i] = record{r, asCreated[i].Timestamp}
	}
	return chunk{records: records, next: max(next, offset)}
}

// useCreateTime clears the flag by which each batch says that the broker's time replaces those in its records.
func useCreateTime(batches []byte) {
	const lengthAt, lengthFrom, magicAt, flagAt, flag = 8, 12, 16, 22, 1 << 3
	for len(batches) > flagAt {
		if batches[magicAt] == 2 {
			batches[flagAt] &^= flag
		}
		batches = batches[min(uint64(len(batches)), lengthFrom+uint64(binary.BigEndian.Uint32(batches[lengthAt:]))):]
	}
}

// scan yields the records of one partition from an offset up to another, and ends at the first error.
func (c *cluster) scan(ctx context.Context, at position, until int64) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		for at.offset < until {
			got, err := patiently(ctx, func() (chunk, error) { return c.readOne(ctx, at, replyWait) })
			if err != nil {
				yield(record{}, err)
				return
			}
			for _, r := range got.records {
				if r.Offset < until && !yield(r, nil) {
					return
				}
			}
			at.offset = got.next
		}
	}
}

func (c *cluster) readOne(ctx context.Context, at position, wait time.Duration) (got chunk, err error) {
	l, err := c.layout(ctx, layoutLasts)
	if err != nil {
		return got, err
	}
	got.err = inPartition(at.partition, errNoLeader)
	if leader := l.leaderOf(at.partition); leader != noLeader {
		for _, one := range c.read(ctx, leader, []position{at}, wait) {
			got = one
		}
	}
	if got.err != nil {
		c.forgetLayout()
	}
	return got, got.err
}

// message copies a record, so that holding it does not keep its whole reply in memory.
func message(topic string, partition int32, r record) *queue.Message {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Value)
	}
	room := make([]byte, 0, size)
	keep := func(data []byte) []byte {
		if data == nil {
			return nil
		}
		room = append(room, data...)
		return room[len(room)-len(data) : len(room) : len(room)]
	}
	const kind = "kafka/"
	id := append(append(append(make([]byte, 0, 96), kind...), topic...), '/')
	id = strconv.AppendInt(append(strconv.AppendInt(id, int64(partition), 10), '/'), r.Offset, 10)
	// The timestamp tells a topic that was made anew from the old one.
	identity := string(strconv.AppendInt(append(id, '/'), r.created.UnixMilli(), 10))
	m := &queue.Message{Body: keep(r.Value), Key: keep(r.Key), ID: identity[len(kind):len(id)], Identity: identity, OrderKey: string(r.Key)}
	if r.Timestamp.UnixMilli() > 0 {
		m.Time = r.Timestamp
	}
	for _, h := range r.Headers {
		m.Attributes = append(m.Attributes, queue.Attribute{Name: h.Key, Value: keep(h.Value)})
	}
	queue.Unpack(m)
	return m
}
