package consumer

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/paceline-go/paceline/consumer/internal/backlog"
	"github.com/paceline-go/paceline/consumer/internal/lanes"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/verdict"
)

const maxTenantName = 256

// An event is a message from its fetch until it is acknowledged or handed back. A job is the events of one call.
type (
	event = lanes.Event[eventState]
	job   = lanes.Job[eventState]
)

type eventState struct {
	message    *queue.Message
	route      Route
	size       int
	born       time.Time
	unreadable error // why it can never be sent
	tenant     backlog.Tenant
	replaced   []*event // earlier ones of its order key, which it stands for

	index             int    // in holding.events
	number            uint64 // rises as events are held
	weighed           bool   // it counts towards its tenant's share
	call              *call  // while it waits for a token or is being sent
	called            bool   // it has been in a call
	checked, repeated bool   // the record of finished tokens was asked, and has it
	// failure is its verdict from the last call, and delay what else has last kept it waiting.
	failure verdict.Error
	delay   error

	stage  stage
	stored *queue.Message // its dead letter, its result or its copy for later

	// An event of a source that can read again has an entry in its partition's book.
	partition *partition
	entry     backlog.Entry
	// One that is postponed has a delay, unless its copy has proved too large.
	postponeBy time.Duration
	immovable  bool
}

// newEvent gives a message its token and its route. It runs outside the lock.
func newEvent(c *Config, m *queue.Message) *event {
	m.Token = m.TokenFor(c.Name)
	e := &event{Value: eventState{message: m, size: m.Size(), born: m.Time, unreadable: m.Invalid}}
	s := &e.Value
	if s.unreadable == nil && c.Route != nil {
		s.unreadable = guard(c.Logger, func() (err error) {
			s.route, err = c.Route(m)
			return err
		})
	}
	if size := len(s.route.Tenant); size > maxTenantName {
		s.unreadable = fmt.Errorf("the tenant's name has %d bytes, and the limit is %d", size, maxTenantName)
	}
	s.tenant = backlog.TenantOf(s.route.Tenant)
	e.Key, e.OrderKey = laneOf(s.route), cmp.Or(s.route.OrderKey, m.OrderKey)
	if c.Finished != nil {
		// A second copy must wait for the first to be recorded.
		e.OrderKey = cmp.Or(e.OrderKey, m.Token)
	}
	return e
}

func laneOf(route Route) lanes.Key {
	if route.Plan == "" && len(route.Keys) == 0 {
		return lanes.Key{Tenant: route.Tenant}
	}
	limits := strconv.AppendQuote(nil, route.Plan)
	for _, name := range slices.Sorted(maps.Keys(route.Keys)) {
		limits = strconv.AppendQuote(strconv.AppendQuote(limits, name), route.Keys[name])
	}
	return lanes.Key{Tenant: route.Tenant, Limits: string(limits)}
}

// shortestLease returns the least that is left of the events' leases, and whether one is revoked.
func shortestLease(events []*event, now time.Time) (shortest time.Duration, anyRevoked bool) {
	shortest = math.MaxInt64
	for _, e := range events {
		left, revoked := e.Value.message.Lease.Left(now)
		shortest, anyRevoked = min(shortest, left), anyRevoked || revoked
		if len(e.Value.replaced) > 0 {
			left, revoked = shortestLease(e.Value.replaced, now)
			shortest, anyRevoked = min(shortest, left), anyRevoked || revoked
		}
	}
	return shortest, anyRevoked
}

func tokensOf(events []*event) []string {
	all := make([]string, len(events))
	for i, e := range events {
		all[i] = e.Value.message.Token
	}
	return all
}

func messagesOf(events []*event) []*queue.Message {
	all := make([]*queue.Message, len(events))
	for i, e := range events {
		all[i] = e.Value.message
	}
	return all
}
