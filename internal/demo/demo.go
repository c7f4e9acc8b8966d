// Package demo sends the same events to a capped API with and without paceline, all in one process.
package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/sync/errgroup"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/internal/strictapi"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/memqueue"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/upstream"
)

const (
	limit   = 100 // calls a second
	workers = 4
	// Without paceline each worker has this many calls in flight, and tries each event this often.
	callers, tries = 8, 5
)

type sender func(ctx context.Context, url string, events []*queue.Message) error

// Run sends that many events both ways. It shows live progress on progress, and writes the API's counts to out.
func Run(ctx context.Context, count int, out, progress io.Writer) error {
	fmt.Fprintf(out, "An API allows %d calls a second. %d workers have %d events for it.\n\n", limit, workers, count)
	events := make([]*queue.Message, count)
	for i := range events {
		events[i] = &queue.Message{Body: fmt.Appendf(nil, `{"id":"event-%d"}`, i)}
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "counted by the API\tdelivered\tlost\tduplicates\t429s\ttime")
	for _, round := range []struct {
		name string
		send sender
	}{{"retries with backoff", withRetries}, {"paceline", withPaceline}} {
		c, err := watch(ctx, round.name, round.send, events, progress)
		if err != nil {
			return err
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%.1f s\n", round.name, c.Unique, count-c.Unique, c.Duplicates, c.Throttled, c.Took.Seconds())
	}
	return table.Flush()
}

func watch(ctx context.Context, name string, send sender, events []*queue.Message, progress io.Writer) (strictapi.Counts, error) {
	api := &strictapi.API{Limit: limit, Period: time.Second, Latency: 20 * time.Millisecond}
	server := httptest.NewServer(api)
	defer server.Close()
	bar := progressbar.NewOptions(len(events), progressbar.OptionSetWriter(progress), progressbar.OptionShowCount(), progressbar.OptionClearOnFinish())
	defer bar.Finish() //nolint:errcheck // it only draws
	ended := make(chan error, 1)
	go func() { ended <- send(ctx, server.URL, events) }()
	for tick := time.Tick(100 * time.Millisecond); ; {
		select {
		case err := <-ended:
			return api.Counts(), errors.Join(err, ctx.Err())
		case <-tick:
			c := api.Counts()
			bar.Describe(fmt.Sprintf("%s: %d 429s", name, c.Throttled))
			_ = bar.Set(c.Unique)
		}
	}
}

// withRetries is what a worker does by itself: call at once, and back off after a refusal.
func withRetries(ctx context.Context, url string, events []*queue.Message) error {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: workers * callers}}
	defer client.CloseIdleConnections()
	var group errgroup.Group
	group.SetLimit(workers * callers)
	for _, event := range events {
		group.Go(func() error {
			for try := 0; try < tries && ctx.Err() == nil; try++ {
				time.Sleep(25 * time.Millisecond * (1<<try - 1))
				reply, err := client.Post(url, "application/json", bytes.NewReader(event.Body))
				if err != nil {
					return err
				}
				_, err = io.Copy(io.Discard, reply.Body)
				if err = errors.Join(err, reply.Body.Close()); err != nil || reply.StatusCode == http.StatusOK {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// withPaceline gives each worker a bucket of its own. They share only the queue and the store.
func withPaceline(ctx context.Context, url string, events []*queue.Message) error {
	store, backlog := throttle.NewMemoryStore(), memqueue.New(memqueue.Config{})
	if err := backlog.Send(ctx, events...); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for range workers {
		group.Go(func() error {
			bucket, bucketErr := throttle.NewBucket(throttle.Config{Name: "demo", Store: store, Limits: []throttle.Limit{throttle.Rate(limit, time.Second)}})
			client, clientErr := upstream.New(upstream.Config{Account: upstream.Account{URL: url}})
			worker, err := consumer.New(consumer.Config{
				Source: backlog.Source(), Bucket: bucket, Until: queue.Drained,
				Handler: func(ctx context.Context, m *queue.Message) error {
					_, err := client.Do(ctx, &upstream.Request{Method: http.MethodPost, Body: m.Body})
					return err
				},
			})
			if err := errors.Join(bucketErr, clientErr, err); err != nil {
				return err
			}
			defer client.CloseIdleConnections()
			return worker.Run(ctx)
		})
	}
	return group.Wait()
}
