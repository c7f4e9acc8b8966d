package consumer_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/memqueue"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/tokens"
)

func TestTheQuotaIsFilledAndNeverPassed(t *testing.T) {
	for _, rate := range []int{5, 200, 2000} {
		simulate(t, memqueue.Config{}, func(r *rig) {
			r.limit(throttle.Rate(int64(rate), time.Second))
			r.latency = 300 * time.Millisecond
			r.source.fetch = func([]*queue.Message) error { time.Sleep(5 * time.Millisecond); return nil }
			r.send("a", 5*rate)
			r.drain(5*rate, 0)
			for i := rate; i < len(r.calls); i++ {
				if gap := r.calls[i].at - r.calls[i-rate].at; gap < time.Second || gap > time.Second*100/98 && i > rate*11/10 {
					r.Fatalf("at %d/s, calls %d to %d took %s", rate, i-rate, i, gap)
				}
			}
		})
	}
}

func TestTheBacklogStaysInTheBroker(t *testing.T) {
	simulate(t, memqueue.Config{}, func(r *rig) {
		r.limit(throttle.Rate(20, time.Second))
		r.send("a", 5000)
		c, stop, wait := r.start(r.Config)
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			if s := c.Status(); s.Held > 20 || s.Waiting != consumer.WaitLimit {
				r.Fatalf("holds %d events and waits for %q", s.Held, s.Waiting)
			}
		}
		stop()
		if err := wait(); err != nil {
			r.Error(err)
		}
	})
}

func TestAStopFinishesCallsAndHandsTheRestBack(t *testing.T) {
	simulate(t, memqueue.Config{Lease: time.Hour}, func(r *rig) {
		r.Handler = func(ctx context.Context, m *queue.Message) error {
			err := r.handle(ctx, m)
			return errors.Join(err, ctx.Err())
		}
		r.latency = 900 * time.Millisecond
		r.send("a", 1000)
		c, stop, wait := r.start(r.Config)
		time.Sleep(2 * time.Second)
		stop()
		if err := wait(); err != nil || r.since() > 3*time.Second {
			r.Fatalf("stopped after %s with %v", r.since(), err)
		}
		s := c.Status()
		r.expect(int(s.Done), 0, 1000-int(s.Done))
		if s.Released == 0 || s.Done != s.Calls {
			r.Errorf("counts: %+v", s.Counts)
		}
		r.Source = r.queue.Source()
		r.drain(1000, 0)
		if r.since() > 10*time.Second {
			r.Errorf("the events came back only after %s", r.since())
		}
	})
}

func TestTheHandlerGetsItsTokenGrantAndDeadline(t *testing.T) {
	simulate(t, memqueue.Config{}, func(r *rig) {
		seen := map[string]bool{}
		r.Concurrency = 1
		r.Handler = func(ctx context.Context, m *queue.Message) error {
			deadline, _ := ctx.Deadline()
			if tokens.FromContext(ctx) != m.Token || throttle.FromContext(ctx) == nil || time.Until(deadline) != r.Timeout {
				r.Errorf("the context has token %q, grant %v and %s", tokens.FromContext(ctx), throttle.FromContext(ctx), time.Until(deadline))
			}
			seen[m.Token] = true
			return nil
		}
		r.sendBodies("a/same", "a/same")
		if _, err := r.try(); err != nil || len(seen) != 2 {
			r.Errorf("equal bodies got %d tokens: %v", len(seen), err)
		}
	})
}

func TestNewListsEveryMistake(t *testing.T) {
	_, err := consumer.New(consumer.Config{BatchSize: 5, MaxAge: -1, MaxAttempts: -1})
	for _, want := range []string{"Source", "Bucket", "one of Handler", "needs a BatchHandler", "duration", "MaxAttempts"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v does not mention %q", err, want)
		}
	}
}

func TestRunRefusesASourceThatCannotKeepThePromises(t *testing.T) {
	for want, spoil := range map[error]func(*queue.Info){
		consumer.ErrNoDeadLetters: func(i *queue.Info) { i.DeadLetters, i.Ordered = nil, true },
		consumer.ErrUnordered:     func(i *queue.Info) { i.DeadLetters, i.Ordered = &sink{}, false },
	} {
		simulate(t, memqueue.Config{}, func(r *rig) {
			r.DeadLetters, r.NeedsOrder, r.source.describe = nil, true, spoil
			r.send("a", 1)
			if _, err := r.try(); !errors.Is(err, want) {
				r.Errorf("got %v, want %v", err, want)
			}
			r.expect(0, 0, 1)
		})
	}
}

func TestPipelinesShareARegisterer(t *testing.T) {
	simulate(t, memqueue.Config{}, func(r *rig) {
		registry := prometheus.NewPedanticRegistry()
		r.Registerer = registry
		for i, name := range []string{"first", "second"} {
			r.Name, r.Source = name, r.queue.Source()
			r.send(name, i+1)
			if _, err := r.try(); err != nil {
				r.Fatal(err)
			}
		}
		families, err := registry.Gather()
		if err != nil {
			r.Fatal(err)
		}
		var done []float64
		for _, family := range families {
			for _, m := range family.GetMetric() {
				if family.GetName() == "paceline_events_total" && m.GetLabel()[0].GetValue() == "done" {
					done = append(done, m.GetCounter().GetValue())
				}
			}
		}
		problems, _ := testutil.GatherAndLint(registry)
		if len(done) != 2 || done[0] != 1 || done[1] != 2 || len(problems) > 0 {
			r.Errorf("done: %v; lint: %v", done, problems)
		}
	})
}
