package throttle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle/internal/timing"
	"github.com/paceline-go/paceline/throttle/internal/waitq"
)

// shortestHang is how long a store call must be unanswered for a caller that leaves to be told of the store.
const shortestHang = 50 * time.Millisecond

// caller is the waiting side of a request: what the goroutine that made it does until it has its answer.
type caller struct {
	waitq.Waiter
	pump     *pump
	giveUp   time.Duration   // when its timeout ends
	timeout  clockwork.Timer // calls expire
	leftWith error           // why it gave up
	timedOut bool            // that timer may have fired, and so the caller is not used again
}

// ask hands the request to the pump, after any others, and waits for its answer.
func (c *caller) ask(ctx context.Context, before ...waitq.Waiter) error {
	cancelled := ctx.Done()
	// A caller that might have to leave in the middle of a store call cannot make it.
	mayBlock := c.pump.store.memory != nil || cancelled == nil && c.giveUp == timing.Forever
	if !c.pump.submit(before, &c.Waiter, mayBlock) {
		if err := c.await(ctx, cancelled); err != nil {
			return err
		}
	}
	if c.Delay != nil {
		return (*WaitError)(c.Delay)
	}
	return c.Err
}

func (c *caller) await(ctx context.Context, cancelled <-chan struct{}) error {
	if c.giveUp != timing.Forever {
		clock := c.pump.store.clock
		if left := c.giveUp - clock.Local(); c.timeout == nil {
			c.timeout = clock.AfterFunc(left, c.expire)
		} else {
			c.timeout.Reset(left)
		}
		defer func() { c.timedOut = !c.timeout.Stop() || c.timedOut }()
	}
	if cancelled == nil {
		<-c.Done
		return c.leftWith
	}
	select {
	case <-c.Done:
	case <-cancelled:
		c.leave(ctx.Err())
		<-c.Done
	}
	return c.leftWith
}

func (c *caller) expire() { c.leave(nil) }

// leave takes the request out of line, unless it has its answer. cause is the context's error, or nil for the timeout.
func (c *caller) leave(cause error) {
	c.pump.do(func(k *work) {
		if !c.Listens || c.State == waitq.Answered || c.State == waitq.Gone {
			return
		}
		store := c.pump.store
		m, set := store.Moment(), store.rules.Get()
		delay := k.queue.Leave(m.Now, &c.Waiter)
		stuck, failure := store.Health(m.Now)
		overdue := min(max((m.Now-c.Arrived)/2, 4*m.RoundTrip, shortestHang), set.StoreTimeout/2)
		switch {
		case !errors.Is(cause, context.Canceled) && stuck > 0 && stuck >= overdue:
			c.leftWith = store.down(fmt.Errorf("no answer in %v: %w", stuck.Round(time.Millisecond), context.DeadlineExceeded))
		case cause != nil:
			c.leftWith = cause
		case failure != nil && !set.WhenDown.Chosen:
			c.leftWith = store.down(failure)
		default:
			c.leftWith = (*WaitError)(delay)
		}
		k.queue.Answers = append(k.queue.Answers, &c.Waiter)
	})
}

// start books the request unless it is booked, and sleeps until its start: again if that was missed or a pause came between.
func (c *caller) start(ctx context.Context, booked bool) error {
	for ; ; booked = false {
		if !booked {
			if err := c.ask(ctx); err != nil {
				return err
			}
		}
		bk := &c.Booking
		if bk.Early {
			return nil
		}
		if c.Instant {
			bk.Start = max(bk.Start, bk.Answered)
		}
		now, err := c.sleep(ctx)
		if err == nil && (c.Instant || c.pump.usable(now, &c.Demand, bk)) {
			return nil
		}
		c.pump.giveBack(c.Demand, *bk)
		if err != nil {
			return err
		}
		if now >= c.giveUp {
			return &WaitError{Limit: "a start that was missed"}
		}
	}
}

// sleep waits for the booked start, and returns the time.
func (c *caller) sleep(ctx context.Context) (time.Duration, error) {
	clock, end := c.pump.store.clock, c.Booking.Start
	now := clock.Local()
	if end <= now {
		return now, nil
	}
	timer := clock.NewTimer(end - now)
	defer timer.Stop()
	select {
	case <-timer.Chan():
		return clock.Local(), nil
	case <-ctx.Done():
		return now, ctx.Err()
	}
}
