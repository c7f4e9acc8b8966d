package consumer

import (
	"time"

	"github.com/paceline-go/paceline/consumer/internal/lanes"
)

// A filling lasts no longer than longestFill, and ends when the source has had nothing for fillPause.
const longestFill, fillPause = 5 * time.Second, 500 * time.Millisecond

// filling holds back the first calls after a start or a rebalance, until the memory is full. An event whose
// replacement was sent just before a crash is then replaced again, and not sent after it.
type filling struct {
	begun bool
	until time.Time
}

// held is told of each event that is taken in.
func (f *filling) held(e *event, now time.Time) {
	if _, revoked := e.Value.message.Lease.Left(now); !f.begun && !revoked {
		f.begun, f.until = true, now.Add(longestFill)
	}
}

// check ends the filling once no more is coming, or the memory has had to make room.
func (f *filling) check(fetches *fetcher, shelved shelfState, now time.Time) {
	fetching := fetches.calls > 0 && (fetches.askingSince.IsZero() || now.Sub(fetches.askingSince) < fillPause)
	if !shelved.busy && (!fetching || len(shelved.aside) > 0) {
		f.until = time.Time{}
	}
}

// supersede puts the newest waiting event of an order key in the place of its first, which is in no call.
// Those that it replaces stay held, and share its fate.
func supersede(all *lanes.Lanes[eventState], e *event) {
	for next := all.TakeSuccessor(e); next != nil; next = all.TakeSuccessor(e) {
		earlier := e.Value.replaced
		exchange(e, next)
		earlier = append(earlier, next)
		e.Value.replaced, next.Value.replaced, next.Value.stage = earlier, nil, replaced
		e.Value.called, e.Value.failure = next.Value.called, next.Value.failure // the key's calls so far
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
