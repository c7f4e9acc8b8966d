// Package throttle is a rate limiter that any number of processes can share.
//
// A Bucket holds one or more limits and keeps their state in a Store. Callers wait for their turn
// with AcquireToken or Acquire, or ask without waiting with Take. One call to the store books start
// times for all who wait in the process, about 100 ms ahead, and each sleeps until its own.
//
// A Grant carries the API's answer back: one refusal pauses the whole fleet, and an adaptive bucket
// learns the real cap from it.
package throttle

import (
	"errors"

	"github.com/paceline-go/paceline/throttle/internal/rules"
)

// Bucket grants requests within its limits. It is safe for concurrent use and needs no Close: it has
// a goroutine only while it calls the store. Use one Bucket for each name in a process.
type Bucket struct {
	version   string
	store     *backend
	pump      *pump
	callers   callers
	estimates rules.Estimates
	metrics   *metrics
}

// NewBucket checks c and reports all its mistakes together. It does not reach the store.
func NewBucket(c Config) (*Bucket, error) {
	prefix := rules.Segment(c.Name)
	if c.Version != "" {
		prefix += "@" + rules.Segment(c.Version)
	}
	settings := c.rules(prefix)
	mistakes := settings.Mistakes()
	if c.Name == "" {
		mistakes = append(mistakes, errors.New("Name is required"))
	}
	if c.Store == nil {
		mistakes = append(mistakes, errors.New("Store is required"))
	}
	if err := configError(c.Name, mistakes); err != nil {
		return nil, err
	}
	p := &pump{store: newBackend(&c, settings)}
	b := &Bucket{version: c.Version, store: p.store, pump: p, callers: callers{pump: p}}
	if c.Registerer != nil {
		var err error
		b.metrics, err = newMetrics(c.Registerer, c.Name)
		if err != nil {
			return nil, b.store.named(err)
		}
	}
	return b, nil
}

// Name returns Config.Name.
func (b *Bucket) Name() string { return b.store.name }

// Update replaces the limits, plans, tenants and other settings while the bucket is in use. Waiters
// keep their place and what was spent stays spent. Store, Logger, Registerer and Clock are ignored,
// and Name and Version cannot change. After an error the old settings stay.
func (b *Bucket) Update(c Config) error {
	settings := c.rules(b.store.rules.Get().Prefix)
	mistakes := settings.Mistakes()
	if c.Name != "" && c.Name != b.Name() || c.Version != b.version {
		mistakes = append(mistakes, errors.New("a new Name or Version needs a new Bucket"))
	}
	if err := configError(b.Name(), mistakes); err != nil {
		return err
	}
	b.store.rules.Replace(settings)
	b.pump.retry()
	return nil
}

// Explain returns each limit in plain words, as it is enforced.
func (b *Bucket) Explain() []string { return b.store.rules.Get().Explain() }

// Waiting returns what this process's first waiter is blocked on, without a call to the store.
func (b *Bucket) Waiting() (wait WaitError, blocked bool) {
	b.pump.do(func(k *work) {
		if delay := k.queue.Waiting(b.store.clock.Local()); delay != nil {
			wait, blocked = WaitError(*delay), true
		}
	})
	return wait, blocked
}

func (b *Bucket) resolve(req *Request) (rules.Demand, error) {
	request := req.rules()
	c, err := b.store.rules.Get().Resolve(&request)
	if err != nil {
		err = b.store.named(err)
	}
	return c, err
}

// direct reports whether c can go straight to a memory store, overtaking no one.
func (b *Bucket) direct(c *rules.Demand) bool {
	return b.store.memory != nil && !c.Layout.HasSlots && !b.pump.busy.Load()
}
