package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// faultsEnd is when the last fault has begun, and troubleEnds when the troubled tenant recovers.
	faultsEnd   = 12 * time.Second
	troubleEnds = 10 * time.Minute
	troubled    = "troubled"
	callTimeout = time.Second
	maxAttempts = 4
)

type faultKind string

const (
	crash       faultKind = "crash"
	restart     faultKind = "gentle restart"
	rebalance   faultKind = "rebalance"
	lostAcks    faultKind = "lost acknowledgements"
	lostLeases  faultKind = "failing extensions"
	brokerDown  faultKind = "broker down"
	sinkDown    faultKind = "sinks down"
	storeDown   faultKind = "store down"
	storeSlow   faultKind = "store slow"
	storeMute   faultKind = "store replies lost"
	apiDown     faultKind = "API down"
	blackout    faultKind = "429 with a wait"
	bareRefusal faultKind = "429 with no wait"
	lateReplies faultKind = "late replies"
)

var faultKinds = []faultKind{
	crash, restart, rebalance, lostAcks, lostLeases, brokerDown, sinkDown,
	storeDown, storeSlow, storeMute, apiDown, blackout, bareRefusal, lateReplies,
}

// fault hits one worker, or everyone if it is the API's.
type fault struct {
	kind      faultKind
	worker    int
	from, end time.Duration
}

func (f fault) String() string {
	return fmt.Sprintf("%s (worker %d, %s to %s)", f.kind, f.worker, f.from, f.end)
}

// plan is all that a seed decides.
type plan struct {
	workers, events, tenants int
	rate, tenantRate         int // a second; a tenantRate of 0 is no limit
	batch, readAhead         int
	maxFetch                 int
	ordered                  bool
	lease, latency           time.Duration
	trouble                  string // how the troubled tenant is refused, if there is one
	skews                    []time.Duration
	faults                   []fault
}

func pick[T int | string | time.Duration | faultKind](random *rand.Rand, choices ...T) T {
	return choices[random.IntN(len(choices))]
}

func newPlan(random *rand.Rand) plan {
	upTo := func(limit time.Duration) time.Duration {
		return time.Duration(random.Int64N(int64(limit))).Round(time.Millisecond)
	}
	p := plan{
		workers: 1 + random.IntN(4), events: 60 + random.IntN(120), tenants: pick(random, 1, 2, 5, 20),
		rate: pick(random, 5, 10, 20, 50), tenantRate: pick(random, 0, 0, 4, 10),
		batch: pick(random, 1, 1, 1, 4), readAhead: pick(random, 20, 40, 10_000), maxFetch: pick(random, 0, 10),
		ordered: random.IntN(2) == 0,
		lease:   pick(random, 2*time.Second, 3*time.Second, 30*time.Second), latency: pick(random, 0, 20*time.Millisecond, 900*time.Millisecond),
		trouble: pick(random, "", "", "", "throttled", "revoked"),
	}
	for range p.workers {
		p.skews = append(p.skews, upTo(2*time.Hour)-time.Hour)
	}
	for range random.IntN(9) {
		f := fault{kind: pick(random, faultKinds...), worker: random.IntN(p.workers), from: upTo(faultsEnd)}
		f.end = f.from + upTo(pick(random, time.Second, 5*time.Second, 30*time.Second))
		// A failure on each side of a recovery does cost an attempt, so outages are few.
		if f.kind != apiDown || !slices.ContainsFunc(p.faults, func(g fault) bool { return g.kind == apiDown }) {
			p.faults = append(p.faults, f)
		}
	}
	return p
}

// left returns how much longer a fault of that kind lasts for a worker, or for anyone if worker is -1.
func (p *plan) left(kind faultKind, worker int, now time.Duration) (left time.Duration) {
	for _, f := range p.faults {
		if f.kind == kind && (worker < 0 || f.worker == worker) && f.from <= now {
			left = max(left, f.end-now)
		}
	}
	return left
}
