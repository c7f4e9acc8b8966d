package consumer_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/memqueue"
	"github.com/paceline-go/paceline/throttle"
)

func redelivered(c call) bool { return c.receives > 1 }

func TestWaitingCostsNoReceive(t *testing.T) {
	for _, period := range []time.Duration{200 * time.Millisecond, time.Minute} {
		simulate(t, memqueue.Config{Lease: 2 * time.Second}, func(r *rig) {
			r.limit(throttle.Rate(1, period))
			r.Timeout = 500 * time.Millisecond
			r.send("a", 30)
			r.drain(30, 0)
			if again := r.where(redelivered); len(again) > 0 || r.calls[29].at > 29*period*100/98 {
				r.Errorf("took %s, and received again: %v", r.calls[29].at, again)
			}
		})
	}
}

func TestALongPauseStopsFetchingAndCostsNothing(t *testing.T) {
	simulate(t, memqueue.Config{Lease: 3 * time.Second}, func(r *rig) {
		r.MaxAttempts = 1
		r.answer = func(c call) error {
			if c.during(time.Second, 10*time.Minute) {
				return consumer.Throttled(errors.New("429"), 10*time.Minute-c.at)
			}
			return nil
		}
		r.source.fetch = func(messages []*queue.Message) error {
			if at := r.since(); len(messages) > 0 && at > 2*time.Second && at < 10*time.Minute {
				r.Errorf("fetched at %s", at)
			}
			return nil
		}
		r.send("a", 1000)
		if s := r.drain(1000, 0); s.Throttled > 2 || len(r.where(redelivered)) > 0 {
			r.Errorf("%d throttled calls, and %d received again", s.Throttled, len(r.where(redelivered)))
		}
	})
}

func TestACallStartsOnlyInsideItsLease(t *testing.T) {
	simulate(t, memqueue.Config{Lease: 3 * time.Second}, func(r *rig) {
		r.limit(throttle.Rate(1, time.Second))
		r.source.extend = func([]*queue.Message) error { return errors.New("broker down") }
		r.Handler = func(ctx context.Context, m *queue.Message) error {
			if left, _ := m.Lease.Left(time.Now()); left <= r.Timeout {
				r.Errorf("%s started with %s of lease", m.Body, left)
			}
			return r.handle(ctx, m)
		}
		r.send("a", 12)
		r.drain(12, 0)
		if len(r.where(redelivered)) == 0 {
			r.Error("no lease ran out, so nothing was tested")
		}
	})
}

func TestALostLeaseCancelsItsCallAtNoCost(t *testing.T) {
	simulate(t, memqueue.Config{Lease: 30 * time.Second}, func(r *rig) {
		r.Timeout, r.MaxAttempts = 10*time.Second, 1
		r.Handler = func(ctx context.Context, m *queue.Message) error {
			if m.Receives > 1 {
				return r.handle(ctx, m)
			}
			m.Lease.Lose()
			r.source.revoked()
			if <-ctx.Done(); !errors.Is(ctx.Err(), context.Canceled) {
				r.Errorf("the call ended with %v", ctx.Err())
			}
			return ctx.Err()
		}
		r.send("a", 1)
		r.drain(1, 0)
	})
}

func TestARevokedLeaseEndsWaitsButNotCalls(t *testing.T) {
	simulate(t, memqueue.Config{Lease: 30 * time.Second, Ordered: true}, func(r *rig) {
		var mu sync.Mutex
		var fetched []*queue.Message
		r.source.fetch = func(messages []*queue.Message) error {
			mu.Lock()
			defer mu.Unlock()
			fetched = append(fetched, messages...)
			return nil
		}
		r.limit(throttle.Rate(1, time.Second))
		r.latency = 900 * time.Millisecond
		r.sendBodies("a/0", "b/0", "b/1", "b/2")
		c, _, wait := r.start(r.Config)
		time.Sleep(500 * time.Millisecond)
		mu.Lock()
		for _, m := range fetched {
			m.Lease.Revoke()
		}
		mu.Unlock()
		r.source.revoked()
		time.Sleep(time.Millisecond)
		if s := c.Status(); s.Released == 0 || s.Running != 1 {
			r.Errorf("after the revocation: %+v", s)
		}
		if err := wait(); err != nil {
			r.Fatal(err)
		}
		r.expect(4, 0, 0)
		r.expectOrder()
	})
}

func TestAnOldEventBecomesADeadLetter(t *testing.T) {
	simulate(t, memqueue.Config{}, func(r *rig) {
		r.limit(throttle.Rate(1, time.Second))
		r.MaxAge = 4500 * time.Millisecond
		r.send("a", 50)
		s, err := r.try()
		if err != nil || s.Done < 5 || s.Done > 6 {
			r.Fatalf("%d done: %v", s.Done, err)
		}
		r.expect(int(s.Done), 50-int(s.Done), 0)
	})
}
