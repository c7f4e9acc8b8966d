package pause

import (
	"math"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// The learned rate is set just under the cap and then grows by the fourth power of time: it stays
// near the cap for some seconds, and soon finds one that has risen.
const (
	// underCap is the share of the estimated cap at which the fleet goes on.
	underCap = 0.98
	// deepestCut bounds what one refusal can take off the rate.
	deepestCut = 1.0 / 32
	// blindCut is used when the refusal came too late to be compared with the tally, or that is in doubt.
	blindCut = 0.8
	// settling is the number of beats after which a learned rate has proved itself.
	settling = 3
	// doubling is the number of beats in which the learned rate doubles. A beat is the rate's
	// period, within the bounds below.
	doubling         = 13
	minBeat, maxBeat = time.Second, 10 * time.Second
	// patience is how many times the length of a pause the rate then rests before it climbs: the
	// dearer a refusal, the more rarely one is risked.
	patience = 4
	// quietCalls is how many calls it rests for at least, so that refusals are rare at a low rate too.
	quietCalls = 30
	// memory is the number of doublings after which the lesson is dropped.
	memory = 8
)

// learn lowers the scope's rate to what the API accepted in the period before this refusal.
func (r *Refusal) learn(now float64, s *engine.State, scope int) {
	g, layout := &s.Gate, r.Demand.Layout
	ceiling := layout.Ceiling()
	period, stretched := timing.Micros(ceiling.Period), timing.Micros(r.Demand.Rules.Stretch(ceiling.Period))
	n, per := g.Pace(now, float64(ceiling.N), stretched)
	current := n * stretched / per

	estimate := current * blindCut
	if at := r.StartAt; now-at < timing.Micros(rules.TallyGrace) {
		estimate = s.Count(now, layout.Engine.Scopes[scope], layout.Scopes[scope].Tally, at-period, at)
	}
	if estimate < 1 || now < g.LearnedAt {
		return // nothing was accepted, so the refusal is not about our rate; or the tally is still in doubt
	}
	beat, learnedAt := timing.Micros(min(max(ceiling.Period, minBeat), maxBeat)), now
	// Requests that were held up arrive in a later period than they were booked for, and then the tally is too low.
	// So a rate that has stood for a while falls far only if the refusals go on for longer than a period.
	if settled := g.LearnedAt > 0 && now-g.LearnedAt > settling*max(beat, period); settled && estimate < current*blindCut {
		estimate, learnedAt = current*blindCut, now+period
	}
	rate := max(1, min(current, max(estimate, current*deepestCut))) * underCap

	g.SlowN = math.Ceil(rate)
	g.SlowPeriod = math.Ceil(stretched * g.SlowN / rate)
	g.SlowFrom = g.Until + min(patience*beat, max(patience*(g.Until-now), math.Ceil(quietCalls*stretched/rate))) // a state holds whole numbers
	g.SlowScale = doubling * beat
	g.SlowUntil, g.LearnedAt = g.SlowFrom+memory*g.SlowScale, learnedAt
}
