package consumer

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/queue"
)

// triesAtStop is how often a write may fail in a row before a stopping run leaves it.
const triesAtStop = 4

// finish settles an event whose call succeeded.
func (r *run) finish(e *event) {
	r.journal.done(e, r.now)
	m := e.Value.message
	if r.Results == nil || m.Result == nil {
		r.post(recording, e)
		return
	}
	e.Value.stored = &queue.Message{Body: m.Result, Key: m.Key, Attributes: []queue.Attribute{{Name: queue.KeyAttribute, Value: []byte(m.Token)}}}
	r.post(storingResult, e)
}

// deadLetter settles an event that can never succeed.
func (r *run) deadLetter(e *event, reason, reply string, attempts int) {
	m := e.Value.message
	e.Value.stored = &queue.Message{Body: m.Body, Key: m.Key, Attributes: m.Attributes, Trail: &queue.Trail{
		Pipeline: r.Name, Token: m.Token, Origin: m.ID,
		Reason: clip(reason), Reply: clip(reply), Attempts: attempts, FailedAt: r.now.UTC(), Replaced: len(e.Value.replaced),
	}}
	r.post(storingDeadLetter, e)
}

// handBack returns an event, which is in no call and no outbox, to the source.
func (r *run) handBack(e *event) {
	if e.Value.stage == unstorable {
		r.outboxes.unstorable -= 1 + len(e.Value.replaced)
	}
	for _, e := range withReplaced(r.lanes.Withdraw(e)) {
		if !r.shelf.reclaim(e) {
			r.post(releasing, e)
		}
	}
}

// post moves an event, which is in no call, to the outbox of a stage.
func (r *run) post(s stage, e *event) {
	if s == recording && r.Finished == nil {
		s = acknowledging
	}
	if s != storingResult && s != storingDeadLetter && s != postponed {
		e.Value.stored, e.Value.message.Result = nil, nil
	}
	r.held.weigh(e, false)
	if s == acknowledging {
		// They go first, or a crash could bring back an older state and not the newest.
		for _, older := range e.Value.replaced {
			r.journal.replaced()
			r.post(acknowledging, older)
		}
		e.Value.replaced = nil
		r.shelf.finished(e)
	}
	e.Value.stage = s
	r.lanes.Leave(e)
	r.outboxes.of[s].Add(e, r.now)
	if s == acknowledging {
		r.lanes.Finish(e)
	}
}

// enoughToWrite returns the number of events that need not wait for more to join their write.
func (r *run) enoughToWrite() int {
	if (r.stopping || r.fetcher.exhausted) && r.lanes.Counts().Tenants == 0 {
		return 0 // no more can come
	}
	return r.ReadAhead / 4
}

// flush starts the writes that are due.
func (r *run) flush() {
	enough := r.enoughToWrite()
	for s := storingResult; s <= releasing; s++ {
		box := r.outboxes.of[s]
		// An extension in flight would hide a released message again. At a stop they go
		// last, or our own fetch would take them straight back.
		if s == releasing && (r.extending || r.stopping && (r.fetcher.calls > 0 || box.Len() < r.held.count())) {
			return
		}
		batch := box.Begin(enough, r.now)
		if batch == nil {
			continue
		}
		r.workers.start(func() {
			ctx, cancel := context.WithTimeout(r.base, brokerTimeout)
			defer cancel()
			outcomes := queue.Each(write(ctx, &r.Config, s, batch), len(batch))
			r.do(func() { r.written(s, batch, outcomes) })
		})
	}
}

// written moves each event of a write on, by its outcome.
func (r *run) written(s stage, batch []*event, outcomes queue.Errors) {
	o := &r.outboxes
	o.of[s].End(outcomes, r.now)
	var failure error
	for i, e := range batch {
		err := outcomes[i]
		if err == nil {
			o.failures[s].succeed(r.now, r.Logger)
		}
		switch {
		case s == releasing: // if that failed, the event comes back when its lease ends
			r.journal.released(err)
			r.held.remove(e)
		case s == postponed:
			r.shelf.(*postponing).sent(e, err)
		case s == recording: // the acknowledgement prevents more repeats than the record could
			r.post(acknowledging, e)
			failure = err
		case errors.Is(err, queue.ErrTooLarge) && s != acknowledging:
			r.tooLarge(s, e, err)
		case err != nil:
			failure = err
			left, _ := e.Value.message.Lease.Left(r.now)
			hopeless := errors.Is(err, queue.ErrFatal) || r.stopping && o.of[s].Failures() > triesAtStop
			if hopeless {
				r.stop(fmt.Errorf("%s: %w", o.failures[s].what, err))
			}
			if hopeless || left == 0 {
				r.handBack(e) // the source delivers it again, with the same token
			} else {
				o.of[s].Retry(e)
			}
		case s == storingResult:
			r.post(recording, e)
		case s == storingDeadLetter:
			r.journal.dead(e, r.now)
			r.post(acknowledging, e)
		default:
			r.held.remove(e)
		}
	}
	if failure != nil {
		r.failed(&o.failures[s], failure)
	}
}

// tooLarge deals with a result or a dead letter that its sink will never take.
func (r *run) tooLarge(s stage, e *event, err error) {
	m, o := e.Value.message, &r.outboxes
	if s == storingResult {
		r.deadLetter(e, "the call succeeded, but its result cannot be stored: "+err.Error(), string(m.Result), 1)
		return
	}
	err = fmt.Errorf("the dead letter of %s cannot be stored; use a file for dead letters: %w", m.ID, err)
	r.Logger.Error("keeping an event in its source", zap.Error(err))
	if m.OrderKey != "" && r.source.MaxReceives > 0 {
		r.handBack(e) // the broker withholds the rest of its group, until it has made its own dead letter of this one
		return
	}
	e.Value.stage, e.Value.delay, e.Value.stored, m.Result = unstorable, err, nil, nil
	o.unstorable, o.unstorableCause = o.unstorable+1+len(e.Value.replaced), err
	r.lanes.Finish(e)
}
