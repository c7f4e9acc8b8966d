package pause

import (
	"errors"
	"slices"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

const maxSwaps = 16

// ErrContended is the failure of an edit that lost every race.
var ErrContended = errors.New("other processes kept changing the pause")

// Edit is a change to the gate of one key. The state is read, Change is called, and the gate is swapped in if no
// other process changed it meanwhile. So policy is written once, in Go.
type Edit struct {
	Key    string
	Change func(now float64, s *engine.State)
	// Then is called once the change is stored or has failed.
	Then func(gate *engine.Gate, err error)
	// RetryUntil is the local time until which it is tried again if the store fails.
	RetryUntil time.Duration
}

// Edits is the edits that wait for the store, in order. The zero value is empty.
type Edits struct {
	list    []*Edit
	retryAt time.Duration
}

// Add appends edits.
func (es *Edits) Add(edits ...*Edit) { es.list, es.retryAt = append(es.list, edits...), 0 }

// Has reports whether one is for key.
func (es *Edits) Has(key string) bool {
	return slices.ContainsFunc(es.list, func(e *Edit) bool { return e.Key == key })
}

// Due returns when to apply them, or Forever if there are none.
func (es *Edits) Due() time.Duration {
	if len(es.list) == 0 {
		return timing.Forever
	}
	return es.retryAt
}

// Take removes and returns as many as fit in a batch.
func (es *Edits) Take() []*Edit {
	keys, count := map[string]bool{}, 0
	for ; count < len(es.list) && len(keys) < engine.MaxKeys; count++ {
		keys[es.list[count].Key] = true
	}
	taken := es.list[:count:count]
	es.list = slices.Clone(es.list[count:])
	return taken
}

// PutBack returns edits that failed, ahead of later ones such as a Resume.
func (es *Edits) PutBack(now time.Duration, failed []*Edit) {
	if len(failed) > 0 {
		es.list, es.retryAt = append(failed, es.list...), now+timing.Poll
	}
}

// Store runs batches. If a fallback ran one, Run returns true along with the store's error.
type Store interface {
	Run(batch *engine.Batch) (fellBack bool, err error)
	Moment() timing.Moment
}

// Apply stores edits, and returns those that are to be tried again.
func Apply(edits []*Edit, store Store) (again []*Edit) {
	a := attempt{store: store, byKey: map[string][]*Edit{}}
	for _, e := range edits {
		a.byKey[e.Key] = append(a.byKey[e.Key], e)
	}
	for try := 0; try < maxSwaps && len(a.byKey) > 0 && (a.err == nil || a.fellBack); try++ {
		a.readAndSwap()
	}
	if a.err == nil {
		a.err = ErrContended
	}
	for key := range a.byKey {
		a.finish(key, &engine.Gate{})
	}
	return a.again
}

// attempt is one call of Apply.
type attempt struct {
	store    Store
	byKey    map[string][]*Edit // those that are not finished
	again    []*Edit
	fellBack bool // of the last batch
	err      error
}

func (a *attempt) run(batch *engine.Builder) (answered bool) {
	a.fellBack, a.err = a.store.Run(&batch.Batch)
	return a.err == nil || a.fellBack
}

func (a *attempt) readAndSwap() {
	var reads, swaps engine.Builder
	for key := range a.byKey {
		reads.Add([]string{key}, &engine.Op{Verb: engine.Read})
	}
	if !a.run(&reads) {
		return
	}
	for i, key := range reads.Names {
		s := reads.Results[i].State
		old := s.Gate
		for _, e := range a.byKey[key] {
			e.Change(reads.Now, s)
		}
		if s.Gate == old {
			a.finish(key, &s.Gate)
			continue
		}
		seal(&s.Gate, reads.Now, old.Rev)
		swaps.Add([]string{key}, &engine.Op{Verb: engine.Swap, Rev: old.Rev, Gate: &s.Gate})
	}
	if len(swaps.Ops) == 0 || !a.run(&swaps) {
		return
	}
	for i, key := range swaps.Names {
		if swaps.Results[i].Outcome == engine.Done {
			a.finish(key, swaps.Ops[i].Gate)
		}
	}
}

func (a *attempt) finish(key string, gate *engine.Gate) {
	for _, e := range a.byKey[key] {
		again := a.err != nil && a.store.Moment().Now < e.RetryUntil
		if again {
			a.again = append(a.again, e)
		}
		if !again || a.fellBack {
			e.Then(gate, a.err)
		}
	}
	delete(a.byKey, key)
}

// seal gives a changed gate its revision and its expiry. It outlives its effect a little, so that
// a late report is still known for what it is.
func seal(g *engine.Gate, now, rev float64) {
	g.Rev = max(now, rev+1)
	g.Expires = max(now, g.Until, g.Probing, g.OverUntil, g.SlowUntil, g.SuspectUntil) + timing.Micros(2*time.Second)
}
