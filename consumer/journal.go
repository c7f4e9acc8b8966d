package consumer

import (
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/paceline-go/paceline/consumer/internal/breaker"
	"github.com/paceline-go/paceline/verdict"
)

const (
	keptFailures = 10
	// maxNote bounds the reason and the reply in a dead letter.
	maxNote = 1024
	// An event is named in the log after each setbacksToName failed or throttled tries, but no
	// more than linesToRepeat such lines are written in each repeatEvery.
	setbacksToName, linesToRepeat = 5, 10
)

// journal is what a run has done so far, for its counts, its metrics and its log.
type journal struct {
	log, sampled *zap.Logger
	metrics      metrics
	counts       Counts
	failures     []Failure // oldest first
	remindAt     time.Time
	floodAt      time.Time // when a tenant that fills the memory was last named
}

func newJournal(log *zap.Logger, m metrics) journal {
	return journal{log: log, metrics: m, sampled: log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, repeatEvery, linesToRepeat, 0)
	}))}
}

func (j *journal) callBegan(events []*event, now time.Time) {
	if first := &events[0].Value; !first.called {
		j.metrics.waited.Observe(now.Sub(first.message.Fetched).Seconds())
	}
	for _, e := range events {
		e.Value.called, e.Value.delay = true, nil
	}
}

func (j *journal) callEnded(kind verdict.Kind, took time.Duration) {
	j.counts.Calls++
	j.metrics.calls[kind].Inc()
	j.metrics.took.Observe(took.Seconds())
	if kind == verdict.Throttled {
		j.counts.Throttled++
	}
}

// setback records a try that leaves a job's events unfinished.
func (j *journal) setback(failed *job, now time.Time) {
	first := failed.Events[0]
	v := &first.Value.failure
	j.noteFailure(first, v.Kind.String(), v.Error(), now)
	if tries := failed.History.Setbacks; tries%setbacksToName == 0 {
		j.sampled.Warn("an event keeps failing or being throttled", zap.String("event", first.Value.message.ID),
			tenantField(first.Key.Tenant), zap.Int("tries", tries), zap.Int("batch", len(failed.Events)), zap.Error(v.Err))
	}
}

func (j *journal) noteFailure(e *event, outcome, reason string, now time.Time) {
	j.failures = append(j.failures[max(0, len(j.failures)-keptFailures+1):],
		Failure{At: now, ID: e.Value.message.ID, Tenant: clip(e.Key.Tenant), Outcome: outcome, Reason: clip(reason)})
}

func (j *journal) done(e *event, now time.Time) {
	j.counts.Done++
	j.metrics.done.Inc()
	j.metrics.age.Observe(max(0, now.Sub(e.Value.born).Seconds()))
}

func (j *journal) dead(e *event, now time.Time) {
	j.counts.Dead++
	j.metrics.dead.Inc()
	trail := e.Value.stored.Trail
	j.noteFailure(e, "dead letter", trail.Reason, now)
	j.log.Warn("dead letter", zap.String("event", trail.Origin), zap.String("token", trail.Token), zap.String("reason", trail.Reason))
}

func (j *journal) repeated() {
	j.counts.Repeated++
	j.metrics.repeated.Inc()
}

func (j *journal) replaced() {
	j.counts.Replaced++
	j.metrics.replaced.Inc()
}

func (j *journal) postponed() {
	j.counts.Postponed++
	j.metrics.postponed.Inc()
}

func (j *journal) released(err error) {
	j.counts.Released++
	j.metrics.released.Inc()
	if err != nil {
		j.log.Debug("handing an event back failed", zap.Error(err))
	}
}

func (j *journal) breakerOpened(s breaker.Status) {
	if s.State == breaker.Down {
		j.log.Warn("the API is down; holding the events and probing", zap.Error(s.Cause), tenantField(s.Tenant))
	} else {
		j.log.Error("halted until a probe succeeds; the events are kept", zap.Error(s.Cause), tenantField(s.Tenant))
	}
}

func (j *journal) breakerClosed(s breaker.Status) {
	j.log.Info("the API answers again; resuming", tenantField(s.Tenant))
}

func tenantField(tenant string) zap.Field {
	if tenant == "" {
		return zap.Skip()
	}
	return zap.String("tenant", tenant)
}

// clip returns a short copy of a text, in valid UTF-8.
func clip(note string) string {
	return strings.Clone(strings.ToValidUTF8(note[:min(len(note), maxNote)], "\ufffd"))
}
