package kafkaqueue

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"

	"github.com/paceline-go/paceline/queue"
)

const (
	// replyBytes is asked of a partition at a time. A broker sends a larger batch whole.
	replyBytes = 256 << 10
	replyWait  = time.Second
)

// record is a message and its place in its partition.
type record struct {
	*queue.Message
	offset int64
}

// read returns a partition's records from offset on, and the offset to read next. It sends the
// request itself because kafka-go's readers pass on aborted records and lose their place on
// batches that hold none.
func (c cluster) read(ctx context.Context, partition int, offset int64) (records []record, next int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, replyWait+callTimeout)
	defer cancel()
	out, err := c.transport.RoundTrip(ctx, c.client.Addr, &fetch.Request{
		ReplicaID: -1, MaxWaitTime: int32(replyWait.Milliseconds()), MinBytes: 1, MaxBytes: replyBytes,
		IsolationLevel: int8(kafka.ReadCommitted), SessionEpoch: -1,
		Topics: []fetch.RequestTopic{{Topic: c.Topic, Partitions: []fetch.RequestPartition{
			{Partition: int32(partition), CurrentLeaderEpoch: -1, FetchOffset: offset, LogStartOffset: -1, PartitionMaxBytes: replyBytes},
		}}},
	})
	if err != nil {
		return nil, offset, err
	}
	reply := out.(*fetch.Response)
	if reply.ErrorCode != 0 {
		return nil, offset, kafka.Error(reply.ErrorCode)
	}
	if len(reply.Topics) == 0 || len(reply.Topics[0].Partitions) == 0 {
		return nil, offset, nil
	}
	return c.decode(&reply.Topics[0].Partitions[0], offset)
}

func (c cluster) decode(reply *fetch.ResponsePartition, offset int64) (records []record, next int64, err error) {
	stream, _ := reply.RecordSet.Records.(*protocol.RecordStream)
	if reply.ErrorCode != 0 {
		return nil, offset, kafka.Error(reply.ErrorCode)
	} else if stream == nil {
		return nil, offset, nil
	}
	// A whole batch holds the offset or lies past it, so that offset is dealt with even if compaction has removed it.
	next = offset + 1
	aborted := newAborts(reply.AbortedTransactions)
	place := c.Topic + "/" + strconv.Itoa(int(reply.Partition)) + "/"
	for _, batch := range stream.Records {
		for wanted := aborted.admit(batch); ; {
			r, err := batch.ReadRecord()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil, offset, err
			}
			if next = max(next, r.Offset+1); wanted && r.Offset >= offset {
				m, err := message(place, r)
				if err != nil {
					return nil, offset, err
				}
				records = append(records, record{m, r.Offset})
			}
		}
	}
	return records, next, nil
}

func message(place string, r *protocol.Record) (*queue.Message, error) {
	key, keyErr := protocol.ReadAll(r.Key)
	body, bodyErr := protocol.ReadAll(r.Value)
	const kind = "kafka/"
	id := strconv.AppendInt(append(append(make([]byte, 0, 96), kind...), place...), r.Offset, 10)
	// The timestamp tells a topic that was made anew from the old one.
	identity := string(strconv.AppendInt(append(id, '/'), r.Time.UnixMilli(), 10))
	m := &queue.Message{Body: body, Key: key, ID: identity[len(kind):len(id)], Identity: identity, OrderKey: string(key)}
	if r.Time.UnixMilli() > 0 {
		m.Time = r.Time
	}
	for _, h := range r.Headers {
		m.Attributes = append(m.Attributes, queue.Attribute{Name: h.Key, Value: h.Value})
	}
	queue.Unpack(m)
	return m, errors.Join(keyErr, bodyErr)
}

// aborts follows the aborted transactions through the batches of one reply.
type aborts struct {
	ahead []fetch.ResponseTransaction
	open  map[int64]bool // by producer
}

func newAborts(all []fetch.ResponseTransaction) *aborts {
	slices.SortFunc(all, func(a, b fetch.ResponseTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return &aborts{all, map[int64]bool{}}
}

// admit reports whether the next batch holds events, and not markers or aborted records.
func (a *aborts) admit(batch protocol.RecordReader) bool {
	reach := func(offset int64) {
		for ; len(a.ahead) > 0 && a.ahead[0].FirstOffset <= offset; a.ahead = a.ahead[1:] {
			a.open[a.ahead[0].ProducerID] = true
		}
	}
	switch b := batch.(type) {
	case *protocol.ControlBatch:
		reach(b.BaseOffset)
		delete(a.open, b.ProducerID)
		return false
	case *protocol.RecordBatch:
		reach(b.BaseOffset)
		return !b.Attributes.Transactional() || !a.open[b.ProducerID]
	}
	return true
}
