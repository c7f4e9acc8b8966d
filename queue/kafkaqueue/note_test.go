package kafkaqueue

import (
	"context"
	"errors"
	"io"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/queue"
)

// cover sets messages of one partition aside, and returns their note.
func cover(source *Source, messages ...*queue.Message) queue.Note {
	note := queue.Note{From: messages[0].Place.Position, Count: int64(len(messages)), Data: []byte("acme")}
	source.Annotate(messages[0].Place.Partition, note, messages)
	source.SetAside(messages)
	return note
}

// offer is a call of Options.Resume.
type offer struct {
	partition *queue.Partition
	note      queue.Note
}

// openResuming opens a source that takes up every note.
func (r *rig) openResuming(until queue.Until, offers chan<- offer) *Source {
	source, err := r.tryOpen(queue.Options{Until: until, Resume: func(_ context.Context, p *queue.Partition, note queue.Note) (bool, error) {
		offers <- offer{p, note}
		return true, nil
	}})
	r.must(err)
	return source
}

func (r *rig) nextOffer(offers chan offer) offer {
	testserver.Eventually(r.T, "a note is offered", func() bool { return len(offers) > 0 })
	return <-offers
}

func keepAll(*queue.Message) queue.Choice { return queue.Keep }

func (r *rig) reread(source *Source, p *queue.Partition, from, to int64) (all []*queue.Message) {
	r.Helper()
	for from < to {
		kept, next, err := source.Reread(r.Context(), p, from, to, keepAll)
		r.must(err)
		all, from = append(all, kept...), next
	}
	return all
}

func bodies(messages []*queue.Message) string {
	var all []string
	for _, m := range messages {
		all = append(all, string(m.Body))
	}
	return strings.Join(all, " ")
}

func TestANoteMadeDuringARebalanceReachesTheNextOwner(t *testing.T) {
	r := newRig(t)
	r.produce("done", "aside", "done", "aside")
	offers := make(chan offer, 10)
	first := r.openResuming(queue.Stopped, offers)
	defer first.Close(t.Context())
	held := r.take(first, 4)
	r.must(first.Ack(t.Context(), []*queue.Message{held[0], held[2]}))
	second := r.openResuming(queue.Stopped, offers)
	defer second.Close(t.Context())
	old := held[0].Place.Partition
	testserver.Eventually(t, "the lease is revoked", func() bool { _, revoked := old.Lease.Left(held[0].Time); return revoked })
	note := cover(first, held[1], held[3])
	if got := r.nextOffer(offers); !reflect.DeepEqual(got.note, note) || got.partition == old {
		t.Errorf("it was offered %v", got)
	}
	if kept, _, err := first.Reread(t.Context(), old, 0, 4, keepAll); len(kept) > 0 || !errors.Is(err, errGivenUp) {
		t.Errorf("a reread in the old generation gave %d messages and %v", len(kept), err)
	}
	stored, err := first.cluster.stored(t.Context(), []int32{0})
	r.must(err)
	if !reflect.DeepEqual(stored[0].note, note) || stored[0].passed.Next(0) != 4 {
		t.Errorf("the broker has %v", stored[0])
	}
}

// leaveNote sets aside the first messages of partition 0, and closes its source.
func (r *rig) leaveNote(count int) {
	source := r.open(queue.Stopped)
	cover(source, r.take(source, count)...)
	r.must(source.Close(r.Context()))
}

func TestANoteIsUnfinishedWork(t *testing.T) {
	r := newRig(t)
	r.produce("a", "b")
	r.leaveNote(2)
	var peeked []*queue.Message
	for m, err := range Peek(t.Context(), r.config) {
		r.must(err)
		peeked = append(peeked, m)
	}
	if count, err := r.config.Backlog(t.Context()); count != 2 || bodies(peeked) != "a b" {
		t.Errorf("the backlog is %d, %v, and Peek shows %q", count, err, bodies(peeked))
	}
	offers := make(chan offer, 10)
	source := r.openResuming(queue.Drained, offers)
	defer source.Close(t.Context())
	p := r.nextOffer(offers).partition
	r.deleteBefore(2)
	if kept := r.reread(source, p, 0, 2); len(kept) > 0 || r.logs.FilterField(zap.Int64("lost", 2)).Len() != 1 {
		t.Errorf("it reread %q and logged %v", bodies(kept), r.logs.All())
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*firstDrainCheck)
	defer cancel()
	if _, err := source.Fetch(ctx, 1, 1); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with a note it got %v", err)
	}
	source.Annotate(p, queue.Note{}, nil)
	if _, err := r.fetch(source, 1); !errors.Is(err, io.EOF) {
		t.Errorf("with no note it got %v", err)
	}
}

func TestASourceThatCannotRereadOpensANotesMessages(t *testing.T) {
	r := newRig(t)
	r.produce("a", "b")
	r.leaveNote(2)
	r.consume(queue.CaughtUp, "a b")
}

func TestANoteThatDoesNotFitIsLoggedOnceAndOnlyRepeats(t *testing.T) {
	r := newRig(t)
	r.produce("before", "aside", "after")
	source := r.open(queue.Stopped)
	held := r.take(source, 3)
	source.Annotate(held[1].Place.Partition, queue.Note{From: 1, Count: 1, Data: make([]byte, 4096)}, held[1:2])
	source.SetAside(held[1:2])
	r.must(errors.Join(source.Ack(t.Context(), held[:1]), source.Ack(t.Context(), held[2:]), source.Close(t.Context())))
	if r.logs.FilterMessageSnippet("does not fit").Len() != 1 {
		t.Errorf("logged %v", r.logs.All())
	}
	r.consume(queue.Drained, "aside after")
}

func TestASlowResumeHoldsUpOnlyItsPartitionAndEndsWithTheGeneration(t *testing.T) {
	r := newFakeRig(t, 2)
	r.produce("aside")
	r.leaveNote(1)
	r.produce("behind the note")
	r.produceTo(1, "other")
	var begun, ended atomic.Int32
	source, err := r.tryOpen(queue.Options{Resume: func(ctx context.Context, _ *queue.Partition, _ queue.Note) (bool, error) {
		begun.Add(1)
		<-ctx.Done()
		ended.Add(1)
		return false, nil
	}})
	r.must(err)
	defer source.Close(t.Context())
	messages, err := r.fetch(source, 10)
	if bodies(messages) != "other" {
		t.Fatalf("got %q, %v", bodies(messages), err)
	}
	testserver.Eventually(t, "the note is offered", func() bool { return begun.Load() == 1 })
	r.must(source.Release(t.Context(), messages))
	testserver.Eventually(t, "the next generation offers it again", func() bool { return begun.Load() == 2 && ended.Load() == 1 })
}

func TestTransactionsAreRereadAsFetchedAndAreNoSkips(t *testing.T) {
	r := newRig(t, kgo.TransactionalID(testserver.Name()))
	for _, body := range []string{"a", "aborted", "b"} {
		r.must(r.client.BeginTransaction())
		r.produce(body)
		r.must(r.client.EndTransaction(r.Context(), body != "aborted"))
	}
	source := r.open(queue.Stopped)
	defer source.Close(t.Context())
	held := r.take(source, 2)
	cover(source, held...)
	last := held[1].Place
	again := r.reread(source, last.Partition, 0, last.Position+1)
	if bodies(again) != "a b" || again[1].Identity != held[1].Identity || last.Since != 0 {
		t.Errorf("it reread %q, and the last was fetched with %+v", bodies(again), last)
	}
}

func TestARereadDoesNotWaitForTheLongPoll(t *testing.T) {
	r := newFakeRig(t, 1)
	r.produce("a")
	var polling atomic.Bool
	reread := make(chan struct{})
	defer close(reread)
	watch(r, kmsg.Fetch, func(request *kmsg.FetchRequest) kmsg.Response {
		if request.Topics[0].Partitions[0].FetchOffset == 1 {
			polling.Store(true)
			r.fake.SleepControl(func() { <-reread })
		}
		return nil
	})
	source := r.open(queue.Stopped)
	defer source.Close(t.Context())
	held := r.take(source, 1)
	cover(source, held...)
	testserver.Eventually(t, "the long poll has begun", polling.Load)
	ctx, cancel := context.WithTimeout(t.Context(), callTimeout) // the poll is given up after that
	defer cancel()
	if kept, _, err := source.Reread(ctx, held[0].Place.Partition, 0, 1, keepAll); len(kept) != 1 {
		t.Errorf("got %v", err)
	}
}
