// Package workertest runs the worker as real processes: the test binary, started again as the worker.
package workertest

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/paceline-go/paceline/internal/cli"
	"github.com/paceline-go/paceline/internal/testserver"
)

const variable = "PACELINE_TEST_AS_WORKER"

// Main is the TestMain of a package that uses a Folder.
func Main(m *testing.M) {
	if os.Getenv(variable) != "" {
		os.Exit(cli.Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}

// Folder is a working folder for workers.
type Folder struct {
	testing.TB
	Path string
	// Env is added to each worker's environment.
	Env []string
}

// New returns an empty Folder.
func New(t testing.TB) *Folder {
	return &Folder{TB: t, Path: t.TempDir(), Env: []string{"AWS_EC2_METADATA_DISABLED=true"}}
}

// Write replaces a file.
func (f *Folder) Write(name, content string) {
	f.Helper()
	if err := os.WriteFile(filepath.Join(f.Path, name), []byte(content), 0o600); err != nil {
		f.Fatal(err)
	}
}

// Read returns a file's text, or "" if it is missing.
func (f *Folder) Read(name string) string {
	data, _ := os.ReadFile(filepath.Join(f.Path, name))
	return string(data)
}

// Process is a running worker.
type Process struct {
	*os.Process
	t      testing.TB
	ended  chan struct{}
	status int

	mu     sync.Mutex
	output bytes.Buffer
}

func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output returns what it has written so far, to both streams.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Start runs the worker with the words of command, until it exits or the test ends.
func (f *Folder) Start(command, stdin string) *Process {
	f.Helper()
	self, _ := os.Executable()
	p, cmd := &Process{t: f.TB, ended: make(chan struct{})}, exec.Command(self, strings.Fields(command)...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = f.Path, strings.NewReader(stdin), p, p
	cmd.Env = append(append(os.Environ(), variable+"=1", "GORACE=atexit_sleep_ms=0"), f.Env...)
	if err := cmd.Start(); err != nil {
		f.Fatal(err)
	}
	p.Process = cmd.Process
	go func() {
		defer close(p.ended)
		_ = cmd.Wait()
		p.status = cmd.ProcessState.ExitCode()
	}()
	f.Cleanup(func() {
		_ = p.Kill()
		if <-p.ended; strings.Contains(p.Output(), "DATA RACE") || strings.Contains(p.Output(), "panic:") {
			f.Errorf("worker %s: %s", command, p.Output())
		}
	})
	return p
}

// Exited reports whether it has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Expect waits for the exit, checks the status and that the output has each of the texts, and returns the output.
func (p *Process) Expect(status int, texts ...string) string {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(2 * time.Minute):
		p.t.Fatalf("the worker did not exit: %s", p.Output())
	}
	if p.status != status {
		p.t.Fatalf("the worker exited with %d, want %d: %s", p.status, status, p.Output())
	}
	for _, text := range texts {
		if !strings.Contains(p.Output(), text) {
			p.t.Errorf("%q is missing from: %s", text, p.Output())
		}
	}
	return p.Output()
}

// Await waits until the output has the text.
func (p *Process) Await(text string) {
	p.t.Helper()
	testserver.Eventually(p.t, "the worker writes "+text, func() bool { return p.Exited() || strings.Contains(p.Output(), text) })
	if !strings.Contains(p.Output(), text) {
		p.t.Fatalf("the worker exited: %s", p.Output())
	}
}

// Run is Start and Expect, with no input.
func (f *Folder) Run(command string, status int, texts ...string) string {
	f.Helper()
	return f.Start(command, "").Expect(status, texts...)
}

// Events returns lines of JSON with the ids "<prefix>0" and up, each with the tenant "t0", "t1" or "t2".
func Events(prefix string, count int) string {
	var lines strings.Builder
	for i := range count {
		fmt.Fprintf(&lines, `{"id":"%s%d","tenant":"t%d"}`+"\n", prefix, i, i%3)
	}
	return lines.String()
}

// Get returns the body at a URL, or "" unless the status is 200.
func Get(url string) string {
	reply, err := (&http.Client{Timeout: 5 * time.Second}).Get(url)
	if err != nil {
		return ""
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		return ""
	}
	return string(body)
}
