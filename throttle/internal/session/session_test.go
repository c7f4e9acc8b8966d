package session

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/throttle/internal/engine"
)

// open returns a session with a store whose clock is an hour ahead, and which takes the next of
// replies to answer. A negative one is a hang.
func open(replies chan time.Duration) *Session {
	began := time.Now()
	return New(Config{
		Now: func() time.Duration { return time.Since(began) }, Log: zap.NewNop(),
		Update: func(ctx context.Context, batch *engine.Batch) error {
			delay := <-replies
			if delay < 0 {
				<-ctx.Done()
				return ctx.Err()
			}
			batch.Now, batch.Results = float64((time.Since(began) + time.Hour).Microseconds()), make([]engine.Result, len(batch.Ops))
			time.Sleep(delay)
			return nil
		},
	})
}

func TestALateReplyDoesNotMoveTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		replies := make(chan time.Duration, 1)
		s := open(replies)
		for _, delay := range []time.Duration{5 * time.Millisecond, time.Millisecond, 80 * time.Millisecond} {
			replies <- delay
			_, _ = s.Run(&engine.Batch{}, time.Second, nil)
		}
		if m := s.Moment(); m.Offset != time.Millisecond-time.Hour || m.Lateness != 79*time.Millisecond {
			t.Errorf("the offset is %v and the lateness %v", m.Offset, m.Lateness)
		}
	})
}

func TestOnlyTheFirstCallWaitsForAStoreThatIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		replies := make(chan time.Duration, 3)
		replies <- -1
		replies <- time.Minute // the check on the side
		replies <- 0
		s, began := open(replies), time.Now()
		for range 3 {
			if fellBack, err := s.Run(&engine.Batch{}, time.Second, func(*engine.Batch) {}); !fellBack || err == nil || time.Since(began) != time.Second {
				t.Errorf("got %v and %v after %v", fellBack, err, time.Since(began))
			}
		}
		time.Sleep(2 * time.Minute)
		if fellBack, err := s.Run(&engine.Batch{}, time.Second, func(*engine.Batch) {}); fellBack || err != nil {
			t.Errorf("with the store back, got %v and %v", fellBack, err)
		}
	})
}
