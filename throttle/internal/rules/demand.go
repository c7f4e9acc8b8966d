package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/paceline-go/paceline/throttle/internal/engine"
)

// ErrTooCostly means that a request is larger than one of its limits could ever grant.
var ErrTooCostly = errors.New("request can never be granted")

// Request says who asks and for how much. Package throttle describes its fields.
type Request struct {
	Tenant, Plan string
	Keys         map[string]string
	N            int64
	Costs        map[string]int64
}

// Demand is a Request resolved against a Set. Its slices are shared and never changed.
type Demand struct {
	Rules     *Set
	Layout    *Layout
	Keys      []string // by scope
	Units     []float64
	Estimated bool // one of its costs is of a kind that gets settled
}

// Resolve finds the limits and the keys of req. It returns them with an error too.
func (r *Set) Resolve(req *Request) (Demand, error) {
	c := r.Plain
	if req.Tenant != "" || req.Plan != "" || len(req.Keys) > 0 {
		p := cmp.Or(r.tenants[req.Tenant], r.plans[req.Plan], r.standard)
		c.Layout = p.named
		if req.Tenant == "" {
			c.Layout = p.anonymous
		}
		c.Keys = c.Layout.keys(r.Prefix, req)
	}
	if (req.N == 0 || req.N == 1) && len(req.Costs) == 0 {
		return c, nil
	}
	c = c.With(UnitRequests, float64(max(1, req.N)))
	c.Units[UnitTally] = c.Units[UnitRequests]
	if req.N < 0 {
		return c, fmt.Errorf("the request's N cannot be negative: %d", req.N)
	}
	if err := r.SetCosts(c.Units, req.Costs); err != nil {
		return c, err
	}
	for unit, amount := range c.Units {
		if most := c.Layout.most[unit]; amount > most {
			return c, fmt.Errorf("%w: it asks for %.0f %s, and its limits allow %.0f", ErrTooCostly, amount, unitName(r.costName(unit)), most)
		}
	}
	return c, nil
}

// SetCosts writes the named costs into units, and ignores those that no limit counts.
func (r *Set) SetCosts(units []float64, costs map[string]int64) error {
	for name, amount := range costs {
		if amount < 0 {
			return fmt.Errorf("cost %q cannot be negative: %d", name, amount)
		}
		if unit := r.Unit(name); unit >= firstCost {
			units[unit] = float64(amount)
		}
	}
	return nil
}

func unitName(cost string) string { return cmp.Or(cost, "requests") }

// Equal reports whether the two ask for the same from the same keys.
func (c *Demand) Equal(o *Demand) bool {
	return c.Layout == o.Layout && slices.Equal(c.Keys, o.Keys) && slices.Equal(c.Units, o.Units)
}

// IsSingle reports whether it is sure to be for one token and no cost.
func (c *Demand) IsSingle() bool { return &c.Units[0] == &c.Rules.Plain.Units[0] }

// TakesSlots reports whether its grant holds concurrency slots.
func (c *Demand) TakesSlots() bool { return c.Layout.HasSlots && c.Units[UnitSlots] > 0 }

// With returns the demand with one of its units changed.
func (c Demand) With(unit int, amount float64) Demand {
	c.Units = slices.Clone(c.Units)
	c.Units[unit] = amount
	return c
}

// Adjustment returns the op that turns what c booked for time at into units, or with nil into nothing.
func (c *Demand) Adjustment(at float64, units []float64) engine.Op {
	change := make([]float64, len(c.Units))
	copy(change, units)
	for unit := range change {
		change[unit] -= c.Units[unit]
	}
	change[UnitSlots] = 0
	return engine.Op{Verb: engine.Adjust, Layout: &c.Layout.Engine, Units: change, BookedAt: at}
}
