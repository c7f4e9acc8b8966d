package rules

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
)

func TestARequestFindsItsLimitsAndKeys(t *testing.T) {
	own := func(n int64) Limit { return Limit{Algorithm: Rate, N: n, Period: time.Second, PerTenant: true} }
	set := compile(Config{
		Prefix: "b", Plans: map[string][]Limit{"pro": {own(20)}}, Tenants: map[string][]Limit{"big": {own(30)}},
		Limits: []Limit{own(10), {Algorithm: FixedWindow, N: 5, Period: time.Second, Key: "route", Cost: "words"}},
	}, time.Now())
	for _, row := range []struct {
		request Request
		rate    int64
		keys    []string
	}{
		{Request{}, 10, []string{"b", "b:t=", "b:k.route="}},
		{Request{Tenant: "a:b", Plan: "unknown", Keys: map[string]string{"route": "/x"}}, 10, []string{"b", "b:t=a%3Ab", "b:k.route=%2Fx"}},
		{Request{Tenant: "a", Plan: "pro"}, 20, []string{"b", "b:t=a"}},
		{Request{Tenant: "big", Plan: "pro"}, 30, []string{"b", "b:t=big"}},
	} {
		c, err := set.Resolve(&row.request)
		if err != nil || !slices.Equal(c.Keys, row.keys) || c.Layout.Scopes[1].Limits[0].N != row.rate {
			t.Errorf("%+v got %v under %v, %v", row.request, c.Keys, c.Layout.Scopes[1].Limits, err)
		}
	}
	if _, err := set.Resolve(&Request{Costs: map[string]int64{"words": 6}}); !errors.Is(err, ErrTooCostly) {
		t.Errorf("six words of five gave %v", err)
	}
}

func TestCalendarEdgesMoveOnAtMidnight(t *testing.T) {
	midnight := time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC)
	clock := clockwork.NewFakeClockAt(midnight.Add(-time.Second))
	current := NewCurrent(Config{Limits: []Limit{{Algorithm: Daily, N: 1, Period: Day, Zone: time.UTC}}}, clock)
	for _, want := range []time.Time{midnight, midnight.Add(Day)} {
		if got := current.Get().Plain.Layout.Engine.Scopes[0][1].Edges[1]; got != float64(want.UnixMicro()) {
			t.Errorf("at %v the day ends at %v", clock.Now(), time.UnixMicro(int64(got)))
		}
		clock.Advance(time.Second)
	}
}

func TestEstimatesArePaddedOnceTheyHaveProvedLow(t *testing.T) {
	set := compile(Config{Limits: []Limit{{Algorithm: Rate, N: 250, Period: time.Minute, Cost: "words"}}}, time.Now())
	var e Estimates
	padded := func(words int64) float64 {
		c, _ := set.Resolve(&Request{Costs: map[string]int64{"words": words}})
		return e.Pad(c).Units[firstCost]
	}
	for range minSamples {
		if got := padded(100); got != 100 {
			t.Fatalf("with few samples, 100 became %v", got)
		}
		e.Learn(map[string]int64{"words": 10}, map[string]int64{"words": 20})
	}
	if small, large := padded(100), padded(200); small != 200 || large != 250 {
		t.Errorf("100 became %v, and 200 became %v", small, large)
	}
}
