package sqsqueue

import (
	"context"
	"fmt"
	"time"

	"github.com/paceline-go/paceline/queue"
)

// longestDelay is the most that SQS delays a message by.
const longestDelay = 15 * time.Minute

// maxDelay is 0 on a FIFO queue, which cannot delay one message, and where a copy would come too late to be read.
func (s *Source) maxDelay() time.Duration {
	if s.config.fifo() || s.options.Until == queue.CaughtUp {
		return 0
	}
	return longestDelay
}

// Postpone implements queue.Postponer on a standard queue. Delays are rounded up to whole seconds.
func (s *Source) Postpone(ctx context.Context, copies []*queue.Message, delays []time.Duration) error {
	if s.maxDelay() == 0 {
		return fmt.Errorf("%s: a source that is FIFO, or catching up, cannot postpone", s.config.name())
	}
	delaySeconds := make([]int32, len(copies))
	for i, delay := range delays {
		// The SDK leaves out a delay of 0, and the queue's own would then apply.
		delaySeconds[i] = max(1, seconds(delay+time.Second-1))
	}
	return NewSink(s.config).send(ctx, copies, delaySeconds)
}
