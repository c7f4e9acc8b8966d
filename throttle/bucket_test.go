package throttle_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/goleak"

	"github.com/paceline-go/paceline/throttle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// remote is a store at some distance, which can be cut off.
type remote struct {
	throttle.Store
	calls    atomic.Int64
	down     atomic.Bool
	failures atomic.Int64 // so many calls fail at once
	distance time.Duration
}

func newRemote() *remote { return &remote{Store: throttle.NewMemoryStore()} }

func (r *remote) Update(ctx context.Context, batch throttle.Batch) error {
	if r.calls.Add(1); r.down.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	if r.failures.Add(-1) >= 0 {
		return errors.New("connection reset")
	}
	select {
	case <-time.After(r.distance):
	case <-ctx.Done():
		return ctx.Err()
	}
	defer time.Sleep(200 * time.Microsecond)
	return r.Store.Update(ctx, batch)
}

func open(t *testing.T, config throttle.Config, limits ...throttle.Limit) *throttle.Bucket {
	t.Helper()
	if config.Name, config.Limits = "b", limits; config.Store == nil {
		config.Store = newRemote()
	}
	b, err := throttle.NewBucket(config)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// virtual runs a test on virtual time, and lets the buckets' last reports go out.
func virtual(t *testing.T, test func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		test(t)
		time.Sleep(time.Minute)
	})
}

// hammer keeps callers waiting on each bucket for a while, and calls use with each grant.
func hammer(lasts time.Duration, callers int, buckets []*throttle.Bucket, use func(bucket int, g *throttle.Grant)) {
	ctx, cancel := context.WithCancel(context.Background())
	defer time.AfterFunc(lasts, cancel).Stop()
	var mu sync.Mutex
	var all sync.WaitGroup
	for i := range callers * len(buckets) {
		all.Go(func() {
			for ctx.Err() == nil {
				if g, err := buckets[i%len(buckets)].Acquire(ctx, time.Hour, throttle.Request{}); err == nil {
					mu.Lock()
					use(i%len(buckets), g)
					mu.Unlock()
				}
			}
		})
	}
	all.Wait()
}

func fleet(t *testing.T, config throttle.Config, limits ...throttle.Limit) (buckets []*throttle.Bucket) {
	for range 4 {
		buckets = append(buckets, open(t, config, limits...))
	}
	return buckets
}

func TestSeventeenInThirtySeconds(t *testing.T) {
	virtual(t, func(t *testing.T) {
		buckets, began := fleet(t, throttle.Config{Store: newRemote()}, throttle.Rate(17, 30*time.Second)), time.Now()
		var used history
		for range 2 { // from cold, and after idling
			hammer(5*time.Minute, 3, buckets, func(int, *throttle.Grant) {
				if used = append(used, spend{time.Since(began), 1}); used.within(time.Since(began)-30*time.Second-1, time.Since(began)) > 17 {
					t.Errorf("18 in 30 s, at %v", time.Since(began))
				}
			})
			time.Sleep(time.Hour)
		}
		if len(used) < 2*170*98/100 {
			t.Errorf("only %d were granted", len(used))
		}
	})
}

func TestAFleetFillsTheQuotaInEqualSharesWithFewStoreCalls(t *testing.T) {
	for _, rate := range []int{5, 200, 2000} {
		virtual(t, func(t *testing.T) {
			store, shares := newRemote(), make([]int, 4)
			hammer(20*time.Second, 4+rate/10, fleet(t, throttle.Config{Store: store}, throttle.Rate(int64(rate), time.Second)), func(i int, _ *throttle.Grant) { shares[i]++ })
			total := shares[0] + shares[1] + shares[2] + shares[3]
			if total < 20*rate*98/100 || min(shares[0], shares[1], shares[2], shares[3]) < total/5 || store.calls.Load() > 20*200 {
				t.Errorf("%d/s: shares of %v, in %d store calls", rate, shares, store.calls.Load())
			}
		})
	}
}

func TestAFastRateIsFilledAndHeld(t *testing.T) {
	for _, rate := range []int{100_000, 20_000} {
		virtual(t, func(t *testing.T) {
			began := time.Now()
			var starts []time.Duration
			hammer(1200*time.Millisecond, 200, []*throttle.Bucket{open(t, throttle.Config{}, throttle.Rate(int64(rate), time.Second))}, func(int, *throttle.Grant) {
				if starts = append(starts, time.Since(began)); len(starts) > rate && time.Since(began)-starts[len(starts)-1-rate] < time.Second {
					t.Errorf("%d/s was broken at %v", rate, time.Since(began))
				}
			})
			if len(starts) < rate*12/10*98/100 {
				t.Errorf("%d/s: %d starts", rate, len(starts))
			}
		})
	}
}

func TestAWaitThatIsKnownToBeTooLongFailsAtOnce(t *testing.T) {
	virtual(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		b, began := open(t, throttle.Config{Registerer: registry}, throttle.Rate(1, time.Minute)), time.Now()
		_ = b.AcquireToken(t.Context(), time.Second)
		wait, ok := errors.AsType[*throttle.WaitError](b.AcquireToken(t.Context(), 30*time.Second))
		if !ok || time.Since(began) > time.Millisecond || wait.RetryAfter.Round(time.Second) != 61*time.Second {
			t.Fatalf("got %v after %v", wait, time.Since(began))
		}
		if err := b.AcquireToken(t.Context(), 62*time.Second); err != nil {
			t.Errorf("the refusal spent something: %v", err)
		}
		if got, _ := testutil.CollectAndFormat(registry, 4, "paceline_throttle_decisions_total"); !strings.Contains(string(got), `"granted"} 2`) || !strings.Contains(string(got), `"rejected"} 1`) {
			t.Errorf("counted %s", got)
		}
	})
}

func TestACostThatCanNeverBeGrantedIsAnError(t *testing.T) {
	b := open(t, throttle.Config{}, throttle.Rate(100, time.Minute).Cost("words"))
	if _, err := b.Acquire(t.Context(), time.Hour, throttle.Request{Costs: map[string]int64{"words": 101}}); !errors.Is(err, throttle.ErrTooCostly) {
		t.Errorf("got %v", err)
	}
}

func TestAStoreThatIsDown(t *testing.T) {
	for want, fallback := range map[int]throttle.Fallback{0: {}, 10: throttle.LocalShare(0.25), 100: throttle.FailOpen()} {
		virtual(t, func(t *testing.T) {
			store, granted := newRemote(), 0
			b := open(t, throttle.Config{Store: store, WhenDown: fallback}, throttle.SlidingWindow(40, time.Hour))
			store.down.Store(true)
			for range 100 {
				began := time.Now()
				if err := b.AcquireToken(t.Context(), time.Second); err == nil {
					granted++
				} else if time.Since(began) > time.Second || want == 0 && !errors.Is(err, throttle.ErrStoreDown) {
					t.Fatalf("got %v after %v", err, time.Since(began))
				}
			}
			store.down.Store(false)
			time.Sleep(5 * time.Second)
			if left, err := b.Available(t.Context(), throttle.Request{}); granted != want || want == 0 && (err != nil || left != 40) {
				t.Errorf("granted %d, want %d; then %d were left, %v", granted, want, left, err)
			}
		})
	}
}

func TestACallersShortTimeoutIsNoOutage(t *testing.T) {
	for _, timeout := range []time.Duration{2 * time.Millisecond, 10 * time.Millisecond} {
		virtual(t, func(t *testing.T) {
			store, granted := newRemote(), 0
			store.distance = 6 * time.Millisecond
			b := open(t, throttle.Config{Store: store, WhenDown: throttle.FailOpen()}, throttle.Rate(1, time.Second))
			_, _ = b.Available(t.Context(), throttle.Request{})
			for began := time.Now(); time.Since(began) < 10*time.Second; time.Sleep(time.Millisecond) {
				if err := b.AcquireToken(t.Context(), timeout); err == nil {
					granted++
				} else if !errors.Is(err, throttle.ErrTimeout) {
					t.Fatal(err)
				}
			}
			if granted > 10 {
				t.Errorf("a timeout of %v got %d in 10 s", timeout, granted)
			}
		})
	}
}

func TestSlotsThatAreAddedUnderAWaitingCallerAreNotLeaked(t *testing.T) {
	virtual(t, func(t *testing.T) {
		rate := throttle.Rate(1, time.Second)
		b := open(t, throttle.Config{}, rate)
		time.AfterFunc(100*time.Millisecond, func() { _ = b.Update(throttle.Config{Limits: []throttle.Limit{rate, throttle.Concurrency(1)}}) })
		err := errors.Join(b.AcquireToken(t.Context(), time.Minute), b.AcquireToken(t.Context(), time.Minute))
		if err = errors.Join(err, b.Do(t.Context(), time.Minute, throttle.Request{}, func(context.Context) error { return nil })); err != nil {
			t.Error(err)
		}
	})
}

func TestAPauseOutlivesAFailedStoreCall(t *testing.T) {
	for _, fallback := range []throttle.Fallback{{}, throttle.LocalShare(0.5)} {
		virtual(t, func(t *testing.T) {
			store := newRemote()
			buckets := fleet(t, throttle.Config{Store: store, WhenDown: fallback}, throttle.Rate(10, time.Second))
			g, _ := buckets[0].Acquire(t.Context(), time.Second, throttle.Request{})
			store.failures.Store(2)
			g.Throttled(throttle.Refusal{Wait: 30 * time.Second})
			time.Sleep(2 * time.Second)
			if status, err := buckets[1].Status(t.Context(), ""); status.Paused.Round(100*time.Millisecond) != 28*time.Second {
				t.Errorf("the pause has %v left, %v", status.Paused, err)
			}
		})
	}
}

func TestARefusalPausesTheFleet(t *testing.T) {
	virtual(t, func(t *testing.T) {
		began, refused := time.Now(), false
		var used history
		hammer(6*time.Second, 20, fleet(t, throttle.Config{Store: newRemote()}, throttle.Rate(200, time.Second)), func(_ int, g *throttle.Grant) {
			if used = append(used, spend{time.Since(began), 1}); !refused && time.Since(began) > time.Second {
				refused = true
				g.Throttled(throttle.Refusal{Wait: 3 * time.Second})
			}
		})
		const ms = time.Millisecond
		if during, first, after := used.within(1120*ms, 4000*ms), used.within(4000*ms, 4100*ms), used.within(4500*ms, 5500*ms); during > 0 || first > 20 || after < 196 {
			t.Errorf("%d went during the pause, %d in the 100 ms after it, and then %d a second", during, first, after)
		}
	})
}

func TestAdaptiveFindsACapAndFollowsIt(t *testing.T) {
	for _, row := range [][3]int64{{20, 400, 40}, {20, 100, 10}, {200, 300, 100}, {200, 1000, 400}} { // the cap, the ceiling, and the cap later
		virtual(t, func(t *testing.T) {
			began := time.Now()
			var accepted []time.Duration
			var passed, refused history
			hammer(60*time.Second, 30, fleet(t, throttle.Config{Store: newRemote(), Adaptive: true}, throttle.Rate(row[1], time.Second)), func(_ int, g *throttle.Grant) {
				now, limit := time.Since(began), row[0]
				if now > 25*time.Second {
					limit = row[2]
				}
				if oldest := len(accepted) - int(limit); oldest >= 0 && accepted[oldest]+time.Second > now {
					refused = append(refused, spend{now, 1})
					g.Throttled(throttle.Refusal{Wait: accepted[oldest] + time.Second - now})
					return
				}
				accepted, passed = append(accepted, now), append(passed, spend{now, 1})
				g.Accepted()
			})
			for from, limit := range map[time.Duration]int64{10 * time.Second: row[0], 40 * time.Second: row[2]} {
				if good, bad := passed.within(from, from+15*time.Second), refused.within(from, from+15*time.Second); good < 15*limit*9/10 || bad*50 > good+bad {
					t.Errorf("%v from %v: %d passed and %d were refused", row, from, good, bad)
				}
			}
		})
	}
}

func TestPriorityGoesFirstAndGroupsTakeTurns(t *testing.T) {
	virtual(t, func(t *testing.T) {
		b, order := open(t, throttle.Config{}, throttle.Rate(1, time.Second)), make(chan string, 5)
		_ = b.AcquireToken(t.Context(), 0)
		for _, group := range []string{"a", "a", "b", "b", "urgent"} {
			go func() {
				_, _ = b.Acquire(t.Context(), time.Minute, throttle.Request{Group: group, Priority: len(group)})
				order <- group
			}()
			time.Sleep(time.Millisecond)
		}
		if got := fmt.Sprint([]string{<-order, <-order, <-order, <-order, <-order}); got != "[urgent a b a b]" {
			t.Errorf("served %s", got)
		}
	})
}

func TestAllMistakesAreReported(t *testing.T) {
	_, err := throttle.NewBucket(throttle.Config{Margin: 2, Limits: []throttle.Limit{throttle.Rate(0, time.Second), throttle.Daily(1, nil), throttle.Rate(1, time.Second).Stepped()}})
	for _, want := range []string{"Name is required", "Store is required", "Margin", "limit 1", "time zone", "only a token bucket"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is missing from %v", want, err)
		}
	}
}

func TestRequestsThatArriveInABunchDoNotHalveALearnedRate(t *testing.T) {
	virtual(t, func(t *testing.T) {
		const limit, from, until = 200, 20 * time.Second, 21 * time.Second
		b, began := open(t, throttle.Config{Adaptive: true}, throttle.Rate(1000, time.Second)), time.Now()
		var mu sync.Mutex
		var accepted history
		ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
		defer cancel()
		for range limit / 2 {
			go func() {
				for g, err := b.Acquire(ctx, time.Hour, throttle.Request{}); err == nil; g, err = b.Acquire(ctx, time.Hour, throttle.Request{}) {
					if now := time.Since(began); now > from && now < until { // the network stalls
						time.Sleep(until - now)
					}
					mu.Lock()
					if now := time.Since(began); accepted[max(0, len(accepted)-limit):].within(now-time.Second, now) < limit {
						accepted = append(accepted, spend{now, 1})
					} else {
						g.Throttled(throttle.Refusal{Wait: 100 * time.Millisecond})
					}
					mu.Unlock()
				}
			}()
		}
		time.Sleep(26 * time.Second)
		mu.Lock()
		defer mu.Unlock()
		if got := accepted.within(23*time.Second, 24*time.Second); got < limit*3/4 {
			t.Errorf("two seconds after the stall, %d went in a second", got)
		}
	})
}
