package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/paceline-go/paceline/internal/cli"
)

// A contender that needs processes of its own gets this program again, with a role in the environment.
const roleVariable = "PACELINE_BENCH_ROLE"

// role has one of its parts set.
type role struct {
	Worker []string
	Poster *poster
	Caller *caller
	// Drainer drains its topic for each group named on its input, and prints the events a second.
	Drainer *topic
}

func (r role) command() *exec.Cmd {
	if r.Caller != nil && javaLimiters[r.Caller.Limiter] > 0 {
		return r.Caller.inJava()
	}
	cmd := exec.Command(must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+string(must(json.Marshal(r)))), os.Stderr
	return cmd
}

func playRole(text string) {
	var r role
	switch check(json.Unmarshal([]byte(text), &r)); {
	case r.Poster != nil:
		r.Poster.run()
	case r.Caller != nil:
		r.Caller.run()
	case r.Drainer != nil:
		for groups := bufio.NewScanner(os.Stdin); groups.Scan(); {
			fmt.Println(drainTopic(*r.Drainer, groups.Text()))
		}
	default:
		os.Exit(cli.Main(r.Worker))
	}
}

var web = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}

func post(url string, body []byte) {
	reply, err := web.Post(url, "application/json", bytes.NewReader(body))
	check(err)
	must(io.Copy(io.Discard, reply.Body))
	check(reply.Body.Close())
}

// poster posts each line of a file once its limiter lets it, and keeps no record of progress.
type poster struct{ File, URL, Redis string }

func (p *poster) run() {
	work := make(chan []byte, 1024)
	decide := newLimiter("redis_rate, pipelined", connectTo(p.Redis, 0), outOfReach(false))
	var pool sync.WaitGroup
	for range 128 {
		pool.Go(func() {
			for body := range work {
				await(decide)
				post(p.URL, body)
			}
		})
	}
	lines := bufio.NewScanner(must(os.Open(p.File)))
	for lines.Scan() {
		work <- slices.Clone(lines.Bytes())
	}
	close(work)
	check(lines.Err())
	pool.Wait()
}

// caller calls an API whenever its limiter lets it, from when its input ends. It prints how often.
type caller struct {
	Limiter, URL string
	Limit        limit
	Goroutines   int
	Span         time.Duration
}

func (c *caller) run() {
	client := connect(0)
	check(client.Ping(ctx).Err())
	decide, calls := newLimiter(c.Limiter, client, c.Limit), make(chan struct{}, 1024)
	fmt.Println("ready")
	must(io.ReadAll(os.Stdin))
	for range c.Goroutines {
		go func() {
			for {
				await(decide)
				calls <- struct{}{}
			}
		}()
	}
	slots := make(chan struct{}, 256)
	for count, end := 0, time.After(c.Span); ; count++ {
		select {
		case <-end:
			fmt.Println(count)
			return
		case <-calls:
			slots <- struct{}{}
			go func() {
				post(c.URL, []byte(`{"id":1}`))
				<-slots
			}()
		}
	}
}
