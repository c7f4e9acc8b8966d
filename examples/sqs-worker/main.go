// Command sqs-worker is an ordinary SQS worker with one addition: it takes a token before each call.
//
//	QUEUE_URL=https://sqs... REDIS_ADDR=127.0.0.1:6379 go run ./examples/sqs-worker
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/redis/go-redis/v9"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/redisstore"
)

const (
	visibility  = 30 * time.Second
	callTimeout = 10 * time.Second
	slack       = 2 * time.Second // to delete the message in
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	settings, awsErr := config.LoadDefaultConfig(ctx)
	bucket, err := throttle.NewBucket(throttle.Config{
		Name:   "crm",
		Store:  redisstore.New(redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR"), ContextTimeoutEnabled: true})),
		Limits: []throttle.Limit{throttle.Rate(5, time.Second)},
	})
	client := sqs.NewFromConfig(settings)
	for err = errors.Join(awsErr, err); err == nil; {
		err = work(ctx, client, os.Getenv("QUEUE_URL"), bucket, func(_ context.Context, body string) error {
			_, err := fmt.Println("calling the API with", body)
			return err
		})
	}
	log.Print(err)
}

// work receives and handles one batch.
func work(ctx context.Context, client *sqs.Client, url string, bucket *throttle.Bucket, call func(context.Context, string) error) error {
	hiddenUntil := time.Now().Add(visibility)
	out, err := client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
		QueueUrl: &url, MaxNumberOfMessages: 10, WaitTimeSeconds: 2, VisibilityTimeout: int32(visibility.Seconds()),
	})
	if err != nil {
		return err
	}
	for _, m := range out.Messages {
		// Wait only while the call would still end before another worker can get the message.
		wait := time.Until(hiddenUntil) - callTimeout - slack
		if wait <= 0 {
			break
		}
		if err := bucket.AcquireToken(ctx, wait); errors.Is(err, throttle.ErrTimeout) {
			break // the rest of the batch comes back by itself
		} else if err != nil {
			return err
		}
		calling, cancel := context.WithTimeout(ctx, callTimeout)
		err := call(calling, *m.Body)
		if cancel(); err == nil {
			_, err = client.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: &url, ReceiptHandle: m.ReceiptHandle})
		}
		if err != nil {
			log.Print(err)
		}
	}
	return nil
}
