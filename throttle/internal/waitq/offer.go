package waitq

import (
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// starving is the number of refusals in a row after which a process asks to be next for a slot.
const starving = 8

// offer fills one batch from a Queue.
type offer struct {
	*Queue
	timing.Moment
	set   *rules.Set
	batch Batch

	first     *Waiter
	count     int
	contested []*lane // those that are in the line for their own limits
}

func (o *offer) add(w *Waiter) bool {
	if o.shared.offer > 0 && o.count >= o.shared.offer {
		return false
	}
	if w.Demand.Rules != o.set {
		// One that has become too costly keeps its place, and is granted when its limits are full.
		c, _ := o.set.Resolve(&w.Request)
		c.Estimated = w.Demand.Estimated
		w.Demand = c.With(rules.UnitSlots, w.Demand.Units[rules.UnitSlots])
	}
	own := o.own.of(o.Now, w.lane.id.keys)
	isNew := own != nil && own.batch != o.batches
	if isNew {
		own.batch = o.batches
		own.begin(o.Now, o.set)
	}
	if !o.batch.AddTake(w, o.terms(w, own)) {
		return false
	}
	if isNew && own.wants != nil {
		o.contested = append(o.contested, w.lane)
	}
	if o.count == 0 {
		o.first = w
	}
	o.count++
	return true
}

func (o *offer) terms(w *Waiter, own *ownTurn) Ask {
	patience := max(0, w.Deadline-o.Now)
	var lead time.Duration
	if o.Lateness > w.Demand.Layout.Fresh/2 { // a start booked for now would be stale on arrival
		lead = min(o.Lateness+o.Lateness/4, patience)
	}
	onOwnTurn := own != nil && own.offer()
	ahead := max(lead, min(o.reach(w, own, onOwnTurn), patience))
	ask := Ask{Flags: engine.Queued, Lead: float64(lead.Microseconds()), Ahead: float64(ahead.Microseconds())}
	if w.gathering.starves() {
		ask.Flags |= engine.Gathers
	}
	if onOwnTurn {
		ask.Flags |= engine.OwnTurn
	}
	if w.Demand.Layout.HasSlots && max(w.lane.losses, o.shared.losses) >= starving {
		ask.Flags |= engine.Starved
	}
	return ask
}

// reach returns how far ahead w may book, given whose turn it is.
func (o *offer) reach(w *Waiter, own *ownTurn, onOwnTurn bool) time.Duration {
	reach, line, lost := usualReach(o.Moment, &w.Demand), &o.line, o.outOfStep(o.Now, own)
	w.onTurn = line.offer()
	w.jumps = !w.onTurn && !line.jumping && lost > 0
	line.jumping = line.jumping || w.jumps
	// At a fast rate a turn may come several starts late, so it reaches up to twice as far.
	switch {
	case w.onTurn || w.jumps:
		return max(aheadOfTurns(reach, lost), 2*reach-line.block.step)
	case line.wants == nil && onOwnTurn:
		return max(aheadOfTurns(reach, 0), 2*reach-own.block.step)
	case line.ahead >= 1 || own != nil && own.ahead >= 1:
		return min(reach, timing.Horizon) // far from the store, it would take the starts of those whose turn it is
	}
	return reach
}

func (o *offer) askForTurns() {
	for _, l := range o.contested {
		o.own.of(o.Now, l.id.keys).ask(o.Now, l.members, o.batch)
	}
	if o.line.wants != nil && o.first != nil {
		o.line.price(o.first.Demand, 0, usualReach(o.Moment, &o.first.Demand))
		o.line.ask(o.Now, o.lanes.members, o.batch)
	}
}
