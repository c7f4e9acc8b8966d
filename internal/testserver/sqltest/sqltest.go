// Package sqltest gives a test the databases at PACELINE_TEST_POSTGRES and PACELINE_TEST_MYSQL, or skips it.
// It also runs servers of a test's own, for failovers and pooling.
package sqltest

import (
	"database/sql"
	"fmt"
	"net/url"
	"testing"

	_ "github.com/go-sql-driver/mysql" // registers "mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // registers "pgx"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/throttle/sqlstore"
)

// Config returns the settings of a store on a table that is dropped when the test ends. Name is POSTGRES or MYSQL.
func Config(t testing.TB, name string) sqlstore.Config {
	t.Helper()
	driver, source, dialect := "pgx", testserver.Need(t, name), sqlstore.Postgres
	if u, err := url.Parse(source); err == nil && u.Scheme == "mysql" {
		driver, source, dialect = "mysql", fmt.Sprintf("%s@tcp(%s)%s", u.User, u.Host, u.Path), sqlstore.MySQL
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		t.Fatal(err)
	}
	table := testserver.Name()
	t.Cleanup(func() {
		_, _ = db.Exec("DROP TABLE " + table)
		_ = db.Close()
	})
	return sqlstore.Config{DB: db, Dialect: dialect, Table: table}
}
