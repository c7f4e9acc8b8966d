// Package admin watches a worker and serves what it sees: a status page, its JSON, metrics and health checks.
package admin

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/internal/pipeline"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/throttle"
)

const (
	historyLength = 300 // samples, one a second
	// recent is the number of samples that a rate is taken over, and between looks at a broker's backlog.
	recent = 5
	// trend is the number of samples over which a shrinking backlog gives the fleet's speed.
	trend = 30
)

// Monitor samples a worker's pipelines once a second.
type Monitor struct {
	worker  *pipeline.Worker
	version string
	mu      sync.Mutex
	watches []*watch
}

type watch struct {
	*pipeline.Pipeline
	samples []sample
	// These come from the broker and the store, which may be slow, so they are read on the side.
	backlog *int64
	settled int64 // the events that this worker had finished by then
	bucket  throttle.Status
}

type sample struct {
	at      time.Time
	counts  consumer.Counts
	inCalls time.Duration
	backlog *int64
	cap     float64
}

// NewMonitor returns a Monitor of the pipelines that the worker has now.
func NewMonitor(worker *pipeline.Worker, version string) *Monitor {
	m := &Monitor{worker: worker, version: version}
	for _, p := range worker.Pipelines {
		m.watches = append(m.watches, &watch{Pipeline: p})
	}
	return m
}

// Run samples until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	every := func(period func() time.Duration, do func()) {
		running.Go(func() {
			for {
				do()
				select {
				case <-ctx.Done():
					return
				case <-time.After(period()):
				}
			}
		})
	}
	second := func() time.Duration { return time.Second }
	for _, w := range m.watches {
		every(second, func() { m.sample(w) })
		every(second, func() { m.readBucket(ctx, w) })
		every(func() time.Duration { return m.backlogPeriod(w) }, func() { m.readBacklog(ctx, w) })
	}
}

func (m *Monitor) sample(w *watch) {
	counts := w.Consumer.Status().Counts
	m.mu.Lock()
	defer m.mu.Unlock()
	w.samples = append(w.samples[max(0, len(w.samples)-historyLength):], sample{time.Now(), counts, w.TimeInCalls(), w.backlog, w.cap()})
}

func (m *Monitor) readBucket(ctx context.Context, w *watch) {
	status, _ := w.API.Bucket.Status(ctx, "") // the consumer reports a store that is down
	m.mu.Lock()
	defer m.mu.Unlock()
	w.bucket = status
}

// backlogPeriod is short for a file, and for a source that has only just been opened.
func (m *Monitor) backlogPeriod(w *watch) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w.Config.From.File != "" || w.backlog == nil && len(w.samples) < recent {
		return time.Second / 4
	}
	return recent * time.Second
}

func (m *Monitor) readBacklog(ctx context.Context, w *watch) {
	var backlog *int64
	if measurer, ok := w.Source.(queue.Measurer); ok && w.Consumer.Status().Open {
		if count, err := measurer.Backlog(ctx); err == nil {
			backlog = &count
		}
	}
	status := w.Consumer.Status()
	m.mu.Lock()
	defer m.mu.Unlock()
	w.backlog, w.settled = backlog, finished(status.Counts)
}

// finished counts the events that have left the backlog.
func finished(c consumer.Counts) int64 { return c.Done + c.Dead + c.Replaced }

// cap returns the calls a second that the fleet may make now, or 0 if no shared limit says.
func (w *watch) cap() float64 {
	if w.bucket.Rate > 0 {
		return w.bucket.Rate
	} else if limit := w.API.Config().Built.Cap; !math.IsInf(limit, 0) {
		return limit
	}
	return 0
}

// Report returns the worker's state, without reaching the broker or the store.
func (m *Monitor) Report() Report {
	report := Report{Version: m.version, Store: m.worker.Store.Address.String()}
	for _, w := range m.watches {
		status := w.Consumer.Status()
		m.mu.Lock()
		report.Pipelines = append(report.Pipelines, w.report(status))
		m.mu.Unlock()
	}
	return report
}

func (w *watch) report(s consumer.Status) PipelineReport {
	r := PipelineReport{
		Name: w.Name, Source: s.Source.Name, Upstream: w.Config.To, Waiting: s.Waiting, Detail: s.Detail,
		Done: s.Done, Dead: s.Dead, Throttled: s.Throttled, Held: s.Held, InFlight: s.Running,
		Replaced: s.Replaced, Postponed: s.Postponed, SetAside: s.SetAside,
	}
	if s.CannotSetAside != "" {
		r.Warnings = append(r.Warnings, "A tenant's backlog cannot be set aside, and may delay the others: "+s.CannotSetAside)
	}
	if w.backlog != nil {
		r.Backlog = new(max(0, *w.backlog-max(0, finished(s.Counts)-w.settled)))
	}
	for _, t := range s.Tenants {
		r.Tenants = append(r.Tenants, Tenant{Name: t.Name, Held: t.Held, SetAside: t.SetAside, Halted: t.Halted})
	}
	for _, f := range s.Failures {
		r.Failures = append(r.Failures, Failure(f))
	}
	for i := 1; i < len(w.samples); i++ {
		from, to := w.samples[i-1], w.samples[i]
		r.History = append(r.History, Point{to.at, float64(to.counts.Calls-from.counts.Calls) / to.at.Sub(from.at).Seconds(), to.cap})
	}
	if limit := w.cap(); limit > 0 {
		r.Cap = &limit
	}
	if len(w.samples) > 1 {
		w.forecast(&r, s)
	}
	r.Summary = r.summarize(w.bucket.Paused)
	return r
}
