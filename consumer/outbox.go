package consumer

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/paceline-go/paceline/queue"
)

// maxFlush is the most events in one call to a source or a sink.
const maxFlush = 1000

// outbox gathers events for one kind of settling call, and makes one such call at a time.
type outbox struct {
	send func(context.Context, []*event) error
	// sent takes an event on. failed deals with one that was not sent, and reports whether to try it again.
	sent   func(*event)
	failed func(*event, error) bool
	linger time.Duration // how long an event waits for company

	pending []*event
	sending int
	dueAt   time.Time
	trouble trouble
	backoff *backoff.ExponentialBackOff
}

// post moves an event, which is in no call, to an outbox.
func (r *run) post(o *outbox, e *event) {
	r.detach(e)
	r.leaveTenant(e)
	e.settling = true
	if len(o.pending) == 0 && o.linger > 0 && o.trouble.count == 0 {
		r.delay(o, o.linger)
	}
	o.pending = append(o.pending, e)
}

func (r *run) delay(o *outbox, wait time.Duration) {
	o.dueAt = r.now.Add(wait)
	r.after(wait, func() {})
}

// flushOne makes an outbox's call if it is due, or full, or nothing more can come.
func (r *run) flushOne(o *outbox) {
	count := min(len(o.pending), maxFlush)
	if count == 0 || o.sending > 0 {
		return
	}
	early := count >= min(maxFlush, r.ReadAhead/4) || len(r.tenants) == 0 && (r.stopping || r.fetcher.exhausted)
	if r.now.Before(o.dueAt) && (!early || o.trouble.count > 0) {
		return
	}
	batch := o.pending[:count:count]
	o.pending, o.sending = append([]*event(nil), o.pending[count:]...), count
	r.workers.Go(func() {
		ctx, cancel := context.WithTimeout(r.base, brokerTimeout)
		defer cancel()
		each := queue.Each(o.send(ctx, batch), len(batch))
		r.do(func() { r.flushed(o, batch, each) })
	})
}

func (r *run) flushed(o *outbox, batch []*event, each queue.Errors) {
	o.sending = 0
	var cause error
	for i, e := range batch {
		if each[i] == nil {
			r.recovered(&o.trouble)
			o.backoff.Reset()
			o.sent(e)
		} else if o.failed(e, each[i]) {
			o.pending, cause = append(o.pending, e), each[i]
		}
	}
	if cause != nil {
		r.failed(&o.trouble, cause)
		r.delay(o, o.backoff.NextBackOff())
	}
}

// stuck reports whether the outbox has failed for a while, and for more than a stray event.
func (o *outbox) stuck(now time.Time) bool {
	return o.trouble.count > 0 && len(o.pending)+o.sending >= 3 && now.Sub(o.trouble.since) >= time.Second
}
