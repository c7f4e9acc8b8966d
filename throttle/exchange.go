package throttle

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/throttle/internal/engine"
)

// outage is what the pump knows about a store that is down.
type outage struct {
	cause    error // nil while the store is up
	checkAt  time.Duration
	checking atomic.Bool
	over     atomic.Bool
	local    *MemoryStore
}

// exchange runs a batch on the store. It is called by the pump with Bucket.mu held, and lets go of
// that meanwhile. If the fallback ran the batch it returns true, along with the store's error.
func (b *Bucket) exchange(t *engine.Batch, giveUp time.Duration) (local bool, err error) {
	r, sent := b.rules.Load(), b.now()
	t.Holder, t.Spread, b.flying = b.holder, r.spread, sent
	b.mu.Unlock()
	if r.WhenDown.chosen && b.memory == nil {
		local, err = b.callOrFallBack(r, t, sent, min(r.StoreTimeout, (giveUp-sent)/2))
	} else {
		err = b.call(t, min(r.StoreTimeout, giveUp-sent))
		b.noteHealth(err)
	}
	answered := b.now()
	b.mu.Lock()
	b.flying, b.failure = forever, err
	if err == nil || local {
		// The store read its clock between sent and answered. The quickest reply so far tells best
		// when, and a reply that was held up does not move it.
		then := duration(t.Now)
		if b.offset = min(answered-then, max(sent-then, b.offset)); b.trip == 0 {
			b.offset = answered - then
		}
		b.late = max(answered-then-b.offset, b.late*3/4)
		b.trip += (answered-sent-b.trip)/8 + 1
	}
	if err != nil {
		err = b.storeDown(err)
	}
	return local, err
}

// local converts the store's time to the bucket's.
func (b *Bucket) local(at float64) time.Duration { return duration(at) + b.offset }

func (b *Bucket) call(t *engine.Batch, timeout time.Duration) error {
	if b.memory != nil {
		b.memory.run(t, b.fakeClock)
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := b.store.Update(ctx, t); err != nil {
		return err
	}
	if len(t.Results) != len(t.Ops) {
		return errNotApplied
	}
	return nil
}

func (b *Bucket) noteHealth(err error) {
	switch was := b.outage.cause; {
	case err != nil && was == nil:
		b.log.Warn("the store is unavailable", zap.Error(err))
	case err == nil && was != nil:
		b.log.Info("the store is back")
	}
	b.outage.cause = err
}

// callOrFallBack keeps callers away from a store that is down, which is checked on the side.
func (b *Bucket) callOrFallBack(r *ruleset, t *engine.Batch, now, timeout time.Duration) (bool, error) {
	o := &b.outage
	if o.cause == nil || o.over.Swap(false) {
		attempt, done := *t, make(chan error, 1)
		go func() { done <- b.call(&attempt, timeout) }()
		timer := time.NewTimer(timeout)
		defer timer.Stop()
		select {
		case err := <-done:
			if b.noteHealth(err); err == nil {
				*t = attempt
				return false, nil
			}
		case <-timer.C:
			b.noteHealth(context.DeadlineExceeded)
		}
	}
	if now >= o.checkAt && o.checking.CompareAndSwap(false, true) {
		o.checkAt = now + poll
		go func() {
			defer o.checking.Store(false)
			check := &engine.Batch{Names: []string{b.prefix}, Ops: []engine.Op{{Verb: engine.Read, Keys: []int{0}}}}
			o.over.Store(b.call(check, r.StoreTimeout) == nil)
		}()
	}
	if o.local == nil {
		o.local = NewMemoryStore()
	}
	t.Ops = slices.Clone(t.Ops)
	for i := range t.Ops {
		t.Ops[i].Shape = r.WhenDown.scale(t.Ops[i].Shape)
	}
	o.local.run(t, b.fakeClock)
	return true, o.cause
}

// scale returns the rules that the fallback enforces in place of s.
func (f Fallback) scale(s *engine.Shape) *engine.Shape {
	if s == nil {
		return nil
	}
	scaled := &engine.Shape{}
	for _, rules := range s.Scopes {
		rules = slices.Clone(rules)
		for i := range rules {
			switch r := &rules[i]; {
			case r.Kind == engine.Budget:
			case f.open:
				*r = engine.Rule{Kind: engine.Paced}
			case r.Kind == engine.Paced:
				r.N *= f.share
			case r.Kind == engine.Smooth:
				r.N, r.Burst = r.N*f.share, max(1, math.Floor(r.Burst*f.share))
			default:
				r.N, r.Burst = max(1, math.Floor(r.N*f.share)), max(1, math.Floor(r.Burst*f.share))
			}
		}
		scaled.Scopes = append(scaled.Scopes, rules)
	}
	return scaled
}
