// Package redisstore keeps a throttle.Bucket's state in Redis or Valkey: a single server, Sentinel
// or Cluster, through the caller's own go-redis client.
//
// Each batch is one Lua script, timed by the server's clock. A script is never sent again after a
// timeout, so nothing is refunded twice. Every key expires. A server that evicts keys or loses
// writes hands spent quota back, so use maxmemory-policy noeviction.
//
// Set ContextTimeoutEnabled on the client: callers leave on time without it, but a call that hangs
// then holds up the next for the client's whole ReadTimeout.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/redis/go-redis/v9"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/internal/engine"
)

// Store is a throttle.Store on Redis. It is safe for concurrent use.
type Store struct {
	client  redis.UniversalClient
	prefix  string
	idle    time.Duration
	clock   clockwork.Clock
	source  string
	digest  string
	sharded bool
}

// Option changes a default of New.
type Option func(*Store)

// WithPrefix sets what every key starts with. The default is "paceline:".
func WithPrefix(prefix string) Option { return func(s *Store) { s.prefix = prefix } }

// WithIdleLifetime sets how long a key may stay after its state has stopped mattering; it stays for
// at least half of that. The default is a second, or an hour with WithClock.
func WithIdleLifetime(d time.Duration) Option { return func(s *Store) { s.idle = d } }

// WithClock replaces the server's clock, for tests. Nil keeps it.
func WithClock(clock clockwork.Clock) Option { return func(s *Store) { s.clock = clock } }

// New returns a Store that uses client, which stays the caller's to close. It does not connect.
func New(client redis.UniversalClient, options ...Option) *Store {
	s := &Store{client: client, prefix: "paceline:", source: script()}
	s.digest = redis.NewScript(s.source).Hash()
	for _, option := range options {
		option(s)
	}
	if s.idle <= 0 {
		if s.idle = time.Second; s.clock != nil {
			s.idle = time.Hour
		}
	}
	switch client.(type) {
	case *redis.ClusterClient, *redis.Ring:
		s.sharded = true
	}
	return s
}

// Update implements throttle.Store.
func (s *Store) Update(ctx context.Context, batch throttle.Batch) error {
	b, ok := batch.(*engine.Batch)
	if !ok {
		return errors.New("redisstore: needs the Batch that a Bucket made")
	}
	var err error
	b.Traits = engine.Traits{Sharded: s.sharded, Pipelined: true}
	if s.sharded && b.Spread {
		err = s.runSpread(ctx, b)
	} else {
		err = s.run(ctx, &call{Batch: b, tagged: 1})
	}
	if err != nil {
		return fmt.Errorf("redis: %w", err)
	}
	return nil
}

// call is one run of the script.
type call struct {
	*engine.Batch
	tagged int // how many segments of a key choose its server
}

// once is a command that the client must not send again when it cannot tell whether it ran.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

func (s *Store) command(ctx context.Context, c *call, cached bool) once {
	args := make([]any, 0, len(c.Names)+4)
	if cached {
		args = append(args, "evalsha", s.digest, len(c.Names))
	} else {
		args = append(args, "eval", s.source, len(c.Names))
	}
	for _, name := range c.Names {
		tag := tagOf(name, c.tagged)
		args = append(args, s.prefix+"{"+tag+"}"+name[len(tag):])
	}
	var now time.Time
	if s.clock != nil {
		now = s.clock.Now()
	}
	cmd := redis.NewCmd(ctx, append(args, []byte(encodeRequest(c.Batch, now, s.idle)))...)
	cmd.SetFirstKeyPos(3)
	return once{cmd}
}

func (s *Store) run(ctx context.Context, c *call) error {
	cmd := s.command(ctx, c, true)
	_ = s.client.Process(ctx, cmd) // finish reads the error from the command
	return s.finish(ctx, c, cmd)
}

// finish reads the reply to cmd, after running the script in full if the server did not know it.
func (s *Store) finish(ctx context.Context, c *call, cmd once) error {
	if err := cmd.Err(); err != nil && (errors.Is(err, redis.ErrNoScript) || redis.HasErrorPrefix(err, "NOSCRIPT")) {
		cmd = s.command(ctx, c, false)
		_ = s.client.Process(ctx, cmd)
	}
	text, err := cmd.Text()
	if err == nil {
		return reply(text).decode(c.Batch)
	}
	if _, key, ok := strings.Cut(err.Error(), "PACELINE_NEWER "); ok {
		return fmt.Errorf("key %q: %w", key, engine.ErrNewerFormat)
	}
	if _, key, ok := strings.Cut(err.Error(), "PACELINE_CORRUPT "); ok {
		return fmt.Errorf("key %q: %w", key, engine.ErrCorrupt)
	}
	return err
}

// tagOf returns the first segments of a key.
func tagOf(key string, segments int) string {
	for i := range len(key) {
		if key[i] == ':' {
			if segments--; segments == 0 {
				return key[:i]
			}
		}
	}
	return key
}
