// Package kafkaqueue reads and writes Kafka topics.
//
// A Source is one member of a consumer group. It commits only the finished prefix of a partition,
// and notes in the commit's metadata what has finished beyond it. It reads committed records only.
package kafkaqueue

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/internal/spans"
	"github.com/paceline-go/paceline/tokens"
)

const callTimeout = 10 * time.Second

// Config describes a Source or a Sink.
type Config struct {
	Brokers []string
	Topic   string
	// Group is a Source's consumer group. A new one starts at the oldest record.
	Group string
	TLS   *tls.Config
	// SASL comes from kafka-go's packages sasl/plain or sasl/scram.
	SASL sasl.Mechanism
	// IDs stamps the messages of a Sink. Default: random.
	IDs tokens.Generator
}

// cluster makes the calls that need no membership of the group.
type cluster struct {
	Config
	client    *kafka.Client
	transport *kafka.Transport
}

func connect(config Config) cluster {
	transport := &kafka.Transport{ClientID: "paceline", TLS: config.TLS, SASL: config.SASL, MetadataTTL: 3 * time.Second}
	return cluster{config, &kafka.Client{Addr: kafka.TCP(config.Brokers...), Transport: transport}, transport}
}

func (c cluster) name() string { return "Kafka topic " + c.Topic }

// failure names the topic in err, and marks one that no retry can mend.
func (c cluster) failure(err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s at %s: %w", c.name(), strings.Join(c.Brokers, ","), err)
	if isAny(err, kafka.TopicAuthorizationFailed, kafka.GroupAuthorizationFailed, kafka.InvalidGroupId,
		kafka.InvalidSessionTimeout, kafka.InconsistentGroupProtocol) {
		return queue.Fatal(err)
	}
	return err
}

func isAny(err error, codes ...kafka.Error) bool {
	for _, code := range codes {
		if errors.Is(err, code) {
			return true
		}
	}
	return false
}

// partitions returns the partitions of a topic, as known a few seconds ago at most.
func (c cluster) partitions(ctx context.Context, topic string) ([]kafka.Partition, error) {
	out, err := c.client.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{topic}})
	if err != nil {
		return nil, err
	}
	if len(out.Topics) == 0 {
		return nil, kafka.UnknownTopicOrPartition
	}
	return out.Topics[0].Partitions, out.Topics[0].Error
}

// bounds returns, for each partition, its oldest offset and the end of its committed records.
func (c cluster) bounds(ctx context.Context) (map[int]kafka.PartitionOffsets, error) {
	partitions, err := c.partitions(ctx, c.Topic)
	if err != nil {
		return nil, err
	}
	var requests []kafka.OffsetRequest
	for _, p := range partitions {
		requests = append(requests, kafka.FirstOffsetOf(p.ID), kafka.LastOffsetOf(p.ID))
	}
	out, err := c.client.ListOffsets(ctx, &kafka.ListOffsetsRequest{
		Topics: map[string][]kafka.OffsetRequest{c.Topic: requests}, IsolationLevel: kafka.ReadCommitted,
	})
	if err != nil {
		return nil, err
	}
	bounds := map[int]kafka.PartitionOffsets{}
	for _, b := range out.Topics[c.Topic] {
		if bounds[b.Partition] = b; b.Error != nil {
			return nil, b.Error
		}
	}
	return bounds, nil
}

// standing is how far the group has come in one partition.
type standing struct {
	first, end int64
	finished   spans.Set // empty if the group has never committed
}

func (c cluster) standings(ctx context.Context) (map[int]standing, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	bounds, err := c.bounds(ctx)
	if err != nil {
		return nil, err
	}
	all := map[int]standing{}
	var ids []int
	for id, b := range bounds {
		all[id], ids = standing{first: b.FirstOffset, end: b.LastOffset}, append(ids, id)
	}
	if c.Group == "" {
		return all, nil
	}
	out, err := c.client.OffsetFetch(ctx, &kafka.OffsetFetchRequest{GroupID: c.Group, Topics: map[string][]int{c.Topic: ids}})
	if err != nil {
		return nil, err
	}
	if out.Error != nil && !errors.Is(out.Error, kafka.GroupIdNotFound) {
		return nil, out.Error
	}
	for _, p := range out.Topics[c.Topic] {
		if p.Error != nil {
			return nil, p.Error
		}
		s := all[p.Partition]
		s.finished = decodeCommit(p.CommittedOffset, p.Metadata)
		all[p.Partition] = s
	}
	return all, nil
}

// Backlog counts the offsets that the group has yet to finish, or all of them if there is no Group.
func (c Config) Backlog(ctx context.Context) (int64, error) {
	cluster := connect(c)
	defer cluster.transport.CloseIdleConnections()
	return cluster.backlog(ctx)
}

func (c cluster) backlog(ctx context.Context) (total int64, err error) {
	all, err := c.standings(ctx)
	for _, s := range all {
		total += s.end - s.first
		for _, span := range s.finished {
			total -= max(0, min(span[1], s.end)-max(span[0], s.first))
		}
	}
	return total, c.failure(err)
}

// retention returns the topic's retention.ms, or 0 if there is none or the broker will not say.
func (c cluster) retention(ctx context.Context) time.Duration {
	out, err := c.client.DescribeConfigs(ctx, &kafka.DescribeConfigsRequest{Resources: []kafka.DescribeConfigRequestResource{
		{ResourceType: kafka.ResourceTypeTopic, ResourceName: c.Topic, ConfigNames: []string{"retention.ms"}},
	}})
	if err != nil || len(out.Resources) == 0 || len(out.Resources[0].ConfigEntries) == 0 {
		return 0
	}
	retention, _ := time.ParseDuration(out.Resources[0].ConfigEntries[0].ConfigValue + "ms")
	return max(0, retention)
}
