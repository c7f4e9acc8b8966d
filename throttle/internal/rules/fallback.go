package rules

import (
	"math"
	"slices"

	"github.com/paceline-go/paceline/throttle/internal/engine"
)

// Fallback is the share of each limit that a process may use while its store is down, if one was chosen.
type Fallback struct {
	Chosen, Open bool
	Share        float64
}

// Apply gives a batch's ops the rules that the fallback enforces.
func (f Fallback) Apply(t *engine.Batch) {
	t.Ops = slices.Clone(t.Ops)
	for i := range t.Ops {
		t.Ops[i].Layout = f.scale(t.Ops[i].Layout)
	}
}

func (f Fallback) scale(s *engine.Layout) *engine.Layout {
	if s == nil {
		return nil
	}
	scaled := &engine.Layout{}
	for _, rules := range s.Scopes {
		rules = slices.Clone(rules)
		for i := range rules {
			switch r := &rules[i]; {
			case r.Kind == engine.Budget:
			case f.Open:
				*r = engine.Rule{Kind: engine.Paced}
			case r.Kind == engine.Paced:
				r.N *= f.Share
			case r.Kind == engine.Smooth:
				r.N, r.Burst = r.N*f.Share, max(1, math.Floor(r.Burst*f.Share))
			default:
				r.N, r.Burst = max(1, math.Floor(r.N*f.Share)), max(1, math.Floor(r.Burst*f.Share))
			}
		}
		scaled.Scopes = append(scaled.Scopes, rules)
	}
	return scaled
}
