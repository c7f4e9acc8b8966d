package sqlstore_test

import (
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/internal/testserver/sqltest"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/sqlstore"
	"github.com/paceline-go/paceline/throttle/storetest"
)

func onEach(t *testing.T, test func(*testing.T, sqlstore.Config)) {
	for _, name := range []string{"POSTGRES", "MYSQL"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, sqltest.Config(t, name))
		})
	}
}

func open(t *testing.T, config sqlstore.Config) *sqlstore.Store {
	t.Helper()
	store, err := sqlstore.New(config)
	if err == nil {
		err = store.CreateTable(t.Context())
	}
	if err != nil {
		t.Error(err)
	}
	return store
}

func TestConformance(t *testing.T) {
	onEach(t, func(t *testing.T, config sqlstore.Config) {
		config.KeyColumn, config.StateColumn, config.Prefix = "key", "order", "app:"
		var racers sync.WaitGroup
		for range 4 {
			racers.Go(func() { open(t, config) })
		}
		racers.Wait()
		storetest.Run(t, func(t *testing.T, clock clockwork.Clock) throttle.Store {
			config.Clock = clock
			return open(t, config)
		})
	})
}

func TestPruneDeletesOnlyIdleRowsUnderItsPrefix(t *testing.T) {
	onEach(t, func(t *testing.T, config sqlstore.Config) {
		clock := clockwork.NewFakeClock()
		fill := func(prefix string, count int, ttl time.Duration) *sqlstore.Store {
			config.Prefix, config.Clock = prefix, clock
			store, keys := open(t, config), make([]string, count)
			for i := range keys {
				keys[i] = fmt.Sprint(ttl, i)
			}
			if err := throttle.NewRecord(store, "r", ttl).Add(t.Context(), keys); err != nil {
				t.Fatal(err)
			}
			return store
		}
		fill("b:", 5, time.Second)
		fill("a:", 7, time.Hour)
		store := fill("a:", 1200, time.Second)
		for _, want := range []int64{0, 1200, 0} {
			clock.Advance(40 * time.Second)
			if got, err := store.Prune(t.Context()); got != want || err != nil {
				t.Errorf("pruned %d, %v: want %d", got, err, want)
			}
		}
	})
}

func TestNamesStayNames(t *testing.T) {
	_, err := sqlstore.New(sqlstore.Config{Dialect: sqlstore.MySQL, Table: "t`; DROP TABLE t"})
	if err == nil || !strings.Contains(err.Error(), "only letters") || !strings.Contains(err.Error(), "DB is required") {
		t.Errorf("got %v", err)
	}
}

func ExampleStore_Schema() {
	store, _ := sqlstore.New(sqlstore.Config{DB: new(sql.DB), Dialect: sqlstore.Postgres, Table: "app.limits"})
	fmt.Println(store.Schema())
	// Output:
	// CREATE TABLE IF NOT EXISTS "app"."limits" (
	//   "bucket_key" TEXT COLLATE "C" PRIMARY KEY,
	//   "state" BYTEA NOT NULL,
	//   "expires_at" BIGINT NOT NULL
	// )
}
