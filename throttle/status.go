package throttle

import (
	"context"
	"math"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// Status is how a tenant, or the whole bucket, stands in the store.
type Status struct {
	// Paused is what is left of a pause. For a tenant it includes a pause of the whole bucket.
	Paused time.Duration
	// Probing is set while single requests test whether the API accepts any again.
	Probing bool
	// Rate is the paced rate in force, in requests a second, after any override and what was
	// learned. It is zero if there is none.
	Rate float64
	// Learned is the rate in requests a second to which refusals have lowered it, or zero.
	Learned float64
	// Margin is Config.Margin, plus what refusals at the cap have added to it.
	Margin float64
	// OverrideN per OverridePeriod is the override, which lasts for OverrideLeft more. All are zero if
	// there is none.
	OverrideN                    int64
	OverridePeriod, OverrideLeft time.Duration
	// Limits holds the shared limits and, for a tenant, its own.
	Limits []LimitStatus
}

// LimitStatus is what is left of one limit.
type LimitStatus struct {
	// Limit names it in a few words.
	Limit string
	// Remaining is what it could grant at once, out of Capacity.
	Remaining, Capacity int64
	// Reset is how long until it has all its tokens again.
	Reset time.Duration
}

// Status reads how a tenant stands, or the whole bucket if tenant is empty.
func (b *Bucket) Status(ctx context.Context, tenant string) (Status, error) {
	return b.StatusOf(ctx, Request{Tenant: tenant})
}

// StatusOf is Status for the plan and keys of req too.
func (b *Bucket) StatusOf(ctx context.Context, req Request) (Status, error) {
	c, err := b.resolve(&req)
	if err != nil {
		return Status{}, err
	}
	now, states, err := b.callers.read(ctx, c.Keys)
	if err != nil {
		return Status{}, err
	}
	var st Status
	for _, s := range states {
		st.Paused, st.Probing = max(st.Paused, timing.Duration(s.Gate.Until-now)), st.Probing || s.Gate.Probing > now
	}
	scope := 0
	if req.Tenant != "" {
		scope = 1
	}
	st.describePace(now, &states[scope].Gate, c.Layout.Engine.Scopes[scope][0], 1+c.Rules.Margin)
	st.Margin = c.Rules.Margin + states[scope].Widening(now)
	for _, level := range new(engine.Machine).Levels(now, &engine.Op{Layout: &c.Layout.Engine, Units: c.Units}, states) {
		sc := &c.Layout.Scopes[level.Scope]
		l, ours := sc.Limits[level.Rule], level.Rule > 0 && level.Rule == sc.Tally
		if ours || sc.PerTenant && req.Tenant == "" || sc.Key != "" && req.Keys[sc.Key] == "" {
			continue
		}
		left := int64(level.Left)
		st.Limits = append(st.Limits, LimitStatus{
			Limit:     c.Layout.Cause(engine.Wait{Scope: level.Scope, Rule: level.Rule}),
			Remaining: left, Capacity: max(left, l.Capacity()), Reset: timing.Duration(level.Full - now),
		})
	}
	return st, nil
}

func (st *Status) describePace(now float64, g *engine.Gate, paced engine.Rule, stretch float64) {
	n, period := g.Pace(now, paced.N, paced.Period)
	if n == 0 {
		return
	}
	st.Rate = math.Round(n*stretch/period*1e12) / 1e6
	if g.LearnedAt > 0 && g.SlowUntil > now && period == g.SlowPeriod {
		st.Learned = st.Rate
	}
	if g.OverUntil > now {
		st.OverrideN, st.OverrideLeft = int64(g.OverN), timing.Duration(g.OverUntil-now)
		st.OverridePeriod = timing.Duration(g.OverPeriod / stretch).Round(time.Millisecond)
	}
}
