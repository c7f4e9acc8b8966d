package throttle

import (
	"time"

	"github.com/paceline-go/paceline/throttle/internal/rules"
)

const defaultLease = 10 * time.Second

// Limit is one rule of a Bucket. It applies to all requests together unless PerTenant or Per says
// otherwise. Mistakes in it are reported by Validate and NewBucket.
type Limit struct{ spec rules.Limit }

// Rate allows at most n in any period, as the receiver counts them, and spaces them evenly. Where
// a scope has several rates only the one with the shortest period is spaced; the others, and any
// with a Cost, are sliding windows.
func Rate(n int64, period time.Duration) Limit {
	return Limit{rules.Limit{Algorithm: rules.Rate, N: n, Period: period}}
}

// LeakyBucket is Rate with a bounded queue: a request that would wait for longer than queue
// others take is refused at once, whatever its timeout.
func LeakyBucket(n int64, period time.Duration, queue int64) Limit {
	return Limit{rules.Limit{Algorithm: rules.LeakyBucket, N: n, Period: period, Burst: queue}}
}

// TokenBucket starts with capacity tokens and gains refill more in each period, continuously
// unless Stepped. One period can thus see capacity+refill requests.
func TokenBucket(capacity, refill int64, period time.Duration) Limit {
	return Limit{rules.Limit{Algorithm: rules.TokenBucket, N: refill, Period: period, Burst: capacity}}
}

// GCRA allows n in each period on average and burst at once. It is the same as
// TokenBucket(burst, n, period).
func GCRA(n int64, period time.Duration, burst int64) Limit { return TokenBucket(burst, n, period) }

// FixedWindow allows n in each period, counted from the Unix epoch, all at once if asked.
func FixedWindow(n int64, period time.Duration) Limit {
	return Limit{rules.Limit{Algorithm: rules.FixedWindow, N: n, Period: period}}
}

// SlidingWindow allows at most n in any period, all at once if asked.
func SlidingWindow(n int64, period time.Duration) Limit {
	return Limit{rules.Limit{Algorithm: rules.SlidingWindow, N: n, Period: period}}
}

// Daily allows n in each calendar day of zone.
func Daily(n int64, zone *time.Location) Limit {
	return Limit{rules.Limit{Algorithm: rules.Daily, N: n, Period: rules.Day, Zone: zone}}
}

// Monthly allows n in each calendar month of zone.
func Monthly(n int64, zone *time.Location) Limit {
	return Limit{rules.Limit{Algorithm: rules.Monthly, N: n, Period: 31 * rules.Day, Zone: zone}}
}

// Concurrency allows n grants at once, each until its Release. A process renews its slots while
// it lives; those of a dead one are free again after the Lease, 10 seconds by default.
// At most 2,000 processes hold slots of one limit at once.
func Concurrency(n int64) Limit {
	return Limit{rules.Limit{Algorithm: rules.Concurrency, N: n, Period: defaultLease}}
}

// Stepped makes a TokenBucket gain its refill all at once, a whole period after its first use.
func (l Limit) Stepped() Limit {
	if !l.spec.IsBucket() {
		l.spec.Mistake = "only a token bucket can be stepped"
		return l
	}
	l.spec.Algorithm = rules.SteppedBucket
	return l
}

// Lease sets how long the Concurrency slots of a dead process stay taken.
func (l Limit) Lease(d time.Duration) Limit {
	if l.spec.Algorithm != rules.Concurrency {
		l.spec.Mistake = "only a concurrency limit has a lease"
		return l
	}
	l.spec.Period = d
	return l
}

// PerTenant gives each Request.Tenant a limit of its own. Requests with no tenant share one.
func (l Limit) PerTenant() Limit {
	l.spec.PerTenant = true
	return l
}

// Per gives each value of Request.Keys[key] a limit of its own, within each tenant if the limit is
// also PerTenant. Requests that lack the key share one.
func (l Limit) Per(key string) Limit {
	l.spec.Key = key
	if key == "" {
		l.spec.Mistake = "the key to limit by needs a name"
	}
	return l
}

// Cost makes the limit count Request.Costs[name] in place of requests.
func (l Limit) Cost(name string) Limit {
	l.spec.Cost = name
	if name == "" {
		l.spec.Mistake = "the cost needs a name"
	}
	return l
}

// Validate reports what is wrong with the limit taken alone.
func (l Limit) Validate() error { return l.spec.Validate() }

// String names the limit in a few words, such as "5/s per tenant".
func (l Limit) String() string { return l.spec.String() }
