package consumer_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/memqueue"
	"github.com/paceline-go/paceline/throttle"
)

var backlogSeeds = flag.Uint64("backlogs", 40, "seeds for the test of random backlogs")

// byRecord gives each tenant seven order keys.
func byRecord(m *queue.Message) (consumer.Route, error) {
	return consumer.Route{Tenant: tenantOf(string(m.Body)), OrderKey: strconv.Itoa(numberOf(string(m.Body)) % 7)}, nil
}

func recordOf(body string) string { return fmt.Sprint(tenantOf(body), "/", numberOf(body)%7) }

func small(tenant string) bool { return strings.HasPrefix(tenant, "small") }

func isSmall(c call) bool { return small(c.body) }

// behindABacklog returns a topic with the events of some big tenants, mixed, and then 30 of 10 small ones.
func behindABacklog(big, each int) *topic {
	t := newTopic(1)
	for i := range big * each {
		t.send(0, fmt.Sprint("big", i%big), i/big, 1)
	}
	for i := range 30 {
		t.send(0, fmt.Sprint("small", i%10), i/10, 1)
	}
	return t
}

// runFor runs a consumer on a new reader, until it ends or is stopped.
func (r *rig) runFor(t *topic, length time.Duration, crash bool) consumer.Status {
	r.Helper()
	reader := t.reader()
	r.Source = reader
	c, stop, wait := r.start(r.Config)
	var atTheStop atomic.Pointer[consumer.Status]
	timer := time.AfterFunc(length, func() {
		atTheStop.Store(new(c.Status()))
		if crash {
			reader.crash()
		}
		stop()
	})
	defer timer.Stop()
	if err := wait(); err != nil {
		r.Fatal(err)
	}
	if reader.mostLent > r.ReadAhead+1 {
		r.Errorf("it held %d events", reader.mostLent)
	}
	atTheStop.CompareAndSwap(nil, new(c.Status()))
	return *atTheStop.Load()
}

func TestABacklogThatIsReadAgainDelaysNoOne(t *testing.T) {
	for name, row := range map[string]struct {
		big   int
		limit throttle.Limit
		rate  float64 // that the big tenants keep together
		dead  bool
	}{
		"one limited tenant": {1, throttle.Rate(5, time.Second).PerTenant(), 5, false},
		"twenty of them":     {20, throttle.Rate(5, time.Second).PerTenant(), 100, false},
		"a shared cap":       {1, throttle.Rate(50, time.Second), 49, false},
		"a dead endpoint":    {1, throttle.Rate(50, time.Second), 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, memqueue.Config{}, func(r *rig) {
				r.limit(row.limit)
				r.Route, r.ReadAhead, r.IsolateTenants, r.GiveUp = byRecord, 1000, row.dead, time.Hour
				r.answer = func(c call) error {
					if row.dead && !isSmall(c) {
						return errDown
					}
					return nil
				}
				topic := behindABacklog(row.big, 20_000/row.big)
				status := r.runFor(topic, time.Minute, false)
				big := r.where(func(c call) bool { return !isSmall(c) && c.err == nil })
				if len(r.where(isSmall)) != 30 || r.lastOf(small) > 2*time.Second || float64(len(big)) < 0.97*60*row.rate {
					r.Errorf("%d small events took %s, beside %d big ones", len(r.where(isSmall)), r.lastOf(small), len(big))
				}
				if left := int64(20_000 - len(big)); topic.unfinished() != left || status.SetAside < left-1000 || status.SetAside > left {
					r.Errorf("%d are left, but the source counts %d and the status has %d aside", left, topic.unfinished(), status.SetAside)
				}

				r.limit(throttle.Rate(100_000, time.Second))
				r.answer, r.latency = func(call) error { return nil }, 0
				r.runFor(topic, time.Hour, false)
				r.expect(20_030, 0, 0)
				if topic.unfinished() != 0 || topic.reread > 8*20_000 {
					r.Errorf("%d are left, after reading %d again", topic.unfinished(), topic.reread)
				}
			})
		})
	}
}

func TestRandomBacklogsKeepEveryEventAndItsOrder(t *testing.T) {
	for seed := range *backlogSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, memqueue.Config{}, func(r *rig) { randomBacklog(r, rand.New(rand.NewPCG(seed, 16))) })
		})
	}
}

func randomBacklog(r *rig, random *rand.Rand) {
	topic, sent, tenants := newTopic(1+random.IntN(3)), map[string]int{}, 1+random.IntN(12)
	const total = 1500
	for left := total; left > 0; {
		number := min(random.IntN(tenants), random.IntN(tenants))
		tenant, count := fmt.Sprint("t", number), min(left, []int{1, 1, 3, 200}[random.IntN(4)])
		topic.send(number%len(topic.bodies), tenant, sent[tenant], count)
		sent[tenant], left = sent[tenant]+count, left-count
	}
	crashes := random.IntN(2) == 0
	topic.maxNote = []int{0, 0, 60}[random.IntN(3)]
	r.limit(throttle.Rate(50, time.Second).PerTenant(), throttle.Rate(200, time.Second))
	r.Route, r.ReadAhead, r.TenantRule = byRecord, []int{8, 50, 200}[random.IntN(3)], []string{"", "prefix"}[random.IntN(2)]
	r.ReadAheadBytes, r.LatestOnly = []int{0, 0, 400}[random.IntN(3)], random.IntN(4) == 0
	r.answer = func(c call) error {
		if c.try == 1 && numberOf(c.body)%97 == 5 {
			return consumer.RetryAfter(errors.New("busy"), 300*time.Millisecond)
		}
		return nil
	}
	for range 4 {
		r.runFor(topic, time.Duration(random.IntN(3000))*time.Millisecond, crashes)
	}
	r.runFor(topic, time.Hour, false)

	// A key's calls go up one event at a time, unless they skip to a later one or begin again after a restart.
	exact := !crashes && topic.maxNote == 0
	last := map[string]int{}
	for _, c := range r.where(func(c call) bool { return c.err == nil }) {
		number := numberOf(c.body)
		before, seen := last[recordOf(c.body)]
		if !seen {
			before = number%7 - 7
		}
		if number > before+7 && !r.LatestOnly || number <= before && exact {
			r.Fatalf("%s came after number %d", c.body, before)
		}
		last[recordOf(c.body)] = number
	}
	for tenant, count := range sent {
		for number := max(0, count-7); number < count; number++ {
			if got, ok := last[fmt.Sprint(tenant, "/", number%7)]; !ok || got != number {
				r.Errorf("%s/%d is its key's last event, but number %d was sent last", tenant, number, got)
			}
		}
	}
	if exact && !r.LatestOnly {
		r.expect(total, 0, 0)
	}
	if topic.unfinished() != 0 || r.logged("are gone") > 0 && exact {
		r.Errorf("%d are left; logged %v", topic.unfinished(), r.logs.FilterMessageSnippet("are gone").All())
	}
}

func TestHundredsOfBacklogsDelayNoOne(t *testing.T) {
	simulate(t, memqueue.Config{}, func(r *rig) {
		r.limit(throttle.Rate(1, time.Second).PerTenant())
		r.Route, r.ReadAhead = byTenant, 10_000
		r.runFor(behindABacklog(300, 100), 5*time.Second, false)
		if sent := len(r.where(isSmall)); sent != 30 || r.logged("read-ahead is full") > 0 {
			t.Errorf("%d small events were sent; logged %v", sent, r.logs.All())
		}
	})
}

func TestAChangedTenantRuleSkipsNothing(t *testing.T) {
	for _, rules := range [][2]string{{"", ""}, {"prefix", "number"}} {
		simulate(t, memqueue.Config{}, func(r *rig) {
			topic := behindABacklog(2, 500)
			r.limit(throttle.Rate(20, time.Second).PerTenant())
			r.Route, r.ReadAhead, r.TenantRule = byTenant, 100, rules[0]
			r.runFor(topic, 2*time.Second, false)
			r.TenantRule, r.Route = rules[1], func(m *queue.Message) (consumer.Route, error) {
				return consumer.Route{Tenant: fmt.Sprint("big", numberOf(string(m.Body))%3)}, nil
			}
			r.runFor(topic, time.Hour, false)
			if len(r.tries) != 1030 || r.logged("do not match their note") != 1 {
				r.Errorf("%d events were sent; logged %v", len(r.tries), r.logs.All())
			}
		})
	}
}

func TestAnEventThatRouteRefusesOnlyTheSecondTimeIsNotLost(t *testing.T) {
	simulate(t, memqueue.Config{}, func(r *rig) {
		var seen atomic.Bool
		r.ReadAhead, r.Route = 100, func(m *queue.Message) (consumer.Route, error) {
			if body := string(m.Body); body == "big0/300" || body == "big0/400" && seen.Swap(true) {
				return consumer.Route{}, errors.New("no such account")
			}
			return byTenant(m)
		}
		r.runFor(behindABacklog(1, 500), time.Hour, false)
		r.expect(528, 2, 0)
	})
}

func TestEventsThatAreAsideGrowOld(t *testing.T) {
	simulate(t, memqueue.Config{}, func(r *rig) {
		r.limit(throttle.Rate(10, time.Second).PerTenant())
		r.Route, r.ReadAhead, r.MaxAge = byTenant, 100, 10*time.Second
		r.runFor(behindABacklog(1, 1000), time.Hour, false)
		if sent := len(r.tries); sent > 135 || sent+len(r.dead.all()) != 1030 {
			r.Errorf("%d were sent, and %d are dead", sent, len(r.dead.all()))
		}
	})
}

func TestAFiniteRunGivesUpOnADeadTenantAfterTheOthers(t *testing.T) {
	for _, trouble := range []error{errDown, consumer.Stop(errors.New("401"))} {
		simulate(t, memqueue.Config{}, func(r *rig) {
			topic := behindABacklog(1, 1000)
			r.Source, r.Route, r.ReadAhead = topic.reader(), byTenant, 100
			r.Handler = func(ctx context.Context, m *queue.Message) error {
				if tenantOf(string(m.Body)) == "big0" {
					return trouble
				}
				return r.handle(ctx, m)
			}
			if _, err := r.try(); !errors.Is(err, consumer.ErrGaveUp) || len(r.tries) != 30 || topic.unfinished() != 1000 {
				r.Errorf("%v: it sent %d, left %d and returned %v", trouble, len(r.tries), topic.unfinished(), err)
			}
		})
	}
}
