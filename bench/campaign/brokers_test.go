//go:build linux

package campaign

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
)

const group, partitions = "g", 6

// useKafka starts the fleet's brokers, and makes its topic.
func (f *fleet) useKafka(setup kafkatest.Setup) {
	f.kafka = kafkatest.Start(f, setup)
	f.useTopic(f.kafka.Topic(f, partitions))
}

func (f *fleet) useTopic(name string) {
	f.topic, f.from = name, fmt.Sprintf("{kafka: {brokers: [%s], topic: %s, group: %s}}", `"`+strings.Join(f.kafka.Addresses(), `", "`)+`"`, name, group)
}

// restartKafka is one step of a rolling restart.
func restartKafka(f *fleet) {
	defer f.excuse(time.Now())
	b := f.kafka.Brokers[f.next()]
	b.Stop()
	b.Start()
	f.awaitReplicas()
}

// killLeader kills a broker that leads a partition, and is not the group's coordinator.
func killLeader(f *fleet) {
	coordinator := f.coordinator()
	if f.kafka.Partitions(f, f.topic)[0].Leader == coordinator {
		f.moveLeaders()
	}
	f.killBroker(f.kafka.Partitions(f, f.topic)[0].Leader)
}

func killCoordinator(f *fleet) { f.killBroker(f.coordinator()) }

// killBroker brings it back only once the others have taken its partitions.
func (f *fleet) killBroker(id int32) {
	defer f.excuse(time.Now())
	f.kafka.Brokers[id].Kill()
	testserver.Eventually(f, "the broker is replaced", func() bool {
		time.Sleep(200 * time.Millisecond)
		return !slices.ContainsFunc(f.kafka.Partitions(f, f.topic), func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader == id })
	})
	calls := f.api.Counts().Calls
	testserver.Eventually(f, "the work goes on without it", func() bool { return f.api.Counts().Calls > calls+f.rate })
	f.kafka.Brokers[id].Start()
	f.awaitReplicas()
}

func (f *fleet) coordinator() int32 {
	reply := kafkatest.Ask[*kmsg.FindCoordinatorResponse](f, f.kafka, &kmsg.FindCoordinatorRequest{CoordinatorKey: group})
	f.must(kerr.ErrorForCode(reply.ErrorCode))
	return reply.NodeID
}

func (f *fleet) awaitReplicas() {
	testserver.Eventually(f, "every replica is in sync", func() bool {
		time.Sleep(200 * time.Millisecond)
		all := append(f.kafka.Partitions(f, f.topic), f.kafka.Partitions(f, "__consumer_offsets")...)
		return !slices.ContainsFunc(all, func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) < len(f.kafka.Brokers) })
	})
}

// moveLeaders gives each partition to the next broker.
func (f *fleet) moveLeaders() {
	before := f.kafka.Partitions(f, f.topic)
	assign, elect := kmsg.NewPtrAlterPartitionAssignmentsRequest(), kmsg.NewPtrElectLeadersRequest()
	assign.Topics, elect.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: f.topic}}, []kmsg.ElectLeadersRequestTopic{{Topic: f.topic}}
	for _, p := range before {
		replicas := []int32{(p.Leader + 1) % 3, (p.Leader + 2) % 3, p.Leader}
		assign.Topics[0].Partitions = append(assign.Topics[0].Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: p.Partition, Replicas: replicas})
		elect.Topics[0].Partitions = append(elect.Topics[0].Partitions, p.Partition)
	}
	f.must(kerr.ErrorForCode(kafkatest.Ask[*kmsg.AlterPartitionAssignmentsResponse](f, f.kafka, assign).ErrorCode))
	testserver.Eventually(f, "the leaders have moved", func() bool {
		kafkatest.Ask[*kmsg.ElectLeadersResponse](f, f.kafka, elect)
		return slices.EqualFunc(before, f.kafka.Partitions(f, f.topic), func(old, now kmsg.MetadataResponseTopicPartition) bool { return now.Leader == (old.Leader+1)%3 })
	})
}
