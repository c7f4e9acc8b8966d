package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/segmentio/kafka-go"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/kafkaqueue"
	"github.com/paceline-go/paceline/queue/memqueue"
	"github.com/paceline-go/paceline/queue/sqsqueue"
	"github.com/paceline-go/paceline/throttle/redisstore"
)

func events() {
	comparisonHeader()
	fromKafka()
	fromSQS()
	fromFile(0)
	fromFile(time.Millisecond)
}

// numbered returns events of about 100 bytes, each of which starts with its number.
func numbered(count int) []*queue.Message {
	messages := make([]*queue.Message, count)
	for i := range messages {
		messages[i] = &queue.Message{Body: fmt.Appendf(nil, `{"id":%d,"text":%q}`, i, strings.Repeat("x", 80))}
	}
	return messages
}

// drain has consume run until it has handled each of count events once, and returns the events a second.
func drain(count int, consume func(ctx context.Context, handle func(body []byte))) float64 {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	seen := make([]atomic.Bool, count)
	var handled atomic.Int64
	var first, last time.Time
	consume(ctx, func(body []byte) {
		id, _, _ := strings.Cut(string(body[len(`{"id":`):20]), ",")
		if seen[must(strconv.Atoi(id))].Swap(true) {
			log.Fatal("an event was handled twice")
		}
		switch handled.Add(1) {
		case 1:
			first = time.Now()
		case int64(count):
			last = time.Now()
			stop()
		}
	})
	return float64(count) / last.Sub(first).Seconds()
}

func consumeWithPaceline(ctx context.Context, source queue.Source, handle func([]byte)) {
	client := connect(0)
	defer client.Close()
	check(must(consumer.New(consumer.Config{
		Source: source, Bucket: shaped(redisstore.New(client), outOfReach(false)), DeadLetters: memqueue.New(memqueue.Config{}),
		Handler: func(_ context.Context, m *queue.Message) error {
			handle(m.Body)
			return nil
		},
	})).Run(ctx))
}

func drainTopic(t topic, group string) float64 {
	return drain(t.Count, func(ctx context.Context, handle func([]byte)) {
		consumeWithPaceline(ctx, kafkaqueue.NewSource(t.forGroup(group)), handle)
	})
}

func fromKafka() {
	t := newTopic(200_000)
	defer t.remove()
	pool := func(size int) contender {
		return contender{fmt.Sprintf("Reader, %d goroutines, redis_rate pipelined", size), func() []float64 {
			return []float64{drain(t.Count, func(ctx context.Context, handle func([]byte)) {
				readWithPool(ctx, t.forGroup(uniqueName()), size, handle)
			})}
		}}
	}
	contenders := []contender{{"paceline", func() []float64 { return []float64{drainTopic(t, uniqueName())} }}, pool(64), pool(512)}
	compare("Events/s, Kafka to a handler", "2x", contenders, race(contenders), 0, slices.Max)
}

// readWithPool commits each event as it finishes, which is quicker than paceline's way and can skip unfinished ones.
func readWithPool(ctx context.Context, topic kafkaqueue.Config, size int, handle func([]byte)) {
	client := connect(0)
	defer client.Close()
	decide := newLimiter("redis_rate, pipelined", client, outOfReach(false))
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: topic.Brokers, Topic: topic.Topic, GroupID: topic.Group,
		QueueCapacity: 10_000, CommitInterval: 100 * time.Millisecond, MaxWait: 100 * time.Millisecond,
	})
	defer reader.Close()
	work := make(chan kafka.Message, size)
	var pool sync.WaitGroup
	for range size {
		pool.Go(func() {
			for m := range work {
				await(decide)
				handle(m.Value)
				_ = reader.CommitMessages(ctx, m) // it fails once the run is over
			}
		})
	}
	for m, err := reader.FetchMessage(ctx); err == nil; m, err = reader.FetchMessage(ctx) {
		work <- m
	}
	close(work)
	pool.Wait()
}

// counting counts the requests of an AWS client.
type counting struct {
	http.Client
	requests atomic.Int64
}

func (c *counting) Do(r *http.Request) (*http.Response, error) {
	c.requests.Add(1)
	return c.Client.Do(r)
}

func fromSQS() {
	const count = 20_000
	wire := &counting{Client: http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 128}}}
	client := sqs.New(sqs.Options{BaseEndpoint: aws.String(server("SQS")), Region: "us-east-1", Credentials: aws.AnonymousCredentials{}, HTTPClient: wire})
	on := func(name string, consume func(context.Context, sqsqueue.Config, func([]byte))) contender {
		return contender{name, func() []float64 {
			q := sqsqueue.Config{Client: client, Queue: *must(client.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: aws.String(uniqueName())})).QueueUrl}
			defer func() { must(client.DeleteQueue(ctx, &sqs.DeleteQueueInput{QueueUrl: &q.Queue})) }()
			check(sqsqueue.NewSink(q).Send(ctx, numbered(count)...))
			wire.requests.Store(0)
			rate := drain(count, func(ctx context.Context, handle func([]byte)) { consume(ctx, q, handle) })
			return []float64{rate, float64(wire.requests.Load()) / count}
		}}
	}
	contenders := []contender{
		on("paceline", func(ctx context.Context, q sqsqueue.Config, handle func([]byte)) {
			consumeWithPaceline(ctx, sqsqueue.NewSource(q), handle)
		}),
		on("16 batch loops, redis_rate pipelined", receiveInLoops),
	}
	r := race(contenders)
	compare("Events/s, SQS to a handler", "1x", contenders, r, 0, slices.Max)
	compare("SQS requests per event", "0.21 requests", contenders, r, 1, slices.Min)
}

func receiveInLoops(running context.Context, q sqsqueue.Config, handle func([]byte)) {
	client := connect(0)
	defer client.Close()
	decide := newLimiter("redis_rate, pipelined", client, outOfReach(false))
	var loops sync.WaitGroup
	for range 16 {
		loops.Go(func() {
			for running.Err() == nil {
				out := must(q.Client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
					QueueUrl: &q.Queue, MaxNumberOfMessages: 10, WaitTimeSeconds: 1, MessageAttributeNames: []string{"All"}, // for the idempotency key
				}))
				var done []types.DeleteMessageBatchRequestEntry
				var batch sync.WaitGroup
				for _, m := range out.Messages {
					done = append(done, types.DeleteMessageBatchRequestEntry{Id: m.MessageId, ReceiptHandle: m.ReceiptHandle})
					batch.Go(func() {
						await(decide)
						handle([]byte(*m.Body))
					})
				}
				if batch.Wait(); len(done) > 0 {
					must(q.Client.DeleteMessageBatch(ctx, &sqs.DeleteMessageBatchInput{QueueUrl: &q.Queue, Entries: done}))
				}
			}
		})
	}
	loops.Wait()
}
