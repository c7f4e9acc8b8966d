package throttle

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/throttle/internal/engine"
)

const (
	minPause = 10 * time.Millisecond
	// With no stated wait, a pause lasts a quarter as long as the refusals have, within these bounds.
	minBackoff, maxBackoff = 200 * time.Millisecond, 30 * time.Second
	// probeWait is how long the fleet waits to hear of a probe before it sends another.
	probeWait = 2 * time.Second
	// probeSpell is how long after a pause the fleet goes on probing if it hears nothing.
	probeSpell = 10 * time.Second
	// ramp is the time over which a limit's burst is spread when a pause ends.
	ramp = time.Second
)

// Refusal is an API's answer that a request came too fast.
type Refusal struct {
	// Wait is the wait that the API stated. Zero means none: the fleet backs off, and sends one
	// probe before the rest.
	Wait time.Duration
	// All pauses the whole bucket even if the request has a tenant.
	All bool
	// Key pauses only the request's value of this key, if a limit is made with Per(Key).
	Key string
	// Cost names the cost that ran out, if that is known. Adaptive then learns nothing.
	Cost string
}

// report returns the booking that an answer is about, unless that was reported on already.
func (g *Grant) report() (claim, booking, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	first := !g.reported && !g.returned
	g.reported = true
	return g.claim, g.booking, first
}

// Accepted reports any answer that was not a refusal for rate. Only the first of Accepted and
// Throttled counts for each Spend, and neither waits for the store.
func (g *Grant) Accepted() {
	_, bk, first := g.report()
	if !first || len(bk.probes) == 0 {
		return
	}
	b := g.bucket
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, key := range bk.probes {
		b.edits = append(b.edits, &edit{key: key, change: b.endProbing, then: func(*engine.Gate, error) { b.retry() }})
	}
	b.kick()
}

func (b *Bucket) endProbing(now float64, s *engine.State) {
	if g := &s.Gate; g.Probing > now && g.Prober != 0 {
		g.Until, g.Probing, g.Prober = 0, 0, 0
		if g.LearnedAt == 0 && g.SlowN > 0 {
			g.SlowFrom, g.SlowUntil = now+micros(ramp), now+micros(ramp)
		}
	}
}

// Throttled reports a refusal for rate, and pauses the fleet: the request's tenant if it has one,
// and otherwise the whole bucket. Unless Config.IsolateTenants is set, a second tenant's refusal
// during that pause widens it to the whole bucket.
func (g *Grant) Throttled(r Refusal) {
	c, bk, first := g.report()
	if !first {
		return
	}
	b := g.bucket
	if r.Wait > c.rules.MaxPause {
		b.log.Warn("the API asked for a wait beyond the maximum pause", zap.Duration("asked", r.Wait), zap.Duration("pause", c.rules.MaxPause))
	}
	if r.Wait = max(0, min(r.Wait, c.rules.MaxPause)); r.Wait > 0 {
		r.Wait = max(r.Wait, minPause)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.rules.Adaptive && !bk.local {
		uncounted := c.with(unitTally, 0)
		b.post(c.keys, c.adjustment(bk.at, uncounted.units))
	}
	if g.request.Blamed {
		b.keepPasses(b.now(), bk.probes)
		b.retry()
		return
	}
	scope := slices.IndexFunc(c.shape.scopes, func(sc scope) bool { return r.Key != "" && sc.key == r.Key })
	switch {
	case r.All || scope < 0 && g.request.Tenant == "":
		scope = 0
	case scope < 0:
		scope = 1
	}
	p := &pause{Bucket: b, Refusal: r, claim: c, booking: bk}
	p.impose(scope)
	for i, key := range c.keys {
		if i != scope && slices.Contains(bk.probes, key) {
			p.impose(i)
		}
	}
	if scope == 1 && c.shape.scopes[1].key == "" && !c.rules.IsolateTenants && !slices.Contains(bk.probes, c.keys[0]) {
		p.suspect(hash(g.request.Tenant) + 1)
	}
	b.kick()
}

// pause is one refusal on its way to the store.
type pause struct {
	*Bucket
	Refusal
	claim   claim
	booking booking
}

// impose pauses a scope: in this process at once, and then for the fleet.
func (p *pause) impose(scope int) {
	key, now, began := p.claim.keys[scope], p.now(), false
	wait := p.Wait
	if wait == 0 {
		wait = minBackoff
	}
	p.halts.add(now, key, math.MaxInt64, now+wait)
	p.edits = append(p.edits, &edit{
		key: key,
		change: func(now float64, s *engine.State) {
			began = s.Gate.Until <= now
			p.shut(now, s, scope, micros(p.Wait))
		},
		then: func(gate *engine.Gate, err error) { p.stored(scope, gate, began && err == nil) },
	})
}

// suspect notes on the shared gate that a tenant was refused, and shuts it if another just was.
func (p *pause) suspect(tenant float64) {
	widened, began := false, false
	p.edits = append(p.edits, &edit{
		key: p.claim.keys[0],
		change: func(now float64, s *engine.State) {
			g, wait := &s.Gate, micros(p.Wait)
			if widened, began = g.SuspectUntil > now && g.Suspect != tenant, g.Until <= now; widened {
				// The whole bucket waits no longer than both tenants were told to.
				p.shut(now, s, 0, min(wait, g.SuspectUntil-now))
			}
			g.Suspect, g.SuspectUntil = tenant, now+max(wait, micros(longWait))
		},
		then: func(gate *engine.Gate, err error) {
			if widened {
				p.stored(0, gate, began && err == nil)
			}
		},
	})
}

func (p *pause) stored(scope int, gate *engine.Gate, began bool) {
	p.halt(p.claim.keys[scope], gate)
	if len(p.booking.probes) > 0 {
		p.retry()
	}
	if !began {
		return
	}
	level, wait := zap.DebugLevel, p.local(gate.Until)-p.now()
	if scope == 0 && wait >= longWait/2 || wait >= time.Minute {
		level = zap.InfoLevel
	}
	p.log.Log(level, "the API refused a request: pausing", zap.String("key", p.claim.keys[scope]), zap.Duration("pause", wait))
}

// shut closes a gate for wait or, if that is zero, for a backoff that ends in a probe.
func (p *pause) shut(now float64, s *engine.State, scope int, wait float64) {
	g := &s.Gate
	probing := g.Probing > now
	probe := probing && g.Prober == p.holder && slices.Contains(p.booking.probes, p.claim.keys[scope])
	// A request that was booked before the last refusal was heard says nothing new, but for its wait.
	news := probe || !probing && p.booking.made > g.RefusedAt
	if probe || probing && wait > 0 {
		g.Until, g.Probing, g.Prober = 0, 0, 0
	}
	switch {
	case wait > 0:
		g.Until = max(g.Until, now+wait)
	case news:
		if !probe {
			g.Since = now
		}
		backoff := min(max((now-g.Since)/4, micros(minBackoff)), micros(maxBackoff))
		g.Until = max(g.Until, now+math.Ceil(backoff*(0.75+rand.Float64()/2)))
		g.Probing, g.Prober = g.Until+micros(probeSpell), 0
	}
	if !news {
		return
	}
	g.RefusedAt = now
	if sc := &p.claim.shape.scopes[scope]; sc.tally > 0 {
		if !probe && p.Cost == "" {
			p.learn(now, s, scope)
		}
	} else if burst := sc.burst(); burst > 0 {
		end := g.Until + micros(ramp)
		g.SlowN, g.SlowPeriod, g.SlowScale, g.SlowFrom, g.SlowUntil = burst, micros(ramp), 1, end, end
	}
}

// burst returns how many requests the scope could grant at once, or 0 if it is paced or unlimited.
func (sc *scope) burst() (burst float64) {
	if sc.limits[0].n > 0 {
		return 0
	}
	for _, l := range sc.limits {
		// A limit with a period below the ramp's must keep its full rate.
		size := math.Ceil(max(float64(l.capacity()), float64(l.n)*float64(ramp)/float64(max(1, l.period))))
		if l.n > 0 && l.cost == "" && l.algorithm != concurrency && (burst == 0 || size < burst) {
			burst = size
		}
	}
	return burst
}

// claimProbe tries to become the one process that sends the next request through a gate.
func (b *Bucket) claimProbe(key string) {
	if slices.ContainsFunc(b.edits, func(e *edit) bool { return e.key == key }) {
		return
	}
	won := false
	b.edits = append(b.edits, &edit{
		key: key,
		change: func(now float64, s *engine.State) {
			g := &s.Gate
			if won = g.Probing > now && g.Until <= now; won {
				g.Prober, g.Until = b.holder, min(g.Probing, now+micros(probeWait))
			}
		},
		then: func(gate *engine.Gate, _ error) {
			if won && gate.Prober == b.holder {
				b.keepPasses(b.now(), []string{key})
				b.retry()
			}
		},
	})
}

// keepPasses lets the next request of this process probe the gates of keys.
func (b *Bucket) keepPasses(now time.Duration, keys []string) {
	if len(keys) > 0 {
		maps.DeleteFunc(b.passes, func(_ string, until time.Duration) bool { return until <= now })
	}
	for _, key := range keys {
		b.passes[key] = now + probeWait
	}
}

func (b *Bucket) usePasses(w *waiter) {
	for _, key := range w.keys {
		if _, ok := b.passes[key]; ok {
			w.probes = append(w.probes, key)
			delete(b.passes, key)
		}
	}
}
