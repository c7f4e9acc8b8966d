package engine

import (
	"fmt"
	"slices"
	"time"
)

// MaxKeys is the most keys in one Batch.
const MaxKeys = 100

// Batch is the ops of one store call, and afterwards their results.
type Batch struct {
	Names  []string // the keys: segments joined by colons, of which the first is the bucket
	Ops    []Op
	Holder float64 // identifies the calling bucket among all that share the keys
	// Spread says that no op on several keys changes the first of them, and that the others agree
	// in their first two segments. Such keys may live on different servers.
	Spread bool

	Now     float64 // the store's time
	Results []Result
	Traits
}

// Traits is what a store says of itself in each batch, so that it is heard through any wrapper.
type Traits struct {
	// Sharded says that it is a cluster.
	Sharded bool
	// Pipelined says that it runs each batch in one step, so that calls in flight at once do not contend.
	Pipelined bool
}

// Begin sets the store's time and gives each op a blank result, in the room of any earlier ones.
func (b *Batch) Begin(now float64) {
	b.Now, b.Results = now, slices.Grow(b.Results[:0], len(b.Ops))[:len(b.Ops)]
	for i := range b.Results {
		b.Results[i] = Result{Now: now, Runs: b.Results[i].Runs[:0]}
	}
}

// Write is a new state for one key of a batch.
type Write struct {
	// Index is the key's position in Keys.
	Index int
	// State is never empty.
	State []byte
	// Expires is when the store may forget the key. Keeping it longer does no harm.
	Expires time.Time
}

// Keys returns the batch's keys.
func (b *Batch) Keys() []string { return b.Names }

// Apply runs the batch on encoded states and returns those that changed.
func (b *Batch) Apply(now time.Time, stored [][]byte) ([]Write, error) {
	if len(stored) != len(b.Names) {
		return nil, fmt.Errorf("got %d states for %d keys", len(stored), len(b.Names))
	}
	states := make([]*State, len(stored))
	for i, data := range stored {
		var err error
		if states[i], err = Decode(data); err != nil {
			return nil, fmt.Errorf("key %q: %w", b.Names[i], err)
		}
	}
	new(Machine).Run(b, float64(now.UnixMicro()), states)
	var writes []Write
	for i, s := range states {
		if s.dirty {
			writes = append(writes, Write{i, s.Encode(b.Now), time.UnixMicro(int64(max(b.Now, s.Expires())))})
		}
	}
	return writes, nil
}
