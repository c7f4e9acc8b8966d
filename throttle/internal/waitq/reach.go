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

// usualReach returns how far ahead to book. A slow store needs more, or its starts would be past on arrival.
// Estimates need less: each holds more than its true cost from its booking until it is settled.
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

// gathering follows a costly request, which needs many tokens to gather while cheaper ones take each as it comes.
// After a few lost starts it reaches further, by the time that its tokens take, and so books them before they come.
type gathering struct {
	start time.Duration // that it last waited for
	lost  int
	takes time.Duration
}

// refused notes that k blocks the request, whose process has a place in k's line or none, and returns extraReach.
func (g *gathering) refused(k block, c *rules.Demand, place *Place) time.Duration {
	rule, othersFirst := k.layout.Rule(k.cause), k.step > 0 && place.ahead >= 1 && place.credit <= 0
	if rule.N == 0 || k.endUnknown || c.Units[rule.Unit] <= 1 || othersFirst {
		return 0
	}
	if g.start > 0 && k.until > g.start+time.Millisecond {
		g.lost++
	}
	g.start, g.takes = k.until, timing.Duration(c.Units[rule.Unit]*rule.Period/rule.N)
	return g.extraReach()
}

func (g *gathering) extraReach() time.Duration {
	if g.lost < lockstep-1 || g.takes < timing.Horizon/4 { // the reach of a turn covers less
		return 0
	}
	return g.takes
}
