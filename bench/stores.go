package main

import (
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/time/rate"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/httplimit"
	"github.com/paceline-go/paceline/throttle/redisstore"
	"github.com/paceline-go/paceline/throttle/sqlstore"
)

func otherStores() {
	comparisonHeader()
	mysql := must(url.Parse(server("MYSQL")))
	database("PostgreSQL", sqlstore.Postgres, must(sql.Open("pgx", server("POSTGRES"))), "$1", "$2", "$3")
	database("MySQL", sqlstore.MySQL, must(sql.Open("mysql", fmt.Sprintf("%s@tcp(%s)%s?interpolateParams=true", mysql.User, mysql.Host, mysql.Path))), "?", "?", "?")

	contenders := []contender{
		inMemory("paceline", func(l limit) decider { return acquiring(shaped(throttle.NewMemoryStore(), l), false, 0) }),
		inMemory("x/time/rate", func(l limit) decider {
			limiter := rate.NewLimiter(rate.Limit(float64(l.N)/l.Period.Seconds()), l.Burst)
			return func(string) (bool, time.Duration) { return limiter.Allow(), 0 }
		}),
	}
	r := race(contenders)
	compare(fmt.Sprintf("Memory store, ns a decision (%.0f allocations)", r[0][1].median()), "1.5x or less, and none", contenders, r, 0, slices.Min)
	middleware()
}

func middleware() {
	client := connect(0)
	defer client.Close()
	addresses := make([]string, 10_000)
	for i := range addresses {
		addresses[i] = fmt.Sprintf("10.0.%d.%d:1", i/256, i%256)
	}
	on := func(name string, store throttle.Store) contender {
		return contender{name, func() []float64 {
			handler := httplimit.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), httplimit.Config{Bucket: shaped(store, outOfReach(true))})
			return []float64{hammer(func(address string) (bool, time.Duration) {
				w := httptest.NewRecorder()
				handler.ServeHTTP(w, &http.Request{RemoteAddr: address})
				return w.Code == http.StatusOK, 0
			}, 64, addresses)}
		}}
	}
	r := race([]contender{on("memory", throttle.NewMemoryStore()), on("Redis", redisstore.New(client))})
	row("Requests/s through the middleware, 10,000 clients, 64 callers", fmt.Sprintf("memory %v<br>Redis %v", r[0][0], r[1][0]), "", "", "")
}

func inMemory(name string, open func(limit) decider) contender {
	return contender{name, func() []float64 {
		verify(name, open, []string{""})
		decide, began := open(outOfReach(false)), time.Now()
		const count = 3_000_000
		allocations := testing.AllocsPerRun(count, func() { decide("") })
		return []float64{float64(time.Since(began).Nanoseconds()) / count, allocations}
	}}
}

func database(name string, dialect sqlstore.Dialect, db *sql.DB, marks ...any) {
	db.SetMaxOpenConns(4) // more only queue for the one row
	db.SetMaxIdleConns(4)
	ours, theirs := uniqueName(), uniqueName()
	store := must(sqlstore.New(sqlstore.Config{DB: db, Dialect: dialect, Table: ours}))
	check(store.CreateTable(ctx))
	must(db.Exec("CREATE TABLE " + theirs + " (name VARCHAR(64) PRIMARY KEY, tokens DOUBLE PRECISION, filled BIGINT)"))
	defer func() { must(db.Exec("DROP TABLE " + ours + ", " + theirs)) }()
	lock := fmt.Sprintf("SELECT tokens, filled FROM "+theirs+" WHERE name = %s FOR UPDATE", marks[0])
	save := fmt.Sprintf("UPDATE "+theirs+" SET tokens = %s, filled = %s WHERE name = %s", marks...)
	rowLock := func(l limit) decider {
		must(db.Exec(fmt.Sprintf("INSERT INTO "+theirs+" VALUES (%s, %s, %s)", marks...), l.Name, l.Burst, time.Now().UnixMicro()))
		return func(string) (granted bool, _ time.Duration) {
			var tokens float64
			var filled int64
			tx := must(db.Begin())
			check(tx.QueryRow(lock, l.Name).Scan(&tokens, &filled))
			now := time.Now().UnixMicro()
			tokens = min(float64(l.Burst), tokens+float64(now-filled)*float64(l.N)/float64(l.Period.Microseconds()))
			if granted = tokens >= 1; granted {
				must(tx.Exec(save, tokens-1, now, l.Name))
			}
			check(tx.Commit())
			return granted, 0
		}
	}
	on := func(name string, open func(limit) decider) contender {
		return contender{name, func() []float64 {
			verify(name, open, []string{""})
			return []float64{hammer(open(outOfReach(false)), 64, []string{""})}
		}}
	}
	contenders := []contender{on("paceline", func(l limit) decider { return acquiring(shaped(store, l), false, time.Second) }), on("FOR UPDATE", rowLock)}
	compare("Decisions/s, hot key, 64 callers, "+name, "10x", contenders, race(contenders), 0, slices.Max)
}
