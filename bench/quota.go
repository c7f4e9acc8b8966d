package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/paceline-go/paceline/internal/strictapi"
)

// waiter is a limiter and its burst. A burst of 0 is the usual one: a whole second's worth.
type waiter struct {
	label, limiter string
	burst          int
}

var waiters = []waiter{
	{"paceline", "paceline", 0}, {"redis_rate", "redis_rate", 0}, {"redis_rate, burst 1", "redis_rate", 1}, {"redis_rate, burst 2", "redis_rate", 2},
	{"throttled, burst 1", "throttled", 1}, {"throttled, burst 2", "throttled", 2}, {"ulule", "ulule", 0},
}

func (w waiter) limit(rate int) limit {
	l := limit{Name: uniqueName(), N: rate, Burst: w.burst, Period: time.Second}
	if l.Burst == 0 {
		l.Burst = rate
	}
	return l
}

func labels(first string) []string {
	all := []string{first}
	for _, w := range waiters {
		all = append(all, w.label)
	}
	return all
}

// trial is what an API with a strict cap saw of a fleet.
type trial struct {
	used, refused float64
	least, most   float64 // the shares of the processes
	arrivals      []time.Time
}

func (w waiter) try(rate, processes int) (t trial) {
	api, window := &strictapi.API{Limit: rate, Period: time.Second}, 3**span
	var mu sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		t.arrivals = append(t.arrivals, time.Now())
		mu.Unlock()
		api.ServeHTTP(w, r)
	}))
	job := role{Caller: &caller{w.limiter, server.URL, w.limit(rate), max(2, min(64, rate/20/processes)), window + 100*time.Millisecond}}
	commands, starts, outputs := make([]*exec.Cmd, processes), make([]io.Closer, processes), make([]*bufio.Reader, processes)
	for i := range commands {
		commands[i] = job.command()
		starts[i], outputs[i] = must(commands[i].StdinPipe()), bufio.NewReader(must(commands[i].StdoutPipe()))
		check(commands[i].Start())
		must(outputs[i].ReadString('\n'))
	}
	for _, start := range starts {
		check(start.Close())
	}
	counts, total := make([]float64, processes), 0.0
	for i, cmd := range commands {
		must(fmt.Fscan(outputs[i], &counts[i]))
		check(cmd.Wait())
		total += counts[i]
	}
	server.Close()
	accepted := api.Accepted()
	inWindow, _ := slices.BinarySearchFunc(accepted, accepted[0].Add(window), time.Time.Compare)
	t.used, t.refused = float64(inWindow)/float64(rate)/window.Seconds(), float64(api.Counts().Throttled)
	t.least, t.most = slices.Min(counts)/total, slices.Max(counts)/total
	return t
}

func quota() {
	header(labels("quota used, and 429s (the most in a run)")...)
	var shares [][]string
	for _, cell := range [][2]int{{5, 1}, {5, 4}, {5, 16}, {200, 1}, {200, 4}, {200, 16}, {2000, 1}, {2000, 4}, {2000, 16}, {10_000, 4}} {
		rate, processes := cell[0], cell[1]
		r := make(results, len(waiters))
		for range *rounds {
			var all sync.WaitGroup
			for i, w := range waiters {
				all.Go(func() {
					t := w.try(rate, processes)
					r.add(i, []float64{t.used, t.refused, t.least, t.most})
				})
				if rate > 5 { // at that rate they cannot disturb each other
					all.Wait()
				}
			}
			all.Wait()
		}
		cells, share := []string{fmt.Sprintf("%s/s, %d processes", figure(float64(rate)), processes)}, []string{fmt.Sprintf("%d/s", rate)}
		for _, s := range r {
			cells = append(cells, fmt.Sprintf("%.1f%% ±%.1f, %s (%s)", 100*s[0].median(), 50*(slices.Max(s[0])-slices.Min(s[0])), figure(s[1].median()), figure(slices.Max(s[1]))))
			share = append(share, fmt.Sprintf("%.0f%% to %.0f%%", 100*s[2].median(), 100*s[3].median()))
		}
		if row(cells...); processes == 4 && rate <= 200 {
			shares = append(shares, share)
		}
	}
	fmt.Println()
	header(labels("shares of four processes")...)
	for _, share := range shares {
		row(share...)
	}
}

// waits gives the 99th percentile of the waits of 200 callers at 200/s, who would each wait a second if served in turn.
func waits() {
	var contenders []contender
	for _, w := range waiters {
		contenders = append(contenders, contender{w.label, func() []float64 {
			client := connect(0)
			defer client.Close()
			decide, end := newLimiter(w.limiter, client, w.limit(200)), time.Now().Add(3**span)
			var mu sync.Mutex
			var all sync.WaitGroup
			var seconds []float64
			for range 200 {
				all.Go(func() {
					for began := time.Now(); began.Before(end); began = time.Now() {
						await(decide)
						mu.Lock()
						seconds = append(seconds, time.Since(began).Seconds())
						mu.Unlock()
					}
				})
			}
			all.Wait()
			slices.Sort(seconds)
			return []float64{seconds[len(seconds)*99/100]}
		}})
	}
	header(labels("seconds")...)
	cells := []string{"99th percentile of the wait"}
	for _, r := range race(contenders) {
		cells = append(cells, r[0].String())
	}
	row(cells...)
}
