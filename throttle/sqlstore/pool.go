package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// unfitError is the failure of a transaction that changed nothing, on a connection that is broken or read-only.
type unfitError struct{ error }

func (e unfitError) Unwrap() error { return e.error }

// transact runs work in a transaction and commits it. Work that failed has changed nothing, and is
// tried again unless its error is permanent. A commit that failed may have, and is not.
func (s *Store) transact(ctx context.Context, work func(transaction) error) error {
	waits := &backoff.ExponentialBackOff{InitialInterval: time.Millisecond, RandomizationFactor: 1, Multiplier: 1.5, MaxInterval: 20 * time.Millisecond}
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, s.onFitConnection(ctx, work) },
		backoff.WithBackOff(waits), backoff.WithMaxTries(uint(s.config.Retries)+1))
	return err
}

// onFitConnection gets past the connections that a failover has left in the pool: it tries each idle one, and then a new one.
func (s *Store) onFitConnection(ctx context.Context, work func(transaction) error) error {
	for idle := s.config.DB.Stats().Idle; ; idle-- {
		err := s.onConnection(ctx, work)
		_, unfit := errors.AsType[unfitError](err)
		if !unfit {
			return err
		}
		if idle == 0 {
			return backoff.Permanent(err)
		}
	}
}

// onConnection runs work once. If that fails and the connection cannot write, it leaves the pool,
// which would otherwise keep it for as long as its server answers.
func (s *Store) onConnection(ctx context.Context, work func(transaction) error) error {
	conn, err := s.config.DB.Conn(ctx)
	if err != nil {
		return backoff.Permanent(err)
	}
	defer conn.Close()
	err = s.inTransaction(ctx, conn, work)
	if err == nil || ctx.Err() != nil || s.canWrite(ctx, conn) {
		return err
	}
	_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // closes it
	_, permanent := errors.AsType[*backoff.PermanentError](err)
	if permanent {
		return err
	}
	return unfitError{err}
}

// canWrite asks the server, because drivers have no common way to show an error's code.
func (s *Store) canWrite(ctx context.Context, conn *sql.Conn) bool {
	err := s.inTransaction(ctx, conn, func(tx transaction) error {
		_, err := s.serverTime(ctx, tx)
		return err
	})
	return err == nil || showsPooler(err)
}

func (s *Store) inTransaction(ctx context.Context, conn *sql.Conn, work func(transaction) error) error {
	// At this level MySQL locks no gaps, so two new rows cannot deadlock.
	tx, err := conn.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	err = work(transaction{tx, s.behindPooler.Load()})
	if err == nil {
		return backoff.Permanent(tx.Commit())
	}
	if showsPooler(err) {
		s.behindPooler.Store(true)
	}
	return err
}
