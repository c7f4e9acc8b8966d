package throttle

import (
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/pause"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/slots"
	"github.com/paceline-go/paceline/throttle/internal/timing"
	"github.com/paceline-go/paceline/throttle/internal/waitq"
)

// maxPosted bounds the ops that pile up while the store hangs. Dropping a refund or a report is safe.
const maxPosted = 64 * engine.MaxOps

// work is all that waits for the store. The pump guards it.
type work struct {
	queue   waitq.Queue
	calls   []*waitq.Waiter // what needs no turn: Take, Settle and the like, in order
	ordered int             // how many of those are not a Take, and so must keep their order
	edits   pause.Edits
	permits pause.Permits
	slots   slots.Counts

	logBudgetAt time.Duration
}

func (k *work) add(w *waitq.Waiter) {
	if w.WaitsInLine() {
		k.queue.Add(w)
		return
	}
	w.State, k.calls = waitq.Queued, append(k.calls, w)
	if w.Op != nil {
		k.ordered++
	}
}

// post queues an op whose answer nobody waits for.
func (k *work) post(keys []string, op engine.Op) {
	if len(k.calls) < maxPosted {
		k.add(&waitq.Waiter{Demand: rules.Demand{Keys: keys}, Op: &op})
	}
}

// due returns when the next store call is needed, or Forever.
func (k *work) due() time.Duration {
	if len(k.calls) > 0 {
		return 0
	}
	return min(k.edits.Due(), k.queue.Due(), k.slots.Due())
}

// isUnordered reports whether it is all requests for tokens, of which none is known to be blocked.
func (k *work) isUnordered() bool {
	return k.ordered == 0 && k.queue.IsCalm() && k.edits.Due() == timing.Forever && k.slots.Due() == timing.Forever
}

func (k *work) giveBack(now time.Duration, c *rules.Demand, bk *waitq.Booking) {
	k.permits.Add(now, bk.Probes)
	if c.TakesSlots() && !bk.Early {
		k.freeSlots(now, c)
	}
	if bk.Stored() && c.Layout.WorthARefund() {
		k.post(c.Keys, c.Adjustment(bk.At, nil))
	}
}

func (k *work) freeSlots(now time.Duration, c *rules.Demand) {
	k.slots.Add(now, c, -1)
	k.queue.SlotsFreed(c.Keys)
}
