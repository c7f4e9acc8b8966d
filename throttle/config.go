package throttle

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/throttle/internal/rules"
)

const (
	defaultMargin       = 0.015
	defaultMaxPause     = 25 * time.Hour
	defaultStoreTimeout = 2 * time.Second
	// longestSetting bounds an operator's pause or override, and how long a Record keeps a key.
	longestSetting = 10 * rules.MaxPeriod
)

// Config describes a Bucket. Name, Store and at least one limit are required.
type Config struct {
	// Name identifies the bucket: all that have the same Name and Version on one Store share a quota.
	Name  string
	Store Store
	// Limits are taken together or not at all.
	Limits []Limit
	// Plans holds, by Request.Plan, limits that replace the per-tenant and per-key ones in Limits.
	// Shared limits always apply. A plan's limit is per tenant unless it is made with Per alone.
	// A request that names no known plan gets Limits.
	Plans map[string][]Limit
	// Tenants is like Plans for named tenants, and wins over their plan.
	Tenants map[string][]Limit
	// Version starts the bucket anew when it changes. A changed limit does not.
	Version string

	// Margin is the share by which the period of a Rate or SlidingWindow is stretched, to allow for
	// uneven travel times. Zero means 0.015. Refusals at the cap widen it for a while, up to 0.1.
	Margin float64
	// Adaptive makes the fleet learn the real cap from Grant.Throttled. The paced Rate is the ceiling.
	Adaptive bool
	// IsolateTenants says that tenants are separate accounts: a refusal never widens to all of
	// them, and Adaptive and Grant.Remaining act on each alone.
	IsolateTenants bool
	// MaxPause caps the wait that a refusal may state. Zero means 25 hours.
	MaxPause time.Duration

	// WhenDown says what happens while the store is down. The zero value grants nothing.
	WhenDown Fallback
	// StoreTimeout bounds one call to the store. Zero means 2 seconds, or half a second with WhenDown.
	StoreTimeout time.Duration

	Logger     *zap.Logger
	Registerer prometheus.Registerer
	// Clock replaces the real clock, in a MemoryStore too. Tests pass clockwork.NewFakeClock().
	Clock clockwork.Clock
}

// rules returns the settings for a bucket with the given key prefix, with their defaults and with limits of their
// own, so that the caller may go on changing c's.
func (c *Config) rules(prefix string) rules.Config {
	storeTimeout := defaultStoreTimeout
	if c.WhenDown.spec.Chosen {
		storeTimeout /= 4
	}
	return rules.Config{
		Prefix: prefix, Limits: specs(c.Limits), Plans: ownSpecs(c.Plans), Tenants: ownSpecs(c.Tenants),
		Margin: cmp.Or(c.Margin, defaultMargin), Adaptive: c.Adaptive, IsolateTenants: c.IsolateTenants,
		MaxPause: cmp.Or(c.MaxPause, defaultMaxPause), StoreTimeout: cmp.Or(c.StoreTimeout, storeTimeout), WhenDown: c.WhenDown.spec,
	}
}

func specs(limits []Limit) []rules.Limit {
	list := make([]rules.Limit, len(limits))
	for i, l := range limits {
		list[i] = l.spec
	}
	return list
}

// ownSpecs returns the limits of plans or tenants, in which none is shared.
func ownSpecs(sets map[string][]Limit) map[string][]rules.Limit {
	own := make(map[string][]rules.Limit, len(sets))
	for name, limits := range sets {
		own[name] = specs(limits)
		for i, l := range own[name] {
			own[name][i].PerTenant = l.PerTenant || l.Shared()
		}
	}
	return own
}

func configError(name string, mistakes []error) error {
	if len(mistakes) == 0 {
		return nil
	}
	return fmt.Errorf("throttle: bucket %q: %w", name, errors.Join(mistakes...))
}
