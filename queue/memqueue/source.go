package memqueue

import (
	"container/list"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/paceline-go/paceline/queue"
)

// ErrLeaseLost is matched by the failure to extend or acknowledge a message that its source no longer holds.
var ErrLeaseLost = errors.New("memqueue: the message's lease has ended")

// Source is one reader of a Queue. To play a crash, stop calling it without
// closing it: what it holds comes back as the leases end.
type Source struct {
	queue *Queue
	lease time.Duration
	until queue.Until
	held  list.List // of *entry, by deadline
	// earlier is what a source that reads until CaughtUp has yet to hand out.
	earlier []*entry
}

// receipt names one delivery of an entry.
type receipt struct {
	entry    *entry
	receives int
}

// Source returns a new source, which competes with the queue's others.
func (q *Queue) Source() *Source { return &Source{queue: q} }

// Open implements queue.Source.
func (s *Source) Open(_ context.Context, options queue.Options) (queue.Info, error) {
	q := s.queue
	dead := q.DeadLetters()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sources = append(q.sources, s)
	if s.until = options.Until; s.until == queue.CaughtUp {
		for at := q.unfinished.Front(); at != nil; at = at.Next() {
			s.earlier = append(s.earlier, at.Value.(*entry))
		}
	}
	if q.config.Lease > 0 {
		s.lease = max(q.config.Lease, options.MinLease)
	}
	return queue.Info{
		Name: "memory", Lease: s.lease, MaxFetch: q.config.MaxFetch, Ordered: q.config.Ordered,
		Finite: s.until != queue.Stopped, MaxDelay: s.maxDelay(), DeadLetters: dead,
	}, nil
}

// Fetch implements queue.Source. Until CaughtUp, it passes over what other sources hold.
func (s *Source) Fetch(ctx context.Context, count, bytes int) ([]*queue.Message, error) {
	q := s.queue
	if q.config.MaxFetch > 0 {
		count = min(count, q.config.MaxFetch)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for ctx.Err() == nil {
		now := time.Now()
		nextExpiry := q.expire(now)
		var messages []*queue.Message
		var e *entry
		for len(messages) < count && bytes > 0 {
			if e = s.after(e); e == nil {
				break
			}
			messages = append(messages, s.take(e, now))
			bytes -= e.message.Size()
		}
		switch {
		case len(messages) > 0 || count <= 0 || bytes <= 0:
			return messages, nil
		case s.until == queue.CaughtUp, s.until == queue.Drained && q.unfinished.Len() == 0:
			return nil, io.EOF
		}
		q.wait(ctx, nextExpiry)
	}
	return nil, ctx.Err()
}

// after returns the entry to hand out after last, which is nil at the start of a Fetch.
func (s *Source) after(last *entry) *entry {
	if s.until == queue.CaughtUp {
		for len(s.earlier) > 0 {
			e := s.earlier[0]
			s.earlier = s.earlier[1:]
			if e.inReady != nil || e.inQueue != nil && e.holder == nil && e.group.held > 0 && e.group.holder == s {
				return e
			}
		}
		return nil
	}
	if last != nil && last.group != nil && last.inGroup.Next() != nil {
		return last.inGroup.Next().Value.(*entry)
	}
	if first := s.queue.ready.Front(); first != nil {
		return first.Value.(*entry)
	}
	return nil
}

func (s *Source) take(e *entry, now time.Time) *queue.Message {
	if e.inReady != nil {
		s.queue.ready.Remove(e.inReady)
	}
	e.inReady, e.holder, e.inHeld, e.deadline = nil, s, s.held.PushBack(e), now.Add(s.lease)
	if e.group != nil {
		e.group.held, e.group.holder = e.group.held+1, s
	}
	e.message.Receives++
	m := clone(&e.message)
	m.Receipt = receipt{e, m.Receives}
	if s.lease > 0 {
		m.Lease = queue.NewLease(e.deadline)
	}
	return m
}

// each calls do under the lock for each message, saying whether the source still holds it.
func (s *Source) each(messages []*queue.Message, do func(m *queue.Message, e *entry, held bool) error) error {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	defer s.queue.wake()
	s.queue.expire(time.Now())
	outcomes := make(queue.Errors, len(messages))
	for i, m := range messages {
		if r, ok := m.Receipt.(receipt); ok {
			outcomes[i] = do(m, r.entry, r.entry.holder == s && r.entry.message.Receives == r.receives)
		} else {
			outcomes[i] = errors.New("memqueue: the message did not come from a memory queue")
		}
	}
	return outcomes.Err()
}

// Extend implements queue.Source.
func (s *Source) Extend(_ context.Context, messages []*queue.Message) error {
	if s.lease == 0 {
		return nil
	}
	return s.each(messages, func(m *queue.Message, e *entry, held bool) error {
		if !held {
			return ErrLeaseLost
		}
		e.deadline = time.Now().Add(s.lease)
		s.held.MoveToBack(e.inHeld)
		m.Lease.Renew(e.deadline)
		return nil
	})
}

// Ack implements queue.Source. It fails once the lease has ended, unless the message is finished anyway.
func (s *Source) Ack(_ context.Context, messages []*queue.Message) error {
	return s.each(messages, func(_ *queue.Message, e *entry, held bool) error {
		if held {
			s.queue.free(e, true)
		} else if e.inQueue != nil {
			return ErrLeaseLost
		}
		return nil
	})
}

// Release implements queue.Source. The messages can be fetched again at once.
func (s *Source) Release(_ context.Context, messages []*queue.Message) error {
	return s.each(messages, func(_ *queue.Message, e *entry, held bool) error {
		if held {
			s.queue.free(e, false)
		}
		return nil
	})
}

// Backlog implements queue.Measurer, exactly.
func (s *Source) Backlog(context.Context) (int64, error) { return int64(s.queue.Len()), nil }

// Close implements queue.Source.
func (s *Source) Close(context.Context) error {
	q := s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for s.held.Len() > 0 {
		q.free(s.held.Front().Value.(*entry), false)
	}
	q.sources = slices.DeleteFunc(q.sources, func(other *Source) bool { return other == s })
	q.wake()
	return nil
}
