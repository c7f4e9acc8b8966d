//go:build linux

package campaign

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/tidwall/gjson"

	"github.com/paceline-go/paceline/internal/strictapi"
	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/internal/testserver/sqstest"
	"github.com/paceline-go/paceline/internal/testserver/workertest"
)

func TestMain(m *testing.M) { workertest.Main(m) }

const (
	workers     = 3
	callTimeout = time.Second
	// Every so many events, one is refused for good.
	poisonEvery = 500
)

// fleet is some workers, the proxies that they reach their servers through, and the API that judges them.
type fleet struct {
	*workertest.Folder
	rate, sent    int
	source, from  string
	broker, store *toxiproxy.Proxy
	kafka         *kafkatest.Cluster
	topic         string
	processes     [workers]*workertest.Process
	turn          int

	api       *strictapi.API
	url       string
	misbehave atomic.Pointer[http.HandlerFunc] // answers in the API's place, after that has acted

	mu      sync.Mutex
	effects map[string][]time.Time // by event
	excused [][2]time.Time         // spans in which a call's success may not have reached the source
}

func newFleet(t *testing.T, source string, rate int) *fleet {
	f := &fleet{Folder: workertest.New(t), source: source, rate: rate, effects: map[string][]time.Time{}}
	f.api = &strictapi.API{Limit: rate, Period: time.Second, Latency: 20 * time.Millisecond}
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	switch f.url = server.URL; source {
	case "SQS":
		queues := sqstest.Connect(t, false)
		url, _ := queues.CreateWithDeadLetters(t, 3, 1000)
		f.broker = f.proxy(testserver.FreeAddress(t), strings.TrimPrefix(queues.Endpoint, "http://"))
		queues.Endpoint = "http://" + f.broker.Listen
		f.from, f.Env = fmt.Sprintf("{sqs: {queue: %q}}", url), append(f.Env, queues.Env()...)
	case "Kafka":
		f.useKafka(kafkatest.Setup{Proxy: func(address string) string {
			f.broker = f.proxy(kafkatest.FreeAddress(t), address)
			return f.broker.Listen
		}})
	case "3 Kafka brokers":
		f.useKafka(kafkatest.Setup{Brokers: 3, Nice: true})
	}
	return f
}

func (f *fleet) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fleet) proxy(front, back string) *toxiproxy.Proxy {
	p := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), front, front, back)
	f.must(p.Start())
	f.Cleanup(p.Stop)
	return p
}

func (f *fleet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	arrived, answer := time.Now(), httptest.NewRecorder()
	if f.api.ServeHTTP(answer, r); answer.Code != http.StatusOK {
		if answer.Code == http.StatusTooManyRequests { // on a refusal it would ask for another try
			w.Header().Set("Retry-After", "0.1")
		}
		w.WriteHeader(answer.Code)
		return
	}
	id := gjson.GetBytes(body, "id").Str
	f.mu.Lock()
	f.effects[id] = append(f.effects[id], arrived)
	f.mu.Unlock()
	if misbehave := f.misbehave.Load(); misbehave != nil {
		(*misbehave)(w, r)
	}
}

// configure writes each worker's configuration. Workers on files have one each.
func (f *fleet) configure(store, limits, pipeline string) {
	name := testserver.Name()
	for i := range workers {
		from := f.from
		if from == "" {
			from = fmt.Sprintf("{file: %d.jsonl}", i)
		}
		f.Write(fmt.Sprint(i, ".yaml"), fmt.Sprintf("store: %q\nupstreams: {%s: {url: %q, timeout: %v, limits: [rate: %d/s, %s]}}\n"+
			"pipelines: {p: {from: %s, to: %[2]s, dead_letter: {file: dead.jsonl}, %[8]s}}", store, name, f.url, callTimeout, f.rate, limits, from, pipeline))
	}
}

func (f *fleet) send(count int) {
	var lines [workers]strings.Builder
	for end := f.sent + count; f.sent < end; f.sent++ {
		reply := map[bool]string{true: `,"reply":422`}[f.sent%poisonEvery == 0]
		fmt.Fprintf(&lines[f.sent%workers], `{"id":"e%d","tenant":"t%d"%s}`+"\n", f.sent, f.sent/7, reply)
	}
	for i := range lines {
		f.Start(fmt.Sprintf("send -c %d.yaml p", i), lines[i].String()).Expect(0)
	}
}

func (f *fleet) start(i int) {
	f.processes[i] = f.Start(fmt.Sprintf("run -c %d.yaml --admin 127.0.0.1:0", i), "")
}

// next returns the index of the worker whose turn it is to suffer.
func (f *fleet) next() int {
	f.turn++
	return f.turn % workers
}

// excuse allows a repeat of the calls made from just before a fault until its end.
func (f *fleet) excuse(began time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.excused = append(f.excused, [2]time.Time{began.Add(-300 * time.Millisecond), time.Now().Add(100 * time.Millisecond)})
}

// outcome is what became of the events.
type outcome struct{ lost, changedTokens, repeats, unexcused, throttled int }

// finish waits until the events are through, or no new one has come for a minute, and judges.
func (f *fleet) finish() (o outcome) {
	missing := func() (count int) {
		dead := map[string]bool{}
		for line := range strings.Lines(f.Read("dead.jsonl")) {
			dead[gjson.Get(line, "body.id").Str] = gjson.Valid(line)
		}
		for i := range f.sent {
			if id := fmt.Sprint("e", i); i%poisonEvery == 0 && !dead[id] || i%poisonEvery != 0 && (dead[id] || f.api.Times(id) == 0) {
				count++
			}
		}
		return count
	}
	for done, at := 0, time.Now(); time.Since(at) < time.Minute && (f.api.Counts().Unique < f.sent-f.sent/poisonEvery-1 || missing() > 0); time.Sleep(time.Second) {
		if now := f.api.Counts().Unique; now > done {
			done, at = now, time.Now()
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, times := range f.effects {
		for _, at := range times[:len(times)-1] {
			o.repeats, o.unexcused = o.repeats+1, o.unexcused+1
			for _, span := range f.excused {
				if at.After(span[0]) && at.Before(span[1]) {
					o.unexcused--
					break
				}
			}
		}
	}
	o.lost, o.changedTokens, o.throttled = missing(), f.api.Counts().BadKeys, f.api.Counts().Throttled
	if o.lost+o.changedTokens+o.unexcused > 0 {
		f.Errorf("%+v; the first worker wrote: %.3000s", o, f.processes[0].Output())
	}
	return o
}
