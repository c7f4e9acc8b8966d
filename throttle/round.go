package throttle

import (
	"slices"
	"sync"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/timing"
	"github.com/paceline-go/paceline/throttle/internal/waitq"
)

// round is one store call: a batch, and who waits for each of its ops.
type round struct {
	engine.Builder
	work   *work
	moment timing.Moment

	waiters []*waitq.Waiter
	ends    []int          // op i serves waiters[ends[i-1]:ends[i]]
	places  []*waitq.Place // for the Turn ops, in order
}

var spareRounds = sync.Pool{New: func() any { return new(round) }}

// newRound takes from k as much of what is due as fits in a batch.
func newRound(k *work, store *backend) *round {
	r, _ := spareRounds.Get().(*round)
	r.work, r.moment = k, store.Moment()
	k.slots.Sync(r.moment.Now, &r.Builder)
	for range r.Ops {
		r.ends = append(r.ends, 0)
	}
	taken := 0
	for _, w := range k.calls {
		if w.State != waitq.Gone && !r.addCall(w) {
			break
		}
		taken++
		if w.Op != nil {
			k.ordered--
		}
	}
	k.calls = slices.Delete(k.calls, 0, taken)
	k.queue.Offer(r.moment, store.rules.Get(), r)
	return r
}

// recycle keeps the round's room for another.
func (r *round) recycle() {
	r.Reset()
	clear(r.waiters)
	r.work, r.waiters, r.ends, r.places = nil, r.waiters[:0], r.ends[:0], nil
	spareRounds.Put(r)
}

func (r *round) addCall(w *waitq.Waiter) bool {
	if w.Op == nil {
		return r.AddTake(w, waitq.Ask{})
	}
	if !r.Fits(w.Demand.Keys) {
		return false
	}
	r.addOp(w.Demand.Keys, w.Op)
	r.serve(w)
	return true
}

// AddTake implements waitq.Batch. A waiter that asks for the same as the last shares its op.
func (r *round) AddTake(w *waitq.Waiter, ask waitq.Ask) bool {
	c := &w.Demand
	if w.Detail {
		ask.Flags |= engine.Detail
	}
	probes := r.work.permits.Cover(r.moment.Now, c.Keys)
	if probes {
		ask.Flags |= engine.Probe
	}
	switch {
	case !probes && r.repeatsLast(w, ask):
		r.Ops[len(r.Ops)-1].Count++
	case !r.Fits(c.Keys):
		return false
	default:
		r.addOp(c.Keys, &engine.Op{Verb: engine.Take, Flags: ask.Flags, Layout: &c.Layout.Engine, Units: c.Units, Count: 1, Lead: ask.Lead, Ahead: ask.Ahead})
	}
	w.Booking.Probes = nil
	if probes {
		w.Booking.Probes = r.work.permits.Use(c.Keys)
	}
	r.serve(w)
	return true
}

func (r *round) repeatsLast(w *waitq.Waiter, ask waitq.Ask) bool {
	if len(r.waiters) == 0 {
		return false
	}
	op, last := &r.Ops[len(r.Ops)-1], r.waiters[len(r.waiters)-1]
	return op.Verb == engine.Take && ask == waitq.Ask{Flags: op.Flags, Lead: op.Lead, Ahead: op.Ahead} &&
		last.Demand.Equal(&w.Demand) && last.SharesLane(w)
}

// AddTurn implements waitq.Batch.
func (r *round) AddTurn(keys []string, op *engine.Op, p *waitq.Place) {
	r.addOp(keys, op)
	r.places = append(r.places, p)
}

func (r *round) addOp(keys []string, op *engine.Op) {
	r.Add(keys, op)
	r.ends = append(r.ends, len(r.waiters))
}

// serve makes w one of those who wait for the last op.
func (r *round) serve(w *waitq.Waiter) {
	w.State, r.waiters = waitq.InFlight, append(r.waiters, w)
	r.ends[len(r.ends)-1]++
}
