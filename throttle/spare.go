package throttle

import (
	"sync/atomic"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
)

// A process that asks for tens of thousands of tokens a second would spend its time on round
// trips. So each store call also books spare starts for the callers who are about to come. They are
// never more than the limit regains in a moment, and any that are left after that are dropped.
const (
	spareWorth = 2 * time.Millisecond
	spareLasts = 2 * spareWorth
	// A process is that busy once busyRounds calls in a row have each served minSpares callers.
	busyRounds           = 4
	minSpares, maxSpares = 8, 4096
)

// spares is starts that the store has granted to this process, for plain requests.
type spares struct {
	rules   *ruleset
	booking booking
	count   int64
	left    atomic.Int64
}

// spareLimit returns how many starts may be booked on spec: what each limit regains in spareWorth.
// It is 0 unless all of them refill continuously, so that dropped starts cost nothing that lasts.
func (s *shape) spareLimit() float64 {
	most := float64(maxSpares)
	for _, rules := range s.Scopes {
		for _, r := range rules {
			switch {
			case r.N == 0:
			case r.Kind == engine.Paced:
				most = min(most, r.N*micros(spareWorth)/r.Period)
			case r.Kind == engine.Smooth:
				most = min(most, r.N*micros(spareWorth)/r.Period, r.Burst/8)
			default:
				return 0
			}
		}
	}
	return most
}

// takeSpare books c on a spare start, if there is one.
func (b *Bucket) takeSpare(c *claim, out *booking) bool {
	s := b.spares.Load()
	if s == nil || s.rules != c.rules || c.shape != c.rules.plain.shape || &c.units[0] != &c.rules.one[0] || s.left.Load() <= 0 {
		return false
	}
	if now := b.now(); now-s.booking.start > spareLasts || !b.usable(now, c, &s.booking) || s.left.Add(-1) < 0 {
		return false
	}
	if out != nil {
		*out = s.booking
	}
	return true
}

// offerSpares adds the op for spares to a batch that holds every waiter, and returns its index or -1.
func (b *Bucket) offerSpares(t *batch, r *ruleset, served int) int {
	if last := b.spares.Load(); last != nil {
		if last.left.Load() > 0 && b.now()-last.booking.start <= spareLasts {
			return -1
		}
		b.spares.Store(nil)
		served += int(last.count - max(0, last.left.Load()))
	}
	if b.streak++; served < minSpares {
		b.streak = 0
	}
	if b.streak < busyRounds || b.memory != nil || b.budgeted || b.queue.due() != forever || len(b.queue.lanes) != 1 || len(r.plain.keys) > 1 || !t.fits(r.plain.keys) {
		return -1
	}
	count := int(min(r.plain.shape.spareLimit(), float64(4*served)))
	if count < minSpares {
		return -1
	}
	t.add(r.plain.keys, engine.Op{Verb: engine.Take, Flags: engine.Queued, Shape: &r.plain.shape.Shape, Units: r.plain.units, Count: float64(count)})
	return len(t.Ops) - 1
}

// keepSpares takes the op for spares out of a batch that has been answered.
func (b *Bucket) keepSpares(t *batch, r *ruleset, index int, failed bool) {
	if t.Ops = t.Ops[:index]; failed {
		return
	}
	if res := &t.Results[index]; len(res.Runs) > 0 {
		s := &spares{rules: r, booking: booking{start: b.local(t.Now), at: res.Now, made: res.Now, round: b.rounds.Load() + 1}}
		for _, run := range res.Runs {
			s.count += int64(run.Count)
		}
		s.left.Store(s.count)
		b.spares.Store(s)
	}
}
