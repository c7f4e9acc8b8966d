package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/paceline-go/paceline/internal/testserver/sqstest"
	"github.com/paceline-go/paceline/internal/testserver/workertest"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/sqsqueue"
)

func TestAPostponedCopyThatSQSMovedIsRedrivenWithItsTokenAndANewAge(t *testing.T) {
	r, queues := newRig(t, "file"), sqstest.Connect(t, false)
	url, dead := queues.CreateWithDeadLetters(t, 30, 5)
	r.from, r.Env = fmt.Sprintf("{sqs: {queue: %q}}", url), append(r.Env, queues.Env()...)
	r.configure("limits: [rate: 200/s]", "max_age: 1h")
	moved := &queue.Message{Body: []byte(`{"id":"a"}`), Trail: &queue.Trail{Pipeline: "p", Token: "kept", Arrived: time.Now().Add(-2 * time.Hour)}}
	if err := sqsqueue.NewSink(sqsqueue.Config{Client: queues.Client, Queue: dead}).Send(t.Context(), moved); err != nil {
		t.Fatal(err)
	}
	r.intercept(func(_ http.ResponseWriter, req *http.Request) bool {
		if key := req.Header.Get("Idempotency-Key"); !strings.Contains(key, "kept") {
			t.Errorf("it was sent with the key %s", key)
		}
		return false
	})
	r.Run("dlq list -c c.yaml p", 0, `"token":"kept"`, `"reason":"moved by the broker"`, `"arrived":`)
	r.Run("dlq redrive -c c.yaml p", 0, "moved 1")
	r.Run("run -c c.yaml --drain", 0, "1 done, 0 dead")
}

func TestABacklogIsSetAsideAndShown(t *testing.T) {
	onEachSource(t, func(r *rig) {
		r.configure("limits: [{rate: 1/h, per: tenant}]", "tenant: body.tenant, read_ahead: 40")
		r.send(strings.Repeat(`{"id":"b","tenant":"big"}`+"\n", 200))
		r.send(`{"id":"s","tenant":"small"}`)
		_, address := r.serve()
		r.awaitStatus(address, `"done":2`)
		inStatus, onPage := " set aside", "<dt>Set aside"
		if strings.Contains(r.from, "sqs") {
			inStatus, onPage = " postponed", "<dt>Postponed"
		}
		r.Run("status --admin "+address, 0, inStatus, `tenant "big"`)
		if page := workertest.Get("http://" + address); !strings.Contains(page, onPage) {
			r.Errorf("the page is %s", page)
		}
	})
}
