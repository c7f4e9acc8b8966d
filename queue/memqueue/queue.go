// Package memqueue is a queue in memory, for tests, demos and simulations.
//
// It behaves like a broker: any number of sources compete for its messages,
// under leases if asked. It starts no goroutine and works in testing/synctest.
package memqueue

import (
	"bytes"
	"container/list"
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/tokens"
)

// Config describes a queue. The zero value is a queue with no leases and no order.
type Config struct {
	// Lease is how long a fetched message stays hidden unless it is extended.
	// Default: until it is released or its source is closed.
	Lease time.Duration
	// Ordered keeps the order of messages with one key, as SQS FIFO does: a key
	// yields no more while any of its messages is held.
	Ordered bool
	// MaxFetch is the most messages that one Fetch returns. Default: no limit.
	MaxFetch int
	// IDs stamps the messages. Default: random.
	IDs tokens.Generator
}

// Queue holds messages until they are acknowledged. It is a queue.Sink, and is safe for concurrent use.
type Queue struct {
	config Config
	id     string

	mu         sync.Mutex
	sent       int
	unfinished list.List // of *entry, oldest first
	ready      list.List // of *entry: those free to fetch, or the first of each free group
	delayed    []*entry  // by deadline
	groups     map[string]*group
	sources    []*Source
	changed    chan struct{} // made by the first Fetch to wait
	dead       *Queue
}

// entry is a stored message. Its elements are its places in the lists, or nil.
type entry struct {
	message  queue.Message
	group    *group
	holder   *Source
	deadline time.Time // of its lease, or of its delay

	inQueue, inReady, inGroup, inHeld *list.Element
}

// group is the unfinished messages of one key.
type group struct {
	entries list.List
	held    int
	holder  *Source
}

// New returns an empty queue.
func New(config Config) *Queue {
	config.Lease, config.MaxFetch = max(config.Lease, 0), max(config.MaxFetch, 0)
	return &Queue{config: config, id: tokens.Random{}.Generate("queue"), groups: map[string]*group{}}
}

// Send adds copies of the messages.
func (q *Queue) Send(ctx context.Context, messages ...*queue.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	for _, m := range messages {
		e := q.store(m, now)
		if q.config.Ordered && len(m.Key) > 0 {
			q.join(e, string(m.Key))
		}
		if e.group == nil || e.group.entries.Len() == 1 {
			e.inReady = q.ready.PushBack(e)
		}
	}
	q.wake()
	return nil
}

// store adds a copy of m to the unfinished messages. It cannot be fetched yet.
func (q *Queue) store(m *queue.Message, now time.Time) *entry {
	q.sent++
	e := &entry{message: *clone(queue.Stamp(m, q.config.IDs))}
	e.message.ID, e.message.Time = "memory:"+strconv.Itoa(q.sent), now
	e.message.Identity = q.id + "/" + e.message.ID
	if m.Trail != nil && !m.Trail.Arrived.IsZero() {
		e.message.Time = m.Trail.Arrived
	}
	e.inQueue = q.unfinished.PushBack(e)
	return e
}

// Close does nothing: a queue outlives the consumers that use it.
func (q *Queue) Close() error { return nil }

// DeadLetters returns the queue that this one's sources name for dead letters.
func (q *Queue) DeadLetters() *Queue {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.dead == nil {
		q.dead = New(Config{IDs: q.config.IDs})
	}
	return q.dead
}

// Len counts the unfinished messages, those held or delayed included.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.unfinished.Len()
}

// Unfinished returns copies of the unfinished messages, oldest first.
func (q *Queue) Unfinished() []*queue.Message {
	q.mu.Lock()
	defer q.mu.Unlock()
	var messages []*queue.Message
	for at := q.unfinished.Front(); at != nil; at = at.Next() {
		messages = append(messages, clone(&at.Value.(*entry).message))
	}
	return messages
}

func (q *Queue) join(e *entry, key string) {
	if q.groups[key] == nil {
		q.groups[key] = &group{}
	}
	e.message.OrderKey, e.group = key, q.groups[key]
	e.inGroup = e.group.entries.PushBack(e)
}

// free takes an entry from its holder, and either finishes it or offers it again.
func (q *Queue) free(e *entry, finished bool) {
	e.holder.held.Remove(e.inHeld)
	e.holder, e.inHeld = nil, nil
	if finished {
		q.unfinished.Remove(e.inQueue)
		e.inQueue = nil
	}
	g := e.group
	if g == nil {
		if !finished {
			e.inReady = q.ready.PushBack(e)
		}
		return
	}
	if finished {
		g.entries.Remove(e.inGroup)
	}
	if g.held--; g.entries.Len() == 0 {
		delete(q.groups, e.message.OrderKey)
	} else if g.held == 0 {
		first := g.entries.Front().Value.(*entry)
		first.inReady = q.ready.PushBack(first)
	}
}

// expire frees the entries whose leases or delays have ended, and returns when the next one will, or zero.
func (q *Queue) expire(now time.Time) time.Time {
	next := q.offerDue(now)
	if q.config.Lease == 0 {
		return next
	}
	for _, s := range q.sources {
		for s.held.Len() > 0 {
			e := s.held.Front().Value.(*entry)
			if e.deadline.After(now) {
				if next.IsZero() || e.deadline.Before(next) {
					next = e.deadline
				}
				break
			}
			q.free(e, false)
			q.wake()
		}
	}
	return next
}

func (q *Queue) wake() {
	if q.changed != nil {
		close(q.changed)
		q.changed = nil
	}
}

// wait gives up the lock until the queue changes, ctx ends or the time comes, if it is not zero.
func (q *Queue) wait(ctx context.Context, until time.Time) {
	if q.changed == nil {
		q.changed = make(chan struct{})
	}
	changed := q.changed
	q.mu.Unlock()
	defer q.mu.Lock()
	var due <-chan time.Time
	if !until.IsZero() {
		due = time.After(time.Until(until))
	}
	select {
	case <-changed:
	case <-due:
	case <-ctx.Done():
	}
}

func clone(m *queue.Message) *queue.Message {
	c := *m
	c.Body, c.Key, c.Attributes = bytes.Clone(m.Body), bytes.Clone(m.Key), slices.Clone(m.Attributes)
	for i, a := range c.Attributes {
		c.Attributes[i].Value = bytes.Clone(a.Value)
	}
	if m.Trail != nil {
		c.Trail = new(*m.Trail)
	}
	return &c
}
