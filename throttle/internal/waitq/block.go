package waitq

import (
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// SlotPoll is how often a process checks whether another has freed a slot.
const SlotPoll = 25 * time.Millisecond

// Delay says why a request was not granted and when to come back. It has the fields of throttle.WaitError.
type Delay struct {
	RetryAfter, AskAfter time.Duration
	Own, Paused          bool
	Limit                string
}

// DelayOf returns the Delay of a request that the store refused, at its time storeNow.
func DelayOf(m timing.Moment, layout *rules.Layout, storeNow float64, res *engine.Result) *Delay {
	return blockOf(m, layout, storeNow, res).delay(m.Now, 0)
}

// block is a refusal as last heard from the store, in local time.
type block struct {
	layout     *rules.Layout // nil if there is none
	cause      engine.Wait
	until      time.Duration // no start is possible before
	step       time.Duration // what each waiter ahead adds
	askEarly   time.Duration // how long before until to ask again
	own        bool
	endUnknown bool // until is not known
}

func blockOf(m timing.Moment, layout *rules.Layout, storeNow float64, res *engine.Result) block {
	k := block{layout: layout, cause: res.Blocker()}
	k.until, k.step = m.Local(max(res.Shared.At, res.Own.At)), timing.Duration(k.cause.Step)
	// Behind a long shared wait, the request no longer counts as blocked by its own limits.
	k.own = res.Outcome == engine.OwnBlocked && timing.Duration(res.Shared.At-storeNow) <= timing.LongWait
	k.endUnknown = layout.EndUnknown(k.cause)
	if k.endUnknown {
		k.until = m.Local(storeNow)
	}
	return k
}

func (k block) isSet() bool { return k.layout != nil }

func (k block) delay(now time.Duration, ahead int) *Delay {
	if !k.isSet() {
		return &Delay{Limit: "its turn", RetryAfter: SlotPoll, AskAfter: SlotPoll}
	}
	wait := k.start(ahead) - now
	if k.endUnknown || wait <= 0 {
		wait = max(wait, SlotPoll)
	}
	return &Delay{RetryAfter: wait, AskAfter: max(0, wait-k.askEarly), Own: k.own, Paused: k.cause.Rule < 0, Limit: k.layout.Cause(k.cause)}
}

func (k block) start(ahead int) time.Duration {
	return timing.After(k.until, time.Duration(min(float64(k.step)*float64(ahead), float64(timing.Forever))))
}

// refuse returns a Delay if w, behind so many others in its lane, is known to wait too long.
func (k block) refuse(now time.Duration, w *Waiter, ahead int) *Delay {
	if !k.isSet() {
		return nil
	}
	if w.lane.mixed {
		ahead = 0
	}
	start := k.start(ahead)
	tooLate := start > max(w.Deadline, now) || now >= w.Deadline && w.State == Queued && k.endUnknown
	if k.own && w.OwnWait > 0 {
		if !w.ownSeen {
			w.ownSince, w.ownSeen = now, true
		}
		tooLate = tooLate || max(start, now)-w.ownSince > w.OwnWait
	}
	if tooLate {
		return k.delay(now, ahead)
	}
	return nil
}
