package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/internal/admin"
	"github.com/paceline-go/paceline/internal/config"
	"github.com/paceline-go/paceline/internal/pipeline"
	"github.com/paceline-go/paceline/queue"
)

type runCommand struct {
	Config  string `env:"PACELINE_CONFIG" help:"Run the pipelines in this file. SIGHUP reloads its limits and credentials." placeholder:"FILE" short:"c"`
	Drain   bool   `help:"Exit once the sources are empty."`
	DryRun  bool   `help:"Print the requests that the first events of a file would make, and send nothing."`
	Admin   string `help:"Serve the status page and the metrics at this address." placeholder:"HOST:PORT"`
	Restart bool   `help:"Send every line of a file again, with new tokens." xor:"start"`
	Resume  bool   `help:"Go on with a file whose progress is for another URL: it is the same API." xor:"start"`
	fileFlags
}

func (*runCommand) Help() string {
	return `Examples:

	worker run --from events.jsonl --to https://api.example.com/events --rate 100/s
	worker run --from - --to https://api.example.com --rate 5/s -H 'Authorization: Bearer ${TOKEN}'
	worker run --config paceline.yaml --drain
	worker run --config paceline.yaml --dry-run --from sample.jsonl`
}

func (c *runCommand) load() (file *config.File, err error) {
	switch {
	case c.Config == "":
		file, err = c.file()
	case c.given() || c.From != "" && !c.DryRun:
		return nil, config.Mistakes{"--config cannot be used with --from, --to, --rate and the like: put those in the file"}
	default:
		file, err = config.Load(c.Config)
	}
	if err != nil {
		return nil, err
	}
	if len(file.Pipelines) == 0 {
		return nil, config.Mistakes{c.Config + ": pipelines: name at least one, with from and to"}
	}
	if c.Admin != "" {
		file.Admin = c.Admin
	}
	return file, nil
}

func (c *runCommand) Run(s *session) error {
	hangups := make(chan os.Signal, 1)
	if c.Config != "" {
		signal.Notify(hangups, syscall.SIGHUP)
	}
	file, err := c.load()
	if err != nil {
		return err
	}
	start := startOf(c.Restart, c.Resume)
	if c.DryRun {
		return withStartAdvice(dryRun(s, file, c.From, start), "show the first lines")
	}
	var places []*config.Place
	for _, p := range file.Pipelines {
		places = append(places, p.From)
	}
	err = checkStart(s, start, places...)
	if err != nil {
		return err
	}
	tracer, flush, err := newTracer(s)
	if err != nil {
		return err
	}
	defer flush()
	registry, until := prometheus.NewRegistry(), queue.Stopped
	if c.Drain {
		until = queue.Drained
	}
	w := s.newWorker(file)
	w.Registerer, w.Tracer, w.Start = registry, tracer, start
	defer w.Close()
	if err = w.Open(s.ctx); err == nil {
		err = w.AddAll(s.ctx, until)
	}
	if s.ctx.Err() != nil {
		return nil // stopped before it began
	} else if err == nil {
		err = supervise(s, w, registry, func(ctx context.Context) { c.reloadOn(ctx, hangups, w) })
	}
	return withStartAdvice(err, "send every line again, with new tokens")
}

func (c *runCommand) reloadOn(ctx context.Context, hangups <-chan os.Signal, w *pipeline.Worker) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
		}
		next, err := c.load()
		if err == nil {
			err = w.Reload(next)
		}
		if err != nil {
			w.Log.Error("the configuration was not reloaded; the old one stays in force", zap.Error(err))
		} else {
			w.Log.Info("reloaded the limits and credentials")
		}
	}
}

// supervise runs a worker with what goes on beside it, and then sums up. With no registry there is no admin address.
func supervise(s *session, w *pipeline.Worker, registry *prometheus.Registry, beside ...func(context.Context)) error {
	monitor, began := admin.NewMonitor(w, version()), time.Now()
	serving, drawing := registry != nil && w.File.Admin != "", s.console.terminal && w.Finite()
	if serving {
		listener, err := net.Listen("tcp", w.File.Admin)
		if err != nil {
			return fmt.Errorf("admin: %w", err)
		}
		server := &http.Server{Handler: monitor.Handler(registry), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
		defer server.Close()
		go server.Serve(listener) //nolint:errcheck // it ends with Close
		w.Log.Info("serving the status page", zap.String("url", "http://"+listener.Addr().String()))
	}
	if drawing {
		beside = append(beside, func(ctx context.Context) { s.console.showProgress(ctx, monitor) })
	}
	if serving || drawing {
		beside = append(beside, monitor.Run)
	}
	if !w.Finite() {
		w.Log.Info("running", zap.Int("pipelines", len(w.Pipelines)), zap.Stringer("store", w.Store.Address), zap.String("version", version()))
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, do := range beside {
		running.Go(func() { do(ctx) })
	}
	err := w.Run(s.ctx)
	cancel()
	running.Wait()
	return errors.Join(err, summarize(s, w, time.Since(began)))
}

// summarize prints a line for each pipeline, and fails if one that ran to its end left dead letters.
func summarize(s *session, w *pipeline.Worker, took time.Duration) (err error) {
	for _, p := range w.Pipelines {
		status := p.Consumer.Status()
		if status.Source.Name == "" {
			continue // it never started
		}
		fmt.Fprintf(s.out, "%s: %s done, %s dead, %s throttled, in %s", p.Name, humanize.Comma(status.Done), humanize.Comma(status.Dead), humanize.Comma(status.Throttled), took.Round(100*time.Millisecond))
		if status.Replaced > 0 {
			fmt.Fprintf(s.out, "; %s were replaced by later events", humanize.Comma(status.Replaced))
		}
		if status.Repeated > 0 {
			fmt.Fprintf(s.out, "; %s had been finished before", humanize.Comma(status.Repeated))
		}
		if s.ctx.Err() != nil {
			fmt.Fprint(s.out, "; stopped, and the rest stays in the source")
		}
		fmt.Fprintln(s.out)
		if status.Dead > 0 && w.Finite() && s.ctx.Err() == nil {
			where := "its dead-letter queue"
			if letters, err := pipeline.FindDeadLetters(s.ctx, s.connector, p.Name, p.Config); err == nil {
				where = letters.Place.String()
			}
			err = errors.Join(err, fmt.Errorf("pipeline %s left %s dead letters in %s", p.Name, humanize.Comma(status.Dead), where))
		}
	}
	return err
}
