package rules

import (
	"errors"
	"fmt"
	"time"
)

// Algorithm is the kind of a Limit.
type Algorithm int

// The algorithms, which the constructors in package throttle describe.
const (
	Rate Algorithm = iota + 1
	LeakyBucket
	TokenBucket
	SteppedBucket
	FixedWindow
	SlidingWindow
	Daily
	Monthly
	Concurrency
)

// The bounds of a Limit.
const (
	Day       = 24 * time.Hour
	MaxCount  = 1_000_000_000_000
	MaxPeriod = 366 * Day
	maxRefill = 100 * MaxPeriod
)

// Limit is one limit as it was configured.
type Limit struct {
	Algorithm Algorithm
	N, Burst  int64
	Period    time.Duration
	Zone      *time.Location
	PerTenant bool
	Key, Cost string
	// Mistake says what was wrong with the way that it was made.
	Mistake string
}

// IsBucket reports whether it is a token bucket of either kind.
func (l Limit) IsBucket() bool { return l.Algorithm == TokenBucket || l.Algorithm == SteppedBucket }

// Validate reports what is wrong with the limit taken alone.
func (l Limit) Validate() error {
	switch {
	case l.Algorithm == 0:
		return errors.New("a Limit must come from a constructor such as Rate")
	case l.Mistake != "":
		return errors.New(l.Mistake)
	case l.N < 1 || l.N > MaxCount:
		return fmt.Errorf("the count must be from 1 to %d, not %d", int64(MaxCount), l.N)
	case l.Algorithm == Concurrency && l.Period < 100*time.Millisecond:
		return fmt.Errorf("the lease must be at least 100ms, not %v", l.Period)
	case l.Period < time.Millisecond || l.Period > MaxPeriod:
		return fmt.Errorf("the period must be from 1ms to 366 days, not %v", l.Period)
	case l.IsBucket() && (l.Burst < 1 || l.Burst > MaxCount):
		return fmt.Errorf("the capacity must be from 1 to %d, not %d", int64(MaxCount), l.Burst)
	case l.Algorithm == LeakyBucket && l.Burst < 0:
		return fmt.Errorf("the queue cannot be negative: %d", l.Burst)
	case float64(l.Burst)/float64(l.N)*float64(l.Period) > float64(maxRefill):
		return fmt.Errorf("%d would take over 100 years at this rate", l.Burst)
	case (l.Algorithm == Daily || l.Algorithm == Monthly) && l.Zone == nil:
		return errors.New("a calendar quota needs a time zone")
	case l.Cost != "" && (l.Algorithm == Concurrency || l.Algorithm == LeakyBucket):
		return errors.New("this kind of limit counts requests and cannot have a cost")
	}
	return nil
}

// String names the limit in a few words, such as "5/s per tenant".
func (l Limit) String() string {
	unit := ""
	if l.Cost != "" {
		unit = " " + l.Cost
	}
	text := fmt.Sprintf("%d%s/%s", l.N, unit, periodName(l.Period))
	switch l.Algorithm {
	case LeakyBucket:
		text += fmt.Sprintf(" (queue %d)", l.Burst)
	case TokenBucket:
		text += fmt.Sprintf(" (burst %d)", l.Burst)
	case SteppedBucket:
		text += fmt.Sprintf(" (burst %d, stepped)", l.Burst)
	case FixedWindow:
		text += " (fixed window)"
	case SlidingWindow:
		text += " (sliding window)"
	case Daily:
		text += fmt.Sprintf(" (%v)", l.Zone)
	case Monthly:
		text = fmt.Sprintf("%d%s/month (%v)", l.N, unit, l.Zone)
	case Concurrency:
		text = fmt.Sprintf("%d at once", l.N)
	}
	if scope := l.scopeName(); scope != "" {
		text += " per " + scope
	}
	return text
}

func (l Limit) scopeName() string {
	switch {
	case l.PerTenant && l.Key != "":
		return "tenant and " + l.Key
	case l.PerTenant:
		return "tenant"
	}
	return l.Key
}

// Shared reports whether it applies to all requests together.
func (l Limit) Shared() bool { return !l.PerTenant && l.Key == "" }

// Capacity is the largest request that the limit can grant.
func (l Limit) Capacity() int64 {
	if l.IsBucket() {
		return l.Burst
	}
	return l.N
}

// periodName writes a period as ParseRate reads it.
func periodName(d time.Duration) string {
	for _, unit := range []struct {
		name string
		size time.Duration
	}{{"day", Day}, {"h", time.Hour}, {"min", time.Minute}, {"s", time.Second}, {"ms", time.Millisecond}} {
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
	year, month, date := now.In(l.Zone).Date()
	for i := range edges {
		noon := time.Date(year, month, date+i, 12, 0, 0, 0, l.Zone)
		if l.Algorithm == Monthly {
			noon = time.Date(year, month+time.Month(i), 1, 12, 0, 0, 0, l.Zone)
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
