package kafkaqueue

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/queue"
)

// makeAnew deletes the topic, and makes one of the same name with some records.
func (r *rig) makeAnew(bodies ...string) {
	r.Helper()
	remove := kmsg.NewPtrDeleteTopicsRequest()
	remove.TopicNames, remove.Topics = []string{r.config.Topic}, []kmsg.DeleteTopicsRequestTopic{{Topic: &r.config.Topic}}
	removed, err := remove.RequestWith(r.Context(), r.client)
	r.must(err)
	r.must(kerr.ErrorForCode(removed.Topics[0].ErrorCode))
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: r.config.Topic, NumPartitions: 1, ReplicationFactor: -1}}
	testserver.Eventually(r, "the topic is made", func() bool {
		created, err := create.RequestWith(r.Context(), r.client)
		return err == nil && created.Topics[0].ErrorCode == 0
	})
	var records []*kgo.Record
	for _, body := range bodies {
		records = append(records, &kgo.Record{Topic: r.config.Topic, Value: []byte(body)})
	}
	r.must(kafkatest.Client(r, r.config.Brokers).ProduceSync(r.Context(), records...).FirstErr())
}

func (r *rig) wantMadeAnew(err error) {
	r.Helper()
	if !errors.Is(err, queue.ErrFatal) || !strings.Contains(err.Error(), "made anew") || !strings.Contains(err.Error(), "restart") {
		r.Errorf("got %v", err)
	}
}

// bothNamings runs a test on a broker that checks ids, and on one that only tells them.
func bothNamings(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	t.Run("by id", func(t *testing.T) { test(t, newRig(t)) })
	t.Run("by name", func(t *testing.T) { test(t, newFakeRig(t, 1, kfake.MaxVersions(kversion.V3_0_0()))) })
}

func TestATopicMadeAnewIsNotReadFromTheOldOffset(t *testing.T) {
	bothNamings(t, notReadFromTheOldOffset)
}

func notReadFromTheOldOffset(t *testing.T, r *rig) {
	r.produce(strings.Repeat("x", partitionBytes)) // a full buffer, so nothing is read until it is taken
	source := r.open(queue.Stopped)
	testserver.Eventually(t, "the record is buffered", func() bool {
		g := source.group.current.Load()
		if g == nil {
			return false
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		return g.partitions[0].buffered > 0
	})
	r.makeAnew("a", "b", "c")
	_, _ = r.fetch(source, 1)
	_, err := r.fetch(source, 1)
	r.wantMadeAnew(err)
	r.must(source.Close(t.Context()))
	r.consume(queue.Drained, "a b c")
}

func TestNoPlaceIsKeptInATopicMadeAnew(t *testing.T) {
	for name, bookmarks := range map[string]bool{"offsets": false, "bookmarks": true} {
		t.Run(name, func(t *testing.T) {
			bothNamings(t, func(t *testing.T, r *rig) {
				r.config.Bookmarks = bookmarks
				r.produce("old", "old")
				source := r.open(queue.CaughtUp)
				held := r.take(source, 2)
				r.must(source.Ack(t.Context(), held[:1]))
				r.makeAnew("a", "b", "c")
				r.wantMadeAnew(source.Ack(t.Context(), held[1:]))
				_ = source.Close(t.Context())
				r.consume(queue.CaughtUp, "a b c")
			})
		})
	}
}

func TestABusyDrainDoesNotAskForMetadataAtEachFetchOrCommit(t *testing.T) {
	const rounds = 100
	r := newFakeRig(t, 1)
	var metadata atomic.Int64
	watch(r, kmsg.Metadata, func(*kmsg.MetadataRequest) kmsg.Response {
		metadata.Add(1)
		return nil
	})
	source := r.open(queue.Drained)
	defer source.Close(t.Context())
	for range rounds {
		r.produce("a")
		r.must(source.Ack(t.Context(), r.take(source, 1)))
	}
	if asked := metadata.Load(); asked > rounds/4 {
		t.Errorf("%d Metadata requests for %d fetches and commits", asked, rounds)
	}
}
