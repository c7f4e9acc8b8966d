package waitq

import (
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// Queue is the waiters of one process. The zero value is empty.
type Queue struct {
	// Answers has the waiters that the queue has refused or given a head start. Its owner adds its own, and wakes them all.
	Answers Answers

	lanes      lanes
	line       sharedLine
	own        ownTurns
	headStarts headStarts
	shared     sharedWait
	booked     block // the latest start for which someone sleeps
	batches    int
}

// sharedWait is the wait for the shared limits, as last heard.
type sharedWait struct {
	block  block
	askAt  time.Duration
	pollAt time.Duration // when all long waits are next checked
	losses int
	offer  int // how many waiters the next batch takes; 0 is all that fit
}

// Add puts w in line, or answers it if what was last heard from the store already rules it out.
func (q *Queue) Add(w *Waiter) {
	w.State = Queued
	l := q.lanes.join(w)
	if w.seq == 0 {
		w.Delay = q.knownTooLong(w.Arrived, w)
	}
	if w.Delay != nil {
		q.Drop(w)
		q.Answers.Add(w)
		return
	}
	if w.Rank.Stage != NotStarted && l.members == 1 {
		q.shared.askAt = 0 // what blocks the others, such as a lack of slots, need not block it
	}
	q.lanes.insert(w)
}

func (q *Queue) knownTooLong(now time.Duration, w *Waiter) *Delay {
	l := w.lane
	if k := q.blocker(l); k.cause.Rule < 0 || l.members > 1 && l.block.isSet() {
		if delay := k.refuse(now, w, l.members-1); delay != nil {
			return delay
		}
	}
	if now < q.line.notBefore {
		return q.line.delay(block{}).refuse(now, w, 0)
	}
	return nil
}

// blocker returns what holds up l, which may be nil.
func (q *Queue) blocker(l *lane) block {
	if k := q.shared.block; l == nil || !l.parked || k.cause.Rule < 0 {
		return k
	}
	return l.block
}

// Leave takes out a waiter whose caller has given up, and returns what it was waiting for.
func (q *Queue) Leave(now time.Duration, w *Waiter) *Delay {
	delay := q.line.delay(q.blocker(w.lane)).delay(now, 0)
	if w.State == Queued && w.lane != nil {
		q.remove(w)
	}
	w.State = Gone
	return delay
}

func (q *Queue) remove(w *Waiter) {
	if w.prev == nil && w.lane.mixed {
		// What blocked this one need not block a smaller one behind it.
		w.lane.block, q.shared.block = block{}, block{}
	}
	q.lanes.unlink(w)
	q.Drop(w)
}

// Drop forgets a waiter that was in flight.
func (q *Queue) Drop(w *Waiter) {
	if w.lane == nil {
		return
	}
	q.lanes.retire(w)
	if q.lanes.members == 0 {
		q.shared.block, q.shared.askAt, q.shared.offer = block{}, 0, 0
	}
}

// Granted forgets a waiter that has its Booking.
func (q *Queue) Granted(w *Waiter, inTheFuture bool) {
	l := w.lane
	q.line.granted(w)
	q.lanes.served(l)
	q.own.granted(l.id.keys, q.line.ahead >= 1)
	if l.losses > 0 || l.block.isSet() {
		l.losses, l.block = 0, block{}
	}
	q.shared.losses = 0
	if inTheFuture {
		q.booked = block{layout: w.Demand.Layout, cause: w.Demand.Layout.Pacer(), until: w.Booking.Start}
	}
	q.Drop(w)
}

// Len returns how many waiters are not in flight.
func (q *Queue) Len() int { return q.lanes.listed }

// IsCalm reports whether no waiter is known to be blocked.
func (q *Queue) IsCalm() bool {
	return !q.shared.block.isSet() && q.line.wants == nil && len(q.lanes.parked) == 0
}

// Due returns when the store should next be asked for a waiter, or Forever.
func (q *Queue) Due() time.Duration {
	switch {
	case q.lanes.anyReady():
		return q.line.due(q.shared.askAt)
	case len(q.lanes.parked) > 0:
		return max(q.line.due(q.shared.askAt), q.lanes.parked[0].askAt)
	}
	return timing.Forever
}

// Retry forgets what blocked the waiters, so that they ask again at once.
func (q *Queue) Retry() {
	q.lanes.unparkDue(timing.Forever)
	q.shared.block, q.shared.askAt, q.line.notBefore = block{}, 0, 0
}

// SlotsFreed lets those ask again who may be waiting for the slots of keys.
func (q *Queue) SlotsFreed(keys []string) {
	if q.shared.block.endUnknown {
		q.shared.askAt = 0
	}
	q.lanes.unparkKeys(keys, func(k block) bool { return k.endUnknown })
}

// Refunded lets those ask again whom tokens given back on keys may help.
func (q *Queue) Refunded(now time.Duration, keys []string) {
	helps := func(k block) bool { return k.cause.Rule > 0 }
	if helps(q.shared.block) {
		q.shared.askAt = min(q.shared.askAt, now+SlotPoll/5)
	}
	q.lanes.unparkKeys(keys, helps)
}

// PassOnHeadStart notes a call that took prepared to get to its first Spend, and waited there.
func (q *Queue) PassOnHeadStart(now time.Duration, layout *rules.Layout, prepared, waited time.Duration) {
	q.headStarts.passOn(now, layout, prepared, waited)
}

// HasHeadStarts reports whether GiveHeadStarts has any to give.
func (q *Queue) HasHeadStarts() bool { return q.headStarts.free > 0 }

// GiveHeadStarts answers the callers that are next in line, as far as there are head starts.
func (q *Queue) GiveHeadStarts(m timing.Moment) {
	for w := q.headStarts.next(m.Now, &q.lanes); w != nil; w = q.headStarts.next(m.Now, &q.lanes) {
		q.lanes.served(w.lane)
		q.remove(w)
		w.Booking = Booking{Start: m.Now, Made: timing.Micros(m.Now - m.Offset), Early: true}
		q.Answers.Add(w)
	}
}

// Waiting returns what the first waiter is blocked on, or nil.
func (q *Queue) Waiting(now time.Duration) *Delay {
	k := q.shared.block
	if !k.isSet() && len(q.lanes.parked) > 0 {
		k = q.lanes.parked[0].block
	}
	if !k.isSet() && q.lanes.members > 0 {
		k = q.line.block
	}
	if !k.isSet() && q.booked.until > now {
		k = q.booked
	}
	if !k.isSet() {
		return nil
	}
	return k.delay(now, 0)
}

// Ask is the terms of a Take.
type Ask struct {
	Flags       engine.Flags
	Lead, Ahead float64
}

// Batch is a store call that is being put together.
type Batch interface {
	// AddTake adds a waiter, unless the batch is full.
	AddTake(w *Waiter, ask Ask) bool
	// AddTurn adds an op whose result is for p.Answered. If the call fails, p.Leave is due.
	AddTurn(keys []string, op *engine.Op, p *Place)
}

// Offer adds to a batch the waiters that are due, in order. Each is then owed Granted, Refused or Drop.
func (q *Queue) Offer(m timing.Moment, set *rules.Set, batch Batch) {
	q.lanes.unparkDue(m.Now)
	if q.Due() > m.Now {
		return
	}
	q.lanes.unparkStarted()
	q.line.begin(m.Now, set)
	q.batches++
	o := offer{Queue: q, Moment: m, set: set, batch: batch}
	q.lanes.drain(o.add)
	o.askForTurns()
}

// Refused puts back the waiters that a batch did not grant, answers those that cannot wait, and decides when to ask
// again. It ends each batch that Offer added to, in which so many were granted.
func (q *Queue) Refused(m timing.Moment, storeNow float64, granted int, refusals []Refusal) {
	r := requeue{Queue: q, Moment: m, storeNow: storeNow, granted: granted}
	r.run(refusals)
	q.GiveHeadStarts(m)
}

// outOfStep returns how many starts of its own limits a lane has lost, if it may go ahead of the shared line for that, or 0.
// The process's turns may always come just after another has used such a start. So the lane may go ahead in place of
// the next turn and, if that does not help, so may the whole process until the lane is served.
func (q *Queue) outOfStep(now time.Duration, own *ownTurn) int {
	switch most := q.own.mostUrgent.urgency(now); {
	case q.line.wants == nil:
	case most >= lockstep:
		return most
	case !q.line.owes:
		return own.urgency(now)
	}
	return 0
}
