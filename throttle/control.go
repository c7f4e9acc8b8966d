package throttle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/pause"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// Pause stops a tenant, or the whole bucket if tenant is empty, for d, in every process. It never
// shortens a pause. Starts that other processes have booked, 100 to 200 ms' worth, still go ahead.
func (b *Bucket) Pause(ctx context.Context, tenant string, d time.Duration) error {
	if d <= 0 {
		return fmt.Errorf("throttle: bucket %q: a pause must be longer than zero, not %v", b.Name(), d)
	}
	return b.editGate(ctx, tenant, func(now float64, g *engine.Gate) {
		pause.Extend(now, g, min(d, longestSetting))
	})
}

// Resume ends the pause of a tenant, or that of the whole bucket if tenant is empty.
func (b *Bucket) Resume(ctx context.Context, tenant string) error {
	return b.editGate(ctx, tenant, pause.Resume)
}

// Reset forgets what a tenant has spent, and its pause, override and learned rate. With an empty
// tenant it does so for the shared limits. Concurrency slots and limits made with Per stay as they are.
func (b *Bucket) Reset(ctx context.Context, tenant string) error {
	keys := []string{b.store.rules.Get().TenantKey(tenant)}
	if _, err := b.callers.runOnEach(ctx, keys, engine.Op{Verb: engine.Clear, Keep: rules.Family(engine.Slots, "")}); err != nil {
		return err
	}
	return b.editGate(ctx, tenant, func(_ float64, g *engine.Gate) { *g = engine.Gate{} })
}

// Override sets a paced rate of n per period for a tenant, or for the whole bucket if tenant is
// empty, in every process, until lasts has passed. It replaces the paced Rate, up or down; other
// limits still apply. A lasts of zero or less clears it.
func (b *Bucket) Override(ctx context.Context, tenant string, n int64, period, lasts time.Duration) error {
	if lasts <= 0 {
		return b.editGate(ctx, tenant, func(_ float64, g *engine.Gate) { g.OverN, g.OverPeriod, g.OverUntil = 0, 0, 0 })
	}
	if err := Rate(n, period).Validate(); err != nil {
		return fmt.Errorf("throttle: bucket %q: override: %w", b.Name(), err)
	}
	set := b.store.rules.Get()
	if tenant == "" && set.Spread {
		if _, _, err := b.callers.read(ctx, []string{set.Prefix}); err != nil {
			return err
		}
		if b.store.Sharded() {
			return fmt.Errorf("throttle: bucket %q is spread over a cluster by tenant, so an override must name one", b.Name())
		}
	}
	stretched := timing.Micros(set.Stretch(period))
	return b.editGate(ctx, tenant, func(now float64, g *engine.Gate) {
		g.OverN, g.OverPeriod, g.OverUntil = float64(n), stretched, now+timing.Micros(min(lasts, longestSetting))
	})
}

// editGate changes the gate of a tenant, or of the whole bucket, and waits until that is stored.
func (b *Bucket) editGate(ctx context.Context, tenant string, change func(now float64, g *engine.Gate)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	key, done := b.store.rules.Get().TenantKey(tenant), make(chan error, 1)
	b.pump.edit(&pause.Edit{
		Key:    key,
		Change: func(now float64, s *engine.State) { change(now, &s.Gate) },
		Then: func(gate *engine.Gate, err error) {
			b.pump.voidBookings(key, gate)
			b.pump.retry()
			if errors.Is(err, pause.ErrContended) {
				err = b.store.down(err)
			}
			done <- err
		},
	})
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
