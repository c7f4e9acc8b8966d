package kafkaqueue

import (
	"encoding/binary"
	"hash/crc32"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/queue"
)

func TestAbortedRecordsAndMarkersAreSkipped(t *testing.T) {
	r := newRig(t, kgo.TransactionalID(testserver.Name()))
	for _, body := range []string{"a", "aborted", "b", "aborted"} {
		r.must(r.client.BeginTransaction())
		r.produce(body)
		r.must(r.client.EndTransaction(r.Context(), body != "aborted"))
	}
	r.consume(queue.Drained, "a b")
}

// batch returns the bytes of a batch that once held the offsets from first to last, and still has some of them.
func batch(first, last int64, left ...int64) []byte {
	b := kmsg.RecordBatch{FirstOffset: first, LastOffsetDelta: int32(last - first), Magic: 2, NumRecords: int32(len(left)), ProducerID: -1}
	for _, offset := range left {
		r := kmsg.Record{OffsetDelta: int32(offset - first)}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	b.Length = int32(len(b.AppendTo(nil)) - 12)
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func TestReadingGoesOnFromTheEndOfACompactedBatchAndNeverPastADamagedOne(t *testing.T) {
	damaged := batch(8, 9, 8, 9)
	damaged[len(damaged)-1]++
	for i, row := range []struct {
		batches []byte
		records int
		next    int64
	}{
		{batch(0, 999), 0, 1000},
		{batch(0, 50, 2, 4), 0, 51},
		{append(batch(3, 7, 3, 7), batch(8, 20)...), 1, 21},
		{append(batch(5, 7, 5), batch(8, 9, 8, 9)[:65]...), 1, 8},
		{append(batch(5, 7, 5), damaged...), 1, 8},
		{damaged, 0, 5},
	} {
		got := decode(&kmsg.FetchResponseTopicPartition{RecordBatches: row.batches}, 5)
		if len(got.records) != row.records || got.next != row.next || (got.err != nil) != (row.next == 5) {
			t.Errorf("row %d: got %d records, next offset %d, %v", i, len(got.records), got.next, got.err)
		}
	}
}

func TestTheBrokersTimeGivesTheAgeAndTheProducersTheIdentity(t *testing.T) {
	t.Parallel()
	brokers, began := strings.Split(testserver.Need(t, "KAFKA"), ","), time.Now() // kfake has no LogAppendTime
	r := rigOn(t, brokers, kafkatest.TopicOf(t, brokers, 1, map[string]string{"message.timestamp.type": "LogAppendTime"}))
	r.must(r.client.ProduceSync(t.Context(), &kgo.Record{Timestamp: time.UnixMilli(1234)}, &kgo.Record{Timestamp: time.UnixMilli(5678)}).FirstErr())
	source := r.open(queue.Stopped)
	defer source.Close(t.Context())
	for i, m := range r.take(source, 2) {
		if want := "kafka/" + r.config.Topic + []string{"/0/0/1234", "/0/1/5678"}[i]; m.Identity != want || m.Time.Before(began.Add(-time.Minute)) {
			t.Errorf("got %s, from %v: want %s, from just now", m.Identity, m.Time, want)
		}
	}
}

func (r *rig) deleteBefore(offset int64) {
	request := kmsg.NewPtrDeleteRecordsRequest()
	request.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: r.config.Topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}}}
	_, err := request.RequestWith(r.Context(), r.client)
	r.must(err)
}

func TestRecordsLostToRetentionAreReportedUnlessTheGroupIsNew(t *testing.T) {
	r := newRig(t)
	r.produce("before the group", "a")
	r.deleteBefore(1)
	r.consume(queue.Drained, "a")
	reports := r.logs.FilterMessageSnippet("lost").Len()
	r.produce("b", "c", "d")
	r.deleteBefore(4)
	r.consume(queue.Drained, "d")
	if reports > 0 || r.logs.FilterField(zap.Int64("lost", 2)).Len() != 1 {
		t.Errorf("logged %d at first, and then %v", reports, r.logs.All())
	}
}

func TestAFullPartitionIsReadOnBesideAnIdleOne(t *testing.T) {
	r := newFakeRig(t, 2)
	const count = 40
	for range count {
		r.produce(strings.Repeat("x", partitionBytes/2))
	}
	waited := 0
	watch(r, kmsg.Fetch, func(request *kmsg.FetchRequest) kmsg.Response {
		if partitions := request.Topics[0].Partitions; len(partitions) == 1 && partitions[0].Partition == 1 && request.MaxWaitMillis > 0 {
			waited++
		}
		return nil
	})
	source := r.open(queue.Stopped)
	r.take(source, 1)
	r.produceTo(1, "late")
	for m := r.take(source, 1)[0]; string(m.Body) != "late"; m = r.take(source, 1)[0] {
		time.Sleep(idlePoll / 5)
	}
	r.must(source.Close(t.Context()))
	r.fake.Close()
	if waited > 0 {
		t.Errorf("the broker was let to hold back %d requests while a partition was full", waited)
	}
}
