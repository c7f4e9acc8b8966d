// Command kafka-consumer drains the topic "contacts" through a handler of your own, and exits.
//
//	KAFKA_BROKER=127.0.0.1:9092 REDIS_ADDR=127.0.0.1:6379 go run ./examples/kafka-consumer
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/filequeue"
	"github.com/paceline-go/paceline/queue/kafkaqueue"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/redisstore"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	bucket, err := throttle.NewBucket(throttle.Config{
		Name:   "crm",
		Store:  redisstore.New(redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR"), ContextTimeoutEnabled: true})),
		Limits: []throttle.Limit{throttle.Rate(100, time.Second)},
	})
	if err != nil {
		return err
	}
	c, err := consumer.New(consumer.Config{
		Source:      kafkaqueue.NewSource(kafkaqueue.Config{Brokers: []string{os.Getenv("KAFKA_BROKER")}, Topic: "contacts", Group: "crm"}),
		Bucket:      bucket,
		DeadLetters: filequeue.NewSink(filequeue.SinkConfig{Path: "dead.jsonl"}),
		Until:       queue.Drained,
		Handler: func(ctx context.Context, m *queue.Message) error {
			var contact struct{ Email string }
			if err := json.Unmarshal(m.Body, &contact); err != nil {
				return consumer.Permanent(err) // a dead letter; any other error is retried
			}
			return upsert(ctx, contact.Email, m.Token)
		},
	})
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

// upsert stands for the call to the CRM, which takes the token as its idempotency key.
func upsert(_ context.Context, email, token string) error {
	_, err := fmt.Printf("upsert %s with a key of %d characters\n", email, len(token))
	return err
}
