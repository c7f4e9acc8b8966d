package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/throttle"
)

// DefaultConcurrency is the default of Config.Concurrency.
const DefaultConcurrency = 1000

// Config describes a Consumer. Source, Bucket and one of the handlers are required.
type Config struct {
	// Name is the pipeline's name. It is part of every token, so changing it
	// changes them. Default: the bucket's name, and the Kafka group if there is one.
	Name   string
	Source queue.Source
	Bucket *throttle.Bucket

	// Handler makes the call for one event, once the bucket has granted it. It
	// runs concurrently, must return when ctx ends, and may change nothing of the
	// message but its Result. Nil means done; see Permanent, RetryAfter, Throttled
	// and Stop for the other answers. Any other error is retried.
	Handler func(ctx context.Context, m *queue.Message) error
	// BatchHandler makes one call, for one token, for several events of one tenant.
	// It may return queue.Errors to answer for each on its own. A batch that fails
	// as a whole by its own fault is split until the bad event is alone.
	// tokens.FromContext gives the batch's key, which follows from its members.
	BatchHandler func(ctx context.Context, batch []*queue.Message) error
	// BatchSize is the most events in a batch. Required with BatchHandler.
	BatchSize int
	// BatchWait is how long an event waits for its batch to fill. Default: 100 ms.
	BatchWait time.Duration

	// HeadStart promises that the handler sends every request through an
	// upstream.Client, or after Grant.Spend. It may then be started before its token,
	// which keeps the quota in use when each call must first connect or prepare.
	HeadStart bool

	// Route says whose event this is and what it costs. It runs concurrently.
	// An error makes the event a dead letter. It is called again for an event that
	// was set aside, and within one run must give it the same tenant.
	Route func(m *queue.Message) (Route, error)
	// TenantRule is any text that changes whenever the way that Route finds a tenant does,
	// such as a version. It promises that the tenant follows from the message alone.
	// Without it, events that an earlier run set aside are first read through, to check their tenants.
	TenantRule string
	// LatestOnly sends only the newest of the waiting events of one order key. Those that
	// it replaces are acknowledged when it is done or dead. It needs a source that keeps order.
	LatestOnly bool
	// NeedsOrder makes Run refuse a source that delivers out of order.
	NeedsOrder bool
	// IsolateTenants says that each tenant has an API or an account of its own, so
	// that its outage or rejected credential says nothing about the others.
	IsolateTenants bool
	// Priority orders the consumers that share a Bucket in one process, highest
	// first. Those of one priority take turns.
	Priority int

	// Timeout bounds one call. Time that a handler waits in Grant.Spend does not
	// count, so the deadline of its context moves on. Leases are sized from it. Default: 10 s.
	Timeout time.Duration
	// Concurrency is the most calls in flight. There are fewer while the API's
	// latency grows towards Timeout. Default: 1,000.
	Concurrency int
	// ReadAhead and ReadAheadBytes bound the events held in memory. The consumer
	// reads that far only to get past events that cannot start, and sets aside those
	// of a tenant that would fill it. Defaults: 10,000 and 64 MiB.
	ReadAhead      int
	ReadAheadBytes int

	// MaxAttempts is the number of failures of its own making that turn an event
	// into a dead letter. Throttling and outages do not count. Default: 8.
	MaxAttempts int
	// RetryFor makes a dead letter of an event that has failed for this long while
	// its breaker was closed. Only its own calls and backoffs count. Default: 15 min.
	RetryFor time.Duration
	// MinBackoff and MaxBackoff bound the wait between tries, which doubles and
	// varies by half either way. Defaults: 500 ms and 1 min. If MaxBackoff is set,
	// it also replaces the longest wait between an open breaker's probes.
	MinBackoff, MaxBackoff time.Duration
	// MaxAge makes a dead letter of an event that is this old before its call
	// starts. Default: no limit.
	MaxAge time.Duration
	// HaltAfter is the number of events refused in a row that halts the work: the
	// fault is then likely ours. The first ten become dead letters, and the others
	// are held. Default: 100. Negative: never hold and never halt.
	HaltAfter int

	// Until says when the source ends, and Run with it. Default: when ctx does.
	Until queue.Until
	// GiveUp is how long a run over a source that ends goes on failing before it
	// returns ErrGaveUp. Waits that the API states do not count. Default: 1 min.
	GiveUp time.Duration

	// DeadLetters stores the events that cannot succeed. Default: the source's own
	// place for them; Run refuses a source with none. The caller closes it.
	DeadLetters queue.Sink
	// Results stores each Message.Result that a handler sets, before the event is
	// acknowledged. The caller closes it.
	Results queue.Sink
	// Finished remembers the tokens of finished events, so that one delivered again
	// is not sent again. It is for APIs that ignore idempotency keys.
	Finished *throttle.Record
	// DeadLetterUnknown makes a dead letter of an event whose call got no answer,
	// instead of repeating a call that may have taken effect.
	DeadLetterUnknown bool

	Logger     *zap.Logger
	Registerer prometheus.Registerer
}

// Route is what the limits and the order need to know about an event.
type Route struct {
	// Tenant names the lane that the event waits in. At most 256 bytes.
	Tenant string
	// Plan, Keys and Costs are passed on in the throttle.Request.
	Plan  string
	Keys  map[string]string
	Costs map[string]int64
	// OrderKey keeps a tenant's events that share it in order, one call at a time.
	// Default: the message's own OrderKey.
	OrderKey string
}

func (c *Config) setDefaults() {
	c.BatchWait = cmp.Or(c.BatchWait, 100*time.Millisecond)
	c.Timeout = cmp.Or(c.Timeout, 10*time.Second)
	c.Concurrency = cmp.Or(c.Concurrency, DefaultConcurrency)
	c.ReadAhead = cmp.Or(c.ReadAhead, 10_000)
	c.ReadAheadBytes = cmp.Or(c.ReadAheadBytes, 64<<20)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 8)
	c.RetryFor = cmp.Or(c.RetryFor, 15*time.Minute)
	c.MinBackoff = cmp.Or(c.MinBackoff, min(500*time.Millisecond, c.longestBackoff()))
	c.HaltAfter = cmp.Or(c.HaltAfter, 100)
	c.GiveUp = cmp.Or(c.GiveUp, time.Minute)
	c.Logger = cmp.Or(c.Logger, zap.NewNop())
	if c.BatchHandler == nil {
		c.BatchSize = cmp.Or(c.BatchSize, 1)
	}
}

// longestBackoff returns MaxBackoff or its default, which is not filled in because probes have another.
func (c *Config) longestBackoff() time.Duration {
	return cmp.Or(c.MaxBackoff, max(time.Minute, c.MinBackoff))
}

func (c *Config) validate() error {
	var mistakes []error
	check := func(ok bool, mistake string) {
		if !ok {
			mistakes = append(mistakes, fmt.Errorf("consumer: %s", mistake))
		}
	}
	check(c.Source != nil, "Source is missing")
	check(c.Bucket != nil, "Bucket is missing")
	check((c.Handler == nil) != (c.BatchHandler == nil), "set one of Handler and BatchHandler")
	check(c.BatchSize > 0, "BatchSize must be at least 1")
	check(c.BatchSize <= 1 || c.BatchHandler != nil, "BatchSize needs a BatchHandler")
	check(c.BatchSize <= c.ReadAhead, "ReadAhead must be at least BatchSize, and at least 1")
	check(c.Concurrency > 0, "Concurrency is negative")
	check(c.ReadAheadBytes > 0, "ReadAheadBytes is negative")
	check(c.MaxAttempts > 0, "MaxAttempts is negative")
	check(min(c.BatchWait, c.Timeout, c.MinBackoff, c.MaxAge, c.RetryFor, c.GiveUp) >= 0, "a duration is negative")
	check(c.MinBackoff <= c.longestBackoff(), "MinBackoff is longer than MaxBackoff")
	return errors.Join(mistakes...)
}
