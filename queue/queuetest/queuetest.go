// Package queuetest checks a driver against the contract of package queue.
//
// The cases follow what the driver's queue.Info declares. They run in parallel,
// each on a queue of its own, and allow a slow broker a minute for each step.
package queuetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/paceline-go/paceline/queue"
)

const (
	patience = time.Minute
	// quiet is how long a case watches for a message that must not come.
	quiet = 500 * time.Millisecond
	// shortLease is the longest lease that a case waits out.
	shortLease = 5 * time.Second
)

// Queue is one empty queue, topic or file.
type Queue struct {
	// Sink writes to it. The suite closes it.
	Sink queue.Sink
	// Source returns a new source, not yet open. All that it returns share their
	// progress, as the members of one consumer group do.
	Source func() queue.Source
}

// Run runs the suite, calling create once for each case. Give the queues a lease
// of 5 seconds or less, or the cases that outwait one are skipped.
func Run(t *testing.T, create func(t *testing.T) Queue) {
	t.Helper()
	// The cases mostly wait, so they are not held to the -parallel limit.
	var running sync.WaitGroup
	for name, run := range map[string]func(fixture){
		"Places": places, "Reread": reread, "RereadAfterTheEnd": rereadAfterTheEnd, "RereadChoices": rereadChoices, "NoteResumes": noteResumes, "NoteAtClose": noteAtClose,
		"NoteRefused": noteRefused, "NoteWithoutResume": noteWithoutResume, "NoteBacklog": noteBacklog, "NoteEmptied": noteEmptied,
		"PostponeDelay": postponeDelay, "PostponeContent": postponeContent,
		"RoundTrip": roundTrip, "Tokens": distinctTokens, "Redelivery": redelivery, "PartialAcks": partialAcks,
		"FetchLimits": fetchLimits, "Extend": extend, "Lapse": lapse, "Order": order, "Cancel": cancel,
		"Drained": drained, "DrainedWaits": drainedWaits, "CaughtUp": caughtUp, "Empty": empty, "Backlog": backlog,
	} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				f := fixture{t, create(t)}
				t.Cleanup(func() { f.check("closing the sink", f.Sink.Close()) })
				run(f)
			})
		})
	}
	running.Wait()
}

type fixture struct {
	*testing.T
	Queue
}

func (f fixture) check(what string, err error) {
	f.Helper()
	if err != nil {
		f.Fatalf("%s: %v", what, err)
	}
}

// step returns the context for one step. It outlives the test's own, for the clean-up.
func (f fixture) step() context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(f.Context()), patience)
	f.Cleanup(cancel)
	return ctx
}

func (f fixture) send(messages ...*queue.Message) {
	f.Helper()
	f.check("Send", f.Sink.Send(f.step(), messages...))
}

// numbered returns messages with distinct bodies and keys, so that holding one blocks no other.
func numbered(count int) []*queue.Message {
	var messages []*queue.Message
	for n := range count {
		messages = append(messages, &queue.Message{Body: fmt.Appendf(nil, `{"n":%d}`, n), Key: fmt.Appendf(nil, "key-%d", n)})
	}
	return messages
}

func (f fixture) sameBodies(got, want []*queue.Message) {
	f.Helper()
	bodies := func(messages []*queue.Message) (all []string) {
		for _, m := range messages {
			all = append(all, string(m.Body))
		}
		slices.Sort(all)
		return all
	}
	if !slices.Equal(bodies(got), bodies(want)) {
		f.Fatalf("got the bodies %q, want %q", bodies(got), bodies(want))
	}
}

// reader is an open source.
type reader struct {
	fixture
	source queue.Source
	info   queue.Info
	close  func()
}

func (f fixture) open(options queue.Options) reader {
	f.Helper()
	source := f.Source()
	info, err := source.Open(f.step(), options)
	f.check("Open", err)
	r := reader{f, source, info, sync.OnceFunc(func() {
		if err := source.Close(f.step()); err != nil {
			f.Errorf("Close: %v", err)
		}
	})}
	f.Cleanup(r.close)
	if info.Name == "" || info.Lease != 0 && info.Lease < options.MinLease || options.Until != queue.Stopped && !info.Finite {
		f.Fatalf("Open with %+v gave %+v: want a name, a lease of MinLease or more, and Finite if it ends", options, info)
	}
	return r
}

// hold opens a source whose leases outlast any case.
func (f fixture) hold(until queue.Until) reader {
	f.Helper()
	return f.open(queue.Options{Until: until, MinLease: 20 * time.Second})
}

// fetch makes one Fetch and checks what holds for all of them. Failures that may pass are only logged.
func (r reader) fetch(ctx context.Context, count, bytes int) (messages []*queue.Message, ended bool) {
	r.Helper()
	messages, err := r.source.Fetch(ctx, count, bytes)
	ended = errors.Is(err, io.EOF)
	switch {
	case errors.Is(err, queue.ErrFatal), ended && !r.info.Finite:
		r.Fatalf("Fetch: %v (Finite is %t)", err, r.info.Finite)
	case len(messages) > count, r.info.MaxFetch > 0 && len(messages) > r.info.MaxFetch:
		r.Fatalf("Fetch returned %d messages, with a count of %d and a MaxFetch of %d", len(messages), count, r.info.MaxFetch)
	case err != nil && !ended && ctx.Err() == nil:
		r.Logf("Fetch: %v", err)
		time.Sleep(100 * time.Millisecond)
	}
	for _, m := range messages {
		if m.ID == "" || m.Identity == "" || m.Invalid != nil || r.info.Lease > 0 && m.Lease == nil {
			r.Fatalf("got %+v: want a valid message with an ID, an Identity, and a Lease if Info declares one", m)
		}
	}
	return messages, ended
}

// take fetches exactly n messages.
func (r reader) take(n int) (taken []*queue.Message) {
	r.Helper()
	for ctx := r.step(); len(taken) < n; {
		messages, ended := r.fetch(ctx, n-len(taken), 1<<30)
		if taken = append(taken, messages...); len(taken) < n && (ended || ctx.Err() != nil) {
			r.Fatalf("got %d of %d messages (ended: %t)", len(taken), n, ended)
		}
	}
	return taken
}

// rest fetches until io.EOF, passing each batch to settle.
func (r reader) rest(settle func(...*queue.Message)) (taken []*queue.Message) {
	r.Helper()
	for ctx := r.step(); ctx.Err() == nil; {
		messages, ended := r.fetch(ctx, 100, 1<<30)
		settle(messages...)
		if taken = append(taken, messages...); ended {
			return taken
		}
	}
	r.Fatalf("no io.EOF after %d messages", len(taken))
	return nil
}

// nothingFor fails if a message comes within the wait, and reports whether the source ended.
func (r reader) nothingFor(wait time.Duration) (ended bool) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	for !ended && ctx.Err() == nil {
		var messages []*queue.Message
		if messages, ended = r.fetch(ctx, 10, 1<<30); len(messages) > 0 {
			r.Fatalf("got %s (%s), want no message", messages[0].ID, messages[0].Body)
		}
	}
	return ended
}

func (r reader) ack(messages ...*queue.Message) {
	r.Helper()
	r.check("Ack", r.source.Ack(r.step(), messages))
}

func (r reader) release(messages ...*queue.Message) {
	r.Helper()
	r.check("Release", r.source.Release(r.step(), messages))
}
