// Package storetest checks that a throttle.Store keeps the contract that a Bucket relies on.
package storetest

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle"
)

// Open returns the store under test. The store must take its time from clock or, if that is nil,
// from where it does in production. It need not be empty: every test uses bucket names of its own.
type Open func(t *testing.T, clock clockwork.Clock) throttle.Store

// Run checks a store, in subtests. All but one use a fake clock, which starts at the real time and
// only moves forward; the store must not drop a key by the real clock within a minute of its expiry.
func Run(t *testing.T, open Open) {
	t.Helper()
	for _, test := range []struct {
		name string
		run  func(*fixture)
	}{
		{"TwoProcessesShareABucket", twoProcessesShareABucket},
		{"EveryAlgorithm", everyAlgorithm},
		{"AllLimitsOrNone", allLimitsOrNone},
		{"KeysAreExact", keysAreExact},
		{"ManyKeysAtOnce", manyKeysAtOnce},
		{"ContendersNeverOverGrant", contendersNeverOverGrant},
		{"ChangedLimitGivesNoBurst", changedLimitGivesNoBurst},
		{"SettleAndReturn", settleAndReturn},
		{"SlotsOfTheDeadExpire", slotsOfTheDeadExpire},
		{"PauseResumeOverrideReset", pauseResumeOverrideReset},
		{"Record", record},
	} {
		t.Run(test.name, func(t *testing.T) {
			clock := clockwork.NewFakeClockAt(time.Now().Truncate(time.Second))
			test.run(&fixture{T: t, clock: clock, store: open(t, clock), name: uniqueName()})
		})
	}
	t.Run("OwnClock", func(t *testing.T) { ownClock(&fixture{T: t, store: open(t, nil), name: uniqueName()}) })
}

func uniqueName() string { return "storetest-" + rand.Text()[:12] }

type fixture struct {
	*testing.T
	store throttle.Store
	clock *clockwork.FakeClock
	name  string
}

// bucket returns one more process's view of the test's bucket.
func (f *fixture) bucket(limits ...throttle.Limit) *throttle.Bucket {
	f.Helper()
	config := throttle.Config{Name: f.name, Store: f.store, Limits: limits, StoreTimeout: time.Minute}
	if f.clock != nil {
		config.Clock = f.clock
	}
	b, err := throttle.NewBucket(config)
	f.must(err)
	return b
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) take(b *throttle.Bucket, req throttle.Request, want bool) throttle.Decision {
	f.Helper()
	d, err := b.Take(f.Context(), req)
	f.must(err)
	if d.Granted != want {
		f.Fatalf("Take(%+v) = %+v, want Granted %v", req, d, want)
	}
	return d
}

// drain takes exactly n tokens and returns the refusal of the next.
func (f *fixture) drain(b *throttle.Bucket, req throttle.Request, n int) throttle.Decision {
	f.Helper()
	for range n {
		f.take(b, req, true)
	}
	return f.take(b, req, false)
}

func (f *fixture) available(b *throttle.Bucket, want int64) {
	f.Helper()
	got, err := b.Available(f.Context(), throttle.Request{})
	f.must(err)
	if got != want {
		f.Fatalf("Available = %d, want %d", got, want)
	}
}
