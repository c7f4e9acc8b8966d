package consumer

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/consumer/internal/backlog"
	"github.com/paceline-go/paceline/consumer/internal/breaker"
	"github.com/paceline-go/paceline/consumer/internal/lanes"
	"github.com/paceline-go/paceline/consumer/internal/policy"
	"github.com/paceline-go/paceline/queue"
)

const (
	// tickEvery is how often a run looks at its leases and at what time alone has changed.
	tickEvery = 100 * time.Millisecond
	// idleTenants is how many tenants' health is remembered beyond those that may have events held.
	idleTenants = 10_000
)

// run wires the parts of one Run together. Goroutines make the slow calls and bring the outcomes
// back through do, so all of the state is under one lock.
type run struct {
	Config
	source queue.Info
	// base carries the values of Run's context, but does not end with it.
	base    context.Context
	workers pool
	inbox   inbox
	ended   chan struct{}

	mu     sync.Mutex
	now    time.Time // read once for each do
	timer  *time.Timer
	wakeAt time.Time // when the timer fires

	fetcher  fetcher
	held     holding
	shelf    shelf
	trimmer  trimmer
	filling  filling
	lanes    *lanes.Lanes[eventState]
	asker    asker
	policy   policy.Policy
	breakers *breaker.Table
	outboxes outboxes
	journal  journal

	callFailures, extendFailures streak
	extending                    bool

	stopping, over bool
	err            error
}

func newRun(ctx context.Context, config Config, source queue.Info, m metrics) *run {
	base := context.WithoutCancel(ctx)
	rejectedBackoff := time.Minute
	if source.Finite {
		rejectedBackoff = time.Second // someone is waiting for it to end
	}
	r := &run{
		Config: config, source: source, base: base, ended: make(chan struct{}), workers: pool{idle: make(chan func())},
		inbox:   inbox{ready: make(chan struct{}, 1)},
		fetcher: newFetcher(base),
		lanes:   lanes.New[eventState](config.BatchSize, config.BatchWait),
		asker:   newAsker(base),
		policy: policy.Policy{
			MaxAttempts: config.MaxAttempts, RetryFor: config.RetryFor,
			HoldRefusals: config.HaltAfter > 0, DeadLetterUnknown: config.DeadLetterUnknown,
		},
		breakers: breaker.New(breaker.Config{
			Isolated: config.IsolateTenants, Tenants: config.ReadAhead + idleTenants, HaltAfter: config.HaltAfter,
			MaxBackoff: config.MaxBackoff, RejectedBackoff: rejectedBackoff, Concurrency: config.Concurrency, Timeout: config.Timeout,
		}),
		outboxes:       newOutboxes(),
		journal:        newJournal(config.Logger, m),
		callFailures:   streak{what: "calls"},
		extendFailures: streak{what: "extending leases"},
	}
	r.held.shares, r.shelf = backlog.NewShares(config.ReadAhead, config.ReadAheadBytes, config.BatchSize), newShelf(r)
	r.timer = time.NewTimer(tickEvery)
	return r
}

// loop keeps time for the run until it is over.
func (r *run) loop(ctx context.Context, revoked <-chan struct{}) error {
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	defer r.timer.Stop()
	stop := ctx.Done()
	r.do(r.tick)
	for {
		select {
		case <-stop:
			stop = nil
			r.do(func() {
				r.stop(nil)
				r.sweep()
			})
		case <-r.inbox.ready:
			runtime.Gosched() // calls that are ready to run get to report too
			r.do(func() {
				for _, report := range r.inbox.take() {
					if report.ended {
						r.decide(report.call)
					} else {
						r.began(report.call)
					}
				}
			})
		case <-revoked:
			r.do(func() {
				if r.source.Exclusive { // a rebalance, and not one message's lease
					r.filling = filling{}
				}
				r.tick()
			})
		case <-ticker.C:
			r.do(r.tick)
		case <-r.timer.C:
			r.do(func() {})
		case <-r.ended:
			r.workers.close()
			return r.err
		}
	}
}

// do makes a change under the lock, then starts whatever the change allows.
func (r *run) do(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.over {
		return
	}
	r.now = time.Now()
	r.lanes.Advance(r.now)
	change()
	r.dispatch()
	r.shelf.work(false)
	r.fetch()
	r.flush()
	for _, at := range []time.Time{r.lanes.DueAt(), r.outboxes.dueAt(r.now), r.asker.notBefore, r.fetcher.notBefore} {
		if at.After(r.now) && (at.Before(r.wakeAt) || !r.wakeAt.After(r.now)) {
			r.wakeAt = at
			r.timer.Reset(at.Sub(r.now))
		}
	}
	shelved := r.shelf.state()
	if r.held.count() == 0 && r.fetcher.calls == 0 && !shelved.busy && (r.stopping || r.fetcher.exhausted && len(shelved.aside) == 0) {
		r.over = true
		r.asker.cancel()
		r.fetcher.cancel()
		r.journal.metrics.publish(0, 0, 0, WaitNothing)
		close(r.ended)
	}
}

func (r *run) tick() {
	r.sweep()
	r.extend()
	r.noteStalls()
	if r.LatestOnly {
		r.held.pinReplaced()
	}
	r.trimmer.trim(r)
	r.shelf.work(true)
	r.filling.check(&r.fetcher, r.shelf.state(), r.now)
	counts := r.lanes.Counts()
	r.lanes.SetCrowded(r.held.share(&r.Config)*float64(counts.Retries) > float64(r.held.count())/2)
	if o := &r.outboxes; r.source.Finite && o.unstorable > 0 && o.unstorable == r.held.count() && !r.moreToFetch() && !r.shelf.state().busy {
		r.stop(gaveUp(o.unstorableCause))
	}
	reason, _ := r.waitingFor()
	r.journal.metrics.publish(r.held.count(), r.asker.running, r.shelf.state().count(), reason)
	r.remind(counts)
}

// stop starts no more calls. The next sweep hands back every event that is not in one.
func (r *run) stop(cause error) {
	if r.err == nil {
		r.err = cause
	}
	if !r.stopping {
		r.stopping = true
		r.Logger.Debug("stopping", zap.Int("calls_in_flight", r.asker.running))
		r.fetcher.cancel()
		r.asker.interrupt()
	}
}

// failed records a failure of the store, the broker or a sink, and ends a finite run in which they have gone on for too long.
func (r *run) failed(s *streak, err error) {
	s.fail(err, r.now, r.Logger)
	if r.source.Finite && s.lasted(r.GiveUp, r.now) {
		r.stop(gaveUp(s.describe(r.now)))
	}
}

func gaveUp(cause error) error { return fmt.Errorf("%w: %w", ErrGaveUp, cause) }
