package throttle

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/jonboulle/clockwork"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/session"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// backend is a Store as one Bucket or Record uses it: under its name, its clock and its settings.
type backend struct {
	*session.Session
	name   string
	holder float64 // identifies this user of the store among all that share its keys
	rules  *rules.Current
	clock  *timing.Clock
	log    *zap.Logger

	memory    *MemoryStore    // the store, if it is one
	standIn   *MemoryStore    // for WhenDown
	fakeClock clockwork.Clock // Config.Clock, which may be nil
}

func newBackend(c *Config, settings rules.Config) *backend {
	b := &backend{
		name: c.Name, holder: float64(1 + rand.Int64N(1<<46)), clock: timing.Start(c.Clock), log: zap.NewNop(),
		standIn: NewMemoryStore(), fakeClock: c.Clock,
	}
	if c.Logger != nil {
		b.log = c.Logger.With(zap.String("bucket", c.Name))
	}
	b.rules = rules.NewCurrent(settings, b.clock)
	store := c.Store
	b.memory, _ = store.(*MemoryStore)
	b.Session = session.New(session.Config{
		InProcess: b.memory != nil, Key: settings.Prefix, Now: b.clock.Local, Log: b.log,
		Update: func(ctx context.Context, batch *engine.Batch) error {
			if b.memory == nil {
				return store.Update(ctx, batch)
			}
			b.memory.run(batch, b.fakeClock)
			return nil
		},
	})
	return b
}

// Run runs a batch on the store. If the fallback ran it, Run returns true along with the store's error.
func (b *backend) Run(batch *engine.Batch) (fellBack bool, err error) {
	set := b.rules.Get()
	batch.Holder, batch.Spread = b.holder, set.Spread
	var fallback func(*engine.Batch)
	if set.WhenDown.Chosen {
		fallback = func(batch *engine.Batch) {
			set.WhenDown.Apply(batch)
			b.standIn.run(batch, b.fakeClock)
		}
	}
	fellBack, err = b.Session.Run(batch, set.StoreTimeout, fallback)
	if err != nil {
		err = b.down(err)
	}
	return fellBack, err
}

func (b *backend) down(cause error) error {
	return b.named(fmt.Errorf("%w: %w", ErrStoreDown, cause))
}

func (b *backend) named(err error) error { return fmt.Errorf("throttle: bucket %q: %w", b.name, err) }
