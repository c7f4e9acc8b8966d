package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// workshop is a folder with events.jsonl, and an API with no cap.
type workshop struct {
	dir, url string
	status   atomic.Int64
	calls    atomic.Int64
	close    func()
}

func newWorkshop(count, size int) *workshop {
	w := &workshop{dir: must(os.MkdirTemp("", "bench"))}
	w.status.Store(http.StatusOK)
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.calls.Add(1)
		reply.WriteHeader(int(w.status.Load()))
		_, _ = io.WriteString(reply, `{"ok":true,"used":9}`)
	}))
	w.url, w.close = server.URL, func() {
		server.Close()
		check(os.RemoveAll(w.dir))
	}
	var lines bytes.Buffer
	for i := range count {
		fmt.Fprintf(&lines, `{"id":%d,"tenant":"t%d","key":%d,"words":12,"text":"%s"}`+"\n", i, i%max(1, count/10), i%500, strings.Repeat("x", size))
	}
	check(os.WriteFile(filepath.Join(w.dir, "events.jsonl"), lines.Bytes(), 0o600))
	return w
}

func (w *workshop) configure(limits, pipeline string) {
	text := fmt.Sprintf("store: %s\nupstreams: {%s: {url: %q, limits: [%s]}}\npipelines: {p: {to: %[2]s, %[5]s}}", server("REDIS"), uniqueName(), w.url, limits, pipeline)
	check(os.WriteFile(filepath.Join(w.dir, "c.yaml"), []byte(text), 0o600))
}

var peakLine = regexp.MustCompile(`VmHWM:\s+(\d+)`)

// usage is what a process took.
type usage struct{ seconds, cpuSeconds, peakMegabytes float64 }

// time runs a process that must make so many calls.
func (w *workshop) time(r role, calls int) usage {
	var megabytes float64
	cmd, began, ended := r.command(), time.Now(), make(chan error, 1)
	events := must(os.Open(filepath.Join(w.dir, "events.jsonl")))
	cmd.Dir, cmd.Stdin, cmd.Stderr = w.dir, events, nil
	w.calls.Store(0)
	check(cmd.Start())
	check(events.Close())
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil && w.status.Load() == http.StatusOK || calls >= 0 && w.calls.Load() != int64(calls) {
				log.Fatalf("%v made %d calls of %d: %v", r.Worker, w.calls.Load(), calls, err)
			}
			return usage{time.Since(began).Seconds(), (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(), megabytes}
		case <-time.After(10 * time.Millisecond):
			// The peak in a child's rusage would include this process's own.
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			if m := peakLine.FindSubmatch(status); m != nil {
				megabytes = must(strconv.ParseFloat(string(m[1]), 64)) / 1024
			}
		}
	}
}

func worker(command string) role { return role{Worker: strings.Fields(command)} }

func fromFile(delay time.Duration) {
	const count = 100_000
	redis, stop := distantRedis(delay)
	defer func() { check(stop()) }()
	on := func(name string, r func(*workshop) role) contender {
		return contender{name, func() []float64 {
			w := newWorkshop(count, 60)
			defer w.close()
			used := w.time(r(w), count)
			return []float64{count / used.seconds, 1e6 * used.cpuSeconds / count}
		}}
	}
	contenders := []contender{
		on("paceline", func(w *workshop) role {
			return worker("run --from events.jsonl --rate 10000000/s --store " + redis + " --to " + w.url)
		}),
		on("128 goroutines, net/http, redis_rate pipelined", func(w *workshop) role { return role{Poster: &poster{"events.jsonl", w.url, redis}} }),
	}
	r := race(contenders)
	compare("Events/s, a file to HTTP through the worker"+delayNote(delay), "1.1x", contenders, r, 0, slices.Max)
	compare("Its CPU for each, µs", "1x or less", contenders, r, 1, slices.Min)
}

// features times the worker on Redis, at two sizes, with no limit in reach.
func features() {
	const fast, file = "rate: 10000000/s", "from: {file: events.jsonl}"
	header("through the worker", "events", "events/s", "peak MB", "events/s at 10x", "peak MB at 10x")
	for _, f := range []struct {
		name, limits, pipeline, command string
		count, size                     int
	}{
		{name: "paced rate"},
		{name: "token bucket", limits: "{" + fast + ", burst: 10000000}"},
		{name: "sliding window", limits: "{" + fast + ", window: sliding}"},
		{name: "daily quota", limits: "{daily: 100000000, zone: UTC}"},
		{name: "concurrency 64", limits: "concurrency: 64"},
		{name: "three limits, a settled cost", limits: fast + ", concurrency: 500, {rate: 1000000000/min, cost: body.words, settle: reply.used}"},
		{name: "a tenant to 10 events", limits: fast + ", {rate: 1000/s, per: tenant}", pipeline: file + ", tenant: body.tenant"},
		{name: "order_by, 500 keys", pipeline: file + ", order_by: body.key"},
		{name: "templates", pipeline: file + `, request: {path: "/{{body.id}}", body: {a: "{{body.text}}", b: "for {{body.tenant}}"}}`},
		{name: "results", pipeline: file + ", results: {file: results.jsonl}"},
		{name: "remember_finished", pipeline: file + ", remember_finished: 10s"},
		{name: "batches of 50", pipeline: file + ", batch: {size: 50}", count: 20_000},
		{name: "256 KB bodies", count: 200, size: 256 << 10},
		{name: "send, to a file", pipeline: "from: {file: copy.jsonl}", command: "send -c c.yaml p", count: 20_000},
		{name: "dlq redrive", pipeline: file + ", halt_after: -1", command: "dlq redrive -c c.yaml p"},
		{name: "start-up and exit", count: 1},
	} {
		count := cmp.Or(f.count, 4000)
		cells := []string{f.name, figure(float64(count))}
		for _, count := range []int{count, 10 * count} {
			r := race([]contender{{run: func() []float64 {
				w, calls := newWorkshop(count, cmp.Or(f.size, 60)), count
				defer w.close()
				w.configure(cmp.Or(f.limits, fast), cmp.Or(f.pipeline, file))
				if strings.HasPrefix(f.command, "dlq") {
					w.status.Store(http.StatusBadRequest)
					w.time(worker("run -c c.yaml"), count)
					w.status.Store(http.StatusOK)
				} else if f.command != "" || strings.Contains(f.pipeline, "batch") {
					calls = -1
				}
				used := w.time(worker(cmp.Or(f.command, "run -c c.yaml")), calls)
				return []float64{float64(count) / used.seconds, used.peakMegabytes}
			}}})
			cells = append(cells, r[0][0].String(), fmt.Sprintf("%.0f", r[0][1].median()))
		}
		row(cells...)
	}
}
