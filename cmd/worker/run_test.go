package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/redistest"
	"github.com/paceline-go/paceline/internal/testserver/workertest"
)

func TestAKilledWorkerLosesNothingAndKeepsItsTokens(t *testing.T) {
	onEachSource(t, func(r *rig) {
		r.send(workertest.Events("e", 60))
		r.intercept(func(_ http.ResponseWriter, req *http.Request) bool { // acts, and never answers
			r.api.ServeHTTP(httptest.NewRecorder(), req)
			<-req.Context().Done()
			return true
		})
		first := r.Start("run -c c.yaml --drain", "")
		r.awaitCalls(10)
		_ = first.Kill()
		first.Expect(-1)
		r.before.Store(nil)
		r.Run("run -c c.yaml --drain", 0, "60 done")
		if r.delivered(60, -1); r.api.Counts().Duplicates < 10 {
			r.Error("the calls in flight were not repeated")
		}
	})
}

func TestSIGTERMHandsTheRestBack(t *testing.T) {
	onEachSource(t, func(r *rig) {
		r.configure("limits: [{rate: 20/day, window: sliding}]", "")
		r.send(workertest.Events("e", 50))
		first := r.Start("run -c c.yaml", "")
		r.awaitCalls(20)
		_ = first.Signal(syscall.SIGTERM)
		first.Expect(0, "20 done")
		r.configure("limits: [rate: 200/s], version: 2", "")
		r.Run("run -c c.yaml --drain", 0, "30 done")
		r.delivered(50, 0)
	})
}

func TestDeadLettersAreListedAndRedrivenWithTheirTokens(t *testing.T) {
	onEachSource(t, func(r *rig) {
		var mu sync.Mutex
		var keys []string
		r.intercept(func(w http.ResponseWriter, req *http.Request) bool {
			mu.Lock()
			defer mu.Unlock()
			keys = append(keys, req.Header.Get("Idempotency-Key"))
			if len(keys) < 3 {
				http.Error(w, "no such list", http.StatusUnprocessableEntity)
			}
			return len(keys) < 3
		})
		redrive := func(flags string, status int) {
			if !strings.Contains(r.from, "sqs") {
				r.Run("dlq redrive -c c.yaml p"+flags, status)
				return
			}
			r.Run("dlq redrive -c c.yaml p"+flags, 0, "moved 1")
			r.Run("run -c c.yaml --drain", status)
		}
		r.send(`{"id": "Zoë"}`)
		r.Run("run -c c.yaml --drain", 1, "left 1 dead letters")
		r.Run("dlq list -c c.yaml p", 0, `"body":{"id": "Zoë"}`, "422", "no such list")
		redrive("", 1)
		redrive(" --new-tokens", 0)
		mu.Lock()
		defer mu.Unlock()
		if left := r.Run("dlq list -c c.yaml p", 0); left != "" || len(keys) != 3 || keys[0] != keys[1] || keys[1] == keys[2] {
			r.Errorf("the keys were %q, and %q is left", keys, left)
		}
	})
}

func TestABinaryBodySurvivesADeadLetter(t *testing.T) {
	onEachSource(t, func(r *rig) {
		if strings.Contains(r.from, "file") {
			r.Skip("a file holds JSON")
		}
		r.dead = "{file: dead.jsonl}"
		r.configure("limits: [rate: 200/s]", "")
		bodies := make(chan string, 2)
		r.intercept(func(w http.ResponseWriter, req *http.Request) bool {
			body, _ := io.ReadAll(req.Body)
			bodies <- string(body)
			w.WriteHeader(http.StatusBadRequest)
			return true
		})
		r.send(`{"paceline_envelope":1,"bytes":{"base64":"AP8NCg=="}}`)
		r.Run("run -c c.yaml --drain", 1)
		if strings.Contains(r.from, "sqs") {
			r.Run("dlq redrive -c c.yaml p", 0)
			r.Run("run -c c.yaml --drain", 1)
		} else {
			r.Run("dlq redrive -c c.yaml p", 1)
		}
		if first, second := <-bodies, <-bodies; first != "\x00\xff\r\n" || second != first {
			r.Errorf("sent %q and %q", first, second)
		}
	})
}

func TestARunFromFlags(t *testing.T) {
	r := newRig(t, "file")
	r.Write("events.jsonl", "\ufeff"+workertest.Events("e", 3)+"not json\r\n"+`{"id":"bad","reply":422}`)
	command := "run --from events.jsonl --rate 100/s --results replies.jsonl --to " + r.url
	r.Run(command, 1, "3 done, 2 dead", "events.jsonl.dead.jsonl")
	r.Run(command, 0, "0 done", "an earlier run finished")
	r.Start("run --from - --rate 100/s --to "+r.url, workertest.Events("s", 2)).Expect(0, "2 done")
	r.Run("run --from events.jsonl.dead.jsonl --rate 100/s --to "+r.url, 1, "2 dead")
	r.delivered(5, 0)
	if !regexp.MustCompile(`(?m)^\{"token":"\w{25}","origin":"events.jsonl:1","event":\{"id":"e0","tenant":"t0"\},"status":200,"reply":\{"ok":true\}\}$`).MatchString(r.Read("replies.jsonl")) {
		t.Errorf("the results are %s", r.Read("replies.jsonl"))
	}
	for _, name := range []string{"replies.jsonl", "events.jsonl.dead.jsonl", "events.jsonl.progress"} {
		if stat, err := os.Stat(filepath.Join(r.Path, name)); err != nil || stat.Mode().Perm() != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("%s: %v, %v", name, stat, err)
		}
	}
}

func TestEveryKindOfStore(t *testing.T) {
	t.Parallel()
	for name, address := range map[string]func(*rig) string{
		"memory":   func(*rig) string { return "memory" },
		"postgres": func(r *rig) string { return testserver.Need(r, "POSTGRES") },
		"mysql":    func(r *rig) string { return testserver.Need(r, "MYSQL") },
		"dynamodb": func(r *rig) string {
			r.Env = append(r.Env, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test")
			return "dynamodb://" + r.name + "?region=us-east-1&endpoint=" + testserver.Need(r, "DYNAMODB")
		},
		"cluster": func(r *rig) string {
			nodes := redistest.Cluster(r)
			return "redis+cluster://" + nodes[0].Address + "," + nodes[1].Address
		},
		"sentinel": func(r *rig) string { return "redis+sentinel://" + redistest.Sentinel(r).Address + "/main/1" },
		"TLS": func(r *rig) string {
			address, certificate := redistest.TLS(r)
			return "rediss://" + address + "?ca=" + certificate
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "file")
			r.store = address(r)
			r.configure("limits: [{rate: 100/day, window: sliding}]", "")
			r.send(workertest.Events("e", 30))
			if r.Run("run -c c.yaml", 0, "30 done"); name != "memory" {
				r.Run("quota status -c c.yaml "+r.name, 0, "70 could start now")
			}
		})
	}
}

func TestWhatCannotBeReachedIsNamedWithoutItsSecrets(t *testing.T) {
	r, nowhere := newRig(t, "file"), "127.0.0.1:1"
	r.send(workertest.Events("e", 3))
	r.Env = append(r.Env, "API_TOKEN=hunter2", "AWS_ENDPOINT_URL=http://"+nowhere, "AWS_REGION=us-east-1", "AWS_ACCESS_KEY_ID=x", "AWS_SECRET_ACCESS_KEY=hunter2", "AWS_MAX_ATTEMPTS=1")
	try := func(status int, want string) {
		r.configure(`limits: [rate: 200/s], headers: {X-Own: "${API_TOKEN}"}`, "give_up: 100ms")
		out := r.Run("run -c c.yaml --drain --log-level debug", status, want) + r.Run("check -c c.yaml --connect", status)
		if strings.Contains(out, "hunter2") {
			t.Errorf("a secret is in: %s", out)
		}
	}
	for _, scheme := range []string{"redis", "postgres", "mysql"} {
		r.store = fmt.Sprintf("%s://user:hunter2@%s/0", scheme, nowhere)
		try(1, "cannot use the store "+scheme+"://"+nowhere)
		r.store = fmt.Sprintf("%s://user:hunter2/x@%s/0", scheme, nowhere)
		try(2, "write / as %2F")
	}
	r.store, r.url = "memory", "http://user:hunter2@"+nowhere+"/hunter2?key=hunter2"
	try(1, "the API at "+nowhere+": cannot connect")
	r.from, r.dead = "{kafka: {brokers: "+nowhere+", topic: t, group: g, sasl: {mechanism: plain, username: u, password: hunter2}}}", "{file: dead.jsonl}"
	try(1, "Kafka topic t at "+nowhere)
	r.from = `{sqs: {queue: "http://` + nowhere + `/1/q"}}`
	try(1, "SQS queue q")
	if progress := r.Read("events.jsonl.progress"); !strings.Contains(progress, `"events":0`) || r.Read("events.jsonl.dead.jsonl") != "" {
		t.Errorf("something was settled: %s", progress)
	}
}

func TestOneRevokedTenantStopsNoOther(t *testing.T) {
	r := newRig(t, "file")
	r.intercept(func(w http.ResponseWriter, req *http.Request) bool {
		revoked := req.Header.Get("Authorization") == "revoked"
		if revoked {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return revoked
	})
	const tenants = "limits: [{rate: 100/s, per: tenant}], tenants: {t0: {headers: {Authorization: %s}}, t1: {headers: {Authorization: good}}, t2: {headers: {Authorization: fine}}}"
	r.configure(fmt.Sprintf(tenants, "revoked"), "tenant: body.tenant")
	r.send(workertest.Events("e", 30))
	r.Run("run -c c.yaml", 1, "20 done, 0 dead", "the credential was rejected")
	r.configure(fmt.Sprintf(tenants, "renewed"), "tenant: body.tenant")
	r.Run("run -c c.yaml", 0, "10 done")
	r.delivered(30, 0)
}

func TestABatchIsSplitToFindTheBadEvent(t *testing.T) {
	r := newRig(t, "file")
	r.configure("limits: [rate: 200/s]", "batch: {size: 50}")
	r.send(workertest.Events("e", 70) + `{"id":"bad","reply":422}`)
	r.Run("run -c c.yaml", 1, "70 done, 1 dead")
	if calls := r.api.Counts().Calls; calls > 16 {
		t.Errorf("it took %d calls", calls)
	}
}

func TestCheckWarnsOfABatchWhoseResultsAreNotRead(t *testing.T) {
	r := newRig(t, "file")
	for batch, want := range map[string]bool{"batch: {size: 4}": true, "batch: {size: 4, results: reply.items}": false} {
		r.configure("limits: [rate: 100/s]", batch)
		if out := r.Run("check -c c.yaml", 0); strings.Contains(out, "no results setting") != want {
			t.Errorf("for %s: %s", batch, out)
		}
	}
}

func TestTheDemo(t *testing.T) {
	t.Parallel()
	if out := workertest.New(t).Run("demo --events 150", 0); !regexp.MustCompile(`paceline +150 +0 +0 `).MatchString(out) {
		t.Errorf("it printed %s", out)
	}
}

func TestUsage(t *testing.T) {
	r := newRig(t, "file")
	r.Write("array.json", `[{"id":1}]`)
	r.Run("", 2, "--help")
	r.Run("--version", 0, "paceline ")
	r.Run("run --help", 0, "Examples:")
	r.Run("run --from x --to http://127.0.0.1:1 --rate 5/m", 2, "--rate: ", "minute")
	r.Run("run --from x --to ftp://host --rate 5/s", 2, "--to: ")
	r.Run("run --from array.json --rate 5/s --to "+r.url, 1, "is a JSON array")
	r.Run("send -c c.yaml nope", 2, `no pipeline "nope": choose from p`)
	r.Start("send -c c.yaml p", "{\"id\":1}\n{oops\n").Expect(1, "stdin:2: not sent", "sent 1 event to", "1 line was not sent")
	r.Run("init", 0)
	r.Run("init", 1, "exists")
	r.Run("check -c paceline.yaml", 0, "at most 100 requests in any second")
	r.configure("limits: [rate: 200/s], headers: {Authorization: Bearer hunter2}", `request: {path: "/c/{{body.id}}", body: {n: "{{body.id}}"}}`)
	r.Run("run -c c.yaml --dry-run", 0, "POST "+r.url+"/c/1\nAuthorization: ***\n", `{"n":1}`)
	r.delivered(0, 0)
}
