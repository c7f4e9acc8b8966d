package sqsqueue

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/paceline-go/paceline/queue"
)

const awsQueue = "https://sqs.eu-west-1.amazonaws.com/1/q"

// lagging is a queue whose counts are as old as lag, and whose polls are falsely empty until blindUntil.
type lagging struct {
	strict
	lag        time.Duration
	blindUntil time.Time
	messages   []*laggingMessage
}

type laggingMessage struct {
	sent, visible, deleted time.Time
	receives               int
}

// add sends a message that can be received after hidden. Both times count from now.
func (q *lagging) add(sent, hidden time.Duration) {
	q.messages = append(q.messages, &laggingMessage{sent: time.Now().Add(sent), visible: time.Now().Add(max(sent, hidden))})
}

func (q *lagging) GetQueueAttributes(context.Context, *sqs.GetQueueAttributesInput, ...func(*sqs.Options)) (*sqs.GetQueueAttributesOutput, error) {
	then, visible, hidden := time.Now().Add(-q.lag), 0, 0
	for _, m := range q.messages {
		switch {
		case m.sent.After(then), !m.deleted.IsZero() && !m.deleted.After(then):
		case m.visible.After(then):
			hidden++
		default:
			visible++
		}
	}
	return &sqs.GetQueueAttributesOutput{Attributes: map[string]string{
		"VisibilityTimeout": "30", "ApproximateNumberOfMessages": fmt.Sprint(visible), "ApproximateNumberOfMessagesNotVisible": fmt.Sprint(hidden),
	}}, nil
}

func (q *lagging) ReceiveMessage(_ context.Context, in *sqs.ReceiveMessageInput, _ ...func(*sqs.Options)) (*sqs.ReceiveMessageOutput, error) {
	now := time.Now()
	for i, m := range q.messages {
		if m.deleted.IsZero() && !m.visible.After(now) && !q.blindUntil.After(now) {
			m.visible, m.receives = now.Add(time.Duration(in.VisibilityTimeout)*time.Second), m.receives+1
			received := delivery(fmt.Sprint(i), fmt.Sprint(i))
			received.Attributes = map[string]string{"SentTimestamp": fmt.Sprint(m.sent.UnixMilli())}
			return &sqs.ReceiveMessageOutput{Messages: []types.Message{received}}, nil
		}
	}
	time.Sleep(time.Duration(in.WaitTimeSeconds) * time.Second)
	return &sqs.ReceiveMessageOutput{}, nil
}

func (q *lagging) DeleteMessageBatch(_ context.Context, in *sqs.DeleteMessageBatchInput, _ ...func(*sqs.Options)) (*sqs.DeleteMessageBatchOutput, error) {
	for i, m := range q.messages {
		for _, e := range in.Entries {
			if *e.ReceiptHandle == fmt.Sprint(i) {
				m.deleted = time.Now()
			}
		}
	}
	return &sqs.DeleteMessageBatchOutput{}, nil
}

func (q *lagging) open(t *testing.T, url string, until queue.Until) *Source {
	t.Helper()
	source := NewSource(Config{Client: q, Queue: url})
	_, err := source.Open(t.Context(), queue.Options{Until: until, MinLease: 30 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	return source
}

// readAll fetches until an error, or for ten minutes. It acknowledges what it gets unless keep is set.
func readAll(t *testing.T, source *Source, keep bool) (count int, took time.Duration, err error) {
	began := time.Now()
	for err == nil && time.Since(began) < 10*time.Minute {
		var messages []*queue.Message
		messages, err = source.Fetch(t.Context(), 10, 1<<20)
		count += len(messages)
		if !keep {
			err = errors.Join(err, source.Ack(t.Context(), messages))
		}
	}
	return count, time.Since(began), err
}

func TestASourceDoesNotEndWhileMessagesRemain(t *testing.T) {
	for name, c := range map[string]struct{ sent, hidden, blind time.Duration }{
		"not yet counted, and polls are falsely empty": {blind: 90 * time.Second},
		"not yet counted, and hidden":                  {hidden: 90 * time.Second},
		"counted, and polls are falsely empty":         {sent: -time.Hour, blind: 90 * time.Second},
		"counted, and hidden":                          {sent: -time.Hour, hidden: 90 * time.Second},
	} {
		for mode, until := range map[string]queue.Until{"drain": queue.Drained, "redrive": queue.CaughtUp} {
			t.Run(mode+"/"+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					q := &lagging{lag: time.Minute, blindUntil: time.Now().Add(c.blind)}
					q.add(c.sent, c.hidden)
					count, took, err := readAll(t, q.open(t, awsQueue, until), false)
					if count != 1 || !errors.Is(err, io.EOF) || took > 215*time.Second {
						t.Errorf("got %d of 1 messages, then %v after %v", count, err, took)
					}
				})
			})
		}
	}
}

func TestOnlyAnEmulatorsCountsAreTrustedAtOnce(t *testing.T) {
	for url, want := range map[string]time.Duration{
		"http://127.0.0.1:9324/1/q": 2 * time.Second, "http://[::1]/1/q": 2 * time.Second, "http://elasticmq:9324/1/q": 2 * time.Second,
		"http://sqs.us-east-1.localhost:4566/1/q": 2 * time.Second, "http://sqs.us-east-1.localhost.localstack.cloud/1/q": 2 * time.Second,
		awsQueue: 62 * time.Second, "https://sqs.example.com/1/q": 62 * time.Second, "q": 62 * time.Second,
	} {
		synctest.Test(t, func(t *testing.T) {
			_, took, err := readAll(t, new(lagging).open(t, url, queue.Drained), false)
			if took != want || !errors.Is(err, io.EOF) {
				t.Errorf("%s gave %v after %v, want its end after %v", url, err, took, want)
			}
		})
	}
}

func TestADrainDoesNotEndWhileItHoldsAMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &lagging{lag: time.Hour}
		q.add(0, 0)
		_, took, err := readAll(t, q.open(t, awsQueue, queue.Drained), true)
		if err != nil {
			t.Errorf("got %v after %v", err, took)
		}
	})
}

func TestAPauseIsNoEvidenceOfAnEmptyQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := new(lagging).open(t, awsQueue, queue.Drained)
		_, _ = source.Fetch(t.Context(), 10, 1<<20)
		time.Sleep(time.Hour)
		_, took, err := readAll(t, source, false)
		if took < time.Minute || !errors.Is(err, io.EOF) {
			t.Errorf("got %v after %v", err, took)
		}
	})
}

func TestCatchingUpEndsThoughNewMessagesKeepComing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &lagging{lag: time.Minute}
		q.add(-time.Hour, 0)
		for n := range 200 {
			q.add(time.Duration(n+1)*5*time.Second, 0)
		}
		count, took, err := readAll(t, q.open(t, awsQueue, queue.CaughtUp), true)
		if count != 1 || !errors.Is(err, io.EOF) || took > 65*time.Second || q.messages[0].receives != 1 {
			t.Errorf("got %d messages, then %v after %v; the first was received %d times", count, err, took, q.messages[0].receives)
		}
	})
}

func TestCatchingUpReportsMessagesThatStayOutOfReach(t *testing.T) {
	for url, want := range map[string]string{awsQueue: "about 1 more", awsQueue + ".fifo": io.EOF.Error()} {
		synctest.Test(t, func(t *testing.T) {
			q := &lagging{lag: time.Minute}
			q.add(-time.Hour, 0)
			q.add(-time.Hour, time.Hour) // on a FIFO queue, it may be waiting behind the first
			_, took, err := readAll(t, q.open(t, url, queue.CaughtUp), true)
			if !strings.Contains(fmt.Sprint(err), want) || took != 130*time.Second {
				t.Errorf("%s gave %v after %v, want %q", url, err, took, want)
			}
		})
	}
}
