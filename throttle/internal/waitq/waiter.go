// Package waitq holds the callers of one process that wait for a bucket. It decides in what order they are served,
// what to ask the store for and when, and who has waited too long. It does no I/O, takes no lock and reads no clock.
package waitq

import (
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
)

// Stage is how far a request's call has got. A later stage is served first.
type Stage int

// The stages.
const (
	NotStarted   Stage = iota
	WithoutSlots       // it has begun, with a head start or by lending out its concurrency slots, and must take them
	InCall             // it has had a token, and holds its slots
)

// Rank is what orders waiters, before their arrival does. Groups of equal stage and priority take turns.
type Rank struct {
	Stage    Stage
	Priority int
	Group    string
}

// State is where a Waiter is.
type State int

// The states.
const (
	Queued State = iota
	InFlight
	Answered
	Gone // its caller has left
)

// Booking is a start time that the store has granted.
type Booking struct {
	Start    time.Duration // local time
	Answered time.Duration // local time of the store's reply
	At, Made float64       // the start, and when it was booked, in the store's time
	Round    int64         // the number of the store call
	Marks    []float64
	Probes   []string // the keys of the gates that this request probes
	Local    bool     // granted by the fallback
	Waited   bool     // a limit put the start off
	Early    bool     // a head start: nothing is booked yet
}

// Stored reports whether the store has counted the booking.
func (bk *Booking) Stored() bool { return !bk.Local && !bk.Early }

// Waiter is one caller's business with the store. Until it is answered, it belongs to whoever guards the Queue.
type Waiter struct {
	Demand  rules.Demand
	Request rules.Request // to resolve again if the rules change
	Rank    Rank
	Op      *engine.Op // set unless it asks for tokens
	Instant bool       // it does not wait for its turn
	Detail  bool       // it wants to know how the limits stand

	OwnWait   time.Duration
	HeadStart bool
	Arrived   time.Duration
	Deadline  time.Duration // the latest start that is of use

	State State
	// Done gets one value for the answer, if Listens is set.
	Done    chan struct{}
	Listens bool

	// The answer: a Delay, an Err, or else a Booking. With Op or Detail there is a Result too.
	Delay   *Delay
	Err     error
	Booking Booking
	Result  engine.Result

	seq        int64
	lane       *lane
	prev, next *Waiter
	onTurn     bool          // it was last offered on the process's turn
	jumps      bool          // or ahead of the line
	ownSince   time.Duration // since when its own limits have blocked it, if ownSeen
	ownSeen    bool
	gathering  gathering
}

// WaitsInLine reports whether w belongs in a Queue, and not with the calls that need no turn.
func (w *Waiter) WaitsInLine() bool { return w.Op == nil && !w.Instant }

// SharesLane reports whether the two wait in one lane, or both in none.
func (w *Waiter) SharesLane(other *Waiter) bool { return w.lane == other.lane }

// Answers is the waiters that have been answered, and whose callers are still to be woken.
type Answers []*Waiter

// Add marks w as answered, unless its caller has left.
func (as *Answers) Add(w *Waiter) {
	if w.State == Gone {
		return
	}
	w.State = Answered
	if w.Listens {
		*as = append(*as, w)
	}
}

// Wake wakes the callers, which is best done with no lock held.
func (as Answers) Wake() {
	for _, w := range as {
		w.Done <- struct{}{}
	}
}
