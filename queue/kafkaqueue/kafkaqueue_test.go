package kafkaqueue

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/queuetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, brokers []string, topic func(t *testing.T) string) {
		t.Parallel()
		queuetest.Run(t, func(t *testing.T) queuetest.Queue {
			config := Config{Brokers: brokers, Topic: topic(t), Group: testserver.Name()}
			return queuetest.Queue{Sink: NewSink(config), Source: func() queue.Source { return NewSource(config) }}
		})
	}
	t.Run("Kafka", func(t *testing.T) {
		brokers := kafkatest.Brokers(t)
		run(t, brokers, func(t *testing.T) string { return kafkatest.Topic(t, brokers) })
	})
	t.Run("librdkafka", func(t *testing.T) { // its mock makes a topic when that is first asked for
		run(t, []string{testserver.Need(t, "KAFKA_MOCK")}, func(*testing.T) string { return testserver.Name() })
	})
}

// rig is a topic, and a client that is not ours.
type rig struct {
	*testing.T
	config Config
	client *kgo.Client
	fake   *kfake.Cluster // nil unless it is from newFakeRig
	logs   *observer.ObservedLogs
}

func rigOn(t *testing.T, brokers []string, topic string, options ...kgo.Opt) *rig {
	client := kafkatest.Client(t, brokers, append(options, kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	return &rig{T: t, config: Config{Brokers: brokers, Topic: topic, Group: testserver.Name()}, client: client}
}

// newRig has one partition, on a real broker if there is one.
func newRig(t *testing.T, options ...kgo.Opt) *rig {
	t.Parallel()
	brokers := kafkatest.Brokers(t)
	return rigOn(t, brokers, kafkatest.TopicOf(t, brokers, 1, nil), options...)
}

// newFakeRig is for a test that scripts or counts the broker's replies.
func newFakeRig(t *testing.T, partitions int32, options ...kfake.Opt) *rig {
	t.Parallel()
	fake := kafkatest.Fake(t, append(options, kfake.SeedTopics(partitions, "t"))...)
	r := rigOn(t, fake.ListenAddrs(), "t")
	r.fake = fake
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// watch shows the fake's requests of one kind to see, which may return a reply in place of the fake's.
func watch[Request kmsg.Request](r *rig, key kmsg.Key, see func(Request) kmsg.Response) {
	r.fake.ControlKey(int16(key), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		reply := see(request.(Request))
		return reply, nil, reply != nil
	})
}

func (r *rig) produce(bodies ...string) { r.produceTo(0, bodies...) }

func (r *rig) produceTo(partition int32, bodies ...string) {
	for _, body := range bodies {
		r.must(r.client.ProduceSync(r.Context(), &kgo.Record{Partition: partition, Value: []byte(body)}).FirstErr())
	}
}

func (r *rig) tryOpen(options queue.Options) (*Source, error) {
	source := NewSource(r.config)
	core, logs := observer.New(zap.InfoLevel)
	r.logs, options.Logger = logs, zap.New(core)
	_, err := source.Open(r.Context(), options)
	return source, err
}

func (r *rig) open(until queue.Until) *Source {
	r.Helper()
	source, err := r.tryOpen(queue.Options{Until: until})
	r.must(err)
	return source
}

func (r *rig) fetch(source *Source, count int) ([]*queue.Message, error) {
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	return source.Fetch(ctx, count, 1<<20)
}

// take fetches so many messages, and fails at any error.
func (r *rig) take(source *Source, count int) (taken []*queue.Message) {
	r.Helper()
	for len(taken) < count {
		messages, err := r.fetch(source, count-len(taken))
		r.must(err)
		taken = append(taken, messages...)
	}
	return taken
}

// consume reads to the end, acknowledges all but the bodies in keep, and checks what it read.
func (r *rig) consume(until queue.Until, want string, keep ...string) {
	r.Helper()
	source := r.open(until)
	defer func() { r.must(source.Close(r.Context())) }()
	var got []string
	for {
		messages, err := r.fetch(source, 100)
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
