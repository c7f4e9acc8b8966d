package kafkaqueue

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/paceline-go/paceline/internal/spans"
)

// edge is one end of a partition, as ListOffsets names it.
type edge int64

const (
	oldest edge = -2
	// end is the offset after the last record that no open transaction comes before.
	end edge = -1

	readCommitted = 1
)

// edges returns one end of some partitions, or of all for nil, in one request to each leader.
func (c *cluster) edges(ctx context.Context, which edge, ids []int32) (offsets map[int32]int64, err error) {
	defer func() {
		if err != nil {
			c.forgetLayout()
		}
	}()
	l, err := c.layout(ctx, layoutLasts)
	if err != nil {
		return nil, err
	}
	if ids == nil {
		ids = l.partitions()
	}
	byLeader := map[int32][]kmsg.ListOffsetsRequestTopicPartition{}
	for _, id := range ids {
		p, leader := kmsg.NewListOffsetsRequestTopicPartition(), l.leaderOf(id)
		if leader == noLeader {
			return nil, inPartition(id, errNoLeader)
		}
		p.Partition, p.Timestamp = id, int64(which)
		byLeader[leader] = append(byLeader[leader], p)
	}
	offsets = map[int32]int64{}
	for leader, partitions := range byLeader {
		if err := c.listOffsets(ctx, leader, partitions, offsets); err != nil {
			return nil, err
		}
	}
	return offsets, nil
}

func (c *cluster) listOffsets(ctx context.Context, leader int32, partitions []kmsg.ListOffsetsRequestTopicPartition, into map[int32]int64) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel, request.Topics = readCommitted, []kmsg.ListOffsetsRequestTopic{{Topic: c.Topic, Partitions: partitions}}
	reply, err := request.RequestWith(ctx, c.client.Broker(int(leader)))
	if err != nil {
		return leaderLost(partitions[0].Partition, err)
	}
	for _, t := range reply.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 {
				return inPartition(p.Partition, kerr.ErrorForCode(p.ErrorCode))
			}
			into[p.Partition] = p.Offset
		}
	}
	return nil
}

// bounds is both ends of a partition.
type bounds struct{ first, end int64 }

// bounds returns those of some partitions, or of all for nil.
func (c *cluster) bounds(ctx context.Context, ids []int32) (map[int32]bounds, error) {
	firsts, err := c.edges(ctx, oldest, ids)
	if err != nil {
		return nil, err
	}
	ends, err := c.edges(ctx, end, slices.Collect(maps.Keys(firsts)))
	all := map[int32]bounds{}
	for id, offset := range ends {
		all[id] = bounds{firsts[id], offset}
	}
	return all, err
}

// awaitBounds returns the bounds of all partitions, once each has a leader.
func (c *cluster) awaitBounds(ctx context.Context) (map[int32]bounds, error) {
	return patiently(ctx, func() (map[int32]bounds, error) { return c.bounds(ctx, nil) })
}

// committed returns what the group is known to have finished in those of some partitions in which it has an offset.
func (c *cluster) committed(ctx context.Context, ids []int32) (map[int32]spans.Set, error) {
	stored, err := c.stored(ctx, ids)
	finished := map[int32]spans.Set{}
	for id, p := range stored {
		finished[id] = p.finished()
	}
	return finished, err
}

// stored returns the group's progress in those of some partitions in which it has an offset.
func (c *cluster) stored(ctx context.Context, ids []int32) (map[int32]progress, error) {
	stored := map[int32]progress{}
	if c.Group == "" || len(ids) == 0 {
		return stored, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.Topics = c.Group, []kmsg.OffsetFetchRequestTopic{{Topic: c.Topic, Partitions: ids}}
	reply, err := request.RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(reply.ErrorCode)
	}
	if isAny(err, kerr.GroupIDNotFound) {
		return stored, nil
	}
	if err != nil {
		return nil, err
	}
	for _, t := range reply.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 {
				return nil, inPartition(p.Partition, kerr.ErrorForCode(p.ErrorCode))
			}
			if p.Offset >= 0 {
				stored[p.Partition] = progressOf(commit{p.Offset, *cmp.Or(p.Metadata, new(""))})
			}
		}
	}
	return stored, nil
}

func (c *cluster) backlog(ctx context.Context) (total int64, err error) {
	all, err := c.bounds(ctx, nil)
	if err != nil {
		return 0, err
	}
	stored, err := c.stored(ctx, slices.Collect(maps.Keys(all)))
	for id, b := range all {
		total += stored[id].unfinished(b)
	}
	return total, err
}
