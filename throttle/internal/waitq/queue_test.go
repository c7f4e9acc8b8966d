package waitq

import (
	"slices"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

var set = rules.NewCurrent(rules.Config{Prefix: "b", Limits: []rules.Limit{
	{Algorithm: rules.Rate, N: 1, Period: time.Second}, {Algorithm: rules.Rate, N: 1, Period: time.Minute, PerTenant: true},
}}, clockwork.NewFakeClock()).Get()

// recorder is a Batch that takes all that it is offered.
type recorder struct {
	waiters []*Waiter
	asks    []Ask
	places  []*Place
}

func (r *recorder) AddTake(w *Waiter, ask Ask) bool {
	w.State, r.waiters, r.asks = InFlight, append(r.waiters, w), append(r.asks, ask)
	return true
}

func (r *recorder) AddTurn(_ []string, _ *engine.Op, p *Place) { r.places = append(r.places, p) }

func add(q *Queue, tenant string, rank Rank, deadline time.Duration) *Waiter {
	c, _ := set.Resolve(&rules.Request{Tenant: tenant})
	w := &Waiter{Demand: c, Rank: rank, Deadline: deadline}
	q.Add(w)
	return w
}

func offerAt(q *Queue, now time.Duration) *recorder {
	r := &recorder{}
	q.Offer(timing.Moment{Now: now}, set, r)
	return r
}

// refuse answers a batch of one lane: the rate of a scope allows no start for a while.
func refuse(q *Queue, now time.Duration, r *recorder, scope int, wait time.Duration) {
	cause := engine.Wait{At: timing.Micros(now + wait), Scope: scope, Step: 1e6}
	res := &engine.Result{Outcome: engine.SharedBlocked, Shared: cause}
	if scope > 0 {
		res = &engine.Result{Outcome: engine.OwnBlocked, Own: cause, Early: engine.OwnAhead}
	}
	op := &engine.Op{Keys: []int{0, 1}, Ahead: r.asks[0].Ahead}
	q.Refused(timing.Moment{Now: now}, timing.Micros(now), 0, []Refusal{{r.waiters, op, res}})
}

func TestStartedCallsGoFirstThenPrioritiesAndGroupsTakeTurns(t *testing.T) {
	var q Queue
	var ws []*Waiter
	for _, rank := range []Rank{{Group: "a"}, {Group: "a"}, {Group: "b"}, {Priority: 1}, {Stage: InCall}} {
		ws = append(ws, add(&q, "", rank, time.Hour))
	}
	if got := offerAt(&q, 0).waiters; !slices.Equal(got, []*Waiter{ws[4], ws[3], ws[0], ws[2], ws[1]}) || q.Due() != timing.Forever {
		t.Errorf("%d were offered, in another order", len(got))
	}
}

func TestThoseWhoWouldWaitTooLongAreToldAtOnce(t *testing.T) {
	var q Queue
	const deadline = 2500 * time.Millisecond
	first, second, third := add(&q, "", Rank{}, deadline), add(&q, "", Rank{}, deadline), add(&q, "", Rank{}, deadline)
	refuse(&q, 0, offerAt(&q, 0), 0, time.Second)
	late := add(&q, "", Rank{}, deadline)
	if first.Delay != nil || second.Delay != nil || third.Delay.RetryAfter != 3*time.Second || late.Delay.RetryAfter != 3*time.Second || q.Len() != 2 {
		t.Errorf("they were told %v, %v, %v and %v", first.Delay, second.Delay, third.Delay, late.Delay)
	}
}

func TestATenantThatWaitsForItsOwnLimitHoldsUpNoOther(t *testing.T) {
	var q Queue
	blocked := add(&q, "a", Rank{}, time.Hour)
	refuse(&q, 0, offerAt(&q, 0), 1, time.Minute)
	other := add(&q, "b", Rank{}, time.Hour)
	if now, later := offerAt(&q, 0).waiters, offerAt(&q, timing.Poll).waiters; !slices.Equal(now, []*Waiter{other}) || !slices.Equal(later, []*Waiter{blocked}) {
		t.Errorf("%d were offered at once, and %d later", len(now), len(later))
	}
}

func TestAProcessFarBackInTheLineAsksRarelyAndOnItsTurnReachesFurther(t *testing.T) {
	var q Queue
	add(&q, "", Rank{}, time.Hour)
	refuse(&q, 0, offerAt(&q, 0), 0, time.Second)
	now := q.Due()
	r := offerAt(&q, now)
	r.places[0].Answered(timing.Moment{Now: now}, &engine.Result{
		Outcome: engine.SharedBlocked, Shared: engine.Wait{At: 1e6, Step: 1e6}, Runs: []engine.Run{{At: 100e6, Count: 1}},
	})
	refuse(&q, now, r, 0, time.Second)
	if wait := q.Due() - now; wait != longestPoll {
		t.Errorf("it asks again after %v", wait)
	}
	if onTurn := offerAt(&q, 100*time.Second-timing.Horizon); onTurn.asks[0].Ahead <= r.asks[0].Ahead {
		t.Errorf("it reached %v before its turn, and %v on it", r.asks[0].Ahead, onTurn.asks[0].Ahead)
	}
}

func TestALaneJoinsTheLineOfItsOwnLimitOnlyAfterALoss(t *testing.T) {
	var q Queue
	add(&q, "a", Rank{}, time.Hour)
	for i, until := range []time.Duration{time.Minute, time.Minute, 2 * time.Minute, 2 * time.Minute} {
		now := q.Due()
		r := offerAt(&q, now)
		if asked := len(r.places) > 0; asked != (i == 3) {
			t.Errorf("call %d asked for %d turns", i+1, len(r.places))
		}
		refuse(&q, now, r, 1, until-now)
	}
}
