package engine

import "math"

// Refusals at the stated cap widen a scope's margin. The extra margin is a note that loses one step
// for each StepLasts that it comes nearer to its expiry.
const (
	MarginStep = 0.0025
	StepLasts  = 30e6
	// jitterPeriod is the most of a period that the extra margin is a share of: jitter does not grow with the period.
	jitterPeriod = 10e6
)

// Widening returns the share by which the scope's margin is now wider than was configured.
func (s *State) Widening(now float64) float64 {
	if m := s.liveNote(now, marginNote); m != nil {
		return math.Ceil((m.Expires-now)/StepLasts) * MarginStep
	}
	return 0
}

// widen makes a rule tolerate more jitter: it refills later and, if it has a burst, keeps back what the jitter is worth.
func (l *limiter) widen(share float64) {
	slack := math.Ceil(share * min(l.period, jitterPeriod))
	switch l.Kind {
	case Paced:
		l.period += slack
	case Smooth:
		l.burst, l.period = max(1, l.burst-math.Ceil(l.n*slack/l.period)), l.period+slack
	case Stepped: // what it keeps back is lost, so that is rounded down
		l.burst = max(1, l.burst-math.Floor(l.n*slack/l.period))
	case Window:
		l.slack = slack
	}
}
