package sqsqueue

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"go.uber.org/goleak"

	"github.com/paceline-go/paceline/internal/testserver/sqstest"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/queuetest"
)

func TestMain(m *testing.M) {
	// The SDK's client keeps its idle connections.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"), goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"))
}

func TestConformance(t *testing.T) {
	for name, fifo := range map[string]bool{"standard": false, "FIFO": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := sqstest.Connect(t, fifo)
			queuetest.Run(t, func(t *testing.T) queuetest.Queue {
				config := Config{Client: server.Client, Queue: server.Create(t, map[string]string{"VisibilityTimeout": "2"})}
				return queuetest.Queue{Sink: NewSink(config), Source: func() queue.Source { return NewSource(config) }}
			})
		})
	}
}

func TestTheRedrivePolicyNamesThePlaceForDeadLetters(t *testing.T) {
	server := sqstest.Connect(t, false)
	url, dead := server.CreateWithDeadLetters(t, 45, 3)
	info, err := NewSource(Config{Client: server.Client, Queue: url}).Open(t.Context(), queue.Options{MinLease: time.Second})
	if err != nil || info.Lease != 45*time.Second || info.MaxReceives != 3 || info.DeadLetters.(*Sink).config.Queue != dead {
		t.Errorf("got %+v, %v", info, err)
	}
	if _, err := NewSource(Config{Client: server.Client, Queue: url + "-missing"}).Open(t.Context(), queue.Options{}); !errors.Is(err, queue.ErrFatal) {
		t.Errorf("a missing queue gave %v", err)
	}
}

// strict gives the answers of SQS that emulators do not.
type strict struct {
	Client
	deliveries [][]types.Message
	received   time.Time
	refuse     map[string]types.BatchResultErrorEntry // by receipt handle or body
	deleted    []string
	sends      int
}

func delivery(id, handle string) types.Message {
	return types.Message{MessageId: &id, ReceiptHandle: &handle, Body: aws.String("{}")}
}

func (*strict) GetQueueAttributes(context.Context, *sqs.GetQueueAttributesInput, ...func(*sqs.Options)) (*sqs.GetQueueAttributesOutput, error) {
	return &sqs.GetQueueAttributesOutput{Attributes: map[string]string{"VisibilityTimeout": "3600"}}, nil
}

func (c *strict) ReceiveMessage(context.Context, *sqs.ReceiveMessageInput, ...func(*sqs.Options)) (*sqs.ReceiveMessageOutput, error) {
	out := &sqs.ReceiveMessageOutput{Messages: c.deliveries[0]}
	c.deliveries, c.received = c.deliveries[1:], time.Now()
	return out, nil
}

func (c *strict) fail(failed *[]types.BatchResultErrorEntry, id, key *string) bool {
	entry, refused := c.refuse[*key]
	if entry.Id = id; refused {
		*failed = append(*failed, entry)
	}
	return refused
}

func (c *strict) ChangeMessageVisibilityBatch(_ context.Context, in *sqs.ChangeMessageVisibilityBatchInput, _ ...func(*sqs.Options)) (*sqs.ChangeMessageVisibilityBatchOutput, error) {
	out := &sqs.ChangeMessageVisibilityBatchOutput{}
	for _, e := range in.Entries {
		if time.Since(c.received)+time.Duration(e.VisibilityTimeout)*time.Second > 12*time.Hour {
			return nil, errors.New("past the 12 hours")
		}
		c.fail(&out.Failed, e.Id, e.ReceiptHandle)
	}
	return out, nil
}

func (c *strict) DeleteMessageBatch(_ context.Context, in *sqs.DeleteMessageBatchInput, _ ...func(*sqs.Options)) (*sqs.DeleteMessageBatchOutput, error) {
	out := &sqs.DeleteMessageBatchOutput{}
	for _, e := range in.Entries {
		if !c.fail(&out.Failed, e.Id, e.ReceiptHandle) {
			c.deleted = append(c.deleted, *e.ReceiptHandle)
		}
	}
	return out, nil
}

func (c *strict) SendMessageBatch(_ context.Context, in *sqs.SendMessageBatchInput, _ ...func(*sqs.Options)) (*sqs.SendMessageBatchOutput, error) {
	out := &sqs.SendMessageBatchOutput{}
	for _, e := range in.Entries {
		c.fail(&out.Failed, e.Id, e.MessageBody)
	}
	c.sends++
	return out, nil
}

func fetched(t *testing.T, client *strict) (*Source, []*queue.Message) {
	t.Helper()
	source := NewSource(Config{Client: client, Queue: "q"})
	_, _ = source.Open(t.Context(), queue.Options{})
	messages, err := source.Fetch(t.Context(), 10, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	return source, messages
}

func TestABatchFailsInPart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, messages := fetched(t, &strict{
			deliveries: [][]types.Message{{delivery("1", "good"), delivery("2", "busy"), delivery("3", "stale")}},
			refuse:     map[string]types.BatchResultErrorEntry{"busy": {}, "stale": {SenderFault: true}},
		})
		time.Sleep(30 * time.Minute)
		extended, acked := queue.Each(source.Extend(t.Context(), messages), 3), queue.Each(source.Ack(t.Context(), messages), 3)
		for i, want := range []time.Duration{time.Hour, 30*time.Minute + poll, 0} {
			if left, _ := messages[i].Lease.Left(time.Now()); left != want || (extended[i] == nil) != (i == 0) || (acked[i] == nil) != (i == 0) {
				t.Errorf("message %d has %v left, want %v; Extend gave %v and Ack %v", i, left, want, extended[i], acked[i])
			}
		}
	})
}

func TestALeaseIsRevokedBeforeTheTwelveHourCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, messages := fetched(t, &strict{deliveries: [][]types.Message{{delivery("1", "h")}}})
		for halfHours := 1; halfHours < 24; halfHours++ {
			time.Sleep(30 * time.Minute)
			err := source.Extend(t.Context(), messages)
			if left, revoked := messages[0].Lease.Left(time.Now()); err != nil || left == 0 || revoked != (halfHours >= 22) {
				t.Fatalf("after %d half hours: %v left, revoked %t, %v", halfHours, left, revoked, err)
			}
		}
	})
}

func TestAHeldMessageThatComesAgainIsNotStartedTwice(t *testing.T) {
	client := &strict{deliveries: [][]types.Message{{delivery("1", "old")}, {delivery("1", "new")}}}
	source, messages := fetched(t, client)
	again, _ := source.Fetch(t.Context(), 10, 1<<20)
	if err := source.Ack(t.Context(), messages); err != nil || len(again) > 0 || fmt.Sprint(client.deleted) != "[new]" {
		t.Errorf("fetched %d again and deleted %v: %v", len(again), client.deleted, err)
	}
}

func TestFIFOSendsNothingPastAFailure(t *testing.T) {
	client := &strict{refuse: map[string]types.BatchResultErrorEntry{"9": {Message: aws.String("Message must be shorter than 1024 bytes")}}}
	var messages []*queue.Message
	for n := range 12 {
		messages = append(messages, &queue.Message{Body: fmt.Append(nil, n)})
	}
	each := queue.Each(NewSink(Config{Client: client, Queue: "q.fifo"}).Send(t.Context(), messages...), 12)
	if client.sends != 1 || len(each.Unwrap()) != 3 || !errors.Is(each[9], queue.ErrTooLarge) {
		t.Errorf("%d calls gave %v", client.sends, each)
	}
}

func TestSNSEnvelopes(t *testing.T) {
	const body = `{"Type":"Notification","TopicArn":"arn:aws:sns:eu-west-1:1:t","Message":"{\"id\":1}",
		"MessageAttributes":{"idempotency-key":{"Type":"String","Value":"k"},"raw":{"Type":"Binary","Value":"/w=="}}}`
	m := Config{}.decode(&types.Message{Body: aws.String(body)})
	if got := fmt.Sprintf("%s %q", m.Body, m.Attributes); got != `{"id":1} [{"idempotency-key" "k" ""} {"raw" "\xff" ""}]` {
		t.Errorf("got %s", got)
	}
	for config, body := range map[Config]string{{KeepSNSEnvelope: true}: body, {}: strings.Replace(body, "Notification", "Order", 1)} {
		if m := config.decode(&types.Message{Body: &body}); string(m.Body) != body {
			t.Errorf("got %s, want the body as it was", m.Body)
		}
	}
}

// This is not in the conformance suite because fauxqs, unlike SQS, refuses such characters.
func TestEmojiGoAsTheyAre(t *testing.T) {
	if entry, _, err := encode(&queue.Message{Body: []byte(`"🙂"`)}, false); err != nil || *entry.MessageBody != `"🙂"` {
		t.Errorf("got %s, %v", *entry.MessageBody, err)
	}
}
