package consumer

import (
	"container/list"
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/throttle"
)

// tickEvery is how often a run looks at its leases and at what time alone has changed.
const tickEvery = 100 * time.Millisecond

// run is the state of one Run. Goroutines make the slow calls and bring the
// outcomes back through do, so all of the state is under one lock.
type run struct {
	Config
	source  queue.Info
	metrics metrics
	// base carries the values of Run's context, but does not end with it.
	base    context.Context
	workers sync.WaitGroup
	idle    chan func() // to the goroutines that have finished a job
	ended   chan struct{}

	mu  sync.Mutex
	now time.Time // read once for each do
	// seq numbers the starts and ends of calls, which a clock cannot always tell apart.
	seq uint64

	fetcher fetcher
	held    holding
	tenants map[string]*tenant
	lanes   map[laneKey]*lane
	turns   list.List // of *lane: those with a job to offer, next first
	// startable and heldBack count the events in lanes that are, and are not, free to start.
	startable, heldBack int

	asking, running int // jobs waiting for a token, and in a call
	waits           context.Context
	cancelWaits     context.CancelFunc
	askAgainAt      time.Time          // the bucket said not to ask before this
	lastWait        throttle.WaitError // its latest reason
	lastWaitAt      time.Time
	callRate        meter
	eventRate       meter

	api                       health // of the API as a whole
	callTrouble, storeTrouble trouble
	lastDone                  time.Time // of the latest success
	lastStopped               string    // the tenant that was halted since then
	unreadable                int       // events in a row that never reached a lane; -1 once one has

	extending     bool
	extendTrouble trouble
	outboxes

	tally
	stopping, over bool
	err            error
}

func newRun(ctx context.Context, config Config, source queue.Info, m metrics) *run {
	r := &run{
		Config: config, source: source, metrics: m,
		base:          context.WithoutCancel(ctx),
		idle:          make(chan func()),
		ended:         make(chan struct{}),
		held:          holding{lastOfKey: map[string]*event{}},
		tenants:       map[string]*tenant{},
		lanes:         map[laneKey]*lane{},
		callTrouble:   trouble{what: "calls"},
		storeTrouble:  trouble{what: "asking the store"},
		extendTrouble: trouble{what: "extending leases"},
	}
	r.waits, r.cancelWaits = context.WithCancel(r.base)
	r.fetcher = newFetcher(r.base)
	r.openOutboxes()
	return r
}

// loop keeps time for the run until it is over.
func (r *run) loop(ctx context.Context, revoked <-chan struct{}) error {
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	stop := ctx.Done()
	r.do(r.tick)
	for {
		select {
		case <-stop:
			stop = nil
			r.do(func() { r.stop(nil) })
		case <-revoked:
			r.do(r.tick)
		case <-ticker.C:
			r.do(r.tick)
		case <-r.ended:
			r.workers.Wait()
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
	change()
	r.dispatch()
	r.fetch()
	r.flush()
	if r.held.count() == 0 && r.fetcher.calls == 0 && (r.stopping || r.fetcher.exhausted) {
		r.over = true
		r.cancelWaits()
		r.fetcher.cancel()
		r.publish()
		close(r.idle)
		close(r.ended)
	}
}

// after runs change through do once the wait has passed.
func (r *run) after(wait time.Duration, change func()) *time.Timer {
	return time.AfterFunc(wait, func() { r.do(change) })
}

func (r *run) tick() {
	r.sweep()
	r.extend()
	r.freeLanes()
	r.warnIfBlocked()
	r.publish()
}

// stop starts no more calls and hands back every event that is not in one.
func (r *run) stop(cause error) {
	if r.err == nil {
		r.err = cause
	}
	if !r.stopping {
		r.stopping = true
		r.Logger.Debug("stopping", zap.Int("calls_in_flight", r.running))
		r.fetcher.cancel()
		r.interruptWaits()
		r.after(0, r.sweep) // the caller may be in the middle of moving an event
	}
}

func (r *run) giveUp(cause error) { r.stop(fmt.Errorf("%w: %w", ErrGaveUp, cause)) }

// interruptWaits sends every job that is waiting for a token back to its lane.
func (r *run) interruptWaits() {
	r.cancelWaits()
	r.waits, r.cancelWaits = context.WithCancel(r.base)
}
