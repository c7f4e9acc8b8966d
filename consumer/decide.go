package consumer

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/paceline-go/paceline/consumer/internal/breaker"
	"github.com/paceline-go/paceline/consumer/internal/policy"
	"github.com/paceline-go/paceline/verdict"
)

// failuresToGiveUp keeps a finite run from giving up by chance when its calls are far apart.
const failuresToGiveUp = 7

// byCaution lists the failures, from the one that asks for most caution to the one that asks for least.
var byCaution = []verdict.Kind{verdict.Stop, verdict.Throttled, verdict.Outage, verdict.Unknown, verdict.Retry, verdict.Later, verdict.Permanent}

// decide takes a call's result to the breakers and the policy, and does what they say.
func (r *run) decide(c *call) {
	a, j, history, result := &r.asker, c.job, c.job.History, &c.result
	a.running--
	c.detach()
	if result.cutShort {
		r.unfinished(c, result.err)
		return
	}
	size, lead := len(j.Events), j.Events[0]
	passed, failed := sortOut(j, result)
	if len(passed) > 0 || result.took >= r.Timeout {
		r.breakers.Took(&c.health, result.took)
	}
	if len(passed) > 0 {
		r.callFailures.succeed(r.now, r.Logger)
		for _, was := range r.breakers.Passed(&c.health) {
			r.journal.breakerClosed(was)
			r.lanes.Resume(was.Tenant, lead)
		}
		for _, e := range passed {
			r.finish(e)
		}
	}
	seen := breaker.Outcome{Kind: verdict.Done, History: history, Passed: len(passed), Failed: size - len(passed), Whole: size > 1 && result.items == nil}
	if len(failed) == 0 {
		r.journal.callEnded(verdict.Done, result.took)
		r.breakers.End(&c.health, seen, r.now)
		return
	}

	worst := worstOf(failed[0].Events)
	seen.Kind, seen.Cause = worst.Value.failure.Kind, worst.Value.failure.Err
	stated := seen.Kind == verdict.Throttled && worst.Value.failure.Wait > 0
	r.journal.callEnded(seen.Kind, result.took)
	peers := r.breakers.Peers(&c.health, history)
	if r.source.Finite {
		counts := r.lanes.Counts()
		peers.OutOfTime = r.callFailures.lasted(r.GiveUp, r.now)
		peers.NoneUntried = r.fetcher.empty(r.now) && counts.Untried == 0 && (counts.Behind == 0 || peers.OutOfTime)
	}
	held := false
	for i, part := range failed {
		v := worstOf(part.Events).Value.failure
		var d policy.Decision
		d, part.History = r.policy.Decide(history, peers, policy.Outcome{
			Call: c.health.Number, Kind: v.Kind, Wait: v.Wait, Spent: result.took + j.Rested,
			Whole: seen.Whole, Alone: c.request.Blamed, Final: v.Final,
		})
		if v.Kind == verdict.Permanent && (!seen.Whole || v.Final) {
			seen.Refused++
			if peers.LastPass < c.health.Number {
				peers.Refusals++
			}
		}
		if i == 0 {
			seen.OwnFault, held = d.OwnFault, d.Action == policy.Retry || d.Action == policy.Requeue
		}
		r.apply(part, d)
	}
	for _, opened := range r.breakers.End(&c.health, seen, r.now) {
		r.journal.breakerOpened(opened)
		if opened.Tenant == "" {
			a.interrupt()
			continue
		}
		for _, e := range r.held.events {
			if e.Value.call != nil && e.Key.Tenant == opened.Tenant {
				e.Value.call.withdraw()
			}
		}
	}
	switch {
	case stated:
		r.callFailures.count = 0 // a wait that the API states is no failure
	case (held || peers.BreakerOpen) && seen.Kind != verdict.Later && len(passed) == 0:
		r.callFailures.fail(seen.Cause, r.now, r.Logger)
		if r.source.Finite && !r.worthGoingOn(seen.Kind) {
			r.stop(gaveUp(fmt.Errorf("%s: %w", worst.Value.message.ID, r.callFailures.describe(r.now))))
		}
	}
}

// unfinished takes back a call that we kept from finishing. Its events wait as if they alone were throttled.
func (r *run) unfinished(c *call, err error) {
	j := c.job
	r.breakers.Cancel(&c.health)
	for _, e := range j.Events {
		e.Value.failure = verdict.Error{Kind: verdict.Throttled, Err: err}
	}
	var d policy.Decision
	d, j.History = r.policy.Decide(j.History, policy.Peers{}, policy.Outcome{Kind: verdict.Throttled, Alone: true})
	r.apply(j, d)
}

// sortOut gives each event its verdict, and returns those that passed and jobs for those that
// did not, the gravest first. Events that failed alike stay together, but each refusal stands alone.
func sortOut(j *job, result *callResult) (passed []*event, failed []*job) {
	if result.err == nil {
		return slices.Clone(j.Events), nil
	}
	if result.items == nil {
		v := verdict.Of(result.err)
		for _, e := range j.Events {
			e.Value.failure = v
		}
		return nil, []*job{j}
	}
	byKind := map[verdict.Kind][]*event{}
	for i, e := range j.Events {
		e.Value.failure = verdict.Of(result.items[i])
		byKind[e.Value.failure.Kind] = append(byKind[e.Value.failure.Kind], e)
	}
	for _, kind := range byCaution {
		size := max(1, len(byKind[kind]))
		if kind == verdict.Permanent {
			size = 1
		}
		for events := range slices.Chunk(byKind[kind], size) {
			failed = append(failed, j.Part(events))
		}
	}
	return byKind[verdict.Done], failed
}

// worstOf returns the event that was asked to wait longest.
func worstOf(events []*event) *event {
	return slices.MaxFunc(events, func(a, b *event) int { return cmp.Compare(a.Value.failure.Wait, b.Value.failure.Wait) })
}

// apply carries out the policy's decision on a job that did not succeed.
func (r *run) apply(j *job, d policy.Decision) {
	if d.Action == policy.DeadLetter {
		for _, e := range slices.Clone(j.Events) {
			v := &e.Value.failure
			r.deadLetter(e, d.Reason+v.Error(), v.Reply, max(1, j.History.Attempts))
		}
		return
	}
	for _, e := range j.Events {
		e.Value.message.Result = nil
	}
	r.journal.setback(j, r.now)
	r.dropStale(j)
	j.Rested = 0
	switch {
	case len(j.Events) == 0:
	case d.Action == policy.Split && len(j.Events) > 1:
		r.lanes.Split(j)
	case d.Action == policy.Requeue:
		r.lanes.Requeue(j)
	case d.Backoff:
		if j.Backoff.Multiplier == 0 {
			j.Backoff = newBackoff(r.MinBackoff, r.longestBackoff())
		}
		j.Rested = j.Backoff.NextBackOff()
		r.lanes.RetryAfter(j, max(d.Wait, j.Rested))
	default:
		r.lanes.RetryAfter(j, d.Wait)
	}
}

// worthGoingOn reports whether a finite run, whose latest call has failed in this way, may yet
// finish an event. It gives up only once it has tried all that could tell bad events from an outage.
func (r *run) worthGoingOn(latest verdict.Kind) bool {
	outOfTime := r.callFailures.lasted(r.GiveUp, r.now)
	switch {
	case !outOfTime && latest != verdict.Stop:
		return true
	case latest == verdict.Outage || latest == verdict.Throttled:
		return r.callFailures.count < failuresToGiveUp
	}
	upstream := r.breakers.Status("")
	if upstream.State == breaker.Closed && r.moreToFetch() {
		return true
	}
	return slices.ContainsFunc(r.held.events, func(e *event) bool {
		scope, events := upstream, r.held.count()
		if scope.State == breaker.Closed {
			scope, events = r.breakers.Status(e.Key.Tenant), r.lanes.EventsOf(e.Key.Tenant)
		}
		switch j := e.Job(); {
		case e.Value.stage != unsettled:
			return false
		case !outOfTime && scope.State != breaker.Rejected:
			return true
		case scope.State != breaker.Closed:
			return scope.Depth <= 2*events // the probes have yet to reach the last event
		default:
			// A batch will be halved, and an event that is untried or at fault will end. So will any
			// other, by retry_for, if the memory is full and the source has more.
			return j == nil || len(j.Events) > 1 || j.History.Failures == 0 || j.History.Attempts > 0 || !r.fetcher.empty(r.now) || len(r.shelf.state().aside) > 0
		}
	})
}
