package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/paceline-go/paceline/internal/testserver/sqltest"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/sqlstore"
)

// poolSize is more than the default Retries.
const poolSize = 12

// endpoint is like a managed database's host name: a failover moves it, and open connections stay where they are.
type endpoint struct {
	address atomic.Value
	dials   atomic.Int64
}

func (e *endpoint) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	e.dials.Add(1)
	return new(net.Dialer).DialContext(ctx, network, e.address.Load().(string))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fill leaves poolSize idle connections in db.
func fill(t *testing.T, db *sql.DB) {
	t.Helper()
	db.SetMaxIdleConns(poolSize)
	for range poolSize {
		conn, err := db.Conn(t.Context())
		must(t, err)
		defer conn.Close()
	}
}

func tenAnHour(t *testing.T, config sqlstore.Config) (take func() (left int64, err error)) {
	t.Helper()
	bucket, err := throttle.NewBucket(throttle.Config{
		Name: "b", Store: open(t, config), Limits: []throttle.Limit{throttle.SlidingWindow(10, time.Hour)}, StoreTimeout: time.Minute,
	})
	must(t, err)
	return func() (int64, error) {
		decision, err := bucket.Take(t.Context(), throttle.Request{})
		return decision.Remaining, err
	}
}

func TestAPoolFollowsAPromotedPostgresStandby(t *testing.T) {
	t.Parallel()
	primary, standby := sqltest.PostgresPair(t)
	var name endpoint
	name.address.Store(primary.Address)
	settings, err := pgx.ParseConfig(primary.URL())
	must(t, err)
	settings.DialFunc = name.dial
	db := stdlib.OpenDB(*settings)
	defer db.Close()
	take := tenAnHour(t, sqlstore.Config{DB: db, Dialect: sqlstore.Postgres})
	_, err = take()
	must(t, err)

	primary.Demote()
	standby.Promote()
	for range 3 {
		before := name.dials.Load()
		_, err = take()
		if dials := name.dials.Load() - before; !errors.Is(err, throttle.ErrStoreDown) || dials > 2 {
			t.Fatalf("while the name leads to the old primary: %v, after %d dials", err, dials)
		}
	}
	fill(t, db)
	name.address.Store(standby.Address)
	moved := time.Now()
	left, err := take()
	if left != 8 || err != nil {
		t.Fatalf("the first call after the name moved left %d: %v", left, err)
	}
	t.Logf("recovered in %v", time.Since(moved))
}

func TestAPoolLeavesAReadOnlyMySQL(t *testing.T) {
	t.Parallel()
	old, oldRoot := sqltest.MariaDB(t)
	promoted, _ := sqltest.MariaDB(t)
	for _, user := range []string{"app", "root"} { // read_only does not stop root from writing
		t.Run(user, func(t *testing.T) {
			var name endpoint
			settings := mysql.NewConfig()
			settings.User, settings.DBName, settings.DialFunc = user, "app", name.dial
			connector, err := mysql.NewConnector(settings)
			must(t, err)
			db := sql.OpenDB(connector)
			defer db.Close()
			config := sqlstore.Config{DB: db, Dialect: sqlstore.MySQL, Table: user}

			// The servers do not replicate, so what is left tells which one answered.
			db.SetMaxIdleConns(0)
			name.address.Store(promoted)
			_, err = tenAnHour(t, config)()
			must(t, err)
			_, err = oldRoot.Exec("SET GLOBAL read_only = OFF")
			must(t, err)
			name.address.Store(old)
			take := tenAnHour(t, config)
			fill(t, db)

			_, err = oldRoot.Exec("SET GLOBAL read_only = ON")
			must(t, err)
			name.address.Store(promoted)
			moved := time.Now()
			left, err := take()
			if left != 8 || err != nil {
				t.Fatalf("the first call after the name moved left %d: %v", left, err)
			}
			t.Logf("recovered in %v", time.Since(moved))
		})
	}
}
