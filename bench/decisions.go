package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// outOfReach is a limit that no contender can use up, and that each can represent.
func outOfReach(tenants bool) limit {
	return limit{Name: uniqueName(), N: 1e9, Burst: 1e9, Period: 1000 * time.Second, Tenants: tenants}
}

// hammer has callers decide for a span, and returns the decisions a second. Each must be a grant.
func hammer(decide decider, callers int, keys []string) float64 {
	var count atomic.Int64
	var stop atomic.Bool
	var all sync.WaitGroup
	began := time.Now()
	time.AfterFunc(*span, func() { stop.Store(true) })
	for range callers {
		all.Go(func() {
			for !stop.Load() {
				if granted, _ := decide(keys[rand.IntN(len(keys))]); !granted {
					log.Fatal("a request was refused far below the limit")
				}
				count.Add(1)
			}
		})
	}
	all.Wait()
	return float64(count.Load()) / time.Since(began).Seconds()
}

// verify checks that 64 callers who ask 256 times get exactly the 50 that a limit has.
func verify(name string, open func(limit) decider, keys []string) {
	decide := open(limit{Name: uniqueName(), N: 50, Burst: 50, Period: time.Hour, Tenants: len(keys) > 1})
	var granted atomic.Int64
	var all sync.WaitGroup
	for range 64 {
		all.Go(func() {
			for range 4 {
				if ok, _ := decide(keys[0]); ok {
					granted.Add(1)
				}
			}
		})
	}
	if all.Wait(); granted.Load() != 50 {
		log.Fatalf("%s granted %d of a limit of 50", name, granted.Load())
	}
}

var cpuLine = regexp.MustCompile(`used_cpu_(?:sys|user):([\d.]+)`)

func redisSeconds(client *redis.Client) (sum float64) {
	for _, m := range cpuLine.FindAllStringSubmatch(must(client.Info(ctx, "cpu").Result()), -1) {
		sum += must(strconv.ParseFloat(m[1], 64))
	}
	return sum
}

func delayNote(delay time.Duration) string { return map[bool]string{true: ", +1 ms"}[delay > 0] }

// load is who asks for decisions, and about what.
type load struct {
	callers int
	keys    []string
	shape   shape
}

func decisions() {
	comparisonHeader()
	hot, tenants := []string{""}, make([]string, 10_000)
	for i := range tenants {
		tenants[i] = fmt.Sprint("tenant-", i)
	}
	for _, delay := range []time.Duration{0, time.Millisecond} {
		note := delayNote(delay)
		for _, r := range []struct {
			what, goal string
			load
		}{
			{"Decisions/s, 10,000 keys, 256 callers, token bucket", "2x", load{256, tenants, tokenBucket}},
			{"The same, fixed window", "2x", load{256, tenants, fixedWindow}},
			{"The same, shared and per tenant", "2x", load{256, tenants, bothCaps}},
			{"Decisions/s, hot key, 64 callers", "3x", load{64, hot, tokenBucket}},
			{"Decisions/s, hot key, 512 callers", "10x", load{512, hot, tokenBucket}},
			{"A lone caller's latency, µs", "1x or less", load{1, hot, tokenBucket}},
		} {
			var contenders []contender
			for _, name := range limiterNames {
				if r.callers > 1 || (contender{name: name}).ours() || name == "redis_rate" {
					contenders = append(contenders, deciding(name, delay, r.load))
				}
			}
			results := race(contenders)
			if r.callers == 1 {
				compare(r.what+note, r.goal, contenders, results, 1, slices.Min)
				continue
			}
			compare(r.what+note, r.goal, contenders, results, 0, slices.Max)
			if r.callers <= 256 && r.shape == tokenBucket && delay == 0 {
				compare("Redis CPU for each of those, µs", "", contenders, results, 2, slices.Min)
			}
		}
	}
}

// deciding gives the decisions a second, the microseconds between two, and Redis's microseconds for one.
func deciding(name string, delay time.Duration, of load) contender {
	return contender{name, func() []float64 {
		client := connect(delay)
		defer client.Close()
		open := func(l limit) decider {
			l.Shape = of.shape
			return newLimiter(name, client, l)
		}
		verify(name, open, of.keys)
		decide, began, before := open(outOfReach(len(of.keys) > 1)), time.Now(), redisSeconds(client)
		rate := hammer(decide, of.callers, of.keys)
		return []float64{rate, 1e6 / rate, 1e6 * (redisSeconds(client) - before) / time.Since(began).Seconds() / rate}
	}}
}
