package waitq

import (
	"time"

	"github.com/paceline-go/paceline/throttle/internal/rules"
)

const (
	// headStartsLast is how long after the last missed start they are still passed on.
	headStartsLast = 5 * time.Second
	// longestHeadStart keeps a connection from waiting so long that the server closes it.
	longestHeadStart = 4 * time.Second
)

// A caller that must connect before it can send misses its start, and at a fast pace that start is
// wasted. So when such a call has got another token, it lets the next caller begin without one. That
// one connects while the token goes to a call that is ready, and passes the head start on in turn.
type headStarts struct {
	free  int // that wait for a caller
	until time.Duration
}

// passOn notes a call that took prepared to get to its first Spend, and waited there.
func (h *headStarts) passOn(now time.Duration, layout *rules.Layout, prepared, waited time.Duration) {
	if prepared > layout.Fresh {
		h.until = now + headStartsLast
	}
	if now < h.until && layout.Gap > 0 && max(layout.Gap, waited) <= longestHeadStart {
		h.free++
	}
}

// next uses up head starts until one suits the caller that is next in line, and returns that caller, or nil.
// One that does not suit is dropped: given to a later caller, it would let that one overtake.
func (h *headStarts) next(now time.Duration, ls *lanes) *Waiter {
	for h.free > 0 {
		w := ls.nextToStart()
		if w == nil {
			break
		}
		h.free--
		if w.HeadStart && now < h.until {
			return w
		}
	}
	return nil
}
