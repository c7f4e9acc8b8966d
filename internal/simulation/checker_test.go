package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// scope is what a limit or a breaker covers: one tenant, or everyone.
type scope struct {
	all    bool
	tenant string
}

var everyone = scope{all: true}

func scopesOf(tenant string) [2]scope { return [2]scope{everyone, {tenant: tenant}} }

// checker sees every call to the API, the sinks and the broker, and holds them against the guarantees.
type checker struct {
	sync.Mutex
	plan      *plan
	backlog   backlog
	bounds    bounds
	readAhead int
	random    *rand.Rand
	began     time.Time

	events   map[string]*event // by id
	owners   map[string]*event // by token
	keys     map[string]string // by request
	requests map[string]string // by idempotency key
	arrivals map[scope][]time.Duration
	inFlight map[scope]int
	removed  map[string]bool // from the queue, by Message.ID
	hasCopy  map[string]bool // by Message.Identity
	due      []time.Duration // when delayed copies can be fetched
	// lastFinish is when an event last finished or was acknowledged, or only delayed copies were left.
	lastFinish time.Duration

	flaws    map[string]string // the first breach of each guarantee
	timeline []string
}

func newChecker(random *rand.Rand) *checker {
	p := newPlan(random)
	b := newBacklog(random, p)
	c := &checker{
		plan: p, backlog: b, bounds: newBounds(p, b), readAhead: b.readAhead(p), random: random, began: time.Now(),
		events: map[string]*event{}, owners: map[string]*event{}, keys: map[string]string{}, requests: map[string]string{},
		arrivals: map[scope][]time.Duration{}, inFlight: map[scope]int{}, removed: map[string]bool{}, flaws: map[string]string{}, hasCopy: map[string]bool{},
	}
	for _, e := range b {
		c.events[e.id] = e
	}
	return c
}

func (c *checker) now() time.Duration { return time.Since(c.began) }

// quietSince returns when the last event finished, or the last fault's messages came back.
func (c *checker) quietSince() time.Duration {
	return max(c.lastFinish, c.plan.faults.end()+c.plan.lease)
}

func (c *checker) inTrouble(e *event) bool { return e.troubled && c.now() < c.bounds.troubleEnds }

func (c *checker) record(format string, args ...any) {
	if *showTimeline {
		c.timeline = append(c.timeline, fmt.Sprintf("%10.4f ", c.now().Seconds())+fmt.Sprintf(format, args...))
	}
}

func (c *checker) require(ok bool, guarantee string, detail ...any) {
	if !ok && c.flaws[guarantee] == "" {
		c.flaws[guarantee] = fmt.Sprintf("at %s: %v", c.now(), detail)
		c.record("broken: %s %v", guarantee, detail)
	}
}

// arrived checks a request against the limits, as the API counts them.
func (c *checker) arrived(call *call, path string) {
	for _, in := range scopesOf(call.tenant()) {
		rate, earlier := c.plan.tenantRate, c.arrivals[in]
		if in.all {
			rate = c.plan.rate
		}
		c.require(rate == 0 || len(earlier) < rate || c.now()-earlier[len(earlier)-rate] >= c.plan.period, "the cap holds", in)
		c.arrivals[in] = append(earlier, c.now())
		c.inFlight[in]++
		if c.plan.slots > 0 && in.all != c.plan.slotsPerTenant {
			c.require(c.inFlight[in] <= c.plan.slots, "the concurrency limit holds", in)
		}
	}
	c.require(!slices.Contains(call.paths, path), "a call sends each request once", call.events[0].id)
	call.paths = append(call.paths, path)
}

// sent checks the events of a request.
func (c *checker) sent(call *call) {
	c.require(call.began+callTimeout <= call.leaseEnds, "a call fits in its lease", call.events[0].id)
	for _, e := range call.events {
		if before := e.before; before != nil {
			c.require(before.finished(), "order is kept", e.id, "overtook", before.id)
		}
	}
}

// answered ends a request. A call that has waited for tokens ends later than its timeout alone would say.
func (c *checker) answered(call *call) {
	c.require(c.now() < call.leaseEnds, "a request ends within its lease", call.events[0].id)
	for _, in := range scopesOf(call.tenant()) {
		c.inFlight[in]--
	}
}

func (c *checker) carries(e *event, token string) {
	if e.token == "" && c.owners[token] == nil {
		e.token, c.owners[token] = token, e
	}
	c.require(token == e.token, "one event, one token", e.id)
}

// ownsKey reports whether an idempotency key is this request's, and no other's.
func (c *checker) ownsKey(key, request string) bool {
	if c.keys[request] == "" {
		c.keys[request] = key
	}
	if c.requests[key] == "" {
		c.requests[key] = request
	}
	c.require(key != "" && key == c.keys[request], "a request keeps its key", request)
	c.require(request == c.requests[key], "different requests share no key", request, c.requests[key])
	return request == c.requests[key]
}

func (c *checker) tookEffect(e *event) {
	if e.effects == 0 {
		c.lastFinish = c.now()
	}
	e.effects++
	c.require(e.effects <= 1+e.excuses, "only a fault repeats a call", e.id)
}

// cutShort checks a call that failed although the API had failed none of its requests.
// A fault can leave a lease short until that ends, and a throttled resource pauses its peers.
func (c *checker) cutShort(call *call, err error) {
	disturbed := c.plan.faults.overlaps(call.began-c.plan.lease, c.now()) || c.plan.trouble == throttledResource
	c.require(disturbed, "a started call finishes", call.events[0].id, err)
}

func (c *checker) acknowledged(e *event, copied bool) {
	if copied {
		return
	}
	c.lastFinish = c.now()
	c.require(e.effects > 0 && e.result || e.dead, "nothing is acknowledged unfinished", e.id)
}

func (c *checker) holds(count int) {
	c.require(count <= c.readAhead, "memory is bounded", count)
}
