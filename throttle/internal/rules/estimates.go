package rules

import (
	"math"
	"sync"
)

// Estimates learns by how much true costs exceed their estimates. A window could otherwise be
// filled with estimates before the first of them is settled.
type Estimates struct {
	mu     sync.Mutex
	byCost map[string]estimate
}

type estimate struct {
	samples int
	ratio   float64 // a slowly fading maximum
}

const (
	minSamples = 8
	maxRatio   = 8
	ratioFade  = 0.99
)

// Learn notes what estimates were settled at.
func (e *Estimates) Learn(estimated, settled map[string]int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for cost, amount := range settled {
		if estimated[cost] > 0 {
			if e.byCost == nil {
				e.byCost = map[string]estimate{}
			}
			old, ratio := e.byCost[cost], min(maxRatio, float64(amount)/float64(estimated[cost]))
			e.byCost[cost] = estimate{old.samples + 1, max(ratio, old.ratio*ratioFade)}
		}
	}
}

// Pad raises c's costs to what they may well turn out to be. It never lowers them.
func (e *Estimates) Pad(c Demand) Demand {
	if len(c.Rules.costs) == 0 {
		return c
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for unit := firstCost; unit < len(c.Units); unit++ {
		seen := e.byCost[c.Rules.costName(unit)]
		c.Estimated = c.Estimated || seen.samples > 0 && c.Units[unit] > 0
		if seen.samples >= minSamples && seen.ratio > 1 {
			c = c.With(unit, min(c.Layout.most[unit], math.Ceil(c.Units[unit]*seen.ratio)))
		}
	}
	return c
}
