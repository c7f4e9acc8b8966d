// Package session makes a bucket's store calls. It keeps what they show: how the store's clock
// stands to the local one, how far away the store is, and whether it is up.
//
// Only the store's own timeout decides its health. No caller's deadline reaches this package.
package session

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// checkEvery is how often a store that is down is tried, while a fallback stands in for it.
const checkEvery = 200 * time.Millisecond

var errNotApplied = errors.New("the store returned without applying the batch")

// Config says how to reach a store.
type Config struct {
	// Update runs a batch, and returns soon after ctx ends.
	Update func(ctx context.Context, batch *engine.Batch) error
	// InProcess says that Update neither waits nor fails.
	InProcess bool
	// Key is read to see whether the store is back.
	Key string
	// Now returns the local time.
	Now func() time.Duration
	Log *zap.Logger
}

// Session is safe for concurrent use.
type Session struct {
	config Config

	offset    atomic.Int64 // local time less the store's
	roundTrip atomic.Int64
	lateness  atomic.Int64
	sharded   atomic.Bool
	pipelined atomic.Bool

	mu      sync.Mutex
	failure error           // of the last call, if the store was down
	busy    bool            // the last call found it busy
	sentAt  []time.Duration // of the calls in flight

	checkAt  atomic.Int64
	checking atomic.Bool
	isBack   atomic.Bool
}

// New returns a Session. It does not reach the store.
func New(config Config) *Session { return &Session{config: config} }

// Run runs a batch on the store. If that is down and there is a fallback, the fallback runs it,
// and Run returns true along with the store's error.
func (s *Session) Run(batch *engine.Batch, timeout time.Duration, fallback func(*engine.Batch)) (fellBack bool, err error) {
	sent := s.config.Now()
	s.mu.Lock()
	s.sentAt, err = append(s.sentAt, sent), s.failure
	s.mu.Unlock()
	switch {
	case fallback == nil || s.config.InProcess:
		err = s.call(batch, timeout, nil)
	case err == nil || s.isBack.Swap(false):
		err = s.callOrAbandon(batch, timeout)
	}
	fellBack = isDown(err) && fallback != nil
	if fellBack {
		s.check(sent, timeout)
		fallback(batch)
	}
	s.noteHealth(sent, batch.Traits, err)
	if err == nil {
		s.sharded.Store(batch.Sharded)
	}
	if err == nil || fellBack {
		s.noteTimes(sent, s.config.Now(), time.Duration(batch.Now)*time.Microsecond)
	}
	return fellBack, err
}

// call runs a batch. The store notes its refusals in refused, which may be nil.
func (s *Session) call(batch *engine.Batch, timeout time.Duration, refused *refusal) error {
	ctx := context.Background()
	if !s.config.InProcess {
		if refused == nil {
			refused = new(refusal)
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithValue(ctx, refusalKey{}, refused), timeout)
		defer cancel()
	}
	err := s.config.Update(ctx, batch)
	if err != nil && ctx.Err() != nil {
		return refused.explain(err)
	}
	if err != nil {
		return err
	}
	if len(batch.Results) != len(batch.Ops) {
		return errNotApplied
	}
	return nil
}

// callOrAbandon returns on time even if the store's client ignores deadlines.
func (s *Session) callOrAbandon(batch *engine.Batch, timeout time.Duration) error {
	attempt, done, refused := *batch, make(chan error, 1), new(refusal)
	go func() { done <- s.call(&attempt, timeout, refused) }()
	select {
	case err := <-done:
		if err == nil {
			*batch = attempt
		}
		return err
	case <-time.After(timeout):
		batch.Results = nil // the attempt may yet write to them
		return refused.explain(context.DeadlineExceeded)
	}
}

// check tries a store that is down on the side, so that no caller waits for it.
func (s *Session) check(now, timeout time.Duration) {
	if int64(now) < s.checkAt.Load() || !s.checking.CompareAndSwap(false, true) {
		return
	}
	s.checkAt.Store(int64(now + checkEvery))
	go func() {
		defer s.checking.Store(false)
		read := &engine.Batch{Names: []string{s.config.Key}, Ops: []engine.Op{{Verb: engine.Read, Keys: []int{0}}}}
		s.isBack.Store(!isDown(s.call(read, timeout, nil)))
	}()
}

func (s *Session) noteHealth(sent time.Duration, traits engine.Traits, err error) {
	failure, busy := err, errors.Is(err, ErrBusy)
	if busy {
		failure = nil
	}
	s.mu.Lock()
	was, wasBusy, i := s.failure, s.busy, slices.Index(s.sentAt, sent)
	s.failure, s.busy, s.sentAt = failure, busy, slices.Delete(s.sentAt, i, i+1)
	s.mu.Unlock()
	s.pipelined.Store(err == nil && traits.Pipelined)
	switch {
	case busy && !wasBusy:
		s.config.Log.Warn("the store is too busy: nothing is granted until it has room", zap.Error(err))
	case failure != nil && was == nil:
		s.config.Log.Warn("the store is unavailable", zap.Error(err))
	case err == nil && (was != nil || wasBusy):
		s.config.Log.Info("the store is back")
	}
}

// noteTimes learns from a call in which the store read its clock as then. The quickest reply so
// far tells best when that was, and a reply that was held up does not move the estimate.
func (s *Session) noteTimes(sent, answered, then time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	offset, usual := answered-then, time.Duration(s.roundTrip.Load())
	if usual > 0 {
		offset = min(offset, max(sent-then, time.Duration(s.offset.Load())))
	} else {
		usual = answered - sent
	}
	s.offset.Store(int64(offset))
	s.lateness.Store(int64(max(answered-then-offset, time.Duration(s.lateness.Load())*3/4)))
	s.roundTrip.Store(int64(usual + (answered-sent-usual)/8 + 1))
}

// Moment returns the local time, and how the store stands.
func (s *Session) Moment() timing.Moment {
	return timing.Moment{
		Now: s.config.Now(), Offset: time.Duration(s.offset.Load()),
		RoundTrip: time.Duration(s.roundTrip.Load()), Lateness: time.Duration(s.lateness.Load()),
	}
}

// Sharded reports whether the last call found the store to be a cluster.
func (s *Session) Sharded() bool { return s.sharded.Load() }

// Pipelined reports whether the last call succeeded, on a store that gains from several calls in flight.
func (s *Session) Pipelined() bool { return s.pipelined.Load() }

// Health returns how long the oldest call in flight has taken, or 0, and the error of the last one if the store was down.
func (s *Session) Health(now time.Duration) (unanswered time.Duration, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.sentAt) > 0 {
		unanswered = now - s.sentAt[0]
	}
	return unanswered, s.failure
}
