package consumer

import (
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/verdict"
)

// failuresToOpen is how many different jobs must fail in a row to open a breaker.
const failuresToOpen = 5

// health is a circuit breaker, for the whole API or for one tenant. While it is
// open, one job at a time goes out as a probe.
type health struct {
	lastSuccess uint64 // the seq at which the latest successful call started
	lastOpen    uint64 // the seq at which the breaker last closed
	failures    int    // different jobs that have failed since failingFrom
	failingFrom uint64
	refusals    int // events refused for good since the last success

	open bool
	// halted is set if only a person can mend the cause. With needsSuccess, a refusal does not show that one has.
	halted, needsSuccess bool
	cause                error
	probeAt              time.Time
	prober               *job
	failedProbes         int
	staleProbe           bool // the last probe had failed before, so it proved little
	backoff              *backoff.ExponentialBackOff
}

func (h *health) blocks(now time.Time) bool {
	return h.open && (h.prober != nil || now.Before(h.probeAt))
}

// wantsProbe reports whether an event must be fetched to probe with. Otherwise
// a few bad events could hold the breaker open.
func (h *health) wantsProbe(startable int, now time.Time) bool {
	return !h.blocks(now) && startable == 0 || h.staleProbe
}

// healthOf returns the breaker that a tenant's outages count against.
func (r *run) healthOf(t *tenant) *health {
	if r.IsolateTenants && t.name != "" {
		return &t.health
	}
	return &r.api
}

// succeeded records a call that did its work.
func (r *run) succeeded(j *job) {
	j.tenant.passed++
	r.lastDone, r.lastStopped = r.now, ""
	for _, h := range []*health{&r.api, &j.tenant.health} {
		h.lastSuccess, h.refusals = max(h.lastSuccess, j.started), 0
		if j.started > h.failingFrom {
			r.mend(h, j.tenant)
		}
	}
	r.recovered(&r.callTrouble)
}

// answered records a call that shows the API to be up, whatever it made of the event.
func (r *run) answered(j *job) {
	for _, h := range []*health{&r.api, &j.tenant.health} {
		if j.started > h.failingFrom && !h.needsSuccess {
			r.mend(h, j.tenant)
		} else if h.open && j.started > h.failingFrom {
			r.probeFailed(h, j)
		}
	}
}

func (r *run) mend(h *health, t *tenant) {
	if h.open {
		r.Logger.Info("the API answers again; resuming", r.tenantField(h, t))
		*h = health{lastSuccess: h.lastSuccess, lastOpen: r.seq, refusals: h.refusals}
	}
	h.failures = 0
}

// callFailed records a call that an outage could explain.
func (r *run) callFailed(j *job, v verdict.Error, probe bool) {
	r.failed(&r.callTrouble, v.Err)
	if probe {
		r.probesFailed(j)
	}
	h := r.healthOf(j.tenant)
	if h.open {
		return
	}
	if h.failures == 0 {
		h.failingFrom = r.seq
	}
	if j.failedAt < h.failingFrom {
		h.failures++
	}
	if h.failures >= failuresToOpen {
		r.Logger.Warn("the API is down; holding the events and probing", zap.Error(v.Err), r.tenantField(h, j.tenant))
		r.trip(h, v.Err, newBackoff(250*time.Millisecond, 4*time.Second))
	}
}

// halt opens a breaker for a cause that only a person can mend: the job's
// tenant's, or everyone's if it has none or is the second tenant stopped in a row.
func (r *run) halt(j *job, cause error, probe bool) {
	t := j.tenant
	if probe {
		r.probesFailed(j)
	}
	h := &t.health
	if t.name == "" || !r.IsolateTenants && !h.halted && r.lastStopped != "" && r.lastStopped != t.name {
		h = &r.api
	}
	r.lastStopped = t.name
	r.haltFor(h, t, cause)
}

func (r *run) haltFor(h *health, t *tenant, cause error) {
	if !h.halted {
		r.Logger.Error("halted until the cause is mended; the events are kept", zap.Error(cause), r.tenantField(h, t))
		h.halted, h.failingFrom = true, r.seq
		r.trip(h, cause, newBackoff(time.Second, time.Minute))
	}
}

// refusedForGood counts a job that ends in dead letters. A long run of those is a wrong URL rather than bad events.
func (r *run) refusedForGood(j *job, cause error) {
	r.recovered(&r.callTrouble)
	h, limit := r.healthOf(j.tenant), r.HaltAfter
	if h.lastSuccess > 0 {
		limit *= 10
	}
	if h.refusals += len(j.events); limit > 0 && h.refusals >= limit {
		h.needsSuccess = true
		r.haltFor(h, j.tenant, fmt.Errorf("%d events in a row were refused, the last because: %w", h.refusals, cause))
	}
}

func (r *run) trip(h *health, cause error, probes *backoff.ExponentialBackOff) {
	h.open, h.cause, h.backoff, h.failedProbes = true, cause, probes, 0
	h.probeAt = r.now.Add(probes.NextBackOff())
	if h == &r.api {
		r.interruptWaits()
	}
}

func (r *run) probesFailed(j *job) {
	for _, h := range []*health{&r.api, &j.tenant.health} {
		if h.open {
			r.probeFailed(h, j)
		}
	}
}

func (r *run) probeFailed(h *health, j *job) {
	h.probeAt, h.staleProbe = r.now.Add(h.backoff.NextBackOff()), j.failedAt > 0
	if h.failedProbes++; h.halted && h.failedProbes >= 2 && r.source.Finite && r.allHalted() {
		r.giveUp(h.cause)
	}
}

// allHalted reports whether every event that is held waits for a person.
func (r *run) allHalted() bool {
	if r.api.halted {
		return true
	}
	for _, t := range r.tenants {
		if !t.health.halted {
			return false
		}
	}
	return true
}

func (r *run) tenantField(h *health, t *tenant) zap.Field {
	if h == &r.api {
		return zap.Skip()
	}
	return zap.String("tenant", t.name)
}
