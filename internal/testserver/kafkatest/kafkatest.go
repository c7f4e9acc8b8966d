// Package kafkatest gives a test Kafka: franz-go's kfake in the process, or the brokers at PACELINE_TEST_KAFKA.
package kafkatest

import (
	"errors"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kfake"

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

// Outside returns the brokers in the environment, and skips the test if there are none.
func Outside(t testing.TB) []string {
	t.Helper()
	return strings.Split(testserver.Need(t, "KAFKA"), ",")
}

// Topic makes a topic of four partitions and returns its name.
func Topic(t testing.TB, brokers []string) string {
	t.Helper()
	name, transport := testserver.Name(), &kafka.Transport{}
	defer transport.CloseIdleConnections()
	client := &kafka.Client{Addr: kafka.TCP(brokers...), Transport: transport}
	out, err := client.CreateTopics(t.Context(), &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{{Topic: name, NumPartitions: 4, ReplicationFactor: -1}}})
	if err == nil && out.Errors[name] == nil {
		return name
	}
	// librdkafka's mock cannot create topics, but makes one when it is first asked for.
	conn, dialErr := kafka.Dial("tcp", brokers[0])
	if dialErr != nil {
		t.Fatal(errors.Join(err, dialErr))
	}
	defer conn.Close()
	if _, readErr := conn.ReadPartitions(name); readErr != nil {
		t.Fatal(errors.Join(err, readErr))
	}
	return name
}
