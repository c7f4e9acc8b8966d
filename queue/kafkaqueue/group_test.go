package kafkaqueue

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/queue"
)

func TestRefusedMetadataOnlyRepeats(t *testing.T) {
	r := newFakeRig(t, 1)
	var refused atomic.Bool
	watch(r, kmsg.OffsetCommit, func(request *kmsg.OffsetCommitRequest) kmsg.Response {
		if refused.Swap(true) {
			return nil
		}
		reply := request.ResponseKind().(*kmsg.OffsetCommitResponse)
		reply.Topics = []kmsg.OffsetCommitResponseTopic{{Topic: "t", Partitions: []kmsg.OffsetCommitResponseTopicPartition{{ErrorCode: kerr.OffsetMetadataTooLarge.Code}}}}
		return reply
	})
	r.produce("a", "b", "c")
	r.consume(queue.CaughtUp, "a b c", "b")
	r.consume(queue.CaughtUp, "b c", "b")
	r.consume(queue.CaughtUp, "b")
}

func TestACommitClaimsNoLeaderEpoch(t *testing.T) {
	r := newRig(t)
	r.produce("a")
	r.consume(queue.CaughtUp, "a")
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = r.config.Group
	reply, err := request.RequestWith(t.Context(), r.client)
	r.must(err)
	if p := reply.Topics[0].Partitions[0]; p.Offset != 1 || p.LeaderEpoch != -1 {
		t.Errorf("it committed %+v", p)
	}
}

func TestNewPartitionsAreRead(t *testing.T) {
	r := newRig(t)
	r.produce("old")
	source := r.open(queue.Stopped)
	defer source.Close(t.Context())
	r.must(source.Ack(t.Context(), r.take(source, 1)))
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: r.config.Topic, Count: 2}}
	_, err := request.RequestWith(t.Context(), r.client)
	r.must(err)
	testserver.Eventually(t, "the partition takes a record", func() bool {
		r.client.PurgeTopicsFromClient(r.config.Topic)
		return r.client.ProduceSync(t.Context(), &kgo.Record{Partition: 1}).FirstErr() == nil
	})
	if m := r.take(source, 1)[0]; m.ID != r.config.Topic+"/1/0" {
		t.Errorf("got %s", m.ID)
	}
}

func TestARebalanceLetsAStartedCallCommit(t *testing.T) {
	r := newRig(t)
	r.produce("started", "waiting")
	first := r.open(queue.Stopped)
	held := r.take(first, 2)
	second := r.open(queue.Stopped)
	testserver.Eventually(t, "the lease is revoked", func() bool { _, revoked := held[0].Lease.Left(held[0].Time); return revoked })
	r.must(errors.Join(first.Ack(t.Context(), held[:1]), first.Release(t.Context(), held[1:]), first.Close(t.Context())))
	defer second.Close(t.Context())
	if m := r.take(second, 1)[0]; m.Identity != held[1].Identity {
		t.Errorf("got %s", m.Body)
	}
}

func TestAReaderOfKafkaGoSharesTheGroup(t *testing.T) {
	t.Parallel()
	brokers := kafkatest.Brokers(t)
	r := rigOn(t, brokers, kafkatest.TopicOf(t, brokers, 2, nil))
	r.produce("first")
	source := r.open(queue.Stopped) // and so it leads
	defer source.Close(t.Context())
	r.must(source.Ack(t.Context(), r.take(source, 1)))
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: brokers, Topic: r.config.Topic, GroupID: r.config.Group, MaxWait: 100 * time.Millisecond})
	defer reader.Close()
	r.produceTo(0, "next")
	r.produceTo(1, "next")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	go func() {
		_, _ = reader.FetchMessage(ctx)
		cancel()
	}()
	for ctx.Err() == nil {
		messages, err := source.Fetch(ctx, 10, 1<<20)
		if err = errors.Join(err, source.Release(t.Context(), messages)); err != nil && !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		sleep(ctx, time.Second)
	}
	if !errors.Is(ctx.Err(), context.Canceled) {
		t.Error("the reader got no partition")
	}
}

func TestARebalanceAtSyncIsNoFailure(t *testing.T) {
	r := newFakeRig(t, 1)
	var refused atomic.Bool
	watch(r, kmsg.SyncGroup, func(request *kmsg.SyncGroupRequest) kmsg.Response {
		if refused.Swap(true) {
			return nil
		}
		reply := request.ResponseKind().(*kmsg.SyncGroupResponse)
		reply.ErrorCode = kerr.RebalanceInProgress.Code
		return reply
	})
	r.produce("a")
	r.consume(queue.CaughtUp, "a")
}

func TestASessionThatIsTooLongNamesTheTimeout(t *testing.T) {
	r := newRig(t)
	source, err := r.tryOpen(queue.Options{MinLease: 2 * time.Hour})
	r.must(err)
	defer source.Close(t.Context())
	if _, err := r.fetch(source, 1); !errors.Is(err, queue.ErrFatal) || !strings.Contains(err.Error(), "2h0m0s, which is twice the call timeout") {
		t.Errorf("got %v", err)
	}
}
