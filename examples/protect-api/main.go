// Command protect-api serves an API whose clients may each place 10 orders a minute, however many
// copies of it run. nginx.conf puts nginx in front of it.
//
//	DATABASE_URL=postgres://... go run ./examples/protect-api
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"net/netip"
	"os"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/httplimit"
	"github.com/paceline-go/paceline/throttle/sqlstore"
	"github.com/paceline-go/paceline/tokens"
)

func main() {
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	check(err)
	store, err := sqlstore.New(sqlstore.Config{DB: db, Dialect: sqlstore.Postgres})
	check(err)
	check(store.CreateTable(context.Background()))
	go func() {
		for range time.Tick(10 * time.Minute) {
			if _, err := store.Prune(context.Background()); err != nil {
				log.Print(err)
			}
		}
	}()
	api, err := newAPI(store, clockwork.NewRealClock(), tokens.Random{})
	check(err)
	check((&http.Server{Addr: "127.0.0.1:8081", Handler: api, ReadHeaderTimeout: 10 * time.Second}).ListenAndServe())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func newAPI(store throttle.Store, clock clockwork.Clock, ids tokens.Generator) (http.Handler, error) {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, ids.Generate("order")) })
	bucket, err := throttle.NewBucket(throttle.Config{
		Name: "orders", Store: store, Clock: clock,
		Limits: []throttle.Limit{
			throttle.TokenBucket(10, 10, time.Minute).PerTenant(), // each client
			throttle.TokenBucket(500, 500, time.Second),           // all of them together
		},
	})
	return httplimit.Wrap(mux, httplimit.Config{
		Bucket:         bucket,
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")},
	}), err
}
