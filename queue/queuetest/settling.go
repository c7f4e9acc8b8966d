package queuetest

import (
	"context"
	"time"

	"github.com/paceline-go/paceline/queue"
)

func (f fixture) sameEvent(first, again *queue.Message) {
	f.Helper()
	if again == first || again.Identity != first.Identity || again.TokenFor("p") != first.TokenFor("p") {
		f.Errorf("%s came again as %s: want a new Message with the same Identity and token", first.Identity, again.Identity)
	}
	if first.Receives > 0 && again.Receives <= first.Receives {
		f.Errorf("Receives went from %d to %d", first.Receives, again.Receives)
	}
}

func redelivery(f fixture) {
	f.send(numbered(1)...)
	r := f.hold(queue.Stopped)
	first := r.take(1)[0]
	r.release(first)
	r.close()

	r = f.hold(queue.Stopped)
	second := r.take(1)[0]
	f.sameEvent(first, second)
	r.close() // which gives up what is held

	r = f.hold(queue.Stopped)
	third := r.take(1)[0]
	f.sameEvent(second, third)
	r.ack(third)
	r.nothingFor(quiet)
}

func partialAcks(f fixture) {
	f.send(numbered(25)...)
	r := f.hold(queue.Stopped)
	var done, left []*queue.Message
	for i, m := range r.take(25) {
		if i%3 == 1 {
			left = append(left, m)
		} else {
			done = append(done, m)
		}
	}
	r.ack(done[5:]...)
	r.ack(done[:5]...)
	r.release(left...)
	r.close()

	r = f.hold(queue.Drained)
	f.sameBodies(r.rest(r.ack), left)
}

// leased returns a held message whose lease is short enough to outwait.
func (f fixture) leased() (reader, *queue.Message) {
	f.send(numbered(1)...)
	r := f.open(queue.Options{MinLease: 3 * time.Second})
	m := r.take(1)[0]
	f.check("Extend", r.source.Extend(f.step(), []*queue.Message{m}))
	if left, revoked := m.Lease.Left(time.Now()); left == 0 || revoked || r.info.Lease > 0 && left > r.info.Lease {
		f.Fatalf("a lease just extended has %s left of %s (revoked: %t)", left, r.info.Lease, revoked)
	}
	if r.info.Lease == 0 || r.info.Lease > shortLease {
		f.Skipf("a lease of %s cannot be outwaited", r.info.Lease)
	}
	return r, m
}

func extend(f fixture) {
	r, m := f.leased()
	for range 10 {
		time.Sleep(r.info.Lease / 8)
		f.check("Extend", r.source.Extend(f.step(), []*queue.Message{m}))
	}
	if left, revoked := m.Lease.Left(time.Now()); left == 0 || revoked {
		f.Fatal("the lease ended although it was extended")
	}
	if !r.info.Exclusive && m.Receives > 0 {
		r = f.open(queue.Options{})
	}
	// A message that the broker had freed would come at once, and so inside the lease.
	ctx, cancel := context.WithTimeout(f.Context(), quiet)
	defer cancel()
	again, _ := r.fetch(ctx, 1, 1<<30)
	if left, _ := m.Lease.Left(time.Now()); len(again) > 0 && left > 0 {
		f.Errorf("the message came again with %s of its extended lease left", left)
	}
}

func lapse(f fixture) {
	r, m := f.leased()
	if m.Receives == 0 {
		f.Skip("the source does not lend message by message")
	}
	other := f.hold(queue.Stopped)
	again := other.take(1)[0]
	if left, _ := m.Lease.Left(time.Now()); left > 0 {
		f.Errorf("the message went to another source with %s of its lease left", left)
	}
	f.sameEvent(m, again)
	// The first holder can no longer take it from the second.
	r.release(m)
	r.nothingFor(quiet)
	other.ack(again)
}

func cancel(f fixture) {
	sent := numbered(2)
	f.send(sent[0])
	r := f.hold(queue.Stopped)
	r.ack(r.take(1)...)
	r.nothingFor(quiet) // cancels a Fetch that is waiting

	f.send(sent[1])
	ended, cancel := context.WithCancel(f.Context())
	cancel()
	taken, _ := r.fetch(ended, 1, 1<<30)
	r.release(taken...)
	r.close()
	f.sameBodies(f.hold(queue.Stopped).take(1), sent[1:])
}

func drained(f fixture) {
	sent := numbered(35)
	f.send(sent...)
	r := f.hold(queue.Drained)
	f.sameBodies(r.rest(r.ack), sent)
	r.close()
	r = f.hold(queue.Drained)
	f.sameBodies(r.rest(r.ack), nil)
}

func drainedWaits(f fixture) {
	sent := numbered(1)
	f.send(sent...)
	holder := f.hold(queue.Stopped)
	m := holder.take(1)[0]
	if holder.info.Exclusive || m.Receives == 0 {
		f.Skip("workers do not compete message by message")
	}
	r := f.hold(queue.Drained)
	if r.nothingFor(6 * quiet) {
		f.Fatal("the source ended while another held a message")
	}
	holder.release(m)
	holder.close()
	f.sameBodies(r.rest(r.ack), sent)
}

func caughtUp(f fixture) {
	sent := numbered(16)
	f.send(sent[:13]...)
	r := f.hold(queue.CaughtUp)
	time.Sleep(quiet) // a broker may tell early from late by its clock
	f.send(sent[13:]...)
	taken := r.rest(func(...*queue.Message) {})
	f.sameBodies(taken, sent[:13])
	r.release(taken...)
	r.close()
	r = f.hold(queue.Drained)
	f.sameBodies(r.rest(r.ack), sent)
}

func empty(f fixture) {
	f.send()
	f.send(numbered(1)...)
	r := f.hold(queue.Stopped)
	m := r.take(1)[0]
	r.ack()
	r.release()
	f.check("Extend", r.source.Extend(f.step(), nil))
	r.ack(m)
	r.close()
	r = f.hold(queue.CaughtUp)
	f.sameBodies(r.rest(r.ack), nil)
}

func backlog(f fixture) {
	f.send(numbered(7)...)
	r := f.hold(queue.Stopped)
	held := r.take(3)
	r.backlogBecomes(7)
	r.ack(append(held, r.take(4)...)...)
	r.backlogBecomes(0)
}
