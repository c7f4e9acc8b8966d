package kafkatest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/paceline-go/paceline/internal/testserver"
)

// Setup describes a cluster of Apache Kafka. The zero value is one broker.
type Setup struct {
	Brokers int
	// Properties are lines for each broker's configuration. They override the defaults.
	Properties []string
	// Listeners are further ones, such as "SASL_SSL://127.0.0.1:9093", for a single broker.
	Listeners []string
	// Proxy, if set, returns the address at which clients are to reach a broker.
	Proxy func(address string) string
	// JavaFlags are for the brokers' JVMs.
	JavaFlags []string
	// Nice lowers their priority, for a test of timing: a JVM that starts takes every core.
	Nice bool
}

// Broker is a process that is both a broker and a controller. Its id is its index in the cluster.
type Broker struct {
	// Address takes clients without a login.
	Address string

	t       testing.TB
	dir     string
	setup   Setup
	process *os.Process
	ended   chan struct{}
}

// Start runs a cluster from the jars at PACELINE_TEST_KAFKA_JARS until the test ends.
// Without them the test is skipped, or fails in CI.
func Start(t testing.TB, setup Setup) *Cluster {
	t.Helper()
	testserver.Need(t, "KAFKA_JARS")
	count := max(setup.Brokers, 1)
	var controllers, voters []string
	for id := range count {
		controllers = append(controllers, FreeAddress(t))
		voters = append(voters, fmt.Sprint(id, "@", controllers[id]))
	}
	brokers := make([]*Broker, count)
	for id := range brokers {
		b := &Broker{Address: FreeAddress(t), t: t, dir: t.TempDir(), setup: setup}
		others := strings.Join(append([]string{"INTERNAL://" + FreeAddress(t), "CONTROLLER://" + controllers[id]}, setup.Listeners...), ",")
		properties := []string{fmt.Sprint("node.id=", id), "controller.quorum.voters=" + strings.Join(voters, ","), "listeners=PLAINTEXT://" + b.Address + "," + others}
		if setup.Proxy != nil {
			b.Address = setup.Proxy(b.Address)
		}
		properties = append(properties, "advertised.listeners=PLAINTEXT://"+b.Address+","+others, fmt.Sprintf(defaults, b.dir, count, min(count, 2)))
		b.format(append(properties, setup.Properties...))
		b.launch()
		t.Cleanup(b.Kill)
		brokers[id] = b
	}
	for _, b := range brokers {
		b.awaitStart()
	}
	return connect(t, brokers)
}

const defaults = `process.roles=broker,controller
controller.listener.names=CONTROLLER
inter.broker.listener.name=INTERNAL
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
log.dirs=%s/data
default.replication.factor=%[2]d
offsets.topic.replication.factor=%[2]d
transaction.state.log.replication.factor=%[2]d
min.insync.replicas=%[3]d
transaction.state.log.min.isr=%[3]d
offsets.topic.num.partitions=3
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=4194304`

// FreeAddress returns a loopback address on which nothing listens. Its port is below those that the system
// gives to connections, one of which might take it in the seconds that a broker needs to start.
func FreeAddress(t testing.TB) string {
	t.Helper()
	var address string
	testserver.Eventually(t, "a port is free", func() bool {
		address = fmt.Sprint("127.0.0.1:", firstPort+ports.Add(1)%portCount)
		listener, err := net.Listen("tcp", address)
		return err == nil && listener.Close() == nil
	})
	return address
}

const firstPort, portCount = 20_000, 12_000

// ports counts from a random start, so that one process never gives a port twice and two seldom meet.
var ports = func() *atomic.Uint32 {
	var count atomic.Uint32
	count.Store(rand.Uint32N(portCount))
	return &count
}()

func java(ctx context.Context, t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	flags := []string{"-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", filepath.Join(testserver.Need(t, "KAFKA_JARS"), "*")}
	return exec.CommandContext(ctx, testserver.Program(t, "java"), append(flags, args...)...)
}

// Tool runs a class of Kafka's, such as "org.apache.kafka.tools.ConsoleProducer", with the words of args.
// It returns the standard output.
func Tool(t testing.TB, class, args, stdin string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := java(ctx, t, append([]string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", class}, strings.Fields(args)...)...)
	var complaints strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &complaints
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v: %.2000s%.2000s", class, err, out, complaints.String())
	}
	return string(out)
}

func (b *Broker) format(properties []string) {
	b.t.Helper()
	path := filepath.Join(b.dir, "properties")
	must(b.t, os.WriteFile(path, []byte(strings.Join(properties, "\n")), 0o600))
	Tool(b.t, "kafka.tools.StorageTool", "format -t cGFjZWxpbmUtY2ktdGVzdA -c "+path, "")
}

func (b *Broker) launch() {
	b.t.Helper()
	log, err := os.Create(filepath.Join(b.dir, "log"))
	must(b.t, err)
	defer log.Close()
	cmd := java(context.Background(), b.t, slices.Concat(b.setup.JavaFlags, []string{"kafka.Kafka", filepath.Join(b.dir, "properties")})...)
	if b.setup.Nice {
		cmd = exec.Command("nice", append([]string{"-n", "15"}, cmd.Args...)...)
	}
	cmd.Stdout, cmd.Stderr = log, log
	must(b.t, cmd.Start())
	ended := make(chan struct{})
	b.process, b.ended = cmd.Process, ended
	go func() {
		defer close(ended)
		_ = cmd.Wait()
	}()
}

func (b *Broker) awaitStart() {
	b.t.Helper()
	for deadline := time.After(3 * time.Minute); ; {
		select {
		case <-time.After(100 * time.Millisecond):
			if strings.Contains(b.Log(), "Kafka Server started") {
				return
			}
			continue
		case <-b.ended:
		case <-deadline:
		}
		log := b.Log()
		b.t.Fatalf("the broker did not start: %s", log[max(0, len(log)-4000):])
	}
}

// Log returns what the broker has written since it last started.
func (b *Broker) Log() string {
	log, _ := os.ReadFile(filepath.Join(b.dir, "log"))
	return string(log)
}

// Start runs a broker that was stopped or killed, and waits until it serves.
func (b *Broker) Start() {
	b.t.Helper()
	b.launch()
	b.awaitStart()
}

// Stop lets the broker hand over its partitions, and waits for its end.
func (b *Broker) Stop() {
	b.t.Helper()
	must(b.t, b.process.Signal(syscall.SIGTERM))
	select {
	case <-b.ended:
	case <-time.After(2 * time.Minute):
		b.t.Fatal("the broker did not stop")
	}
}

// Kill ends the broker at once.
func (b *Broker) Kill() {
	_ = b.process.Kill() // it may have ended
	<-b.ended
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
