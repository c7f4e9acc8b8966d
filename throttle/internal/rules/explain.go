package rules

import (
	"fmt"
	"time"
)

// Explain returns each limit in plain words, as it is enforced.
func (r *Set) Explain() []string {
	var lines []string
	r.eachSet(func(label string, limits []Limit) {
		for i, l := range limits {
			line := label + r.explain(l, isPaced(limits, i))
			if l.Shared() {
				lines = append(lines, line+"; shared by all")
			} else {
				lines = append(lines, line+"; for each "+l.scopeName())
			}
		}
	})
	return lines
}

func (r *Set) explain(l Limit, paced bool) string {
	amount, period := fmt.Sprintf("%d %s", l.N, unitName(l.Cost)), periodWords(l.Period)
	switch {
	case paced:
		gap := r.Stretch(l.Period) / time.Duration(l.N)
		text := fmt.Sprintf("at most %s in any %s, evenly spaced: one every %v", amount, period, roundGap(gap))
		if l.Algorithm == LeakyBucket {
			text += fmt.Sprintf(", with at most %d waiting", l.Burst)
		}
		if r.Adaptive && l.Key == "" && l.PerTenant == (r.IsolateTenants || r.Spread) {
			text += ", or slower if the API refuses that"
		}
		return text
	case l.Algorithm == TokenBucket:
		return fmt.Sprintf("a burst of up to %d, refilled steadily by %s every %s", l.Burst, amount, period)
	case l.Algorithm == SteppedBucket:
		return fmt.Sprintf("a burst of up to %d, refilled by %s at once every %s", l.Burst, amount, period)
	case l.Algorithm == FixedWindow:
		return fmt.Sprintf("at most %s in each %s by the clock, which may all go at once", amount, period)
	case l.Algorithm == Daily:
		return fmt.Sprintf("at most %s in each calendar day in %v, which may all go at once", amount, l.Zone)
	case l.Algorithm == Monthly:
		return fmt.Sprintf("at most %s in each calendar month in %v, which may all go at once", amount, l.Zone)
	case l.Algorithm == Concurrency:
		return fmt.Sprintf("at most %s in flight, and a dead process's slots are free after %v", amount, l.Period)
	}
	return fmt.Sprintf("at most %s in any %s, as a sliding window that does not space them", amount, period)
}

func periodWords(d time.Duration) string {
	if word, ok := map[time.Duration]string{time.Second: "second", time.Minute: "minute", time.Hour: "hour", Day: "24 hours"}[d]; ok {
		return word
	}
	return periodName(d)
}

// roundGap keeps four significant digits.
func roundGap(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 10_000 {
		unit *= 10
	}
	return d.Round(unit)
}
