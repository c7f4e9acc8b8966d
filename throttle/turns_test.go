package throttle_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/paceline-go/paceline/throttle"
)

// compete keeps a caller on each bucket making calls of two requests while test runs.
func compete(t *testing.T, requests map[*throttle.Bucket]throttle.Request, test func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for b, request := range requests {
		callers.Go(func() {
			for ctx.Err() == nil {
				_ = b.Do(ctx, time.Hour, request, func(ctx context.Context) error {
					grant := throttle.FromContext(ctx)
					return errors.Join(grant.Spend(ctx), grant.Spend(ctx))
				})
			}
		})
	}
	time.Sleep(time.Minute)
	test()
	cancel()
	callers.Wait()
}

// askInTurn asks for a tenant's starts for a while, waiting for them outside the bucket, and counts those that it gets.
func askInTurn(t *testing.T, b *throttle.Bucket, tenant string, lasts time.Duration) (granted int) {
	for end := time.Now().Add(lasts); time.Now().Before(end); {
		_, err := b.Acquire(t.Context(), time.Hour, throttle.Request{Tenant: tenant, OwnWait: 50 * time.Millisecond})
		if wait, refused := errors.AsType[*throttle.WaitError](err); refused {
			time.Sleep(wait.AskAfter)
		} else if err == nil {
			granted++
		}
	}
	return granted
}

func TestACallerThatWaitsElsewhereGetsItsTenantsTurn(t *testing.T) {
	perTenant := throttle.Rate(2, time.Second).PerTenant()
	for _, limits := range [][]throttle.Limit{{perTenant}, {throttle.Rate(10, time.Second), perTenant}} {
		virtual(t, func(t *testing.T) {
			buckets, request := fleet(t, throttle.Config{Store: newRemote()}, limits...), throttle.Request{Tenant: "a"}
			compete(t, map[*throttle.Bucket]throttle.Request{buckets[1]: request, buckets[2]: request}, func() {
				granted := askInTurn(t, buckets[0], "a", time.Minute)
				if granted < 20 {
					t.Errorf("under %v, one process of three got %d starts of 120", limits, granted)
				}
			})
		})
	}
}

func TestAProcessThatServesOneTenantGetsAnothersTurnToo(t *testing.T) {
	virtual(t, func(t *testing.T) {
		buckets := fleet(t, throttle.Config{Store: newRemote()}, throttle.Rate(10, time.Minute), throttle.Rate(5, time.Minute).PerTenant())
		compete(t, map[*throttle.Bucket]throttle.Request{buckets[0]: {Tenant: "a"}, buckets[1]: {Tenant: "b"}}, func() {
			granted := askInTurn(t, buckets[0], "b", 20*time.Minute)
			if granted < 45 {
				t.Errorf("it got %d of the tenant's 100 starts", granted)
			}
		})
	})
}

func TestProcessesTakeTurnsAtATenantsOwnLimit(t *testing.T) {
	own := throttle.Rate(200, time.Second).PerTenant()
	for _, limits := range [][]throttle.Limit{{own}, {throttle.Rate(2000, time.Second), own}} {
		virtual(t, func(t *testing.T) {
			store := newRemote()
			got := shares(fleetOf(t, 100, store, limits...), 2, func(int) (time.Duration, throttle.Request) {
				return time.Hour, throttle.Request{Tenant: "a"}
			})
			if calls := store.calls.Load(); slices.Min(got) < 54 || calls > 2*5911 {
				t.Errorf("under %v, the shares of 5,911 are from %d to %d, in %d store calls", limits, slices.Min(got), slices.Max(got), calls)
			}
		})
	}
}

func TestTenantsThatNearlyFillASharedRateStarveNoProcess(t *testing.T) {
	for own, least := range map[int64]int{5: 5, 10: 6} {
		virtual(t, func(t *testing.T) {
			buckets := fleetOf(t, 60, newRemote(), throttle.Rate(20, time.Second), throttle.Rate(own, time.Second).PerTenant())
			got := shares(buckets, 3, func(i int) (time.Duration, throttle.Request) {
				return time.Hour, throttle.Request{Tenant: strconv.Itoa(i % 3)}
			})
			if slices.Min(got) < least {
				t.Errorf("at %d/s for each tenant, the shares are %v", own, got)
			}
		})
	}
}

func words(tenant string, n int64) throttle.Request {
	return throttle.Request{Tenant: tenant, Costs: map[string]int64{"words": n}}
}

func TestCheapRequestsOfOtherProcessesDoNotStarveACostlyOne(t *testing.T) {
	limit, shared := throttle.TokenBucket(1000, 200, time.Second).Cost("words"), throttle.Rate(100, time.Second)
	for _, limits := range [][]throttle.Limit{{limit}, {limit.PerTenant()}, {shared, limit}, {shared, limit.PerTenant()}} {
		virtual(t, func(t *testing.T) {
			got := shares(fleetOf(t, 4, newRemote(), limits...), 4, func(i int) (time.Duration, throttle.Request) {
				return time.Hour, words("a", map[bool]int64{true: 600, false: 5}[i == 0])
			})
			if slices.Min(got) < 4 {
				t.Errorf("under %v, the shares are %v", limits, got)
			}
		})
	}
}

func TestCostlyRequestsDoNotStarveCheapOnes(t *testing.T) {
	virtual(t, func(t *testing.T) {
		got := shares(fleetOf(t, 10, newRemote(), throttle.TokenBucket(1000, 1000, time.Second).Cost("words")), 2, func(i int) (time.Duration, throttle.Request) {
			return time.Hour, words("", []int64{5, 600}[i%2])
		})
		if cheap := got[0] + got[2] + got[4] + got[6] + got[8]; cheap < 25 {
			t.Errorf("the shares are %v", got)
		}
	})
}

func TestOneTenantsCostlyRequestHoldsUpNoOtherTenant(t *testing.T) {
	for _, shared := range []throttle.Limit{throttle.FixedWindow(100, time.Second), throttle.TokenBucket(100, 100, time.Second), throttle.Rate(100, time.Second)} {
		virtual(t, func(t *testing.T) {
			buckets := fleetOf(t, 3, newRemote(), shared, throttle.TokenBucket(1000, 20, time.Second).Cost("words").PerTenant())
			go shares(buckets[1:], 2, func(i int) (time.Duration, throttle.Request) { return time.Hour, words("a", []int64{5, 900}[i]) })
			time.Sleep(5 * time.Second)
			for range 200 {
				time.Sleep(100 * time.Millisecond)
				if _, err := buckets[0].Acquire(t.Context(), 50*time.Millisecond, words("b", 1)); err != nil {
					t.Fatalf("under %v: %v", shared, err)
				}
			}
		})
	}
}

func TestTokensAreNotKeptForARequestThatHasLeft(t *testing.T) {
	virtual(t, func(t *testing.T) {
		buckets := fleetOf(t, 2, newRemote(), throttle.TokenBucket(1000, 10, time.Second).Cost("words"))
		go shares(buckets[1:], 2, func(int) (time.Duration, throttle.Request) { return time.Hour, words("", 2) })
		_, _ = buckets[0].Acquire(t.Context(), time.Hour, words("", 900))
		time.Sleep(time.Second)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(10*time.Second, cancel)
		_, _ = buckets[0].Acquire(ctx, time.Hour, words("", 900))
		kept, _ := buckets[0].Available(t.Context(), words("", 1))
		time.Sleep(3 * time.Second)
		if left, _ := buckets[0].Available(t.Context(), words("", 1)); kept < 50 || left > 5 {
			t.Errorf("%d tokens had gathered, and %d were still unused 3 s later", kept, left)
		}
	})
}
