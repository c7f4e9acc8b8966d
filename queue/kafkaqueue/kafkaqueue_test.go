package kafkaqueue

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/internal/spans"
	"github.com/paceline-go/paceline/queue/queuetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	for name, connect := range map[string]func(testing.TB) []string{
		"kfake":   func(t testing.TB) []string { return kafkatest.Fake(t, kfake.NumBrokers(3)).ListenAddrs() },
		"outside": kafkatest.Outside,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			brokers := connect(t)
			queuetest.Run(t, func(t *testing.T) queuetest.Queue {
				config := Config{Brokers: brokers, Topic: kafkatest.Topic(t, brokers), Group: testserver.Name()}
				return queuetest.Queue{Sink: NewSink(config), Source: func() queue.Source { return NewSource(config) }}
			})
		})
	}
}

// rig is a topic of one partition, and a producer that is not ours.
type rig struct {
	*testing.T
	broker   *kfake.Cluster
	config   Config
	producer *kgo.Client
	logs     *observer.ObservedLogs
}

func newRig(t *testing.T, options ...kgo.Opt) *rig {
	t.Parallel()
	broker := kafkatest.Fake(t, kfake.SeedTopics(1, "t"))
	r := &rig{T: t, broker: broker, config: Config{Brokers: broker.ListenAddrs(), Topic: "t", Group: "g"}}
	var err error
	r.producer, err = kgo.NewClient(append(options, kgo.SeedBrokers(r.config.Brokers...), kgo.DefaultProduceTopic("t"))...)
	r.must(err)
	t.Cleanup(r.producer.Close)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) produce(bodies ...string) {
	for _, body := range bodies {
		r.must(r.producer.ProduceSync(r.Context(), kgo.StringRecord(body)).FirstErr())
	}
}

func (r *rig) open(until queue.Until) *Source {
	source := NewSource(r.config)
	core, logs := observer.New(zap.WarnLevel)
	_, err := source.Open(r.Context(), queue.Options{Until: until, Logger: zap.New(core)})
	r.must(err)
	r.logs = logs
	return source
}

// consume reads to the end, acknowledges all but the bodies in keep, and checks what it read.
func (r *rig) consume(until queue.Until, want string, keep ...string) {
	r.Helper()
	source := r.open(until)
	defer source.Close(r.Context())
	var got []string
	for {
		messages, err := source.Fetch(r.Context(), 100, 1<<20)
		if errors.Is(err, io.EOF) {
			break
		}
		r.must(err)
		for _, m := range messages {
			got = append(got, string(m.Body))
		}
		r.must(source.Ack(r.Context(), slices.DeleteFunc(messages, func(m *queue.Message) bool { return slices.Contains(keep, string(m.Body)) })))
	}
	if strings.Join(got, " ") != want {
		r.Errorf("read %q, want %s", got, want)
	}
}

func TestAbortedRecordsAndMarkersAreSkipped(t *testing.T) {
	r := newRig(t, kgo.TransactionalID("producer"))
	for _, body := range []string{"a", "aborted", "b", "aborted"} {
		r.must(r.producer.BeginTransaction())
		r.produce(body)
		r.must(r.producer.EndTransaction(r.Context(), body != "aborted"))
	}
	r.consume(queue.Drained, "a b")
}

func TestCompactionDoesNotStall(t *testing.T) {
	batch := func(offsets ...int64) protocol.RecordReader {
		var records []protocol.Record
		for _, offset := range offsets {
			records = append(records, protocol.Record{Offset: offset})
		}
		return &protocol.RecordBatch{Records: protocol.NewRecordReader(records...)}
	}
	for _, row := range []struct {
		batches []protocol.RecordReader
		records int
		next    int64
	}{
		{[]protocol.RecordReader{batch(), batch()}, 0, 6},
		{[]protocol.RecordReader{batch(2, 4)}, 0, 6},
		{[]protocol.RecordReader{batch(3, 7), batch(), batch(9)}, 2, 10},
	} {
		records, next, err := cluster{}.decode(&fetch.ResponsePartition{RecordSet: protocol.RecordSet{Records: &protocol.RecordStream{Records: row.batches}}}, 5)
		if err != nil || len(records) != row.records || next != row.next {
			t.Errorf("got %d records, next offset %d, %v: want %d and %d", len(records), next, err, row.records, row.next)
		}
	}
}

func TestRecordsLostToRetentionAreReported(t *testing.T) {
	r := newRig(t)
	r.produce("a")
	r.consume(queue.Drained, "a")
	r.produce("b", "c", "d")
	request := kmsg.NewPtrDeleteRecordsRequest()
	request.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 3}}}}
	_, err := request.RequestWith(r.Context(), r.producer)
	r.must(err)
	r.consume(queue.Drained, "d")
	if r.logs.FilterField(zap.Int64("lost", 2)).Len() != 1 {
		t.Errorf("logged %v", r.logs.All())
	}
}

func TestRefusedMetadataOnlyRepeats(t *testing.T) {
	r := newRig(t)
	r.broker.ControlKey(int16(kmsg.OffsetCommit), func(request kmsg.Request) (kmsg.Response, error, bool) {
		reply := request.ResponseKind().(*kmsg.OffsetCommitResponse)
		reply.Topics = []kmsg.OffsetCommitResponseTopic{{Topic: "t", Partitions: []kmsg.OffsetCommitResponseTopicPartition{{ErrorCode: int16(kafka.OffsetMetadataTooLarge)}}}}
		return reply, nil, true
	})
	r.produce("a", "b", "c")
	r.consume(queue.CaughtUp, "a b c", "b")
	r.consume(queue.CaughtUp, "b c", "b")
	r.consume(queue.CaughtUp, "b")
}

func TestNewPartitionsAreRead(t *testing.T) {
	r := newRig(t, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	r.produce("old")
	source := r.open(queue.Stopped)
	defer source.Close(r.Context())
	messages, err := source.Fetch(r.Context(), 1, 1)
	r.must(errors.Join(err, source.Ack(r.Context(), messages)))
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}}
	_, err = request.RequestWith(r.Context(), r.producer)
	r.must(err)
	r.producer.PurgeTopicsFromClient("t")
	r.must(r.producer.ProduceSync(r.Context(), &kgo.Record{Partition: 1, Value: []byte("new")}).FirstErr())
	if messages, err = source.Fetch(r.Context(), 1, 1); err != nil || messages[0].ID != "t/1/0" {
		t.Errorf("got %v, %v", messages, err)
	}
}

func TestARebalanceLetsAStartedCallCommit(t *testing.T) {
	r := newRig(t)
	r.produce("started", "waiting")
	first := r.open(queue.Stopped)
	var held []*queue.Message
	for len(held) < 2 {
		messages, err := first.Fetch(r.Context(), 2, 1<<20)
		r.must(err)
		held = append(held, messages...)
	}
	second := r.open(queue.Stopped)
	testserver.Eventually(t, "the lease is revoked", func() bool { _, revoked := held[0].Lease.Left(held[0].Time); return revoked })
	r.must(errors.Join(first.Ack(r.Context(), held[:1]), first.Release(r.Context(), held[1:]), first.Close(r.Context())))
	defer second.Close(r.Context())
	if messages, err := second.Fetch(r.Context(), 2, 1<<20); err != nil || len(messages) != 1 || messages[0].Identity != held[1].Identity {
		t.Errorf("got %v, %v", messages, err)
	}
}

func TestTLSAndSASL(t *testing.T) {
	web := httptest.NewTLSServer(nil) // for its certificate
	defer web.Close()
	roots := x509.NewCertPool()
	roots.AddCert(web.Certificate())
	broker := kafkatest.Fake(t, kfake.SeedTopics(1, "t"), kfake.TLS(&tls.Config{Certificates: web.TLS.Certificates}), kfake.EnableSASL(),
		kfake.Superuser("PLAIN", "user", "right"), kfake.Superuser("SCRAM-SHA-512", "user", "right"))
	scrambled, _ := scram.Mechanism(scram.SHA512, "user", "right")
	for mechanism, admitted := range map[sasl.Mechanism]bool{
		plain.Mechanism{Username: "user", Password: "right"}: true, scrambled: true, plain.Mechanism{Username: "user", Password: "wrong"}: false,
	} {
		_, err := Config{Brokers: broker.ListenAddrs(), Topic: "t", TLS: &tls.Config{RootCAs: roots}, SASL: mechanism}.Backlog(t.Context())
		if (err == nil) != admitted {
			t.Errorf("%s: %v", mechanism.Name(), err)
		}
	}
}

func TestStoredMetadataOpens(t *testing.T) {
	want := spans.Set{{0, 300}, {302, 305}, {306, 1000}}
	const stored = "paceline1:rAICAwG2BQ"
	if offset, metadata := encodeCommit(want); offset != 300 || metadata != stored || !slices.Equal(decodeCommit(300, stored), want) {
		t.Errorf("wrote %d %q and read %v", offset, metadata, decodeCommit(300, stored))
	}
	if moved := decodeCommit(7, stored); !slices.Equal(moved, spans.Set{{0, 7}}) {
		t.Errorf("metadata for another offset gave %v", moved)
	}
	for n := range int64(9000) {
		want.Add(2000+2*n, 2001+2*n)
	}
	if _, metadata := encodeCommit(want); len(metadata) > 4096 || !slices.Equal(decodeCommit(300, metadata)[:1400], want[:1400]) {
		t.Errorf("a long list took %d bytes", len(metadata))
	}
}

func FuzzMetadata(f *testing.F) {
	f.Add(int64(300), "paceline1:rAICAwG2BQ")
	f.Add(int64(-1), "paceline1:////////////AQ")
	f.Fuzz(func(t *testing.T, offset int64, metadata string) {
		if got := decodeCommit(offset, metadata); !got.Valid() || got.Next(0) != max(0, offset) {
			t.Errorf("got %v", got)
		}
	})
}
