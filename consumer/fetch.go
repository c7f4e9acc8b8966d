package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/paceline-go/paceline/consumer/internal/breaker"
	"github.com/paceline-go/paceline/queue"
)

const (
	maxFetchCount = 1000 // in one call, which is admitted under the lock
	maxFetchCalls = 32
	emptyPause    = 10 * time.Millisecond // after a fetch that found nothing
	// emptyAfter is how long a source must yield nothing to count as empty.
	emptyAfter = 2 * time.Second
)

// fetcher is the state of the calls to Source.Fetch.
type fetcher struct {
	ctx       context.Context
	cancel    context.CancelFunc
	calls     int // in flight
	width     int // the most that may be, which grows while they come back full
	count     int // messages that those calls asked for
	size      int // of the larger recent messages
	notBefore time.Time
	// askingSince is when it began to ask without getting anything, or zero.
	askingSince time.Time
	exhausted   bool
	failures    streak
	backoff     backoff.ExponentialBackOff
	unreadable  int // events that became dead letters before any reached a lane; -1 once one has
}

func newFetcher(base context.Context) fetcher {
	ctx, cancel := context.WithCancel(base)
	return fetcher{ctx: ctx, cancel: cancel, width: 1, size: 1, failures: streak{what: "fetching"}, backoff: newBackoff(tickEvery, 2*time.Second)}
}

// empty reports whether the source has no more events for this worker. A broker that is being
// drained cannot say so itself while we hold some of its messages.
func (f *fetcher) empty(now time.Time) bool {
	return f.exhausted || !f.askingSince.IsZero() && now.Sub(f.askingSince) >= emptyAfter
}

// moreToFetch reports whether the source may have more events, and there is room for them.
func (r *run) moreToFetch() bool { return !r.fetcher.empty(r.now) && r.held.share(&r.Config) < 1 }

// fetchDemand returns how many more events are worth holding, and the fewest that are worth a call.
func (r *run) fetchDemand() (more, least int) {
	if r.outboxes.blocking(r.ReadAheadBytes, r.now) != nil {
		return 0, 1
	}
	// Half a second of work hides the broker's latency, and leaves the rest to other workers.
	// Each lane needs enough to fill its batch, too.
	counts := r.lanes.Counts()
	want := min(minAsking*r.BatchSize+r.asker.events.perSecond(r.now)/2+counts.Lanes*(r.BatchSize-1), r.ReadAhead)
	have := counts.Fresh
	upstream := r.breakers.Status("")
	switch {
	case upstream.State != breaker.Closed:
		// As far as the next probe and as far again: if it passes, the work goes on from there.
		want = 2 * upstream.Depth
	case r.LatestOnly, r.held.sawTenant && (r.source.Exclusive || r.shelf.state().readOn):
		more = r.ReadAhead // no one else could serve the tenants further back, or find a key's later events
	}
	if have < want {
		more = max(more, want-have, counts.HeldBack+counts.Behind)
	}
	if have == 0 || upstream.State != breaker.Closed {
		return more, 1
	}
	return more, max(1, min(want/4, cmp.Or(r.source.MaxFetch, maxFetchCount)))
}

// fetch starts the calls to the source that the demand asks for and the memory bound allows.
func (r *run) fetch() {
	f := &r.fetcher
	for f.calls < f.width && !f.exhausted && !r.stopping && !r.now.Before(f.notBefore) {
		more, least := r.fetchDemand()
		shelved := r.shelf.state()
		kept := r.held.shares.Events(max(shelved.owed, shelved.coming))
		count := min(more, r.ReadAhead-r.held.count()-kept) - f.count
		bytes := r.ReadAheadBytes - r.held.bytes - f.count*f.size - shelved.coming
		if count < least || bytes <= 0 {
			return
		}
		if r.source.Rereads { // a call that waits for new events must leave room to read others again
			count, bytes = min(count, max(1, r.ReadAhead/8)), min(bytes, max(1, r.ReadAheadBytes/8))
		}
		count = min(count, max(1, bytes/f.size), cmp.Or(r.source.MaxFetch, maxFetchCount))
		f.calls, f.count = f.calls+1, f.count+count
		if f.askingSince.IsZero() {
			f.askingSince = r.now
		}
		r.workers.start(func() {
			messages, err := r.Source.Fetch(f.ctx, count, bytes)
			events := make([]*event, len(messages))
			for i, m := range messages {
				events[i] = newEvent(&r.Config, m)
			}
			r.do(func() { r.fetched(events, count, err) })
		})
	}
}

func (r *run) fetched(events []*event, asked int, err error) {
	f := &r.fetcher
	f.calls, f.count = f.calls-1, f.count-asked
	if len(events) == asked && r.source.MaxFetch > 0 {
		f.width = min(f.width+1, maxFetchCalls)
	} else {
		f.width = max(f.width-1, 1)
	}
	if len(events) > 0 || err != nil {
		f.askingSince = time.Time{}
	}
	for _, e := range events {
		f.size = max(e.Value.size, f.size-f.size/16-1, 1)
		if r.shelf.admit(e) {
			r.hold(e)
		}
	}
	r.trimmer.trim(r)
	switch {
	case r.stopping:
	case errors.Is(err, io.EOF):
		f.exhausted = true
		r.lanes.Close()
	case errors.Is(err, queue.ErrFatal):
		r.stop(err)
	case err != nil:
		r.failed(&f.failures, err)
		f.notBefore = r.now.Add(f.backoff.NextBackOff())
	default:
		f.failures.succeed(r.now, r.Logger)
		f.backoff.Reset()
		if len(events) == 0 {
			f.notBefore = r.now.Add(emptyPause)
		}
	}
}

// hold takes in a fetched event.
func (r *run) hold(e *event) {
	s, f := &e.Value, &r.fetcher
	r.held.add(e)
	if r.LatestOnly {
		r.filling.held(e, r.now)
	}
	s.message.Fetched = r.now
	if s.born.IsZero() {
		s.born = r.now
	}
	switch {
	case r.stopping:
		r.handBack(e)
	case s.unreadable == nil:
		f.unreadable = -1
		r.lanes.Add(e)
	default:
		r.deadLetter(e, s.unreadable.Error(), "", 0)
		if f.unreadable < 0 {
			return
		}
		// A run that has yet to read one event ends before a wrong setting empties the queue.
		f.unreadable++
		if f.unreadable == 10*r.HaltAfter {
			r.stop(gaveUp(fmt.Errorf("the first %d events all became dead letters, the last because: %w", f.unreadable, s.unreadable)))
		}
	}
}
