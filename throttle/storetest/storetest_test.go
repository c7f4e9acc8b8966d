package storetest_test

import (
	"context"
	"fmt"
	"log"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/storetest"
)

// mapStore is the least that a Store must do.
type mapStore struct {
	clock  clockwork.Clock
	mu     sync.Mutex
	states map[string][]byte
}

func (s *mapStore) Update(_ context.Context, batch throttle.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	keys := batch.Keys()
	states := make([][]byte, len(keys))
	for i, key := range keys {
		states[i] = s.states[key]
	}
	writes, err := batch.Apply(s.clock.Now(), states)
	for _, w := range writes {
		s.states[keys[w.Index]] = w.State
	}
	return err
}

func TestLoadAndSaveStore(t *testing.T) {
	storetest.Run(t, func(_ *testing.T, clock clockwork.Clock) throttle.Store {
		if clock == nil {
			clock = clockwork.NewRealClock()
		}
		return &mapStore{clock: clock, states: map[string][]byte{}}
	})
}

func TestMemoryStore(t *testing.T) {
	storetest.Run(t, func(_ *testing.T, clock clockwork.Clock) throttle.Store {
		return throttle.NewMemoryStore(throttle.WithClock(clock))
	})
}

// A store of one's own has one method. TestLoadAndSaveStore runs the suite on this one.
func Example() {
	bucket, err := throttle.NewBucket(throttle.Config{
		Name:   "crm",
		Store:  &mapStore{clock: clockwork.NewRealClock(), states: map[string][]byte{}},
		Limits: []throttle.Limit{throttle.SlidingWindow(1, time.Hour)},
	})
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		d, err := bucket.Take(context.Background(), throttle.Request{})
		fmt.Println(d.Granted, err)
	}
	// Output:
	// true <nil>
	// false <nil>
}
