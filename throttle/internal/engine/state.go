package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// Format is the version of the state that Encode writes. The Redis script has a format of its own.
const Format = 1

// Errors for stored state that cannot be read.
var (
	ErrNewerFormat = errors.New("state was written in a newer format: upgrade this program")
	ErrCorrupt     = errors.New("state is not in paceline's format")
)

// Gate is what operators and the vendor's replies have said about a scope. Take only reads it.
type Gate struct {
	Rev     float64
	Expires float64
	Until   float64 // shut until then
	Probing float64 // until then, only a claimed probe may pass
	Prober  float64 // the holder that claimed it

	// An operator's rate, which replaces the paced rule.
	OverN, OverPeriod, OverUntil float64
	// A lower rate, which climbs from SlowFrom on and has doubled SlowScale later.
	SlowN, SlowPeriod, SlowUntil, SlowFrom, SlowScale float64

	Since        float64 // when the present run of refusals began
	RefusedAt    float64
	LearnedAt    float64
	Suspect      float64 // a hash of the tenant that was refused last
	SuspectUntil float64
}

// Fields lists the gate's numbers in their stored order.
func (g *Gate) Fields() []*float64 {
	return []*float64{
		&g.Rev, &g.Expires, &g.Until, &g.Probing, &g.Prober, &g.OverN, &g.OverPeriod, &g.OverUntil,
		&g.SlowN, &g.SlowPeriod, &g.SlowUntil, &g.SlowFrom, &g.SlowScale,
		&g.Since, &g.RefusedAt, &g.LearnedAt, &g.Suspect, &g.SuspectUntil,
	}
}

// Pace returns the rate that the gate leaves of n per period. An n of zero is no limit.
func (g *Gate) Pace(now, n, period float64) (float64, float64) {
	if g.OverUntil > now {
		n, period = g.OverN, g.OverPeriod
	}
	if g.SlowUntil > now {
		x := max(0, now-g.SlowFrom) / g.SlowScale
		slow := g.SlowN * (1 + float64(x*x*x*x))
		if n == 0 || slow*period < n*g.SlowPeriod {
			return slow, g.SlowPeriod
		}
	}
	return n, period
}

// Meter is the stored part of one rule. The layout of Data depends on the rule's Kind.
type Meter struct {
	Family, Period, Expires float64
	Data                    []float64
}

// State is all that is stored under one key.
type State struct {
	Gate   Gate
	Meters []*Meter
	dirty  bool
}

// Expires returns the time from which the state means no more than an absent one.
func (s *State) Expires() float64 {
	expires := s.Gate.Expires
	for _, m := range s.Meters {
		expires = max(expires, m.Expires)
	}
	return expires
}

// Clone returns a copy of what is still live at now.
func (s *State) Clone(now float64) *State {
	c := &State{}
	if s.Gate.Expires > now {
		c.Gate = s.Gate
	}
	for _, m := range s.Meters {
		if m.Expires > now {
			c.Meters = append(c.Meters, &Meter{m.Family, m.Period, m.Expires, slices.Clone(m.Data)})
		}
	}
	return c
}

// Numbers flattens what is live at now: the format, the gate's length and fields, then each
// meter's family, period, expiry, length and data.
func (s *State) Numbers(now float64) []float64 {
	out := []float64{Format, 0}
	if s.Gate.Expires > now {
		for _, field := range s.Gate.Fields() {
			out = append(out, *field)
		}
		out[1] = float64(len(out) - 2)
	}
	for _, m := range s.Meters {
		if m.Expires > now {
			out = append(append(out, m.Family, m.Period, m.Expires, float64(len(m.Data))), m.Data...)
		}
	}
	return out
}

// FromNumbers is the inverse of Numbers.
func FromNumbers(in []float64) (*State, error) {
	if len(in) > 0 && in[0] > Format {
		return nil, ErrNewerFormat
	}
	if len(in) < 2 || in[0] != Format {
		return nil, ErrCorrupt
	}
	s, gated, in := &State{}, in[1], in[2:]
	if gated != 0 {
		fields := s.Gate.Fields()
		if gated != float64(len(fields)) || len(in) < len(fields) {
			return nil, ErrCorrupt
		}
		for i, field := range fields {
			*field = in[i]
		}
		in = in[len(fields):]
	}
	for len(in) > 0 {
		if len(in) < 4 || in[3] < 0 || in[3] > float64(len(in)-4) {
			return nil, ErrCorrupt
		}
		end := 4 + int(in[3])
		s.Meters = append(s.Meters, &Meter{in[0], in[1], in[2], in[4:end:end]})
		in = in[end:]
	}
	return s, nil
}

// Encode writes Numbers as varints, each less the number two before it, which keeps a window's
// pairs of time and count small.
func (s *State) Encode(now float64) []byte {
	var out []byte
	var back [2]int64
	for i, number := range s.Numbers(now) {
		out = binary.AppendVarint(out, int64(number)-back[i%2])
		back[i%2] = int64(number)
	}
	return out
}

// Decode is the inverse of Encode. No bytes are the empty state.
func Decode(data []byte) (*State, error) {
	if len(data) == 0 {
		return &State{}, nil
	}
	var numbers []float64
	var back [2]int64
	for i := 0; len(data) > 0; i++ {
		delta, size := binary.Varint(data)
		if size <= 0 {
			return nil, fmt.Errorf("%w: number %d is cut short", ErrCorrupt, i)
		}
		if i == 0 && delta > Format {
			return nil, ErrNewerFormat
		}
		back[i%2] += delta
		numbers, data = append(numbers, float64(back[i%2])), data[size:]
	}
	return FromNumbers(numbers)
}

// meter returns the meter of rules[i]: its own, else one left by a rule of the same family with
// another period, else a blank one. A Budget is created only if create is set.
func (s *State) meter(now float64, rules []Rule, i int, create bool) *Meter {
	r := &rules[i]
	var found *Meter
	for _, m := range s.Meters {
		if m.Family == r.Family && m.Period == r.Period {
			found = m
			break
		}
	}
	if found == nil || found.Expires <= now {
		for _, m := range s.Meters {
			if m.Family == r.Family && m.Expires > now && !claimed(rules, m) {
				if found != nil {
					found.Period = m.Period
				}
				found, m.Period, s.dirty = m, r.Period, true
				break
			}
		}
	}
	live := found != nil && found.Expires > now
	if !live && r.Kind == Budget && !create {
		return nil
	}
	if found == nil {
		found = &Meter{Family: r.Family, Period: r.Period}
		s.Meters = append(s.Meters, found)
	}
	if size := blankSize[r.Kind]; !live || len(found.Data) < size {
		found.Expires, found.Data = 0, append(found.Data[:0], make([]float64, size)...)
	}
	return found
}

// A note is a meter that belongs to no rule. Its period says which it is. Releases that do not know it keep it as it is.
const (
	NoteFamily                                       = 7
	lineNote, marginNote, rememberedNote, gatherNote = 1, 2, 3, 4
)

// note returns a note, which may have expired, or a blank one with so many numbers.
func (s *State) note(which float64, size int) *Meter {
	for _, m := range s.Meters {
		if m.Family == NoteFamily && m.Period == which && len(m.Data) == size {
			return m
		}
	}
	s.Meters = append(s.Meters, &Meter{Family: NoteFamily, Period: which, Data: make([]float64, size)})
	return s.Meters[len(s.Meters)-1]
}

func (s *State) liveNote(now, which float64) *Meter {
	for _, m := range s.Meters {
		if m.Family == NoteFamily && m.Period == which && m.Expires > now {
			return m
		}
	}
	return nil
}

// Remembered reports whether the state, as Read returns it, is that of a key that Remember keeps.
// States that 0.1.0 stored say so with a shut gate.
func (s *State) Remembered() bool {
	return s.Gate.Until > 0 || slices.ContainsFunc(s.Meters, func(m *Meter) bool { return m.Family == NoteFamily && m.Period == rememberedNote })
}

func claimed(rules []Rule, m *Meter) bool {
	for i := range rules {
		if rules[i].Family == m.Family && rules[i].Period == m.Period {
			return true
		}
	}
	return false
}
