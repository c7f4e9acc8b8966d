package consumer

import (
	"cmp"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/consumer/internal/backlog"
	"github.com/paceline-go/paceline/queue"
)

// shelf is where events go that must leave the memory unfinished. Which kind a run has follows from what its
// source can do. Its methods are called under the run's lock.
type shelf interface {
	// admit reports whether a fetched event may be held. If not, the shelf has it.
	admit(e *event) bool
	// accepts reports whether a waiting event could be set aside.
	accepts(e *event) bool
	// put sets aside events that have left their lanes.
	put(events []*event)
	// endangered reports whether a waiting event must be reclaimed now, to keep the broker from giving up on it.
	endangered(e *event) bool
	// reclaim reports whether the shelf has taken an event that is being handed back.
	reclaim(e *event) bool
	// finished is told of an event that is about to be acknowledged.
	finished(e *event)
	// work starts what is due, and tells the source what has changed. tick is set ten times a second.
	work(tick bool)
	state() shelfState
}

// shelfState is what a run needs to know of its shelf.
type shelfState struct {
	// aside counts the events that it will bring back, by tenant, and owed is the weight of memory kept for them.
	aside map[backlog.Tenant]int64
	owed  int
	// coming is the weight that reads under way may bring, and busy is set while there are any.
	coming int
	busy   bool
	// readOn is set if it is worth filling the memory, to look for other tenants.
	readOn bool
	// obstacle is why nothing can be set aside.
	obstacle error
}

func (s shelfState) count() (total int64) {
	for _, count := range s.aside {
		total += count
	}
	return total
}

func newShelf(r *run) shelf {
	if source, ok := r.Source.(queue.Rereader); ok && r.source.Rereads {
		return newRereading(r, source)
	}
	if _, ok := r.Source.(queue.Postponer); ok && r.source.MaxDelay > 0 {
		return newPostponing(r)
	}
	return noShelf{}
}

// noShelf is that of a source that can neither read again nor postpone.
type noShelf struct{}

func (noShelf) admit(*event) bool      { return true }
func (noShelf) accepts(*event) bool    { return false }
func (noShelf) put([]*event)           {}
func (noShelf) endangered(*event) bool { return false }
func (noShelf) reclaim(*event) bool    { return false }
func (noShelf) finished(*event)        {}
func (noShelf) work(bool)              {}
func (noShelf) state() shelfState      { return shelfState{} }

// trimmer keeps tenants to their shares once the memory is nearly full.
type trimmer struct {
	notBefore time.Time // it found nothing to set aside a moment ago
	// stuckSince is when it began to find nothing each time, or zero.
	stuckSince time.Time
	loggedAt   time.Time
}

// stuck reports whether the memory has been nearly full for a while, with nothing that could be set aside.
func (t *trimmer) stuck(now time.Time) bool {
	return !t.stuckSince.IsZero() && now.Sub(t.stuckSince) >= emptyAfter
}

// trim sets aside the newest waiting events of each tenant that has more than its share.
func (t *trimmer) trim(r *run) {
	shares, shelved := r.held.shares, r.shelf.state()
	if !r.held.sawTenant || r.stopping || r.fetcher.exhausted && len(shelved.aside) == 0 || !shares.Crowded(shelved.owed) {
		t.stuckSince = time.Time{}
		return
	}
	if r.now.Before(t.notBefore) {
		return
	}
	level := shares.Level(shelved.aside)
	movable := func(e *event) bool {
		s := &e.Value
		// A batch that has been sent keeps its members, and so its key. Replaced events must not come back after their replacement.
		pinned := s.called && (r.BatchSize > 1 || len(s.replaced) > 0)
		return s.tenant != backlog.None && s.stage == unsettled && s.call == nil && !pinned &&
			shares.Held(s.tenant)-shares.Weight(s.size) >= level && r.shelf.accepts(e)
	}
	var untried, tried []*event // the tried go last, since their attempts are forgotten
	for _, e := range r.held.events {
		switch {
		case !movable(e):
		case e.Value.called:
			tried = append(tried, e)
		default:
			untried = append(untried, e)
		}
	}
	newestFirst := func(a, b *event) int { return cmp.Compare(b.Value.number, a.Value.number) }
	slices.SortFunc(untried, newestFirst)
	slices.SortFunc(tried, newestFirst)
	var newest *event
	for _, e := range append(untried, tried...) {
		if movable(e) {
			newest = cmp.Or(newest, e)
			r.shelf.put(withReplaced(r.lanes.Withdraw(e)))
		}
	}
	if newest == nil {
		t.notBefore, t.stuckSince = r.now.Add(tickEvery), cmp.Or(t.stuckSince, r.now)
		return
	}
	t.stuckSince = time.Time{}
	if r.now.Sub(t.loggedAt) >= repeatEvery {
		t.loggedAt = r.now
		r.Logger.Info("setting a tenant's backlog aside, to reach the events behind it", zap.String("tenant", newest.Key.Tenant))
	}
}
