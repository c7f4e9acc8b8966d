package memqueue

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/paceline-go/paceline/queue"
)

// longestDelay is the same as on SQS.
const longestDelay = 15 * time.Minute

// maxDelay is 0 where a copy would lose its place in the order, or come too late to be read.
func (s *Source) maxDelay() time.Duration {
	if s.queue.config.Ordered || s.until == queue.CaughtUp {
		return 0
	}
	return longestDelay
}

// Postpone implements queue.Postponer, unless the queue is Ordered or the source reads until CaughtUp.
func (s *Source) Postpone(ctx context.Context, copies []*queue.Message, delays []time.Duration) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	q, limit := s.queue, s.maxDelay()
	q.mu.Lock()
	defer q.mu.Unlock()
	now, outcomes := time.Now(), make(queue.Errors, len(copies))
	for i, m := range copies {
		if limit == 0 || delays[i] > limit {
			outcomes[i] = fmt.Errorf("memqueue: cannot postpone by %v: this source's MaxDelay is %v", delays[i], limit)
			continue
		}
		e := q.store(m, now)
		e.deadline = now.Add(delays[i])
		at := sort.Search(len(q.delayed), func(n int) bool { return q.delayed[n].deadline.After(e.deadline) })
		q.delayed = slices.Insert(q.delayed, at, e)
	}
	q.wake()
	return outcomes.Err()
}

// offerDue makes ready the entries whose delays have passed, and returns when the next one's will, or zero.
func (q *Queue) offerDue(now time.Time) time.Time {
	for len(q.delayed) > 0 {
		e := q.delayed[0]
		if e.deadline.After(now) {
			return e.deadline
		}
		q.delayed[0], q.delayed = nil, q.delayed[1:]
		e.inReady = q.ready.PushBack(e)
		q.wake()
	}
	return time.Time{}
}
