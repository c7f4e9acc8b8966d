package consumer

import (
	"context"
	"errors"
	"maps"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/consumer/internal/backlog"
	"github.com/paceline-go/paceline/queue"
)

// rereadPause follows a reading that failed.
const rereadPause = 500 * time.Millisecond

// rereading is the shelf of a source that can read again. It keeps only where each tenant's events are.
type rereading struct {
	run    *run
	source queue.Rereader
	shelfState

	partitions map[*queue.Partition]*partition
	changed    map[*partition]bool // those whose note the source has yet to get
	left       []*queue.Message    // set aside, which the source has yet to hear
	level      int
	reserved   map[backlog.Tenant]int // for the passes under way
	passes     uint64
	due        bool // it is time to see whose events to read again
	freed      int  // weight that has finished since it last was
	failures   streak
}

// partition is the shelf's part of one queue.Partition.
type partition struct {
	*queue.Partition
	book            *backlog.Book
	covered         []*queue.Message // by the next note
	reading, warned bool
	notBefore       time.Time
	// lastAside stands in for the arrival of events whose source does not know it.
	lastAside time.Time
}

func newRereading(r *run, source queue.Rereader) *rereading {
	return &rereading{
		run: r, source: source, shelfState: shelfState{aside: map[backlog.Tenant]int64{}, readOn: true},
		partitions: map[*queue.Partition]*partition{}, changed: map[*partition]bool{}, reserved: map[backlog.Tenant]int{},
		failures: streak{what: "reading events again"},
	}
}

func (s *rereading) state() shelfState { return s.shelfState }

// add takes in a partition, with the book of its stored note or a new one.
func (s *rereading) add(source *queue.Partition, book *backlog.Book) *partition {
	p := &partition{Partition: source, book: book}
	s.partitions[source], s.due = p, true
	return p
}

func (s *rereading) admit(e *event) bool {
	v := &e.Value
	if v.tenant == backlog.None && v.unreadable == nil {
		return true
	}
	p := s.partitions[v.message.Place.Partition]
	if p == nil {
		if _, revoked := v.message.Place.Partition.Lease.Left(s.run.now); revoked {
			return true // its book is gone, and a new one would replace the note
		}
		p = s.add(v.message.Place.Partition, backlog.NewBook())
	}
	if v.tenant == backlog.None {
		if s.run.TenantRule == "" {
			p.book.Stray(v.message.Place.Position)
		}
		return true
	}
	entry, hold := p.book.Enter(v.tenant, v.message.Place)
	v.partition, v.entry = p, entry
	if p.book.Noted(v.tenant) {
		p.covered, s.changed[p] = append(p.covered, v.message), true
	}
	if !hold {
		s.shelve(e)
	}
	return hold
}

func (s *rereading) shelve(e *event) {
	s.left = append(s.left, e.Value.message)
	s.aside[e.Value.tenant]++
	e.Value.partition.lastAside = s.run.now
}

func (s *rereading) accepts(e *event) bool {
	t := e.Value.tenant
	return e.Value.partition != nil && (s.aside[t] > 0 || len(s.aside) < s.run.held.shares.MostAside())
}

func (s *rereading) put(events []*event) {
	for _, e := range events {
		v := &e.Value
		p := v.partition
		if p == nil {
			s.run.post(releasing, e)
			continue
		}
		if !p.book.Noted(v.tenant) {
			// The note stands for all of a tenant's events, or those in memory would leave a gap each in the source's progress.
			for _, held := range s.run.held.events {
				if h := &held.Value; h.partition == p && h.tenant == v.tenant && h.stage != releasing {
					p.covered = append(p.covered, h.message)
				}
			}
		}
		p.book.PutAside(v.entry)
		s.run.held.remove(e)
		s.shelve(e)
		s.changed[p], s.due, v.stage = true, true, shelved
	}
}

func (s *rereading) endangered(*event) bool { return false }

func (s *rereading) reclaim(e *event) bool {
	v := &e.Value
	switch {
	case v.entry.Tenant == backlog.None: // it is in no book, or has finished and only its acknowledgement failed
		return false
	case v.partition.book.Noted(v.tenant):
		s.put([]*event{e})
		return true
	}
	v.partition.book.Remove(v.entry)
	return false
}

func (s *rereading) finished(e *event) {
	v := &e.Value
	p := v.partition
	if p == nil {
		return
	}
	if p.book.Noted(v.tenant) {
		shares := s.run.held.shares
		s.changed[p], s.freed = true, s.freed+shares.Weight(v.size)
		s.due = s.due || s.freed >= s.level/8 || shares.Held(v.tenant) == 0
	}
	p.book.Remove(v.entry)
	v.entry = backlog.Entry{}
}

func (s *rereading) work(tick bool) {
	if s.due || tick {
		s.due, s.freed = false, 0
		s.survey()
		for s.startPass() {
		}
	}
	// A note goes with the events that leave, and ahead of each acknowledgement.
	if len(s.left) == 0 && !tick && !s.run.outboxes.of[acknowledging].Ready(s.run.enoughToWrite(), s.run.now) && s.run.held.count() > 0 {
		return
	}
	for p := range s.changed {
		note, shortened := p.book.Note(s.run.TenantRule, p.MaxNote)
		if shortened && !p.warned {
			p.warned = true
			s.run.Logger.Warn("the source has no room to store all that has finished of the backlogs, so a restart or a rebalance may repeat some of it")
		}
		s.source.Annotate(p.Partition, note, p.covered)
		p.covered = nil
	}
	clear(s.changed)
	if len(s.left) > 0 {
		s.source.SetAside(s.left)
		s.left = nil
	}
}

// survey counts what is aside in the partitions that are still ours, and the memory that is owed to it.
func (s *rereading) survey() {
	maps.DeleteFunc(s.partitions, func(p *queue.Partition, _ *partition) bool {
		_, revoked := p.Lease.Left(s.run.now)
		return revoked
	})
	clear(s.aside)
	for _, p := range s.partitions {
		for t, count := range p.book.Aside() {
			s.aside[t] += count
		}
	}
	s.owed = 0
	if shares := s.run.held.shares; len(s.aside) > 0 {
		s.level = shares.Level(s.aside)
		for t := range s.aside {
			s.owed += max(0, s.level-shares.Held(t))
		}
	}
}

func (s *rereading) room(t backlog.Tenant) int {
	return s.level - s.run.held.shares.Held(t) - s.reserved[t]
}

// startPass reads again for the tenant that has had room for longest, if there is one.
func (s *rereading) startPass() bool {
	r := s.run
	if len(s.aside) == 0 || r.stopping || r.outboxes.blocking(r.ReadAheadBytes, r.now) != nil {
		return false
	}
	shares := r.held.shares
	free := min((r.ReadAhead-r.held.count()-r.fetcher.count)*shares.Weight(0), r.ReadAheadBytes-r.held.bytes) - s.coming
	if r.held.count() == 0 && !s.busy {
		free = max(free, 1) // a Fetch that waits may have all of a tiny memory
	}
	var next *partition
	var lead backlog.Tenant
	var oldest uint64
	for _, p := range s.partitions {
		if p.reading || r.now.Before(p.notBefore) {
			continue
		}
		t, served := p.book.Neediest(func(t backlog.Tenant) bool {
			room := min(s.room(t), free)
			return room > 0 && (room >= s.level/8 || shares.Held(t)+s.reserved[t] == 0)
		})
		if t != backlog.None && (next == nil || served < oldest) {
			next, lead, oldest = p, t, served
		}
	}
	if next == nil {
		return false
	}
	s.passes++
	pass := next.book.Plan(s.passes, lead, free, s.room)
	s.reserve(next, pass, +1)
	r.workers.start(func() {
		events, reached, err := readPass(r.fetcher.ctx, &r.Config, s.source, next.Partition, pass, shares.Weight)
		r.do(func() { s.passed(next, pass, events, reached, err) })
	})
	return true
}

func (s *rereading) reserve(p *partition, pass *backlog.Pass, sign int) {
	for t, room := range pass.Rooms {
		if s.reserved[t] += sign * room; s.reserved[t] == 0 {
			delete(s.reserved, t)
		}
	}
	shares := s.run.held.shares
	s.coming += sign * shares.Events(pass.Room) * shares.Weight(0)
	p.reading, s.busy = sign > 0, s.coming > 0
}

// passed takes in the events of a pass.
func (s *rereading) passed(p *partition, pass *backlog.Pass, events []*event, reached int64, err error) {
	r := s.run
	s.reserve(p, pass, -1)
	s.due = true
	if err != nil {
		p.notBefore = r.now.Add(rereadPause)
		switch _, revoked := p.Lease.Left(r.now); {
		case r.stopping || revoked:
		case errors.Is(err, queue.ErrFatal):
			r.stop(err)
		default:
			r.failed(&s.failures, err)
		}
		return
	}
	s.failures.succeed(r.now, r.Logger)
	entries, missing := p.book.Settle(pass, reached)
	s.changed[p] = true
	for i, e := range events {
		v := &e.Value
		if entries[i].Tenant == backlog.None {
			s.left = append(s.left, v.message)
			continue
		}
		if v.tenant == backlog.None {
			p.book.Stray(entries[i].Position)
		}
		v.partition, v.entry, v.tenant = p, entries[i], entries[i].Tenant
		if v.born.IsZero() {
			v.born = p.lastAside
		}
		r.hold(e)
	}
	if missing > 0 {
		r.Logger.Warn("events that were set aside are gone: the broker has compacted or deleted them, or Route has changed their tenant", zap.Int64("events", missing))
	}
}

// readPass makes a pass. It runs outside the lock.
func readPass(ctx context.Context, c *Config, source queue.Rereader, p *queue.Partition, pass *backlog.Pass, weight func(int) int) (events []*event, reached int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	_, reached, err = source.Reread(ctx, p, pass.From, pass.To, func(m *queue.Message) queue.Choice {
		e := newEvent(c, m)
		t := e.Value.tenant
		if t == backlog.None && e.Value.unreadable != nil && c.TenantRule == "" {
			t = pass.Suspect(m.Place.Position)
		}
		choice := pass.Offer(t, m.Place.Position, weight(e.Value.size))
		if choice == queue.Keep {
			events = append(events, e)
		}
		return choice
	})
	return events, reached, err
}
