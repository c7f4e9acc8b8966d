package sqlstore_test

import (
	"database/sql"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/internal/testserver/sqltest"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/storetest"
)

func TestPgxDefaultsBehindPgBouncer(t *testing.T) {
	t.Parallel()
	config := sqltest.Config(t, "POSTGRES")
	db, err := sql.Open("pgx", sqltest.PgBouncer(t))
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	config.DB = db
	storetest.Run(t, func(t *testing.T, clock clockwork.Clock) throttle.Store {
		config := config
		config.Clock = clock
		return open(t, config)
	})

	db.SetMaxIdleConns(0) // a new connection prepares what the server's already has
	clock := clockwork.NewFakeClock()
	config.Prefix, config.Clock = "idle:", clock
	for range 3 {
		must(t, throttle.NewRecord(open(t, config), "r", time.Second).Add(t.Context(), []string{"a", "b"}))
		clock.Advance(time.Hour)
		pruned, err := open(t, config).Prune(t.Context())
		if pruned != 2 || err != nil {
			t.Errorf("pruned %d of 2: %v", pruned, err)
		}
	}
}
