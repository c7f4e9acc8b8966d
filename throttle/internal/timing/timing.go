// Package timing converts between the limiter's two kinds of time. A process counts a time.Duration since its
// bucket was made: the local time. A store counts Unix microseconds, in a float64.
package timing

import (
	"math"
	"time"

	"github.com/jonboulle/clockwork"
)

const (
	// Forever is a local time that never comes.
	Forever = time.Duration(1 << 62)
	// Horizon is how far ahead starts are booked, and so how soon a pause reaches everyone.
	Horizon = 100 * time.Millisecond
	// Poll is how often a process in a long wait checks whether that still stands.
	Poll = 200 * time.Millisecond
	// LongWait is the least wait that counts as long.
	LongWait = time.Second
)

// Micros returns d in microseconds, rounded up.
func Micros(d time.Duration) float64 { return math.Ceil(float64(d) / 1e3) }

// Duration is the inverse of Micros, up to Forever.
func Duration(micros float64) time.Duration {
	if micros >= float64(Forever/time.Microsecond) {
		return Forever / time.Microsecond * time.Microsecond
	}
	return time.Duration(micros) * time.Microsecond
}

// After returns now+d, or Forever if that is sooner.
func After(now, d time.Duration) time.Duration {
	if d >= Forever-now {
		return Forever
	}
	return now + d
}

// Clock tells the local time.
type Clock struct {
	clockwork.Clock
	started time.Time
}

// Start returns a Clock that starts now. A nil clock is the real one.
func Start(clock clockwork.Clock) *Clock {
	if clock == nil {
		clock = clockwork.NewRealClock()
	}
	return &Clock{clock, clock.Now()}
}

// Local returns the local time.
func (c *Clock) Local() time.Duration { return c.Since(c.started) }

// Moment is a local time, and how the store then stood to the process.
type Moment struct {
	Now time.Duration
	// Offset is the local time less the store's.
	Offset time.Duration
	// RoundTrip is the usual length of a store call, or 0 before the first.
	RoundTrip time.Duration
	// Lateness is by how much recent replies were held up.
	Lateness time.Duration
}

// Local converts one of the store's times.
func (m Moment) Local(at float64) time.Duration { return Duration(at) + m.Offset }
