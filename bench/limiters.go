package main

import (
	"context"
	"errors"
	"net"
	"slices"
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
}

// decider decides one request. If it refuses, it says when to ask again.
type decider func(key string) (granted bool, wait time.Duration)

func connect(delay time.Duration) *redis.Client {
	options := must(redis.ParseURL(server("REDIS")))
	options.PoolSize, options.ContextTimeoutEnabled = 64, true
	if delay > 0 {
		options.PoolSize = 512
		options.Dialer = func(_ context.Context, network, address string) (net.Conn, error) {
			return delayed(must(net.Dial(network, address)), delay), nil
		}
	}
	return redis.NewClient(options)
}

// distant is a connection whose writes arrive late, without holding up the writer.
type distant struct {
	net.Conn
	delay time.Duration
	sent  chan packet
}

type packet struct {
	due  time.Time
	data []byte
}

func delayed(conn net.Conn, delay time.Duration) net.Conn {
	d := distant{conn, delay, make(chan packet, 1024)}
	go func() {
		for p := range d.sent {
			time.Sleep(time.Until(p.due))
			_, _ = conn.Write(p.data) // the reader sees a failure
		}
	}()
	return d
}

func (d distant) Write(data []byte) (int, error) {
	d.sent <- packet{time.Now().Add(d.delay), slices.Clone(data)}
	return len(data), nil
}

func newBucket(store throttle.Store, l limit, rule throttle.Limit) *throttle.Bucket {
	if l.Tenants {
		rule = rule.PerTenant()
	}
	return must(throttle.NewBucket(throttle.Config{Name: l.Name, Store: store, Limits: []throttle.Limit{rule}}))
}

func gcra(store throttle.Store, l limit) *throttle.Bucket {
	return newBucket(store, l, throttle.GCRA(int64(l.N), l.Period, int64(l.Burst)))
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
		return acquiring(gcra(redisstore.New(client), l), l.Tenants, time.Second)
	case "paceline Take":
		b := gcra(redisstore.New(client), l)
		return func(key string) (bool, time.Duration) {
			d := must(b.Take(ctx, throttle.Request{Tenant: key}))
			return d.Granted, d.RetryAfter
		}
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
