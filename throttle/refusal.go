package throttle

import (
	"cmp"
	"math"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/pause"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// Refusal is an API's answer that a request came too fast.
type Refusal struct {
	// Wait is the wait that the API stated. Zero means none: the fleet backs off, and sends one
	// probe before the rest.
	Wait time.Duration
	// All pauses the whole bucket even if the request has a tenant.
	All bool
	// Key pauses only the request's value of this key, if a limit is made with Per(Key).
	Key string
	// Cost names the cost that ran out, if that is known. Adaptive then learns nothing.
	Cost string
}

// report is one refusal on its way to the store.
type report struct {
	pause.Refusal
	pump *pump
}

// send pauses the scopes that the refusal concerns.
func (r *report) send(all bool, key string) {
	c := &r.Demand
	scope := slices.IndexFunc(c.Layout.Scopes, func(sc rules.Scope) bool { return key != "" && sc.Key == key })
	switch {
	case all || scope < 0 && r.Tenant == "":
		scope = 0
	case scope < 0:
		scope = 1
	}
	// A tenant's refusal may come from a limit that all share.
	hints := scope == 1 && c.Layout.Scopes[1].Key == "" && !c.Rules.IsolateTenants && !r.Probed(0)
	edits := []*pause.Edit{r.shut(scope, r.Wait, pause.MaxBackoff, hints)}
	// A long wait that was stated for one tenant or key says nothing of the other gates that this request probed.
	others := r.Wait
	if others > pause.HintBackoff {
		others = 0
	}
	for i := range c.Keys {
		if i != scope && r.Probed(i) {
			edits = append(edits, r.shut(i, others, pause.HintBackoff, false))
		}
	}
	r.pump.edit(edits...)
}

// shut pauses a scope in this process, and returns the edit that does so for the fleet: for wait or, if that is
// zero, for a backoff of at most longest.
func (r *report) shut(scope int, wait, longest time.Duration, hints bool) *pause.Edit {
	clock := r.pump.store.clock
	key, heard := r.Demand.Keys[scope], clock.Local()
	began, firstOfRun, widening := false, false, 0.0
	r.pump.heard.Add(heard, key, math.MaxInt64, heard+cmp.Or(wait, pause.MinBackoff))
	return &pause.Edit{
		Key: key, RetryUntil: heard + cmp.Or(wait, timing.LongWait),
		Change: func(now float64, s *engine.State) {
			began, firstOfRun = s.Gate.Until <= now, s.Gate.Until+timing.Micros(timing.LongWait) <= now
			left := wait
			if delay := clock.Local() - heard; wait > 0 && delay >= timing.Poll {
				left = max(pause.Shortest, wait-delay)
			}
			widening = r.Shut(now, s, scope, left, longest)
		},
		Then: func(gate *engine.Gate, err error) {
			r.pump.voidBookings(key, gate)
			if len(r.Probes) > 0 {
				r.pump.retry()
			}
			if began && err == nil {
				r.logPause(scope, gate)
			}
			if err == nil {
				r.widen(scope, widening)
			}
			if hints && firstOfRun { // a tenant that is refused again and again has a limit of its own
				r.pump.edit(r.hint())
			}
		},
	}
}

func (r *report) hint() *pause.Edit {
	key, probing, widening := r.Demand.Keys[0], false, 0.0
	return &pause.Edit{
		Key:    key,
		Change: func(now float64, s *engine.State) { probing, widening = r.Hint(now, s) },
		Then: func(gate *engine.Gate, _ error) {
			if probing && gate.Probing > 0 {
				now := r.pump.store.clock.Local()
				r.pump.heard.Add(now, key, r.pump.rounds.Add(1)-1, now+pause.MinBackoff)
				r.widen(0, widening)
			}
		},
	}
}

func (r *report) logPause(scope int, gate *engine.Gate) {
	m := r.pump.store.Moment()
	level, wait := zap.DebugLevel, m.Local(gate.Until)-m.Now
	if scope == 0 && wait >= timing.LongWait/2 || wait >= time.Minute {
		level = zap.InfoLevel
	}
	r.pump.store.log.Log(level, "the API refused a request: pausing", zap.String("key", r.Demand.Keys[scope]), zap.Duration("pause", wait))
}

func (r *report) widen(scope int, share float64) {
	if share <= 0 {
		return
	}
	r.pump.post(r.Demand.Keys[scope:scope+1], pause.Widen(share))
	level := zap.DebugLevel
	if scope == 0 {
		level = zap.InfoLevel
	}
	r.pump.store.log.Log(level, "the API refused a request at the stated cap: widening the margin for some minutes",
		zap.String("key", r.Demand.Keys[scope]), zap.Float64("margin", math.Round((r.Demand.Rules.Margin+share)*1e4)/1e4))
}

// claimProbe returns the edit by which this process tries to become the one that sends the next request through a gate.
func claimProbe(p *pump, key string) *pause.Edit {
	won := false
	return &pause.Edit{
		Key:    key,
		Change: func(now float64, s *engine.State) { won = pause.ClaimProbe(now, &s.Gate, p.store.holder) },
		Then: func(gate *engine.Gate, _ error) {
			if won && gate.Prober == p.store.holder {
				p.permitProbes([]string{key})
				p.retry()
			}
		},
	}
}

// acceptProbe returns the edit that opens a gate whose probe the API accepted.
func acceptProbe(p *pump, key string) *pause.Edit {
	return &pause.Edit{Key: key, Change: pause.ProbeAccepted, Then: func(*engine.Gate, error) { p.retry() }}
}
