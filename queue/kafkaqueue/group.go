package kafkaqueue

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/segmentio/kafka-go"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/queue"
)

// The Source speaks the group protocol itself. kafka-go's ConsumerGroup does not say when a
// heartbeat was answered, and that is what a lease is dated from.

const heartbeatEvery = 500 * time.Millisecond

// generation is one assignment of partitions. Its messages share one lease.
type generation struct {
	id         int
	member     string
	lease      *queue.Lease
	partitions []*partition
	// leads is the number of partitions that this member shared out, if it is the leader.
	leads int

	// Source.mu guards the rest.
	held   int
	ending bool
}

// belong keeps the source in its group until ctx ends.
func (s *Source) belong(ctx context.Context) {
	for retries := newBackoff(); ctx.Err() == nil; {
		g, err := s.join(ctx)
		if err == nil {
			retries.Reset()
			s.serve(ctx, g)
			continue
		}
		if isAny(err, kafka.UnknownMemberId) {
			s.member = ""
		}
		if !isAny(err, kafka.MemberIDRequired, kafka.UnknownMemberId, kafka.RebalanceInProgress, kafka.IllegalGeneration) {
			s.report(err)
		}
		sleep(ctx, retries.NextBackOff())
	}
}

func newBackoff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 2 * time.Second}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (s *Source) join(ctx context.Context) (*generation, error) {
	// The broker answers once the slowest member has joined or run out of time.
	ctx, cancel := context.WithTimeout(ctx, 2*s.lease+callTimeout)
	defer cancel()
	balancer := kafka.RangeGroupBalancer{}
	joined, err := s.client.JoinGroup(ctx, &kafka.JoinGroupRequest{
		GroupID: s.Group, MemberID: s.member, SessionTimeout: s.lease, RebalanceTimeout: s.lease, ProtocolType: "consumer",
		Protocols: []kafka.GroupProtocol{{Name: balancer.ProtocolName(), Metadata: kafka.GroupProtocolSubscription{Topics: []string{s.Topic}}}},
	})
	if err != nil {
		return nil, err
	}
	if s.member = cmp.Or(joined.MemberID, s.member); joined.Error != nil {
		return nil, joined.Error
	}
	g := &generation{id: joined.GenerationID, member: s.member}
	request := &kafka.SyncGroupRequest{GroupID: s.Group, GenerationID: g.id, MemberID: g.member, ProtocolType: "consumer", ProtocolName: balancer.ProtocolName()}
	if joined.LeaderID == g.member {
		if request.Assignments, g.leads, err = s.assign(ctx, balancer, joined.Members); err != nil {
			return nil, err
		}
		// Kafka takes the members' syncs in any order, but librdkafka's mock cluster refuses one after the leader's.
		sleep(ctx, min(time.Duration(len(joined.Members)-1), 3)*10*time.Millisecond)
	}
	g.lease = queue.NewLease(time.Now().Add(s.lease))
	synced, err := s.client.SyncGroup(ctx, request)
	if err != nil {
		return nil, err
	} else if synced.Error != nil {
		return nil, synced.Error
	}
	standings, err := s.standings(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range synced.Assignment.AssignedPartitions[s.Topic] {
		standing, known := standings[id]
		if !known {
			return nil, kafka.UnknownTopicOrPartition // our metadata is older than the leader's
		}
		g.partitions = append(g.partitions, s.adopt(id, standing))
	}
	return g, nil
}

// assign shares out the partitions of every topic that a member reads.
func (s *Source) assign(ctx context.Context, balancer kafka.GroupBalancer, joined []kafka.JoinGroupResponseMember) (all []kafka.SyncGroupRequestAssignment, own int, err error) {
	var members []kafka.GroupMember
	var partitions []kafka.Partition
	counts := map[string]int{}
	for _, m := range joined {
		members = append(members, kafka.GroupMember{ID: m.ID, Topics: m.Metadata.Topics})
		for _, topic := range m.Metadata.Topics {
			if _, seen := counts[topic]; seen {
				continue
			}
			found, err := s.partitions(ctx, topic)
			if err != nil && (topic == s.Topic || !errors.Is(err, kafka.UnknownTopicOrPartition)) {
				return nil, 0, err
			}
			counts[topic], partitions = len(found), append(partitions, found...)
		}
	}
	for member, topics := range balancer.AssignGroups(members, partitions) {
		all = append(all, kafka.SyncGroupRequestAssignment{MemberID: member, Assignment: kafka.GroupProtocolAssignment{AssignedPartitions: topics}})
	}
	return all, counts[s.Topic], nil
}

// serve reads a generation's partitions until it has ended and its messages are all settled.
func (s *Source) serve(ctx context.Context, g *generation) {
	s.log.Debug("joined the consumer group", zap.Int("generation", g.id), zap.Int("partitions", len(g.partitions)))
	reading, stopReading := context.WithCancel(ctx)
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stopReading()
	s.update(func() { s.current = g })
	for _, p := range g.partitions {
		readers.Go(func() { s.follow(reading, g, p) })
	}
	for ctx.Err() == nil {
		if err := s.heartbeat(ctx, g); err != nil {
			s.report(err)
		} else if err := s.commit(ctx, g); err != nil { // offsets that held no event
			s.report(err)
		}
		if g.leads > 0 {
			if partitions, err := s.partitions(ctx, s.Topic); err == nil && len(partitions) > g.leads {
				s.end(g, false)
			}
		}
		select {
		case <-s.settled:
		case <-time.After(heartbeatEvery):
		case <-ctx.Done():
		}
		if s.over(g) {
			return
		}
	}
}

func (s *Source) over(g *generation) (over bool) {
	if left, _ := g.lease.Left(time.Now()); left == 0 {
		s.end(g, true)
	}
	s.update(func() { over = g.ending && g.held == 0 })
	return over
}

// heartbeat renews the lease. A rebalance that begins after it waits a whole lease for this member.
func (s *Source) heartbeat(ctx context.Context, g *generation) error {
	ctx, cancel := context.WithTimeout(ctx, min(s.lease/4, callTimeout))
	defer cancel()
	sent := time.Now()
	if err := s.sendHeartbeat(ctx, g); err == nil {
		g.lease.Renew(sent.Add(s.lease))
	} else if !s.endedBy(g, err) {
		return err
	}
	return nil
}

// endedBy ends the generation if that is what err says.
func (s *Source) endedBy(g *generation, err error) bool {
	lost := isAny(err, kafka.IllegalGeneration, kafka.UnknownMemberId)
	if !lost && !isAny(err, kafka.RebalanceInProgress) {
		return false
	}
	s.end(g, lost)
	return true
}

// end asks for the generation's messages back. Unless they are lost, calls that have started may finish.
func (s *Source) end(g *generation, lost bool) {
	if g.lease.Revoke(); lost {
		g.lease.Lose()
	}
	news := lost
	s.update(func() { news, g.ending = news || !g.ending, true; s.letGo(g, 0) })
	if news && s.options.Revoked != nil {
		s.options.Revoked()
	}
}

// letGo counts settled messages, with Source.mu held.
func (s *Source) letGo(g *generation, count int) {
	if g.held -= count; g.ending && g.held == 0 {
		select {
		case s.settled <- struct{}{}:
		default:
		}
	}
}
