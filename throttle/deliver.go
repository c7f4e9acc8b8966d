package throttle

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/timing"
	"github.com/paceline-go/paceline/throttle/internal/waitq"
)

// delivery hands out the results of one round, with the pump's lock held.
type delivery struct {
	pump     *pump
	round    *round
	number   int64 // of the round
	moment   timing.Moment
	fellBack bool  // the results are the fallback's
	err      error // the store's

	offered bool // the queue had waiters in the round
	granted int
	refused []waitq.Refusal
}

func (d *delivery) run() {
	r, k := d.round, d.round.work
	k.queue.Answers = slices.Grow(k.queue.Answers, len(r.waiters))
	from, places, answered := 0, r.places, d.err == nil || d.fellBack
	for i := range r.Ops {
		op, ws := &r.Ops[i], r.waiters[from:r.ends[i]]
		from = r.ends[i]
		switch {
		case op.Verb == engine.Take && answered:
			r.Results[i].Rebase(r.Now)
			d.take(op, &r.Results[i], ws)
		case op.Verb == engine.Turn && answered:
			onItsServer := d.moment // those of a cluster each have their own clock
			onItsServer.Offset += timing.Duration(r.Now - r.Results[i].Now)
			places[0].Answered(onItsServer, &r.Results[i])
			places = places[1:]
		case op.Verb == engine.Turn:
			places[0].Leave()
			places = places[1:]
		case d.err != nil:
			d.fail(op, ws)
		case len(ws) > 0:
			ws[0].Result = engine.Result{Now: r.Results[i].Now, State: r.Results[i].State}
			k.queue.Answers.Add(ws[0])
		}
	}
	if d.err == nil {
		k.slots.StoreAnswered()
	}
	if d.offered {
		k.queue.Refused(d.moment, r.Now, d.granted, d.refused)
	}
}

func (d *delivery) fail(op *engine.Op, ws []*waitq.Waiter) {
	k := d.round.work
	if op.Verb == engine.Hold {
		k.slots.Missed(d.moment.Now, d.round.Names[op.Keys[0]], op, !d.fellBack)
	}
	for _, w := range ws {
		k.queue.Drop(w)
		w.Err = d.err
		k.queue.Answers.Add(w)
	}
}

// heardOfPause voids the bookings of the other calls so far. One that was sent later may have run before this one.
func (d *delivery) heardOfPause(key string, until float64) {
	last := d.pump.rounds.Load()
	if last == d.number {
		last--
	}
	d.pump.heard.Add(d.moment.Now, key, last, d.moment.Local(until))
}

func (d *delivery) take(op *engine.Op, res *engine.Result, ws []*waitq.Waiter) {
	d.offered = d.offered || op.Flags&engine.Queued != 0
	later := 0.0 // granted requests of this op after the one at hand
	for _, run := range res.Runs {
		later += run.Count
	}
	for _, run := range res.Runs {
		booking := waitq.Booking{
			Start: d.moment.Local(run.At), Answered: d.moment.Now, At: run.At - d.round.Now + res.Now, Made: res.Now,
			Round: d.number, Local: d.fellBack, Waited: run.At > d.round.Now+op.Lead,
		}
		for _, w := range ws[:int(run.Count)] {
			later--
			booking.Probes = w.Booking.Probes
			w.Booking = booking
			d.describe(w, res, later)
			d.grant(w, run.At > d.round.Now)
		}
		ws = ws[int(run.Count):]
	}
	if len(ws) > 0 {
		d.refuse(op, res, ws)
	}
}

// describe tells w how the limits stood after its own grant, which so many more of its op followed.
func (d *delivery) describe(w *waitq.Waiter, res *engine.Result, later float64) {
	c := &w.Demand
	if res.Marks != nil {
		w.Booking.Marks = slices.Clone(res.Marks)
		for unit, mark := range res.Marks {
			w.Booking.Marks[unit] = max(0, mark-later*c.Units[unit])
		}
	}
	if tight := res.Tightest; w.Detail && tight.At > 0 {
		w.Result.Now, w.Result.Tightest = d.round.Now, tight
		w.Result.Left = res.Left + later*c.Units[c.Layout.Engine.Scopes[tight.Scope][tight.Rule].Unit]
	}
}

func (d *delivery) grant(w *waitq.Waiter, inTheFuture bool) {
	k := d.round.work
	if w.WaitsInLine() {
		d.granted++
		k.queue.Granted(w, inTheFuture)
	}
	if w.Demand.TakesSlots() {
		k.slots.Add(d.moment.Now, &w.Demand, 1)
	}
	if w.State == waitq.Gone {
		k.giveBack(d.moment.Now, &w.Demand, &w.Booking)
	}
	k.queue.Answers.Add(w)
}

func (d *delivery) refuse(op *engine.Op, res *engine.Result, ws []*waitq.Waiter) {
	k, c := d.round.work, &ws[0].Demand
	k.permits.Add(d.moment.Now, ws[0].Booking.Probes)
	switch cause := res.Blocker(); {
	case res.Outcome == engine.Behind:
	case cause.Rule == engine.Probing && !k.edits.Has(c.Keys[cause.Scope]):
		k.edits.Add(claimProbe(d.pump, c.Keys[cause.Scope]))
	case cause.Rule == engine.Paused:
		d.heardOfPause(c.Keys[cause.Scope], cause.At)
	case ws[0].WaitsInLine() && c.Layout.Rule(cause).Kind == engine.Budget && d.moment.Now >= k.logBudgetAt:
		k.logBudgetAt = d.moment.Now + time.Minute
		d.pump.store.log.Info("the API reports that its quota is used up: waiting for it to be renewed",
			zap.Duration("wait", timing.Duration(cause.At-d.round.Now).Round(time.Millisecond)))
	}
	if ws[0].WaitsInLine() {
		d.refused = append(d.refused, waitq.Refusal{Waiters: ws, Op: op, Result: res})
		return
	}
	for _, w := range ws {
		if w.Detail {
			w.Result = *res
			w.Result.Now, w.Result.Runs = d.round.Now, nil
		} else {
			w.Delay = waitq.DelayOf(d.moment, c.Layout, d.round.Now, res)
		}
		k.queue.Answers.Add(w)
	}
}
