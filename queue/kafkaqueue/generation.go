package kafkaqueue

import (
	"context"
	"slices"
	"sync"

	"github.com/paceline-go/paceline/queue"
)

// generation is the partitions of one assignment: what has been read from them, lent out and finished.
// Its messages share one lease. It is safe for concurrent use, and does no I/O.
type generation struct {
	assignment
	topic string
	lease *queue.Lease
	// life ends when the lease is revoked, or the source is closed.
	life context.Context
	stop context.CancelFunc
	// changed is signalled when there may be something new to take, and settled when it has ended and nothing is held.
	changed, settled signal

	mu         sync.Mutex
	partitions []*partition
	turn       int // the partition that the next take starts at
	held       int
	ending     bool
	annotated  bool
}

// partition is one assigned partition.
type partition struct {
	id     int32
	until  int64            // the offset at which reading stops
	public *queue.Partition // nil unless the source rereads

	progress
	resuming  bool // it is not read until the consumer has seen its note
	committed commit
	buffer    []*queue.Message
	buffered  int    // bytes
	next      int64  // the offset after the buffer
	roomFreed signal // of its reader
	unplaced  bool   // the group had no place in it when it was assigned
	// The ends of the last passed ranges that were skipped on the way into the buffer, and out of it.
	skippedIn, skippedOut int64
}

// rewind makes reading begin at the first open offset.
func (p *partition) rewind() {
	p.next = p.passed.Next(0)
	p.skippedIn = p.next
}

// receipt is the offsets that a message stands for: its own, and those before it that hold no event.
type receipt struct {
	generation *generation
	partition  *partition
	from, to   int64
}

// signal wakes one goroutine, now or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// snapshot returns a copy of the progress and the last commit of a partition, which are zero unless it is one of its own.
func (g *generation) snapshot(id int32) (p partition, own bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.IndexFunc(g.partitions, func(p *partition) bool { return p.id == id })
	if i < 0 {
		return p, false
	}
	p.progress, p.committed = g.partitions[i].progress, g.partitions[i].committed
	p.passed = slices.Clone(p.passed)
	return p, true
}

// wanted returns those of some partitions that have room in their buffers, with where to read each, and whether any
// has none. Such a one signals roomFreed when it has.
func (g *generation) wanted(partitions []*partition, roomFreed signal) (wanted []*partition, positions []position, someFull bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range partitions {
		p.roomFreed = roomFreed
		switch {
		case p.next >= p.until:
		case p.buffered >= partitionBytes || p.resuming:
			someFull = true
		default:
			wanted, positions = append(wanted, p), append(positions, position{p.id, p.next})
		}
	}
	return wanted, positions, someFull
}

// fill adds what was read from an offset to a partition's buffer, unless that has been read already.
func (g *generation) fill(p *partition, from int64, records []record, next int64) {
	messages, receipts := make([]*queue.Message, len(records)), make([]receipt, len(records))
	for i, r := range records {
		if r.Offset < p.until && !isBookmark(r) {
			messages[i] = message(g.topic, p.id, r)
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if p.next != from {
		return
	}
	for i, m := range messages {
		switch offset := records[i].Offset; {
		case m == nil:
		case p.passed.Has(offset):
			p.skippedIn = p.passed.Next(offset)
		default:
			receipts[i] = receipt{g, p, p.next, offset + 1}
			m.Lease, m.Receipt = g.lease, &receipts[i]
			if p.public != nil {
				m.Place = queue.Place{Partition: p.public, Position: offset, Since: p.skippedIn}
			}
			p.buffer, p.buffered, p.next = append(p.buffer, m), p.buffered+weight(m), offset+1
		}
	}
	next = min(next, p.until)
	p.passed.Add(p.next, next)
	p.next = p.passed.Next(next) // a backlog that was set aside is not read through
	if p.next > next {
		p.skippedIn = p.next
	}
	g.changed.send()
}

// weight is about the bytes that a message took in its reply.
func weight(m *queue.Message) int { return m.Size() + 16 }

// take hands out buffered messages, from each partition in turn. done says that there will be no more.
func (g *generation) take(count, bytes int) (messages []*queue.Message, done bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ending {
		return nil, false
	}
	for dry := 0; dry < len(g.partitions) && len(messages) < count && bytes > 0; {
		g.turn++
		p := g.partitions[g.turn%len(g.partitions)]
		if len(p.buffer) == 0 {
			dry++
			continue
		}
		m, wasFull := p.buffer[0], p.buffered >= partitionBytes
		p.buffer[0], p.buffer, p.buffered = nil, p.buffer[1:], p.buffered-weight(m)
		if wasFull && p.buffered < partitionBytes {
			p.roomFreed.send()
		}
		dry = 0
		if r := receiptOf(m); p.passed.Has(r.to - 1) { // it was reread while it waited here
			p.passed.Add(r.from, r.to)
			p.skippedOut = r.to
			continue
		}
		m.Place.Since = max(m.Place.Since, p.skippedOut)
		messages, bytes = append(messages, m), bytes-m.Size()
	}
	g.held += len(messages)
	return messages, len(messages) == 0 && !slices.ContainsFunc(g.partitions, func(p *partition) bool { return p.next < p.until })
}

// finish marks messages as finished. They are held until letGo.
func (g *generation) finish(messages []*queue.Message) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, m := range messages {
		r := receiptOf(m)
		r.partition.passed.Add(r.from, r.to)
	}
}

func receiptOf(m *queue.Message) *receipt { return m.Receipt.(*receipt) }

func (g *generation) letGo(count int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held -= count
	if g.ending && g.held == 0 {
		g.settled.send()
	}
}

// end asks for the messages back. Unless they are lost, calls that have started may finish. It reports whether that is news.
func (g *generation) end(lost bool) (news bool) {
	g.lease.Revoke()
	if lost {
		g.lease.Lose()
	}
	g.mu.Lock()
	news, g.ending = lost || !g.ending, true
	g.mu.Unlock()
	g.stop()
	g.letGo(0)
	return news
}

// state reports whether it has ended, and whether any message is held.
func (g *generation) state() (ending, holds bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.ending, g.held > 0
}

// uncommitted returns the commits that would differ from the last ones, and whether a note is too large for its commit.
func (g *generation) uncommitted(withMetadata bool) (changed map[*partition]commit, noteTooLarge bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	changed = map[*partition]commit{}
	for _, p := range g.partitions {
		c, tooLarge := p.commit(withMetadata)
		if c != p.committed {
			changed[p] = c
		}
		noteTooLarge = noteTooLarge || tooLarge
	}
	return changed, noteTooLarge
}

func (g *generation) noteCommitted(commits map[*partition]commit) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for p, c := range commits {
		p.committed = c
	}
}
