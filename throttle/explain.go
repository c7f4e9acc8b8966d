package throttle

import (
	"fmt"
	"time"
)

// Explain returns each limit in plain words, as it is enforced.
func (b *Bucket) Explain() []string {
	r := b.ruleset()
	var lines []string
	r.eachSet(func(label string, limits []Limit) {
		for i, l := range limits {
			line := label + r.explain(l, isPaced(limits, i))
			if l.shared() {
				lines = append(lines, line+"; shared by all")
			} else {
				lines = append(lines, line+"; for each "+l.scopeName())
			}
		}
	})
	return lines
}

func (r *ruleset) explain(l Limit, paced bool) string {
	amount, period := fmt.Sprintf("%d %s", l.n, unitName(l.cost)), periodWords(l.period)
	switch {
	case paced:
		gap := r.stretch(l.period) / time.Duration(l.n)
		text := fmt.Sprintf("at most %s in any %s, evenly spaced: one every %v", amount, period, roundGap(gap))
		if l.algorithm == leakyBucket {
			text += fmt.Sprintf(", with at most %d waiting", l.burst)
		}
		if r.Adaptive && l.key == "" && l.perTenant == (r.IsolateTenants || r.spread) {
			text += ", or slower if the API refuses that"
		}
		return text
	case l.algorithm == tokenBucket:
		return fmt.Sprintf("a burst of up to %d, refilled steadily by %s every %s", l.burst, amount, period)
	case l.algorithm == steppedBucket:
		return fmt.Sprintf("a burst of up to %d, refilled by %s at once every %s", l.burst, amount, period)
	case l.algorithm == fixedWindow:
		return fmt.Sprintf("at most %s in each %s by the clock, which may all go at once", amount, period)
	case l.algorithm == daily:
		return fmt.Sprintf("at most %s in each calendar day in %v, which may all go at once", amount, l.zone)
	case l.algorithm == monthly:
		return fmt.Sprintf("at most %s in each calendar month in %v, which may all go at once", amount, l.zone)
	case l.algorithm == concurrency:
		return fmt.Sprintf("at most %s in flight, and a dead process's slots are free after %v", amount, l.period)
	}
	return fmt.Sprintf("at most %s in any %s, as a sliding window that does not space them", amount, period)
}

func periodWords(d time.Duration) string {
	if word, ok := map[time.Duration]string{time.Second: "second", time.Minute: "minute", time.Hour: "hour", day: "24 hours"}[d]; ok {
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
