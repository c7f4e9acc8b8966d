package consumer

import (
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/verdict"
)

const keptFailures = 10

// tally is what a run has done so far.
type tally struct {
	counts        Counts
	failures      []Failure // oldest first
	blockWarnedAt time.Time
}

func (r *run) noteCall(j *job, v verdict.Error, took time.Duration) {
	r.counts.Calls++
	r.metrics.calls[v.Kind].Inc()
	r.metrics.took.Observe(took.Seconds())
	if !j.since.IsZero() {
		r.metrics.waited.Observe((r.now.Sub(j.since) - took).Seconds())
		j.since = time.Time{}
	}
	if v.Kind == verdict.Throttled {
		r.counts.Throttled++
	}
	if v.Kind != verdict.Done && v.Kind != verdict.Permanent { // that one is noted as its dead letter
		r.noteFailure(j.events[0], v.Kind.String(), v.Error())
	}
}

func (r *run) noteFailure(e *event, outcome, reason string) {
	r.failures = append(r.failures[max(0, len(r.failures)-keptFailures+1):],
		Failure{At: r.now, ID: e.message.ID, Tenant: clip(e.route.Tenant), Outcome: outcome, Reason: clip(reason)})
}

func (r *run) noteDone(e *event) {
	r.counts.Done++
	r.metrics.done.Inc()
	r.metrics.age.Observe(max(0, r.now.Sub(e.born).Seconds()))
}

func (r *run) noteDead(e *event) {
	r.counts.Dead++
	r.metrics.dead.Inc()
	trail := e.stored.Trail
	r.noteFailure(e, "dead letter", trail.Reason)
	r.Logger.Warn("dead letter", zap.String("event", trail.Origin), zap.String("token", trail.Token), zap.String("reason", trail.Reason))
}

func (r *run) noteRepeat() {
	r.counts.Repeated++
	r.metrics.repeated.Inc()
}

func (r *run) noteReleased() {
	r.counts.Released++
	r.metrics.released.Inc()
}

// publish sets the gauges.
func (r *run) publish() {
	r.metrics.held.Set(float64(r.held.count()))
	r.metrics.running.Set(float64(r.running))
	current, _ := r.waitingFor()
	for reason, gauge := range r.metrics.waiting {
		if reason == current {
			gauge.Set(1)
		} else {
			gauge.Set(0)
		}
	}
}

// warnIfBlocked names the tenant whose backlog fills the memory and hides the events behind it.
func (r *run) warnIfBlocked() {
	full := r.held.count() >= r.ReadAhead*9/10 || r.held.bytes >= r.ReadAheadBytes*9/10
	if !full || !r.held.sawTenant || r.fetcher.exhausted || r.heldBack+r.held.behind < r.held.count()/2 || r.now.Sub(r.blockWarnedAt) < remindEvery {
		return
	}
	r.blockWarnedAt = r.now
	if top := r.busiest(1); len(top) > 0 && top[0].Held >= r.held.count()/10 {
		r.Logger.Warn("the read-ahead is full of one tenant's waiting events, which block those behind them",
			zap.String("tenant", top[0].Name), zap.Int("its_events", top[0].Held), zap.Int("held", r.held.count()))
	}
}
