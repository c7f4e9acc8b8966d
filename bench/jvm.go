package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// unsynchronized is how many tokens Bucket4j's delaying optimization may spend before it tells Redis.
const unsynchronized = 1000

// jvm measures paceline beside Java's Kafka consumer with Bucket4j on Redis.
func jvm() {
	buildJava()
	jvmLimits()
	fmt.Println()
	jvmEvents()
	fmt.Println()
	jvmQuota()
}

// jvmLimits checks each limiter. Delaying holds a limit only within one client, so its excess is shown.
func jvmLimits() {
	const exact = "50"
	client := connect(0)
	for _, clients := range []int{1, 4} {
		verify("paceline", func(l limit) decider {
			all := make([]decider, clients)
			for i := range all {
				all[i] = newLimiter("paceline Acquire", client, l)
			}
			return func(key string) (bool, time.Duration) { return all[rand.IntN(clients)](key) }
		}, []string{""})
	}
	check(client.Close())
	granted := func(settings properties) []string {
		return strings.Fields(string(must(java("verify", settings).Output())))
	}
	batching, delaying := granted(nil), granted(properties{"unsynchronized": unsynchronized})
	if batching[0] != exact || batching[1] != exact || delaying[0] != exact {
		log.Fatalf("of a limit of 50, Bucket4j granted %v batching and %v delaying", batching, delaying)
	}
	header("granted of a limit of 50", "Bucket4j, batching", "Bucket4j, delaying")
	row("one client", batching[0], delaying[0])
	row("four clients", batching[1], delaying[1])
}

func jvmEvents() {
	t := newTopic(500_000)
	defer t.remove()
	var drainers []*drainer
	on := func(name string, cmd *exec.Cmd) contender {
		d := startDrainer(cmd, t)
		drainers = append(drainers, d)
		return contender{name, d.run}
	}
	inJava := func(settings properties, options ...string) *exec.Cmd {
		settings["brokers"], settings["topic"], settings["count"] = strings.Join(t.Brokers, ","), t.Name, t.Count
		return java("drain", settings, options...)
	}
	contenders := []contender{
		on("paceline", role{Drainer: &t}.command()),
		on("Bucket4j batching, 256 threads", inJava(properties{"threads": 256})),
		on("the same, 64 threads, tuned for memory", inJava(properties{"threads": 64}, "-Xmx32m", "-XX:TieredStopAtLevel=1")),
		on("Bucket4j delaying, 64 threads", inJava(properties{"threads": 64, "unsynchronized": unsynchronized})),
		on("one acquire for each poll, 64 threads", inJava(properties{"threads": 64, "perPoll": true})),
	}
	r := race(contenders)
	for _, d := range drainers {
		d.stop()
	}
	comparisonHeader()
	// The first three wait for Redis to grant each event. Of the others, one can exceed a shared
	// limit, and one lets a whole poll start at once.
	compare("Events/s, Kafka to a handler", "2x", contenders[:3], r[:3], 0, slices.Max)
	compare("Peak MB", "0.2x or less", contenders[:3], r[:3], 1, slices.Min)
	contenders, r = slices.Delete(contenders, 1, 3), slices.Delete(r, 1, 3)
	compare("Events/s, where Java spends tokens in bulk", "", contenders, r, 0, slices.Max)
	compare("Peak MB of those", "", contenders, r, 1, slices.Min)
}

// drainer is a process that drains a topic for each group that it is sent, and answers with the events a second.
type drainer struct {
	cmd    *exec.Cmd
	topic  topic
	groups io.WriteCloser
	rates  io.Reader
}

// startDrainer returns once the process has warmed up.
func startDrainer(cmd *exec.Cmd, t topic) *drainer {
	d := &drainer{cmd, t, must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))}
	check(cmd.Start())
	for end := time.Now().Add(8 * *span); time.Now().Before(end); {
		d.run()
	}
	return d
}

// run returns the events a second of one drain, and the process's peak megabytes so far.
func (d *drainer) run() []float64 {
	var rate float64
	group := uniqueName()
	must(fmt.Fprintln(d.groups, group))
	must(fmt.Fscanln(d.rates, &rate))
	d.topic.checkCommitted(group)
	peak := peakLine.FindSubmatch(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", d.cmd.Process.Pid))))
	return []float64{rate, must(strconv.ParseFloat(string(peak[1]), 64)) / 1024}
}

func (d *drainer) stop() {
	check(d.groups.Close())
	check(d.cmd.Wait())
}

func jvmQuota() {
	var contenders []contender
	for _, w := range []waiter{
		{"paceline", "paceline", 0}, {"Bucket4j", "Bucket4j", 0}, {"Bucket4j, burst 1", "Bucket4j", 1},
		{"Bucket4j, burst 1, set 1.5% under the cap", "Bucket4j, under the cap", 1},
	} {
		contenders = append(contenders, contender{w.label, func() []float64 {
			t := w.try(200, 4)
			return []float64{t.used, t.refused}
		}})
	}
	header("200/s from four processes", "quota used", "429s (the most in a run)")
	for i, r := range race(contenders) {
		used, refused := r[0], r[1]
		row(contenders[i].name, fmt.Sprintf("%.1f%% ±%.1f", 100*used.median(), 50*(slices.Max(used)-slices.Min(used))),
			fmt.Sprintf("%s (%s)", figure(refused.median()), figure(slices.Max(refused))))
	}
}
