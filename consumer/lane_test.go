package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/memqueue"
	"github.com/paceline-go/paceline/throttle"
)

func (r *rig) lastOf(keep func(tenant string) bool) time.Duration {
	calls := r.where(func(c call) bool { return keep(tenantOf(c.body)) })
	return calls[len(calls)-1].at
}

func notFlood(tenant string) bool { return tenant != "flood" }

// expectOrder checks that each tenant's events succeeded in the order of their numbers.
func (r *rig) expectOrder() {
	r.Helper()
	next := map[string]int{}
	for _, c := range r.where(func(c call) bool { return c.err == nil }) {
		tenant := tenantOf(c.body)
		if want := fmt.Sprintf("%s/%d", tenant, next[tenant]); c.body != want {
			r.Fatalf("%s went out before %s", c.body, want)
		}
		next[tenant]++
	}
}

func (r *rig) flood(count int) {
	r.Route = byTenant
	r.send("flood", count)
	for i := range 20 {
		r.send(fmt.Sprint("small", i), 5)
	}
}

func TestAFloodHoldsUpNoOtherTenant(t *testing.T) {
	simulate(t, memqueue.Config{Lease: 30 * time.Second}, func(r *rig) {
		r.limit(throttle.Rate(200, time.Second), throttle.Rate(50, time.Second).PerTenant())
		r.source.describe = func(i *queue.Info) { i.MaxFetch, i.Exclusive = 10, false }
		r.source.fetch = func([]*queue.Message) error { time.Sleep(30 * time.Millisecond); return nil }
		r.flood(2000)
		r.drain(2100, 0)
		if small := r.lastOf(notFlood); small > 2*time.Second || r.since() > 2000*time.Second/49+time.Second/2 {
			r.Errorf("the small tenants took %s, and the flood %s", small, r.since())
		}
	})
}

func TestAFloodInAFileSharesEvenASharedLimit(t *testing.T) {
	simulate(t, memqueue.Config{}, func(r *rig) {
		r.source.describe = func(i *queue.Info) { i.Exclusive = true }
		r.flood(2000)
		r.drain(2100, 0)
		if small := r.lastOf(notFlood); small > time.Second {
			r.Errorf("the small tenants took %s", small)
		}
	})
}

func TestAFloodPastTheReadAheadIsBoundedAndNamed(t *testing.T) {
	for _, bound := range []consumer.Config{{ReadAhead: 100}, {ReadAheadBytes: 100 * 50}} {
		simulate(t, memqueue.Config{}, func(r *rig) {
			r.limit(throttle.Rate(50, time.Second).PerTenant())
			r.ReadAhead, r.ReadAheadBytes = bound.ReadAhead, bound.ReadAheadBytes
			r.flood(1000)
			c, _, wait := r.start(r.Config)
			for range 150 {
				time.Sleep(100 * time.Millisecond)
				if s := c.Status(); s.Held > 100 || s.Tenants[0].Name != "flood" {
					r.Fatalf("holds %d: %v", s.Held, s.Tenants)
				}
			}
			if err := wait(); err != nil {
				r.Fatal(err)
			}
			r.expect(1100, 0, 0)
			if lines := r.logs.FilterMessageSnippet("read-ahead is full").All(); len(lines) != 1 || lines[0].ContextMap()["tenant"] != "flood" {
				r.Errorf("logged %v", lines)
			}
		})
	}
}

func TestOneTenantsTroubleHoldsUpNoOther(t *testing.T) {
	for name, trouble := range map[string]error{
		"throttled": consumer.Throttled(errors.New("429"), 10*time.Second), "revoked": consumer.Stop(errors.New("401")), "down": errDown,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, memqueue.Config{}, func(r *rig) {
				r.source.describe = func(i *queue.Info) { i.Finite = false }
				r.IsolateTenants, r.MaxAttempts = name == "down", 2
				r.answer = func(c call) error {
					if tenantOf(c.body) == "flood" && c.at < 20*time.Second {
						return trouble
					}
					return nil
				}
				r.flood(500)
				r.drain(600, 0)
				if failed := r.where(func(c call) bool { return c.err != nil }); r.lastOf(notFlood) > time.Second || len(failed) > 20 {
					r.Errorf("the others took %s, and %d calls failed", r.lastOf(notFlood), len(failed))
				}
			})
		})
	}
}

func TestATenantWhoseCallsHangLeavesRoom(t *testing.T) {
	simulate(t, memqueue.Config{}, func(r *rig) {
		r.Concurrency, r.Timeout = 20, time.Minute
		r.Handler = func(ctx context.Context, m *queue.Message) error {
			if strings.HasPrefix(string(m.Body), "flood") {
				time.Sleep(30 * time.Second)
			}
			return r.handle(ctx, m)
		}
		r.flood(100)
		r.drain(200, 0)
		if small := r.lastOf(notFlood); small > 2*time.Second {
			r.Errorf("the others took %s", small)
		}
	})
}

func TestOrderHoldsThroughAnOutage(t *testing.T) {
	simulate(t, memqueue.Config{}, func(r *rig) {
		r.limit(throttle.Rate(1000, time.Second))
		r.latency, r.MaxAttempts = 30*time.Millisecond, 2
		r.Route = func(m *queue.Message) (consumer.Route, error) {
			return consumer.Route{OrderKey: tenantOf(string(m.Body))}, nil
		}
		r.answer = func(c call) error {
			if c.during(2*time.Second, 3*time.Second) {
				return errDown
			}
			return nil
		}
		for i := range 5000 {
			r.sendBodies(fmt.Sprintf("key%d/%d", i%50, i/50))
		}
		r.drain(5000, 0)
		r.expectOrder()
		if first := r.where(func(c call) bool { return c.during(time.Second, 2*time.Second) }); len(first) < 980 {
			r.Errorf("only %d calls in a second", len(first))
		}
	})
}

func TestPipelinesTakeTurnsUnlessOneHasPriority(t *testing.T) {
	for priority, want := range map[int][2]time.Duration{0: {9900, 11000}, 1: {5000, 6000}} {
		simulate(t, memqueue.Config{}, func(r *rig) {
			r.send("flood", 3000)
			_, _, waitForNews := r.start(r.Config)
			time.Sleep(2 * time.Second)
			r.queue = memqueue.New(memqueue.Config{})
			r.send("codes", 1000)
			r.Name, r.Source, r.Priority = "codes", r.queue.Source(), priority
			_, _, waitForCodes := r.start(r.Config)
			if err := errors.Join(waitForCodes(), waitForNews()); err != nil {
				r.Fatal(err)
			}
			if took := r.lastOf(notFlood) - 2*time.Second; took < want[0]*time.Millisecond || took > want[1]*time.Millisecond {
				r.Errorf("at priority %d, 1,000 codes took %s", priority, took)
			}
		})
	}
}
