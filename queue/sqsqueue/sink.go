package sqsqueue

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"

	"github.com/paceline-go/paceline/queue"
)

// batchBytes is where a batch is cut. A larger message goes alone.
const batchBytes = 256 << 10

// Sink is a queue.Sink on one queue.
type Sink struct{ config Config }

// NewSink returns a Sink. It does not connect.
func NewSink(config Config) *Sink { return &Sink{config} }

// Send implements queue.Sink. A message's Key is its group. On a FIFO queue those with none share one.
func (s *Sink) Send(ctx context.Context, messages ...*queue.Message) error {
	return s.send(ctx, messages, make([]int32, len(messages)))
}

// send gives each message its delay, or the queue's own where that is 0.
func (s *Sink) send(ctx context.Context, messages []*queue.Message, delaySeconds []int32) error {
	c := s.config
	entries, outcomes := make([]types.SendMessageBatchRequestEntry, len(messages)), make(queue.Errors, len(messages))
	var batches [][]int
	filled := 0
	for i, m := range messages {
		var size int
		if entries[i], size, outcomes[i] = encode(queue.Stamp(m, c.IDs), c.fifo()); outcomes[i] != nil {
			continue
		}
		if len(batches) == 0 || len(batches[len(batches)-1]) == batchSize || filled+size > batchBytes {
			batches, filled = append(batches, nil), 0
		}
		entries[i].Id, entries[i].DelaySeconds, filled = entryID(i), delaySeconds[i], filled+size
		batches[len(batches)-1] = append(batches[len(batches)-1], i)
	}
	send := func(ctx context.Context, indexes []int) ([]types.BatchResultErrorEntry, error) {
		in := &sqs.SendMessageBatchInput{QueueUrl: &c.Queue}
		for _, i := range indexes {
			in.Entries = append(in.Entries, entries[i])
		}
		out, err := c.Client.SendMessageBatch(ctx, in, keepReplies)
		if err != nil {
			return nil, err
		}
		return out.Failed, nil
	}
	if c.fifo() {
		s.sendInOrder(ctx, batches, outcomes, send)
	} else {
		c.callEach(ctx, batches, outcomes, send)
	}
	for i, err := range outcomes {
		if err != nil {
			outcomes[i] = classifySend(err)
		}
	}
	return outcomes.Err()
}

// classifySend makes the failure of a send match queue.ErrTooLarge or queue.ErrDenied, if it is one of those.
func classifySend(err error) error {
	var code string
	if entry, ok := errors.AsType[entryError](err); ok {
		code = aws.ToString(entry.Code)
	} else if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		code = refusal.ErrorCode()
	}
	_, long := errors.AsType[*types.BatchRequestTooLong](err)
	denied := strings.Contains(code, "AccessDenied")
	switch {
	case long || strings.Contains(err.Error(), "must be shorter"): // a queue's own limit is given only in words
		return fmt.Errorf("%w: %w", queue.ErrTooLarge, err)
	case denied && strings.HasPrefix(strings.ToLower(code), "kms"):
		return fmt.Errorf("%w: allow kms:GenerateDataKey and kms:Decrypt on the queue's key: %w", queue.ErrDenied, err)
	case denied:
		return fmt.Errorf("%w: allow sqs:SendMessage: %w", queue.ErrDenied, err)
	}
	return err
}

// sendInOrder sends no batch after one that failed, which it would overtake.
func (s *Sink) sendInOrder(ctx context.Context, batches [][]int, outcomes queue.Errors, send batchCall) {
	failed := false
	for _, indexes := range batches {
		if failed {
			for _, i := range indexes {
				outcomes[i] = s.config.failure(errors.New("not sent, as an earlier message failed"))
			}
			continue
		}
		s.config.callEach(ctx, [][]int{indexes}, outcomes, send)
		for _, i := range indexes {
			failed = failed || outcomes[i] != nil
		}
	}
}

// Close does nothing: the client is the caller's.
func (*Sink) Close() error { return nil }
