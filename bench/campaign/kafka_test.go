//go:build linux

package campaign

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/internal/testserver/redistest"
	"github.com/paceline-go/paceline/internal/testserver/workertest"
)

// expectOnce checks that there are so many ids, each counted once.
func (f *fleet) expectOnce(counts map[string]int, want int) {
	f.Helper()
	repeats := 0
	for _, count := range counts {
		repeats += count - 1
	}
	if len(counts) != want || repeats > 0 {
		f.Errorf("%d of %d events came, with %d repeats", len(counts), want, repeats)
	}
}

// One group passes from Java's consumer to a worker and back, each stopping in the middle of the backlog.
// The leaders change between the records, so a commit with a wrong leader epoch would make Java rewind.
func TestKafkaMoveFromJavaAndBack(t *testing.T) {
	needCampaign(t)
	for _, protocol := range []string{"classic", "consumer"} {
		t.Run(protocol, func(t *testing.T) {
			const rounds, each = 6, 1000
			f := newFleet(t, "3 Kafka brokers", 800)
			f.configure("memory", "", "")
			for round := range rounds {
				f.Start("send -c 0.yaml p", workertest.Events(fmt.Sprint(round, "-"), each)).Expect(0)
				f.moveLeaders()
			}
			counts := map[string]int{}
			java := func(until string) {
				lines := kafkatest.Tool(t, "org.apache.kafka.tools.consumer.ConsoleConsumer", fmt.Sprintf("--bootstrap-server %s --topic %s --group %s --from-beginning "+
					"--command-property group.protocol=%s --command-property max.poll.records=50 %s", f.kafka.Brokers[0].Address, f.topic, group, protocol, until), "")
				for line := range strings.Lines(lines) {
					if id := gjson.Get(line, "id"); id.Exists() {
						counts[id.Str]++
					}
				}
			}
			java("--max-messages 1500")
			first := len(counts)

			f.start(0)
			testserver.Eventually(t, "the worker is at work", func() bool { return f.api.Counts().Unique > 1000 })
			f.moveLeaders()
			testserver.Eventually(t, "the work goes on", func() bool { return f.api.Counts().Unique > 2500 })
			f.must(f.processes[0].Signal(os.Interrupt))
			f.processes[0].Expect(0)
			for id, times := range f.effects {
				counts[id] += len(times)
			}

			java("--timeout-ms 10000")
			f.expectOnce(counts, rounds*each)
			t.Logf("Java read %d, the worker %d and Java the rest of %d", first, len(f.effects), rounds*each)
		})
	}
}

func TestKafkaSend(t *testing.T) {
	needCampaign(t)
	f := newFleet(t, "3 Kafka brokers", 800)
	expectStored := func(want int) {
		t.Helper()
		counts := map[string]int{}
		for _, r := range f.kafka.Records(t, f.topic) {
			counts[gjson.GetBytes(r.Value, "id").Str]++
		}
		f.expectOnce(counts, want)
	}
	// Half of the topics are made as the command starts, and the brokers make the others when it asks for them.
	for i := range 20 {
		f.useTopic(testserver.Name())
		f.configure("memory", "", "")
		if i%2 == 0 {
			f.kafka.Create(t, f.topic, partitions)
		}
		f.Start("send -c 0.yaml p", workertest.Events("e", 1000)).Expect(0)
		expectStored(1000)
	}

	const each = 100_000
	f.useTopic(f.kafka.Topic(t, partitions))
	f.configure("memory", "", "")
	sends, moves := 0, 0
	send := func() *workertest.Process {
		sends++
		return f.Start("send -c 0.yaml --key body.id p", workertest.Events(fmt.Sprint(sends, "-"), each))
	}
	for moves < 20 {
		p := send()
		for ; !p.Exited(); time.Sleep(300 * time.Millisecond) {
			f.moveLeaders()
			moves++
		}
		p.Expect(0)
	}
	for _, end := range []func(*kafkatest.Broker){(*kafkatest.Broker).Stop, (*kafkatest.Broker).Kill} {
		b := f.kafka.Brokers[f.kafka.Partitions(t, f.topic)[0].Leader]
		_, before := f.kafka.Bounds(t, f.topic, 0)
		p := send()
		testserver.Eventually(t, "the send has begun", func() bool {
			_, now := f.kafka.Bounds(t, f.topic, 0)
			return now > before
		})
		if p.Exited() {
			t.Fatal("the send ended before the fault")
		}
		end(b)
		p.Expect(0)
		b.Start()
		f.awaitReplicas()
	}
	expectStored(sends * each)
	t.Logf("%d sends of %d events, through %d moves of every leader, a stop and a kill", sends, each, moves)
}

func TestKafkaOffsetsExpire(t *testing.T) {
	needCampaign(t)
	f := newFleet(t, "", 800)
	f.useKafka(kafkatest.Setup{Properties: []string{"offsets.retention.minutes=1", "offsets.retention.check.interval.ms=1000"}})
	dead, address := f.kafka.Topic(t, 1), f.kafka.Brokers[0].Address
	f.Write("0.yaml", fmt.Sprintf("store: redis://%s\nupstreams: {api: {url: %q, limits: [rate: 400/s]}}\npipelines: {p: {from: %s, to: api, dead_letter: {kafka: {brokers: %q, topic: %s}}}}",
		redistest.Start(t, "").Address, f.url, f.from, address, dead))
	// refused sends events that become dead letters, and that the API takes from then on.
	refused := func(prefix string, count int) {
		f.Start("send -c 0.yaml p", workertest.Events(prefix, count)).Expect(0)
		f.misbehave.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnprocessableEntity) })))
		f.Run("run --drain -c 0.yaml", 1, fmt.Sprintf("left %d dead letters", count))
		f.misbehave.Store(nil)
	}
	expectCalls := func(want int) {
		t.Helper()
		if calls := f.api.Counts().Calls; calls != want {
			t.Fatalf("the API has had %d calls, want %d", calls, want)
		}
	}
	f.Start("send -c 0.yaml p", workertest.Events("good", 200)).Expect(0)
	f.Run("run --drain -c 0.yaml", 0)
	refused("old", 5)
	f.Run("dlq redrive -c 0.yaml p", 0)
	refused("new", 3)
	expectCalls(200 + 2*5 + 3)

	expired := func() bool {
		pipeline, _ := f.kafka.Commit(t, group, f.topic, 0)
		redrive, _ := f.kafka.Commit(t, "paceline-redrive.p", dead, 0)
		return pipeline < 0 && redrive < 0
	}
	time.Sleep(time.Minute)
	testserver.Eventually(t, "the offsets have expired", expired)

	f.Run("dlq redrive -c 0.yaml p", 0)
	expectCalls(200 + 2*5 + 2*3)
	f.Run("run --drain -c 0.yaml", 1, "its offsets are gone", "--reset-offsets")
	expectCalls(200 + 2*5 + 2*3)

	// The error's advice works.
	kafkatest.Tool(t, "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
		fmt.Sprintf("--bootstrap-server %s --group %s --topic %s --reset-offsets --to-latest --execute", address, group, f.topic), "")
	f.Start("send -c 0.yaml p", workertest.Events("later", 10)).Expect(0)
	f.Run("run --drain -c 0.yaml", 0)
	expectCalls(200 + 2*5 + 2*3 + 10)
}
