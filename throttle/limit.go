package throttle

import (
	"errors"
	"fmt"
	"time"
)

type algorithm int

const (
	rate algorithm = iota + 1
	leakyBucket
	tokenBucket
	steppedBucket
	fixedWindow
	slidingWindow
	daily
	monthly
	concurrency
)

const (
	day          = 24 * time.Hour
	maxCount     = 1_000_000_000_000
	maxPeriod    = 366 * day
	maxRefill    = 100 * maxPeriod
	defaultLease = 10 * time.Second
)

// Limit is one rule of a Bucket. It applies to all requests together unless PerTenant or Per says
// otherwise. Mistakes in it are reported by Validate and NewBucket.
type Limit struct {
	algorithm algorithm
	n, burst  int64
	period    time.Duration
	zone      *time.Location
	perTenant bool
	key, cost string
	mistake   string
}

// Rate allows at most n in any period, as the receiver counts them, and spaces them evenly. Where
// a scope has several rates only the one with the shortest period is spaced; the others, and any
// with a Cost, are sliding windows.
func Rate(n int64, period time.Duration) Limit { return Limit{algorithm: rate, n: n, period: period} }

// LeakyBucket is Rate with a bounded queue: a request that would wait for longer than queue
// others take is refused at once, whatever its timeout.
func LeakyBucket(n int64, period time.Duration, queue int64) Limit {
	return Limit{algorithm: leakyBucket, n: n, period: period, burst: queue}
}

// TokenBucket starts with capacity tokens and gains refill more in each period, continuously
// unless Stepped. One period can thus see capacity+refill requests.
func TokenBucket(capacity, refill int64, period time.Duration) Limit {
	return Limit{algorithm: tokenBucket, n: refill, period: period, burst: capacity}
}

// GCRA allows n in each period on average and burst at once. It is the same as
// TokenBucket(burst, n, period).
func GCRA(n int64, period time.Duration, burst int64) Limit { return TokenBucket(burst, n, period) }

// FixedWindow allows n in each period, counted from the Unix epoch, all at once if asked.
func FixedWindow(n int64, period time.Duration) Limit {
	return Limit{algorithm: fixedWindow, n: n, period: period}
}

// SlidingWindow allows at most n in any period, all at once if asked.
func SlidingWindow(n int64, period time.Duration) Limit {
	return Limit{algorithm: slidingWindow, n: n, period: period}
}

// Daily allows n in each calendar day of zone.
func Daily(n int64, zone *time.Location) Limit {
	return Limit{algorithm: daily, n: n, period: day, zone: zone}
}

// Monthly allows n in each calendar month of zone.
func Monthly(n int64, zone *time.Location) Limit {
	return Limit{algorithm: monthly, n: n, period: 31 * day, zone: zone}
}

// Concurrency allows n grants at once, each until its Release. A process renews its slots while
// it lives; those of a dead one are free again after the Lease, 10 seconds by default.
func Concurrency(n int64) Limit { return Limit{algorithm: concurrency, n: n, period: defaultLease} }

// Stepped makes a TokenBucket gain its refill all at once, a whole period after its first use.
func (l Limit) Stepped() Limit {
	if l.algorithm != tokenBucket && l.algorithm != steppedBucket {
		l.mistake = "only a token bucket can be stepped"
		return l
	}
	l.algorithm = steppedBucket
	return l
}

// Lease sets how long the Concurrency slots of a dead process stay taken.
func (l Limit) Lease(d time.Duration) Limit {
	if l.algorithm != concurrency {
		l.mistake = "only a concurrency limit has a lease"
		return l
	}
	l.period = d
	return l
}

// PerTenant gives each Request.Tenant a limit of its own. Requests with no tenant share one.
func (l Limit) PerTenant() Limit {
	l.perTenant = true
	return l
}

// Per gives each value of Request.Keys[key] a limit of its own, within each tenant if the limit is
// also PerTenant. Requests that lack the key share one.
func (l Limit) Per(key string) Limit {
	if l.key = key; key == "" {
		l.mistake = "the key to limit by needs a name"
	}
	return l
}

// Cost makes the limit count Request.Costs[name] in place of requests.
func (l Limit) Cost(name string) Limit {
	if l.cost = name; name == "" {
		l.mistake = "the cost needs a name"
	}
	return l
}

// Validate reports what is wrong with the limit taken alone.
func (l Limit) Validate() error {
	bucket := l.algorithm == tokenBucket || l.algorithm == steppedBucket
	switch {
	case l.algorithm == 0:
		return errors.New("a Limit must come from a constructor such as Rate")
	case l.mistake != "":
		return errors.New(l.mistake)
	case l.n < 1 || l.n > maxCount:
		return fmt.Errorf("the count must be from 1 to %d, not %d", int64(maxCount), l.n)
	case l.algorithm == concurrency && l.period < 100*time.Millisecond:
		return fmt.Errorf("the lease must be at least 100ms, not %v", l.period)
	case l.period < time.Millisecond || l.period > maxPeriod:
		return fmt.Errorf("the period must be from 1ms to 366 days, not %v", l.period)
	case bucket && (l.burst < 1 || l.burst > maxCount):
		return fmt.Errorf("the capacity must be from 1 to %d, not %d", int64(maxCount), l.burst)
	case l.algorithm == leakyBucket && l.burst < 0:
		return fmt.Errorf("the queue cannot be negative: %d", l.burst)
	case float64(l.burst)/float64(l.n)*float64(l.period) > float64(maxRefill):
		return fmt.Errorf("%d would take over 100 years at this rate", l.burst)
	case (l.algorithm == daily || l.algorithm == monthly) && l.zone == nil:
		return errors.New("a calendar quota needs a time zone")
	case l.cost != "" && (l.algorithm == concurrency || l.algorithm == leakyBucket):
		return errors.New("this kind of limit counts requests and cannot have a cost")
	}
	return nil
}

// String names the limit in a few words, such as "5/s per tenant".
func (l Limit) String() string {
	unit := ""
	if l.cost != "" {
		unit = " " + l.cost
	}
	text := fmt.Sprintf("%d%s/%s", l.n, unit, periodName(l.period))
	switch l.algorithm {
	case leakyBucket:
		text += fmt.Sprintf(" (queue %d)", l.burst)
	case tokenBucket:
		text += fmt.Sprintf(" (burst %d)", l.burst)
	case steppedBucket:
		text += fmt.Sprintf(" (burst %d, stepped)", l.burst)
	case fixedWindow:
		text += " (fixed window)"
	case slidingWindow:
		text += " (sliding window)"
	case daily:
		text += fmt.Sprintf(" (%v)", l.zone)
	case monthly:
		text = fmt.Sprintf("%d%s/month (%v)", l.n, unit, l.zone)
	case concurrency:
		text = fmt.Sprintf("%d at once", l.n)
	}
	if scope := l.scopeName(); scope != "" {
		text += " per " + scope
	}
	return text
}

func (l Limit) scopeName() string {
	switch {
	case l.perTenant && l.key != "":
		return "tenant and " + l.key
	case l.perTenant:
		return "tenant"
	}
	return l.key
}

func (l Limit) shared() bool { return !l.perTenant && l.key == "" }

// capacity is the largest request that the limit can grant.
func (l Limit) capacity() int64 {
	if l.algorithm == tokenBucket || l.algorithm == steppedBucket {
		return l.burst
	}
	return l.n
}

// periodName writes a period as ParseRate reads it.
func periodName(d time.Duration) string {
	for _, unit := range []struct {
		name string
		size time.Duration
	}{{"day", day}, {"h", time.Hour}, {"min", time.Minute}, {"s", time.Second}, {"ms", time.Millisecond}} {
		if d == unit.size {
			return unit.name
		}
		if d > 0 && d%unit.size == 0 {
			return fmt.Sprint(int64(d/unit.size), unit.name)
		}
	}
	return d.String()
}

// edges returns the start and end of the calendar window that holds now, and the end of the next.
func (l Limit) edges(now time.Time) (edges [3]time.Time) {
	year, month, date := now.In(l.zone).Date()
	for i := range edges {
		noon := time.Date(year, month, date+i, 12, 0, 0, 0, l.zone)
		if l.algorithm == monthly {
			noon = time.Date(year, month+time.Month(i), 1, 12, 0, 0, 0, l.zone)
		}
		// Daylight saving can skip or repeat midnight, so search for the date's first minute.
		edges[i] = noon
		for step := 1024 * time.Minute; step >= time.Minute; step /= 2 {
			if earlier := edges[i].Add(-step); earlier.Day() == noon.Day() {
				edges[i] = earlier
			}
		}
	}
	return edges
}
