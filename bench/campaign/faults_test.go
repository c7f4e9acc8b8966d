//go:build linux

package campaign

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"golang.org/x/sys/unix"
)

// fault does its harm, and returns once that is over.
type fault func(*fleet)

const lasts = 1500 * time.Millisecond

func kill(f *fleet) {
	i := f.next()
	defer f.excuse(time.Now())
	_ = f.processes[i].Kill()
	for !f.processes[i].Exited() {
		time.Sleep(time.Millisecond)
	}
	f.start(i)
}

// freeze outlasts the lease: 4 s on SQS, with the poll's 2 s on top, and 6 s on Kafka.
func freeze(f *fleet) {
	p, began := f.processes[f.next()], time.Now()
	_ = p.Signal(syscall.SIGSTOP)
	f.excuse(began)
	time.Sleep(7 * time.Second)
	_ = p.Signal(syscall.SIGCONT)
}

func broker(harm func(*fleet, *toxiproxy.Proxy)) fault {
	return func(f *fleet) {
		began := time.Now()
		harm(f, f.broker)
		time.Sleep(callTimeout) // a request that was swallowed has yet to time out
		f.excuse(began)
	}
}

func store(harm func(*fleet, *toxiproxy.Proxy)) fault { return func(f *fleet) { harm(f, f.store) } }

func cut(f *fleet, p *toxiproxy.Proxy) {
	p.Stop()
	time.Sleep(lasts)
	f.must(p.Start())
}

func toxic(kind, attributes string) func(*fleet, *toxiproxy.Proxy) {
	return func(f *fleet, p *toxiproxy.Proxy) {
		_, err := p.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"name":"t","type":%q,"attributes":{%s}}`, kind, attributes)))
		f.must(err)
		time.Sleep(lasts)
		f.must(p.Toxics.RemoveToxic(f.Context(), "t"))
	}
}

var delay, blackHole = toxic("latency", `"latency":80,"jitter":60`), toxic("timeout", `"timeout":0`)

// fullDisk makes every write to a file fail, in all the workers. A file's events stay unacknowledged
// until a later try, so a crash before that repeats them.
func fullDisk(f *fleet) {
	defer f.excuse(time.Now())
	limit := func(bytes uint64) {
		for _, p := range f.processes {
			_ = unix.Prlimit(p.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil) // it may have finished
		}
	}
	limit(20)
	time.Sleep(lasts)
	limit(unix.RLIM_INFINITY)
	time.Sleep(2 * lasts)
}

func api(answer http.HandlerFunc) fault {
	return func(f *fleet) {
		defer f.excuse(time.Now())
		f.misbehave.Store(&answer)
		time.Sleep(300 * time.Millisecond)
		f.misbehave.Store(nil)
	}
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func reset(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func drip(w http.ResponseWriter, r *http.Request) {
	for ; r.Context().Err() == nil; time.Sleep(200 * time.Millisecond) {
		_, _ = w.Write([]byte(" "))
		_ = http.NewResponseController(w).Flush()
	}
}

var megabyte = make([]byte, 1<<20)

func gigabytes(w http.ResponseWriter, _ *http.Request) {
	for range 4096 {
		if _, err := w.Write(megabyte); err != nil {
			return
		}
	}
}
