package consumer

import (
	"math"
	"time"
)

// meter estimates a rate per second: a count that fades with a time constant of one second.
type meter struct {
	count float64
	at    time.Time
}

func (m *meter) add(n int, now time.Time) {
	m.perSecond(now)
	m.count += float64(n)
}

func (m *meter) perSecond(now time.Time) int {
	if passed := now.Sub(m.at); passed > 10*time.Millisecond {
		m.count, m.at = m.count*math.Exp(-passed.Seconds()), now
	}
	return int(m.count)
}
