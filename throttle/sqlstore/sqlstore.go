// Package sqlstore keeps a throttle.Bucket's state in PostgreSQL, MySQL or MariaDB, through the
// caller's own *sql.DB. It links no driver.
//
// Each batch is one short transaction that locks its rows and is timed by the database's clock.
// Rows do not expire by themselves: call Prune now and then.
package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle"
)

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
	return &Store{config, statements}, nil
}

// Update implements throttle.Store.
func (s *Store) Update(ctx context.Context, batch throttle.Batch) error {
	waits := &backoff.ExponentialBackOff{InitialInterval: time.Millisecond, RandomizationFactor: 1, Multiplier: 1.5, MaxInterval: 20 * time.Millisecond}
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, s.transact(ctx, batch) },
		backoff.WithBackOff(waits), backoff.WithMaxTries(uint(s.config.Retries)+1))
	if err != nil {
		return fmt.Errorf("sqlstore: %w", err)
	}
	return nil
}

// transact runs a batch once. A statement that fails has changed nothing and may be tried again; a commit may have.
func (s *Store) transact(ctx context.Context, batch throttle.Batch) error {
	// At this level MySQL locks no gaps, so two new rows cannot deadlock.
	tx, err := s.config.DB.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return backoff.Permanent(err)
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	keys := batch.Keys()
	states, err := s.lock(ctx, tx, keys)
	if err != nil {
		return err
	}
	now, err := s.now(ctx, tx.QueryRowContext)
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
		if _, err := tx.ExecContext(ctx, s.sql.save(len(values)/3, locked), values...); err != nil {
			return err
		}
	}
	return backoff.Permanent(tx.Commit())
}

func (s *Store) lock(ctx context.Context, tx *sql.Tx, keys []string) ([][]byte, error) {
	args := make([]any, len(keys))
	for i, key := range keys {
		args[i] = s.config.Prefix + key
	}
	rows, err := tx.QueryContext(ctx, s.sql.lock(len(keys)), args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	states := make([][]byte, len(keys))
	for rows.Next() {
		var key string
		var state []byte
		if err := rows.Scan(&key, &state); err != nil {
			return nil, err
		}
		at := slices.Index(args, any(key))
		if at < 0 {
			return nil, backoff.Permanent(errors.New("the key column does not compare byte for byte: make the table as Schema says"))
		}
		states[at] = state
	}
	return states, rows.Err()
}

func (s *Store) now(ctx context.Context, query func(context.Context, string, ...any) *sql.Row) (time.Time, error) {
	if s.config.Clock != nil {
		return s.config.Clock.Now(), nil
	}
	var micros int64
	err := query(ctx, s.sql.now()).Scan(&micros)
	return time.UnixMicro(micros), err
}
