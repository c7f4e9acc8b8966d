package throttle_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle"
)

func Example() {
	bucket, err := throttle.NewBucket(throttle.Config{
		Name:   "crm",
		Store:  throttle.NewMemoryStore(), // redisstore.New(rdb) shares the quota between processes
		Limits: []throttle.Limit{throttle.Rate(100, time.Second)},
	})
	if err != nil {
		log.Fatal(err)
	}
	for i := range 3 {
		if err := bucket.AcquireToken(context.Background(), 5*time.Second); err != nil {
			log.Fatal(err)
		}
		fmt.Println("call", i)
	}
	fmt.Println(bucket.Explain()[0])
	// Output:
	// call 0
	// call 1
	// call 2
	// at most 100 requests in any second, evenly spaced: one every 10.15ms; shared by all
}

func ExampleBucket_Take() {
	clock := clockwork.NewFakeClock()
	bucket, err := throttle.NewBucket(throttle.Config{
		Name:   "login",
		Store:  throttle.NewMemoryStore(),
		Limits: []throttle.Limit{throttle.TokenBucket(2, 1, time.Minute).PerTenant()},
		Clock:  clock,
	})
	if err != nil {
		log.Fatal(err)
	}
	for range 4 {
		d, err := bucket.Take(context.Background(), throttle.Request{Tenant: "acme"})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(d.Granted, d.Remaining, d.RetryAfter)
		clock.Advance(d.RetryAfter)
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 1m0s
	// true 0 0s
}

func ExampleGrant_Settle() {
	ctx := context.Background()
	bucket, err := throttle.NewBucket(throttle.Config{
		Name:   "llm",
		Store:  throttle.NewMemoryStore(),
		Limits: []throttle.Limit{throttle.Rate(1000, time.Minute).Cost("tokens")},
	})
	if err != nil {
		log.Fatal(err)
	}
	grant, err := bucket.Acquire(ctx, time.Second, throttle.Request{Costs: map[string]int64{"tokens": 600}})
	if err != nil {
		log.Fatal(err)
	}
	if err := grant.Settle(ctx, map[string]int64{"tokens": 250}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(bucket.Available(ctx, throttle.Request{}))

	_, err = bucket.Acquire(ctx, time.Second, throttle.Request{Costs: map[string]int64{"tokens": 800}})
	fmt.Println(errors.Is(err, throttle.ErrTimeout))
	// Output:
	// 750 <nil>
	// true
}
