package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle"
)

type request = throttle.Request

func twoProcessesShareABucket(f *fixture) {
	limit := throttle.TokenBucket(5, 1, time.Hour)
	processes := []*throttle.Bucket{f.bucket(limit), f.bucket(limit)}
	for call := 1; call <= 7; call++ {
		if d := f.take(processes[call%2], request{}, call <= 5); d.Remaining != int64(max(0, 5-call)) {
			f.Fatalf("call %d left %d tokens", call, d.Remaining)
		}
	}
}

func everyAlgorithm(f *fixture) {
	for _, test := range []struct {
		limit        throttle.Limit
		first, later int
	}{
		{throttle.Rate(3, time.Minute), 1, 1},
		{throttle.LeakyBucket(3, time.Minute, 2), 1, 1},
		{throttle.TokenBucket(3, 2, time.Minute), 3, 1},
		{throttle.TokenBucket(3, 2, time.Minute).Stepped(), 3, 2},
		{throttle.GCRA(10, time.Minute, 2), 2, 1},
		{throttle.FixedWindow(3, time.Minute), 3, 3},
		{throttle.SlidingWindow(3, time.Minute), 3, 3},
		{throttle.Daily(2, time.UTC), 2, 2},
		{throttle.Monthly(2, time.UTC), 2, 2},
	} {
		f.Log(test.limit)
		f.name = uniqueName()
		b := f.bucket(test.limit)
		f.clock.Advance(f.drain(b, request{}, test.first).RetryAfter - time.Millisecond)
		f.take(b, request{}, false)
		f.clock.Advance(time.Millisecond)
		f.drain(b, request{}, test.later)
	}
}

func allLimitsOrNone(f *fixture) {
	b := f.bucket(throttle.SlidingWindow(3, time.Hour), throttle.SlidingWindow(2, time.Hour).PerTenant())
	f.drain(b, request{Tenant: "a"}, 2)
	f.drain(b, request{Tenant: "b"}, 1)
	st, err := b.Status(f.Context(), "b")
	f.must(err)
	if len(st.Limits) != 2 || st.Limits[0].Remaining != 0 || st.Limits[1].Remaining != 1 {
		f.Fatalf("a refusal spent something: %+v", st.Limits)
	}
}

func keysAreExact(f *fixture) {
	b := f.bucket(throttle.SlidingWindow(1, time.Hour).PerTenant())
	long := strings.Repeat("x", 5000)
	tenants := []string{"acme", "Acme", "acme ", "acmé", "{a}:b", "\x00\xff'", long + "1", long + "2"}
	for _, granted := range []bool{true, false} {
		for _, tenant := range tenants {
			f.take(b, request{Tenant: tenant}, granted)
		}
	}
}

// race calls Take n times at once and returns how many were granted.
func (f *fixture) race(n int, take func(i int) (throttle.Decision, error)) int {
	var granted atomic.Int64
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			if d, err := take(i); err != nil {
				f.Error(err)
			} else if d.Granted {
				granted.Add(1)
			}
		})
	}
	wg.Wait()
	return int(granted.Load())
}

func manyKeysAtOnce(f *fixture) {
	const tenants = throttle.MaxBatchKeys + 20
	b := f.bucket(throttle.TokenBucket(1, 1, time.Hour).PerTenant())
	granted := f.race(2*tenants, func(i int) (throttle.Decision, error) {
		return b.Take(f.Context(), request{Tenant: fmt.Sprint(i % tenants)})
	})
	if granted != tenants {
		f.Fatalf("%d tenants with one token each were granted %d", tenants, granted)
	}
}

func contendersNeverOverGrant(f *fixture) {
	const processes, tokens = 4, 25
	var buckets []*throttle.Bucket
	for range processes {
		buckets = append(buckets, f.bucket(throttle.TokenBucket(tokens, 1, time.Hour), throttle.TokenBucket(tokens, 1, time.Hour).PerTenant()))
	}
	var granted atomic.Int64
	f.race(2*processes, func(i int) (throttle.Decision, error) {
		for range tokens + 1 {
			d, err := buckets[i%processes].Take(f.Context(), request{Tenant: fmt.Sprint(i % 3)})
			if !d.Granted {
				return d, err
			}
			granted.Add(1)
		}
		return throttle.Decision{}, nil
	})
	if granted.Load() != tokens {
		f.Fatalf("a bucket of %d granted %d", tokens, granted.Load())
	}
}

func changedLimitGivesNoBurst(f *fixture) {
	old := f.bucket(throttle.SlidingWindow(3, time.Minute))
	f.drain(old, request{}, 3)
	f.drain(f.bucket(throttle.SlidingWindow(4, 2*time.Minute)), request{}, 1)
	f.take(old, request{}, false)
}

func settleAndReturn(f *fixture) {
	b := f.bucket(throttle.SlidingWindow(100, time.Minute).Cost("words"))
	words := func(n int64) map[string]int64 { return map[string]int64{"words": n} }
	grant := f.take(b, request{Costs: words(60)}, true).Grant
	f.must(grant.Settle(f.Context(), words(10)))
	f.available(b, 90)
	f.must(grant.Settle(f.Context(), words(70)))
	unused := f.take(b, request{Costs: words(30)}, true).Grant
	for range 2 {
		f.must(unused.Return(f.Context()))
		f.available(b, 30)
	}
}

func slotsOfTheDeadExpire(f *fixture) {
	limit := throttle.Concurrency(2).Lease(time.Minute)
	// A process whose clock stands still never renews.
	dead, err := throttle.NewBucket(throttle.Config{
		Name: f.name, Store: f.store, Limits: []throttle.Limit{limit},
		Clock: clockwork.NewFakeClockAt(f.clock.Now()), StoreTimeout: time.Minute,
	})
	f.must(err)
	lost, alive := f.take(dead, request{}, true).Grant, f.bucket(limit)
	held := f.take(alive, request{}, true).Grant
	f.take(alive, request{}, false)
	held.Release()
	held.Release()
	f.available(alive, 1)
	f.clock.Advance(time.Minute)
	f.available(alive, 2)
	lost.Release()
	_, err = dead.Available(f.Context(), request{}) // waits for the release
	f.must(err)
}

func pauseResumeOverrideReset(f *fixture) {
	ctx, limit := f.Context(), throttle.TokenBucket(3, 1, time.Hour).PerTenant()
	operator, worker := f.bucket(limit), f.bucket(limit)
	a, b := request{Tenant: "a"}, request{Tenant: "b"}
	f.must(operator.Pause(ctx, "a", time.Minute))
	if d := f.take(worker, a, false); d.RetryAfter != time.Minute {
		f.Fatalf("RetryAfter = %v in a pause of a minute", d.RetryAfter)
	}
	f.take(worker, b, true)
	f.must(operator.Pause(ctx, "", time.Hour))
	f.clock.Advance(time.Minute)
	f.take(worker, a, false)
	f.must(operator.Resume(ctx, ""))
	f.must(operator.Override(ctx, "a", 1, time.Minute, time.Hour))
	f.drain(worker, a, 1)
	f.must(operator.Reset(ctx, "a"))
	f.drain(worker, a, 3)
	f.drain(worker, b, 2)
}

func record(f *fixture) {
	r := throttle.NewRecord(f.store, f.name, time.Hour)
	f.must(r.Add(f.Context(), []string{"a", "b", "a"}))
	found, err := r.Has(f.Context(), []string{"a", "A", "b", "c"})
	f.must(err)
	if want := []bool{true, false, true, false}; !slices.Equal(found, want) {
		f.Fatalf("Has = %v, want %v", found, want)
	}
}

func ownClock(f *fixture) {
	b := f.bucket(throttle.TokenBucket(1, 1, 20*time.Millisecond), throttle.SlidingWindow(3, time.Hour))
	for range 3 {
		f.must(b.AcquireToken(f.Context(), time.Minute))
	}
	var wait *throttle.WaitError
	if err := b.AcquireToken(f.Context(), time.Minute); !errors.As(err, &wait) || wait.RetryAfter < 55*time.Minute || wait.RetryAfter > 61*time.Minute {
		f.Fatalf("the fourth of three an hour: %v", err)
	}
	ctx, cancel := context.WithCancel(f.Context())
	cancel()
	if err := b.AcquireToken(ctx, time.Minute); !errors.Is(err, context.Canceled) {
		f.Fatalf("with a cancelled context: %v", err)
	}
}
