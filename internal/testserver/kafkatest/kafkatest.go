// Package kafkatest gives a test Kafka: the brokers at PACELINE_TEST_KAFKA, or franz-go's kfake in the process.
package kafkatest

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/paceline-go/paceline/internal/testserver"
)

// Fake starts a broker that lasts as long as the test.
func Fake(t testing.TB, options ...kfake.Opt) *kfake.Cluster {
	t.Helper()
	cluster, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1)}, options...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	return cluster
}

// Brokers returns the real brokers in the environment, which may be shared, or else those of a Fake.
func Brokers(t testing.TB) []string {
	t.Helper()
	if addresses := testserver.Address(t, "KAFKA"); addresses != "" {
		return strings.Split(addresses, ",")
	}
	return Fake(t, kfake.NumBrokers(3)).ListenAddrs()
}

// Client returns a client that lasts as long as the test.
func Client(t testing.TB, brokers []string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(brokers...), kgo.MetadataMinAge(50*time.Millisecond))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// Topic makes a topic of four partitions and returns its name.
func Topic(t testing.TB, brokers []string) string {
	t.Helper()
	return TopicOf(t, brokers, 4, nil)
}

// TopicOf makes a topic with so many partitions and some settings, and returns its name.
func TopicOf(t testing.TB, brokers []string, partitions int32, settings map[string]string) string {
	t.Helper()
	topic := kmsg.CreateTopicsRequestTopic{Topic: testserver.Name(), NumPartitions: partitions, ReplicationFactor: -1}
	for name, value := range settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	reply, err := request.RequestWith(t.Context(), Client(t, brokers))
	if err == nil {
		err = kerr.ErrorForCode(reply.Topics[0].ErrorCode)
	}
	if err != nil {
		t.Fatal(err)
	}
	return topic.Topic
}
