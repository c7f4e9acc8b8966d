package rules

import (
	"slices"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// Layout is the scopes that a request touches: the shared one, the tenant's, then one for each key.
type Layout struct {
	Engine        engine.Layout
	Scopes        []Scope
	FeedbackScope int           // the scope that learns from the vendor's replies
	Fresh         time.Duration // how late a grant may be used
	Gap           time.Duration // between two starts of its slowest paced rule
	MaxWait       time.Duration // set by a leaky bucket
	HasSlots      bool

	most []float64 // by unit, the most that one request may take
}

// Scope is the limits that are stored under one key.
type Scope struct {
	PerTenant bool
	Key       string
	Limits    []Limit        // by rule; the zero Limit for rules of our own
	Alone     *engine.Layout // the scope by itself
	Slots     *engine.Layout // its concurrency rule by itself, if any
	Tally     int            // the index of Adaptive's rule, or 0
}

func (s *Layout) scopeIndex(perTenant bool, key string) int {
	i := slices.IndexFunc(s.Scopes, func(sc Scope) bool { return sc.PerTenant == perTenant && sc.Key == key })
	if i >= 0 {
		return i
	}
	s.Scopes = append(s.Scopes, Scope{PerTenant: perTenant, Key: key, Limits: []Limit{{}}})
	s.Engine.Scopes = append(s.Engine.Scopes, []engine.Rule{{Kind: engine.Paced, Family: Family(engine.Paced, "")}})
	return len(s.Scopes) - 1
}

func (s *Layout) addLimit(rule engine.Rule, l Limit) {
	scope := s.scopeIndex(l.PerTenant, l.Key)
	s.most[rule.Unit] = min(s.most[rule.Unit], float64(l.Capacity()))
	if l.Algorithm == LeakyBucket {
		s.MaxWait = min(s.MaxWait, timing.Duration((float64(l.Burst)+0.5)*rule.Period/rule.N))
	}
	if rule.Kind == engine.Slots {
		s.HasSlots, s.Scopes[scope].Slots = true, &engine.Layout{Scopes: [][]engine.Rule{{rule}}}
	}
	if rule.Kind != engine.Paced {
		s.add(scope, rule, l)
		return
	}
	s.Engine.Scopes[scope][0], s.Scopes[scope].Limits[0] = rule, l
	s.Gap = max(s.Gap, timing.Duration(rule.Period/rule.N))
}

func (s *Layout) add(scope int, rule engine.Rule, l Limit) {
	s.Engine.Scopes[scope] = append(s.Engine.Scopes[scope], rule)
	s.Scopes[scope].Limits = append(s.Scopes[scope].Limits, l)
}

// Ceiling returns the rate below which Adaptive searches, or the zero Limit.
func (s *Layout) Ceiling() Limit {
	if own := s.Scopes[s.FeedbackScope].Limits[0]; own.N > 0 {
		return own
	}
	return s.Scopes[0].Limits[0]
}

// Rule returns the rule that w names, which is the zero Rule for a gate.
func (s *Layout) Rule(w engine.Wait) engine.Rule {
	if w.Rule < 0 {
		return engine.Rule{}
	}
	return s.Engine.Scopes[w.Scope][w.Rule]
}

// EndUnknown reports whether w ends when something happens, and not at a known time.
func (s *Layout) EndUnknown(w engine.Wait) bool {
	return w.Rule == engine.Probing || s.Rule(w).Kind == engine.Slots
}

// Pacer names the rule that most likely put a start in the future: the first that is configured.
func (s *Layout) Pacer() engine.Wait {
	for scope := range s.Scopes {
		for rule := range s.Scopes[scope].Limits {
			if s.Scopes[scope].Limits[rule].N > 0 {
				return engine.Wait{Scope: scope, Rule: rule}
			}
		}
	}
	return engine.Wait{}
}

// WorthARefund reports whether an unused start is worth a store call to give it back. A paced start comes back only if
// none is booked after it, which at a fast pace is rare.
func (s *Layout) WorthARefund() bool {
	counts := func(r engine.Rule) bool {
		return r.Kind == engine.Smooth || r.Kind == engine.Stepped || r.Kind == engine.Window
	}
	return s.Gap > timing.Horizon || slices.ContainsFunc(s.Engine.Scopes, func(rules []engine.Rule) bool {
		return slices.ContainsFunc(rules, counts)
	})
}

// Cause names a rule or a gate in a few words.
func (s *Layout) Cause(w engine.Wait) string {
	sc := &s.Scopes[w.Scope]
	switch {
	case w.Rule < 0 && w.Scope == 0:
		return "a pause"
	case w.Rule < 0:
		return "a pause of this " + Limit{PerTenant: sc.PerTenant, Key: sc.Key}.scopeName()
	case sc.Limits[w.Rule].N > 0:
		return sc.Limits[w.Rule].String()
	case s.Rule(w).Kind == engine.Budget:
		return "the quota that the API says is left"
	}
	return "a temporary rate"
}
