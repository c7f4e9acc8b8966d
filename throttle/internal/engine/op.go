// Package engine is the limiter's arithmetic: pure functions of state, time and request.
//
// The Redis script in package redisstore is its twin, and a differential test holds the two
// equal. So every number is a float64, as in Lua, and every stored number is whole. Times are
// Unix microseconds.
package engine

// Kind names the algorithm of a Rule.
type Kind int

// The algorithms. Their numbers are known to the Redis script.
const (
	Paced   Kind = iota + 1 // N per Period, evenly spaced; Burst is how early a start may be, in time
	Smooth                  // a bucket of Burst, refilled by N per Period continuously
	Stepped                 // a bucket of Burst, refilled by N once per Period
	Window                  // at most N in any Period
	Slots                   // N at once, each leased for Period
	Budget                  // what the vendor says is left; no limit until it has said so
)

// Rule is one limit as it is enforced.
type Rule struct {
	Kind   Kind
	Family float64 // rules of one family may take over each other's meter when the period changes
	Unit   int     // which of an Op's Units the rule counts
	N      float64
	Period float64
	Burst  float64
	// Aligned makes a Stepped rule start afresh at each of Edges or, with none, at multiples of Period.
	Aligned bool
	Edges   [3]float64
}

// Layout lists the rules of each scope that a request touches. Scope 0 is shared by all
// requests. Each scope's first rule is Paced, with N zero where no rate is configured.
type Layout struct {
	Scopes [][]Rule
}

// Verb names what an Op does.
type Verb int

// The verbs. Their numbers are known to the Redis script.
const (
	Take     Verb = iota + 1 // book Count equal requests on every scope, or on none
	Adjust                   // add Units, which may be negative, to what was booked for BookedAt
	Hold                     // set Holder's slots to Count and renew their lease
	Report                   // the vendor has Count of unit Unit left for Ahead more, as of Mark
	Read                     // return the state
	Swap                     // replace the gate if its revision is still Rev
	Clear                    // forget every meter but those of the family Keep
	Remember                 // make the key count as Remembered for Ahead
	Turn                     // if a steady rule is booked beyond Ahead, give a turn for up to Count requests, as a Run; one of Count 0 is HeldTurn
	Widen                    // keep the margin wider for at least Ahead
)

// Flags modify a Take.
type Flags int

// The flags. Their numbers are known to the Redis script.
const (
	Queued  Flags = 1 << iota // may not overtake an earlier Queued op that waits for one of its keys
	Detail                    // fill in Left and Tightest
	Probe                     // may pass a gate whose probe Holder has claimed
	Starved                   // asks that the next free slot be kept for Holder
	OwnTurn                   // has its turn in the line for its own limits
	Gathers                   // asks that the tokens of the rule that refuses it be kept for Holder
)

// Op is one step of a Batch.
type Op struct {
	Verb   Verb
	Flags  Flags
	Keys   []int // for each scope, an index into the batch's keys
	Layout *Layout
	Units  []float64
	Unit   int
	Count  float64
	Ahead  float64 // for Take, how far ahead to book

	Lead     float64 // for Take, how far ahead to book at least
	BookedAt float64 // for Adjust
	Mark     float64 // for Report, a value of Result.Marks
	Rev      float64 // for Swap
	Gate     *Gate   // for Swap
	Keep     float64 // for Clear
	HeldTurn float64 // for Turn, the one that the caller has, or 0
}

// What a Wait names in place of a rule.
const (
	Paused  = -1 // the scope's gate is shut
	Probing = -2 // the gate waits for someone to claim its probe
)

// Wait says until when, and by what, a request is blocked.
type Wait struct {
	At    float64
	Scope int
	Rule  int     // an index into the scope's rules, Paused or Probing
	Step  float64 // the least time that each further request adds
}

// Run is Count requests booked to start at At.
type Run struct{ At, Count float64 }

// Outcome says what became of the part of a Take that was not granted.
type Outcome int

// The outcomes. Their numbers are known to the Redis script.
const (
	Done          Outcome = iota // nothing is left over; for Swap, the gate was replaced
	SharedBlocked                // see Result.Shared
	OwnBlocked                   // see Result.Own
	Behind                       // not tried: an earlier op waits for scope Result.Own.Scope
	Conflict                     // Swap found another revision
)

// Result is the answer to an Op.
type Result struct {
	Now         float64 // the store's time for this op
	Outcome     Outcome
	Runs        []Run
	Marks       []float64 // by unit, how much its Budget had counted after the last run
	Shared, Own Wait
	Early       float64 // how long before Own.At it is worth asking again

	Left     float64 // tokens left in the tightest rule
	Tightest Wait    // that rule, and when it is full again

	State *State // for Read
}

// Rebase moves a Take's result to another clock, which read now at the same moment. The servers of
// a cluster each have their own.
func (r *Result) Rebase(now float64) {
	shift := now - r.Now
	if shift == 0 {
		return
	}
	for i := range r.Runs {
		r.Runs[i].At += shift
	}
	r.Shared.At, r.Own.At = r.Shared.At+shift, r.Own.At+shift
	if r.Tightest.At > 0 {
		r.Tightest.At += shift
	}
}
