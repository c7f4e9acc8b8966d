package consumer

import (
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/consumer/internal/breaker"
	"github.com/paceline-go/paceline/consumer/internal/lanes"
)

// longWait is how long an event is held before the log names it, and how often it does.
const longWait = time.Minute

// waitingFor returns what keeps the run from going faster.
func (r *run) waitingFor() (Reason, string) {
	a, counts, most := &r.asker, r.lanes.Counts(), r.breakers.Concurrency()
	open := r.breakers.Status("")
	if open.State == breaker.Closed {
		for tenant := range r.lanes.Tenants() { // unless one is closed, any of theirs stands for all
			open = r.breakers.Status(tenant)
			if open.State == breaker.Closed {
				break
			}
		}
	}
	ready := counts.Startable + counts.DueRetries
	switch blocking := r.outboxes.blocking(r.ReadAheadBytes, r.now); {
	case r.over:
		return WaitNothing, ""
	case open.State == breaker.Down:
		return WaitBreaker, open.Cause.Error()
	case open.State != breaker.Closed:
		return WaitHalted, open.Cause.Error()
	case blocking != nil:
		return WaitBroker, blocking.Error()
	case a.failures.count > 0 && counts.Lanes > 0:
		return WaitStore, a.failures.last.Error()
	case a.running >= most*9/10 && a.running > 0 && ready > a.asking && most < r.Concurrency:
		return WaitCalls, fmt.Sprintf("the API is slow, so at most %d are in flight", most)
	case a.running >= most*9/10 && a.running > 0 && ready > a.asking:
		return WaitConcurrency, ""
	case ready > 0:
		wait, ok := r.Bucket.Waiting()
		if !ok && r.now.Sub(a.lastWaitAt) < 2*longestBackOff {
			wait = a.lastWait
		}
		if wait.Paused {
			return WaitPause, wait.Limit
		}
		return WaitLimit, wait.Limit
	case r.fetcher.failures.count > 0:
		return WaitBroker, "fetching: " + r.fetcher.failures.last.Error()
	case counts.HeldBack > 0 && r.held.sawTenant:
		return WaitTenantLimit, ""
	case counts.Tenants > 0:
		return WaitCalls, ""
	case r.outboxes.unstorable > 0:
		return WaitBroker, r.outboxes.unstorableCause.Error()
	}
	return WaitEvents, ""
}

// remind names in the log what has long been waiting.
func (r *run) remind(counts lanes.Counts) {
	j, held := &r.journal, r.held.count()
	full := r.held.share(&r.Config) >= 0.9 && r.trimmer.stuck(r.now) && !r.fetcher.exhausted
	if full && counts.HeldBack+counts.Behind >= held/2 && r.now.Sub(j.floodAt) >= repeatEvery {
		j.floodAt = r.now
		if top := busiest(1, r.lanes.Tenants(), r.breakers); len(top) > 0 {
			j.log.Warn("the read-ahead is full of waiting events that cannot be set aside, and they block those behind them: raise read_ahead",
				zap.String("tenant", top[0].Name), zap.Int("its_events", top[0].Held), zap.Int("held", held))
		}
	}
	if held == 0 || r.now.Before(j.remindAt) {
		return
	}
	e := r.held.oldest()
	s := &e.Value
	j.remindAt = s.message.Fetched.Add(longWait)
	if r.now.Before(j.remindAt) {
		return
	}
	j.remindAt = r.now.Add(longWait)
	reason, detail := r.waitingFor()
	level, cause := zap.WarnLevel, "waiting for "+string(reason)+": "+detail
	switch own := r.breakers.Status(e.Key.Tenant); {
	case s.stage != unsettled && s.delay == nil:
	case own.State != breaker.Closed && s.stage == unsettled:
		cause = own.Cause.Error()
	case s.delay != nil:
		cause = s.delay.Error()
	case s.failure.Err != nil && reason != WaitPause && reason != WaitStore && reason != WaitBroker:
		cause = s.failure.Error()
	case s.call != nil && s.call.state.Load() == running:
		level, cause = zap.InfoLevel, "its call has begun, and waits for the API or for its next token"
	case reason == WaitLimit || reason == WaitTenantLimit || reason == WaitConcurrency:
		level = zap.InfoLevel
	}
	if (reason == WaitBreaker || reason == WaitHalted) && counts.Untried == 0 && counts.Behind > 0 {
		cause += "; every order key waits behind a failing event, so if the API is up, those are bad: end them with max_age, or with a rule that makes their reply permanent"
	}
	j.log.Log(level, "an event has waited long", zap.String("event", s.message.ID), tenantField(e.Key.Tenant),
		zap.Duration("waited", r.now.Sub(s.message.Fetched).Round(time.Second)), zap.String("cause", cause), zap.Int("held", held))
}
