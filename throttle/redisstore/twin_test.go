package redisstore_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/redistest"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/redisstore"
)

// plain is a store that keeps the Go engine's own encoding.
type plain struct {
	clock  clockwork.Clock
	states map[string][]byte
}

func (p plain) Update(_ context.Context, batch throttle.Batch) error {
	var stored [][]byte
	for _, key := range batch.Keys() {
		stored = append(stored, p.states[key])
	}
	writes, err := batch.Apply(p.clock.Now(), stored)
	for _, w := range writes {
		p.states[batch.Keys()[w.Index]] = w.State
	}
	return err
}

// twin runs each batch in Lua and in Go, and compares the results and the states that are left.
type twin struct {
	t      *testing.T
	mu     sync.Mutex // also held while the clock moves
	lua    *redisstore.Store
	golang plain
	random *rand.Rand
}

func (w *twin) Update(ctx context.Context, batch throttle.Batch) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	b := batch.(*engine.Batch)
	// A Take that does not wait never books ahead, so rivals that do go first.
	rivals := &engine.Batch{Names: b.Names, Holder: float64(1 + w.random.IntN(2))}
	for _, op := range b.Ops {
		for op.Verb == engine.Take && w.random.IntN(2) == 0 {
			op.Count, op.Flags, op.Ahead = float64(1+w.random.IntN(5)), engine.Flags(w.random.IntN(64)), float64(w.random.IntN(3)*75_000)
			op.Lead = min(op.Ahead, float64(w.random.IntN(4)/3*20_000))
			rivals.Ops = append(rivals.Ops, op)
			shared := &engine.Layout{Scopes: op.Layout.Scopes[:1]}
			held := float64(w.random.IntN(2)) * float64(w.golang.clock.Now().UnixMicro()+w.random.Int64N(400_000))
			switch w.random.IntN(30) {
			case 0:
				rivals.Ops = append(rivals.Ops, engine.Op{Verb: engine.Widen, Keys: op.Keys[len(op.Keys)-1:], Ahead: float64(w.random.IntN(9e8))})
			case 1, 2, 3, 4, 5, 6, 7, 8:
				rivals.Ops = append(rivals.Ops, engine.Op{Verb: engine.Turn, Keys: op.Keys[:1], Layout: shared, Units: op.Units, Count: op.Count, Ahead: op.Ahead / 4, HeldTurn: held})
			}
		}
	}
	reads := &engine.Batch{Names: b.Names}
	for key := range b.Names {
		reads.Ops = append(reads.Ops, engine.Op{Verb: engine.Read, Keys: []int{key}})
	}
	for _, step := range []*engine.Batch{rivals, b, reads} {
		if len(step.Ops) == 0 || w.t.Failed() {
			continue
		}
		inGo := *step
		inGo.Results = nil // or both would write to the same
		if err := cmp.Diff(w.golang.Update(ctx, &inGo), w.lua.Update(ctx, step)); err != "" {
			w.t.Errorf("the errors differ: %s", err)
		} else if diff := cmp.Diff(inGo.Results, step.Results, cmpopts.EquateEmpty(), cmpopts.IgnoreUnexported(engine.State{}, engine.Meter{})); diff != "" {
			w.t.Errorf("ops %+v (-Go +Lua): %s", step.Ops, diff)
		}
	}
	return nil
}

func TestTheScriptAgreesWithTheEngine(t *testing.T) {
	client := redistest.Client(t, redistest.URL(t))
	for seed := range uint64(32) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random, clock, name := rand.New(rand.NewPCG(seed, 1)), clockwork.NewFakeClockAt(time.Date(2027, 1, 31, 23, 59, 30, 0, time.UTC)), testserver.Name()
			w := &twin{t: t, lua: redisstore.New(client, redisstore.WithClock(clock)), golang: plain{clock, map[string][]byte{}}, random: rand.New(rand.NewPCG(seed, 2))}
			config := func() throttle.Config {
				n, period := 2+random.Int64N(60), []time.Duration{time.Second, 7 * time.Second}[random.IntN(2)]
				limits := []throttle.Limit{
					throttle.Rate(n, period), throttle.Rate(n/2, period).PerTenant(), throttle.Rate(n*20, time.Minute).Cost("words"), throttle.TokenBucket(9, n, period),
					throttle.TokenBucket(20, n, period).Stepped().PerTenant(), throttle.FixedWindow(n, 3*period), throttle.SlidingWindow(n, period).Per("route"),
					throttle.Daily(5*n, time.UTC).PerTenant(), throttle.Concurrency(n).Lease(time.Second),
				}
				if seed%2 == 1 { // one bucket alone
					one := []throttle.Limit{throttle.Rate(n*n*n, period), throttle.TokenBucket(n/2, n, period)}[seed/2%2]
					if seed/4%2 == 0 {
						one = one.PerTenant()
					}
					return throttle.Config{Name: name, Store: w, Clock: clock, Limits: []throttle.Limit{one}}
				}
				limits = append(limits[:1:1], slices.DeleteFunc(limits[1:], func(throttle.Limit) bool { return random.IntN(2) == 0 })...)
				return throttle.Config{Name: name, Store: w, Clock: clock, Limits: limits[min(int(seed%3/2), len(limits)-1):], Adaptive: seed%3 == 0}
			}
			b, err := throttle.NewBucket(config())
			clock.Advance(20 * time.Second) // the steps back must not reach before the bucket was made
			for step := 0; step < 100 && err == nil && !t.Failed(); step++ {
				w.mu.Lock()
				clock.Advance([]time.Duration{0, 0, 3 * time.Millisecond, 170 * time.Millisecond, 2 * time.Second, -40 * time.Millisecond}[random.IntN(6)])
				w.mu.Unlock()
				if err = act(t.Context(), b, random); random.IntN(40) == 0 {
					err = b.Update(config())
				}
			}
			if _, last := b.Status(t.Context(), ""); err != nil || last != nil {
				t.Error(err, last)
			}
		})
	}
}

// act does one of the things that a program can do with a bucket.
func act(ctx context.Context, b *throttle.Bucket, random *rand.Rand) error {
	tenant := []string{"", "a", "b"}[random.IntN(3)]
	switch random.IntN(40) {
	case 0:
		return b.Pause(ctx, tenant, time.Second)
	case 1:
		return b.Override(ctx, tenant, 30, time.Second, 3*time.Second)
	case 2:
		return b.Reset(ctx, tenant)
	}
	d, err := b.Take(ctx, throttle.Request{Tenant: tenant, Keys: map[string]string{"route": fmt.Sprint(random.IntN(2))}, Costs: map[string]int64{"words": random.Int64N(30)}})
	if err != nil || !d.Granted {
		return err
	}
	defer d.Grant.Release()
	switch random.IntN(8) {
	case 0:
		return d.Grant.Return(ctx)
	case 1:
		return d.Grant.Settle(ctx, map[string]int64{"words": random.Int64N(90)})
	case 2:
		d.Grant.Remaining("", random.Int64N(9), time.Second)
	case 3:
		d.Grant.Throttled(throttle.Refusal{Wait: time.Duration(random.IntN(2)) * 300 * time.Millisecond})
	}
	d.Grant.Accepted()
	return nil
}
