package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/paceline-go/paceline/internal/admin"
	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/workertest"
)

const latestOnly = "order_by: body.record, latest_only: true"

// updates returns each version of each record, oldest first.
func updates(records, versions int) string {
	var lines strings.Builder
	for n := range records * versions {
		fmt.Fprintf(&lines, `{"record":%d,"version":%d}`+"\n", n%records, n/records+1)
	}
	return lines.String()
}

// recordAPI keeps the versions that it was sent of each record, and answers each with status.
func (r *rig) recordAPI(status int) (sent func() map[int][]int) {
	var mu sync.Mutex
	var calls []struct{ Record, Version int }
	r.intercept(func(w http.ResponseWriter, req *http.Request) bool {
		var update struct{ Record, Version int }
		_ = json.NewDecoder(req.Body).Decode(&update)
		mu.Lock()
		defer mu.Unlock()
		calls = append(calls, update)
		w.WriteHeader(status)
		return true
	})
	return func() map[int][]int {
		mu.Lock()
		defer mu.Unlock()
		versions := map[int][]int{}
		for _, call := range calls {
			versions[call.Record] = append(versions[call.Record], call.Version)
		}
		return versions
	}
}

// runOnceAllIsRead starts a worker that makes no call before it holds that many events.
func (r *rig) runOnceAllIsRead(events int) (worker *workertest.Process, address string) {
	r.Run("quota pause -c c.yaml "+r.name, 0)
	worker, address = r.serve()
	testserver.Eventually(r, "every event is read", func() bool {
		var report admin.Report
		_ = json.Unmarshal([]byte(workertest.Get("http://"+address+"/status.json")), &report)
		return len(report.Pipelines) == 1 && report.Pipelines[0].Held+int(report.Pipelines[0].Replaced) >= events
	})
	r.Run("quota resume -c c.yaml "+r.name, 0)
	return worker, address
}

func TestLatestOnlySendsTheLastStateOfEachRecord(t *testing.T) {
	r := newRig(t, "file")
	r.configure("limits: [rate: 200/s]", latestOnly)
	r.Write("events.jsonl", updates(3, 20))
	sent := r.recordAPI(http.StatusOK)
	worker, _ := r.runOnceAllIsRead(60)
	worker.Expect(0, "3 done, 0 dead", "57 were replaced")
	r.Run("run -c c.yaml", 0, "0 done")
	if got := fmt.Sprint(sent()); got != "map[0:[20] 1:[20] 2:[20]]" {
		t.Errorf("the API got the versions %s", got)
	}
}

func TestReplacedEventsShowInTheStatusAndLeaveTheBacklog(t *testing.T) {
	r := newRig(t, "file")
	r.configure("limits: [rate: 1/h]", latestOnly)
	r.Write("events.jsonl", updates(2, 10))
	r.recordAPI(http.StatusOK)
	_, address := r.runOnceAllIsRead(20)
	r.awaitStatus(address, "10 events are left")
	r.Run("status --admin "+address, 0, "1 done", " replaced")
	if page := workertest.Get("http://" + address); !strings.Contains(page, "<dt>Replaced") {
		t.Errorf("the page is %s", page)
	}
}

func TestADeadLetterCountsWhatItReplaced(t *testing.T) {
	r := newRig(t, "file")
	r.configure("limits: [rate: 200/s]", latestOnly)
	r.Write("events.jsonl", updates(1, 5))
	r.recordAPI(http.StatusUnprocessableEntity)
	worker, _ := r.runOnceAllIsRead(5)
	worker.Expect(1, "0 done, 1 dead")
	r.Run("dlq list -c c.yaml p", 0, `"replaced":4`, `"version":5`)
}

func TestARedriveReplacesNothing(t *testing.T) {
	r := newRig(t, "file")
	r.configure("limits: [rate: 200/s]", latestOnly)
	r.Write("events.jsonl", "")
	r.Write("events.jsonl.dead.jsonl", updates(1, 20))
	r.recordAPI(http.StatusOK)
	r.Run("dlq redrive -c c.yaml p", 0, "20 done")
}
