package sqlstore

import (
	"context"
	"database/sql"
	"errors"
)

// transaction runs statements.
//
// A pooler such as PgBouncer may give each transaction another session, where the statements that
// a driver has cached are missing or their names taken. Behind one, each statement is prepared
// and closed on the spot, which bypasses that cache and takes two more round trips.
type transaction struct {
	tx           *sql.Tx
	behindPooler bool
}

// showsPooler reports whether err is PostgreSQL's duplicate_prepared_statement or invalid_sql_statement_name.
func showsPooler(err error) bool {
	var coded interface{ SQLState() string }
	return errors.As(err, &coded) && (coded.SQLState() == "42P05" || coded.SQLState() == "26000")
}

func (t transaction) exec(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if !t.behindPooler {
		return t.tx.ExecContext(ctx, query, args...)
	}
	statement, err := t.tx.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer statement.Close()
	return statement.ExecContext(ctx, args...)
}

// query calls scan for each row.
func (t transaction) query(ctx context.Context, query string, args []any, scan func(*sql.Rows) error) error {
	run := func(ctx context.Context, args ...any) (*sql.Rows, error) {
		return t.tx.QueryContext(ctx, query, args...)
	}
	if t.behindPooler {
		statement, err := t.tx.PrepareContext(ctx, query)
		if err != nil {
			return err
		}
		defer statement.Close()
		run = statement.QueryContext
	}
	rows, err := run(ctx, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		err = scan(rows)
		if err != nil {
			return err
		}
	}
	return rows.Err()
}
