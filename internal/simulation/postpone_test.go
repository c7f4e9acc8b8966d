package simulation

import (
	"context"
	"slices"
	"time"

	"github.com/paceline-go/paceline/queue"
)

// longestDelay is the broker's MaxDelay.
const longestDelay = 15 * time.Minute

// Postpone implements queue.Postponer.
func (p *process) Postpone(ctx context.Context, copies []*queue.Message, delays []time.Duration) error {
	if p.cut(brokerDown) {
		return errCut
	}
	p.Lock()
	defer p.Unlock()
	err := p.Source.(queue.Postponer).Postpone(ctx, copies, delays)
	p.require(err == nil || ctx.Err() != nil, "a copy is one that the broker takes", err)
	for i, failure := range queue.Each(err, len(copies)) {
		if failure == nil {
			p.stored(copies[i], delays[i])
		}
	}
	return err
}

// stored checks a copy that the broker has taken. From now on its original may be acknowledged.
func (p *process) stored(m *queue.Message, delay time.Duration) {
	e, original := p.event(m), p.originalOf(m)
	p.record("worker %d: %s is postponed by %s", p.worker, e.id, delay)
	e.queued, e.postponedBy = e.queued+1, e.postponedBy+delay
	p.due = append(p.due, p.now()+delay)
	p.require(original != nil, "a held message is copied once at most", e.id)
	if original == nil {
		return
	}
	p.carries(e, original.Token)
	p.require(m.Trail != nil && m.Trail.Token == e.token, "a copy keeps the token", e.id)
	p.copied[original], p.hasCopy[original.Identity] = false, true
}

// originalOf returns the held message that has no copy yet, and whose very body m shares.
func (p *process) originalOf(m *queue.Message) *queue.Message {
	for held := range p.leases {
		if _, copied := p.copied[held]; !copied && &held.Body[0] == &m.Body[0] {
			return held
		}
	}
	return nil
}

// excuseCopy allows one more call if m has a copy, since a fault may leave both in the queue.
func (p *process) excuseCopy(m *queue.Message) {
	if excused, copied := p.copied[m]; copied && !excused {
		p.copied[m] = true
		p.event(m).excuses++
	}
}

// onlyDelayed reports whether the queue holds copies that cannot be fetched yet, and nothing else.
func (w *world) onlyDelayed() bool {
	w.due = slices.DeleteFunc(w.due, func(at time.Duration) bool { return at <= w.now() })
	return len(w.due) > 0 && len(w.due) == w.queue.Len()
}
