// Package cli is the worker's commands.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/internal/config"
	"github.com/paceline-go/paceline/internal/connect"
	"github.com/paceline-go/paceline/internal/demo"
	"github.com/paceline-go/paceline/internal/pipeline"
)

const description = `Drains SQS, Kafka or a file into a rate-capped API, as fast as the cap allows and no faster.

Examples:

	worker demo
	worker run --from events.jsonl --to https://api.example.com/events --rate 100/s
	worker init && worker check --config paceline.yaml
	worker run --config paceline.yaml
	worker quota set --config paceline.yaml crm 20/s --for 1h

Exit status: 0 done; 1 failed, or a finite run left dead letters; 2 wrong usage or configuration.`

type commands struct {
	Demo   demoCommand   `cmd:"" help:"Compare plain retries with paceline on a capped API in this process."`
	Run    runCommand    `cmd:"" help:"Send events to an API."`
	Check  checkCommand  `cmd:"" help:"Check a configuration, and say what each limit means."`
	Send   sendCommand   `cmd:"" help:"Put JSON Lines from standard input into a pipeline's source."`
	Status statusCommand `cmd:"" help:"Say what a running worker is waiting for."`
	Quota  quotaCommand  `cmd:"" help:"See or change an upstream's quota, for the whole fleet."`
	DLQ    dlqCommand    `cmd:"" help:"List dead letters, or send them again." name:"dlq"`
	Init   initCommand   `cmd:"" help:"Write a commented configuration."`
	Schema schemaCommand `cmd:"" help:"Print the JSON Schema of a configuration."`

	LogLevel string           `default:"info" enum:"debug,info,warn,error" env:"PACELINE_LOG_LEVEL" help:"One of ${enum}."`
	Version  kong.VersionFlag `help:"Print the version."`
}

// session is what every command works with.
type session struct {
	ctx       context.Context // ends at the first SIGTERM or interrupt
	out, err  io.Writer
	connector *connect.Connector
	console   *console
}

// Main runs the command in args, and returns the exit status.
func Main(args []string) int {
	var c commands
	parser := kong.Must(&c, kong.Name("worker"), kong.Description(description), kong.Vars{"version": "paceline " + version()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}))
	command, err := parser.Parse(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "worker: %v (see worker --help)\n", err)
		return 2
	}
	s := &session{ctx: untilSignal(), out: os.Stdout, err: os.Stderr, connector: connect.New(os.Stdin), console: newConsole(c.LogLevel)}
	if err = command.Run(s); err == nil {
		return 0
	}
	if mistakes, ok := errors.AsType[config.Mistakes](err); ok {
		fmt.Fprintln(os.Stderr, mistakes)
		return 2
	}
	fmt.Fprintln(os.Stderr, "worker:", strings.ReplaceAll(err.Error(), "\n", "\nworker: "))
	if errors.Is(err, consumer.ErrNoDeadLetters) {
		fmt.Fprintln(os.Stderr, "worker: add this to the pipeline: dead_letter: {file: dead.jsonl}")
		return 2
	}
	return 1
}

// untilSignal returns a context that the first signal ends. The second ends the process.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		<-signals
		fmt.Fprintln(os.Stderr, "worker: stopped at once; the calls in flight will be repeated")
		os.Exit(1)
	}()
	return ctx
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

type configFlag struct {
	Config string `env:"PACELINE_CONFIG" help:"The configuration file." placeholder:"FILE" required:"" short:"c"`
}

// newWorker returns a worker that is not yet open.
func (s *session) newWorker(file *config.File) *pipeline.Worker {
	return &pipeline.Worker{File: file, Connector: s.connector, Log: s.console.log}
}

type demoCommand struct {
	Events int `default:"600" help:"How many events to send."`
}

func (c *demoCommand) Run(s *session) error {
	if c.Events < 1 || c.Events > 100_000 {
		return config.Mistakes{"--events must be from 1 to 100000"}
	}
	return demo.Run(s.ctx, c.Events, s.out, s.console.live())
}

type initCommand struct {
	File string `arg:"" default:"paceline.yaml" help:"Where to write it, or - for standard output."`
}

func (c *initCommand) Run(s *session) error {
	if c.File == "-" {
		_, err := fmt.Fprint(s.out, config.Starter)
		return err
	}
	file, err := os.OpenFile(c.File, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(config.Starter)
	if err = errors.Join(err, file.Close()); err == nil {
		fmt.Fprintf(s.out, "Wrote %s. Edit it, then run: worker check --config %[1]s\n", c.File)
	}
	return err
}

type schemaCommand struct{}

func (schemaCommand) Run(s *session) error {
	_, err := fmt.Fprint(s.out, config.Schema)
	return err
}
