package waitq

import (
	"maps"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// A lane's wait is remembered for so long, and so many of the lane's own starts, after the one that was
// waited for. Its callers may have to let many other lanes go first.
const turnsKeptFor, stepsKeptFor = 5 * time.Second, 20

// ownTurn is one lane's wait for its own limits. It joins their line only once it has lost a start to another process.
type ownTurn struct {
	Place
	lost     int     // starts that were its to take, and went to other processes
	start    float64 // the next that its own limits allow, in the store's time
	forgetAt time.Duration
	batch    int // the last that it was offered to
}

// urgency returns how far ahead of other processes the lane may go: 0 unless it is its turn or it has lost some.
func (t *ownTurn) urgency(now time.Duration) int {
	if t == nil || t.forgetAt <= now || t.hasTurn() && t.credit <= 0 {
		return 0
	}
	return max(t.lost, min(1, t.credit))
}

// begin starts a batch. An own turn never passes, since the shared rate may have kept the lane from it.
func (t *ownTurn) begin(now time.Duration, set *rules.Set) {
	if t.Place.begin(now, set) {
		t.lost = max(t.lost, 1)
	}
}

// ownTurns holds the waits by their lanes' keys. A wait outlives its lane, whose callers may wait elsewhere.
type ownTurns struct {
	byKeys     map[string]*ownTurn
	mostUrgent *ownTurn // the one with the highest urgency, as far as is known
	pruneAt    int
}

func (ts *ownTurns) of(now time.Duration, keys string) *ownTurn {
	if t := ts.byKeys[keys]; t != nil && now < t.forgetAt {
		return t
	}
	return nil
}

// refused notes that the own limits of keys allow no start before ownStart, and that this matters until a time.
// If that start has moved, the earlier one was taken, and refused returns true.
func (ts *ownTurns) refused(now time.Duration, keys string, ownStart float64, until time.Duration) (t *ownTurn, taken bool) {
	t = ts.of(now, keys)
	if t == nil {
		t = &ownTurn{}
		ts.add(now, keys, t)
	}
	taken = t.start > 0 && ownStart > t.start+timing.Micros(time.Millisecond)
	if t.hasTurn() && t.credit <= 0 {
		t.lost = 0
	} else if taken {
		t.lost++
	}
	t.start, t.forgetAt = ownStart, timing.After(until, turnsKeptFor)
	if t.urgency(now) > ts.mostUrgent.urgency(now) {
		ts.mostUrgent = t
	}
	return t, taken
}

func (ts *ownTurns) add(now time.Duration, keys string, t *ownTurn) {
	if ts.byKeys == nil {
		ts.byKeys = map[string]*ownTurn{}
	}
	if len(ts.byKeys) > ts.pruneAt {
		maps.DeleteFunc(ts.byKeys, func(_ string, old *ownTurn) bool { return old.forgetAt <= now })
		ts.pruneAt = 2*len(ts.byKeys) + 16
	}
	ts.byKeys[keys] = t
}

// waiting keeps the wait of keys that are still asked for, whatever now keeps them waiting.
func (ts *ownTurns) waiting(now time.Duration, keys string) {
	if t := ts.of(now, keys); t != nil {
		t.forgetAt = max(t.forgetAt, now+turnsKeptFor)
	}
}

// granted ends a wait, but for its place in line. With the shared line as the bottleneck, that ends too.
func (ts *ownTurns) granted(keys string, sharedIsBookedUp bool) {
	t := ts.byKeys[keys]
	if t == nil {
		return
	}
	t.lost, t.start, t.credit, t.served = 0, 0, max(0, t.credit-1), true
	if t.wants == nil || sharedIsBookedUp {
		delete(ts.byKeys, keys)
	}
}
