package pipeline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"
	"go.yaml.in/yaml/v3"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/internal/config"
	"github.com/paceline-go/paceline/internal/connect"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/filequeue"
	"github.com/paceline-go/paceline/throttle"
)

// Worker is the upstreams and pipelines of one process. Set the fields, then call Open.
type Worker struct {
	File      *config.File
	Connector *connect.Connector
	Log       *zap.Logger
	// Registerer and Tracer may be nil.
	Registerer prometheus.Registerer
	Tracer     trace.Tracer
	// Start is what AddAll does with the progress of files.
	Start filequeue.Start

	Store     *connect.Store
	APIs      map[string]*API
	Pipelines []*Pipeline
	sinks     []queue.Sink
}

// Open reaches the store and sets up the upstreams. Close the worker even if it fails.
func (w *Worker) Open(ctx context.Context) (err error) {
	if w.Store, err = w.Connector.Store(w.File.Store); err != nil {
		return err
	}
	w.APIs = map[string]*API{}
	needed := false
	for name, u := range w.File.Upstreams {
		needed = needed || u.Built.Bucket.WhenDown == throttle.Fallback{}
		if w.APIs[name], err = w.newAPI(u); err != nil {
			return err
		}
	}
	if err = w.Store.Reach(ctx, w.Log); err != nil && !needed {
		w.Log.Warn("starting without the store, as when_store_down allows", zap.Error(err))
		return nil
	}
	return err
}

// AddAll sets up every pipeline on its own source.
func (w *Worker) AddAll(ctx context.Context, until queue.Until) error {
	for _, name := range slices.Sorted(maps.Keys(w.File.Pipelines)) {
		source, err := w.Connector.Source(w.File.Pipelines[name].From, Destination(w.File, name), w.Start, w.Store.KnownGroups())
		if err == nil {
			err = w.Add(ctx, name, source, until)
		}
		if err != nil {
			return fmt.Errorf("pipeline %s: %w", name, err)
		}
	}
	return nil
}

// Add sets up one pipeline on the given source.
func (w *Worker) Add(ctx context.Context, name string, source queue.Source, until queue.Until) (err error) {
	c := w.File.Pipelines[name]
	p := &Pipeline{Name: name, Config: c, API: w.APIs[c.To], Source: source, tracer: w.Tracer, Finite: until != queue.Stopped || c.From.File != ""}
	settings := c.Built.Consumer
	settings.Source, settings.Bucket, settings.Route, settings.Until = source, p.API.Bucket, p.route, until
	settings.Logger, settings.Registerer, settings.HeadStart = w.Log, w.Registerer, true
	if until == queue.CaughtUp { // dead letters are out of order already, so the last is not the latest
		settings.NeedsOrder, settings.LatestOnly = false, false
	}
	if c.Batch != nil {
		settings.BatchHandler = p.handleBatch
	} else {
		settings.Handler = p.handle
	}
	if c.RememberFinished > 0 {
		settings.Finished = throttle.NewRecord(w.Store.Store, "finished/"+name, time.Duration(c.RememberFinished))
	}
	if settings.DeadLetters, err = w.sink(ctx, c.DeadLetter, false); err != nil {
		return err
	}
	if settings.Results, err = w.sink(ctx, c.Results, true); err != nil {
		return err
	}
	p.Consumer, err = consumer.New(settings)
	w.Pipelines = append(w.Pipelines, p)
	return err
}

func (w *Worker) sink(ctx context.Context, place *config.Place, plain bool) (queue.Sink, error) {
	if place == nil {
		return nil, nil
	}
	sink, err := w.Connector.Sink(ctx, place, plain)
	if err == nil {
		w.sinks = append(w.sinks, sink)
	}
	return sink, err
}

// Run runs the pipelines until each has ended, or ctx has. Unless they all end by themselves, one
// that fails stops the others, so that a supervisor sees it.
func (w *Worker) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var tidying, running sync.WaitGroup
	defer tidying.Wait()
	defer stop()
	tidying.Go(func() { w.Store.Tidy(ctx, w.Log) })
	failures := make([]error, len(w.Pipelines))
	for i, p := range w.Pipelines {
		running.Go(func() {
			if err := p.Consumer.Run(ctx); err != nil {
				if failures[i] = fmt.Errorf("pipeline %s: %w", p.Name, err); !w.Finite() {
					stop()
				}
			}
		})
	}
	running.Wait()
	return errors.Join(failures...)
}

// Finite reports whether every pipeline ends by itself.
func (w *Worker) Finite() bool {
	return !slices.ContainsFunc(w.Pipelines, func(p *Pipeline) bool { return !p.Finite })
}

// Reload puts a new file's limits and credentials in force. It refuses a file that changes anything else.
func (w *Worker) Reload(next *config.File) error {
	if what := needsRestart(w.File, next); what != "" {
		return fmt.Errorf("a change to %s needs a restart", what)
	}
	for _, p := range w.Pipelines {
		path := p.Config.From.File
		if path != "" && w.Connector.File(path).KeepsProgress() && !Destination(w.File, p.Name).Matches(Destination(next, p.Name)) {
			return fmt.Errorf("the progress of %s is for the old URL of pipeline %s: stop the worker, and run it with --restart or --resume", path, p.Name)
		}
	}
	var failures []error
	for name, api := range w.APIs {
		failures = append(failures, api.use(next.Upstreams[name]))
	}
	return errors.Join(failures...)
}

func needsRestart(old, next *config.File) string {
	before, _ := yaml.Marshal(old.Pipelines) // they hold nothing that YAML cannot
	after, _ := yaml.Marshal(next.Pipelines)
	switch {
	case old.Store != next.Store || old.Admin != next.Admin:
		return "store or admin"
	case !bytes.Equal(before, after):
		return "pipelines"
	}
	for name, was := range old.Upstreams {
		if is := next.Upstreams[name]; is == nil || is.Version != was.Version || is.Timeout != was.Timeout || is.Built.Bucket.IsolateTenants != was.Built.Bucket.IsolateTenants {
			return "the name, version or timeout of upstream " + name + ", or to whether its tenants have accounts,"
		}
	}
	return ""
}

// Close closes the sinks and the clients.
func (w *Worker) Close() {
	for _, sink := range w.sinks {
		_ = sink.Close() // each Send has returned
	}
	for _, api := range w.APIs {
		if api != nil {
			api.current.Load().client.Close()
		}
	}
	if w.Store != nil {
		w.Store.Close()
	}
}
