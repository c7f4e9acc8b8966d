package consumer

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/verdict"
)

const (
	// An event that is throttled or stopped while its tenant's other calls pass earns
	// a strike. A suspect pauses no one; with more strikes it spends attempts.
	strikesToSuspect = 2
	strikesToCharge  = 4
	// longestWait bounds a wait that a reply asks of one event.
	longestWait = 25 * time.Hour
)

// judge decides what becomes of a job's events after its call.
func (r *run) judge(j *job, err error, took time.Duration) {
	r.running, r.seq = r.running-1, r.seq+1
	probe := j.probes
	r.vacate(j)
	each, itemized := errors.AsType[queue.Errors](err)
	switch {
	case itemized && r.BatchHandler != nil:
		r.judgeItems(j, each, took, probe)
	case neverSent(err) || j.lost && err != nil:
		j.lost = false
		r.rest(j, tickEvery)
	default:
		v := verdict.Of(err)
		r.noteCall(j, v, took)
		r.conclude(j, v, probe)
	}
}

// judgeItems settles each event of a batch on its own. Those that failed alike are tried again together.
func (r *run) judgeItems(j *job, each queue.Errors, took time.Duration, probe bool) {
	var groups [verdict.Stop + 1][]*event
	var first [verdict.Stop + 1]verdict.Error
	for i, e := range j.events {
		v := verdict.Of(each[i])
		if v.Kind == verdict.Retry && slices.Contains(each, nil) {
			v.Kind = verdict.Later // its neighbours passed, so this is no outage
		}
		if groups[v.Kind] == nil || v.Wait > first[v.Kind].Wait {
			first[v.Kind] = v
		}
		groups[v.Kind], e.failure = append(groups[v.Kind], e), &v
	}
	r.noteCall(j, first[slices.IndexFunc(groups[:], func(g []*event) bool { return g != nil })], took)
	for kind, events := range groups {
		if events != nil {
			r.conclude(j.part(events), first[kind], probe)
		}
	}
}

// conclude applies one verdict to all of a job's events.
func (r *run) conclude(j *job, v verdict.Error, probe bool) {
	if v.Kind == verdict.Unknown && r.DeadLetterUnknown {
		r.callFailed(j, v, probe)
		r.buryAll(j, v, "outcome unknown: ")
		return
	}
	switch v.Kind {
	case verdict.Done:
		r.succeeded(j)
		for len(j.events) > 0 {
			r.finish(j.events[0])
		}
	case verdict.Permanent:
		r.answered(j)
		r.refuse(j, &v)
	case verdict.Later:
		r.answered(j)
		r.retry(j, v, true)
	case verdict.Throttled, verdict.Stop:
		r.turnedAway(j, v, probe)
	default:
		r.retry(j, v, r.blame(j, v, probe))
	}
}

// blame reports whether a failure that an outage could explain is the job's own:
// it is if a call that began after the job's last try has succeeded.
func (r *run) blame(j *job, v verdict.Error, probe bool) bool {
	h := r.healthOf(j.tenant)
	own := v.Kind != verdict.Outage && j.failedAt > 0 && h.lastSuccess > j.failedAt && !h.open
	if own && j.unjudged && h.lastOpen < j.failedAt {
		j.attempts++
	}
	j.unjudged = v.Kind != verdict.Outage && j.failedAt == 0
	j.guilty = j.guilty || own
	if j.guilty && !probe && h.failures == 0 && v.Kind != verdict.Outage {
		// Nothing suggests an outage. At the end of a finite run no other call is left to say more.
		if r.source.Finite && r.now.Sub(r.lastDone) >= r.GiveUp {
			j.lastChance = true
		}
		return own || j.lastChance
	}
	r.callFailed(j, v, probe)
	return own
}

// turnedAway handles a throttle or a stop. Neither is the event's fault, unless
// it draws them again and again while the other calls of its tenant pass.
func (r *run) turnedAway(j *job, v verdict.Error, probe bool) {
	t := j.tenant
	suspect := j.strikes >= strikesToSuspect
	struck := j.failedAt > 0 && t.health.lastSuccess > j.failedAt && t.passed-j.passed > 4*(t.refused-j.refused)
	if struck {
		j.strikes++
	}
	if !suspect {
		t.refused++
	}
	j.passed, j.refused = t.passed, t.refused
	if suspect && struck {
		r.retry(j, v, j.strikes > strikesToCharge)
		return
	}
	if v.Kind == verdict.Stop {
		r.halt(j, v.Err, probe)
	} else {
		r.answered(j)
	}
	if v.Kind == verdict.Stop || v.Wait == 0 {
		r.failed(&r.callTrouble, v.Err)
	}
	if suspect {
		r.retry(j, v, false)
		return
	}
	j.failedAt = r.seq
	r.requeue(j, false) // last, so that another event is the first to try again
}

// retry rests a job until its next try, or ends it if the failure was its last attempt.
func (r *run) retry(j *job, v verdict.Error, charged bool) {
	if j.backoff.Multiplier == 0 {
		j.backoff = *newBackoff(r.MinBackoff, r.MaxBackoff)
	}
	j.failedAt = r.seq
	if charged {
		j.attempts++
	}
	spent := charged && (j.attempts >= r.MaxAttempts || j.lastChance)
	switch {
	case j.whole() && charged && (spent || j.attempts >= 2):
		r.split(j)
	case spent:
		r.refusedForGood(j, v.Err)
		r.buryAll(j, v, fmt.Sprintf("failed %d times: ", j.attempts))
	case v.Wait > 0 && v.Kind == verdict.Later:
		r.rest(j, min(v.Wait, longestWait))
	default:
		r.rest(j, max(min(v.Wait, longestWait), j.backoff.NextBackOff()))
	}
}

// refuse ends a job that can never succeed as it is.
func (r *run) refuse(j *job, err error) {
	if j.whole() {
		r.split(j)
		return
	}
	j.attempts++
	r.refusedForGood(j, err)
	r.buryAll(j, verdict.Of(err), "")
}

// whole reports whether a batch's last failure was not pinned on its members.
func (j *job) whole() bool { return len(j.events) > 1 && j.events[0].failure == nil }

// split halves a batch to find the event that spoils it. The halves start with a clean record.
func (r *run) split(j *job) {
	half := len(j.events) / 2
	for _, events := range [][]*event{j.events[half:], j.events[:half]} {
		part := j.part(events)
		part.history = history{lastChance: j.lastChance, guilty: j.lastChance}
		r.requeue(part, true)
	}
}

func (r *run) buryAll(j *job, shared verdict.Error, prefix string) {
	for len(j.events) > 0 {
		e, v := j.events[0], shared
		if e.failure != nil {
			v = *e.failure
		}
		r.bury(e, prefix+v.Error(), v.Reply, max(1, j.attempts))
	}
}
