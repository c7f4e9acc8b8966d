package consumer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/queue"
)

const (
	ackLinger = 25 * time.Millisecond
	// maxNote bounds the reason and the reply in a dead letter.
	maxNote = 1024
	// triesAtStop is how often a settling call may fail in a row before a stopping run leaves it.
	triesAtStop = 4
)

// outboxes are the ways out. A finished event passes through results, records and
// acks; a dead one through deadLetters and acks; any other through releases.
type outboxes struct {
	results, records, deadLetters, acks, releases outbox
}

func (r *run) openOutboxes() {
	open := func(o *outbox, what string, send func(context.Context, []*event) error, sent func(*event), failed func(*event, error) bool) {
		*o = outbox{send: send, sent: sent, failed: failed, trouble: trouble{what: what}, backoff: newBackoff(tickEvery, 2*time.Second)}
	}
	open(&r.results, "storing results", storeIn(r.Results), r.record, r.resultFailed)
	open(&r.deadLetters, "storing dead letters", storeIn(r.DeadLetters), r.buried, r.deadLetterFailed)
	open(&r.records, "recording finished tokens",
		func(ctx context.Context, events []*event) error { return r.Finished.Add(ctx, tokensOf(events)) },
		r.acknowledge, r.recordFailed)
	open(&r.acks, "acknowledging",
		func(ctx context.Context, events []*event) error { return r.Source.Ack(ctx, messagesOf(events)) },
		r.forget, r.ackFailed)
	open(&r.releases, "handing events back",
		func(ctx context.Context, events []*event) error { return r.Source.Release(ctx, messagesOf(events)) },
		r.released, r.releaseFailed)
	r.acks.linger = ackLinger
}

func storeIn(sink queue.Sink) func(context.Context, []*event) error {
	return func(ctx context.Context, events []*event) error {
		stored := make([]*queue.Message, len(events))
		for i, e := range events {
			stored[i] = e.stored
		}
		return sink.Send(ctx, stored...)
	}
}

func (r *run) flush() {
	for _, o := range []*outbox{&r.results, &r.records, &r.deadLetters, &r.acks} {
		r.flushOne(o)
	}
	// An extension in flight would hide a released message again. At a stop they go
	// last, or our own fetch would take them straight back.
	last := r.fetcher.calls == 0 && len(r.releases.pending) == r.held.count()
	if !r.extending && (!r.stopping || last) {
		r.flushOne(&r.releases)
	}
}

// stalled returns the outbox whose failures hold up the work, if there is one:
// each further call would only be repeated later.
func (r *run) stalled() *outbox {
	for _, o := range []*outbox{&r.acks, &r.results, &r.deadLetters} {
		if o.stuck(r.now) {
			return o
		}
	}
	return nil
}

// finish settles an event whose call succeeded.
func (r *run) finish(e *event) {
	r.noteDone(e)
	m := e.message
	if r.Results == nil || m.Result == nil {
		r.record(e)
		return
	}
	e.size, r.held.bytes = e.size+len(m.Result), r.held.bytes+len(m.Result)
	e.stored = &queue.Message{Body: m.Result, Key: m.Key, Attributes: []queue.Attribute{{Name: queue.KeyAttribute, Value: []byte(m.Token)}}}
	r.post(&r.results, e)
}

func (r *run) record(e *event) {
	if r.Finished == nil {
		r.acknowledge(e)
	} else {
		r.post(&r.records, e)
	}
}

// skip settles an event that had been finished before.
func (r *run) skip(e *event) {
	r.noteRepeat()
	r.acknowledge(e)
}

// bury makes a dead letter of an event.
func (r *run) bury(e *event, reason, reply string, attempts int) {
	m := e.message
	e.stored = &queue.Message{Body: m.Body, Key: m.Key, Attributes: m.Attributes, Trail: &queue.Trail{
		Pipeline: r.Name, Token: m.Token, Origin: m.ID,
		Reason: clip(reason), Reply: clip(reply), Attempts: attempts, FailedAt: r.now.UTC(),
	}}
	r.post(&r.deadLetters, e)
}

func clip(note string) string {
	return strings.Clone(strings.ToValidUTF8(note[:min(len(note), maxNote)], "\ufffd"))
}

func (r *run) buried(e *event) {
	r.noteDead(e)
	r.acknowledge(e)
}

func (r *run) acknowledge(e *event) {
	r.post(&r.acks, e)
	r.passTurn(e)
}

func (r *run) released(e *event) {
	r.noteReleased()
	r.forget(e)
}

// keepTrying reports whether a settling call is worth repeating. If not, the
// event goes back to the source, which delivers it again with the same token.
func (r *run) keepTrying(o *outbox, e *event, err error) bool {
	left, _ := e.message.Lease.Left(r.now)
	switch {
	case errors.Is(err, queue.ErrFatal), r.stopping && o.trouble.count >= triesAtStop:
		r.stop(fmt.Errorf("%s: %w", o.trouble.what, err))
	case left == 0:
		r.failed(&o.trouble, err)
	default:
		return true
	}
	r.handBack(e)
	return false
}

func (r *run) ackFailed(e *event, err error) bool { return r.keepTrying(&r.acks, e, err) }

func (r *run) resultFailed(e *event, err error) bool {
	if errors.Is(err, queue.ErrTooLarge) {
		r.bury(e, "the call succeeded, but its result cannot be stored: "+err.Error(), string(e.stored.Body), 1)
		return false
	}
	return r.keepTrying(&r.results, e, err)
}

func (r *run) deadLetterFailed(e *event, err error) bool {
	if !errors.Is(err, queue.ErrTooLarge) {
		return r.keepTrying(&r.deadLetters, e, err)
	}
	// It can be neither sent nor buried, so it stays unacknowledged while the others go on.
	err = fmt.Errorf("the dead letter of %s cannot be stored; use a file for dead letters: %w", e.message.ID, err)
	r.Logger.Error("keeping an event in its source", zap.Error(err))
	e.settling = false
	if r.source.Finite {
		r.giveUp(err)
	}
	return false
}

// recordFailed goes on: the acknowledgement prevents more repeats than the record could.
func (r *run) recordFailed(e *event, err error) bool {
	r.failed(&r.records.trouble, err)
	r.acknowledge(e)
	return false
}

// releaseFailed goes on: the event comes back when its lease ends.
func (r *run) releaseFailed(e *event, err error) bool {
	r.Logger.Debug("handing an event back failed", zap.Error(err))
	r.released(e)
	return false
}
