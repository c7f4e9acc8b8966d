package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
)

// pageSize is the most rows that Prune locks at a time.
const pageSize = 500

// Schema returns the statement that creates the table, for a migration tool. The expiry is in Unix microseconds.
func (s *Store) Schema() string { return s.sql.schema() }

// CreateTable creates the table if it is missing. Processes may call it at the same time, and
// need no right to create tables once it exists.
func (s *Store) CreateTable(ctx context.Context) error {
	exists := func() bool {
		_, err := s.config.DB.ExecContext(ctx, "SELECT 1 FROM "+s.sql.table+" WHERE 1 = 0")
		return err == nil
	}
	if exists() {
		return nil
	}
	if _, err := s.config.DB.ExecContext(ctx, s.Schema()); err != nil && !exists() {
		return fmt.Errorf("sqlstore: creating the table %s: %w", s.sql.table, err)
	}
	return nil
}

// Prune deletes the rows under the prefix that have been idle for IdleLifetime, a page at a time, and counts them.
func (s *Store) Prune(ctx context.Context) (deleted int64, err error) {
	for after := any(s.config.Prefix); ; {
		var keys []any
		var count int64
		err = s.transact(ctx, func(tx transaction) (err error) {
			keys, count, err = s.prunePage(ctx, tx, after)
			return err
		})
		if err != nil {
			return deleted, fmt.Errorf("sqlstore: pruning: %w", err)
		}
		if len(keys) == 0 {
			return deleted, nil
		}
		deleted, after = deleted+count, keys[len(keys)-1]
	}
}

// prunePage finds the next idle keys, and deletes those that are still idle.
func (s *Store) prunePage(ctx context.Context, tx transaction, after any) (keys []any, deleted int64, err error) {
	now, err := s.now(ctx, tx)
	if err != nil {
		return nil, 0, err
	}
	cutoff := now.Add(-s.config.IdleLifetime).UnixMicro()
	err = tx.query(ctx, s.sql.idlePage(), []any{cutoff, after, s.config.Prefix + "\x7f"}, func(row *sql.Rows) error {
		var key string
		err := row.Scan(&key)
		keys = append(keys, key)
		return err
	})
	if err != nil || len(keys) == 0 {
		return nil, 0, err
	}
	result, err := tx.exec(ctx, s.sql.deleteIdle(len(keys)), append([]any{cutoff}, keys...)...)
	if err != nil {
		return nil, 0, err
	}
	deleted, err = result.RowsAffected()
	return keys, deleted, err
}
