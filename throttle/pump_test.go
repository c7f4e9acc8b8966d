package throttle_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/internal/engine"
)

// gauged is a distant store that notes the most calls that were in flight, and beside how many an op that is no Take ran.
type gauged struct {
	*remote
	pipelined                bool
	inFlight, most, overlaps atomic.Int64
}

func (g *gauged) Update(ctx context.Context, batch throttle.Batch) error {
	b, now := batch.(*engine.Batch), g.inFlight.Add(1)
	defer g.inFlight.Add(-1)
	g.most.Store(max(g.most.Load(), now))
	b.Pipelined = g.pipelined
	err := g.remote.Update(ctx, batch)
	if b.Ops[0].Verb != engine.Take {
		g.overlaps.Add(now + g.inFlight.Load() - 2)
	}
	return err
}

func TestStoreCallsOverlapOnlyWhereThatHelpsAndOrderCannotMatter(t *testing.T) {
	for _, pipelined := range []bool{false, true} {
		virtual(t, func(t *testing.T) {
			store := &gauged{remote: newRemote(), pipelined: pipelined}
			store.distance = time.Millisecond
			b := open(t, throttle.Config{Store: store}, throttle.TokenBucket(10, 1, time.Hour).PerTenant())
			var granted atomic.Int64
			var all sync.WaitGroup
			for i := range 600 {
				all.Go(func() {
					for range 8 {
						if d, _ := b.Take(t.Context(), throttle.Request{Tenant: strconv.Itoa(i % 300)}); d.Granted {
							granted.Add(1)
						}
					}
				})
			}
			time.Sleep(5 * time.Millisecond)
			_ = b.Pause(t.Context(), "other", time.Second)
			all.Wait()
			if most := store.most.Load(); (most > 1) != pipelined || most > 4 || store.overlaps.Load() > 0 || granted.Load() != 3000 {
				t.Errorf("pipelined %t: %d calls in flight, %d beside a pause, and %d grants of 3,000", pipelined, most, store.overlaps.Load(), granted.Load())
			}
		})
	}
}
