package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/paceline-go/paceline/throttle/redisstore"
)

func (s *Store) useRedis(o options) (err error) {
	var secure *tls.Config
	if s.Address.TLS {
		if secure, err = o.tls.Load(); err != nil {
			return err
		}
	}
	u, others := *s.Address.URL, s.Address.Hosts[1:]
	u.Scheme = "redis"
	switch s.Address.Kind {
	case "redis+cluster":
		parsed, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return err
		}
		parsed.Addrs, parsed.TLSConfig, parsed.ContextTimeoutEnabled = append(parsed.Addrs, others...), secure, true
		s.redis = redis.NewClusterClient(parsed)
	case "redis+sentinel":
		var master string
		if !u.Query().Has("master_name") {
			master, u.Path, _ = strings.Cut(u.Path[1:], "/")
		}
		parsed, err := redis.ParseFailoverURL(u.String())
		if err != nil {
			return err
		}
		parsed.MasterName, parsed.SentinelAddrs = cmp.Or(master, parsed.MasterName), append(parsed.SentinelAddrs, others...)
		parsed.TLSConfig, parsed.ContextTimeoutEnabled = secure, true
		s.redis = redis.NewFailoverClient(parsed)
	default:
		parsed, err := redis.ParseURL(u.String())
		if err != nil {
			return err
		}
		parsed.TLSConfig, parsed.ContextTimeoutEnabled = secure, true
		s.redis = redis.NewClient(parsed)
	}
	s.Store = redisstore.New(s.redis, redisstore.WithPrefix(cmp.Or(o.prefix, "paceline:")), redisstore.WithIdleLifetime(time.Duration(o.idle)))
	return nil
}

// Warnings returns the ways in which a Redis would hand spent quota back. Slow says that a limit spans hours.
func (s *Store) Warnings(ctx context.Context, slow bool) (warnings []string) {
	if s.redis == nil {
		return nil
	}
	setting := func(name string) (string, bool) {
		value, known := s.redis.ConfigGet(ctx, name).Val()[name]
		return value, known
	}
	policy, known := setting("maxmemory-policy")
	if !known {
		return []string{"Redis does not show its settings: make sure that maxmemory-policy is noeviction"}
	}
	if limit, _ := setting("maxmemory"); policy != "noeviction" && limit != "0" {
		warnings = append(warnings, "Redis evicts keys when it is full ("+policy+"), which hands spent quota back: set maxmemory-policy noeviction")
	} else if policy != "noeviction" {
		warnings = append(warnings, "Redis will evict keys ("+policy+") once it is given a maxmemory: set maxmemory-policy noeviction")
	}
	if journal, _ := setting("appendonly"); slow && journal == "no" {
		warnings = append(warnings, "a restart of Redis would forget what was spent of an hourly, daily or monthly quota: set appendonly yes")
	}
	return warnings
}
