package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/memqueue"
	"github.com/paceline-go/paceline/throttle"
)

var fifoQueue = memqueue.Config{Ordered: true, Lease: 30 * time.Second}

func TestLatestOnlyLeavesEachRecordInItsLastState(t *testing.T) {
	for _, batch := range []int{1, 10} {
		simulate(t, memqueue.Config{}, func(r *rig) {
			topic := newTopic(1)
			for i := range 20_000 {
				topic.send(0, fmt.Sprint("record", i*7%500), i, 1)
			}
			r.limit(throttle.Rate(100, time.Second))
			r.LatestOnly, r.ReadAhead = true, 10_000
			r.Route = func(m *queue.Message) (consumer.Route, error) {
				return consumer.Route{OrderKey: tenantOf(string(m.Body))}, nil
			}
			if batch > 1 {
				r.Handler, r.BatchSize, r.BatchHandler = nil, batch, func(_ context.Context, batch []*queue.Message) (err error) {
					for _, m := range batch {
						err = errors.Join(err, r.record(m))
					}
					return err
				}
			}
			status := r.runFor(topic, time.Hour, false)
			last := map[string]string{}
			for _, c := range r.calls {
				last[tenantOf(c.body)] = c.body
			}
			for _, body := range topic.bodies[0][19_500:] {
				if last[tenantOf(body)] != body {
					r.Fatalf("%s was sent last, want %s", last[tenantOf(body)], body)
				}
			}
			if status.Calls > int64(1500/batch)+50 || status.Done+status.Replaced != 20_000 || topic.unfinished() != 0 {
				r.Errorf("%+v, and %d are left", status.Counts, topic.unfinished())
			}
		})
	}
}

func TestReplacedEventsShareTheFateOfTheNewest(t *testing.T) {
	simulate(t, fifoQueue, func(r *rig) {
		r.LatestOnly = true
		r.send("a", 5)
		r.answer = func(call) error { return errDown }
		_, stop, wait := r.start(r.Config)
		time.Sleep(20 * time.Second)
		stop()
		if err := wait(); err != nil || r.queue.Len() != 5 {
			r.Fatalf("%d are kept: %v", r.queue.Len(), err)
		}

		r.Source, r.answer = r.queue.Source(), func(call) error { return consumer.Permanent(errors.New("422")) }
		status := r.drain(0, 1)
		if dead := r.dead.all()[0]; string(dead.Body) != "a/4" || dead.Trail.Replaced != 4 || status.Replaced != 4 || len(r.tries) != 1 {
			r.Errorf("%s is dead, for %d; tried %v", dead.Body, dead.Trail.Replaced, r.tries)
		}
	})
}

func TestANewerEventReplacesOneThatFailsOrIsTooOld(t *testing.T) {
	for _, maxAge := range []time.Duration{0, 3 * time.Second} {
		simulate(t, memqueue.Config{}, func(r *rig) {
			r.source.describe = func(i *queue.Info) { i.Ordered = true }
			r.LatestOnly, r.MaxAge, r.Route = true, maxAge, func(*queue.Message) (consumer.Route, error) { return consumer.Route{OrderKey: "a"}, nil }
			r.answer = func(c call) error {
				if c.body == "a/bad" {
					return consumer.RetryAfter(errors.New("500"), 4*time.Second)
				}
				return nil
			}
			r.sendBodies("a/bad")
			time.AfterFunc(2*time.Second, func() { r.sendBodies("a/good") })
			r.drain(1, 0)
		})
	}
}

func TestACopyOfAFinishedEventReplacesNoOther(t *testing.T) {
	simulate(t, fifoQueue, func(r *rig) {
		var err error
		r.Finished = throttle.NewRecord(throttle.NewMemoryStore(), "test", time.Hour)
		r.LatestOnly = true
		for _, bodies := range [][]string{{"a/1", "a/2"}, {"a/1"}, {"a/3", "a/2"}} {
			for _, body := range bodies {
				m := &queue.Message{Body: []byte(body), Key: []byte("a"), Attributes: []queue.Attribute{{Name: queue.KeyAttribute, Value: []byte(body)}}}
				err = errors.Join(err, r.queue.Send(r.Context(), m))
			}
			r.Source = r.queue.Source()
			_, failure := r.try()
			err = errors.Join(err, failure)
		}
		if err != nil || !slices.EqualFunc(r.calls, []string{"a/2", "a/3"}, func(c call, body string) bool { return c.body == body }) {
			r.Errorf("sent %v: %v", r.calls, err)
		}
	})
}

func TestLatestOnlyRefusesASourceWithNoOrder(t *testing.T) {
	simulate(t, memqueue.Config{}, func(r *rig) {
		r.LatestOnly = true
		if _, err := r.try(); !errors.Is(err, consumer.ErrUnordered) {
			r.Errorf("got %v", err)
		}
	})
}

func TestADeadTenantsReplacedEventsDelayNoOne(t *testing.T) {
	simulate(t, memqueue.Config{}, func(r *rig) {
		topic := newTopic(1)
		topic.send(0, "dead", 0, 800)
		topic.bodies[0] = append(topic.bodies[0], behindABacklog(1, 5000).bodies[0]...)
		r.limit(throttle.Rate(5, time.Second).PerTenant())
		r.LatestOnly, r.IsolateTenants, r.ReadAhead, r.GiveUp = true, true, 1000, time.Hour
		importBegins := sync.OnceFunc(func() { time.Sleep(time.Minute) })
		r.Route = func(m *queue.Message) (consumer.Route, error) {
			if tenantOf(string(m.Body)) == "dead" {
				return byRecord(m)
			}
			importBegins()
			return byTenant(m)
		}
		r.answer = func(c call) error {
			if tenantOf(c.body) == "dead" {
				return errDown
			}
			return nil
		}
		r.runFor(topic, 70*time.Second, false)
		if sent := len(r.where(isSmall)); sent != 30 {
			t.Errorf("%d small events were sent", sent)
		}
	})
}

func TestAfterACrashNoEventFollowsItsReplacement(t *testing.T) {
	simulate(t, memqueue.Config{}, func(r *rig) {
		topic := newTopic(1)
		topic.send(0, "a", 0, 900)
		topic.latency = 60 * time.Millisecond
		r.LatestOnly, r.Route, r.ReadAhead, r.latency = true, byRecord, 2000, 10*time.Second
		r.runFor(topic, time.Second, true)
		r.runFor(topic, time.Hour, false)
		if older := r.where(func(c call) bool { return numberOf(c.body) < 893 }); len(r.calls) != 14 || len(older) > 0 {
			t.Errorf("%d calls, with %v", len(r.calls), older)
		}
	})
}
