package kafkaqueue

import (
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"
)

func producerOptions(topic string) []kgo.Opt {
	return []kgo.Opt{
		kgo.DefaultProduceTopic(topic), kgo.AllowAutoTopicCreation(), kgo.UnknownTopicRetries(10), kgo.RecordPartitioner(partitioner{}),
		kgo.ProducerBatchMaxBytes(maxBatch), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0),
		kgo.AllowIdempotentProduceCancellation(),
	}
}

// placedKey marks the context of a record that names its partition.
type placedKey struct{}

// partitioner hashes keys as Java's producer does, and spreads records with no key over the partitions that have a leader.
type partitioner struct{ byKey kgo.TopicPartitioner }

func (partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	return partitioner{kgo.StickyKeyPartitioner(nil).ForTopic(topic)}
}

func isPlaced(r *kgo.Record) bool { return r.Context.Value(placedKey{}) != nil }

func (partitioner) RequiresConsistency(r *kgo.Record) bool { return r.Key != nil || isPlaced(r) }

func (p partitioner) Partition(r *kgo.Record, count int) int {
	switch {
	case isPlaced(r):
		return int(r.Partition)
	case r.Key != nil:
		return p.byKey.Partition(r, count)
	}
	return rand.IntN(count)
}
