package throttle

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle/internal/engine"
)

// MemoryStore is a Store for one process. It forgets idle keys as it is used, so it needs no
// goroutine and no Close. By default it follows the Config.Clock of the bucket that calls it.
type MemoryStore struct {
	clock   clockwork.Clock
	started time.Time
	epoch   int64 // started, in Unix nanoseconds

	mu      sync.Mutex
	entries map[string]*entry
	hand    *entry // entries form a ring, which eviction walks
	recent  *entry
	calls   int
	unswept int // entries added since the last eviction
	runs    [1]engine.Run
	machine engine.Machine
	scopes  []*engine.State
}

type entry struct {
	engine.State
	key  string
	next *entry
}

// NewMemoryStore returns an empty MemoryStore.
func NewMemoryStore(options ...MemoryOption) *MemoryStore {
	now := time.Now()
	s := &MemoryStore{started: now, epoch: now.UnixNano(), entries: map[string]*entry{}}
	for _, option := range options {
		option(s)
	}
	return s
}

// MemoryOption changes a default of NewMemoryStore.
type MemoryOption func(*MemoryStore)

// WithClock gives a MemoryStore a clock of its own. Nil keeps the default.
func WithClock(clock clockwork.Clock) MemoryOption { return func(s *MemoryStore) { s.clock = clock } }

// Len returns the number of keys held.
func (s *MemoryStore) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.entries)
}

// Update implements Store.
func (s *MemoryStore) Update(_ context.Context, batch Batch) error {
	b, ok := batch.(*engine.Batch)
	if !ok {
		return errors.New("throttle: the memory store needs the Batch that a Bucket made")
	}
	s.run(b, nil)
	return nil
}

// now reads the store's clock, else the one given, else the monotonic clock.
func (s *MemoryStore) now(clock clockwork.Clock) float64 {
	if s.clock != nil {
		clock = s.clock
	}
	if clock != nil {
		return float64(clock.Now().UnixMicro())
	}
	return float64((s.epoch + int64(time.Since(s.started))) / 1e3)
}

func (s *MemoryStore) run(b *engine.Batch, clock clockwork.Clock) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now(clock)
	s.machine.Run(b, now, s.load(now, b.Names))
}

// take applies one op without a batch. It returns the store's time and the start of what was booked.
func (s *MemoryStore) take(clock clockwork.Clock, keys []string, op *engine.Op, res *engine.Result) (now, start float64) {
	s.mu.Lock()
	now = s.now(clock)
	res.Runs = s.runs[:0]
	s.machine.Apply(now, 0, op, s.load(now, keys), res)
	start, res.Runs = s.runs[0].At, nil
	s.mu.Unlock()
	return now, start
}

func (s *MemoryStore) load(now float64, keys []string) []*engine.State {
	// Looking at more entries than can be added keeps the ring within a small multiple of the live keys.
	if s.calls++; s.unswept > 0 || s.calls%16 == 0 {
		s.evict(now, 3*s.unswept+4)
		s.unswept = 0
	}
	s.scopes = s.scopes[:0]
	for i, key := range keys {
		e := s.recent
		if e == nil || e.key != key {
			if e = s.entries[key]; e == nil {
				e = s.insert(key)
			}
			if i == 0 {
				s.recent = e
			}
		}
		s.scopes = append(s.scopes, &e.State)
	}
	return s.scopes
}

// insert puts a new entry just behind the hand, where eviction comes last.
func (s *MemoryStore) insert(key string) *entry {
	e := &entry{key: key}
	if e.next = e; s.hand != nil {
		e.next, s.hand.next = s.hand.next, e
	}
	s.entries[key], s.hand = e, e
	s.unswept++
	return e
}

func (s *MemoryStore) evict(now float64, looks int) {
	for ; looks > 0 && len(s.entries) > 1; looks-- {
		if e := s.hand.next; e.Expires() <= now && e != s.recent {
			s.hand.next = e.next
			delete(s.entries, e.key)
		} else {
			s.hand = e
		}
	}
}
