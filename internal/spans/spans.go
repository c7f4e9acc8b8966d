// Package spans records which positions of a file or a partition are finished.
package spans

import (
	"cmp"
	"slices"
)

// Set holds half-open ranges, sorted, with a gap between each two.
type Set [][2]int64

// search returns the index of the first range that ends at position or later.
func (s Set) search(position int64) int {
	at, _ := slices.BinarySearchFunc(s, position, func(span [2]int64, p int64) int { return cmp.Compare(span[1], p) })
	return at
}

// Add puts the positions from from up to, but not including, to in the set.
func (s *Set) Add(from, to int64) {
	if from >= to {
		return
	}
	first := s.search(from)
	last := first
	for ; last < len(*s) && (*s)[last][0] <= to; last++ {
		from, to = min(from, (*s)[last][0]), max(to, (*s)[last][1])
	}
	*s = slices.Replace(*s, first, last, [2]int64{from, to})
}

// AddAll puts the positions of another set in this one.
func (s *Set) AddAll(other Set) {
	for _, span := range other {
		s.Add(span[0], span[1])
	}
}

// Before returns a new set of the positions that come before this one.
func (s Set) Before(position int64) (before Set) {
	for _, span := range s {
		before.Add(span[0], min(span[1], position))
	}
	return before
}

// Next returns the first position, from this one on, that is not in the set.
func (s Set) Next(position int64) int64 {
	if at := s.search(position); at < len(s) && s[at][0] <= position {
		return s[at][1]
	}
	return position
}

// Has reports whether position is in the set.
func (s Set) Has(position int64) bool { return s.Next(position) > position }

// End returns the position after the last in the set, or 0.
func (s Set) End() int64 {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1][1]
}

// Valid reports whether a set that was read from outside has the form of one.
func (s Set) Valid() bool {
	end := int64(-1)
	for _, span := range s {
		if span[0] <= end || span[1] <= span[0] {
			return false
		}
		end = span[1]
	}
	return true
}
