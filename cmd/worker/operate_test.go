package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/redistest"
	"github.com/paceline-go/paceline/internal/testserver/sqstest"
	"github.com/paceline-go/paceline/internal/testserver/workertest"
)

// serve starts a worker with an admin address, and returns that.
func (r *rig) serve() (*workertest.Process, string) {
	worker := r.Start("run -c c.yaml --admin 127.0.0.1:0", "")
	worker.Await("serving the status page")
	return worker, regexp.MustCompile(`"url":"http://([^"]+)"`).FindStringSubmatch(worker.Output())[1]
}

func (r *rig) awaitStatus(admin, text string) {
	r.Helper()
	testserver.Eventually(r, "the status says "+text, func() bool { return strings.Contains(workertest.Get("http://"+admin+"/status.json"), text) })
}

func TestAnOperatorPausesResumesAndReloads(t *testing.T) {
	r := newRig(t, "file")
	r.configure("limits: [rate: 1/h], headers: {X-Key: old}", "")
	r.send(workertest.Events("e", 20))
	r.Run("quota pause -c c.yaml "+r.name, 0, "paused until it is resumed")
	worker, admin := r.serve()
	r.awaitStatus(admin, "Paused by an operator")
	r.delivered(0, 0)
	r.Run("quota resume -c c.yaml "+r.name, 0, "open")
	r.awaitStatus(admin, "Draining at the cap (1/h). 19 events are left")
	r.Run("status --admin "+admin, 0, "19 events are left")

	r.configure("limits: [rate: fast]", "")
	_ = worker.Signal(syscall.SIGHUP)
	worker.Await("the old one stays in force")
	r.configure("limits: [rate: 1/h]", "max_attempts: 2")
	_ = worker.Signal(syscall.SIGHUP)
	worker.Await("needs a restart")
	r.intercept(func(_ http.ResponseWriter, req *http.Request) bool {
		if req.Header.Get("X-Key") != "new" {
			t.Error("the old credential was sent")
		}
		return false
	})
	r.configure("limits: [rate: 1/h], headers: {X-Key: new}", "")
	_ = worker.Signal(syscall.SIGHUP)
	worker.Await("reloaded the limits")
	r.Run("quota set -c c.yaml "+r.name+" 500/s --for 10m", 0, "temporary rate: 500/s")
	worker.Expect(0, "20 done")
	r.delivered(20, 0)
}

func TestThePageInABrowser(t *testing.T) {
	browser, r := testserver.Program(t, "chromium"), newRig(t, "file")
	const tenant = "<script>document.title='run'</script>"
	r.configure("limits: [rate: 1/s], headers: {Authorization: hunter2}", "tenant: body.tenant")
	r.send(strings.Repeat(`{"id":"private","reply":422,"tenant":"`+tenant+`"}`+"\n", 90))
	_, admin := r.serve()
	r.awaitStatus(admin, "dead letter")
	page, err := exec.CommandContext(t.Context(), browser, "--headless", "--no-sandbox", "--disable-background-networking", "--user-data-dir="+t.TempDir(),
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--dump-dom", "http://"+admin).Output()
	for text, wanted := range map[string]bool{
		"&lt;script&gt;document": true, "<title>paceline</title>": true, "<polyline": true, "422 Unprocessable": true,
		"<script": false, "private": false, "hunter2": false,
	} {
		if err != nil || strings.Contains(string(page), text) != wanted {
			t.Fatalf("%q should be there: %t. Got %v, %s", text, wanted, err, page)
		}
	}
}

func TestHealthIgnoresAStoreThatIsDown(t *testing.T) {
	r := newRig(t, "file")
	node := redistest.Start(t, "", "--maxmemory-policy", "allkeys-lru", "--maxmemory", "1gb")
	r.store = "redis://" + node.Address
	r.configure("limits: [rate: 5/s, {daily: 1000, zone: UTC}]", "")
	r.send(workertest.Events("e", 900))
	r.Run("check -c c.yaml --connect", 0, "Redis evicts keys", "set appendonly yes")
	_, admin := r.serve()
	r.awaitCalls(1)
	node.Stop()
	r.awaitStatus(admin, "the store is down")
	if got := workertest.Get("http://"+admin+"/healthz") + workertest.Get("http://"+admin+"/readyz"); got != "ok\nok\n" {
		t.Errorf("got %q", got)
	}
	redistest.Start(t, node.Address)
	r.awaitCalls(r.api.Counts().Calls + 3)
}

func TestABacklogThatOutlivesRetentionIsNamed(t *testing.T) {
	r, queues := newRig(t, "file"), sqstest.Connect(t, false)
	url, _ := queues.CreateWithDeadLetters(t, 30, 2)
	r.from, r.Env = fmt.Sprintf("{sqs: {queue: %q}}", url), append(r.Env, queues.Env()...)
	r.configure("limits: [rate: 1/day]", "")
	r.send(workertest.Events("e", 30))
	r.Run("check -c c.yaml --connect", 0, "about 30 events", "allows only 2 receives")
	_, admin := r.serve()
	r.awaitStatus(admin, "the broker deletes events after 4.0 days")
}

func TestEveryQueryOfTheDashboardAndTheAlertsHasData(t *testing.T) {
	promtool, r := testserver.Program(t, "promtool"), newRig(t, "file")
	r.configure("limits: [rate: 20/s]", "")
	r.send(workertest.Events("e", 3000))
	_, admin := r.serve()
	r.awaitStatus(admin, "will take about")
	for _, args := range []string{"check metrics", "check rules ../../deploy/alerts.yaml"} {
		cmd := exec.Command(promtool, strings.Fields(args)...)
		cmd.Stdin = strings.NewReader(workertest.Get("http://" + admin + "/metrics"))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %s", args, out)
		}
	}
	r.Write("prometheus.yaml", "scrape_configs: [{job_name: paceline, scrape_interval: 500ms, static_configs: [{targets: ['"+admin+"']}]}]")
	address := testserver.FreeAddress(t)
	testserver.Start(t, address, "prometheus", "--config.file="+r.Path+"/prometheus.yaml", "--storage.tsdb.path=data", "--web.listen-address="+address)

	dashboard, _ := os.ReadFile("../../deploy/dashboard.json")
	alerts, _ := os.ReadFile("../../deploy/alerts.yaml")
	var queries []string
	for _, query := range gjson.GetBytes(dashboard, "panels.#.targets.#.expr|@flatten").Array() {
		queries = append(queries, strings.NewReplacer("$__rate_interval", "1m", "$pipeline", ".*").Replace(query.Str))
	}
	for _, m := range regexp.MustCompile(`(?m)expr: (.*) (?:>|==) [\d.]+$`).FindAllSubmatch(alerts, -1) { // less its threshold
		queries = append(queries, string(m[1]))
	}
	if !json.Valid(dashboard) || len(queries) != strings.Count(string(dashboard), `"expr"`)+strings.Count(string(alerts), "expr:") || len(queries) == 0 {
		t.Fatalf("found only the queries %q", queries)
	}
	for _, query := range queries {
		testserver.Eventually(t, query+" has data", func() bool {
			return gjson.Get(workertest.Get("http://"+address+"/api/v1/query?query="+url.QueryEscape(query)), "data.result.0").Exists()
		})
	}
}

func TestATraceIsCarriedToTheRequest(t *testing.T) {
	r, seen := newRig(t, "file"), make(chan string, 8)
	const trace = "0af7651916cd43dd8448eb211c80319c"
	line := `{"paceline_envelope":1,"attributes":[{"name":"traceparent","value":"00-` + trace + `-b7ad6b7169203331-01"}],"body":{}}`
	r.intercept(func(_ http.ResponseWriter, req *http.Request) bool {
		body, _ := io.ReadAll(req.Body)
		seen <- req.Header.Get("Traceparent") + string(body)
		return true
	})
	r.send(line)
	if r.Run("run -c c.yaml", 0); <-seen != "00-"+trace+"-b7ad6b7169203331-01{}" {
		t.Error("with no collector, the traceparent did not pass unchanged")
	}
	collector := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { (*r.before.Load())(w, req) }))
	defer collector.Close()
	r.Env = append(r.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL)
	r.send(line)
	r.Run("run -c c.yaml", 0)
	if call, spans := <-seen, <-seen; !strings.Contains(call, trace) || strings.Contains(call, "b7ad6b") || !strings.Contains(spans, "wait "+r.name) || !strings.Contains(spans, "POST "+r.name) {
		t.Errorf("the call had %q, and the spans were %q", call, spans)
	}
}
