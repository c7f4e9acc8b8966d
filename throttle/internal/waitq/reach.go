package waitq

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// A start goes to the first process that asks for it, and the store books it only within a request's reach.
// So how far a request reaches decides who comes first.

const (
	// maxLag is the most that a process holds back to let the others ask first.
	maxLag = timing.Horizon / 2
	// lockstep is how many lost starts in a row show that a request's turn will not come by itself.
	lockstep = 3
)

// usualReach returns how far ahead to book. With a slow store that is further, or a start would be past when its
// reply came. For an estimated cost it is nearer: the estimate ties up tokens from its booking until it is settled.
func usualReach(m timing.Moment, c *rules.Demand) time.Duration {
	twoTrips := 2 * m.RoundTrip
	if c.Estimated {
		return timing.Horizon/8 + min(2*timing.Horizon, twoTrips)
	}
	return timing.Horizon + min(timing.Horizon, max(0, twoTrips-maxLag/2))
}

// aheadOfTurns returns how long before a start to ask for it, so as to come before the process whose turn it is,
// and before one that has lost fewer starts.
func aheadOfTurns(reach time.Duration, lost int) time.Duration {
	return reach + reach/20*time.Duration(4+min(lost, 5))
}

// lag returns how long to hold back once the store would book a start, which it does lead ahead of it.
// A process that has just been served asks last, and each loss moves it forward. Where there is no line,
// processes thus take turns without knowing of each other.
func lag(lead time.Duration, losses int) time.Duration {
	return time.Duration(float64(min(maxLag, lead/2)) * math.Pow(0.6, float64(losses)) * (0.8 + 0.2*rand.Float64()))
}

// gathering follows a costly request, to which cheaper ones may leave too few tokens.
type gathering struct {
	start time.Duration // that it last waited for
	lost  int
}

// refused notes that k blocks the request. A start counts as lost only if no other process came first in k's line.
func (g *gathering) refused(k block, c *rules.Demand, place *Place) {
	rule := k.layout.Rule(k.cause)
	if rule.N == 0 || k.endUnknown || k.step > 0 && place.ahead >= 1 && place.credit <= 0 {
		return
	}
	// The extra reach of a turn is enough for tokens that gather quickly.
	if units := c.Units[rule.Unit]; units <= 1 || timing.Duration(units*rule.Period/rule.N) < timing.Horizon/4 {
		return
	}
	if g.start > 0 && k.until > g.start+time.Millisecond {
		g.lost++
	}
	g.start = k.until
}

// starves reports whether to ask that the tokens be kept for it.
func (g *gathering) starves() bool { return g.lost >= lockstep-1 }
