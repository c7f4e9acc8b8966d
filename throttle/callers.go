package throttle

import (
	"context"
	"sync"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
	"github.com/paceline-go/paceline/throttle/internal/waitq"
)

// callers makes the callers of one pump, and keeps those that are done, with their channels and timers.
type callers struct {
	pump  *pump
	spare sync.Pool
}

func (cs *callers) get(now time.Duration) *caller {
	c, ok := cs.spare.Get().(*caller)
	if !ok {
		c = &caller{pump: cs.pump, Waiter: waitq.Waiter{Done: make(chan struct{}, 1)}}
	}
	c.Arrived, c.giveUp = now, timing.Forever
	return c
}

// put takes back a caller that has had its answer.
func (cs *callers) put(c *caller) {
	if !c.timedOut {
		c.Waiter = waitq.Waiter{Done: c.Done}
		cs.spare.Put(c)
	}
}

// runOp runs one op on the keys of its scopes.
func (cs *callers) runOp(ctx context.Context, keys []string, op engine.Op) error {
	c := cs.get(cs.pump.store.clock.Local())
	c.Demand, c.Op = rules.Demand{Keys: keys}, &op
	err := c.ask(ctx)
	if err == nil {
		cs.put(c)
	}
	return err
}

// runOnEach runs op on each key alone, in as few round trips as possible.
func (cs *callers) runOnEach(ctx context.Context, keys []string, op engine.Op) ([]engine.Result, error) {
	if err := ctx.Err(); err != nil || len(keys) == 0 {
		return nil, err
	}
	waiters := make([]waitq.Waiter, len(keys)-1)
	last := cs.get(cs.pump.store.clock.Local())
	last.Demand, last.Op = rules.Demand{Keys: keys[len(waiters):]}, &op
	for i := range waiters {
		waiters[i] = waitq.Waiter{Demand: rules.Demand{Keys: keys[i : i+1]}, Op: &op}
	}
	// Ops are answered in order, so the last answer is the end of all.
	if err := last.ask(ctx, waiters...); err != nil {
		return nil, err
	}
	defer cs.put(last)
	results := make([]engine.Result, 0, len(keys))
	for i := range waiters {
		if waiters[i].Err != nil {
			return nil, waiters[i].Err
		}
		results = append(results, waiters[i].Result)
	}
	return append(results, last.Result), nil
}

// read returns the store's time and a copy of the state of each key.
func (cs *callers) read(ctx context.Context, keys []string) (now float64, states []*engine.State, err error) {
	results, err := cs.runOnEach(ctx, keys, engine.Op{Verb: engine.Read})
	for i := range results {
		now, states = max(now, results[i].Now), append(states, results[i].State)
	}
	return now, states, err
}
