package throttle

import (
	"maps"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/rules"
)

// Request says who asks and for how much. The zero value asks for one token.
type Request struct {
	Tenant, Plan string
	// Keys holds the values for limits made with Per.
	Keys map[string]string
	// N is the number of tokens taken from limits without a Cost. Zero means 1.
	N int64
	// Costs holds the amounts for limits made with Cost. A cost that no limit counts is ignored.
	Costs map[string]int64
	// Priority orders the waiters of this process: higher goes first.
	Priority int
	// Group names a set of waiters. Groups of equal priority take turns; within one it is first
	// come, first served.
	Group string
	// OwnWait, if positive, bounds the wait on the limits, pauses and slots of the request's own
	// tenant and keys. When that wait is known to be longer, or has lasted that long, Acquire
	// returns a *WaitError with Own set.
	OwnWait time.Duration
	// Blamed says that this request itself is thought to draw refusals, so that its grant's
	// Throttled pauses no one and teaches nothing.
	Blamed bool
	// HeadStart promises that the caller sends nothing without Grant.Spend. If callers have lately
	// needed too long to get to their Spend, as when each must connect first, the grant may then come
	// before its token, and Spend waits for that.
	HeadStart bool
}

// detached returns the request with maps of its own, for a Grant to keep.
func (r Request) detached() Request {
	if r.Keys != nil || r.Costs != nil {
		r.Keys, r.Costs = maps.Clone(r.Keys), maps.Clone(r.Costs)
	}
	return r
}

func (r *Request) rules() rules.Request {
	return rules.Request{Tenant: r.Tenant, Plan: r.Plan, Keys: r.Keys, N: r.N, Costs: r.Costs}
}
