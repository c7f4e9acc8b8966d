// Package sqlstore keeps a throttle.Bucket's state in PostgreSQL, MySQL or MariaDB, through the
// caller's own *sql.DB. It links no driver.
//
// Each batch is one short transaction that locks its rows and is timed by the database's clock.
// A connection that is broken or read-only, as after a failover, is closed and another is tried.
// Rows do not expire by themselves: call Prune now and then.
package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle"
)

var errReadOnly = errors.New("the server is read-only")

// Config describes a Store. DB and Dialect are required.
type Config struct {
	DB      *sql.DB
	Dialect Dialect
	// Table may name its schema too. Default: "paceline_buckets".
	Table string
	// The columns' defaults are "bucket_key", "state" and "expires_at".
	KeyColumn, StateColumn, ExpiresColumn string
	// Prefix starts every key. It is printable ASCII of at most 60 bytes.
	Prefix string
	// IdleLifetime is how long Prune leaves a row whose state has stopped mattering. Default: a minute.
	IdleLifetime time.Duration
	// Retries is how often a transaction is tried again after a deadlock or the like. Default: 8. Negative: never.
	Retries int
	// Clock replaces the database's clock, for tests.
	Clock clockwork.Clock
}

// Store is a throttle.Store on one table. It is safe for concurrent use.
type Store struct {
	config Config
	sql    statements

	behindPooler atomic.Bool
}

// New checks config. It does not connect.
func New(config Config) (*Store, error) {
	config.IdleLifetime = cmp.Or(config.IdleLifetime, time.Minute)
	config.Retries = max(0, cmp.Or(config.Retries, 8))
	statements, err := newStatements(config)
	if config.DB == nil {
		err = errors.Join(err, errors.New("DB is required"))
	}
	if err != nil {
		return nil, fmt.Errorf("sqlstore: %w", err)
	}
	return &Store{config: config, sql: statements}, nil
}

// Update implements throttle.Store.
func (s *Store) Update(ctx context.Context, batch throttle.Batch) error {
	err := s.transact(ctx, func(tx transaction) error { return s.update(ctx, tx, batch) })
	if err != nil {
		return fmt.Errorf("sqlstore: %w", err)
	}
	return nil
}

func (s *Store) update(ctx context.Context, tx transaction, batch throttle.Batch) error {
	keys := batch.Keys()
	states, err := s.lock(ctx, tx, keys)
	if err != nil {
		return err
	}
	now, err := s.now(ctx, tx)
	if err != nil {
		return err
	}
	writes, err := batch.Apply(now, states)
	if err != nil {
		return backoff.Permanent(err)
	}
	slices.SortFunc(writes, func(a, b throttle.Write) int { return cmp.Compare(keys[a.Index], keys[b.Index]) })
	// A row that was missing is not locked. If another process has made it since, its insert fails.
	rows := map[bool][]any{}
	for _, w := range writes {
		locked := states[w.Index] != nil
		rows[locked] = append(rows[locked], s.config.Prefix+keys[w.Index], w.State, w.Expires.UnixMicro())
	}
	for locked, values := range rows {
		_, err = tx.exec(ctx, s.sql.save(len(values)/3, locked), values...)
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) lock(ctx context.Context, tx transaction, keys []string) ([][]byte, error) {
	args := make([]any, len(keys))
	for i, key := range keys {
		args[i] = s.config.Prefix + key
	}
	states := make([][]byte, len(keys))
	err := tx.query(ctx, s.sql.lock(len(keys)), args, func(row *sql.Rows) error {
		var key string
		var state []byte
		err := row.Scan(&key, &state)
		if err != nil {
			return err
		}
		at := slices.Index(args, any(key))
		if at < 0 {
			return backoff.Permanent(errors.New("the key column does not compare byte for byte: make the table as Schema says"))
		}
		states[at] = state
		return nil
	})
	return states, err
}

func (s *Store) now(ctx context.Context, tx transaction) (time.Time, error) {
	if s.config.Clock != nil {
		return s.config.Clock.Now(), nil
	}
	return s.serverTime(ctx, tx)
}

// serverTime fails on a read-only server, even one that would let a privileged user write.
func (s *Store) serverTime(ctx context.Context, tx transaction) (time.Time, error) {
	var micros int64
	var readOnly bool
	err := tx.query(ctx, s.sql.now(), nil, func(row *sql.Rows) error { return row.Scan(&micros, &readOnly) })
	if err == nil && readOnly {
		err = errReadOnly
	}
	return time.UnixMicro(micros), err
}
