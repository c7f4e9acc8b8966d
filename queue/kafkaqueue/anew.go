package kafkaqueue

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/paceline-go/paceline/queue"
)

// Fetches and commits name the topic, so its id is compared after the one and before the other.

var errMadeAnew = queue.Fatal(errors.New("the topic was deleted and made anew: Kafka drops a deleted topic's offsets, so a restart begins at the new one's oldest record"))

// sameTopic fails if l is not of the topic that the source opened.
func (c *cluster) sameTopic(l layout) error {
	if none := [16]byte{}; c.topicID != none && l.id != none && l.id != c.topicID {
		return errMadeAnew
	}
	return nil
}

// confirmTopic asks a broker, or whichever answers for nil, whether the topic is still the one that the source opened.
func (c *cluster) confirmTopic(ctx context.Context, broker *int32) error {
	if c.topicID == [16]byte{} {
		return nil
	}
	var asked kmsg.Requestor = c.client
	if broker != nil {
		asked = c.client.Broker(int(*broker))
	}
	_, err := c.layoutFrom(ctx, asked, c.Topic)
	return err
}

// confirmFetch confirms the topic with the leader that replied, if the reply would move a position.
func (c *cluster) confirmFetch(ctx context.Context, leader int32, reply *kmsg.FetchResponse) error {
	moves := func(p kmsg.FetchResponseTopicPartition) bool {
		return len(p.RecordBatches) > 0 || p.ErrorCode == kerr.OffsetOutOfRange.Code
	}
	for _, t := range reply.Topics {
		if slices.ContainsFunc(t.Partitions, moves) {
			return c.confirmTopic(ctx, &leader)
		}
	}
	return nil
}

// confirmCommit confirms the topic with the coordinator, so that a commit waits for no other broker.
func (c *cluster) confirmCommit(ctx context.Context) error {
	return c.confirmTopic(ctx, c.coordinator.Load())
}
