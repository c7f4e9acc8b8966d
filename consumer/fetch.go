package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/paceline-go/paceline/queue"
)

const (
	maxFetchCount = 1000 // in one call, which is admitted under the lock
	maxFetchCalls = 32
	maxTenantName = 256
	emptyPause    = 10 * time.Millisecond // after a fetch that found nothing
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
	exhausted bool
	trouble   trouble
	backoff   *backoff.ExponentialBackOff
}

func newFetcher(base context.Context) fetcher {
	ctx, cancel := context.WithCancel(base)
	return fetcher{ctx: ctx, cancel: cancel, width: 1, size: 1, trouble: trouble{what: "fetching"}, backoff: newBackoff(tickEvery, 2*time.Second)}
}

// appetite returns how many more events are worth holding, and the fewest that are worth a call.
func (r *run) appetite() (more, least int) {
	if r.stalled() != nil {
		return 0, 1
	}
	if r.api.open {
		if r.api.wantsProbe(r.startable, r.now) {
			return 1, 1
		}
		return 0, 1
	}
	// Half a second of work hides the broker's latency, and leaves the rest to other workers.
	// Each lane needs enough to fill its batch, too.
	want := min(minAsking*r.BatchSize+r.eventRate.perSecond(r.now)/2+len(r.lanes)*(r.BatchSize-1), r.ReadAhead)
	least = max(1, min(want/4, cmp.Or(r.source.MaxFetch, maxFetchCount)))
	switch {
	case r.source.Exclusive && r.held.sawTenant:
		return r.ReadAhead, least // no one else could serve the tenants further back
	case r.startable < want:
		return max(want-r.startable, r.heldBack+r.held.behind), least
	}
	return 0, least
}

// fetch starts the calls to the source that the appetite asks for and the memory bound allows.
func (r *run) fetch() {
	f := &r.fetcher
	for f.calls < f.width && !f.exhausted && !r.stopping && !r.now.Before(f.notBefore) {
		more, least := r.appetite()
		count := min(more, r.ReadAhead-r.held.count()) - f.count
		bytes := r.ReadAheadBytes - r.held.bytes - f.count*f.size
		if count < least || bytes <= 0 {
			return
		}
		count = min(count, max(1, bytes/f.size), cmp.Or(r.source.MaxFetch, maxFetchCount))
		f.calls, f.count = f.calls+1, f.count+count
		r.workers.Go(func() {
			messages, err := r.Source.Fetch(f.ctx, count, bytes)
			events := make([]*event, len(messages))
			for i, m := range messages {
				events[i] = r.newEvent(m)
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
	for _, e := range events {
		f.size = max(e.size, f.size-f.size/16-1, 1)
		r.api.staleProbe = false
		r.hold(e)
	}
	switch {
	case r.stopping:
	case errors.Is(err, io.EOF):
		f.exhausted = true
		for _, l := range r.lanes {
			r.offer(l) // part batches have nothing left to wait for
		}
	case errors.Is(err, queue.ErrFatal):
		r.stop(err)
	case err != nil:
		r.failed(&f.trouble, err)
		f.notBefore = r.now.Add(f.backoff.NextBackOff())
	default:
		r.recovered(&f.trouble)
		f.backoff.Reset()
		if len(events) == 0 {
			f.notBefore = r.now.Add(emptyPause)
			r.after(emptyPause, func() {})
		}
	}
}

// newEvent gives a message its token and its route. It runs outside the lock.
func (r *run) newEvent(m *queue.Message) *event {
	m.Token = m.TokenFor(r.Name)
	e := &event{message: m, size: m.Size(), born: m.Time, unreadable: m.Invalid}
	if e.unreadable == nil && r.Route != nil {
		e.unreadable = r.guard(func() (err error) {
			e.route, err = r.Route(m)
			return err
		})
	}
	if size := len(e.route.Tenant); size > maxTenantName {
		e.unreadable = fmt.Errorf("the tenant's name has %d bytes, and the limit is %d", size, maxTenantName)
	}
	e.route.OrderKey = cmp.Or(e.route.OrderKey, m.OrderKey)
	if r.Finished != nil {
		// A second copy must wait for the first to be recorded.
		e.route.OrderKey = cmp.Or(e.route.OrderKey, m.Token)
	}
	return e
}
