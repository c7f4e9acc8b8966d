package main

import (
	"log"
	"slices"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/paceline-go/paceline/queue/kafkaqueue"
)

const partitions = 4

// topic holds numbered events on the real broker.
type topic struct {
	Brokers []string
	Name    string
	Count   int
}

func newTopic(count int) topic {
	t := topic{strings.Split(server("KAFKA"), ","), uniqueName(), count}
	config := kafka.TopicConfig{Topic: t.Name, NumPartitions: partitions, ReplicationFactor: -1}
	check(must(t.admin().CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{config}})).Errors[t.Name])
	time.Sleep(time.Second) // its partitions get their leaders
	sink := kafkaqueue.NewSink(t.forGroup(""))
	for messages := range slices.Chunk(numbered(count), 10_000) {
		check(sink.Send(ctx, messages...))
	}
	check(sink.Close())
	return t
}

func (t topic) admin() *kafka.Client { return &kafka.Client{Addr: kafka.TCP(t.Brokers...)} }

func (t topic) forGroup(group string) kafkaqueue.Config {
	return kafkaqueue.Config{Brokers: t.Brokers, Topic: t.Name, Group: group}
}

// checkCommitted checks that a group has committed every event.
func (t topic) checkCommitted(group string) {
	reply := must(t.admin().OffsetFetch(ctx, &kafka.OffsetFetchRequest{GroupID: group}))
	check(reply.Error)
	var committed int64
	for _, partition := range reply.Topics[t.Name] {
		committed += max(0, partition.CommittedOffset)
	}
	if committed != int64(t.Count) {
		log.Fatalf("a group committed %d events of %d", committed, t.Count)
	}
}

func (t topic) remove() {
	check(must(t.admin().DeleteTopics(ctx, &kafka.DeleteTopicsRequest{Topics: []string{t.Name}})).Errors[t.Name])
}
