package engine

import "math"

// micro is the number of parts in which a refilling bucket counts one token.
const micro = 1e6

// Bounds that keep an absurd debt storable.
const maxParts, maxTime = 4e18, 8e15

// The layouts of Meter.Data.
const (
	// Paced and Smooth: used parts were owed at time at, and are paid off by free. The last idle
	// stretch that a Paced rule noted ended at gapEnd.
	at, used, free, gapEnd, gapLen = 0, 1, 2, 3, 4
	// Stepped: used tokens are owed from time at until the refill.
	refill = 2
	// Budget: the vendor allows ceiling on the count in used, as of mark at.
	ceiling = 2
)

var blankSize = [...]int{Paced: 5, Smooth: 3, Stepped: 3, Window: 1, Slots: 2, Budget: 3}

// limiter is a rule joined to its meter, for one op.
type limiter struct {
	*Rule
	m                *Meter
	n, period, burst float64 // the rule's, unless a gate or the margin changes them
	slack            float64 // how much longer than stored a Window counts its bookings
	units            float64
	gathering        *Meter // the scope's note of a costly request, or nil
	scope, index     int
}

// ready returns the earliest time at which the units fit. It may be in the past.
func (l *limiter) ready() float64 {
	d := l.m.Data
	switch l.Kind {
	case Paced:
		t := min(d[free], l.drained(l.parts(l.burst)))
		// Several tokens at once need an idle stretch in the same period to make up for them.
		if need := l.gap(); need > 0 && (d[gapLen] < need || d[gapEnd]-need+l.period < d[free]+need) {
			return d[free] + need
		}
		return t
	case Smooth:
		return min(d[free], l.drained((l.burst-l.units)*micro))
	case Stepped:
		excess := d[used] + min(l.units, l.burst) - l.burst
		if excess <= 0 {
			return d[at]
		}
		if l.Aligned {
			return d[refill]
		}
		return min(l.m.Expires, d[refill]+float64((math.Ceil(excess/l.n)-1)*l.period))
	case Window:
		return l.windowReady()
	case Budget:
		if d[used]+l.units > d[ceiling] {
			return l.m.Expires
		}
	}
	return 0
}

// room returns how many tokens could be taken at t.
func (l *limiter) room(t float64) float64 {
	switch l.Kind {
	case Paced:
		return math.Floor((l.parts(l.burst)-l.owed(t))/micro) + 1
	case Smooth:
		return math.Floor(l.burst - l.owed(t)/micro)
	case Stepped:
		owed, _ := l.stepped(t)
		return l.burst - owed
	case Window:
		return l.windowRoom(t)
	case Slots:
		return l.n - l.slotsHeld()
	default:
		if t >= l.m.Expires {
			return math.MaxInt32
		}
		return l.m.Data[ceiling] - l.m.Data[used]
	}
}

// book spends units at t.
func (l *limiter) book(t, units float64) {
	d := l.m.Data
	switch l.Kind {
	case Paced, Smooth:
		if l.Kind == Paced && l.units > 1 && t >= d[free]+l.gap() {
			d[gapEnd], d[gapLen] = t, min(t-d[free], math.Ceil(l.period))
		}
		t = max(t, d[at])
		d[used], d[at] = min(maxParts, l.owed(t)+float64(units*micro)), t
		l.schedule()
	case Stepped:
		owed, next := l.stepped(t)
		if next != d[refill] {
			d[at] = t
		}
		d[used], d[refill] = owed+units, next
		l.m.Expires = next
		if !l.Aligned {
			l.m.Expires = min(maxTime, next+float64((math.Ceil(d[used]/l.n)-1)*l.period))
		}
	case Window:
		l.windowAdd(t, units)
	case Budget:
		d[used] += units
	}
}

// refund gives back units that were booked for t, as far as that cannot break the limit.
func (l *limiter) refund(t, units float64) {
	d := l.m.Data
	switch l.Kind {
	case Paced, Smooth:
		// What flowed in between t and the latest booking may have stood in for these tokens already.
		if back := float64(units*micro) - math.Ceil(l.parts(d[at]-t)); t <= d[at] && back > 0 {
			d[used] = max(0, d[used]-back)
			l.schedule()
		}
	case Stepped:
		if t >= d[at] && t < d[refill] {
			d[used] = max(0, d[used]-units)
		}
	case Window:
		l.windowAdd(t, -units)
	}
}

// full returns when the rule has all its tokens again.
func (l *limiter) full() float64 {
	if l.Kind == Paced {
		return l.m.Data[free]
	}
	return l.m.Expires
}

// step returns the least time between two requests once the rule's burst is spent.
func (l *limiter) step() float64 {
	if l.Kind == Paced || l.Kind == Smooth {
		return math.Floor(l.units * l.period / l.n)
	}
	return 0
}

// parts returns how much a refilling bucket gains in the given time.
func (l *limiter) parts(elapsed float64) float64 { return elapsed * l.n * micro / l.period }

func (l *limiter) owed(t float64) float64 {
	d := l.m.Data
	if t >= d[free] {
		return 0
	}
	return max(0, d[used]-math.Floor(l.parts(t-d[at])))
}

// drained returns when the debt has fallen to the given parts.
func (l *limiter) drained(parts float64) float64 {
	d := l.m.Data
	return d[at] + math.Ceil((d[used]-parts)*l.period/(l.n*micro))
}

func (l *limiter) gap() float64 {
	if l.units <= 1 {
		return 0
	}
	return math.Ceil((l.units - 1) * l.period / l.n)
}

func (l *limiter) schedule() {
	l.m.Data[free] = min(maxTime, l.drained(0))
	l.m.Expires = l.m.Data[free]
	if l.Kind == Paced {
		l.m.Expires += l.period
	}
}

// stepped returns what a Stepped rule is owed at t, and when it is next refilled.
func (l *limiter) stepped(t float64) (owed, next float64) {
	d := l.m.Data
	if t < d[refill] {
		return d[used], d[refill]
	}
	if !l.Aligned {
		if t >= l.m.Expires {
			return 0, t + l.period
		}
		steps := math.Floor((t-d[refill])/l.period) + 1
		return max(0, d[used]-math.Floor(steps*l.n)), d[refill] + float64(steps*l.period)
	}
	for _, edge := range l.Edges {
		if edge > t {
			return 0, edge
		}
	}
	return 0, (math.Floor(t/l.period) + 1) * l.period
}
