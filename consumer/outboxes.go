package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/paceline-go/paceline/consumer/internal/outbox"
	"github.com/paceline-go/paceline/queue"
)

const ackLinger = 25 * time.Millisecond

var errSlowResults = errors.New("storing results: the sink is slower than the API")

// stage is how far an event is on its way out. One that succeeded is acknowledged after its result
// and its token are stored, a dead one after its dead letter is, and a postponed one after its copy is.
// Any other is released.
type stage int

const (
	unsettled stage = iota
	storingResult
	recording
	storingDeadLetter
	postponed
	acknowledging
	releasing
	// unstorable is an event whose dead letter is too large for its sink. It stays unacknowledged.
	unstorable
	// replaced is an event that a later one stands for, and shelved one that has left the memory to be read again.
	replaced
	shelved
)

// outboxes has an outbox for each stage from storingResult to releasing.
type outboxes struct {
	of       [releasing + 1]*outbox.Outbox[*event]
	failures [releasing + 1]streak

	unstorable      int
	unstorableCause error
}

func newOutboxes() (o outboxes) {
	for s, what := range map[stage]string{
		storingResult: "storing results", recording: "recording finished tokens", storingDeadLetter: "storing dead letters",
		postponed: "postponing", acknowledging: "acknowledging", releasing: "handing events back",
	} {
		var linger time.Duration
		if s == acknowledging || s == postponed {
			linger = ackLinger
		}
		o.of[s], o.failures[s].what = outbox.New(linger, storedSize), what
	}
	return o
}

func storedSize(e *event) int {
	if e.Value.stored == nil {
		return 0
	}
	return len(e.Value.stored.Body)
}

// dueAt returns the next time after now that a write is due, or the zero time.
func (o *outboxes) dueAt(now time.Time) (first time.Time) {
	for _, box := range o.of[storingResult:] {
		if at := box.DueAt(); at.After(now) && (first.IsZero() || at.Before(first)) {
			first = at
		}
	}
	return first
}

// blocking returns why no call should start, or nil: it would only be repeated later, or its
// result would take the memory past its bound.
func (o *outboxes) blocking(memory int, now time.Time) error {
	for _, s := range []stage{acknowledging, storingResult, storingDeadLetter} {
		if f := &o.failures[s]; o.of[s].Stuck(now) && f.count > 0 {
			return fmt.Errorf("%s: %w", f.what, f.last)
		}
	}
	if o.of[storingResult].Bytes() > memory/2 {
		return errSlowResults
	}
	return nil
}

// write makes one stage's call for a batch. It runs outside the lock.
func write(ctx context.Context, c *Config, s stage, events []*event) error {
	sink := c.Results
	switch s {
	case recording:
		var finished []string
		for _, e := range events {
			finished = append(append(finished, tokensOf(e.Value.replaced)...), e.Value.message.Token)
		}
		return c.Finished.Add(ctx, finished)
	case postponed:
		return postpone(ctx, c.Source.(queue.Postponer), events)
	case acknowledging:
		return c.Source.Ack(ctx, messagesOf(events))
	case releasing:
		return c.Source.Release(ctx, messagesOf(events))
	case storingDeadLetter:
		sink = c.DeadLetters
	}
	stored := make([]*queue.Message, len(events))
	for i, e := range events {
		stored[i] = e.Value.stored
	}
	return sink.Send(ctx, stored...)
}
