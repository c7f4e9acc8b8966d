package main

import (
	"context"
	"testing"
	"time"

	"github.com/paceline-go/paceline/internal/testserver/sqstest"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/sqsqueue"
	"github.com/paceline-go/paceline/throttle"
)

func TestNoCallStartsThatCouldOutlastTheVisibilityTimeout(t *testing.T) {
	server := sqstest.Connect(t, false)
	q, event := sqsqueue.Config{Client: server.Client, Queue: server.Create(t, map[string]string{})}, &queue.Message{Body: []byte("{}")}
	bucket, _ := throttle.NewBucket(throttle.Config{Name: "crm", Store: throttle.NewMemoryStore(), Limits: []throttle.Limit{throttle.SlidingWindow(2, 25*time.Second)}})
	calls, err := 0, sqsqueue.NewSink(q).Send(t.Context(), event, event, event)
	if err == nil {
		err = work(t.Context(), server.Client, q.Queue, bucket, func(context.Context, string) error { calls++; return nil })
	}
	if left, _ := q.Describe(t.Context()); err != nil || calls != 2 || left.Hidden != 1 {
		t.Errorf("made %d calls and left %+v: %v", calls, left, err)
	}
}
