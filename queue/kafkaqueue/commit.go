package kafkaqueue

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/internal/spans"
	"github.com/paceline-go/paceline/queue"
)

// commit is what Kafka stores of a group's place in one partition.
type commit struct {
	offset   int64
	metadata string
}

func commitOf(finished spans.Set, withMetadata bool) (c commit) {
	c.offset, c.metadata = encodeCommit(finished)
	if !withMetadata {
		c.metadata = ""
	}
	return c
}

// committer makes a Source's commits, one at a time.
type committer struct {
	cluster *cluster
	log     *zap.Logger
	// committed is called after each commit.
	committed func()

	mu           sync.Mutex
	noMetadata   bool
	warnedOfNote bool
	idChecked    bool        // by the coordinator, at the last commit
	bookmarks    *bookmarker // nil without Config.Bookmarks
}

// commit stores what has finished in a generation's partitions, with messages, if that has changed.
func (c *committer) commit(ctx context.Context, timeout time.Duration, g *generation, messages []*queue.Message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if c.bookmarks != nil {
		places := map[int32]spans.Set{}
		for _, m := range messages {
			if id := receiptOf(m).partition.id; places[id] == nil {
				p, _ := g.snapshot(id)
				places[id] = p.finished()
			}
		}
		if err := c.bookmarks.open(ctx, places); err != nil {
			return err
		}
	}
	g.finish(messages)
	err := c.send(ctx, g)
	if isAny(err, kerr.OffsetMetadataTooLarge) {
		c.log.Warn("the broker refuses commit metadata, so a restart will repeat more events: raise offset.metadata.max.bytes to 4096")
		c.noMetadata = true
		err = c.send(ctx, g)
	}
	return err
}

func (c *committer) send(ctx context.Context, g *generation) error {
	commits, noteTooLarge := g.uncommitted(!c.noMetadata)
	if noteTooLarge && !c.warnedOfNote {
		c.warnedOfNote = true
		c.log.Warn("the note of what is set aside does not fit in a commit, so a restart or a rebalance will repeat the events since the oldest of them")
	}
	if len(commits) == 0 {
		return nil
	}
	confirmFirst := !c.idChecked
	if confirmFirst {
		if err := c.cluster.confirmCommit(ctx); err != nil {
			return err
		}
	}
	topic := kmsg.OffsetCommitRequestTopic{Topic: c.cluster.Topic, TopicID: c.cluster.topicID}
	for p, commit := range commits {
		// With no leader epoch, the next consumer does not look for a truncation.
		topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{
			Partition: p.id, Offset: commit.offset, Metadata: &commit.metadata, LeaderEpoch: -1, Timestamp: -1,
		})
	}
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.Generation, request.MemberID = c.cluster.Group, g.generation, g.member
	request.Topics = []kmsg.OffsetCommitRequestTopic{topic}
	reply, err := request.RequestWith(ctx, c.cluster.client)
	if err != nil {
		return err
	}
	c.idChecked = reply.Version >= commitByID
	code := firstError(reply)
	if refusesID(code) || code == 0 && !confirmFirst && !c.idChecked { // the latter, if the group has moved to an older broker
		err = c.cluster.confirmCommit(ctx)
	}
	if err = cmp.Or(err, kerr.ErrorForCode(code)); err != nil {
		return err
	}
	g.noteCommitted(commits)
	c.committed()
	return nil
}

func firstError(reply *kmsg.OffsetCommitResponse) (code int16) {
	for _, t := range reply.Topics {
		for _, p := range t.Partitions {
			code = cmp.Or(code, p.ErrorCode)
		}
	}
	return code
}

func (c *committer) close(ctx context.Context, last *generation, current bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bookmarks == nil {
		return nil
	}
	return c.bookmarks.close(ctx, last, current)
}
