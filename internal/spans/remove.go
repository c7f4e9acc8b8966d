package spans

import "slices"

// Remove takes the positions from from up to, but not including, to out of the set.
func (s *Set) Remove(from, to int64) {
	if from >= to {
		return
	}
	first := s.search(from + 1)
	last := first
	for last < len(*s) && (*s)[last][0] < to {
		last++
	}
	if first == last {
		return
	}
	left := make([][2]int64, 0, 2)
	if start := (*s)[first][0]; start < from {
		left = append(left, [2]int64{start, from})
	}
	if end := (*s)[last-1][1]; end > to {
		left = append(left, [2]int64{to, end})
	}
	*s = slices.Replace(*s, first, last, left...)
}
