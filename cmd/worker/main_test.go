package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/paceline-go/paceline/internal/strictapi"
	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/internal/testserver/redistest"
	"github.com/paceline-go/paceline/internal/testserver/sqstest"
	"github.com/paceline-go/paceline/internal/testserver/workertest"
)

func TestMain(m *testing.M) { workertest.Main(m) }

// rig is a folder with c.yaml, whose one pipeline "p" sends to a strict API.
type rig struct {
	*workertest.Folder
	api        *strictapi.API
	url, name  string
	store      string
	from, dead string
	// before, if set, may answer a request in the API's place.
	before atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
}

func newRig(t *testing.T, source string) *rig {
	t.Parallel()
	r := &rig{Folder: workertest.New(t), api: &strictapi.API{}, name: testserver.Name(), store: redistest.URL(t), from: "{file: events.jsonl}", dead: "null"}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if before := r.before.Load(); before == nil || !(*before)(w, req) {
			r.api.ServeHTTP(w, req)
		}
	}))
	t.Cleanup(server.Close)
	switch r.url = server.URL; source {
	case "sqs":
		queues := sqstest.Connect(t, false)
		url, _ := queues.CreateWithDeadLetters(t, 2, 50)
		r.from, r.Env = fmt.Sprintf("{sqs: {queue: %q}}", url), append(r.Env, queues.Env()...)
	case "kafka":
		brokers := kafkatest.Brokers(t)
		r.from = fmt.Sprintf("{kafka: {brokers: %q, topic: %s, group: %s}}", brokers[:1], kafkatest.Topic(t, brokers), r.name)
		r.dead = fmt.Sprintf("{kafka: {brokers: %q, topic: %s, group: %s}}", brokers[:1], kafkatest.Topic(t, brokers), r.name)
	}
	r.configure("limits: [rate: 200/s]", "")
	return r
}

func onEachSource(t *testing.T, test func(*rig)) {
	t.Parallel()
	for _, source := range []string{"file", "sqs", "kafka"} {
		t.Run(source, func(t *testing.T) { test(newRig(t, source)) })
	}
}

func (r *rig) configure(upstream, pipeline string) {
	r.Write("c.yaml", fmt.Sprintf("store: %q\nupstreams:\n  %s: {url: %q, timeout: 3s, %s}\npipelines:\n  p: {from: %s, to: %[2]s, dead_letter: %[6]s, %[7]s}\n",
		r.store, r.name, r.url, upstream, r.from, r.dead, pipeline))
}

func (r *rig) intercept(before func(http.ResponseWriter, *http.Request) bool) {
	r.before.Store(&before)
}

func (r *rig) send(lines string) {
	r.Helper()
	r.Start("send -c c.yaml p", lines).Expect(0)
}

func (r *rig) awaitCalls(count int) {
	r.Helper()
	testserver.Eventually(r, fmt.Sprint(count, " calls arrive"), func() bool { return r.api.Counts().Calls >= count })
}

// delivered checks the events that the API has accepted, and that each kept a key of its own.
func (r *rig) delivered(unique, duplicates int) {
	r.Helper()
	if c := r.api.Counts(); c.Unique != unique || duplicates >= 0 && c.Duplicates != duplicates || c.BadKeys != 0 {
		r.Errorf("the API counted %+v, want %d unique and %d duplicates", c, unique, duplicates)
	}
}
