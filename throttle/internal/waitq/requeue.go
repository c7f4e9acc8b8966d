package waitq

import (
	"slices"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// minOffer is how many waiters a batch takes at least, after the shared limits have refused some.
const minOffer = 16

// Refusal is the part of a Take that must wait. Its waiters are of one lane, and ask for the same.
type Refusal struct {
	Waiters []*Waiter
	Op      *engine.Op
	Result  *engine.Result
}

// requeue takes the refusals of one batch back into a Queue.
type requeue struct {
	*Queue
	timing.Moment
	storeNow float64
	granted  int
}

func (r *requeue) run(refusals []Refusal) {
	s := &r.shared
	s.block, s.askAt, s.offer = block{}, 0, 2*s.offer%(1<<20)
	if len(refusals) == 0 {
		return
	}
	refusedLanes := r.putBack(refusals)
	probeUnused := false
	parkedFor := map[int]*lane{} // by key
	for i, refusal := range refusals {
		l, res := refusedLanes[i], refusal.Result
		key := refusal.Op.Keys[res.Blocker().Scope]
		r.own.waiting(r.Now, l.id.keys)
		if res.Outcome == engine.Behind {
			r.follow(l, parkedFor[key])
			continue
		}
		r.block(l, refusal)
		if res.Outcome == engine.OwnBlocked {
			probeUnused = probeUnused || refusal.Op.Flags&engine.Probe != 0
			if l.parked {
				parkedFor[key] = l
			}
		}
	}
	if probeUnused { // a waiter that its own limits do not block can be the probe
		s.block, s.askAt = block{}, 0
	}
	if k := s.block; k.cause.Rule == engine.Paused {
		for _, l := range r.lanes.byID {
			r.sweep(l, k)
		}
	}
}

// putBack returns the waiters to their lanes, and returns the lane of each refusal.
func (r *requeue) putBack(refusals []Refusal) []*lane {
	refusedLanes := make([]*lane, len(refusals))
	for i, refusal := range slices.Backward(refusals) {
		refusedLanes[i] = refusal.Waiters[0].lane
		for _, w := range slices.Backward(refusal.Waiters) {
			if w.State == Gone {
				r.Drop(w)
			} else {
				r.lanes.insert(w)
			}
		}
	}
	return refusedLanes
}

// follow parks a lane with the one that it is behind, if that is parked.
func (r *requeue) follow(l, leader *lane) {
	if leader != nil && leader != l && l.first != nil {
		l.block = leader.block
		r.lanes.setParked(l, true, leader.askAt)
		r.sweep(l, l.block)
	}
}

// block makes a lane wait for what refused it.
func (r *requeue) block(l *lane, refusal Refusal) {
	w := refusal.Waiters[0]
	k := blockOf(r.Moment, w.Demand.Layout, r.storeNow, refusal.Result)
	lead, own := r.lead(refusal, k), r.ownTurn(l, refusal, k)
	if refusal.Result.Outcome == engine.OwnBlocked {
		r.blockOwn(l, w, k, lead, own)
	} else {
		r.blockShared(l, w, k, lead, own)
	}
}

func (r *requeue) blockOwn(l *lane, w *Waiter, k block, lead time.Duration, own *ownTurn) {
	place := &Place{}
	if own != nil && k.step > 0 {
		place = &own.Place
	}
	switch {
	case !place.hasTurn():
		k.askEarly = r.askEarly(k, lead, l.losses+own.urgency(r.Now))
	case place.credit > 0 && own.lost >= lockstep-1:
		// An own start can be booked early while the shared rate is booked up to it, and others have done so.
		// So the lane asks early too, and again each time that a third of the wait has passed.
		k.askEarly = max(place.early, min(aheadOfTurns(usualReach(r.Moment, &w.Demand), own.lost), (k.until-r.Now)*2/3))
	case place.credit > 0:
		k.askEarly = place.early
	default:
		k.askEarly = timing.Duration(engine.OwnAhead / 2)
	}
	k.askEarly = r.jumpEarly(w, k, own)
	w.gathering.refused(k, &w.Demand, place)
	l.block = place.delay(k)
	l.block.askEarly = l.block.until - place.dueBehind(k, k.until-k.askEarly)
	if r.stillWaits(l) {
		r.lanes.setParked(l, true, place.dueBehind(k, r.nextAsk(k, lead, &l.losses)))
	}
}

func (r *requeue) blockShared(l *lane, w *Waiter, k block, lead time.Duration, own *ownTurn) {
	s := &r.shared
	w.gathering.refused(k, &w.Demand, &r.line.Place)
	k.askEarly = r.askEarly(k, lead, s.losses+r.own.mostUrgent.urgency(r.Now))
	k.askEarly = r.jumpEarly(w, k, own)
	l.block = k
	if !r.stillWaits(l) {
		return
	}
	s.block, s.offer, s.askAt = k, 2*r.granted+minOffer, r.nextAsk(k, lead, &s.losses)
	if k.step > 0 {
		s.askAt, s.losses = min(s.askAt, r.line.refused(r.Now, lead, w, k)), 0
	}
}

// jumpEarly returns k.askEarly, or more for a lane that may go ahead of the shared line, which it then lets ask.
func (r *requeue) jumpEarly(w *Waiter, k block, own *ownTurn) time.Duration {
	lost := r.outOfStep(r.Now, own)
	ahead := aheadOfTurns(usualReach(r.Moment, &w.Demand), lost)
	if lost == 0 || k.until-r.Now <= ahead {
		return k.askEarly
	}
	r.line.notBefore = 0
	return ahead
}

// stillWaits answers those whom the lane's block keeps waiting for too long, and reports whether it holds up any others.
func (r *requeue) stillWaits(l *lane) bool {
	r.sweep(l, r.line.delay(l.block))
	return l.first != nil && l.block.isSet()
}

// ownTurn notes how the lane's own limits stand, and returns its wait for them, or nil. That wait begins only when
// the shared line does not hold the lane back, since no start is the lane's to lose before.
func (r *requeue) ownTurn(l *lane, refusal Refusal, k block) *ownTurn {
	w, wait, own := refusal.Waiters[0], refusal.Result.Own, r.own.of(r.Now, l.id.keys)
	heldBack := r.line.ahead >= 1 && !w.onTurn && !w.jumps
	if wait.Scope == 0 || wait.Rule < 0 || k.layout.EndUnknown(wait) || own == nil && heldBack {
		return own
	}
	own, taken := r.own.refused(r.Now, l.id.keys, wait.At, timing.After(k.until, timing.Duration(stepsKeptFor*wait.Step)))
	if (taken || own.wants != nil) && wait.Step > 0 {
		lead := r.lead(refusal, k)
		own.price(w.Demand, wait.Scope, lead)
		if lead < usualReach(r.Moment, &w.Demand) { // it may not push an idle shared rate far ahead
			own.lead, own.early = timing.Duration(engine.OwnAhead), timing.Duration(engine.OwnTurnAhead*4/5)+r.RoundTrip
		}
	}
	if own.hasTurn() && own.askAt > r.Now {
		r.line.notBefore = min(r.line.notBefore, own.askAt)
	}
	return own
}

// lead returns how long before the start that k waits for the store would book it.
func (r *requeue) lead(refusal Refusal, k block) time.Duration {
	switch res := refusal.Result; {
	case k.endUnknown || k.cause.Rule < 0:
		return 0
	case res.Outcome == engine.OwnBlocked && res.Early < refusal.Op.Ahead:
		return timing.Duration(res.Early)
	}
	return usualReach(r.Moment, &refusal.Waiters[0].Demand)
}

func (r *requeue) askEarly(k block, lead time.Duration, losses int) time.Duration {
	if lead < timing.Horizon || len(r.lanes.parked) > 0 && !k.own {
		return lead - lag(lead, losses)/4
	}
	return lead - lag(lead, losses)
}

// nextAsk returns when to ask again after k. The store books as much as lead ahead of a start.
func (r *requeue) nextAsk(k block, lead time.Duration, losses *int) time.Duration {
	if k.endUnknown {
		*losses++
		return r.Now + SlotPoll
	}
	if s := &r.shared; k.until-r.Now > timing.Poll+lead*3/2 {
		// All long waits share one round trip, which is rarer when there are very many.
		if s.pollAt <= r.Now {
			s.pollAt = r.Now + max(timing.Poll, time.Duration(len(r.lanes.parked))*timing.Poll/1000)
		}
		return min(s.pollAt, k.until-lead*3/2)
	}
	*losses++
	return max(k.until-k.askEarly, r.Now+time.Millisecond/4)
}

// sweep answers the waiters of l that k keeps waiting for too long.
func (r *requeue) sweep(l *lane, k block) {
	ahead := 0
	for w := l.first; w != nil; {
		next := w.next
		w.Delay = k.refuse(r.Now, w, ahead)
		if w.Delay == nil {
			w, ahead = next, ahead+1
			continue
		}
		leads := w.prev == nil && l.mixed && k.cause.Rule >= 0
		r.remove(w)
		r.Answers.Add(w)
		if leads {
			return
		}
		w = next
	}
}
