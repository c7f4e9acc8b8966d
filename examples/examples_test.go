package examples

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/internal/testserver/redistest"
	"github.com/paceline-go/paceline/internal/testserver/sqstest"
	"github.com/paceline-go/paceline/internal/testserver/workertest"
)

func TestMain(m *testing.M) { workertest.Main(m) }

// open copies an example, and serves its API one request at a time.
func open(t *testing.T, name string, answer func(w http.ResponseWriter, r *http.Request, body gjson.Result)) (f *workertest.Folder, url string) {
	t.Parallel()
	f = workertest.New(t)
	if err := os.CopyFS(f.Path, os.DirFS(filepath.Clean(name))); err != nil {
		t.Fatal(err)
	}
	var mu sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		answer(w, r, gjson.ParseBytes(body))
	}))
	t.Cleanup(server.Close)
	f.Env = append(f.Env, "PACELINE_CONFIG=paceline.yaml", "REDIS_URL="+redistest.URL(t)+"?prefix="+testserver.Name())
	return f, server.URL
}

func TestCRMSync(t *testing.T) {
	versions := map[string]int64{}
	f, url := open(t, "crm-sync", func(w http.ResponseWriter, r *http.Request, body gjson.Result) {
		var results []string
		for _, contact := range body.Get("inputs").Array() {
			id := contact.Get("id").Str
			if versions[id]++; contact.Get("version").Int() != versions[id] || r.URL.Path != "/accounts/"+contact.Get("account").Str+"/contacts/batch" {
				t.Errorf("%s arrived at %s as update %d", contact.Raw, r.URL.Path, versions[id])
			}
			results = append(results, map[bool]string{false: `{}`, true: `{"error":"no email"}`}[id == "c-7" && versions[id] == 2])
		}
		fmt.Fprintf(w, `{"results":[%s]}`, strings.Join(results, ","))
	})
	brokers := kafkatest.Fake(t, kfake.SeedTopics(4, "contacts", "contacts-dead")).ListenAddrs()
	f.Env = append(f.Env, "CRM_URL="+url, "CRM_TOKEN=secret", "KAFKA_BROKERS="+brokers[0])
	var contacts strings.Builder
	for i := range 50_000 {
		fmt.Fprintf(&contacts, `{"account":"a%d","id":"c-%d","version":%d}`+"\n", i/2%40, i/2, i%2+1)
	}
	f.Start("send contacts", contacts.String()).Expect(0)
	f.Run("run --drain", 1, "49,999 done, 1 dead")
	f.Run("dlq list contacts", 0, "no email")
}

func TestLLMBatch(t *testing.T) {
	f, url := open(t, "llm-batch", func(w http.ResponseWriter, _ *http.Request, body gjson.Result) {
		fmt.Fprintf(w, `{"echo":%s,"usage":{"total_tokens":40}}`, body.Get("messages.0.content").Raw)
	})
	f.Env = append(f.Env, "LLM_URL="+url, "LLM_API_KEY=secret", "LLM_MODEL=small")
	first := f.Start("run", "")
	testserver.Eventually(t, "some prompts are finished", func() bool { return gjson.Get(f.Read("prompts.jsonl.progress"), "events").Int() >= 2 })
	_ = first.Kill()
	testserver.Eventually(t, "it has exited", first.Exited)
	f.Run("run", 0, "an earlier run finished")
	tokens := map[string]bool{}
	for line := range strings.Lines(f.Read("answers.jsonl")) {
		if tokens[gjson.Get(line, "token").Str] = true; gjson.Get(line, "reply.echo").Str != gjson.Get(line, "event.prompt").Str {
			t.Errorf("an answer is not its prompt's: %s", line)
		}
	}
	if len(tokens) != 10 {
		t.Errorf("%d prompts were answered", len(tokens))
	}
}

func TestWebhooks(t *testing.T) {
	var mended atomic.Bool
	ids := map[string]string{}
	f, url := open(t, "webhooks", func(w http.ResponseWriter, r *http.Request, body gjson.Result) {
		n, id := body.Get("n").Raw, r.Header.Get("Webhook-Id")
		if ids[n] != "" && ids[n] != id || (r.Header.Get("Authorization") != "") != (r.URL.Path == "/acme") {
			t.Errorf("event %s came to %s with %v", n, r.URL.Path, r.Header)
		}
		if ids[n] = id; r.URL.Path == "/globex" && !mended.Load() {
			w.WriteHeader(http.StatusNotFound)
		}
	})
	queues := sqstest.Connect(t, false)
	queue, _ := queues.CreateWithDeadLetters(t, 30, 10)
	f.Env = append(append(f.Env, queues.Env()...), "QUEUE_URL="+queue, "ACME_URL="+url+"/acme", "ACME_TOKEN=secret", "GLOBEX_URL="+url+"/globex")
	var events strings.Builder
	for i := range 40 {
		fmt.Fprintf(&events, `{"customer":%q,"event":{"n":%d}}`+"\n", []string{"globex", "acme"}[min(1, i%8)], i)
	}
	f.Start("send webhooks", events.String()).Expect(0)
	f.Run("run --drain", 1, "35 done, 5 dead")
	mended.Store(true)
	f.Run("dlq redrive webhooks", 0, "moved 5")
	f.Run("run --drain", 0, "5 done, 0 dead")
}
