// Package consumer drains a queue.Source into a handler as fast as a
// throttle.Bucket allows.
//
// It fetches only what the quota can start soon, keeps those messages' leases
// alive while they wait, starts a call only if it can finish inside the lease, and
// acknowledges an event only once it has succeeded or its dead letter is stored.
// Delivery is at least once, and each event keeps one idempotency token.
//
// An event moves one way, through these files: fetch.go, dispatch.go, call.go,
// decide.go and settle.go. They wire together the packages under internal. aside.go
// takes events out of the memory, and reread.go and postpone.go bring them back.
package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/queue"
)

// ErrGaveUp is matched by the error of a run that stopped because it could make
// no progress. Its unfinished events are still in the source.
var ErrGaveUp = errors.New("gave up and kept the unfinished events")

// brokerTimeout bounds each call that settles events or closes the source.
const brokerTimeout = 15 * time.Second

// Consumer runs one pipeline.
type Consumer struct {
	config  Config
	metrics *metricSet
	started atomic.Bool
	run     atomic.Pointer[run]
}

// New checks config and reports all of its mistakes together. It connects to nothing.
func New(config Config) (*Consumer, error) {
	config.setDefaults()
	if err := config.validate(); err != nil {
		return nil, err
	}
	metrics, err := newMetricSet(config.Registerer)
	if err != nil {
		return nil, fmt.Errorf("consumer: %w", err)
	}
	return &Consumer{config: config, metrics: metrics}, nil
}

// Run opens the source, consumes it and closes it. It may be called once.
//
// When ctx ends, calls in flight finish and are settled, the other events go back
// to the source, and Run returns nil. It also returns nil when the source has ended
// and each event is done or dead; Status tells which. On a source that does not
// end, Run outlasts outages of the API, the store and the broker.
func (c *Consumer) Run(ctx context.Context) error {
	again := c.started.Swap(true)
	if again {
		return errors.New("consumer: Run was called twice")
	}
	config := c.config
	config.Logger = config.Logger.With(zap.String("pipeline", cmp.Or(config.Name, config.Bucket.Name())))
	revoked := make(chan struct{}, 1)
	begun := make(chan struct{})
	info, err := config.Source.Open(ctx, queue.Options{
		MinLease: minLease(config.Timeout),
		Until:    config.Until,
		Logger:   config.Logger,
		Resume: func(ctx context.Context, p *queue.Partition, note queue.Note) (bool, error) {
			select {
			case <-begun:
				return resume(ctx, c.run.Load(), p, note)
			case <-ctx.Done():
				return false, ctx.Err()
			}
		},
		Revoked: func() {
			select {
			case revoked <- struct{}{}:
			default:
			}
		},
	})
	if err != nil {
		if ctx.Err() != nil {
			return nil // stopped before it began
		}
		return err
	}
	err = config.adapt(info)
	if err == nil {
		r := newRun(ctx, config, info, c.metrics.of(config.Name))
		c.run.Store(r)
		close(begun)
		err = r.loop(ctx, revoked)
	}
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), brokerTimeout)
	defer cancel()
	return errors.Join(err, config.Source.Close(closing))
}

// adapt fills in the defaults that come from the source, and refuses a source that cannot keep the promises.
func (c *Config) adapt(source queue.Info) error {
	if c.Name == "" {
		c.Name = c.Bucket.Name()
		if source.Group != "" {
			c.Name += "/" + source.Group
		}
	}
	if c.DeadLetters == nil {
		c.DeadLetters = source.DeadLetters
	}
	switch {
	case c.DeadLetters == nil:
		return fmt.Errorf("%w for %s: name one, or give an SQS queue a redrive policy", ErrNoDeadLetters, source.Name)
	case (c.NeedsOrder || c.LatestOnly) && !source.Ordered:
		return fmt.Errorf("%w: %s: use a FIFO queue, Kafka or a file", ErrUnordered, source.Name)
	case source.Lease > 0 && source.Lease < minLease(c.Timeout):
		return fmt.Errorf("%s lends a message for %s at most, too short for calls of %s: lower the timeout", source.Name, source.Lease, c.Timeout)
	}
	return nil
}

// Run refuses a source with these errors before it fetches anything.
var (
	ErrNoDeadLetters = errors.New("there is no place for dead letters")
	ErrUnordered     = errors.New("order was asked for, but the source delivers out of order")
)
