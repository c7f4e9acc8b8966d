package kafkatest

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/paceline-go/paceline/internal/testserver"
)

// Cluster is running brokers, and a client that is not ours to arrange and inspect them with.
type Cluster struct {
	Brokers []*Broker
	Client  *kgo.Client
}

func connect(t testing.TB, brokers []*Broker) *Cluster {
	t.Helper()
	c := &Cluster{Brokers: brokers}
	c.Client = Client(t, c.Addresses(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	testserver.Eventually(t, "the brokers know each other", func() bool {
		return len(Ask[*kmsg.MetadataResponse](t, c, &kmsg.MetadataRequest{}).Brokers) == len(brokers)
	})
	return c
}

// Addresses returns the brokers' addresses.
func (c *Cluster) Addresses() (all []string) {
	for _, b := range c.Brokers {
		all = append(all, b.Address)
	}
	return all
}

// Ask sends a request. The error codes in the reply are the caller's to check.
func Ask[Reply kmsg.Response](t testing.TB, c *Cluster, request kmsg.Request) Reply {
	t.Helper()
	reply, err := c.Client.Request(t.Context(), request)
	must(t, err)
	return reply.(Reply)
}

// Create makes a topic with settings such as "retention.ms=1000". Its partitions may not have leaders yet.
func (c *Cluster) Create(t testing.TB, name string, partitions int32, settings ...string) {
	t.Helper()
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	reply := Ask[*kmsg.CreateTopicsResponse](t, c, &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}, TimeoutMillis: 30_000})
	must(t, kerr.ErrorForCode(reply.Topics[0].ErrorCode))
}

// Topic makes a topic that is ready for use, and returns its name.
func (c *Cluster) Topic(t testing.TB, partitions int32, settings ...string) string {
	t.Helper()
	name := testserver.Name()
	c.Create(t, name, partitions, settings...)
	testserver.Eventually(t, "the topic is known", func() bool { return len(c.Partitions(t, name)) == int(partitions) })
	return name
}

// Partitions returns a topic's partitions, in order.
func (c *Cluster) Partitions(t testing.TB, topic string) []kmsg.MetadataResponseTopicPartition {
	t.Helper()
	all := Ask[*kmsg.MetadataResponse](t, c, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).Topics[0].Partitions
	slices.SortFunc(all, func(a, b kmsg.MetadataResponseTopicPartition) int { return int(a.Partition - b.Partition) })
	return all
}

// Bounds returns a partition's oldest offset, and the one after its newest.
func (c *Cluster) Bounds(t testing.TB, topic string, partition int32) (first, end int64) {
	t.Helper()
	edge := func(timestamp int64) (offset int64) {
		p, request := kmsg.NewListOffsetsRequestTopicPartition(), kmsg.NewPtrListOffsetsRequest()
		p.Partition, p.Timestamp = partition, timestamp
		request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
		testserver.Eventually(t, "the partition's leader answers", func() bool {
			reply, err := request.RequestWith(t.Context(), c.Client)
			if err != nil {
				return false
			}
			offset = reply.Topics[0].Partitions[0].Offset
			return reply.Topics[0].Partitions[0].ErrorCode == 0
		})
		return offset
	}
	return edge(-2), edge(-1)
}

// Records returns all that a topic holds, aborted records and transactions' markers too.
func (c *Cluster) Records(t testing.TB, topic string) (all []*kgo.Record) {
	t.Helper()
	ends := map[int32]int64{}
	for _, p := range c.Partitions(t, topic) {
		if first, end := c.Bounds(t, topic, p.Partition); end > first {
			ends[p.Partition] = end
		}
	}
	reader, err := kgo.NewClient(kgo.SeedBrokers(c.Addresses()...), kgo.ConsumeTopics(topic), kgo.KeepControlRecords(), kgo.FetchMaxWait(100*time.Millisecond))
	must(t, err)
	defer reader.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for len(ends) > 0 {
		fetches := reader.PollFetches(ctx)
		must(t, fetches.Err())
		for _, r := range fetches.Records() {
			all = append(all, r)
			if r.Offset+1 >= ends[r.Partition] {
				delete(ends, r.Partition)
			}
		}
	}
	return all
}

// Commit returns a group's offset in a partition, or -1, and the metadata beside it.
func (c *Cluster) Commit(t testing.TB, group, topic string, partition int32) (offset int64, metadata string) {
	t.Helper()
	request := &kmsg.OffsetFetchRequest{Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{partition}}}}
	reply := Ask[*kmsg.OffsetFetchResponse](t, c, request)
	must(t, kerr.ErrorForCode(reply.ErrorCode))
	p := reply.Topics[0].Partitions[0]
	must(t, kerr.ErrorForCode(p.ErrorCode))
	if p.Metadata != nil {
		metadata = *p.Metadata
	}
	return p.Offset, metadata
}
