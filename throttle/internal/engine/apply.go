package engine

import (
	"math"
	"slices"
)

// How far a request that waits for its own limits may push an idle shared rate ahead: usually, and with OwnTurn.
const (
	OwnAhead     = 10e3
	OwnTurnAhead = 25e3
)

// Machine applies ops. It only holds scratch space, and is not safe for concurrent use.
type Machine struct {
	limiters []limiter
}

// Run applies a batch to the states of its keys and fills in its results.
func (e *Machine) Run(b *Batch, now float64, states []*State) {
	b.Begin(now)
	blocked := make([]bool, len(states))
	var scopes []*State
	for i := range b.Ops {
		op, res := &b.Ops[i], &b.Results[i]
		if op.Flags&Queued != 0 {
			if scope := slices.IndexFunc(op.Keys, func(key int) bool { return blocked[key] }); scope >= 0 {
				res.Outcome, res.Own.Scope = Behind, scope
				continue
			}
		}
		scopes = scopes[:0]
		for _, key := range op.Keys {
			scopes = append(scopes, states[key])
		}
		e.Apply(now, b.Holder, op, scopes, res)
		if op.Flags&Queued != 0 && res.Outcome != Done {
			blocked[op.Keys[res.Blocker().Scope]] = true
		}
	}
}

// Blocker returns the wait that the outcome names.
func (r *Result) Blocker() Wait {
	if r.Outcome == SharedBlocked {
		return r.Shared
	}
	return r.Own
}

// Apply runs one op for holder on the states of its scopes. It appends to the slices of res.
func (e *Machine) Apply(now, holder float64, op *Op, scopes []*State, res *Result) {
	s := scopes[0]
	switch op.Verb {
	case Take:
		e.take(now, holder, op, scopes, res)
		return
	case Read:
		res.State = s.Clone(now)
		return
	case Adjust:
		e.adjust(now, op, scopes)
		return
	case Turn:
		e.turn(now, holder, op, scopes, res)
		return
	case Hold:
		for _, l := range e.bind(now, op, scopes) {
			l.slotsSet(now, holder, op.Count, false)
		}
	case Report:
		rules := op.Layout.Scopes[0]
		m := s.meter(now, rules, slices.IndexFunc(rules, func(r Rule) bool { return r.Kind == Budget && r.Unit == op.Unit }), true)
		if mark := min(op.Mark, m.Data[used]); mark >= m.Data[at] {
			m.Data[at], m.Data[ceiling], m.Expires = mark, mark+op.Count, now+op.Ahead
		}
	case Swap:
		if s.Gate.Expires > now && s.Gate.Rev != op.Rev {
			res.Outcome = Conflict
			return
		}
		s.Gate = *op.Gate
	case Clear:
		s.Meters = slices.DeleteFunc(s.Meters, func(m *Meter) bool { return m.Family != op.Keep })
	case Widen:
		margin := s.note(marginNote, 0)
		margin.Expires = max(margin.Expires, now+op.Ahead)
	case Remember:
		s.note(rememberedNote, 0).Expires = now + op.Ahead
	}
	s.dirty = true
}

// bind finds the meter of every rule that is in force.
func (e *Machine) bind(now float64, op *Op, scopes []*State) []limiter {
	limiters := e.limiters[:0]
	for scope, rules := range op.Layout.Scopes {
		s := scopes[scope]
		widening, gathering := s.Widening(now), s.liveNote(now, gatherNote)
		for i := range rules {
			r := &rules[i]
			n, period, units := r.N, r.Period, op.Units[r.Unit]
			if r.Kind == Paced && s.Gate.Expires > now {
				n, period = s.Gate.Pace(now, n, period)
			}
			if r.Kind == Paced && n == 0 || r.Kind == Slots && units == 0 {
				continue
			}
			m := s.meter(now, rules, i, false)
			if m == nil {
				continue
			}
			limiters = append(limiters, limiter{})
			l := &limiters[len(limiters)-1]
			l.Rule, l.m, l.n, l.period, l.burst, l.units, l.scope, l.index = r, m, n, period, r.Burst, units, scope, i
			l.gathering = gathering
			if widening > 0 {
				l.widen(widening)
			}
			switch r.Kind {
			case Window:
				l.windowPrune(now)
			case Slots:
				l.slotsPrune(now)
			}
		}
	}
	e.limiters = limiters
	return limiters
}

func (e *Machine) take(now, holder float64, op *Op, scopes []*State, res *Result) {
	limiters := e.bind(now, op, scopes)
	horizon, pushes := now+op.Ahead, false
	for i := range limiters {
		l := &limiters[i]
		pushes = pushes || l.scope == 0 && l.Kind == Paced
		if l.Kind == Slots {
			l.n = l.slotsOpenTo(now, holder)
		}
	}
	for left := op.Count; left > 0; {
		shared, own := Wait{At: now + op.Lead}, Wait{At: now}
		for i := range limiters {
			l, w := &limiters[i], &own
			if l.scope == 0 {
				w = &shared
			}
			kept := l.keptFor(holder, op)
			if kept == nil && l.Kind <= Smooth && l.units <= 1 && l.m.Data[free] <= now {
				continue // it owes nothing
			}
			t := l.ready()
			if kept != nil {
				t = max(t, max(horizon, kept.Data[gatheredAt])+gatherRecheck)
			}
			if l.Kind == Slots && l.room(now) < 1 {
				t = horizon + 1
				if op.Flags&Starved != 0 {
					l.slotsQueue(now, holder)
					scopes[l.scope].dirty = true
				}
			}
			if t > w.At {
				*w = Wait{t, l.scope, l.index, l.step()}
			}
		}
		for scope, s := range scopes {
			if s.Gate.Expires <= now {
				continue
			}
			if scope == 0 {
				s.Gate.block(now, holder, op, scope, &shared)
			} else {
				s.Gate.block(now, holder, op, scope, &own)
			}
		}
		ownHorizon := horizon
		if pushes {
			ownHorizon = min(horizon, max(shared.At, now+op.mayPush()))
		}
		if shared.Rule < 0 || own.Rule < 0 || shared.At > horizon || own.At > ownHorizon {
			res.Outcome, res.Shared, res.Own, res.Early = SharedBlocked, shared, own, ownHorizon-now
			if shared.Rule >= 0 && (own.Rule < 0 || own.At > max(ownHorizon, shared.At)) {
				res.Outcome = OwnBlocked
			}
			if w := res.Blocker(); op.Flags&Gathers != 0 && w.Rule >= 0 {
				scopes[w.Scope].gather(now, holder, &op.Layout.Scopes[w.Scope][w.Rule], w.At)
			}
			break
		}
		t, count := max(shared.At, own.At), left
		for i := range limiters {
			if l := &limiters[i]; count > 1 && l.units > 0 {
				count = max(1, min(count, math.Floor(l.room(t)/l.units)))
			}
		}
		for i := range limiters {
			switch l := &limiters[i]; {
			case l.units == 0:
				continue
			case l.Kind == Slots:
				l.slotsSet(now, holder, count, true)
			default:
				l.book(t, count*l.units)
			}
			scopes[limiters[i].scope].dirty = true
		}
		if op.Flags&Gathers != 0 {
			for _, s := range scopes {
				s.gathered(now, holder)
			}
		}
		res.Runs, left = append(res.Runs, Run{t, count}), left-count
	}
	describe(now, op, limiters, res)
}

func (op *Op) mayPush() float64 {
	if op.Flags&OwnTurn != 0 {
		return OwnTurnAhead
	}
	return OwnAhead
}

// block makes w name the gate if that stops the op.
func (g *Gate) block(now, holder float64, op *Op, scope int, w *Wait) {
	switch {
	case g.Probing > now && g.Prober == holder && op.Flags&Probe != 0:
	case g.Until > now:
		*w = Wait{At: max(w.At, g.Until), Scope: scope, Rule: Paused}
	case g.Probing > now && w.Rule != Paused:
		*w = Wait{At: w.At, Scope: scope, Rule: Probing}
	}
}

// describe fills in the marks and, on request, the tightest rule.
func describe(now float64, op *Op, limiters []limiter, res *Result) {
	fewest := math.Inf(1)
	for i := range limiters {
		l := &limiters[i]
		if l.Kind == Budget {
			if len(res.Marks) == 0 {
				res.Marks = append(res.Marks, make([]float64, len(op.Units))...)
			}
			res.Marks[l.Unit] = l.m.Data[used]
		}
		if op.Flags&Detail == 0 {
			continue
		}
		left := max(0, math.Floor(l.room(now)))
		if requests := left / max(1, l.units); requests < fewest {
			fewest, res.Left = requests, left
			res.Tightest = Wait{At: max(now, l.full()), Scope: l.scope, Rule: l.index}
		}
	}
}

func (e *Machine) adjust(now float64, op *Op, scopes []*State) {
	for _, l := range e.bind(now, op, scopes) {
		units := l.units
		l.units = 1
		switch {
		case units == 0 || l.Kind == Slots || l.Kind == Budget:
			continue
		case units < 0:
			l.refund(op.BookedAt, -units)
		case l.Kind == Window && op.BookedAt+l.period > now:
			l.book(op.BookedAt, units)
		default:
			l.book(now, units)
		}
		scopes[l.scope].dirty = true
	}
}

// Level is how one rule stands.
type Level struct {
	Scope, Rule int
	Left, Full  float64
}

// Levels returns how each rule in force stands for op, without booking anything.
func (e *Machine) Levels(now float64, op *Op, scopes []*State) []Level {
	var levels []Level
	for _, l := range e.bind(now, op, scopes) {
		levels = append(levels, Level{l.scope, l.index, max(0, math.Floor(l.room(now))), max(now, l.full())})
	}
	return levels
}
