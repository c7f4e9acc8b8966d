package pause

import (
	"errors"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

const second, now = 1e6, 1.8e15

func refusal(tenant string) *Refusal {
	config := rules.Config{Prefix: "b", Margin: 0.015, Limits: []rules.Limit{{Algorithm: rules.Rate, N: 10, Period: time.Second}}}
	return &Refusal{Demand: rules.NewCurrent(config, clockwork.NewFakeClock()).Get().Plain, Tenant: tenant, Holder: 1, MadeAt: now - 1, AtCap: true}
}

func TestOnlyTheFirstOfTheRequestsInFlightWidensTheMargin(t *testing.T) {
	var s engine.State
	first, later := refusal("").Shut(now, &s, 0, 2*time.Second, 0), refusal("").Shut(now+1, &s, 0, time.Second, 0)
	if first != widenBy || later != 0 || s.Gate.Until != now+2*second {
		t.Errorf("they widened it by %v and %v, and left %+v", first, later, s.Gate)
	}
}

func TestAPauseWithNoStatedWaitEndsWithOneProbe(t *testing.T) {
	var s engine.State
	refusal("").Shut(now, &s, 0, 0, MaxBackoff)
	end := s.Gate.Until
	if end < now+0.15*second || end > now+0.25*second {
		t.Errorf("it lasts %v", timing.Duration(end-now))
	}
	if ClaimProbe(end-1, &s.Gate, 1) || !ClaimProbe(end, &s.Gate, 2) || ClaimProbe(end, &s.Gate, 3) {
		t.Errorf("the probe went to %v", s.Gate.Prober)
	}
	ProbeAccepted(end+1, &s)
	if s.Gate.Until != 0 || s.Gate.Probing != 0 {
		t.Errorf("the accepted probe left %+v", s.Gate)
	}
}

func TestASecondTenantsRefusalMakesTheBucketProbe(t *testing.T) {
	var s engine.State
	for i, tenant := range []string{"a", "a", "b"} {
		if probing, _ := refusal(tenant).Hint(now, &s); probing != (i == 2) {
			t.Errorf("refusal %d left %+v", i+1, s.Gate)
		}
	}
}

func TestAPauseVoidsOnlyEarlierBookingsOnItsKey(t *testing.T) {
	var h Heard
	h.Add(0, "a", 5, time.Second)
	both := []string{"b", "a"}
	if !h.Voids(0, both, 5) || h.Voids(0, both, 6) || h.Voids(0, both[:1], 5) || h.Voids(time.Second, both, 5) {
		t.Errorf("it holds %v", h.byKey)
	}
}

// racing is a store in which another process changes the gate before each of so many swaps.
type racing struct {
	state engine.State
	races int
	err   error
}

func (r *racing) Moment() timing.Moment { return timing.Moment{} }

func (r *racing) Run(batch *engine.Batch) (bool, error) {
	if batch.Ops[0].Verb == engine.Swap && r.races > 0 {
		r.races--
		r.state.Gate = engine.Gate{Rev: r.state.Gate.Rev + 1, Expires: now + second, Since: r.state.Gate.Since + 1}
	}
	if r.err == nil {
		new(engine.Machine).Run(batch, now, []*engine.State{&r.state})
	}
	return false, r.err
}

func TestAnEditSurvivesRacesAndFailures(t *testing.T) {
	var results []error
	edits := []*Edit{{
		Key: "b", Change: func(_ float64, s *engine.State) { s.Gate.Since += 10 }, Then: func(_ *engine.Gate, err error) { results = append(results, err) },
	}}
	store := &racing{races: 2}
	Apply(edits, store)
	Apply(edits, &racing{races: maxSwaps})
	edits[0].RetryUntil = time.Second
	again := Apply(edits, &racing{err: errors.New("down")})
	if store.state.Gate.Since != 12 || len(again) != 1 || len(results) != 2 || results[0] != nil || !errors.Is(results[1], ErrContended) {
		t.Errorf("the gate is %+v, the results are %v, and %d are tried again", store.state.Gate, results, len(again))
	}
}
