package kafkaqueue

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/paceline-go/paceline/queue"
)

// From these versions on, a request names the topic by its id, which the broker checks.
// With earlier ones, the id is asked for and compared after a fetch and before a commit.
const fetchByID, commitByID = 13, 10

var errMadeAnew = queue.Fatal(errors.New("the topic was deleted and made anew: Kafka drops a deleted topic's offsets, so a restart begins at the new one's oldest record"))

// keepTo makes l's topic the one that the source opened. Nothing else may be using c.
func (c *cluster) keepTo(l layout) error {
	if c.topicID = l.id; l.id != [16]byte{} {
		return nil
	}
	// A client's versions are fixed, and a broker that gives no id may still offer those that need one.
	named, err := connect(c.Config, byName)
	if err == nil {
		c.client.Close()
		c.client = named.client
	}
	return err
}

func refusesID(code int16) bool {
	return code == kerr.UnknownTopicID.Code || code == kerr.InconsistentTopicID.Code
}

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

// confirmFetch confirms the topic with the leader that replied, if it refused the id, or was given none and would move a position.
func (c *cluster) confirmFetch(ctx context.Context, leader int32, reply *kmsg.FetchResponse) error {
	doubtful := func(p kmsg.FetchResponseTopicPartition) bool {
		if reply.Version >= fetchByID {
			return refusesID(p.ErrorCode)
		}
		return len(p.RecordBatches) > 0 || p.ErrorCode == kerr.OffsetOutOfRange.Code
	}
	for _, t := range reply.Topics {
		if slices.ContainsFunc(t.Partitions, doubtful) {
			return c.confirmTopic(ctx, &leader)
		}
	}
	return nil
}

// confirmCommit confirms the topic with the coordinator, so that a commit waits for no other broker.
func (c *cluster) confirmCommit(ctx context.Context) error {
	return c.confirmTopic(ctx, c.coordinator.Load())
}
