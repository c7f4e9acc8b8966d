package memqueue_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/memqueue"
	"github.com/paceline-go/paceline/queue/queuetest"
)

func TestConformance(t *testing.T) {
	for name, config := range map[string]memqueue.Config{
		"plain":   {},
		"ordered": {Lease: time.Second, Ordered: true, MaxFetch: 10},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			queuetest.Run(t, func(*testing.T) queuetest.Queue {
				q := memqueue.New(config)
				return queuetest.Queue{Sink: q, Source: func() queue.Source { return q.Source() }}
			})
		})
	}
}

func TestAKeyWaitsForTheLeaseOfACrashedSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, q := t.Context(), memqueue.New(memqueue.Config{Lease: time.Hour, Ordered: true})
		_ = q.Send(ctx, &queue.Message{Body: []byte("1"), Key: []byte("k")}, &queue.Message{Body: []byte("2"), Key: []byte("k")})
		crashed, heir := q.Source(), q.Source()
		_, _ = crashed.Open(ctx, queue.Options{})
		_, _ = heir.Open(ctx, queue.Options{})
		lost, _ := crashed.Fetch(ctx, 1, 1000)
		start := time.Now()
		got, _ := heir.Fetch(ctx, 10, 1000)
		if time.Since(start) != time.Hour || len(got) != 2 || string(got[0].Body) != "1" || got[0].Receives != 2 {
			t.Fatalf("after %s got %+v", time.Since(start), got)
		}
		if err := crashed.Ack(ctx, lost); !errors.Is(err, memqueue.ErrLeaseLost) || len(q.Unfinished()) != 2 {
			t.Errorf("a stale Ack gave %v and left %d messages", err, q.Len())
		}
	})
}

func TestPostponedMessagesComeAsTheirDelaysEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, source := t.Context(), memqueue.New(memqueue.Config{}).Source()
		info, _ := source.Open(ctx, queue.Options{Until: queue.Drained})
		copies := []*queue.Message{{Body: []byte("15m0s")}, {Body: []byte("1m0s")}, {}}
		err := source.Postpone(ctx, copies, []time.Duration{info.MaxDelay, time.Minute, info.MaxDelay + 1})
		if each := queue.Each(err, 3); each[0] != nil || each[1] != nil || each[2] == nil {
			t.Fatalf("got %v, want only the delay past MaxDelay refused", err)
		}
		start := time.Now()
		for range 2 {
			got, err := source.Fetch(ctx, 10, 1000)
			if len(got) != 1 || string(got[0].Body) != time.Since(start).String() {
				t.Fatalf("after %s got %+v, %v", time.Since(start), got, err)
			}
			_ = source.Ack(ctx, got)
		}
	})
}

func BenchmarkSendFetchAck(b *testing.B) {
	ctx, q := b.Context(), memqueue.New(memqueue.Config{Lease: time.Minute})
	source, m := q.Source(), &queue.Message{Body: []byte(`{"id":1}`)}
	_, _ = source.Open(ctx, queue.Options{})
	for b.Loop() {
		_ = q.Send(ctx, m)
		messages, _ := source.Fetch(ctx, 1, 1000)
		_ = source.Ack(ctx, messages)
	}
}

func Example() {
	ctx, q := context.Background(), memqueue.New(memqueue.Config{})
	_ = q.Send(ctx, &queue.Message{Body: []byte("first")}, &queue.Message{Body: []byte("second")})

	source := q.Source()
	_, _ = source.Open(ctx, queue.Options{})
	defer source.Close(ctx)
	messages, _ := source.Fetch(ctx, 1, 1<<20)
	_ = source.Ack(ctx, messages)
	fmt.Printf("%s is done, %s is left\n", messages[0].Body, q.Unfinished()[0].Body)
	// Output: first is done, second is left
}
