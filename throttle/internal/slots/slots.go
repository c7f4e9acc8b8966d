// Package slots counts the concurrency slots of one process. The store is told totals, never changes, so a message
// that is lost or repeated is put right by the next.
package slots

import (
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// Counts is the slots that are held, by key. The zero value has none.
type Counts struct {
	byKey   map[string]*count
	stale   map[string]*count         // those that the store must be told
	unsent  map[string]*engine.Layout // those that it could not be told, until it answers again
	renewAt time.Duration
}

type count struct {
	held   float64
	layout *engine.Layout
}

func (c *count) renewal() time.Duration { return timing.Duration(c.layout.Scopes[0][0].Period) / 4 }

// Add counts the slots of a grant, which the store knows of, or with a change of -1 frees them.
func (cs *Counts) Add(now time.Duration, demand *rules.Demand, change float64) {
	if cs.byKey == nil {
		cs.byKey, cs.stale, cs.unsent = map[string]*count{}, map[string]*count{}, map[string]*engine.Layout{}
	}
	if len(cs.byKey) == 0 {
		cs.renewAt = timing.Forever
	}
	for i, key := range demand.Keys {
		layout := demand.Layout.Scopes[i].Slots
		if layout == nil {
			continue
		}
		c := cs.byKey[key]
		if c == nil {
			c = &count{}
			cs.byKey[key] = c
		}
		c.held, c.layout = c.held+change, layout
		cs.renewAt = min(cs.renewAt, now+c.renewal())
		if change <= 0 {
			cs.stale[key] = c
		}
	}
}

// Due returns when the store must next be told something, or Forever.
func (cs *Counts) Due() time.Duration {
	switch {
	case len(cs.stale) > 0:
		return 0
	case len(cs.byKey) > 0:
		return cs.renewAt
	}
	return timing.Forever
}

// Sync adds to a batch the totals that have fallen or are due for renewal.
func (cs *Counts) Sync(now time.Duration, batch *engine.Builder) {
	if len(cs.byKey) > 0 && now >= cs.renewAt {
		cs.renewAt = timing.Forever
		for key, c := range cs.byKey {
			cs.stale[key], cs.renewAt = c, min(cs.renewAt, now+c.renewal())
		}
	}
	for key, c := range cs.stale {
		keys := []string{key}
		if !batch.Fits(keys) {
			return
		}
		batch.Add(keys, &engine.Op{Verb: engine.Hold, Layout: c.layout, Units: []float64{rules.UnitSlots: 1}, Count: c.held})
		delete(cs.stale, key)
		if c.held == 0 {
			delete(cs.byKey, key)
		}
	}
}

// Missed notes that the store did not get an op of Sync. With resend, it gets the total once it answers again.
func (cs *Counts) Missed(now time.Duration, key string, op *engine.Op, resend bool) {
	cs.renewAt = min(cs.renewAt, now+timing.Poll)
	if resend {
		cs.unsent[key] = op.Layout
	}
}

// StoreAnswered makes due the totals that the store has missed.
func (cs *Counts) StoreAnswered() {
	for key, layout := range cs.unsent {
		if cs.byKey[key] == nil {
			cs.byKey[key] = &count{layout: layout}
		}
		cs.stale[key] = cs.byKey[key]
		delete(cs.unsent, key)
	}
}
