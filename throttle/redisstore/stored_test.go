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

func readSample(t *testing.T, name string, into any) {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err = errors.Join(err, json.Unmarshal(data, into)); err != nil {
		t.Fatal(err)
	}
}

func storeWith[Text string | []byte](t *testing.T, states map[string]Text, clock clockwork.Clock) throttle.Store {
	client, prefix := redistest.Client(t, redistest.URL(t)), testserver.Name()
	for key, state := range states {
		client.Set(t.Context(), prefix+key, state, time.Minute)
	}
	return redisstore.New(client, redisstore.WithPrefix(prefix), redisstore.WithClock(clock))
}

// The samples were saved after one grant of 200 words to "a b", a pause of that tenant for an hour, and a record of "x".
func TestStoredStatesOpen(t *testing.T) {
	var v1 struct {
		Redis map[string]string
		Bytes map[string][]byte
	}
	var v2 map[string][]byte
	readSample(t, "states.v1.json", &v1)
	readSample(t, "redis.v2.json", &v2)
	clock := clockwork.NewFakeClockAt(time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC))
	for i, store := range []throttle.Store{plain{clock, v1.Bytes}, storeWith(t, v1.Redis, clock), storeWith(t, v2, clock)} {
		b := sampleBucket(store, clock)
		for range 2 { // as they were saved, and after they have been written again
			status, err := b.Status(t.Context(), "a b")
			found, recordErr := throttle.NewRecord(store, "done", time.Hour).Has(t.Context(), []string{"x", "y"})
			got := fmt.Sprint(status.Paused, found)
			for _, l := range status.Limits {
				got += fmt.Sprint(" ", l.Remaining)
			}
			err = errors.Join(err, recordErr, b.Pause(t.Context(), "a b", time.Second), b.Pause(t.Context(), "", time.Second))
			if want := "1h0m0s [true false] 0 499 700 2 4"; got != want || err != nil {
				t.Errorf("sample %d: got %s, %v: want %s", i, got, err, want)
			}
		}
	}
}

func TestAStateThatCannotBeReadGrantsNothing(t *testing.T) {
	var v2 map[string][]byte
	readSample(t, "redis.v2.json", &v2)
	whole := string(v2["{crm@2}"])
	for state, want := range map[string]error{
		"[3," + whole[3:]: engine.ErrNewerFormat, whole[:len(whole)-8]: engine.ErrCorrupt, whole[:len(whole)-1]: engine.ErrCorrupt, "text": engine.ErrCorrupt,
	} {
		store := storeWith(t, map[string]string{"{crm@2}": state}, nil)
		if _, err := sampleBucket(store, nil).Take(t.Context(), throttle.Request{}); !errors.Is(err, want) {
			t.Errorf("%q gave %v", state, err)
		}
	}
}

// 0.1.0 takes nothing from a state that starts with a later version in this way.
func TestAStateStartsWithItsVersion(t *testing.T) {
	client, prefix := redistest.Client(t, redistest.URL(t)), testserver.Name()
	err := sampleBucket(redisstore.New(client, redisstore.WithPrefix(prefix)), nil).Pause(t.Context(), "", time.Second)
	if state := client.Get(t.Context(), prefix+"{crm@2}").Val(); err != nil || !strings.HasPrefix(state, "[2,") {
		t.Errorf("got %q, %v", state, err)
	}
}

func TestSlotsOfVersion1OutlastTheCallsThatHoldThem(t *testing.T) {
	var v1 struct{ Redis map[string]string }
	readSample(t, "states.v1.json", &v1)
	clock := clockwork.NewFakeClockAt(time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC))
	b := sampleBucket(storeWith(t, v1.Redis, clock), clock)
	for _, want := range []int64{2, 3} {
		err := b.Pause(t.Context(), "", time.Second)
		clock.Advance(time.Minute)
		if status, _ := b.Status(t.Context(), ""); err != nil || status.Limits[3].Remaining != want {
			t.Errorf("got %+v, %v: want %d slots", status.Limits, err, want)
		}
	}
}
