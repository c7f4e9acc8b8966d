package sqlstore

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Dialect names a kind of database.
type Dialect int

// The dialects. MySQL is also for MariaDB.
const (
	Postgres Dialect = iota + 1
	MySQL
)

var (
	validName   = regexp.MustCompile(`^\w+(\.\w+)?$`)
	validPrefix = regexp.MustCompile(`^[ -~]{0,60}$`)
)

// statements writes the SQL for one table. Its names are quoted.
type statements struct {
	dialect                    Dialect
	table, key, state, expires string
}

func newStatements(c Config) (s statements, err error) {
	if c.Dialect != Postgres && c.Dialect != MySQL {
		err = errors.New("the Dialect must be Postgres or MySQL")
	}
	if !validPrefix.MatchString(c.Prefix) {
		err = errors.Join(err, fmt.Errorf("the prefix %q must be printable ASCII of at most 60 bytes", c.Prefix))
	}
	s.dialect = c.Dialect
	quote := func(name string) string {
		if !validName.MatchString(name) {
			err = errors.Join(err, fmt.Errorf("the name %q may have only letters, digits and underscores", name))
		}
		mark := s.either(`"`, "`")
		return mark + strings.ReplaceAll(name, ".", mark+"."+mark) + mark
	}
	s.table, s.key = quote(cmp.Or(c.Table, "paceline_buckets")), quote(cmp.Or(c.KeyColumn, "bucket_key"))
	s.state, s.expires = quote(cmp.Or(c.StateColumn, "state")), quote(cmp.Or(c.ExpiresColumn, "expires_at"))
	return s, err
}

func (s statements) either(postgres, mysql string) string {
	if s.dialect == Postgres {
		return postgres
	}
	return mysql
}

// marks returns count placeholders, after those for skip earlier arguments.
func (s statements) marks(skip, count int) string {
	all := make([]string, count)
	for i := range all {
		all[i] = s.either("$"+strconv.Itoa(skip+i+1), "?")
	}
	return strings.Join(all, ", ")
}

// The expiry has no index, which every update of a busy row would have to change.
func (s statements) schema() string {
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (\n  %s %s PRIMARY KEY,\n  %s %s NOT NULL,\n  %s BIGINT NOT NULL\n)",
		s.table, s.key, s.either(`TEXT COLLATE "C"`, "VARBINARY(300)"), s.state, s.either("BYTEA", "MEDIUMBLOB"), s.expires)
}

func (s statements) lock(keys int) string {
	return fmt.Sprintf("SELECT %[2]s, %[3]s FROM %[1]s WHERE %[2]s IN (%[4]s) ORDER BY %[2]s FOR UPDATE", s.table, s.key, s.state, s.marks(0, keys))
}

// now reads Unix microseconds, and whether the server is read-only. It also has PostgreSQL end the
// transaction of a process that freezes while it holds the locks.
func (s statements) now() string {
	return s.either(
		"SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint, current_setting('transaction_read_only')::boolean"+
			" FROM set_config('idle_in_transaction_session_timeout', '5s', true)",
		"SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)), CONCAT(@@read_only) NOT IN ('0', 'OFF') OR CONCAT(@@innodb_read_only) NOT IN ('0', 'OFF')")
}

func (s statements) save(count int, replace bool) string {
	rows := make([]string, count)
	for i := range rows {
		rows[i] = "(" + s.marks(3*i, 3) + ")"
	}
	insert := fmt.Sprintf("INSERT INTO %s (%s, %s, %s) VALUES %s", s.table, s.key, s.state, s.expires, strings.Join(rows, ", "))
	if !replace {
		return insert
	}
	return insert + fmt.Sprintf(s.either(
		" ON CONFLICT (%[1]s) DO UPDATE SET %[2]s = EXCLUDED.%[2]s, %[3]s = EXCLUDED.%[3]s",
		" ON DUPLICATE KEY UPDATE %[2]s = VALUES(%[2]s), %[3]s = VALUES(%[3]s)"), s.key, s.state, s.expires)
}

func (s statements) idlePage() string {
	return fmt.Sprintf("SELECT %[2]s FROM %[1]s WHERE %[3]s < %[4]s AND %[2]s > %[5]s AND %[2]s < %[6]s ORDER BY %[2]s LIMIT %[7]d",
		s.table, s.key, s.expires, s.marks(0, 1), s.marks(1, 1), s.marks(2, 1), pageSize)
}

func (s statements) deleteIdle(keys int) string {
	return fmt.Sprintf("DELETE FROM %s WHERE %s < %s AND %s IN (%s)", s.table, s.expires, s.marks(0, 1), s.key, s.marks(1, keys))
}
