package pause

import (
	"maps"
	"slices"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

const (
	// probeWait is how long the fleet waits to hear of a probe before it sends another.
	probeWait = 2 * time.Second
	// probeSpell is how long after a pause the fleet goes on probing if it hears nothing.
	probeSpell = 10 * time.Second
)

// ClaimProbe makes holder the one process that sends the next request through a gate, if the gate waits for one.
func ClaimProbe(now float64, g *engine.Gate, holder float64) (won bool) {
	won = g.Probing > now && g.Until <= now
	if won {
		g.Prober, g.Until = holder, min(g.Probing, now+timing.Micros(probeWait))
	}
	return won
}

// ProbeAccepted opens a gate whose probe the API accepted.
func ProbeAccepted(now float64, s *engine.State) {
	g := &s.Gate
	if g.Probing <= now || g.Prober == 0 {
		return
	}
	g.Until, g.Probing, g.Prober = 0, 0, 0
	if g.LearnedAt == 0 && g.SlowN > 0 {
		g.SlowFrom, g.SlowUntil = now+timing.Micros(ramp), now+timing.Micros(ramp)
	}
}

// Permits holds the gates whose probe this process may send, and until when. The zero value has none.
type Permits struct{ until map[string]time.Duration }

// Add lets the next request of this process probe the gates of keys.
func (p *Permits) Add(now time.Duration, keys []string) {
	if len(keys) == 0 {
		return
	}
	if p.until == nil {
		p.until = map[string]time.Duration{}
	}
	maps.DeleteFunc(p.until, func(_ string, until time.Duration) bool { return until <= now })
	for _, key := range keys {
		p.until[key] = now + probeWait
	}
}

// Cover reports whether a request on keys would be a probe.
func (p *Permits) Cover(now time.Duration, keys []string) bool {
	return len(p.until) > 0 && slices.ContainsFunc(keys, func(key string) bool { return p.until[key] > now })
}

// Use spends the permits of keys, and returns the keys that had one.
func (p *Permits) Use(keys []string) (probes []string) {
	for _, key := range keys {
		if _, ok := p.until[key]; ok {
			probes = append(probes, key)
			delete(p.until, key)
		}
	}
	return probes
}
