package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/redis/go-redis/v9"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/redistest"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/redisstore"
	"github.com/paceline-go/paceline/throttle/storetest"
)

func TestConformance(t *testing.T) {
	for name, connect := range map[string]func(*testing.T) redis.UniversalClient{
		"Redis":  func(t *testing.T) redis.UniversalClient { return redistest.Client(t, redistest.URL(t)) },
		"Valkey": func(t *testing.T) redis.UniversalClient { return redistest.Client(t, testserver.Need(t, "VALKEY")) },
		"Cluster": func(t *testing.T) redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{redistest.Cluster(t)[0].Address}})
		},
		"Sentinel": func(t *testing.T) redis.UniversalClient {
			return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{redistest.Sentinel(t).Address}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := connect(t)
			defer client.Close()
			storetest.Run(t, func(_ *testing.T, clock clockwork.Clock) throttle.Store {
				return redisstore.New(client, redisstore.WithClock(clock))
			})
		})
	}
}

func TestTenantsSpreadOverAClusterAndEveryKeyExpires(t *testing.T) {
	t.Parallel()
	nodes := redistest.Cluster(t)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Address}})
	defer client.Close()
	b, _ := throttle.NewBucket(throttle.Config{Name: "{b}", Store: redisstore.New(client), Limits: []throttle.Limit{throttle.Rate(1, time.Hour).PerTenant()}})
	for i := range 60 {
		if d, err := b.Take(t.Context(), throttle.Request{Tenant: fmt.Sprint("}{", i/2)}); err != nil || d.Granted != (i%2 == 0) {
			t.Fatalf("call %d: %+v, %v", i, d, err)
		}
	}
	for _, node := range nodes {
		if space := node.Info(t.Context(), "keyspace").Val(); !strings.Contains(space, fmt.Sprintf("keys=%d,expires=%[1]d", node.DBSize(t.Context()).Val())) {
			t.Errorf("a node has %q", space)
		}
	}
}

// lossy drops one reply when it is told to.
type lossy struct {
	net.Conn
	lose *atomic.Bool
}

func (l lossy) Read(into []byte) (int, error) {
	n, err := l.Conn.Read(into)
	if n > 0 && l.lose.Swap(false) {
		return 0, io.EOF
	}
	return n, err
}

func TestAScriptWhoseReplyIsLostDoesNotRunTwice(t *testing.T) {
	var lose atomic.Bool
	options, _ := redis.ParseURL(redistest.URL(t))
	options.Dialer = func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		return lossy{conn, &lose}, err
	}
	client := redis.NewClient(options)
	defer client.Close()
	b, _ := throttle.NewBucket(throttle.Config{Name: testserver.Name(), Store: redisstore.New(client), Limits: []throttle.Limit{throttle.SlidingWindow(100, time.Hour).Cost("words")}})
	request := throttle.Request{Costs: map[string]int64{"words": 50}}
	d, _ := b.Take(t.Context(), request)
	lose.Store(true)
	err := d.Grant.Settle(t.Context(), map[string]int64{"words": 40})
	if left, _ := b.Available(t.Context(), request); !errors.Is(err, throttle.ErrStoreDown) || left != 60 {
		t.Errorf("a refund of 10 gave %v and left %d", err, left)
	}
}

func TestAKeyLivesForAsLongAsItsStateMatters(t *testing.T) {
	client, prefix, clock := redistest.Client(t, redistest.URL(t)), testserver.Name(), clockwork.NewFakeClock()
	store := redisstore.New(client, redisstore.WithPrefix(prefix), redisstore.WithClock(clock), redisstore.WithIdleLifetime(time.Hour))
	b, _ := throttle.NewBucket(throttle.Config{Name: "b", Store: store, Limits: []throttle.Limit{throttle.TokenBucket(100, 1, 7*time.Minute)}})
	for spent := range time.Duration(20) {
		d, err := b.Take(t.Context(), throttle.Request{})
		spare := client.PTTL(t.Context(), prefix+"{b}").Val() - (spent+1)*7*time.Minute
		if err != nil || d.Remaining != int64(99-spent) || spare < 29*time.Minute || spare > time.Hour {
			t.Fatalf("call %d gave %+v, %v, and the key outlives its state by %v", spent+1, d, err, spare)
		}
	}
}

func TestTooManyHoldersOfSlotsWaitAndBreakNothing(t *testing.T) {
	client := redistest.Client(t, testserver.Need(t, "REDIS"))
	layout := &engine.Layout{Scopes: [][]engine.Rule{{{Kind: engine.Paced, Family: 1}, {Kind: engine.Slots, Family: 5, N: 5000, Period: 60e6}}}}
	for _, store := range []throttle.Store{throttle.NewMemoryStore(), redisstore.New(client)} {
		names := []string{testserver.Name()}
		granted := func(holder int) bool {
			b := &engine.Batch{Names: names, Holder: float64(1e6 + holder), Ops: []engine.Op{{Verb: engine.Take, Keys: []int{0}, Layout: layout, Units: []float64{1}, Count: 1}}}
			if err := store.Update(t.Context(), b); err != nil {
				t.Fatal(err)
			}
			return b.Results[0].Outcome == engine.Done
		}
		for holder := range 2001 {
			if granted(holder) != (holder < 2000) {
				t.Fatalf("%T: holder %d", store, holder)
			}
		}
		if !granted(0) {
			t.Errorf("%T: one that holds slots got no more", store)
		}
	}
}
