package sqsqueue

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"
	"github.com/google/go-cmp/cmp"

	"github.com/paceline-go/paceline/queue"
)

// sendRecorder keeps what is sent. Each call takes latency, and fails with err.
type sendRecorder struct {
	strict
	latency time.Duration
	err     error

	mu      sync.Mutex
	entries []types.SendMessageBatchRequestEntry
}

func (c *sendRecorder) SendMessageBatch(ctx context.Context, in *sqs.SendMessageBatchInput, _ ...func(*sqs.Options)) (*sqs.SendMessageBatchOutput, error) {
	time.Sleep(c.latency)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = append(c.entries, in.Entries...)
	out, _ := c.strict.SendMessageBatch(ctx, in)
	return out, c.err
}

func postpone(t *testing.T, client Client, copies ...*queue.Message) error {
	return NewSource(Config{Client: client, Queue: "q"}).Postpone(t.Context(), copies, make([]time.Duration, len(copies)))
}

func TestOnlyAStandardQueueThatIsReadOnPostpones(t *testing.T) {
	for _, c := range []struct {
		queue string
		until queue.Until
		want  time.Duration
	}{{"q", queue.Stopped, 15 * time.Minute}, {"q", queue.Drained, 15 * time.Minute}, {"q", queue.CaughtUp, 0}, {"q.fifo", queue.Stopped, 0}} {
		source := NewSource(Config{Client: &strict{}, Queue: c.queue})
		info, _ := source.Open(t.Context(), queue.Options{Until: c.until})
		err := source.Postpone(t.Context(), []*queue.Message{{}}, []time.Duration{0})
		if info.MaxDelay != c.want || (err == nil) != (c.want > 0) {
			t.Errorf("%+v: MaxDelay is %v, and Postpone gave %v", c, info.MaxDelay, err)
		}
	}
}

func TestALeaseLastsForLongestHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, messages := fetched(t, &strict{deliveries: [][]types.Message{{delivery("1", "h")}}})
		info, _ := source.Open(t.Context(), queue.Options{})
		for _, step := range append(slices.Repeat([]time.Duration{info.LongestHold / 20}, 20), time.Second) {
			time.Sleep(step)
			_ = source.Extend(t.Context(), messages)
			if _, revoked := messages[0].Lease.Left(time.Now()); revoked != (step == time.Second) {
				t.Fatalf("with a LongestHold of %v, revoked is %t after a step of %v", info.LongestHold, revoked, step)
			}
		}
	})
}

func TestADelayIsRoundedUpAndNeverLeftToTheQueue(t *testing.T) {
	for delay, want := range map[time.Duration]int32{0: 1, 1500 * time.Millisecond: 2, 15 * time.Minute: 900} {
		client := &sendRecorder{}
		err := NewSource(Config{Client: client, Queue: "q"}).Postpone(t.Context(), []*queue.Message{{Key: []byte("acme")}}, []time.Duration{delay})
		if e := client.entries[0]; err != nil || e.DelaySeconds != want || aws.ToString(e.MessageGroupId) != "acme" {
			t.Errorf("%v went as %d s in the group %q: %v", delay, e.DelaySeconds, aws.ToString(e.MessageGroupId), err)
		}
	}
}

func TestAThousandCopiesGoInTensSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, began := &sendRecorder{latency: time.Second}, time.Now()
		err := postpone(t, client, slices.Repeat([]*queue.Message{{Body: []byte("{}")}}, 1000)...)
		if err != nil || client.sends != 100 || time.Since(began) > 10*client.latency {
			t.Errorf("%d requests took %v: %v", client.sends, time.Since(began), err)
		}
	})
}

func TestACopyReadsBackWholeOrIsTooLarge(t *testing.T) {
	trail := &queue.Trail{Pipeline: "p", Token: "kept"}
	for name, m := range map[string]*queue.Message{
		"at the size limit":      {Body: bytes.Repeat([]byte("x"), maxMessageSize), Trail: trail},
		"an inner notification":  {Body: []byte(`{"Type":"Notification","TopicArn":"arn:x","Message":"inner"}`), Trail: trail},
		"text that only SNS has": {Body: []byte("{}"), Attributes: []queue.Attribute{{Name: "a", Value: []byte("\x01"), Type: "String"}}, Trail: trail},
	} {
		client := &sendRecorder{}
		if err := postpone(t, client, m); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		e := client.entries[0]
		got := Config{}.decode(&types.Message{Body: e.MessageBody, MessageAttributes: e.MessageAttributes})
		if !bytes.Equal(got.Body, m.Body) || !cmp.Equal(got.Attributes, m.Attributes) || !cmp.Equal(got.Trail, trail) {
			t.Errorf("%s: read back %.80q with %v and %v", name, got.Body, got.Attributes, got.Trail)
		}
		if a := e.MessageAttributes["a"]; a.StringValue != nil {
			t.Errorf("%s: SQS would refuse the attribute %q", name, *a.StringValue)
		}
	}
	noise := make([]byte, maxMessageSize)
	_, _ = rand.Read(noise)
	each := queue.Each(postpone(t, &sendRecorder{}, &queue.Message{Body: noise, Trail: trail}, &queue.Message{Trail: trail}), 2)
	if !errors.Is(each[0], queue.ErrTooLarge) || each[1] != nil {
		t.Errorf("got %v and %v, want only the first too large", each[0], each[1])
	}
}

func TestADeniedSendNamesThePermission(t *testing.T) {
	for code, want := range map[string]string{
		"AccessDenied": "sqs:SendMessage", "AccessDeniedException": "sqs:SendMessage",
		"KMS.AccessDeniedException": "kms:GenerateDataKey", "KmsAccessDenied": "kms:GenerateDataKey", "KmsThrottled": "",
	} {
		for _, client := range []*sendRecorder{
			{err: &smithy.GenericAPIError{Code: code}},
			{strict: strict{refuse: map[string]types.BatchResultErrorEntry{"{}": {Code: &code}}}},
		} {
			err := postpone(t, client, &queue.Message{Body: []byte("{}")})
			if err == nil || errors.Is(err, queue.ErrDenied) != (want != "") || !strings.Contains(err.Error(), want) {
				t.Errorf("%s gave %v, want a denial only if it names %q", code, err, want)
			}
		}
	}
}
