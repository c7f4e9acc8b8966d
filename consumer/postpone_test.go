package consumer_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/memqueue"
	"github.com/paceline-go/paceline/throttle"
)

// postponer is a faultySource that does not hide its queue's Postpone.
type postponer struct {
	*faultySource
	denied atomic.Bool
}

func (r *rig) allowPostponing() *postponer {
	p := &postponer{faultySource: &faultySource{Source: r.queue.Source(), describe: r.source.describe}}
	r.Source = p
	return p
}

func (p *postponer) Postpone(ctx context.Context, copies []*queue.Message, delays []time.Duration) error {
	if p.denied.Load() {
		return fmt.Errorf("sqs:SendMessage: %w", queue.ErrDenied)
	}
	return p.Source.(queue.Postponer).Postpone(ctx, copies, delays)
}

var standardQueue = memqueue.Config{Lease: 30 * time.Second, MaxFetch: 10}

func (r *rig) sendBacklog(big int) {
	r.send("big", big)
	for i := range 10 {
		r.send(fmt.Sprint("small", i), 3)
	}
	r.Route, r.ReadAhead, r.GiveUp = byTenant, 200, time.Hour
}

func TestAPostponedBacklogDelaysNoOne(t *testing.T) {
	for name, row := range map[string]struct {
		limit   throttle.Limit
		deadFor time.Duration
		within  time.Duration
	}{
		"a limited tenant": {throttle.Rate(20, time.Second).PerTenant(), 0, 103 * time.Second},
		"a shared cap":     {throttle.Rate(20, time.Second), 0, 105 * time.Second},
		"a dead endpoint":  {throttle.Rate(20, time.Second).PerTenant(), 30 * time.Second, 200 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, standardQueue, func(r *rig) {
				r.limit(row.limit)
				r.allowPostponing()
				r.sendBacklog(2000)
				r.answer = func(c call) error {
					if !isSmall(c) && c.at < row.deadFor {
						return errDown
					}
					return nil
				}
				r.IsolateTenants = row.deadFor > 0
				tokens := map[string]string{}
				for _, m := range r.queue.Unfinished() {
					tokens[string(m.Body)] = m.TokenFor(r.Name)
				}
				status := r.drain(2030, 0)
				changed := r.where(func(c call) bool { return c.token != tokens[c.body] })
				if r.lastOf(small) > 4*time.Second || r.since() > row.within || status.Postponed > 4*2000 || len(changed) > 0 {
					r.Errorf("the small ones took %s and all %s, with %d moves and %d changed tokens", r.lastOf(small), r.since(), status.Postponed, len(changed))
				}
			})
		})
	}
}

func TestAPostponedEventKeepsItsAge(t *testing.T) {
	simulate(t, standardQueue, func(r *rig) {
		r.limit(throttle.Rate(20, time.Second).PerTenant())
		r.allowPostponing()
		r.sendBacklog(2000)
		r.MaxAge = 20 * time.Second
		status, err := r.try()
		if last := r.lastOf(func(string) bool { return true }); err != nil || status.Postponed == 0 || last > 21*time.Second || status.Done+status.Dead != 2030 {
			r.Errorf("the last call came at %s: %+v, %v", last, status.Counts, err)
		}
	})
}

func TestWithoutThePermissionNothingIsPostponedOrLost(t *testing.T) {
	simulate(t, standardQueue, func(r *rig) {
		r.limit(throttle.Rate(20, time.Second).PerTenant())
		r.allowPostponing().denied.Store(true)
		r.sendBacklog(1000)
		status := r.drain(1030, 0)
		if !strings.Contains(status.CannotSetAside, "sqs:SendMessage") || r.logged("events cannot be set aside") != 1 || r.since() > 52*time.Second {
			r.Errorf("it took %s, says %q and logged %v", r.since(), status.CannotSetAside, r.logs.All())
		}
	})
}

func TestRestartsInAnOutageUseUpNoReceives(t *testing.T) {
	for _, killed := range []bool{false, true} {
		simulate(t, standardQueue, func(r *rig) {
			r.source.describe = func(i *queue.Info) { i.MaxReceives, i.Finite = 5, false }
			r.answer = func(call) error { return errDown }
			r.send("a", 20)
			for range 12 {
				p := r.allowPostponing()
				_, stop, wait := r.start(r.Config)
				time.Sleep(15 * time.Second)
				p.denied.Store(killed)
				stop()
				if err := wait(); err != nil {
					r.Fatal(err)
				}
				for _, m := range r.queue.Unfinished() {
					if m.Receives >= 5 {
						r.Fatalf("killed: %t: %s has had its last receive", killed, m.Body)
					}
				}
			}
			r.answer, r.source.describe = func(call) error { return nil }, nil
			r.allowPostponing()
			r.drain(20, 0)
		})
	}
}

func TestAnEventIsMovedBeforeTheLongestHold(t *testing.T) {
	simulate(t, standardQueue, func(r *rig) {
		r.source.describe = func(i *queue.Info) { i.LongestHold = 10 * time.Minute }
		r.allowPostponing()
		r.limit(throttle.Rate(1, 12*time.Minute))
		r.send("a", 2)
		if status := r.drain(2, 0); status.Postponed != 1 {
			r.Errorf("%d moves", status.Postponed)
		}
	})
}

func TestAMessageThatComesAgainIsNotCopiedTwice(t *testing.T) {
	simulate(t, standardQueue, func(r *rig) {
		r.limit(throttle.Rate(20, time.Second).PerTenant())
		r.Source = &losesDeletes{postponer: r.allowPostponing()}
		r.sendBacklog(2000)
		r.drain(2030, 0)
	})
}

// losesDeletes confirms, and does not make, the delete that follows an event's first copy.
type losesDeletes struct {
	*postponer
	toLose sync.Map
}

func (s *losesDeletes) Postpone(ctx context.Context, copies []*queue.Message, delays []time.Duration) error {
	for _, m := range copies {
		s.toLose.LoadOrStore(string(m.Body), true)
	}
	return s.postponer.Postpone(ctx, copies, delays)
}

func (s *losesDeletes) Ack(ctx context.Context, messages []*queue.Message) error {
	return s.postponer.Ack(ctx, slices.DeleteFunc(slices.Clone(messages), func(m *queue.Message) bool {
		return s.toLose.CompareAndSwap(string(m.Body), true, false)
	}))
}

func TestAMessageWhoseLeaseIsEndingIsNotCopied(t *testing.T) {
	simulate(t, standardQueue, func(r *rig) {
		r.source.describe = func(i *queue.Info) { i.MaxReceives = 2 }
		r.allowPostponing().extend = func([]*queue.Message) error { return errDown }
		r.answer = func(call) error { return errDown }
		r.send("a", 1)
		c, stop, wait := r.start(r.Config)
		time.Sleep(standardQueue.Lease - time.Second)
		stop()
		if err := wait(); err != nil || c.Status().Postponed != 0 || r.queue.Len() != 1 {
			r.Errorf("%+v, and %d in the queue: %v", c.Status().Counts, r.queue.Len(), err)
		}
	})
}
