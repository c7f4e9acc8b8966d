package queuetest

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/paceline-go/paceline/queue"
)

// rereader is an open source that has fetched all the messages of one partition.
type rereader struct {
	reader
	queue.Rereader
	partition *queue.Partition
	fetched   []*queue.Message
}

// fetchPartition sends messages with one key, and so to one partition, and fetches them.
func (f fixture) fetchPartition(count int, until queue.Until) rereader {
	f.Helper()
	sent := numbered(count)
	for _, m := range sent {
		m.Key = sent[0].Key
	}
	f.send(sent...)
	r := f.hold(until)
	if !r.info.Rereads {
		f.Skip("the source does not read again")
	}
	source, ok := r.source.(queue.Rereader)
	if !ok {
		f.Fatal("Info.Rereads is set, but the source is no Rereader")
	}
	fetched := r.take(count)
	return rereader{r, source, fetched[0].Place.Partition, fetched}
}

func (r rereader) position(index int) int64 { return r.fetched[index].Place.Position }

func (r rereader) end() int64 { return r.position(len(r.fetched)-1) + 1 }

// cover sets messages aside, as the only ones of the note that it returns.
func (r rereader) cover(messages ...*queue.Message) queue.Note {
	note := queue.Note{From: messages[0].Place.Position, Count: int64(len(messages)), Data: []byte("\x00a note\xff")}
	r.Annotate(r.partition, note, messages)
	r.SetAside(messages)
	return note
}

// scan rereads a range up to its end or a Stop, however often Reread returns early.
func (r rereader) scan(from, to int64, choose func(*queue.Message) queue.Choice) (kept []*queue.Message, next int64) {
	r.Helper()
	ctx, stopped := r.step(), false
	for from < to && !stopped {
		some, next, err := r.Reread(ctx, r.partition, from, to, func(m *queue.Message) queue.Choice {
			choice := choose(m)
			stopped = stopped || choice == queue.Stop
			return choice
		})
		r.check("Reread", err)
		if next < from || next > to || next == from && !stopped {
			r.Fatalf("Reread from %d to %d gave %d as next (stopped: %t)", from, to, next, stopped)
		}
		kept, from = append(kept, some...), next
	}
	return kept, from
}

func keepAll(*queue.Message) queue.Choice { return queue.Keep }

// sameMessages checks that got are the messages of want, in order, each as a new Message.
func (f fixture) sameMessages(got, want []*queue.Message) {
	f.Helper()
	f.sameBodies(got, want)
	for i, w := range want {
		g := got[i]
		same := g.Identity == w.Identity && g.ID == w.ID && g.Time.Equal(w.Time) && g.OrderKey == w.OrderKey &&
			bytes.Equal(g.Body, w.Body) && bytes.Equal(g.Key, w.Key) && g.Place.Position == w.Place.Position
		if g == w || !same {
			f.Fatalf("message %d is %+v, want a new Message like %+v", i, g, w)
		}
	}
}

func places(f fixture) {
	r := f.fetchPartition(6, queue.Stopped)
	for i, m := range r.fetched {
		if m.Place.Partition == nil || m.Place.Partition != r.partition || i > 0 && r.position(i) <= r.position(i-1) || m.Place.Since > r.position(0) {
			f.Fatalf("message %d is at %+v: want one partition, rising positions, and Since at or before the first", i, m.Place)
		}
	}
	r.ack(r.fetched[0], r.fetched[3])
	r.close()

	again := f.hold(queue.Stopped).take(4)
	f.sameMessages(again, slices.Concat(r.fetched[1:3], r.fetched[4:]))
	for i, skipped := range []int{0, 0, 3, 3} {
		if since := again[i].Place.Since; since <= r.position(skipped) || since > r.position(skipped+1) {
			f.Errorf("%s has Since %d, want it between the finished message at %d and the next", again[i].ID, since, r.position(skipped))
		}
	}
}

func reread(f fixture) {
	r := f.fetchPartition(12, queue.Stopped)
	r.cover(r.fetched[2:]...)
	r.ack(r.fetched[0])

	var shown []*queue.Message
	kept, _ := r.scan(r.position(0), r.position(2), func(m *queue.Message) queue.Choice {
		shown = append(shown, m)
		return queue.Skip
	})
	f.sameMessages(kept, nil)
	f.sameMessages(shown, r.fetched[:2]) // one finished, and one open
	for _, span := range [][2]int{{7, 12}, {2, 3}, {3, 7}} {
		kept, _ = r.scan(r.position(span[0]), r.position(span[1]-1)+1, keepAll)
		f.sameMessages(kept, r.fetched[span[0]:span[1]])
		if kept[0].Place.Partition != r.partition {
			f.Errorf("%s was read again in another Partition", kept[0].ID)
		}
	}
}

func rereadAfterTheEnd(f fixture) {
	r := f.fetchPartition(3, queue.CaughtUp)
	r.cover(r.fetched...)
	r.rest(r.ack)
	kept, _ := r.scan(r.position(0), r.end(), keepAll)
	f.sameMessages(kept, r.fetched)
}

func rereadChoices(f fixture) {
	r := f.fetchPartition(6, queue.Stopped)
	r.cover(r.fetched...)
	choices := []queue.Choice{queue.Keep, queue.Skip, queue.Keep, queue.Skip, queue.Stop}
	shown := 0
	kept, next := r.scan(r.position(0), r.end(), func(m *queue.Message) queue.Choice {
		if shown == len(choices) || m.Place.Position != r.position(shown) {
			f.Errorf("Reread showed %s out of turn, after %d messages", m.ID, shown)
			return queue.Stop
		}
		shown++
		return choices[shown-1]
	})
	f.sameMessages(kept, []*queue.Message{r.fetched[0], r.fetched[2]})
	if next <= r.position(3) || next > r.position(4) {
		f.Fatalf("next is %d after a Skip at %d and a Stop at %d", next, r.position(3), r.position(4))
	}
	kept, _ = r.scan(next, r.end(), keepAll)
	f.sameMessages(kept, r.fetched[4:])
}

func noteResumes(f fixture) {
	r := f.fetchPartition(8, queue.Stopped)
	want := r.cover(r.fetched[2], r.fetched[3], r.fetched[6])
	r.ack(r.fetched[0], r.fetched[4])
	r.close()

	// Resume fails once, and then reads what the note covers.
	var again rereader
	var calls atomic.Int32
	opened, resumed := make(chan struct{}), make(chan *queue.Partition, 1)
	next := f.open(queue.Options{MinLease: 20 * time.Second, Resume: func(ctx context.Context, p *queue.Partition, note queue.Note) (bool, error) {
		<-opened
		if calls.Add(1) == 1 {
			return false, errors.New("a failure that the test asked for")
		}
		if note.From != want.From || note.Count != want.Count || !bytes.Equal(note.Data, want.Data) {
			f.Errorf("Resume got %+v, want %+v", note, want)
		}
		_, _, err := again.Reread(ctx, p, note.From, r.end(), func(*queue.Message) queue.Choice { return queue.Skip })
		if err == nil && len(resumed) == 0 {
			resumed <- p
		}
		return true, err
	}})
	again.reader, again.Rereader = next, next.source.(queue.Rereader)
	close(opened)
	open := next.take(3)
	f.sameMessages(open, []*queue.Message{r.fetched[1], r.fetched[5], r.fetched[7]})
	again.partition = open[0].Place.Partition
	if len(resumed) == 0 || <-resumed != again.partition {
		f.Fatal("messages came before Resume had succeeded for their Partition")
	}
	if since := open[2].Place.Since; since <= r.position(6) {
		f.Errorf("Since is %d, although the covered message at %d was skipped", since, r.position(6))
	}
	kept, _ := again.scan(r.position(2), r.position(4), keepAll)
	f.sameMessages(kept, r.fetched[2:4])
}

func noteAtClose(f fixture) {
	r := f.fetchPartition(3, queue.Stopped)
	r.cover(r.fetched[:2]...)
	r.close()
	f.sameMessages(f.resuming(queue.Stopped, true).take(1), r.fetched[2:])
}

// resuming opens a source that gives one answer for every note.
func (f fixture) resuming(until queue.Until, answer bool) reader {
	f.Helper()
	resume := func(context.Context, *queue.Partition, queue.Note) (bool, error) { return answer, nil }
	return f.open(queue.Options{Until: until, MinLease: 20 * time.Second, Resume: resume})
}

func noteRefused(f fixture) {
	noteDropped(f, func() reader { return f.resuming(queue.Drained, false) })
}

func noteWithoutResume(f fixture) {
	noteDropped(f, func() reader { return f.hold(queue.Drained) })
}

func noteDropped(f fixture, open func() reader) {
	r := f.fetchPartition(6, queue.Stopped)
	r.cover(r.fetched[2], r.fetched[4])
	r.ack(r.fetched[0], r.fetched[1], r.fetched[3], r.fetched[5])
	r.close()

	next := open()
	f.sameMessages(next.rest(next.ack), r.fetched[2:])
	next.close()
	f.nothingLeft()
}

// nothingLeft checks that the next source finds neither a message nor a note.
func (f fixture) nothingLeft() {
	f.Helper()
	r := f.open(queue.Options{Until: queue.Drained, Resume: func(_ context.Context, _ *queue.Partition, note queue.Note) (bool, error) {
		f.Errorf("the note %+v is still stored", note)
		return false, nil
	}})
	f.sameBodies(r.rest(r.ack), nil)
}

func noteBacklog(f fixture) {
	r := f.fetchPartition(9, queue.Stopped)
	note := r.cover(r.fetched[1:6]...)
	r.ack(r.fetched[0], r.fetched[7])
	r.backlogBecomes(7)

	kept, _ := r.scan(note.From, r.position(3), keepAll)
	r.Annotate(r.partition, queue.Note{From: r.position(3), Count: 3, Data: note.Data}, nil)
	r.ack(kept...)
	r.backlogBecomes(5)
	r.close()

	next := f.resuming(queue.Stopped, true)
	next.ack(next.take(2)...)
	next.backlogBecomes(3)
}

func noteEmptied(f fixture) {
	r := f.fetchPartition(5, queue.Drained)
	note := queue.Note{From: r.position(1), Count: 4, Data: []byte("a note")}
	r.Annotate(r.partition, note, r.fetched[1:])
	r.SetAside(r.fetched[2:]) // the first that is covered stays lent
	r.ack(r.fetched[0])

	kept, _ := r.scan(r.position(2), r.end(), keepAll)
	r.Annotate(r.partition, queue.Note{}, nil)
	r.ack(append(kept, r.fetched[1])...)
	f.sameBodies(r.rest(r.ack), nil)
	r.close()
	f.nothingLeft()
}

// backlogBecomes waits for a figure, since a broker's may lag. It skips the case if the source is no Measurer.
func (r reader) backlogBecomes(want int64) {
	r.Helper()
	measurer, ok := r.source.(queue.Measurer)
	if !ok {
		r.Skip("the source is no Measurer")
	}
	for ctx := r.step(); ; time.Sleep(100 * time.Millisecond) {
		got, err := measurer.Backlog(ctx)
		if got == want && err == nil {
			return
		}
		if ctx.Err() != nil {
			r.Fatalf("Backlog is %d (%v), want %d", got, err, want)
		}
	}
}
