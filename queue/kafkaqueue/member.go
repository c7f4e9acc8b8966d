package kafkaqueue

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The group protocol is spoken here, and not left to the client: a lease is dated from a heartbeat that was answered,
// and a rebalance waits for the calls in flight.
const protocolType, assignor = "consumer", "range"

// member is a place in a consumer group. One goroutine uses it.
type member struct {
	cluster *cluster
	session time.Duration // and the time that a rebalance waits
	id      string
}

// assignment is a member's share of the topic in one generation.
type assignment struct {
	generation int32
	member     string
	partitions []int32
	// sharedOut is how many partitions the topic had, if this member is the leader.
	sharedOut int
	// validFrom is a time before which no later rebalance began.
	validFrom time.Time
}

// needsOnlyRejoining reports whether err is an ordinary step of a rebalance.
func needsOnlyRejoining(err error) bool {
	return isAny(err, kerr.MemberIDRequired, kerr.UnknownMemberID, kerr.RebalanceInProgress, kerr.IllegalGeneration)
}

func (m *member) join(ctx context.Context) (a assignment, err error) {
	// The broker answers once the slowest member has joined or run out of time.
	ctx, cancel := context.WithTimeout(ctx, 2*m.session+callTimeout)
	defer cancel()
	joined, err := m.askToJoin(ctx)
	if err != nil {
		return a, err
	}
	a = assignment{generation: joined.Generation, member: m.id}
	request := kmsg.NewPtrSyncGroupRequest()
	request.Group, request.Generation, request.MemberID = m.cluster.Group, a.generation, m.id
	request.ProtocolType, request.Protocol = new(protocolType), new(assignor)
	if joined.LeaderID == m.id {
		request.GroupAssignment, a.sharedOut, err = m.shareOut(ctx, joined.Members)
		if err != nil {
			return a, err
		}
		// Kafka takes the members' syncs in any order, but librdkafka's mock cluster refuses one after the leader's.
		sleep(ctx, min(time.Duration(len(joined.Members)-1), 3)*10*time.Millisecond)
	}
	a.validFrom = time.Now()
	synced, err := request.RequestWith(ctx, m.cluster.client)
	if err == nil {
		err = kerr.ErrorForCode(synced.ErrorCode)
	}
	if err != nil || len(synced.MemberAssignment) == 0 {
		return a, err
	}
	var share kmsg.ConsumerMemberAssignment
	if err := share.ReadFrom(synced.MemberAssignment); err != nil {
		return a, fmt.Errorf("reading the assignment from the group's leader: %w", err)
	}
	for _, t := range share.Topics {
		if t.Topic == m.cluster.Topic {
			a.partitions = t.Partitions
		}
	}
	return a, nil
}

func (m *member) askToJoin(ctx context.Context) (*kmsg.JoinGroupResponse, error) {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{m.cluster.Topic}}
	request := kmsg.NewPtrJoinGroupRequest()
	request.Group, request.MemberID, request.ProtocolType = m.cluster.Group, m.id, protocolType
	request.SessionTimeoutMillis, request.RebalanceTimeoutMillis = int32(m.session.Milliseconds()), int32(m.session.Milliseconds())
	request.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: assignor, Metadata: subscription.AppendTo(nil)}}
	joined, err := request.RequestWith(ctx, m.cluster.client)
	if err != nil {
		return nil, err
	}
	m.id, err = cmp.Or(joined.MemberID, m.id), kerr.ErrorForCode(joined.ErrorCode)
	switch {
	case isAny(err, kerr.UnknownMemberID):
		m.id = ""
	case isAny(err, kerr.InvalidSessionTimeout):
		err = fmt.Errorf("the broker refuses a session of %v, which is twice the call timeout: change timeout, "+
			"or the broker's group.max.session.timeout.ms or group.min.session.timeout.ms: %w", m.session, err)
	}
	return joined, err
}

// shareOut gives each member a range of each topic that it reads. It also returns the size of our own topic.
func (m *member) shareOut(ctx context.Context, members []kmsg.JoinGroupResponseMember) (all []kmsg.SyncGroupRequestGroupAssignment, own int, err error) {
	slices.SortFunc(members, func(a, b kmsg.JoinGroupResponseMember) int { return cmp.Compare(a.MemberID, b.MemberID) })
	readers, shares := map[string][]int{}, make([]kmsg.ConsumerMemberAssignment, len(members))
	for i := range members {
		// The topics come first. What follows them differs by version, and kafka-go leaves some of it out.
		var subscription kmsg.ConsumerMemberMetadata
		_ = subscription.ReadFrom(members[i].ProtocolMetadata)
		for _, topic := range subscription.Topics {
			readers[topic] = append(readers[topic], i)
		}
	}
	for topic, those := range readers {
		l, err := m.cluster.layoutOf(ctx, topic)
		isOwn := topic == m.cluster.Topic
		if err != nil && (isOwn || !isAny(err, kerr.UnknownTopicOrPartition)) {
			return nil, 0, err
		}
		ids := l.partitions()
		if isOwn {
			own = len(ids)
		}
		for n, i := range those {
			count := (len(ids) + len(those) - n - 1) / (len(those) - n)
			shares[i].Topics = append(shares[i].Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: ids[:count]})
			ids = ids[count:]
		}
	}
	for i := range members {
		all = append(all, kmsg.SyncGroupRequestGroupAssignment{MemberID: members[i].MemberID, MemberAssignment: shares[i].AppendTo(nil)})
	}
	return all, own, nil
}

// leave hands the member's partitions over. If it fails, the others take them when the session ends.
func (m *member) leave(ctx context.Context) {
	if m.id == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group, request.MemberID, request.Members = m.cluster.Group, m.id, []kmsg.LeaveGroupRequestMember{{MemberID: m.id}}
	_, _ = request.RequestWith(ctx, m.cluster.client)
}

func (c *cluster) sendHeartbeat(ctx context.Context, generation int32, member string) error {
	request := kmsg.NewPtrHeartbeatRequest()
	request.Group, request.Generation, request.MemberID = c.Group, generation, member
	answer := c.client.RequestSharded(ctx, request)[0]
	if answer.Err != nil {
		c.coordinator.Store(nil)
		return answer.Err
	}
	c.coordinator.Store(&answer.Meta.NodeID)
	return kerr.ErrorForCode(answer.Resp.(*kmsg.HeartbeatResponse).ErrorCode)
}
