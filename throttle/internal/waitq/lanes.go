package waitq

import (
	"cmp"
	"container/heap"
	"slices"
	"strings"
	"time"
)

// lane holds, in order of arrival, the waiters of one group that use the same keys.
type lane struct {
	id          laneID
	group       *group
	first, last *Waiter
	members     int  // waiters in the list or in flight
	mixed       bool // they may differ in cost
	block       block
	losses      int
	parked      bool
	askAt       time.Duration // when a parked lane asks again
	index       int           // in its heap, or -1
}

type laneID struct {
	rank Rank
	keys string
}

func laneKeys(keys []string) string { return strings.Join(keys[1:], " ") }

type group struct {
	rank     Rank
	ready    laneHeap // by first arrival
	lanes    int
	servedAt int64 // in the order of arrivals and grants
}

// laneHeap orders parked lanes by when they ask again, and others by their first arrival.
type laneHeap []*lane

func (h laneHeap) Len() int { return len(h) }

func (h laneHeap) Less(i, j int) bool {
	if h[i].parked {
		return h[i].askAt < h[j].askAt
	}
	return h[i].first.seq < h[j].first.seq
}

func (h laneHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *laneHeap) Push(x any) {
	l, _ := x.(*lane)
	l.index, *h = len(*h), append(*h, l)
}

func (h *laneHeap) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last], *h, l.index = nil, (*h)[:last], -1
	return l
}

// lanes is the order of the waiters. A lane that waits for its own limits is parked, so that it holds up no other.
type lanes struct {
	byID    map[laneID]*lane
	recent  *lane // the last that was joined, while it has members
	groups  []*group
	parked  laneHeap
	seq     int64
	members int // of all lanes
	listed  int // those that are not in flight
}

// join finds or makes w's lane and counts w as its member.
func (ls *lanes) join(w *Waiter) *lane {
	id, l := laneID{w.Rank, laneKeys(w.Demand.Keys)}, ls.recent
	if l == nil || l.id != id {
		l = ls.byID[id]
	}
	if l == nil {
		i := slices.IndexFunc(ls.groups, func(g *group) bool { return g.rank == id.rank })
		if i < 0 {
			i, ls.groups = len(ls.groups), append(ls.groups, &group{rank: id.rank, servedAt: ls.seq})
		}
		if ls.byID == nil {
			ls.byID = map[laneID]*lane{}
		}
		l = &lane{id: id, group: ls.groups[i], index: -1}
		ls.byID[id] = l
		l.group.lanes++
	}
	l.members++
	ls.members++
	l.mixed = l.mixed || !w.Demand.IsSingle()
	w.lane, ls.recent = l, l
	return l
}

// insert puts w in its lane by order of arrival, which for one that comes back is near the front.
func (ls *lanes) insert(w *Waiter) {
	if w.seq == 0 {
		ls.seq++
		w.seq = ls.seq
	}
	l := w.lane
	w.State, w.prev, w.next = Queued, l.last, nil
	if l.last != nil && l.last.seq > w.seq {
		for w.next = l.first; w.next.seq < w.seq; {
			w.next = w.next.next
		}
		w.prev = w.next.prev
	}
	if w.next != nil {
		w.next.prev = w
	} else {
		l.last = w
	}
	ls.listed++
	if w.prev != nil {
		w.prev.next = w
		return
	}
	l.first = w
	ls.place(l)
}

// unlink takes w out of its lane's list. It stays a member.
func (ls *lanes) unlink(w *Waiter) {
	l := w.lane
	if w.next != nil {
		w.next.prev = w.prev
	} else {
		l.last = w.prev
	}
	ls.listed--
	if w.prev != nil {
		w.prev.next = w.next
	} else {
		l.first = w.next
		ls.place(l)
	}
	w.prev, w.next = nil, nil
}

// retire ends the membership of a waiter that is in no list.
func (ls *lanes) retire(w *Waiter) {
	l := w.lane
	w.lane = nil
	ls.members--
	l.members--
	if l.members > 0 {
		return
	}
	delete(ls.byID, l.id)
	if ls.recent == l {
		ls.recent = nil
	}
	l.group.lanes--
	if l.group.lanes == 0 {
		ls.groups = slices.DeleteFunc(ls.groups, func(g *group) bool { return g == l.group })
	}
}

// served sends l's group to the back of those of its rank.
func (ls *lanes) served(l *lane) {
	ls.seq++
	l.group.servedAt = ls.seq
}

func (ls *lanes) heapOf(l *lane) *laneHeap {
	if l.parked {
		return &ls.parked
	}
	return &l.group.ready
}

// place restores l's position after its first waiter changed. Empty lanes are in no heap.
func (ls *lanes) place(l *lane) {
	switch h := ls.heapOf(l); {
	case l.first == nil && l.index >= 0:
		heap.Remove(h, l.index)
	case l.first == nil:
	case l.index < 0:
		heap.Push(h, l)
	default:
		heap.Fix(h, l.index)
	}
}

func (ls *lanes) setParked(l *lane, parked bool, askAt time.Duration) {
	if l.index >= 0 {
		heap.Remove(ls.heapOf(l), l.index)
	}
	l.parked, l.askAt = parked, askAt
	ls.place(l)
}

func (ls *lanes) unparkDue(now time.Duration) {
	for len(ls.parked) > 0 && ls.parked[0].askAt <= now {
		ls.setParked(ls.parked[0], false, 0)
	}
}

// unparkKeys lets the lanes of keys ask again, if what blocks them may have ended.
func (ls *lanes) unparkKeys(keys []string, mayHaveEnded func(block) bool) {
	for _, g := range ls.groups {
		if l := ls.byID[laneID{g.rank, laneKeys(keys)}]; l != nil && l.parked && mayHaveEnded(l.block) {
			ls.setParked(l, false, 0)
		}
	}
}

// unparkStarted lets the parked lanes of started calls ask again if a lane that comes after them is
// about to ask for the same keys, and would take the next start.
func (ls *lanes) unparkStarted() {
	if !slices.ContainsFunc(ls.groups, func(g *group) bool { return g.rank.Stage != NotStarted }) {
		return
	}
	for _, l := range slices.Clone(ls.parked) {
		overtaken := slices.ContainsFunc(ls.groups, func(g *group) bool {
			if g.rank.Stage >= l.id.rank.Stage {
				return false
			}
			other := ls.byID[laneID{g.rank, l.id.keys}]
			return other != nil && !other.parked
		})
		if overtaken {
			ls.setParked(l, false, 0)
		}
	}
}

func (ls *lanes) anyReady() bool {
	return slices.ContainsFunc(ls.groups, func(g *group) bool { return len(g.ready) > 0 })
}

// compareRank is negative if a is served before b whatever their turns.
func compareRank(a, b *group) int {
	return cmp.Or(cmp.Compare(b.rank.Stage, a.rank.Stage), cmp.Compare(b.rank.Priority, a.rank.Priority))
}

func (ls *lanes) sortGroups() {
	slices.SortFunc(ls.groups, func(a, b *group) int { return cmp.Or(compareRank(a, b), cmp.Compare(a.servedAt, b.servedAt)) })
}

// nextToStart returns the first in line of the waiters whose calls have not started, or nil.
func (ls *lanes) nextToStart() *Waiter {
	ls.sortGroups()
	for _, g := range ls.groups {
		if g.rank.Stage == NotStarted && len(g.ready) > 0 {
			return g.ready[0].first
		}
	}
	return nil
}

// drain offers waiters to accept in the order that they are to be served, until it declines one.
func (ls *lanes) drain(accept func(*Waiter) bool) {
	ls.sortGroups()
	for rest := ls.groups; len(rest) > 0; {
		peers, served := 0, false
		for ; peers < len(rest) && compareRank(rest[peers], rest[0]) == 0; peers++ {
			if g := rest[peers]; len(g.ready) > 0 {
				w := g.ready[0].first
				if !accept(w) {
					return
				}
				ls.unlink(w)
				served = true
			}
		}
		if !served {
			rest = rest[peers:]
		}
	}
}
