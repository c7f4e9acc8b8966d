package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/memqueue"
	"github.com/paceline-go/paceline/throttle"
)

func Example() {
	ctx := context.Background()
	events := memqueue.New(memqueue.Config{})
	if err := events.Send(ctx, &queue.Message{Body: []byte("ada@example.com")}, &queue.Message{}); err != nil {
		log.Fatal(err)
	}
	bucket, err := throttle.NewBucket(throttle.Config{
		Name:   "mail",
		Store:  throttle.NewMemoryStore(),
		Limits: []throttle.Limit{throttle.Rate(100, time.Second)},
	})
	if err != nil {
		log.Fatal(err)
	}
	c, err := consumer.New(consumer.Config{
		Source: events.Source(),
		Bucket: bucket,
		Until:  queue.Drained,
		Handler: func(_ context.Context, m *queue.Message) error {
			if len(m.Body) == 0 {
				return consumer.Permanent(errors.New("no address"))
			}
			fmt.Printf("mail to %s\n", m.Body)
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := c.Run(ctx); err != nil {
		log.Fatal(err)
	}
	status := c.Status()
	fmt.Println(status.Done, "done,", status.Dead, "dead")
	// Output:
	// mail to ada@example.com
	// 1 done, 1 dead
}
