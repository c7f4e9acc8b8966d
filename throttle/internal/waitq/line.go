package waitq

import (
	"math"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// Before its turn a process asks only to find a start that was left unused, or a changed limit,
// and the more rarely the more turns come before its own.
const (
	pollPerTurn = 20 * time.Millisecond
	longestPoll = 1200 * time.Millisecond
)

// Place is this process's place in the fleet's line for the steady rate of one key. On its turn it asks a little
// before the others would find its start free, and may book further ahead. The zero value is no place.
type Place struct {
	wants *rules.Demand // what the next turn is for; nil unless the rate is booked up
	scope int
	lead  time.Duration // how far ahead the store books that for anyone
	early time.Duration // how long before its start to ask on a turn
	block block         // the wait for the turn

	turn      engine.Run    // in the store's time; zero if it has none yet
	askAt     time.Duration // when to take it up
	notBefore time.Duration // when to ask at the earliest, until then
	ahead     float64       // about how many turns come before it
	credit    int           // starts that are left of the last turn
	offered   int           // how many requests the batch at hand has been offered
	served    bool          // one of them was granted
}

func (p *Place) hasTurn() bool { return p.turn.At > 0 }

// due returns when to ask the store, given when the waiters would if there were no line.
func (p *Place) due(otherwise time.Duration) time.Duration {
	switch {
	case !p.hasTurn():
		return otherwise
	case p.credit > 0:
		return min(p.askAt, otherwise)
	}
	return min(p.askAt, max(p.notBefore, otherwise))
}

// dueBehind is due for a lane that k blocks. Before its turn it asks for no start until the last moment, by when
// the process whose turn it is has had its chance.
func (p *Place) dueBehind(k block, otherwise time.Duration) time.Duration {
	if p.hasTurn() && p.credit <= 0 {
		otherwise = max(otherwise, p.notBefore)
		lastMoment := k.until - k.askEarly
		if otherwise > lastMoment {
			lastMoment += ((otherwise-lastMoment)/k.step + 1) * k.step
		}
		if lastMoment-otherwise < 2*timing.Horizon {
			otherwise = lastMoment
		}
	}
	return p.due(otherwise)
}

// begin starts a batch, and reports whether that takes up the turn.
func (p *Place) begin(now time.Duration, set *rules.Set) bool {
	if p.wants != nil && p.wants.Rules != set {
		p.Leave()
	}
	p.offered, p.served = 0, false
	if !p.hasTurn() || now < p.askAt {
		return false
	}
	p.credit = int(p.turn.Count)
	return true
}

// offer reports whether one more request of the batch goes on the turn.
func (p *Place) offer() bool {
	p.offered++
	return p.offered <= p.credit
}

// delay returns k with the wait for the turn, if that is longer.
func (p *Place) delay(k block) block {
	switch {
	case p.ahead < 1 || p.credit > 0 || p.block.until <= k.until:
	case !k.isSet():
		return p.block
	case k.step > 0 && k.cause.Scope == p.scope:
		k.until = p.block.until
	}
	return k
}

// price makes a demand, in one of its scopes, the measure of the next turn.
func (p *Place) price(c rules.Demand, scope int, lead time.Duration) {
	p.wants, p.scope, p.lead, p.early = &c, scope, lead, lead+lead/20
}

// ask ends a batch with the op that keeps the turn, or asks for the next.
func (p *Place) ask(now time.Duration, waiters int, batch Batch) {
	op := engine.Op{
		Verb: engine.Turn, Layout: p.wants.Layout.Scopes[p.scope].Alone, Units: p.wants.Units,
		Count: float64(waiters), Ahead: timing.Micros(p.lead / 2), HeldTurn: p.turn.At,
	}
	if p.hasTurn() && now >= p.askAt {
		op.HeldTurn -= timing.Micros(2 * p.early)
	}
	batch.AddTurn(p.wants.Keys[p.scope:p.scope+1], &op, p)
}

// Answered takes the result of the op that asked for a turn.
func (p *Place) Answered(m timing.Moment, res *engine.Result) {
	switch {
	case res.Outcome != engine.Done && p.wants != nil:
		p.take(m, res)
	case p.scope > 0 && !p.served && m.Now < p.askAt:
		// The own start is free because the shared limits keep everyone from it, so the line stands.
	default:
		p.Leave()
		return
	}
	p.notBefore = m.Now + time.Duration(min(p.ahead*float64(pollPerTurn), float64(longestPoll)))
}

func (p *Place) take(m timing.Moment, res *engine.Result) {
	if res.Runs[0].Count > 0 {
		p.turn, p.ahead = res.Runs[0], math.Inf(1)
	}
	cause := res.Shared
	cause.Scope = p.scope
	p.block = block{layout: p.wants.Layout, cause: cause, until: m.Local(p.turn.At), step: timing.Duration(cause.Step)}
	p.ahead = min(p.ahead, (p.turn.At-cause.At)/(cause.Step*p.turn.Count))
	p.askAt = max(m.Now+time.Millisecond/4, p.block.until-p.early)
}

// Leave gives up the place.
func (p *Place) Leave() { *p = Place{} }

// sharedLine is the place in the line for the shared rate, which all lanes use.
type sharedLine struct {
	Place
	owes    bool // a start went ahead of the line, and comes off the next turn
	jumping bool // the batch at hand has a request that goes ahead of the line
}

// begin starts a batch, and takes up the turn if it has come and not yet passed.
func (s *sharedLine) begin(now time.Duration, set *rules.Set) {
	takesUp := s.Place.begin(now, set)
	s.jumping, s.owes = false, s.owes && s.wants != nil
	if !takesUp {
		return
	}
	if now > s.block.until+s.block.step {
		s.credit = 0
	}
	if s.owes {
		s.credit, s.owes = max(0, s.credit-1), false
	}
}

func (s *sharedLine) granted(w *Waiter) {
	if w.onTurn {
		s.credit--
	}
	s.owes = s.owes || w.jumps
}

// refused notes that the shared rate keeps w waiting, and returns the latest time at which to ask again.
func (s *sharedLine) refused(now, reach time.Duration, w *Waiter, k block) time.Duration {
	s.price(w.Demand, 0, reach)
	if fast, soon := k.step < reach/10, k.until-now < 5*reach/2; w.onTurn && fast && soon && w.Deadline >= k.until {
		s.credit = 0 // the line is ahead of the rate, and falls back by this turn
	}
	if s.credit > 0 { // its start went to another, so it comes before the next turn does
		return max(now+time.Millisecond, k.until-aheadOfTurns(reach, 0))
	}
	return timing.Forever
}
