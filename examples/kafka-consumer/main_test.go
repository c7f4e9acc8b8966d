package main

import (
	"context"
	"errors"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/paceline-go/paceline/internal/testserver/redistest"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/kafkaqueue"
)

func Example() {
	store, storeErr := redistest.Fake()
	broker, brokerErr := kfake.NewCluster(kfake.SeedTopics(1, "contacts"))
	if err := errors.Join(storeErr, brokerErr); err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	defer broker.Close()
	_, _ = os.Setenv("REDIS_ADDR", store.Addr()), os.Setenv("KAFKA_BROKER", broker.ListenAddrs()[0])
	sink := kafkaqueue.NewSink(kafkaqueue.Config{Brokers: broker.ListenAddrs(), Topic: "contacts"})
	defer sink.Close()
	if sink.Send(context.Background(), &queue.Message{Body: []byte(`{"email":"ada@example.com"}`)}) == nil {
		main()
	}
	// Output: upsert ada@example.com with a key of 25 characters
}
