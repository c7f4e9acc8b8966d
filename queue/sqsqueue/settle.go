package sqsqueue

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/paceline-go/paceline/queue"
)

var errRedelivered = errors.New("the message was delivered again while it was being deleted")

// receipts returns each message's latest receipt, and batches of the indexes that pass keep.
func (s *Source) receipts(messages []*queue.Message, keep func(*queue.Message) bool) ([]receipt, [][]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	receipts := make([]receipt, len(messages))
	var indexes []int
	for i, m := range messages {
		if receipts[i] = *m.Receipt.(*receipt); keep(m) {
			indexes = append(indexes, i)
		}
	}
	return receipts, slices.Collect(slices.Chunk(indexes, batchSize))
}

// leased reports whether m is still ours. An old receipt could otherwise act on another worker's delivery.
func leased(m *queue.Message) bool {
	left, _ := m.Lease.Left(time.Now())
	return left > 0
}

// hide sets how long each message that is still ours stays hidden.
func (s *Source) hide(ctx context.Context, messages []*queue.Message, span func(receipt) time.Duration) (queue.Errors, []time.Duration) {
	receipts, batches := s.receipts(messages, leased)
	outcomes, spans := make(queue.Errors, len(messages)), make([]time.Duration, len(messages))
	s.config.callEach(ctx, batches, outcomes, func(ctx context.Context, indexes []int) ([]types.BatchResultErrorEntry, error) {
		in := &sqs.ChangeMessageVisibilityBatchInput{QueueUrl: &s.config.Queue}
		for _, i := range indexes {
			spans[i] = span(receipts[i])
			in.Entries = append(in.Entries, types.ChangeMessageVisibilityBatchRequestEntry{
				Id: entryID(i), ReceiptHandle: &receipts[i].handle, VisibilityTimeout: seconds(spans[i]),
			})
		}
		out, err := s.config.Client.ChangeMessageVisibilityBatch(ctx, in, keepReplies)
		if err != nil {
			return nil, err
		}
		return out.Failed, nil
	})
	return outcomes, spans
}

// Extend implements queue.Source. A lease that reaches SQS's cap of 12 hours is revoked.
func (s *Source) Extend(ctx context.Context, messages []*queue.Message) error {
	began := time.Now()
	outcomes, spans := s.hide(ctx, messages, func(r receipt) time.Duration {
		return max(time.Second, min(s.lease, time.Until(r.at.Add(maxHidden))).Truncate(time.Second))
	})
	revoked := false
	for i, m := range messages {
		if stale(outcomes[i]) {
			m.Lease.Lose()
			revoked = true
		} else if outcomes[i] == nil && spans[i] > 0 {
			if m.Lease.Renew(began.Add(spans[i])); spans[i] < s.lease {
				m.Lease.Revoke()
				revoked = true
			}
		}
	}
	if revoked && s.options.Revoked != nil {
		s.options.Revoked()
	}
	return outcomes.Err()
}

// stale reports whether SQS refused an entry's receipt.
func stale(err error) bool {
	entry, ok := errors.AsType[entryError](err)
	return ok && entry.SenderFault
}

// Ack implements queue.Source.
func (s *Source) Ack(ctx context.Context, messages []*queue.Message) error {
	receipts, batches := s.receipts(messages, func(*queue.Message) bool { return true })
	outcomes := make(queue.Errors, len(messages))
	s.config.callEach(ctx, batches, outcomes, func(ctx context.Context, indexes []int) ([]types.BatchResultErrorEntry, error) {
		in := &sqs.DeleteMessageBatchInput{QueueUrl: &s.config.Queue}
		for _, i := range indexes {
			in.Entries = append(in.Entries, types.DeleteMessageBatchRequestEntry{Id: entryID(i), ReceiptHandle: &receipts[i].handle})
		}
		out, err := s.config.Client.DeleteMessageBatch(ctx, in, keepReplies)
		if err != nil {
			return nil, err
		}
		return out.Failed, nil
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, m := range messages {
		switch {
		case *m.Receipt.(*receipt) != receipts[i]: // an old receipt may succeed and delete nothing
			outcomes[i] = errRedelivered
		case stale(outcomes[i]):
			m.Lease.Lose()
		case outcomes[i] == nil:
			delete(s.held, m.ID)
			s.dry.reset()
		}
	}
	return outcomes.Err()
}

// Release implements queue.Source.
func (s *Source) Release(ctx context.Context, messages []*queue.Message) error {
	s.mu.Lock()
	for _, m := range messages {
		delete(s.held, m.ID) // first, so that a delivery which follows at once counts as new
	}
	s.mu.Unlock()
	outcomes, _ := s.hide(ctx, messages, func(receipt) time.Duration { return 0 })
	return outcomes.Err()
}

// Close implements queue.Source.
func (s *Source) Close(ctx context.Context) error {
	s.mu.Lock()
	held := slices.Collect(maps.Values(s.held))
	s.mu.Unlock()
	return s.Release(ctx, held)
}
