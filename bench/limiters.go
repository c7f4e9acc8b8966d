package main

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/throttled/throttled/v2"
	throttledstore "github.com/throttled/throttled/v2/store/goredisstore.v9"
	"github.com/ulule/limiter/v3"
	ululestore "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/redisstore"
)

// limit is a cap for each key, or one cap if there are no tenants.
type limit struct {
	Name     string
	N, Burst int
	Period   time.Duration
	Tenants  bool
	Shape    shape
}

// shape is the kind of limit that paceline is given. A peer has its own one kind, and for bothCaps asks twice.
type shape int

const (
	tokenBucket shape = iota
	fixedWindow
	bothCaps // a token bucket for each tenant, and one that they share
)

// decider decides one request. If it refuses, it says when to ask again.
type decider func(key string) (granted bool, wait time.Duration)

func connect(delay time.Duration) *redis.Client { return connectTo(server("REDIS"), delay) }

func connectTo(url string, delay time.Duration) *redis.Client {
	options := must(redis.ParseURL(url))
	options.PoolSize, options.ContextTimeoutEnabled = 64, true
	if delay > 0 {
		options.PoolSize = 512
		options.Dialer = func(_ context.Context, network, address string) (net.Conn, error) {
			return delayed(must(net.Dial(network, address)), delay), nil
		}
	}
	return redis.NewClient(options)
}

func newBucket(store throttle.Store, l limit, rule throttle.Limit) *throttle.Bucket {
	if l.Tenants {
		rule = rule.PerTenant()
	}
	return must(throttle.NewBucket(throttle.Config{Name: l.Name, Store: store, Limits: []throttle.Limit{rule}}))
}

// shaped returns a bucket of the limit's shape.
func shaped(store throttle.Store, l limit) *throttle.Bucket {
	rule := throttle.GCRA(int64(l.N), l.Period, int64(l.Burst))
	switch l.Shape {
	case fixedWindow:
		rule = throttle.FixedWindow(int64(l.N), l.Period)
	case bothCaps:
		return must(throttle.NewBucket(throttle.Config{Name: l.Name, Store: store, Limits: []throttle.Limit{rule, rule.PerTenant()}}))
	}
	return newBucket(store, l, rule)
}

func acquiring(b *throttle.Bucket, tenants bool, timeout time.Duration) decider {
	return func(key string) (bool, time.Duration) {
		var err error
		if tenants {
			_, err = b.Acquire(ctx, timeout, throttle.Request{Tenant: key})
		} else {
			err = b.AcquireToken(ctx, timeout)
		}
		if err != nil && !errors.Is(err, throttle.ErrTimeout) {
			check(err)
		}
		return err == nil, 0
	}
}

func redisRate(l *redis_rate.Limiter, to limit) decider {
	return func(key string) (bool, time.Duration) {
		result := must(l.Allow(ctx, to.Name+key, redis_rate.Limit{Rate: to.N, Burst: to.Burst, Period: to.Period}))
		return result.Allowed > 0, result.RetryAfter
	}
}

// limiterNames are the limiters that newLimiter makes.
var limiterNames = []string{"paceline Acquire", "paceline Take", "redis_rate", "redis_rate, pipelined", "ulule", "ulule, pipelined", "throttled"}

func newLimiter(name string, client *redis.Client, l limit) decider {
	switch name {
	case "paceline":
		return acquiring(newBucket(redisstore.New(client), l, throttle.Rate(int64(l.N), l.Period)), l.Tenants, time.Minute)
	case "paceline Acquire":
		return acquiring(shaped(redisstore.New(client), l), l.Tenants, time.Second)
	case "paceline Take":
		b := shaped(redisstore.New(client), l)
		return func(key string) (bool, time.Duration) {
			d := must(b.Take(ctx, throttle.Request{Tenant: key}))
			return d.Granted, d.RetryAfter
		}
	}
	decide := newPeer(name, client, l)
	if l.Shape != bothCaps {
		return decide
	}
	return func(key string) (bool, time.Duration) {
		if granted, wait := decide(key); !granted {
			return false, wait
		}
		return decide("")
	}
}

func newPeer(name string, client *redis.Client, l limit) decider {
	switch name {
	case "redis_rate":
		return redisRate(redis_rate.NewLimiter(client), l)
	case "redis_rate, pipelined":
		redisRate(redis_rate.NewLimiter(client), l)("warm") // a pipeline cannot load the script
		return redisRate(redis_rate.NewLimiter(must(client.AutoPipeline())), l)
	case "throttled":
		quota := throttled.RateQuota{MaxRate: throttled.PerDuration(l.N, l.Period), MaxBurst: l.Burst - 1}
		t := must(throttled.NewGCRARateLimiterCtx(must(throttledstore.NewCtx(client, l.Name)), quota))
		return func(key string) (bool, time.Duration) {
			for { // it gives up when it loses ten races in a row
				if limited, result, err := t.RateLimitCtx(ctx, key, 1); err == nil || errors.Is(err, redis.ErrClosed) {
					return !limited && err == nil, result.RetryAfter
				}
			}
		}
	}
	var commands ululestore.Client = client
	if name == "ulule, pipelined" {
		commands = must(client.AutoPipeline())
	}
	u := limiter.New(must(ululestore.NewStoreWithOptions(commands, limiter.StoreOptions{Prefix: l.Name})), limiter.Rate{Period: l.Period, Limit: int64(l.N)})
	return func(key string) (bool, time.Duration) {
		result := must(u.Get(ctx, key))
		return !result.Reached, max(10*time.Millisecond, time.Until(time.Unix(result.Reset, 0))) // its reset has whole seconds
	}
}

// await is each limiter's own way to wait: ask, and sleep for as long as it says.
func await(decide decider) {
	for {
		granted, wait := decide("")
		if granted {
			return
		}
		time.Sleep(wait)
	}
}
