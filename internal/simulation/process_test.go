package simulation

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/throttle"
)

var errCut = errors.New("connection refused")

// process is one life of a worker: its connections to the broker, the store, the sinks and the API.
// The checker's lock guards its fields.
type process struct {
	*checker
	queue.Source
	worker  int
	store   throttle.Store
	stop    context.CancelFunc
	revoked func()
	crashed bool
	reached atomic.Bool                      // the store, once
	leases  map[*queue.Message]time.Duration // held messages, and when the broker will take each back
	// unacked are the events that the API acted on in this process, and that the broker has not heard of.
	unacked map[*queue.Message]*event
}

func (p *process) hit(kind faultKind) bool { return p.plan.left(kind, p.worker, p.now()) > 0 }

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
	return info, err
}

func (p *process) Fetch(ctx context.Context, count, bytes int) ([]*queue.Message, error) {
	if p.cut(brokerDown) {
		return nil, errCut
	}
	messages, err := p.Source.Fetch(ctx, count, bytes)
	p.Lock()
	for _, m := range messages {
		p.leases[m] = p.now() + p.plan.lease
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
		if _, held := p.leases[messages[i]]; held && failure == nil {
			p.leases[messages[i]] = p.now() + p.plan.lease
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
			p.acknowledged(p.event(m))
			if lost {
				p.excuse(m)
			}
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

// excuseIfCutOff excuses the successes that a fault keeps from the broker.
func (p *process) excuseIfCutOff() {
	if p.crashed || p.hit(brokerDown) || p.hit(sinkDown) {
		for m := range p.unacked {
			p.excuse(m)
		}
	}
}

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
	if time.Sleep(each); p.cut(storeMute) {
		p.reached.Store(!first)
		return errCut
	}
	return err
}

// sinks is the process's connection to where dead letters and results go.
type sinks struct{ p *process }

func (s sinks) Close() error { return nil }

func (s sinks) Send(_ context.Context, messages ...*queue.Message) error {
	if time.Sleep(5 * time.Millisecond); s.p.cut(sinkDown) {
		return errCut
	}
	s.p.Lock()
	defer s.p.Unlock()
	for _, m := range messages {
		if m.Trail != nil {
			s.p.buried(s.p.event(m), m.Trail.Token, m.Trail.Reason)
		} else {
			s.p.event(m).result = true
		}
	}
	return nil
}

// call is the process's connection to the API.
func (p *process) call(ctx context.Context, batch []*queue.Message) error {
	took, err := p.arrive(batch)
	select {
	case <-time.After(took):
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *process) arrive(batch []*queue.Message) (took time.Duration, err error) {
	p.Lock()
	defer p.Unlock()
	if p.crashed {
		return 0, errCut
	}
	first, now, poison := p.event(batch[0]), p.now(), false
	p.called(first.tenant)
	for _, m := range batch {
		p.sent(p.event(m), m.Token, p.leases[m])
		poison = poison || p.event(m).poison
	}
	switch inTrouble := first.tenant == troubled && now < troubleEnds; {
	case p.plan.left(apiDown, -1, now) > 0:
		return 0, errors.New("503")
	case p.plan.left(blackout, -1, now) > 0:
		return 0, consumer.Throttled(errors.New("429"), p.plan.left(blackout, -1, now))
	case p.plan.left(bareRefusal, -1, now) > 0:
		return 0, consumer.Throttled(errors.New("429"), 0)
	case inTrouble && p.plan.trouble == "throttled":
		return 0, consumer.Throttled(errors.New("429"), troubleEnds-now)
	case inTrouble:
		return 0, consumer.Stop(errors.New("401"))
	case poison:
		return 0, consumer.Permanent(errors.New("422"))
	}
	late := p.hit(lateReplies) && !first.late
	for _, m := range batch {
		e := p.event(m)
		p.tookEffect(e)
		if m.Result, p.unacked[m] = m.Body, e; late {
			e.late = true
			p.excuse(m)
		}
	}
	if late {
		return 2 * callTimeout, nil
	}
	return p.plan.latency, nil
}

// skewed is a worker's wrong clock.
type skewed struct {
	clockwork.Clock
	by time.Duration
}

func (s skewed) Now() time.Time                  { return s.Clock.Now().Add(s.by) }
func (s skewed) Since(t time.Time) time.Duration { return s.Now().Sub(t) }
func (s skewed) Until(t time.Time) time.Duration { return t.Sub(s.Now()) }
