package rules

import (
	"hash/crc32"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// What a request's units count. Named costs follow.
const (
	UnitRequests = iota
	UnitSlots
	UnitTally // requests that the vendor did not refuse, for Adaptive
	firstCost
)

const (
	// TallyGrace is how long after its request a refusal can still be compared with the tally.
	TallyGrace = time.Second
	minFresh   = 5 * time.Millisecond
)

// Set is a Config compiled for the engine. It never changes.
type Set struct {
	Config
	// Spread says that every limit is per tenant, so that tenants may live on different servers.
	Spread bool
	// HasSlots says that some request takes concurrency slots.
	HasSlots bool
	// Plain is the zero Request, resolved.
	Plain Demand

	costs          []string
	standard       *plan
	plans, tenants map[string]*plan
	from, until    time.Time // the span in which the calendar edges hold; zero without any
}

// plan is one set of limits, for requests without a tenant and with one.
type plan struct{ anonymous, named *Layout }

// Current holds the Set in force. It is safe for concurrent use.
type Current struct {
	clock clockwork.Clock
	set   atomic.Pointer[Set]
}

// NewCurrent compiles c, which has no mistakes.
func NewCurrent(c Config, clock clockwork.Clock) *Current {
	current := &Current{clock: clock}
	current.Replace(c)
	return current
}

// Replace puts c in force.
func (c *Current) Replace(config Config) { c.set.Store(compile(config, c.clock.Now())) }

// Get returns the Set in force, with calendar edges that are current.
func (c *Current) Get() *Set {
	r := c.set.Load()
	if r.until.IsZero() {
		return r
	}
	if now := c.clock.Now(); now.Before(r.from) || !now.Before(r.until) {
		c.set.CompareAndSwap(r, compile(r.Config, now))
	}
	return c.set.Load()
}

// Hash returns a number that stands for text in a store.
func Hash(text string) float64 { return float64(crc32.ChecksumIEEE([]byte(text))) }

// Family returns the engine's family for a kind of rule that counts a cost. The Redis script reads the kind from it.
func Family(kind engine.Kind, cost string) float64 { return Hash(cost)*8 + float64(kind) }

// isPaced reports whether limits[i] is the request rate with the shortest period of its scope.
func isPaced(limits []Limit, i int) bool {
	candidate := func(l Limit) bool { return (l.Algorithm == Rate || l.Algorithm == LeakyBucket) && l.Cost == "" }
	l := limits[i]
	return candidate(l) && !slices.ContainsFunc(limits, func(o Limit) bool {
		return candidate(o) && o.PerTenant == l.PerTenant && o.Key == l.Key && o.Period < l.Period
	})
}

func (l Limit) kind(paced bool) engine.Kind {
	switch {
	case paced:
		return engine.Paced
	case l.Algorithm == TokenBucket:
		return engine.Smooth
	case l.Algorithm == Concurrency:
		return engine.Slots
	case l.Algorithm == Rate || l.Algorithm == LeakyBucket || l.Algorithm == SlidingWindow:
		return engine.Window
	}
	return engine.Stepped
}

func compile(c Config, now time.Time) *Set {
	r := &Set{Config: c, Spread: true, plans: map[string]*plan{}, tenants: map[string]*plan{}}
	c.eachSet(func(_ string, limits []Limit) {
		for _, l := range limits {
			r.Spread, r.HasSlots = r.Spread && l.PerTenant, r.HasSlots || l.Algorithm == Concurrency
			if l.Cost != "" && !slices.Contains(r.costs, l.Cost) {
				r.costs = append(r.costs, l.Cost)
			}
		}
	})
	shared := slices.DeleteFunc(slices.Clone(c.Limits), func(l Limit) bool { return !l.Shared() })
	build := func(limits []Limit) *plan { return &plan{r.layout(limits, false, now), r.layout(limits, true, now)} }
	r.standard = build(c.Limits)
	for name, limits := range c.Plans {
		r.plans[name] = build(slices.Concat(shared, limits))
	}
	for name, limits := range c.Tenants {
		r.tenants[name] = build(slices.Concat(shared, limits))
	}
	one := make([]float64, firstCost+len(r.costs))
	one[UnitRequests], one[UnitSlots], one[UnitTally] = 1, 1, 1
	r.Plain = Demand{Rules: r, Layout: r.standard.anonymous, Keys: r.standard.anonymous.keys(c.Prefix, &Request{}), Units: one}
	return r
}

func (r *Set) layout(limits []Limit, named bool, now time.Time) *Layout {
	s := &Layout{Fresh: timing.Forever, MaxWait: timing.Forever, most: slices.Repeat([]float64{MaxCount}, firstCost+len(r.costs))}
	s.scopeIndex(false, "")
	if named || r.Spread || slices.ContainsFunc(limits, func(l Limit) bool { return l.PerTenant }) {
		s.scopeIndex(true, "")
		if r.Spread || r.IsolateTenants && named {
			s.FeedbackScope = 1
		}
	}
	for i, l := range limits {
		rule := r.rule(l, isPaced(limits, i), now)
		if rule.Kind == engine.Paced || rule.Kind == engine.Window {
			// A third of the margin is left for the journey.
			s.Fresh = min(s.Fresh, max(minFresh, (r.Stretch(l.Period)-l.Period)*2/3))
		}
		s.addLimit(rule, l)
	}
	r.addFeedbackRules(s)
	for i := range s.Scopes {
		s.Scopes[i].Alone = &engine.Layout{Scopes: s.Engine.Scopes[i : i+1]}
	}
	return s
}

func (r *Set) addFeedbackRules(s *Layout) {
	for unit := range s.most {
		if unit == UnitRequests || unit >= firstCost {
			s.add(s.FeedbackScope, engine.Rule{Kind: engine.Budget, Family: Family(engine.Budget, r.costName(unit)), Unit: unit}, Limit{})
		}
	}
	// A tenant with no rate of its own is held to the shared one, so that is its ceiling.
	if ceiling := s.Ceiling(); r.Adaptive && ceiling.N > 0 {
		s.Scopes[s.FeedbackScope].Tally = len(s.Engine.Scopes[s.FeedbackScope])
		s.add(s.FeedbackScope, engine.Rule{Kind: engine.Window, Unit: UnitTally, N: 1e15, Period: timing.Micros(ceiling.Period + TallyGrace)}, Limit{})
	}
}

func (r *Set) costName(unit int) string {
	if unit < firstCost {
		return ""
	}
	return r.costs[unit-firstCost]
}

// Unit returns the index of a cost, or -1 if no limit counts it. "" is requests.
func (r *Set) Unit(cost string) int {
	if cost == "" {
		return UnitRequests
	}
	if i := slices.Index(r.costs, cost); i >= 0 {
		return firstCost + i
	}
	return -1
}

func (r *Set) rule(l Limit, paced bool, now time.Time) engine.Rule {
	kind := l.kind(paced)
	rule := engine.Rule{
		Kind: kind, Family: Family(kind, l.Cost), Unit: r.Unit(l.Cost),
		N: float64(l.N), Period: timing.Micros(l.Period), Burst: float64(l.Capacity()),
	}
	switch kind {
	case engine.Paced:
		// Timers are coarse, so starts within a sliver of the margin may go together.
		rule.Period = timing.Micros(r.Stretch(l.Period))
		rule.Burst = math.Floor(min(1000, (rule.Period-timing.Micros(l.Period))/10))
	case engine.Window:
		rule.Period = timing.Micros(r.Stretch(l.Period))
	case engine.Slots:
		rule.Unit = UnitSlots
	case engine.Stepped:
		rule.Aligned = l.Algorithm != SteppedBucket
	}
	if l.Zone != nil {
		edges := l.edges(now)
		for i, edge := range edges {
			rule.Edges[i] = float64(edge.UnixMicro())
		}
		if edges[0].After(r.from) {
			r.from = edges[0]
		}
		if r.until.IsZero() || edges[1].Before(r.until) {
			r.until = edges[1]
		}
	}
	return rule
}
