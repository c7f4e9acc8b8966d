package kafkaqueue

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/internal/spans"
	"github.com/paceline-go/paceline/queue"
)

const heartbeatEvery = 500 * time.Millisecond

// group keeps a Source in its consumer group, one generation after another.
type group struct {
	cluster   *cluster
	member    member
	committer *committer
	log       *zap.Logger
	revoked   func()
	report    func(error)
	rereads   bool
	resume    func(context.Context, *queue.Partition, queue.Note) (bool, error) // nil drops every note
	changed   signal                                                            // Fetch may have something to return

	ends       map[int32]bounds    // where reading stops; nil for never
	bookmarked map[int32]spans.Set // the place in partitions that have no offset

	current atomic.Pointer[generation]
}

// belong joins the group again and again, until ctx ends.
func (gr *group) belong(ctx context.Context) {
	for retries := newBackoff(); ctx.Err() == nil; {
		g, err := gr.join(ctx)
		if err == nil {
			retries.Reset()
			gr.serve(ctx, g)
			continue
		}
		if !needsOnlyRejoining(err) {
			gr.report(err)
		}
		sleep(ctx, retries.NextBackOff())
	}
}

func (gr *group) join(ctx context.Context) (*generation, error) {
	a, err := gr.member.join(ctx)
	if err != nil {
		return nil, err
	}
	committed, err := gr.cluster.stored(ctx, a.partitions)
	if err != nil {
		return nil, err
	}
	g := &generation{assignment: a, topic: gr.cluster.Topic, lease: queue.NewLease(a.validFrom.Add(gr.member.session)), changed: gr.changed, settled: newSignal()}
	g.life, g.stop = context.WithCancel(ctx)
	for _, id := range a.partitions {
		p := gr.adopt(id, committed)
		if gr.rereads {
			p.public = &queue.Partition{Lease: g.lease, MaxNote: maxNote, Receipt: &receipt{generation: g, partition: p}}
		}
		g.partitions = append(g.partitions, p)
	}
	return g, nil
}

// adopt starts on a partition.
func (gr *group) adopt(id int32, committed map[int32]progress) *partition {
	stored, hasOffset := committed[id]
	p := &partition{id: id, until: math.MaxInt64, progress: stored}
	p.committed, _ = stored.commit(true)
	if !hasOffset {
		p.passed.AddAll(gr.bookmarked[id])
	}
	if g := gr.current.Load(); g != nil {
		if last, own := g.snapshot(id); own {
			p.progress = carryOver(p.progress, last)
		}
	}
	if !gr.rereads || gr.resume == nil {
		p.progress = progress{passed: p.finished()}
	}
	p.resuming = p.hasNote()
	if gr.ends != nil {
		p.until = gr.ends[id].end
	}
	p.rewind()
	if !hasOffset && p.next == 0 {
		p.startUnplaced()
	}
	return p
}

// serve reads a generation's partitions until it has ended and its messages are all settled.
func (gr *group) serve(ctx context.Context, g *generation) {
	gr.log.Debug("joined the consumer group", zap.Int32("generation", g.generation), zap.Int("partitions", len(g.partitions)))
	reading, stopReading := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stopReading()
	for _, p := range g.partitions {
		if note := p.note; p.resuming {
			running.Go(func() { gr.offerNote(g, p, note) })
		}
	}
	gr.current.Store(g)
	running.Go(func() { (&reader{cluster: gr.cluster, generation: g, log: gr.log, report: gr.report}).run(reading) })
	if g.sharedOut > 0 {
		running.Go(func() { gr.watchPartitions(reading, g) })
	}
	for ctx.Err() == nil {
		gr.changed.send()
		err := gr.heartbeat(ctx, g)
		if err == nil {
			err = gr.commit(ctx, g, nil) // offsets that held no event
		}
		if err != nil {
			gr.report(err)
		}
		select {
		case <-g.settled:
		case <-time.After(heartbeatEvery):
		case <-ctx.Done():
		}
		if left, _ := g.lease.Left(time.Now()); left == 0 {
			gr.end(g, true)
		}
		if ending, holds := g.state(); ending && !holds {
			_ = gr.commitNotes(ctx, g) // the rebalance cannot wait for another try
			return
		}
	}
}

// close gives up the last generation, once belong has returned.
func (gr *group) close(ctx context.Context) error {
	g := gr.current.Load()
	if g == nil {
		return nil
	}
	g.end(false)
	return gr.commitNotes(ctx, g)
}

// watchPartitions starts a rebalance when the topic has grown.
func (gr *group) watchPartitions(ctx context.Context, g *generation) {
	for sleep(ctx, layoutLasts); ctx.Err() == nil; sleep(ctx, layoutLasts) {
		if l, err := gr.cluster.layout(ctx, 0); err == nil && len(l.leaders) > g.sharedOut {
			gr.end(g, false)
		} else if errors.Is(err, errMadeAnew) {
			gr.report(err)
		}
	}
}

func (gr *group) take(count, bytes int) (messages []*queue.Message, done bool) {
	if g := gr.current.Load(); g != nil {
		return g.take(count, bytes)
	}
	return nil, false
}

// hasWork reports whether any message is held or set aside.
func (gr *group) hasWork() bool {
	g := gr.current.Load()
	if g == nil {
		return false
	}
	_, holds := g.state()
	noted, _ := g.notes()
	return holds || noted
}

// heartbeat renews the lease. A rebalance that begins after it waits a whole lease for this member.
func (gr *group) heartbeat(ctx context.Context, g *generation) error {
	ctx, cancel := context.WithTimeout(ctx, min(gr.member.session/4, callTimeout))
	defer cancel()
	sent := time.Now()
	err := gr.cluster.sendHeartbeat(ctx, g.generation, g.member)
	if err == nil {
		g.lease.Renew(sent.Add(gr.member.session))
	}
	if gr.endedBy(g, err) {
		return nil
	}
	return err
}

func (gr *group) commit(ctx context.Context, g *generation, messages []*queue.Message) error {
	err := gr.committer.commit(ctx, min(gr.member.session/4, callTimeout), g, messages)
	// The next generation commits these if it keeps the partition. If not, they are only repeated.
	if gr.endedBy(g, err) && isAny(err, kerr.RebalanceInProgress) {
		return nil
	}
	return err
}

// endedBy ends the generation if that is what err says.
func (gr *group) endedBy(g *generation, err error) bool {
	lost := isAny(err, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.GroupIDNotFound)
	ended := lost || isAny(err, kerr.RebalanceInProgress)
	if ended {
		gr.end(g, lost)
	}
	return ended
}

func (gr *group) end(g *generation, lost bool) {
	if g.end(lost) && gr.revoked != nil {
		gr.revoked()
	}
}
