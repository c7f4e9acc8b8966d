package simulation

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// bystanderEvents is how many events each of the other tenants has, which is within its share of the memory.
	bystanderEvents = 3
	// readingPast is the time allowed for reading past a flood of any size.
	readingPast = 10 * time.Second
)

// flood is the backlogs of one or two tenants, each several times what the fleet can hold, in front of all other events.
type flood struct {
	tenants, each int
	// lingers is how long their trouble lasts after the other tenants' events are due.
	lingers time.Duration
}

// pickFlood turns a plan into one with a flood, whose tenants are in trouble, or else held to a low limit.
func (p *plan) pickFlood(random *rand.Rand) {
	p.ordered, p.badOneIn, p.badRun, p.troubledTenants = false, 0, 0, 0
	p.workers, p.spareReadAhead, p.tenants = min(p.workers, 2), 30, pick(random, 2, 5)
	p.events = p.tenants * bystanderEvents
	p.flood = flood{tenants: 1 + random.IntN(2), each: (3 + random.IntN(3)) * p.workers * p.spareReadAhead}
	p.period, p.rate, p.tenantRate = time.Second, pick(random, 20, 50), pick(random, 0, 10)
	p.trouble = pick(random, "", "", outOfQuota, outOfQuota, deadBackend, revokedCredential)
	switch {
	case p.trouble != "":
		p.flood.lingers = pick(random, 0, 0, 0, 5*time.Minute)
	case oneIn(random, 3):
		p.rate, p.tenantRate = 2, 0
	default:
		p.tenantRate = 1
	}
}

// faults picks at most one that begins while the flood is being set aside, and so may part a copy from its acknowledgement.
func (f flood) faults(random *rand.Rand, workers int) schedule {
	if f.tenants == 0 || oneIn(random, 3) {
		return nil
	}
	early := fault{kind: pick(random, crash, brokerDown, lostAcks), worker: random.IntN(workers), from: upTo(random, 500*time.Millisecond)}
	early.end = early.from
	if early.kind != crash {
		early.end += upTo(random, 5*time.Second)
	}
	return schedule{early}
}

func (f flood) events(troubled bool) backlog {
	b := make(backlog, f.tenants*f.each)
	for i := range b {
		tenant := fmt.Sprint("flooding ", i%f.tenants)
		b[i] = &event{id: fmt.Sprint("flood ", i), tenant: tenant, key: tenant, queued: 1, flooding: true, troubled: troubled}
	}
	return b
}

// bystanderTime is how long the events behind a flood may take. Neither its size nor its trouble enters into it.
func bystanderTime(p *plan, events backlog) time.Duration {
	others := slices.DeleteFunc(slices.Clone(events), func(e *event) bool { return e.flooding })
	// The shared limit goes to the workers in turn, and in each to the tenants in turn.
	turns := times(len(others)*p.tokens()*(p.workers*(1+p.flood.tenants)-1), p.spacing())
	// A breaker over all tenants may be open, and each of its probes goes twice as far into the memory.
	probing := times(doublings(p.spareReadAhead), jittered(cmp.Or(p.maxBackoff, defaultProbeWait))+callTime(p))
	if p.flood.tenants == 1 && !p.callsFail() {
		probing = 0
	}
	return recoveryTime(p) + readingPast + drainTime(p, others) + turns + probing
}
