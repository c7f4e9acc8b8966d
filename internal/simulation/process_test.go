package simulation

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/upstream"
)

var errCut = errors.New("connection refused")

// process is one life of a worker: its connections to the broker, the store, the sinks and the API.
// The checker's lock guards its fields.
type process struct {
	*checker
	queue.Source
	worker  int
	store   throttle.Store
	client  *upstream.Client
	journal *journal
	cancel  context.CancelFunc
	revoked func()
	reached atomic.Bool // the store, once

	stopped, crashed bool
	calls            []*call
	streaks          streaks
	refused          int             // healthy events that it made dead letters of for a 404
	received         map[string]bool // by Message.ID
	leases           map[*queue.Message]lease
	// unacked are the events that the API acted on in this process, and that the broker has not heard of.
	unacked map[*queue.Message]*event
	// copied are the held messages that have a copy in the queue, and whether a repeat has been excused for that.
	copied map[*queue.Message]bool
}

// lease is when a held message was fetched, and when the broker will take it back.
type lease struct{ began, ends time.Duration }

func (p *process) stop() {
	p.stopped = true
	p.cancel()
}

func (p *process) hit(kind faultKind) bool { return p.plan.faults.left(kind, p.worker, p.now()) > 0 }

// cut reports whether a connection is out of use.
func (p *process) cut(kind faultKind) bool {
	p.Lock()
	defer p.Unlock()
	return p.crashed || p.hit(kind)
}

func (p *process) event(m *queue.Message) *event { return p.events[string(m.Body)] }

func (p *process) Open(ctx context.Context, options queue.Options) (queue.Info, error) {
	p.Lock()
	p.revoked = options.Revoked
	p.Unlock()
	info, err := p.Source.Open(ctx, options)
	info.Finite = false // outlast every fault, as a daemon does
	if *noPostponing {
		info.MaxDelay = 0
	}
	return info, err
}

func (p *process) Fetch(ctx context.Context, count, bytes int) ([]*queue.Message, error) {
	if p.cut(brokerDown) {
		return nil, errCut
	}
	messages, err := p.Source.Fetch(ctx, count, bytes)
	p.Lock()
	for _, m := range messages {
		p.received[m.ID], p.leases[m] = true, lease{p.now(), p.now() + p.plan.lease}
		p.require(m.Time.Equal(p.began), "a copy keeps the first arrival", p.event(m).id, m.Time)
	}
	p.holds(len(p.leases))
	p.Unlock()
	time.Sleep(3 * time.Millisecond)
	return messages, err
}

func (p *process) Extend(ctx context.Context, messages []*queue.Message) error {
	if p.cut(brokerDown) || p.cut(lostLeases) {
		return errCut
	}
	p.Lock()
	defer p.Unlock()
	err := p.Source.Extend(ctx, messages)
	for i, failure := range queue.Each(err, len(messages)) {
		if old, held := p.leases[messages[i]]; held && failure == nil {
			p.leases[messages[i]] = lease{old.began, p.now() + p.plan.lease}
		}
	}
	return err
}

func (p *process) Ack(ctx context.Context, messages []*queue.Message) error {
	if p.cut(brokerDown) {
		return errCut
	}
	p.Lock()
	defer p.Unlock()
	var err error
	lost := p.hit(lostAcks) // as SQS may lose a delete that it has confirmed
	if !lost {
		err = p.Source.Ack(ctx, messages)
	}
	for i, failure := range queue.Each(err, len(messages)) {
		if m := messages[i]; failure == nil {
			p.acknowledged(p.event(m), p.hasCopy[m.Identity])
			if lost {
				p.excuse(m)
				p.excuseCopy(m)
			} else if !p.removed[m.ID] {
				p.removed[m.ID] = true
				p.event(m).queued--
			}
			delete(p.copied, m)
			delete(p.leases, m)
			delete(p.unacked, m)
		}
	}
	return err
}

func (p *process) Release(ctx context.Context, messages []*queue.Message) error {
	p.Lock()
	for _, m := range messages {
		delete(p.leases, m)
	}
	p.Unlock()
	if p.cut(brokerDown) {
		return errCut
	}
	return p.Source.Release(ctx, messages)
}

func (p *process) Close(ctx context.Context) error {
	if p.cut(brokerDown) {
		return nil
	}
	return p.Source.Close(ctx)
}

// excuse allows one more call for a message whose success the broker may never hear of.
func (p *process) excuse(m *queue.Message) {
	if e := p.unacked[m]; e != nil {
		e.excuses++
		delete(p.unacked, m)
	}
}

// cutOff reports whether a fault keeps the process's successes from the broker.
func (p *process) cutOff() bool { return p.crashed || p.hit(brokerDown) || p.hit(sinkDown) }

// Update is the process's connection to the store.
func (p *process) Update(ctx context.Context, batch throttle.Batch) error {
	if p.cut(storeDown) {
		return errCut
	}
	each := 200 * time.Microsecond
	// A process whose very first reply is slow cannot know that it was: a stated limit.
	first := !p.reached.Swap(true)
	if !first && p.cut(storeSlow) {
		each = 40 * time.Millisecond
	}
	time.Sleep(each)
	err := p.store.Update(ctx, batch)
	time.Sleep(each)
	if p.cut(storeMute) {
		p.reached.Store(!first)
		return errCut
	}
	return err
}

// sinks is the process's connection to where dead letters and results go.
type sinks struct{ p *process }

func (s sinks) Close() error { return nil }

func (s sinks) Send(_ context.Context, messages ...*queue.Message) error {
	time.Sleep(5 * time.Millisecond)
	if s.p.cut(sinkDown) {
		return errCut
	}
	s.p.Lock()
	defer s.p.Unlock()
	for _, m := range messages {
		e := s.p.event(m)
		if m.Trail == nil {
			e.result = true
			continue
		}
		s.p.carries(e, m.Trail.Token)
		s.p.deadLettered(e, m.Trail.Reason)
	}
	return nil
}
