package sqlstore

import (
	"context"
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
	now, err := s.now(ctx, s.config.DB.QueryRowContext)
	cutoff := now.Add(-s.config.IdleLifetime).UnixMicro()
	for after := any(s.config.Prefix); err == nil; {
		var keys []any
		if keys, err = s.idlePage(ctx, cutoff, after); err != nil || len(keys) == 0 {
			break
		}
		result, err := s.config.DB.ExecContext(ctx, s.sql.deleteIdle(len(keys)), append([]any{cutoff}, keys...)...)
		if err != nil {
			return deleted, fmt.Errorf("sqlstore: pruning: %w", err)
		}
		count, _ := result.RowsAffected() // both databases count them
		deleted, after = deleted+count, keys[len(keys)-1]
	}
	if err != nil {
		return deleted, fmt.Errorf("sqlstore: pruning: %w", err)
	}
	return deleted, nil
}

func (s *Store) idlePage(ctx context.Context, cutoff int64, after any) (keys []any, err error) {
	rows, err := s.config.DB.QueryContext(ctx, s.sql.idlePage(), cutoff, after, s.config.Prefix+"\x7f")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var key string
		if err := rows.Scan(&key); err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, rows.Err()
}
