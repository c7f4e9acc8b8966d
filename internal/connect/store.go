package connect

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/internal/config"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/dynamostore"
	"github.com/paceline-go/paceline/throttle/sqlstore"
)

// Store is a store that has not been reached yet.
type Store struct {
	throttle.Store
	Address config.Store
	redis   redis.UniversalClient
	db      *sql.DB
}

// options are the parameters in a store's URL that are ours, and not its client's.
type options struct {
	prefix, table, endpoint, region string
	tls                             config.TLS
	idle                            config.Duration
	retries                         int
}

func takeOptions(u *url.URL) (o options, err error) {
	query := u.Query()
	take := func(name string) string {
		defer query.Del(name)
		return query.Get(name)
	}
	o = options{prefix: take("prefix"), table: take("table"), endpoint: take("endpoint"), region: take("region")}
	o.tls = config.TLS{CA: take("ca"), Cert: take("cert"), Key: take("key")}
	if idle := take("idle_lifetime"); idle != "" {
		err = o.idle.UnmarshalText([]byte(idle))
	}
	if retries := take("retries"); retries != "" && err == nil {
		o.retries, err = strconv.Atoi(retries)
	}
	u.RawQuery = query.Encode()
	return o, err
}

// Store makes the client of a store. It does not connect.
func (c *Connector) Store(text string) (*Store, error) {
	address, err := config.ParseStore(text)
	if err != nil {
		return nil, err
	}
	s := &Store{Address: address}
	o, err := takeOptions(address.URL)
	switch {
	case err != nil:
	case address.Kind == "memory":
		s.Store = throttle.NewMemoryStore()
	case address.Kind == "dynamodb":
		err = s.useDynamoDB(c, o)
	case address.Kind == "postgres" || address.Kind == "mysql":
		err = s.useSQL(o)
	default:
		err = s.useRedis(o)
	}
	if err != nil {
		return nil, config.Mistakes{fmt.Sprintf("store %v: %v", address, err)}
	}
	return s, nil
}

func (s *Store) useDynamoDB(c *Connector, o options) error {
	settings, err := c.awsIn(o.region)
	client := dynamodb.NewFromConfig(settings, func(d *dynamodb.Options) {
		if o.endpoint != "" {
			d.BaseEndpoint = &o.endpoint
		}
	})
	s.Store = dynamostore.New(dynamostore.Config{
		Client: client, Table: cmp.Or(o.table, s.Address.URL.Host), Prefix: o.prefix, IdleLifetime: time.Duration(o.idle), Retries: o.retries,
	})
	return err
}

func (s *Store) useSQL(o options) (err error) {
	settings, u := sqlstore.Config{Table: o.table, Prefix: o.prefix, IdleLifetime: time.Duration(o.idle), Retries: o.retries}, s.Address.URL
	if s.Address.Kind == "postgres" {
		u.Host = strings.Join(s.Address.Hosts, ",")
		parsed, err := pgx.ParseConfig(u.String())
		if err != nil {
			return cmp.Or(errors.Unwrap(err), errors.New("PostgreSQL does not take this URL")) // err repeats the URL
		}
		if parsed.ValidateConnect == nil { // pass over standbys, among the hosts and among a name's addresses
			parsed.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
		}
		if !u.Query().Has("default_query_exec_mode") { // a pooler cannot keep named statements
			parsed.DefaultQueryExecMode = pgx.QueryExecModeExec
		}
		s.db, settings.Dialect = stdlib.OpenDB(*parsed), sqlstore.Postgres
	} else {
		// The server ends the transaction of a worker that freezes, after wait_timeout.
		parsed, err := mysql.ParseDSN(fmt.Sprintf("tcp(%s)/%s?interpolateParams=true&wait_timeout=5&%s", u.Host, strings.TrimPrefix(u.Path, "/"), u.RawQuery))
		if err == nil && o.tls != (config.TLS{}) {
			parsed.TLS, err = o.tls.Load()
		}
		if err != nil {
			return err
		}
		parsed.User, parsed.Logger = u.User.Username(), &mysql.NopLogger{}
		parsed.Passwd, _ = u.User.Password()
		connector, err := mysql.NewConnector(parsed)
		if err != nil {
			return err
		}
		s.db, settings.Dialect = sql.OpenDB(connector), sqlstore.MySQL
		s.db.SetConnMaxIdleTime(3 * time.Second)
	}
	s.db.SetMaxOpenConns(8)
	s.db.SetMaxIdleConns(8)
	settings.DB = s.db
	s.Store, err = sqlstore.New(settings)
	return err
}

// Reach checks that the store answers, and creates its table if it needs one and has none.
func (s *Store) Reach(ctx context.Context, log *zap.Logger) (err error) {
	quick, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	switch store := s.Store.(type) {
	case *sqlstore.Store:
		if err = s.db.PingContext(quick); err == nil {
			err = store.CreateTable(quick)
		}
	case *dynamostore.Store:
		if err = store.CreateTable(ctx); errors.Is(err, dynamostore.ErrNoTTL) {
			log.Warn("idle items will stay in the table", zap.Error(err))
			err = nil
		}
	}
	if err == nil {
		_, err = throttle.NewRecord(s.Store, "check", time.Second).Has(quick, []string{"check"})
	}
	if err != nil && !errors.Is(err, throttle.ErrStoreBusy) {
		return fmt.Errorf("cannot use the store %v: %w", s.Address, err)
	}
	return nil
}

// Tidy deletes a database's idle rows every few minutes, until ctx ends. Other stores expire their own.
func (s *Store) Tidy(ctx context.Context, log *zap.Logger) {
	for store, ok := s.Store.(*sqlstore.Store); ok; {
		if _, err := store.Prune(ctx); err != nil && ctx.Err() == nil {
			log.Warn("idle rows were not deleted", zap.Error(err))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(10 * time.Minute):
		}
	}
}

// Close closes the store's client.
func (s *Store) Close() {
	if s.redis != nil {
		_ = s.redis.Close()
	}
	if s.db != nil {
		_ = s.db.Close()
	}
}
