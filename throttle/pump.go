package throttle

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/pause"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
	"github.com/paceline-go/paceline/throttle/internal/waitq"
)

// Store calls overlap only while they are all for tokens that no one is waiting for, and if each
// has enough callers to be worth its cost.
const maxInFlight, minOverlap = 4, 32

// pump decides when to call the store, and alone holds the lock on the work that waits for it.
// A call is made by a lone caller, or by a goroutine that ends when nothing is due.
type pump struct {
	store  *backend
	heard  pause.Heard
	rounds atomic.Int64 // counts store calls, to order bookings and pauses
	busy   atomic.Bool  // there is work that must not be overtaken

	mu sync.Mutex
	work
	inFlight  int  // store calls
	carried   int  // the waiters in them
	exclusive bool // the one in flight may overlap with no other
	looking   int  // goroutines that are about to look for work
	alarm     clockwork.Timer
	alarmAt   time.Duration // or 0 if it is not set
}

// do runs change with the lock held.
func (p *pump) do(change func(k *work)) {
	p.mu.Lock()
	change(&p.work)
	p.unlock()
}

// unlock makes sure that all the work will be done, lets go of the lock, and wakes those who have their answers.
func (p *pump) unlock() {
	if p.looking == 0 {
		p.schedule()
	}
	answers := p.queue.Answers
	p.queue.Answers = nil
	p.mu.Unlock()
	answers.Wake()
}

func (p *pump) schedule() {
	due := p.due()
	if busy := due != timing.Forever || p.inFlight > 0; busy != p.busy.Load() {
		p.busy.Store(busy)
	}
	switch {
	case p.mayCall(due):
		p.looking++
		go p.run()
	case p.inFlight > 0 || due == p.alarmAt:
	case due == timing.Forever && p.alarmAt == 0:
	case due == timing.Forever:
		p.alarm.Stop()
		p.alarmAt = 0
	case p.alarm == nil:
		p.alarmAt, p.alarm = due, p.store.clock.AfterFunc(due-p.store.clock.Local(), p.ring)
	default:
		p.alarmAt = due
		p.alarm.Reset(due - p.store.clock.Local())
	}
}

// mayCall reports whether to call the store now, for work that is due at a time.
func (p *pump) mayCall(due time.Duration) bool {
	if p.inFlight > 0 {
		waiting := p.queue.Len() + len(p.calls)
		enough := waiting >= max(minOverlap, min(engine.MaxKeys, p.carried/p.inFlight))
		if !enough || p.exclusive || p.inFlight >= maxInFlight || !p.mayOverlap() {
			return false
		}
	}
	return due == 0 || due != timing.Forever && due <= p.store.clock.Local()
}

func (p *pump) mayOverlap() bool {
	return p.store.Pipelined() && !p.store.rules.Get().HasSlots && p.isUnordered()
}

func (p *pump) ring() {
	p.mu.Lock()
	p.alarmAt = 0
	p.looking++
	p.mu.Unlock()
	p.run()
}

func (p *pump) run() {
	p.mu.Lock()
	p.looking--
	for p.mayCall(p.due()) {
		served := p.call()
		p.looking++
		p.unlock()
		if served > 1 { // those just served are likely to come straight back: let them share the next call
			runtime.Gosched()
		}
		p.mu.Lock()
		p.looking--
	}
	p.unlock()
}

// call makes one store call, after any edits, and returns how many waiters it carried. It is entered and left with the lock held.
func (p *pump) call() int {
	if p.inFlight == 0 {
		p.exclusive = !p.mayOverlap()
	}
	p.inFlight++
	p.busy.Store(true)
	defer func() { p.inFlight-- }()
	if p.edits.Due() != timing.Forever {
		edits := p.edits.Take()
		p.unlock()
		again := pause.Apply(edits, p.store)
		p.mu.Lock()
		p.edits.PutBack(p.store.clock.Local(), again)
	}
	r := newRound(&p.work, p.store)
	d, served := delivery{pump: p, round: r, number: p.rounds.Add(1)}, len(r.waiters)
	if len(r.Ops) > 0 {
		p.carried += served
		p.unlock()
		d.fellBack, d.err = p.store.Run(&r.Batch)
		d.moment = p.store.Moment()
		p.mu.Lock()
		p.carried -= served
		d.run()
	}
	if d.err == nil { // or the store may still be using it
		r.recycle()
	}
	return served
}

// submit hands over some ops and then w, and reports whether w has its answer. If not, that comes on w.Done.
// With mayBlock, a lone caller makes its own store call.
func (p *pump) submit(ops []waitq.Waiter, w *waitq.Waiter, mayBlock bool) (answered bool) {
	p.mu.Lock()
	for i := range ops {
		p.add(&ops[i])
	}
	w.Listens = false
	p.add(w)
	if p.queue.HasHeadStarts() {
		p.queue.GiveHeadStarts(p.store.Moment())
	}
	if mayBlock && p.inFlight+p.looking == 0 && p.mayCall(p.due()) {
		p.call()
	}
	answered = w.State == waitq.Answered
	w.Listens = !answered
	p.unlock()
	return answered
}

// voidBookings voids what was booked under key so far, for as long as gate is shut.
func (p *pump) voidBookings(key string, gate *engine.Gate) {
	m := p.store.Moment()
	p.heard.Add(m.Now, key, p.rounds.Add(1)-1, m.Local(gate.Until))
}

// usable reports whether a booking may still go on the wire.
func (p *pump) usable(now time.Duration, c *rules.Demand, bk *waitq.Booking) bool {
	return !bk.Early && now-bk.Start <= c.Layout.Fresh && !p.heard.Voids(now, c.Keys, bk.Round)
}

// giveBack undoes a booking that will not be used.
func (p *pump) giveBack(c rules.Demand, bk waitq.Booking) {
	p.do(func(k *work) { k.giveBack(p.store.clock.Local(), &c, &bk) })
}

func (p *pump) freeSlots(c *rules.Demand) {
	p.do(func(k *work) { k.freeSlots(p.store.clock.Local(), c) })
}

func (p *pump) permitProbes(keys []string) {
	p.do(func(k *work) { k.permits.Add(p.store.clock.Local(), keys) })
}

func (p *pump) passOnHeadStart(layout *rules.Layout, prepared, waited time.Duration) {
	p.do(func(k *work) {
		m := p.store.Moment()
		k.queue.PassOnHeadStart(m.Now, layout, prepared, waited)
		k.queue.GiveHeadStarts(m)
	})
}

func (p *pump) post(keys []string, op engine.Op) { p.do(func(k *work) { k.post(keys, op) }) }

func (p *pump) edit(edits ...*pause.Edit) { p.do(func(k *work) { k.edits.Add(edits...) }) }

func (p *pump) retry() { p.do(func(k *work) { k.queue.Retry() }) }
