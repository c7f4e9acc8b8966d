package simulation

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/memqueue"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/upstream"
)

// pollEvery is how often progress and the logs are checked.
const pollEvery = time.Second

// world is the fleet and what it shares.
type world struct {
	*checker
	t         *testing.T
	queue     *memqueue.Queue
	store     throttle.Store
	fleet     []*process // the latest life of each worker
	processes []*process // every life
	running   sync.WaitGroup
	over      bool
}

func newWorld(t *testing.T, random *rand.Rand) *world {
	c := newChecker(random)
	w := &world{
		checker: c, t: t, store: throttle.NewMemoryStore(), fleet: make([]*process, c.plan.workers),
		queue: memqueue.New(memqueue.Config{Lease: c.plan.lease, Ordered: c.plan.ordered, MaxFetch: c.plan.maxFetch}),
	}
	for _, e := range w.backlog {
		w.must(w.queue.Send(t.Context(), &queue.Message{Body: []byte(e.id), Key: []byte(e.key)}))
	}
	return w
}

// must panics, since a worker is also started off the test's goroutine.
func (w *world) must(err error) {
	if err != nil {
		panic(err)
	}
}

func (w *world) run() {
	w.Lock()
	for worker := range w.fleet {
		w.start(worker)
	}
	for _, f := range w.plan.faults {
		timer := time.AfterFunc(f.from, func() { w.strike(f) })
		defer timer.Stop()
	}
	w.Unlock()
	for !w.poll() {
		time.Sleep(pollEvery)
	}
	w.running.Wait()
	time.Sleep(time.Minute) // the buckets' last reports go out
}

// poll stops the fleet, and says so, once there is no more to see.
func (w *world) poll() (over bool) {
	w.Lock()
	defer w.Unlock()
	pending := w.checkProgress()
	if w.onlyDelayed() {
		w.lastFinish = w.now()
	}
	w.checkLogs()
	// What stays in the queue is watched for long enough that the log must name it.
	watched := w.now()-w.quietSince() > longWait
	if w.queue.Len() > 0 && (pending || !watched) {
		return false
	}
	w.checkQueue()
	w.checkCauses()
	w.over = true
	for _, p := range w.fleet {
		p.stop()
	}
	return true
}

// strike plays the start of a fault.
func (w *world) strike(f fault) {
	w.Lock()
	defer w.Unlock()
	if w.over {
		return
	}
	w.record("fault: %s", f)
	switch p := w.fleet[f.worker]; f.kind {
	case crash, restart:
		p.crashed = f.kind == crash
		p.stop()
		p.readLog()
		w.start(f.worker)
	case rebalance:
		for m := range p.leases {
			m.Lease.Revoke()
		}
		p.revoked()
	}
	for _, p := range w.processes {
		if p.cutOff() {
			for m := range p.unacked {
				p.excuse(m)
			}
		}
		if p.crashed || p.hit(brokerDown) {
			for m := range p.copied {
				p.excuseCopy(m)
			}
		}
	}
}

func (w *world) start(worker int) {
	ctx, cancel := context.WithCancel(w.t.Context())
	journal, logger := newJournal()
	p := &process{
		checker: w.checker, Source: w.queue.Source(), worker: worker, store: w.store, cancel: cancel, revoked: func() {},
		journal: journal, streaks: streaks{},
		received: map[string]bool{}, leases: map[*queue.Message]lease{}, unacked: map[*queue.Message]*event{},
		copied: map[*queue.Message]bool{},
	}
	w.fleet[worker], w.processes = p, append(w.processes, p)
	bucket, err := throttle.NewBucket(throttle.Config{
		Name: "api", Store: p, Limits: w.plan.limits(), Logger: logger,
		Clock: skewed{clockwork.NewRealClock(), w.plan.skews[worker]},
	})
	w.must(err)
	server, network := serve(p)
	p.client, err = upstream.New(upstream.Config{Bucket: bucket, Account: upstream.Account{URL: apiURL}, Dial: network.dial})
	w.must(err)
	config := consumer.Config{
		Source: p, Bucket: bucket, Handler: p.handle, DeadLetters: sinks{p}, Results: sinks{p}, Logger: logger,
		Timeout: callTimeout, ReadAhead: w.readAhead, MaxAttempts: w.plan.maxAttempts,
		MinBackoff: w.plan.minBackoff, MaxBackoff: w.plan.maxBackoff,
		RetryFor: w.plan.retryFor, HeadStart: w.plan.headStart,
		Route: func(m *queue.Message) (consumer.Route, error) { return consumer.Route{Tenant: p.event(m).tenant}, nil },
	}
	if w.plan.batch > 1 {
		config.Handler, config.BatchHandler, config.BatchSize = nil, p.handleBatch, w.plan.batch
	}
	c, err := consumer.New(config)
	w.must(err)
	w.running.Go(func() {
		defer server.Close()
		err := c.Run(ctx)
		w.Lock()
		defer w.Unlock()
		w.require(p.stopped, "a worker outlasts every fault", err)
	})
}

// skewed is a worker's wrong clock.
type skewed struct {
	clockwork.Clock
	by time.Duration
}

func (s skewed) Now() time.Time                  { return s.Clock.Now().Add(s.by) }
func (s skewed) Since(t time.Time) time.Duration { return s.Now().Sub(t) }
func (s skewed) Until(t time.Time) time.Duration { return t.Sub(s.Now()) }
