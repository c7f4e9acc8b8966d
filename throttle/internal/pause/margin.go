package pause

import (
	"math"
	"slices"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
)

// Each refusal that jitter may have caused widens the fleet's margin by widenBy.
const widenBy, widestMargin = 0.0225, 0.1

// mayBeJitter reports whether the request was refused while the fleet was at its stated cap, and
// for no longer than one of the scope's limits explains.
func (r *Refusal) mayBeJitter(scope int) bool {
	return r.AtCap && !r.Demand.Rules.Adaptive && slices.ContainsFunc(r.Demand.Layout.Scopes[scope].Limits, func(l rules.Limit) bool {
		return l.N > 0 && l.Algorithm != rules.Concurrency && r.Wait <= l.Period+time.Second
	})
}

// Widen returns the op that makes a scope's margin wider than configured by a share. It then narrows by itself.
func Widen(share float64) engine.Op {
	return engine.Op{Verb: engine.Widen, Ahead: math.Floor(share/engine.MarginStep+1e-6) * engine.StepLasts}
}
