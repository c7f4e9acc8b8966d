package engine

import "slices"

// A Slots meter's Data is the holder that is next in line and until when, then a triple of
// holder, count and lease end for each process that holds slots.
const (
	nextHolder, nextUntil, firstHolder = 0, 1, 2

	nextLasts = 200e3
	// maxHolders keeps a state within what the Redis script can read.
	maxHolders = 2000
)

func (l *limiter) slotsPrune(now float64) {
	for i := firstHolder; i+2 < len(l.m.Data); {
		if l.m.Data[i+2] <= now {
			l.m.Data = slices.Delete(l.m.Data, i, i+3)
		} else {
			i += 3
		}
	}
}

func (l *limiter) slotsHeld() (held float64) {
	for i := firstHolder; i+2 < len(l.m.Data); i += 3 {
		held += l.m.Data[i+1]
	}
	return held
}

// slotsOpenTo returns how many of the slots holder may have, with those that are taken.
func (l *limiter) slotsOpenTo(now, holder float64) float64 {
	d := l.m.Data
	switch {
	case len(d) >= firstHolder+3*maxHolders && !slices.Contains(d[firstHolder:], holder):
		return 0
	case d[nextUntil] > now && d[nextHolder] != holder:
		return l.n - 1
	}
	return l.n
}

// slotsSet gives holder count slots, on top of those that it has if add is set.
func (l *limiter) slotsSet(now, holder, count float64, add bool) {
	d := l.m.Data
	for i := firstHolder; i+2 < len(d); i += 3 {
		if d[i] == holder {
			if add {
				count += d[i+1]
			}
			d = slices.Delete(d, i, i+3)
			break
		}
	}
	if add && d[nextHolder] == holder {
		d[nextUntil] = 0
	}
	if count > 0 {
		d = append(d, holder, count, now+l.period)
	}
	l.m.Data, l.m.Expires = d, d[nextUntil]
	for i := firstHolder; i+2 < len(d); i += 3 {
		l.m.Expires = max(l.m.Expires, d[i+2])
	}
}

// slotsQueue puts holder next in line unless another is.
func (l *limiter) slotsQueue(now, holder float64) {
	if d := l.m.Data; d[nextUntil] <= now || d[nextHolder] == holder {
		d[nextHolder], d[nextUntil] = holder, now+nextLasts
		l.m.Expires = max(l.m.Expires, d[nextUntil])
	}
}
