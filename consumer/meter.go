package consumer

import (
	"math"
	"time"
)

// fade is a meter's rate of decay per second. It follows a change within about half a second.
const fade = 4

// meter estimates a rate per second from a count that fades.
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
		m.count, m.at = m.count*math.Exp(-fade*passed.Seconds()), now
	}
	return int(fade * m.count)
}
