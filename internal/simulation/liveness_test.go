package simulation

import "slices"

// checkProgress holds each unfinished event against its bound, and reports whether any still has time.
// One that took effect is unfinished until it is acknowledged: if that or its answer was lost, it is sent again.
// Bad events that look like an outage have no bound, nor have events behind a failing one in their order key.
func (w *world) checkProgress() (pending bool) {
	now := w.now()
	for _, e := range w.backlog {
		if e.dead || e.deleted() {
			continue
		}
		bound, awaited := w.bounds.of(e, w.plan)
		blocked := e.blocked() || e.effects > 0 && w.keyFails(e) || e.bad && w.looksDown(e.tenant)
		// When only events that fail are left, a throttled one pauses the others, and RetryFor leaves out pauses.
		paused := e.bad && w.plan.trouble == throttledResource && now < w.bounds.troubleEnds
		waits := now < w.plan.faults.end() || w.inTrouble(e) || paused
		if blocked || waits {
			e.freeSince = now + pollEvery
		}
		if blocked || !awaited {
			continue
		}
		if now-e.freeSince <= bound {
			pending = true
			continue
		}
		w.require(false, w.promiseTo(e), e.id, "has been free to go since", e.freeSince)
	}
	return pending
}

// keyFails reports whether the queue holds a failing event of e's order key, which a repeat of e may wait for.
func (w *world) keyFails(e *event) bool {
	return w.plan.ordered && slices.ContainsFunc(w.backlog, func(other *event) bool {
		return other.key == e.key && (other.bad || other.troubled && other.effects == 0) && !other.deleted()
	})
}

func (w *world) looksDown(tenant string) bool {
	return slices.ContainsFunc(w.fleet, func(p *process) bool { return p.streaks.looksDown(tenant) })
}

// promiseTo names the guarantee that a late event breaks, by what stands in its way.
func (w *world) promiseTo(e *event) string {
	switch {
	case e.bad:
		return "a bad event becomes a dead letter"
	case e.flooding:
		return "a backlog that was set aside is delivered"
	case w.plan.flood.tenants > 0:
		return "one tenant's backlog holds up no other"
	case w.plan.trouble != "" && w.now() <= w.bounds.troubleEnds+pollEvery:
		return "one tenant or resource holds up no other"
	case slices.ContainsFunc(w.backlog, func(other *event) bool { return other.bad && !other.dead }):
		return "bad events hold up no good one"
	}
	return "every healthy event is delivered in time"
}

// checkQueue holds what is left in the queue against what has finished.
func (w *world) checkQueue() {
	queued := map[*event]bool{}
	for _, m := range w.queue.Unfinished() {
		queued[w.events[string(m.Body)]] = true
	}
	for _, e := range w.backlog {
		w.require(e.finished() || queued[e], "nothing is lost", e.id)
		w.require(e.effects == 0 || !queued[e] || w.keyFails(e), "a delivered event is acknowledged", e.id)
	}
}
