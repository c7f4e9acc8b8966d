// Command quickstart makes five calls at 100 a second, a cap that it shares with every other
// process on the same Redis.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/redisstore"
)

func main() {
	rdb := redis.NewClient(&redis.Options{Addr: cmp.Or(os.Getenv("REDIS_ADDR"), "127.0.0.1:6379")})
	bucket, err := throttle.NewBucket(throttle.Config{
		Name:   "crm",
		Store:  redisstore.New(rdb),
		Limits: []throttle.Limit{throttle.Rate(100, time.Second)},
	})
	if err != nil {
		log.Fatal(err)
	}
	for i := range 5 {
		if err := bucket.AcquireToken(context.Background(), 5*time.Second); err != nil {
			log.Fatal(err)
		}
		fmt.Println("call", i+1)
	}
}
