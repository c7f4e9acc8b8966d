package consumer

import (
	"cmp"
	"slices"

	"github.com/paceline-go/paceline/consumer/internal/backlog"
)

// holding is every event that a run has in memory.
type holding struct {
	events    []*event
	bytes     int
	sawTenant bool
	shares    *backlog.Shares // of those that are not on their way out
	added     uint64
}

func (h *holding) count() int { return len(h.events) }

func (h *holding) add(e *event) {
	h.added++
	e.Value.index, e.Value.number = len(h.events), h.added
	h.weigh(e, true)
	h.events, h.bytes = append(h.events, e), h.bytes+e.Value.size
	h.sawTenant = h.sawTenant || e.Key.Tenant != ""
}

// weigh says whether an event counts towards its tenant's share.
func (h *holding) weigh(e *event, counts bool) {
	s := &e.Value
	switch {
	case s.weighed == counts:
	case counts:
		h.shares.Add(s.tenant, h.shares.Weight(s.size))
	default:
		h.shares.Add(s.tenant, -h.shares.Weight(s.size))
	}
	s.weighed = counts
}

func (h *holding) remove(e *event) {
	h.weigh(e, false)
	end := len(h.events) - 1
	last := h.events[end]
	h.events[e.Value.index], last.Value.index = last, e.Value.index
	h.events[end] = nil
	h.events, h.bytes = h.events[:end], h.bytes-e.Value.size
}

// pinReplaced takes the events that wait on a failing replacement out of what tenants share.
func (h *holding) pinReplaced() {
	h.shares.Pinned = 0
	for _, e := range h.events {
		if e.Value.failure.Err == nil {
			continue
		}
		for _, older := range e.Value.replaced {
			h.shares.Pinned += h.shares.Weight(older.Value.size)
		}
	}
}

// share returns how much of the read-ahead is in use, by count or by bytes.
func (h *holding) share(c *Config) float64 {
	return max(float64(h.count())/float64(c.ReadAhead), float64(h.bytes)/float64(c.ReadAheadBytes))
}

// oldest returns the event that has been held for longest. There must be one.
func (h *holding) oldest() *event {
	return slices.MinFunc(h.events, func(a, b *event) int {
		behind := func(e *event) int {
			if e.Job() == nil && e.Value.stage == unsettled || e.Value.stage == replaced {
				return 1
			}
			return 0
		}
		return cmp.Or(behind(a)-behind(b), a.Value.message.Fetched.Compare(b.Value.message.Fetched))
	})
}
