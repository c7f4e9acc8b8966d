package config

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/upstream"
)

// The keys that a limit can be per, beside the tenant and the event's fields.
const (
	RouteKey    = upstream.RouteKey
	PipelineKey = "pipeline"
)

func (c *checker) checkLimits(u *Upstream, limits []Limit, at string) (built []throttle.Limit, callsPerSecond float64) {
	callsPerSecond = math.Inf(1)
	for i, l := range limits {
		before, at := len(c.mistakes), join(at, i+1)
		if slices.ContainsFunc(c.unread, func(path string) bool { return strings.HasPrefix(path+separator, at+separator) }) {
			continue
		}
		limit, perSecond := c.algorithm(u, l, at)
		limit = c.cost(u, l, c.scope(u, l, limit, at), at)
		if len(c.mistakes) == before && c.report(at, limit.Validate()) {
			built = append(built, limit)
		}
		if len(l.Per) == 0 && l.Cost == "" {
			callsPerSecond = min(callsPerSecond, perSecond)
		}
		u.Built.Slow = u.Built.Slow || l.Daily != nil || l.Monthly != nil
	}
	return built, callsPerSecond
}

func count(set ...bool) (n int) {
	for _, is := range set {
		if is {
			n++
		}
	}
	return n
}

// algorithm returns a limit of the kind that l asks for, and the calls a second that it allows in the long run.
func (c *checker) algorithm(u *Upstream, l Limit, at string) (throttle.Limit, float64) {
	const day = 24 * 3600
	calendar, shapes := l.Daily != nil || l.Monthly != nil, count(l.Burst != nil, l.Queue != nil, l.Window != "")
	c.require(shapes <= count(l.Rate != ""), at, "burst, queue and window each go with a rate, and only one of them")
	c.require(l.Refill == "" || l.Burst != nil, join(at, "refill"), "it goes with burst")
	c.require(l.Zone == "" || calendar, join(at, "zone"), "it goes with daily or monthly")
	c.require(l.Lease == 0 || l.Concurrency != nil, join(at, "lease"), "it goes with concurrency")
	switch {
	case !c.require(count(l.Rate != "", l.Daily != nil, l.Monthly != nil, l.Concurrency != nil) == 1, at, "each limit has one of rate, daily, monthly and concurrency"):
		return throttle.Limit{}, math.Inf(1)
	case l.Concurrency != nil && l.Lease > 0:
		return throttle.Concurrency(int64(*l.Concurrency)).Lease(time.Duration(l.Lease)), math.Inf(1)
	case l.Concurrency != nil:
		return throttle.Concurrency(int64(*l.Concurrency)), math.Inf(1)
	case calendar:
		name := cmp.Or(l.Zone, u.Zone)
		c.require(name != "", at, "say whose midnight the vendor counts from: add zone, such as UTC or America/New_York")
		if l.Daily != nil {
			return throttle.Daily(int64(*l.Daily), c.zone(name, join(at, "zone"))), float64(*l.Daily) / day
		}
		return throttle.Monthly(int64(*l.Monthly), c.zone(name, join(at, "zone"))), float64(*l.Monthly) / (31 * day)
	}
	n, period, err := throttle.ParseRate(l.Rate)
	c.report(join(at, "rate"), err)
	u.Built.Slow = u.Built.Slow || period >= time.Hour
	limit := []throttle.Limit{throttle.Rate(n, period), throttle.FixedWindow(n, period), throttle.SlidingWindow(n, period)}[c.choose(join(at, "window"), l.Window, "", "fixed", "sliding")]
	if l.Queue != nil {
		limit = throttle.LeakyBucket(n, period, int64(*l.Queue))
	} else if l.Burst != nil {
		if limit = throttle.TokenBucket(int64(*l.Burst), n, period); c.choose(join(at, "refill"), l.Refill, "smooth", "stepped") == 1 {
			limit = limit.Stepped()
		}
	}
	return limit, float64(n) / period.Seconds()
}

func (c *checker) zone(name, at string) *time.Location {
	if name == "" {
		return nil
	} else if strings.EqualFold(name, "UTC") {
		return time.UTC
	}
	zone, err := time.LoadLocation(name)
	c.require(err == nil && name != "Local", at, "%q is not a time zone: write it like UTC or Europe/Paris", name)
	return zone
}

func (c *checker) scope(u *Upstream, l Limit, limit throttle.Limit, at string) throttle.Limit {
	keys := 0
	for _, per := range l.Per {
		switch key := word(per); key {
		case "tenant":
			limit, u.Built.PerTenant = limit.PerTenant(), true
		case RouteKey, PipelineKey:
			limit, u.Built.Keys[key], keys = limit.Per(key), upstream.Field{}, keys+1
		default:
			field, err := upstream.ParseField(per)
			c.require(err == nil, join(at, "per"), "%q must be tenant, route, pipeline or a field such as body.channel", per)
			limit, u.Built.Keys[per], keys = limit.Per(per), field, keys+1
		}
	}
	c.require(keys <= 1, join(at, "per"), "it can name tenant and one other key")
	return limit
}

func (c *checker) cost(u *Upstream, l Limit, limit throttle.Limit, at string) throttle.Limit {
	if l.Cost == "" {
		c.require(l.Settle+l.Unit == "", at, "settle and unit go with cost, the estimate that is spent before the call")
		return limit
	}
	name, b := cmp.Or(l.Unit, l.Cost), &u.Built
	cost, err := upstream.ParseCost(l.Cost)
	c.report(join(at, "cost"), err)
	c.require(cmp.Or(b.estimates[name], l.Cost) == l.Cost, join(at, "cost"), "another limit gives the unit %s another cost", name)
	b.Costs[name], b.estimates[name] = cost, l.Cost
	if l.Settle != "" {
		path := replyPath(l.Settle)
		c.require(cmp.Or(b.Client.Settle[name], path) == path, join(at, "settle"), "another limit settles the same cost from another field: give each a unit")
		b.Client.Settle[name] = path
	}
	return limit.Cost(name)
}

// replyPath drops the word that a path into a reply starts with.
func replyPath(path string) string {
	if path == "reply" {
		return "."
	}
	return strings.TrimPrefix(path, "reply.")
}
