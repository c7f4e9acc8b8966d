package sqsqueue

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/paceline-go/paceline/queue"
)

// crowded is a lagging queue that fills its replies, the oldest messages first, and takes its time over each.
type crowded struct {
	lagging
	reply time.Duration
}

func (q *crowded) ReceiveMessage(_ context.Context, in *sqs.ReceiveMessageInput, _ ...func(*sqs.Options)) (*sqs.ReceiveMessageOutput, error) {
	var messages []types.Message
	now := time.Now()
	for i, m := range q.messages {
		if m.visible.After(now) {
			continue
		}
		m.visible, m.receives = now.Add(time.Duration(in.VisibilityTimeout)*time.Second), m.receives+1
		received := delivery(fmt.Sprint(i), fmt.Sprint(i))
		received.Attributes = map[string]string{"SentTimestamp": fmt.Sprint(m.sent.UnixMilli())}
		if messages = append(messages, received); len(messages) == batchSize {
			time.Sleep(q.reply)
			return &sqs.ReceiveMessageOutput{Messages: messages}, nil
		}
	}
	time.Sleep(time.Duration(in.WaitTimeSeconds) * time.Second)
	return &sqs.ReceiveMessageOutput{Messages: messages}, nil
}

func TestCatchingUpEndsThoughWhatItHoldsComesAgain(t *testing.T) {
	for name, c := range map[string]struct {
		url   string
		count int
		reply time.Duration
	}{
		"just over a lease": {awsQueue, 10_000, 100 * time.Millisecond},
		"several leases":    {awsQueue, 3000, 900 * time.Millisecond},
		"an emulator":       {"http://127.0.0.1/1/q", 1000, 500 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := &crowded{reply: c.reply}
				for range c.count {
					q.add(-time.Hour, -time.Hour)
				}
				source := NewSource(Config{Client: q, Queue: c.url})
				if _, err := source.Open(t.Context(), queue.Options{Until: queue.CaughtUp, MinLease: 30 * time.Second}); err != nil {
					t.Fatal(err)
				}
				count, took, err := readAll(t, source, true)
				most := 0
				for _, m := range q.messages {
					most = max(most, m.receives)
				}
				if count != c.count || !errors.Is(err, io.EOF) || most > 3 {
					t.Errorf("got %d of %d messages, then %v after %v; one was received %d times", count, c.count, err, took, most)
				}
			})
		})
	}
}
