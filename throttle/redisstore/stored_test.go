package redisstore_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/redistest"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/redisstore"
)

func sampleBucket(store throttle.Store, clock clockwork.Clock) *throttle.Bucket {
	b, _ := throttle.NewBucket(throttle.Config{Name: "crm", Version: "2", Store: store, Clock: clock, Limits: []throttle.Limit{
		throttle.Rate(10, time.Minute), throttle.Daily(500, time.UTC), throttle.Rate(900, time.Hour).Cost("words"), throttle.Concurrency(3),
		throttle.TokenBucket(5, 1, time.Hour).PerTenant(),
	}})
	return b
}

// The samples were saved after one grant of 200 words to "a b", and a pause of that tenant for an hour.
func TestStoredStatesOpen(t *testing.T) {
	var saved struct {
		Redis map[string]string
		Bytes map[string][]byte
	}
	data, err := os.ReadFile("testdata/states.v1.json")
	if err = errors.Join(err, json.Unmarshal(data, &saved)); err != nil {
		t.Fatal(err)
	}
	clock := clockwork.NewFakeClockAt(time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC))
	client, prefix := redistest.Client(t, redistest.URL(t)), testserver.Name()
	for key, state := range saved.Redis {
		client.Set(t.Context(), prefix+key, state, time.Minute)
	}
	for _, store := range []throttle.Store{plain{clock, saved.Bytes}, redisstore.New(client, redisstore.WithPrefix(prefix), redisstore.WithClock(clock))} {
		status, err := sampleBucket(store, clock).Status(t.Context(), "a b")
		got := status.Paused.String()
		for _, l := range status.Limits {
			got += fmt.Sprint(" ", l.Remaining)
		}
		if want := "1h0m0s 0 499 700 2 4"; got != want || err != nil {
			t.Errorf("%T: got %s, %v: want %s", store, got, err, want)
		}
	}
	for key, state := range saved.Redis {
		client.Set(t.Context(), prefix+key, strings.Replace(state, "[1,", "[2,", 1), time.Minute)
	}
	if _, err := sampleBucket(redisstore.New(client, redisstore.WithPrefix(prefix)), nil).Take(t.Context(), throttle.Request{}); !errors.Is(err, engine.ErrNewerFormat) {
		t.Errorf("a later format gave %v", err)
	}
}
