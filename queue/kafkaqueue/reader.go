package kafkaqueue

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/queue"
)

// idlePoll is how often partitions with nothing new are read while another of their leader's is full. A request that
// the broker held back would keep that one waiting once it has room.
const idlePoll = 250 * time.Millisecond

// reader fills the buffers of one generation, with one request in flight to each leader.
// A partition that fails is set aside until its leader is known again, and holds up no other.
type reader struct {
	cluster    *cluster
	generation *generation
	log        *zap.Logger
	report     func(error)

	running sync.WaitGroup
	lost    signal // a partition was set aside

	mu       sync.Mutex
	byLeader map[int32]*leaderShare
	aside    []*partition
	troubles map[*partition]*trouble
	// unplaced has the partitions that the group has no place in, until their oldest offset is known.
	unplaced map[*partition]bool
}

// leaderShare is the partitions that are read from one broker.
type leaderShare struct {
	partitions []*partition
	wake       signal
}

// trouble is why a partition has not been read.
type trouble struct {
	err    error
	since  time.Time
	logged bool
}

// run reads until ctx ends.
func (r *reader) run(ctx context.Context) {
	defer r.running.Wait()
	r.lost, r.byLeader, r.troubles, r.unplaced = newSignal(), map[int32]*leaderShare{}, map[*partition]*trouble{}, map[*partition]bool{}
	r.aside = slices.Clone(r.generation.partitions)
	for _, p := range r.aside {
		r.unplaced[p] = p.unplaced
	}
	for retries := newBackoff(); ctx.Err() == nil; r.cluster.forgetLayout() {
		l, err := r.cluster.layout(ctx, layoutLasts)
		r.route(ctx, l, err)
		select {
		case <-r.lost:
		case <-ctx.Done():
		}
		if !r.reportTroubles(ctx) {
			retries.Reset()
		}
		sleep(ctx, retries.NextBackOff())
	}
}

// route gives each partition that is set aside to its leader, if it has one.
func (r *reader) route(ctx context.Context, l layout, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	aside := r.aside
	r.aside = nil
	for _, p := range aside {
		leader := l.leaderOf(p.id)
		switch {
		case err != nil:
			r.setAside(p, err)
		case leader == noLeader:
			r.setAside(p, inPartition(p.id, errNoLeader))
		case r.byLeader[leader] == nil:
			share := &leaderShare{partitions: []*partition{p}, wake: newSignal()}
			r.byLeader[leader] = share
			r.running.Go(func() { r.follow(ctx, leader, share) })
		default:
			share := r.byLeader[leader]
			share.partitions = append(share.partitions, p)
			share.wake.send()
		}
	}
}

// setAside is called with the lock held.
func (r *reader) setAside(p *partition, err error) {
	if r.troubles[p] == nil {
		r.troubles[p] = &trouble{since: time.Now()}
	}
	r.troubles[p].err, r.aside = err, append(r.aside, p)
	r.lost.send()
}

// reportTroubles makes known those that are more than an election, and returns whether any has lasted a while.
func (r *reader) reportTroubles(ctx context.Context) (lasting bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.aside {
		t := r.troubles[p]
		lasted := time.Since(t.since)
		lasting = lasting || lasted > 10*time.Millisecond
		if ctx.Err() != nil || passes(t.err) && lasted < electionLasts {
			continue
		}
		r.report(t.err)
		if !t.logged && lasted >= electionLasts {
			t.logged = true
			r.log.Warn("a partition cannot be read, so its events wait", zap.String("topic", r.cluster.Topic), zap.Int32("partition", p.id), zap.Error(t.err))
		}
	}
	return lasting
}

// follow reads the partitions of one leader.
func (r *reader) follow(ctx context.Context, leader int32, share *leaderShare) {
	for ctx.Err() == nil {
		r.mu.Lock()
		if len(share.partitions) > 1 { // a reply that is full leaves out the last
			share.partitions = append(share.partitions[1:], share.partitions[0])
		}
		wanted, positions, someFull := r.generation.wanted(share.partitions, share.wake)
		placing := slices.ContainsFunc(wanted, func(p *partition) bool { return r.unplaced[p] })
		r.mu.Unlock()
		var poll <-chan time.Time
		if len(wanted) > 0 {
			wait := replyWait
			if placing { // even an empty reply shows the oldest offset
				wait = 0
			}
			if someFull {
				wait, poll = 0, time.After(idlePoll)
			}
			if advanced := r.readOnce(ctx, leader, share, wanted, positions, wait); advanced || !someFull {
				continue
			}
		}
		select {
		case <-share.wake:
		case <-poll:
		case <-ctx.Done():
		}
	}
}

func (r *reader) readOnce(ctx context.Context, leader int32, share *leaderShare, wanted []*partition, positions []position, wait time.Duration) (advanced bool) {
	var outOfRange []int
	for i, got := range r.cluster.read(ctx, leader, positions, wait) {
		if isAny(got.err, kerr.OffsetOutOfRange) {
			outOfRange = append(outOfRange, i)
			continue
		}
		r.note(share, wanted[i], got.err)
		if got.next > positions[i].offset {
			r.generation.fill(wanted[i], positions[i].offset, got.records, got.next)
			advanced = true
		}
	}
	if len(outOfRange) == 0 {
		return advanced
	}
	ids := make([]int32, len(outOfRange))
	for n, i := range outOfRange {
		ids[n] = wanted[i].id
	}
	all, err := r.cluster.bounds(ctx, ids)
	for _, i := range outOfRange {
		failure := err
		if err == nil {
			failure = r.skipDeleted(wanted[i], positions[i].offset, all[wanted[i].id])
		}
		r.note(share, wanted[i], failure)
	}
	return true
}

// note records how a read of p ended.
func (r *reader) note(share *leaderShare, p *partition, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		share.partitions = slices.DeleteFunc(share.partitions, func(other *partition) bool { return other == p })
		r.setAside(p, err)
		return
	}
	if t := r.troubles[p]; t != nil && t.logged {
		r.log.Info("the partition can be read again", zap.String("topic", r.cluster.Topic), zap.Int32("partition", p.id))
	}
	delete(r.troubles, p)
	if r.unplaced[p] {
		r.generation.foundOldest(p)
	}
	delete(r.unplaced, p)
}

// skipDeleted goes on from an offset that the partition does not have.
func (r *reader) skipDeleted(p *partition, offset int64, b bounds) error {
	at := position{p.id, offset}
	if err := r.cluster.checkDeleted(at, b); err != nil {
		return err
	}
	r.mu.Lock()
	unplaced := r.unplaced[p]
	r.mu.Unlock()
	if !unplaced {
		r.cluster.logDeleted(r.log, at, b.first)
	}
	r.generation.fill(p, offset, nil, b.first)
	return nil
}

// checkDeleted returns an error unless retention is why a position is out of range.
func (c *cluster) checkDeleted(at position, b bounds) error {
	switch {
	case at.offset > b.end:
		return queue.Fatal(fmt.Errorf("group %s is at offset %d of partition %d, which ends at %d: the topic was made anew or cut short, so restart, and if this comes again reset the group's offsets",
			c.Group, at.offset, at.partition, b.end))
	case at.offset >= b.first:
		return inPartition(at.partition, kerr.OffsetNotAvailable)
	}
	return nil
}

func (c *cluster) logDeleted(log *zap.Logger, from position, to int64) {
	log.Error("Kafka deleted records before they were sent: they are lost", zap.String("topic", c.Topic), zap.Int32("partition", from.partition),
		zap.Int64("from_offset", from.offset), zap.Int64("lost", to-from.offset))
}
