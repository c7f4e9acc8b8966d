package slots

import (
	"slices"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

func TestTheStoreIsToldOfReleasesAndRenewalsUntilItHasHeard(t *testing.T) {
	limit := rules.Limit{Algorithm: rules.Concurrency, N: 5, Period: 8 * time.Second}
	demand := &rules.NewCurrent(rules.Config{Prefix: "b", Limits: []rules.Limit{limit}}, clockwork.NewFakeClock()).Get().Plain
	var cs Counts
	var batch engine.Builder
	told := func(now time.Duration, want ...float64) {
		t.Helper()
		batch.Reset()
		cs.Sync(now, &batch)
		if !slices.EqualFunc(batch.Ops, want, func(op engine.Op, count float64) bool { return op.Count == count }) {
			t.Errorf("at %v the store is told %+v, want %v", now, batch.Ops, want)
		}
	}
	cs.Add(0, demand, 1)
	cs.Add(0, demand, 1)
	told(time.Second)
	told(2*time.Second, 2)
	cs.Add(0, demand, -1)
	cs.Add(0, demand, -1)
	told(2*time.Second, 0)
	cs.Missed(2*time.Second, "b", &batch.Ops[0], true)
	told(3 * time.Second)
	cs.StoreAnswered()
	told(3*time.Second, 0)
	if cs.Due() != timing.Forever {
		t.Errorf("with no slot held, something is due at %v", cs.Due())
	}
}
