package simulation

import (
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/paceline-go/paceline/throttle"
)

const callTimeout = time.Second

// trouble is a failure of some events that lasts until all the others are due.
type trouble string

const (
	outOfQuota        trouble = "tenants out of quota"
	revokedCredential trouble = "a tenant's credential revoked"
	deadBackend       trouble = "a tenant's backend down"
	throttledResource trouble = "one resource throttled"
)

// plan is all that a seed decides.
type plan struct {
	// The backlog. With no tenants, events carry none.
	events, tenants, keys int
	ordered               bool
	badStatus             int // what the API always answers to a bad event
	badOneIn, badRun      int // bad events alone and in a row; 0 is none
	trouble               trouble
	troubledTenants       int
	flood                 flood // in front of those events

	// The limits. Those that are 0 do not apply.
	rate, tenantRate int
	period           time.Duration
	slots            int
	slotsPerTenant   bool

	// The API.
	connect, latency time.Duration
	closes           bool          // each connection, after one reply
	idleTimeout      time.Duration // after a reply; 0 is none
	redirects        bool
	itemized         bool // it answers for each event of a batch
	flakyShare       float64

	// The fleet. Settings that are 0 keep their defaults.
	workers                          int
	skews                            []time.Duration
	steps                            int  // the different requests that a handler makes
	sdk                              bool // the handler uses HTTPClient and Judge, not Do
	headStart                        bool
	batch, maxFetch, maxAttempts     int
	spareReadAhead                   int // beyond the events that can get stuck
	lease                            time.Duration
	minBackoff, maxBackoff, retryFor time.Duration

	faults schedule
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func oneIn(random *rand.Rand, n int) bool { return n > 0 && random.IntN(n) == 0 }

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit))).Round(time.Millisecond)
}

func newPlan(random *rand.Rand) *plan {
	p := &plan{}
	p.pickLimits(random)
	p.pickBacklog(random)
	p.pickFleet(random)
	p.pickAPI(random)
	if oneIn(random, 8) {
		p.pickFlood(random)
	}
	p.faults = append(newSchedule(random, p), p.flood.faults(random, p.workers)...)
	p.pickRetries(random)
	p.headStart = !oneIn(random, 4)
	return p
}

// pickLimits also sizes the run. Virtual hours cost real time, so slow runs are few and small.
func (p *plan) pickLimits(random *rand.Rand) {
	p.period, p.workers = time.Second, 1+random.IntN(4)
	switch n := random.IntN(20); {
	case n < 1:
		p.rate, p.period, p.events, p.workers = 1, time.Minute, 3+random.IntN(4), 1+random.IntN(2)
	case n < 4:
		p.rate, p.period, p.workers = pick(random, 10, 30), time.Minute, 1+random.IntN(3)
		p.events = p.rate/2 + 3 + random.IntN(10)
	case n < 18:
		p.rate, p.events = pick(random, 5, 10, 20, 50), 60+random.IntN(120)
	default:
		p.rate, p.events = pick(random, 200, 1000), 250+random.IntN(250)
	}
	if oneIn(random, 2) {
		p.tenantRate = max(1, p.rate/pick(random, 2, 5))
	}
	p.slots, p.slotsPerTenant = pick(random, 0, 0, 0, 2, 8), oneIn(random, 3)
}

func (p *plan) pickBacklog(random *rand.Rand) {
	p.tenants, p.keys, p.ordered = pick(random, 0, 1, 2, 5, 20), pick(random, 2, 2, 10), oneIn(random, 2)
	p.badStatus = pick(random, http.StatusInternalServerError, http.StatusInternalServerError, http.StatusUnprocessableEntity, http.StatusForbidden)
	p.badOneIn = pick(random, 0, 30, 100)
	if oneIn(random, 3) {
		p.badRun = 1 + random.IntN(p.events/3)
	}
	if p.ordered { // each bad event of a key takes its own time to die
		p.badRun = min(p.badRun, 12)
	}
	if oneIn(random, 3) {
		p.trouble = pick(random, outOfQuota, outOfQuota, revokedCredential, deadBackend, throttledResource)
	}
	switch {
	case p.trouble == "" || p.trouble == throttledResource:
	case p.tenants == 0:
		p.trouble = throttledResource
	case p.trouble == outOfQuota:
		p.troubledTenants = 1 + random.IntN(3)
	default:
		p.troubledTenants = 1
	}
}

func (p *plan) pickFleet(random *rand.Rand) {
	for range p.workers {
		p.skews = append(p.skews, upTo(random, 2*time.Hour)-time.Hour)
	}
	p.steps, p.sdk = pick(random, 1, 1, 1, 2), oneIn(random, 3)
	p.batch, p.maxFetch = pick(random, 1, 1, 1, 4), pick(random, 0, 10)
	p.spareReadAhead = pick(random, 10, 30, 10_000)
	p.lease = pick(random, 2*time.Second, 3*time.Second, 30*time.Second)
}

func (p *plan) pickAPI(random *rand.Rand) {
	p.redirects, p.itemized = oneIn(random, 5), p.batch > 1 && oneIn(random, 3)
	p.closes, p.idleTimeout = oneIn(random, 5), pick(random, 0, 0, 1700*time.Millisecond, 7*time.Second)
	p.flakyShare = pick(random, 0.1, 0.3, 0.6)
	p.connect = pick(random, 0, 0, 60*time.Millisecond, 180*time.Millisecond)
	// The slowest call takes nine tenths of its timeout.
	const longest = callTimeout * 9 / 10
	p.connect = min(p.connect, longest*4/5/time.Duration(p.connects()))
	slowest := (longest - times(p.connects(), p.connect)) / time.Duration(p.steps)
	p.latency = pick(random, 0, 20*time.Millisecond, slowest)
}

func (p *plan) pickRetries(random *rand.Rand) {
	p.maxAttempts, p.minBackoff = 4, 500*time.Millisecond
	// A failure on each side of a recovery does cost an attempt, so four do not outlast many recoveries.
	if p.faults.count(flaky) > 0 || p.faults.count(apiDown, backendDown, notFound, lateReplies, cutConnections) > 1 {
		p.maxAttempts, p.minBackoff = 8, 100*time.Millisecond
	}
	p.maxBackoff = pick(random, 0, 2*time.Second, 5*time.Second)
	// A partial outage that outlasts RetryFor makes dead letters: a stated limit.
	if !p.slow() && oneIn(random, 2) {
		p.retryFor = p.faults.end() + 20*time.Second
	}
}

// callsFail reports whether a fault may fail the calls of healthy events.
func (p *plan) callsFail() bool {
	return p.faults.count(apiDown, backendDown, flaky, notFound, lateReplies, cutConnections) > 0
}

// slow reports whether the rate is one of so many a minute.
func (p *plan) slow() bool { return p.period > time.Second }

func (p *plan) spacing() time.Duration { return p.period / time.Duration(p.rate) }

// requests returns how many go on the wire in a call that succeeds.
func (p *plan) requests() int {
	if p.redirects {
		return 2 * p.steps
	}
	return p.steps
}

// tokens returns how many a call that succeeds may take. With no head start, its first passes while it connects.
func (p *plan) tokens() int {
	if p.connect > 0 && !p.headStart {
		return p.requests() + 1
	}
	return p.requests()
}

// connects returns the most connections that a call opens. One that the server closes during a wait
// for a token is opened again, and that counts against the timeout: a stated limit.
func (p *plan) connects() int {
	if p.idleTimeout > 0 {
		return 2 * p.requests()
	}
	return p.requests()
}

func (p *plan) limits() []throttle.Limit {
	limits := []throttle.Limit{throttle.Rate(int64(p.rate), p.period)}
	if p.tenantRate > 0 {
		limits = append(limits, throttle.Rate(int64(p.tenantRate), p.period).PerTenant())
	}
	switch slots := throttle.Concurrency(int64(p.slots)); {
	case p.slots == 0:
	case p.slotsPerTenant:
		limits = append(limits, slots.PerTenant())
	default:
		limits = append(limits, slots)
	}
	return limits
}
