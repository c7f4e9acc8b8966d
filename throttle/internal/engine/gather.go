package engine

// A costly request needs many tokens to gather, while cheaper ones take each as it comes. So it may keep all others
// from the rule that it waits for. That books nothing: it is a note of the holder, the rule's family, when the tokens
// will be there and when they began to gather, which lapses unless the request is asked again.
const (
	gatherLasts = 1500e3
	// gatherRecheck is how long after the tokens are there the others are told to come back.
	gatherRecheck = 25e3

	noFamily = -1

	gatherer, gatheredFamily, gatheredAt, gatherBegan = 0, 1, 2, 3
)

// keptFor returns the note of a request for which l's tokens are kept from op, or nil.
func (l *limiter) keptFor(holder float64, op *Op) *Meter {
	m := l.gathering
	if m == nil || m.Data[gatheredFamily] != l.Family || l.units == 0 || op.Flags&Gathers != 0 && m.Data[gatherer] == holder {
		return nil
	}
	return m
}

// gather keeps the tokens of the rule that has refused a request, unless those of its scope are kept for another.
func (s *State) gather(now, holder float64, r *Rule, ready float64) {
	m := s.note(gatherNote, 4)
	if r.Kind > Window || m.Expires > now && m.Data[gatherer] != holder {
		return
	}
	if m.Expires <= now {
		m.Data[gatherBegan] = now
	}
	m.Data[gatherer], m.Data[gatheredFamily], m.Data[gatheredAt] = holder, r.Family, ready
	m.Expires, s.dirty = now+gatherLasts, true
}

// gathered ends what gather began. The note stays for as long again, with no holder and no rule, so that cheap
// requests have half of the time however many costly ones wait.
func (s *State) gathered(now, holder float64) {
	if m := s.liveNote(now, gatherNote); m != nil && m.Data[gatherer] == holder {
		m.Data[gatherer], m.Data[gatheredFamily] = 0, noFamily
		m.Expires, s.dirty = now+(now-m.Data[gatherBegan]), true
	}
}
