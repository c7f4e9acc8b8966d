package brokertest

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/internal/testserver/workertest"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/kafkaqueue"
)

func codecs(r *rig) {
	topic, names := r.kafka.Topic(r, 1), []string{"none", "gzip", "snappy", "lz4", "zstd"} // by their numbers
	for _, name := range names {
		kafkatest.Tool(r, "org.apache.kafka.tools.ConsoleProducer",
			fmt.Sprintf("--bootstrap-server %s --topic %s --compression-codec %s", r.kafka.Brokers[0].Address, topic, name), workertest.Events(name+"-", 500))
	}
	for _, record := range r.kafka.Records(r, topic) {
		if codec := names[record.Attrs.CompressionType()]; !strings.Contains(string(record.Value), codec) {
			r.Fatalf("%s is stored as %s", record.Value, codec)
		}
	}
	r.configure(r.anonymous(), topic, "")
	r.Run("run --drain", 0)
	r.expect(500 * len(names))
}

// Kafka's copier aborts a third of its transactions, and writes their records again.
func abortedTransactions(r *rig) {
	const events = 1000
	input, topic := r.kafka.Topic(r, 1), r.kafka.Topic(r, 1)
	r.produce(input, workertest.Events("e", events))
	kafkatest.Tool(r, "org.apache.kafka.tools.TransactionalMessageCopier", fmt.Sprintf("--broker-list %s --input-topic %s --input-partition 0 --output-topic %s "+
		"--consumer-group %[2]s --transactional-id %[2]s --transaction-size 20 --enable-random-aborts", r.kafka.Brokers[0].Address, input, topic), "")
	aborted := len(slices.DeleteFunc(r.kafka.Records(r, topic), func(record *kgo.Record) bool { return record.Attrs.IsControl() })) - events
	if aborted <= 0 {
		r.Fatal("no record was aborted")
	}
	r.configure(r.anonymous(), topic, "")
	r.Run("run --drain", 0)
	r.expect(events)
	r.expectCommitAtEnd(topic)
	r.Logf("%d records were aborted", aborted)
}

func (r *rig) expectCommitAtEnd(topic string) {
	r.Helper()
	offset, _ := r.kafka.Commit(r, r.group, topic, 0)
	if _, end := r.kafka.Bounds(r, topic, 0); offset != end {
		r.Errorf("the group is at %d, and the topic ends at %d", offset, end)
	}
}

// The cleaner leaves the last round, less the keys that are deleted. It keeps their producer's last batch, empty.
func compaction(r *rig) {
	const keys, rounds, deleted = 200, 10, 50
	topic := r.kafka.Topic(r, 1, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0", "delete.retention.ms=0", "max.compaction.lag.ms=100")
	record := func(key int, value []byte) *kgo.Record {
		return &kgo.Record{Topic: topic, Key: fmt.Append(nil, key), Value: value}
	}
	var records, tombstones []*kgo.Record
	for i := range keys * rounds {
		records = append(records, record(i%keys, fmt.Appendf(nil, `{"id":"%d-%d"}`, i/keys, i%keys)))
	}
	for i := range deleted {
		tombstones = append(tombstones, record(i*keys/deleted, nil))
	}
	must(r, r.kafka.Client.ProduceSync(r.Context(), records...).FirstErr())
	must(r, r.kafka.Client.ProduceSync(r.Context(), tombstones...).FirstErr())
	// Only a new record closes a segment for the cleaner. These are aborted, so the topic ends in offsets that hold no event.
	aborter := kafkatest.Client(r, r.kafka.Addresses(), kgo.TransactionalID(topic))
	testserver.Eventually(r, "the topic is cleaned", func() bool {
		time.Sleep(200 * time.Millisecond)
		must(r, aborter.BeginTransaction())
		must(r, aborter.ProduceSync(r.Context(), record(-1, []byte(`{"id":"aborted"}`))).FirstErr())
		must(r, aborter.EndTransaction(r.Context(), kgo.TryAbort))
		left := slices.DeleteFunc(r.kafka.Records(r, topic), func(record *kgo.Record) bool { return record.Attrs.IsTransactional() })
		return len(left) == keys-deleted
	})
	r.configure(r.anonymous(), topic, "")
	r.Run("run --drain", 0)
	r.expect(keys - deleted)
	for key := range keys {
		if kept := key%(keys/deleted) != 0; kept && r.api.Times(fmt.Sprint(rounds-1, "-", key)) != 1 {
			r.Errorf("the last value of key %d was not sent", key)
		}
	}
	r.expectCommitAtEnd(topic)
}

func retention(r *rig) {
	topic := r.kafka.Topic(r, 1)
	r.configure(r.anonymous(), topic, "")
	r.produce(topic, workertest.Events("read", 100))
	r.Run("run --drain", 0)

	r.produce(topic, workertest.Events("unread", 250))
	r.setRetention(topic, "1")
	testserver.Eventually(r, "the records are deleted", func() bool {
		first, end := r.kafka.Bounds(r, topic, 0)
		return first == end
	})
	// Retention goes by a record's own time, so these outlast it.
	var late []*kgo.Record
	for _, line := range strings.Fields(workertest.Events("late", 100)) {
		late = append(late, &kgo.Record{Topic: topic, Value: []byte(line), Timestamp: time.Now().Add(30 * time.Minute)})
	}
	must(r, r.kafka.Client.ProduceSync(r.Context(), late...).FirstErr())
	r.Run("run --drain", 0, "Kafka deleted records before they were sent", `"lost":250`)
	r.expect(200)
	r.expectCommitAtEnd(topic)
}

func (r *rig) setRetention(topic, milliseconds string) {
	reply := kafkatest.Ask[*kmsg.IncrementalAlterConfigsResponse](r, r.kafka, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: &milliseconds}},
	}}})
	must(r, kerr.ErrorForCode(reply.Resources[0].ErrorCode))
}

// Every second event finishes, which makes more ranges than a commit can hold.
func commitMetadata(r *rig) {
	const events = 6000
	topic := r.kafka.Topic(r, 1)
	r.produce(topic, workertest.Events("", events))
	isOdd := func(m *queue.Message) bool { return gjson.GetBytes(m.Body, "id").Int()%2 == 1 }
	read := func() (odd []*queue.Message, even int) {
		source := kafkaqueue.NewSource(kafkaqueue.Config{Brokers: r.kafka.Addresses(), Topic: topic, Group: r.group})
		_, err := source.Open(r.Context(), queue.Options{Until: queue.CaughtUp, MinLease: time.Minute})
		must(r, err)
		defer source.Close(r.Context())
		for {
			messages, err := source.Fetch(r.Context(), events, 1<<20)
			if errors.Is(err, io.EOF) {
				must(r, source.Ack(r.Context(), odd))
				return odd, even
			}
			must(r, err)
			for _, m := range messages {
				if isOdd(m) {
					odd = append(odd, m)
				} else {
					even++
				}
			}
		}
	}
	read()
	offset, metadata := r.kafka.Commit(r, r.group, topic, 0)
	if offset != 0 || len(metadata) < 4000 {
		r.Errorf("the commit is at %d with %d bytes, want 0 and nearly the 4,096 that the broker allows", offset, len(metadata))
	}
	repeated, unfinished := read()
	kept := events/2 - len(repeated)
	if unfinished != events/2 || kept < 1500 {
		r.Errorf("%d of %d unfinished events came again, and %d finished ones were remembered", unfinished, events/2, kept)
	}
	r.Logf("%d bytes held %d ranges", len(metadata), kept)
}
