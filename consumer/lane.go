package consumer

import (
	"container/list"
	"maps"
	"slices"
	"strconv"
	"time"
)

// limitedFor is how long after its last refusal a lane still counts as waiting on its own limit.
const limitedFor = time.Second

// lane queues the jobs that draw on the same limits: those of one tenant, plan and set of keys.
type lane struct {
	key    laneKey
	jobs   list.List // of *job
	events int       // in its jobs, queued or asking
	turn   *list.Element

	// window is how many jobs may ask at once. It grows with each grant and
	// shrinks at a refusal, so that a slow lane does not crowd the bucket.
	asking, window int

	parked *time.Timer // set while it may not ask
	// limitedUntil is set while its own limit is what it waits for.
	limitedUntil time.Time
	filling      *time.Timer // set while its batch waits for more events
}

func (l *lane) front() *job { return l.jobs.Front().Value.(*job) }

func (l *lane) heldBack() bool { return !l.limitedUntil.IsZero() || l.filling != nil }

type laneKey struct{ tenant, plan, keys string }

func laneOf(route Route) laneKey {
	var keys []byte
	if len(route.Keys) > 0 {
		for _, name := range slices.Sorted(maps.Keys(route.Keys)) {
			keys = strconv.AppendQuote(strconv.AppendQuote(keys, name), route.Keys[name])
		}
	}
	return laneKey{route.Tenant, route.Plan, string(keys)}
}

// admit puts an event whose turn has come into its lane.
func (r *run) admit(e *event) {
	e.job = &job{events: []*event{e}, tenant: e.tenant, since: r.now}
	r.enqueue(e.job, false)
}

func (r *run) enqueue(j *job, front bool) {
	key := laneOf(j.events[0].route)
	l := r.lanes[key]
	if l == nil {
		l = &lane{key: key, window: 1}
		r.lanes[key] = l
	}
	j.state, j.lane = queued, l
	if front {
		j.place = l.jobs.PushFront(j)
	} else {
		j.place = l.jobs.PushBack(j)
	}
	r.resize(l, len(j.events))
}

// count adds a lane's events to the run's totals, or with a sign of -1 takes them out.
func (r *run) count(l *lane, sign int) {
	if l.heldBack() {
		r.heldBack += sign * l.events
	} else {
		r.startable += sign * l.events
	}
}

func (r *run) resize(l *lane, by int) {
	r.count(l, -1)
	l.events += by
	r.count(l, +1)
	r.offer(l)
}

// offer gives a lane a place in the turns if it has a job to start, and takes it away if not.
func (r *run) offer(l *lane) {
	r.fill(l)
	ready := l.jobs.Len() > 0 && l.asking < l.window && l.parked == nil && l.filling == nil
	switch {
	case ready && l.turn == nil:
		l.turn = r.turns.PushBack(l)
	case !ready && l.turn != nil:
		r.turns.Remove(l.turn)
		l.turn = nil
	}
	if l.events == 0 && r.lanes[l.key] == l {
		delete(r.lanes, l.key)
		if l.parked != nil {
			l.parked.Stop()
		}
	}
}

// fill holds a lane back while its next batch is short and may still wait.
func (r *run) fill(l *lane) {
	var wait time.Duration
	if n := l.jobs.Len(); n > 0 && n-1+len(l.front().events) < r.BatchSize && !l.front().sealed && !r.fetcher.exhausted {
		wait = r.BatchWait - r.now.Sub(l.front().since)
	}
	if (wait > 0) == (l.filling != nil) {
		return
	}
	r.count(l, -1)
	if wait > 0 {
		l.filling = r.after(wait, func() {
			r.offer(l)
			if l.filling != nil { // its front has changed since
				l.filling.Reset(r.BatchWait - r.now.Sub(l.front().since))
			}
		})
	} else {
		l.filling.Stop()
		l.filling = nil
	}
	r.count(l, +1)
}

// take removes the lane's next job, made as large as a batch may be.
func (r *run) take(l *lane) *job {
	j := l.front()
	l.jobs.Remove(j.place)
	for !j.sealed && l.jobs.Len() > 0 && !l.front().sealed && len(j.events)+len(l.front().events) <= r.BatchSize {
		next := l.front()
		l.jobs.Remove(next.place)
		for _, e := range next.events {
			e.job, j.events = j, append(j.events, e)
		}
	}
	j.state = moving
	return j
}

// park keeps a lane from asking for a while, because of a limit or a breaker of its own.
func (r *run) park(l *lane, wait time.Duration) {
	r.count(l, -1)
	l.limitedUntil = r.now.Add(wait + limitedFor)
	r.count(l, +1)
	if l.parked == nil {
		l.parked = r.after(wait, func() {
			l.parked = nil
			r.offer(l)
		})
	}
	r.offer(l)
}

// freeLanes counts as startable again the lanes that have not been refused for a while.
func (r *run) freeLanes() {
	if r.heldBack == 0 {
		return
	}
	for _, l := range r.lanes {
		if !l.limitedUntil.IsZero() && r.now.After(l.limitedUntil) {
			r.count(l, -1)
			l.limitedUntil = time.Time{}
			r.count(l, +1)
		}
	}
}
