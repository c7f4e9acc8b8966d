// Package rules compiles a bucket's limits for the engine, and resolves a request against them.
package rules

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"
)

const maxScopes = 16

// Config is a bucket's settings, with their defaults filled in. Package throttle describes them.
type Config struct {
	// Prefix starts each of the bucket's keys, and is the key of its shared scope.
	Prefix         string
	Limits         []Limit
	Plans, Tenants map[string][]Limit

	Margin                   float64
	Adaptive, IsolateTenants bool
	MaxPause, StoreTimeout   time.Duration
	WhenDown                 Fallback
}

// Stretch returns a period with the margin added.
func (c *Config) Stretch(period time.Duration) time.Duration {
	return period + time.Duration(math.Round(float64(period)*c.Margin))
}

// eachSet visits Limits, then each plan and each tenant in order.
func (c *Config) eachSet(visit func(label string, limits []Limit)) {
	visit("", c.Limits)
	for _, name := range slices.Sorted(maps.Keys(c.Plans)) {
		visit(fmt.Sprintf("plan %q: ", name), c.Plans[name])
	}
	for _, name := range slices.Sorted(maps.Keys(c.Tenants)) {
		visit(fmt.Sprintf("tenant %q: ", name), c.Tenants[name])
	}
}

// Mistakes returns all that is wrong with c.
func (c *Config) Mistakes() []error {
	var mistakes []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			mistakes = append(mistakes, fmt.Errorf(format, args...))
		}
	}
	check(c.Margin > 0 && c.Margin <= 1, "Margin must be a share from 0 to 1, not %v", c.Margin)
	check(c.MaxPause > 0 && c.MaxPause <= MaxPeriod, "MaxPause must be from 0 to 366 days, not %v", c.MaxPause)
	check(c.StoreTimeout > 0, "StoreTimeout cannot be negative: %v", c.StoreTimeout)
	check(!c.WhenDown.Chosen || c.WhenDown.Share > 0 && c.WhenDown.Share <= 1,
		"LocalShare must be above 0 and at most 1, not %v", c.WhenDown.Share)
	count, paced := 0, false
	c.eachSet(func(label string, limits []Limit) {
		type identity struct {
			scope  string
			family float64
			period time.Duration
		}
		seen, scopes := map[identity]Limit{}, map[string]bool{}
		for i, l := range limits {
			count++
			if err := l.Validate(); err != nil {
				mistakes = append(mistakes, fmt.Errorf("%slimit %d (%v): %w", label, i+1, l, err))
				continue
			}
			paced = paced || l.Key == "" && isPaced(limits, i)
			id := identity{l.scopeName(), Family(l.kind(false), l.Cost), l.Period}
			if l.Algorithm == Concurrency {
				id.period = 0
			}
			other, clash := seen[id]
			check(!clash, "%slimits %v and %v count the same thing: keep one", label, other, l)
			seen[id], scopes[id.scope] = l, true
		}
		check(len(scopes) <= maxScopes, "%slimits may use at most %d different keys", label, maxScopes)
	})
	check(count > 0, "at least one limit is needed")
	check(!c.Adaptive || paced, "Adaptive needs a shared or per-tenant Rate as its ceiling")
	return mistakes
}
