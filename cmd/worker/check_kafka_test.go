package main

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
)

// newTopicRig reads a topic, and has a topic for dead letters that does not exist.
func newTopicRig(t *testing.T) (r *rig, brokers []string, topic string) {
	r, brokers = newRig(t, "file"), kafkatest.Brokers(t)
	topic = kafkatest.Topic(t, brokers)
	r.from = fmt.Sprintf("{kafka: {brokers: %q, topic: %s, group: %s}}", brokers[:1], topic, r.name)
	r.dead = fmt.Sprintf("{kafka: {brokers: %q, topic: %s-dead}}", brokers[:1], topic)
	r.configure("limits: [rate: 200/s]", "")
	return r, brokers, topic
}

func TestCheckOnlyWarnsOfAKafkaSinkThatABrokerMayCreate(t *testing.T) {
	r, _, _ := newTopicRig(t)
	r.Run("check -c c.yaml --connect", 0, "if the broker creates topics")
}

func TestCheckRefusesAKafkaGroupThatRunRefuses(t *testing.T) {
	r, brokers, topic := newTopicRig(t)
	r.send(`{"id":1}` + "\n")
	r.Run("run -c c.yaml --drain", 0)
	if _, err := (&kmsg.DeleteGroupsRequest{Groups: []string{r.name}}).RequestWith(t.Context(), kafkatest.Client(t, brokers)); err != nil {
		t.Fatal(err)
	}
	refusal := fmt.Sprintf("the group %s has read the topic before, and its offsets are gone", r.name)
	r.Run("run -c c.yaml --drain", 1, refusal)
	r.Run("check -c c.yaml --connect", 1, refusal, "FAILED  Kafka topic "+topic+" at ")
}
