package kafkaqueue

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/queue"
)

// elect makes a fake of one broker say that the last partition has no leader, until the function that it returns is called.
func (r *rig) elect(partitions int32) (end func()) {
	var over atomic.Bool
	host, port, _ := net.SplitHostPort(r.config.Brokers[0])
	number, _ := strconv.Atoi(port)
	watch(r, kmsg.Metadata, func(request *kmsg.MetadataRequest) kmsg.Response {
		if over.Load() {
			return nil
		}
		reply, topic := request.ResponseKind().(*kmsg.MetadataResponse), kmsg.NewMetadataResponseTopic()
		for id := range partitions {
			topic.Partitions = append(topic.Partitions, kmsg.MetadataResponseTopicPartition{Partition: id})
		}
		last := &topic.Partitions[partitions-1]
		topic.Topic, last.Leader, last.ErrorCode = new("t"), noLeader, kerr.LeaderNotAvailable.Code
		reply.Brokers, reply.Topics = []kmsg.MetadataResponseBroker{{Host: host, Port: int32(number)}}, []kmsg.MetadataResponseTopic{topic}
		return reply
	})
	return func() { over.Store(true) }
}

func TestAPartitionWithoutALeaderHoldsUpNoOther(t *testing.T) {
	r := newFakeRig(t, 2)
	r.produceTo(0, "led")
	r.produceTo(1, "leaderless")
	end := r.elect(2)
	source := r.open(queue.Drained)
	defer source.Close(t.Context())
	first := r.take(source, 1)
	r.must(source.Ack(t.Context(), first))
	time.AfterFunc(time.Second, end)
	if second := r.take(source, 1); string(first[0].Body) != "led" || string(second[0].Body) != "leaderless" {
		t.Errorf("got %s and then %s", first[0].Body, second[0].Body)
	}
}

func TestARunToTheEndWaitsOutAnElection(t *testing.T) {
	r := newFakeRig(t, 1)
	r.produce("a")
	time.AfterFunc(500*time.Millisecond, r.elect(1))
	r.consume(queue.CaughtUp, "a")
}

func TestADrainThatWaitsAsksLittleAndOnlyAboutItsOwnTopic(t *testing.T) {
	var connections, metadata, offsets atomic.Int64
	r := newFakeRig(t, 200, kfake.ListenFn(func(network, address string) (net.Listener, error) {
		listener, err := net.Listen(network, address)
		return countingListener{listener, &connections}, err
	}))
	watch(r, kmsg.Metadata, func(request *kmsg.MetadataRequest) kmsg.Response {
		metadata.Add(1)
		if request.Topics == nil {
			t.Error("it asked about every topic")
		}
		return nil
	})
	watch(r, kmsg.ListOffsets, func(request *kmsg.ListOffsetsRequest) kmsg.Response {
		offsets.Add(1)
		reply, p := request.ResponseKind().(*kmsg.ListOffsetsResponse), request.Topics[0].Partitions[0]
		// One record, which is never delivered.
		reply.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: "t", Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Offset: p.Timestamp - int64(oldest)}}}}
		return reply
	})
	source := r.open(queue.Drained)
	defer source.Close(t.Context())
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	_, err := source.Fetch(ctx, 1, 1)
	if !errors.Is(err, context.DeadlineExceeded) || connections.Load() > 6 || metadata.Load() > 7 || offsets.Load() > 10 {
		t.Errorf("%d connections, %d Metadata and %d ListOffsets requests, and then %v", connections.Load(), metadata.Load(), offsets.Load(), err)
	}
}

type countingListener struct {
	net.Listener
	count *atomic.Int64
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	l.count.Add(1)
	return conn, err
}

func TestEachRecordIsWrittenAndReadOnceWhileLeadersMove(t *testing.T) {
	t.Parallel()
	fake := kafkatest.Fake(t, kfake.NumBrokers(3), kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(6))
	r := rigOn(t, fake.ListenAddrs(), testserver.Name())
	sink := NewSink(r.config)
	defer sink.Close()
	var source *Source
	seen := map[string]bool{}
	for round := range 8 {
		messages := make([]*queue.Message, 50)
		for i := range messages {
			messages[i] = &queue.Message{Body: fmt.Append(nil, round, i)}
		}
		r.must(sink.Send(t.Context(), messages...))
		if source == nil {
			source = r.open(queue.Stopped)
			defer source.Close(t.Context())
		}
		fake.ShufflePartitionLeaders()
		taken := r.take(source, len(messages))
		r.must(source.Ack(t.Context(), taken))
		for _, m := range taken {
			seen[string(m.Body)] = true
		}
	}
	if left, err := r.config.Backlog(t.Context()); len(seen) != 400 || left != 0 || err != nil {
		t.Errorf("%d of 400 were read, and %d are left, %v", len(seen), left, err)
	}
}

func TestOnlyTheRecordThatIsTooLargeForItsTopicFails(t *testing.T) {
	t.Parallel()
	brokers := kafkatest.Brokers(t)
	sink := NewSink(Config{Brokers: brokers, Topic: kafkatest.TopicOf(t, brokers, 1, map[string]string{"max.message.bytes": "2000"})})
	defer sink.Close()
	small, large := &queue.Message{Body: make([]byte, 1200)}, &queue.Message{Body: make([]byte, 3000)}
	got := queue.Each(sink.Send(t.Context(), small, large, small), 3)
	if got[0] != nil || !errors.Is(got[1], queue.ErrTooLarge) || got[2] != nil {
		t.Errorf("got %v", []error(got))
	}
}
