package consumer

import "github.com/paceline-go/paceline/consumer/internal/lanes"

// supersede puts the newest waiting event of an order key in the place of its first, which is in no call.
// Those that it replaces stay held, and share its fate.
func supersede(all *lanes.Lanes[eventState], e *event) {
	for next := all.TakeSuccessor(e); next != nil; next = all.TakeSuccessor(e) {
		earlier := e.Value.replaced
		exchange(e, next)
		earlier = append(earlier, next)
		e.Value.replaced, next.Value.replaced, next.Value.stage = earlier, nil, replaced
	}
}

// reinstate undoes the last step of supersede, and returns the event that had been the newest.
func reinstate(e *event) *event {
	earlier := e.Value.replaced
	last := earlier[len(earlier)-1]
	exchange(e, last)
	e.Value.replaced, last.Value.replaced = earlier[:len(earlier)-1], nil
	e.Value.stage = unsettled
	return last
}

// exchange swaps two messages, and leaves their places in the lanes and the memory as they are.
func exchange(a, b *event) {
	a.Value, b.Value = b.Value, a.Value
	a.Value.index, b.Value.index = b.Value.index, a.Value.index
}

// withReplaced returns events, each after those that it has replaced, which are on their own again.
func withReplaced(events []*event) (all []*event) {
	for _, e := range events {
		all = append(append(all, e.Value.replaced...), e)
		e.Value.replaced = nil
	}
	return all
}
