// Package pause decides what an API's refusals do to a scope's gate: how long it is shut, who probes it, and what rate
// and margin the fleet learns. The decisions are functions of the stored state and the time. Edits carries them to the store.
package pause

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

const (
	// Shortest is the least that a stated wait counts for.
	Shortest = 10 * time.Millisecond
	// MinBackoff is the shortest pause with no stated wait. One lasts a quarter as long as the refusals have.
	MinBackoff = 200 * time.Millisecond
	// MaxBackoff is the longest.
	MaxBackoff = 30 * time.Second
	// HintBackoff is the longest that the whole bucket waits on the word of single tenants.
	HintBackoff = 4 * time.Second

	// ramp is the time over which a limit's burst is spread when a pause ends.
	ramp = time.Second
)

// Refusal is an API's refusal of one request, and how that request was booked. Its times are the store's.
type Refusal struct {
	Wait time.Duration // as the API stated it, or 0
	Cost string        // the cost that ran out, if that is known

	Demand          rules.Demand
	Tenant          string
	Holder          float64
	StartAt, MadeAt float64
	AtCap           bool     // a limit put its start off
	Probes          []string // the keys of the gates that it probed
}

// Probed reports whether the request probed the gate of a scope.
func (r *Refusal) Probed(scope int) bool { return slices.Contains(r.Probes, r.Demand.Keys[scope]) }

// Shut closes a scope's gate for wait or, if that is zero, for a backoff of at most longest that ends in a probe.
// It returns the share by which the scope's margin should now be wider than configured, or 0 to leave it.
func (r *Refusal) Shut(now float64, s *engine.State, scope int, wait, longest time.Duration) (widening float64) {
	g := &s.Gate
	probing := g.Probing > now
	probe := probing && g.Prober == r.Holder && r.Probed(scope)
	// A request that was booked before the last refusal was heard says nothing new, but for its wait.
	news := probe || !probing && r.MadeAt > g.RefusedAt
	if probe || probing && wait > 0 {
		g.Until, g.Probing, g.Prober = 0, 0, 0
	}
	switch {
	case wait > 0:
		g.Until = max(g.Until, now+timing.Micros(wait))
	case news:
		if !probe {
			g.Since = now
		}
		backoff := min(max((now-g.Since)/4, timing.Micros(MinBackoff)), timing.Micros(longest))
		g.Until = max(g.Until, now+math.Ceil(backoff*(0.75+rand.Float64()/2)))
		g.Probing, g.Prober = g.Until+timing.Micros(probeSpell), 0
	}
	if !news {
		return 0
	}
	g.RefusedAt = now
	if sc := &r.Demand.Layout.Scopes[scope]; sc.Tally > 0 {
		if !probe && r.Cost == "" {
			r.learn(now, s, scope)
		}
	} else if size := burst(sc.Limits); size > 0 {
		end := g.Until + timing.Micros(ramp)
		g.SlowN, g.SlowPeriod, g.SlowScale, g.SlowFrom, g.SlowUntil = size, timing.Micros(ramp), 1, end, end
	}
	if probe || !r.mayBeJitter(scope) {
		return 0
	}
	return min(s.Widening(now)+widenBy, widestMargin-r.Demand.Rules.Margin)
}

// Hint notes on the shared gate that the request's tenant was refused. If another just was, the gate lets through
// only a probe, at once, and Hint returns true with the result of Shut.
func (r *Refusal) Hint(now float64, s *engine.State) (probing bool, widening float64) {
	g, tenant := &s.Gate, rules.Hash(r.Tenant)+1
	probing = g.SuspectUntil > now && g.Suspect != tenant && g.Until <= now
	if probing {
		widening = r.Shut(now, s, 0, 0, 0)
	}
	g.Suspect, g.SuspectUntil = tenant, now+timing.Micros(max(r.Wait, timing.LongWait))
	return probing, widening
}

// burst returns how many requests a scope's limits could grant at once, or 0 if it is paced or unlimited.
func burst(limits []rules.Limit) (least float64) {
	if limits[0].N > 0 {
		return 0
	}
	for _, l := range limits {
		// A limit with a period below the ramp's must keep its full rate.
		size := math.Ceil(max(float64(l.Capacity()), float64(l.N)*float64(ramp)/float64(max(1, l.Period))))
		if l.N > 0 && l.Cost == "" && l.Algorithm != rules.Concurrency && (least == 0 || size < least) {
			least = size
		}
	}
	return least
}

// Extend is an operator's pause, which shortens none.
func Extend(now float64, g *engine.Gate, d time.Duration) {
	g.Until, g.Probing, g.Prober = max(g.Until, now+timing.Micros(d)), 0, 0
}

// Resume is an operator's end of a pause.
func Resume(now float64, g *engine.Gate) {
	g.Until, g.Probing, g.Prober, g.SuspectUntil = 0, 0, 0, 0
	if g.LearnedAt == 0 {
		g.SlowUntil = min(g.SlowUntil, now+timing.Micros(ramp))
	}
}
