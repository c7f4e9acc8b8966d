package simulation

import (
	"fmt"
	"sync"
	"time"
)

// event is what the checker knows of one event. Its body is its id.
type event struct {
	id, tenant string
	poison     bool
	before     *event // the one ahead of it in its order key

	token       string
	effects     int // calls that the API acted on
	excuses     int // reasons for it to be sent once more
	late, dead  bool
	result      bool
	firstEffect time.Duration
}

// checker sees every call to the API, the sinks and the broker, and holds them against the guarantees.
type checker struct {
	sync.Mutex
	plan   plan
	began  time.Time
	events map[string]*event
	owners map[string]*event // by token
	calls  map[string][]time.Duration
	flaws  []string
}

func (c *checker) now() time.Duration { return time.Since(c.began) }

func (c *checker) require(ok bool, guarantee string, detail ...string) {
	if !ok {
		c.flaws = append(c.flaws, fmt.Sprintf("at %s, %s: %v", c.now(), guarantee, detail))
	}
}

func (c *checker) called(tenant string) {
	for scope, limit := range map[string]int{"": c.plan.rate, tenant: c.plan.tenantRate} {
		calls := c.calls[scope]
		c.require(limit == 0 || len(calls) < limit || c.now()-calls[len(calls)-limit] >= time.Second, "the cap holds", scope)
		c.calls[scope] = append(calls, c.now())
	}
}

// sent checks an event in a call. leaseEnds is by the broker's count, not the consumer's.
func (c *checker) sent(e *event, token string, leaseEnds time.Duration) {
	c.require(leaseEnds-c.now() >= callTimeout, "a call fits in its lease", e.id)
	c.carries(e, token)
	if before := e.before; before != nil {
		c.require(before.effects > 0 || before.dead, "order is kept", e.id, "overtook", before.id)
	}
}

func (c *checker) carries(e *event, token string) {
	if e.token == "" && c.owners[token] == nil {
		e.token, c.owners[token] = token, e
	}
	c.require(token == e.token, "one event, one token", e.id)
}

func (c *checker) tookEffect(e *event) {
	if e.effects++; e.effects == 1 {
		e.firstEffect = c.now()
	}
	c.require(e.effects <= 1+e.excuses, "only a fault repeats a call", e.id)
}

func (c *checker) buried(e *event, token, reason string) {
	e.dead = true
	c.carries(e, token)
	c.require(e.poison, "throttling and outages make no dead letter", e.id, reason)
}

func (c *checker) acknowledged(e *event) {
	c.require(e.effects > 0 && e.result || e.dead, "nothing is acknowledged unfinished", e.id)
}

func (c *checker) holds(count int) {
	c.require(count <= c.plan.readAhead, "memory is bounded", fmt.Sprint(count))
}

func (c *checker) ended(unfinished int) {
	c.require(unfinished == 0, "every event is finished", fmt.Sprint(unfinished))
	for _, e := range c.events {
		c.require(e.effects > 0 || e.dead, "nothing is lost", e.id)
		c.require(e.tenant == troubled || e.firstEffect < troubleEnds, "one tenant holds up no other", e.id)
	}
}
