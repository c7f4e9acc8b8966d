package simulation

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/memqueue"
	"github.com/paceline-go/paceline/throttle"
)

var (
	seeds   = flag.Uint64("seeds", defaultSeeds, "run the seeds from 1 to this")
	oneSeed = flag.Uint64("seed", 0, "run only this seed")
)

func TestGuaranteesHoldUnderFaults(t *testing.T) {
	first, last := uint64(1), *seeds
	if *oneSeed > 0 {
		first, last = *oneSeed, *oneSeed
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, rand.New(rand.NewPCG(seed, 0)))
				if w.run(); len(w.flaws) > 0 {
					t.Errorf("replay with -seed %d\n%s\nplan: %+v\nfaults: %v",
						seed, strings.Join(w.flaws[:min(5, len(w.flaws))], "\n"), w.plan, w.plan.faults)
				}
			})
		})
	}
}

// world is the fleet and what it shares.
type world struct {
	*checker
	t       *testing.T
	queue   *memqueue.Queue
	store   throttle.Store
	fleet   []*process
	running sync.WaitGroup
}

func newWorld(t *testing.T, random *rand.Rand) *world {
	p := newPlan(random)
	w := &world{
		checker: &checker{plan: p, began: time.Now(), events: map[string]*event{}, owners: map[string]*event{}, calls: map[string][]time.Duration{}},
		t:       t,
		queue:   memqueue.New(memqueue.Config{Lease: p.lease, Ordered: p.ordered, MaxFetch: p.maxFetch}),
		store:   throttle.NewMemoryStore(),
		fleet:   make([]*process, p.workers),
	}
	lastOf := map[string]*event{}
	for i := range p.events {
		e := &event{id: fmt.Sprint("event ", i), tenant: fmt.Sprint("tenant ", random.IntN(p.tenants)), poison: random.IntN(30) == 0}
		if p.trouble != "" && i < 12 {
			e.tenant = troubled
		}
		key := fmt.Sprint(e.tenant, "/", random.IntN(2))
		if p.ordered {
			e.before, lastOf[key] = lastOf[key], e
		}
		w.events[e.id] = e
		if err := w.queue.Send(t.Context(), &queue.Message{Body: []byte(e.id), Key: []byte(key)}); err != nil {
			t.Fatal(err)
		}
	}
	return w
}

func (w *world) run() {
	const step = 10 * time.Millisecond
	w.Lock()
	for worker := range w.fleet {
		w.start(worker)
	}
	w.Unlock()
	var lives []*process
	for from := time.Duration(0); from < faultsEnd+30*time.Second && w.queue.Len() > 0; from += step {
		w.Lock()
		for _, f := range w.plan.faults {
			if from <= f.from && f.from < from+step {
				lives = append(lives, w.fleet[f.worker])
				w.strike(f)
			}
		}
		for _, p := range append(lives, w.fleet...) {
			p.excuseIfCutOff()
		}
		w.Unlock()
		time.Sleep(step)
	}
	for w.queue.Len() > 0 && w.now() < 2*troubleEnds {
		time.Sleep(time.Second)
	}
	for _, p := range w.fleet {
		p.stop()
	}
	w.running.Wait()
	w.ended(w.queue.Len())
	time.Sleep(time.Minute) // the buckets' last reports go out
}

// strike plays the faults that happen at an instant.
func (w *world) strike(f fault) {
	switch p := w.fleet[f.worker]; f.kind {
	case crash, restart:
		p.crashed = f.kind == crash
		p.stop()
		w.start(f.worker)
	case rebalance:
		for m := range p.leases {
			m.Lease.Revoke()
		}
		p.revoked()
	}
}

func (w *world) start(worker int) {
	ctx, stop := context.WithCancel(w.t.Context())
	p := &process{
		checker: w.checker, Source: w.queue.Source(), worker: worker, store: w.store, stop: stop, revoked: func() {},
		leases: map[*queue.Message]time.Duration{}, unacked: map[*queue.Message]*event{},
	}
	w.fleet[worker] = p
	limits := []throttle.Limit{throttle.Rate(int64(w.plan.rate), time.Second)}
	if w.plan.tenantRate > 0 {
		limits = append(limits, throttle.Rate(int64(w.plan.tenantRate), time.Second).PerTenant())
	}
	bucket, err := throttle.NewBucket(throttle.Config{
		Name: "api", Store: p, Limits: limits, Clock: skewed{clockwork.NewRealClock(), w.plan.skews[worker]},
	})
	if err != nil {
		w.t.Fatal(err)
	}
	c, err := consumer.New(consumer.Config{
		Source: p, Bucket: bucket, BatchHandler: p.call, BatchSize: w.plan.batch, DeadLetters: sinks{p}, Results: sinks{p},
		Timeout: callTimeout, MaxAttempts: maxAttempts, ReadAhead: w.plan.readAhead,
		Route: func(m *queue.Message) (consumer.Route, error) { return consumer.Route{Tenant: p.event(m).tenant}, nil },
	})
	if err != nil {
		w.t.Fatal(err)
	}
	w.running.Go(func() {
		err := c.Run(ctx)
		w.Lock()
		defer w.Unlock()
		w.require(ctx.Err() != nil, "a worker outlasts every fault", fmt.Sprint(err))
	})
}
