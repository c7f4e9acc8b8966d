package brokertest

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/paceline-go/paceline/internal/strictapi"
	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/internal/testserver/workertest"
)

func TestMain(m *testing.M) { workertest.Main(m) }

// TestBroker shares one broker among the cases, since it takes seconds to start.
func TestBroker(t *testing.T) {
	testserver.Need(t, "KAFKA_JARS")
	logins := newLogins(t)
	setup := logins.setup()
	setup.Properties = append(setup.Properties, "log.cleaner.backoff.ms=100", "log.retention.check.interval.ms=100", "log.initial.task.delay.ms=0")
	cluster := kafkatest.Start(t, setup)
	for name, test := range map[string]func(*rig){
		"codecs": codecs, "aborted transactions": abortedTransactions, "compaction": compaction, "retention": retention, "commit metadata": commitMetadata,
		"SCRAM": scramOverTLS, "OAuth": oauthBearer, "least ACLs": leastACLs, "missing ACLs": missingACLs,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newRig(t, cluster, logins))
		})
	}
}

// rig is a folder for workers, their API and the broker.
type rig struct {
	*workertest.Folder
	t      *testing.T
	kafka  *kafkatest.Cluster
	logins *logins
	group  string
	api    *strictapi.API
	url    string
}

func newRig(t *testing.T, cluster *kafkatest.Cluster, logins *logins) *rig {
	r := &rig{Folder: workertest.New(t), t: t, kafka: cluster, logins: logins, group: testserver.Name(), api: &strictapi.API{}}
	server := httptest.NewServer(r.api)
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

// sub runs a case on a rig of its own.
func (r *rig) sub(name string, test func(*rig)) {
	r.t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(newRig(t, r.kafka, r.logins))
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// anonymous is the settings that reach the broker with no login, and every right.
func (r *rig) anonymous() string { return fmt.Sprintf("brokers: %q", r.kafka.Brokers[0].Address) }

// configure writes the pipeline p. Its dead letters go to a file unless a topic is named.
func (r *rig) configure(connection, topic, deadTopic string) {
	dead := "{file: dead.jsonl}"
	if deadTopic != "" {
		dead = fmt.Sprintf("{kafka: {%s, topic: %s, group: redrive-%s}}", connection, deadTopic, r.group)
	}
	r.Write("paceline.yaml", fmt.Sprintf("store: memory\nupstreams: {api: {url: %q, limits: [rate: 5000/s]}}\n"+
		"pipelines: {p: {from: {kafka: {%s, topic: %s, group: %s}}, to: api, dead_letter: %s}}", r.url, connection, topic, r.group, dead))
}

// Start runs the worker on that pipeline.
func (r *rig) Start(command, stdin string) *workertest.Process {
	return r.Folder.Start(command+" -c paceline.yaml", stdin)
}

func (r *rig) Run(command string, status int, texts ...string) string {
	r.Helper()
	return r.Start(command, "").Expect(status, texts...)
}

// produce writes a record for each line to the first partition.
func (r *rig) produce(topic, lines string) {
	r.Helper()
	var records []*kgo.Record
	for _, line := range strings.Fields(lines) {
		records = append(records, &kgo.Record{Topic: topic, Value: []byte(line)})
	}
	must(r, r.kafka.Client.ProduceSync(r.Context(), records...).FirstErr())
}

// expect checks that the API has taken so many events, each once.
func (r *rig) expect(events int) {
	r.Helper()
	if c := r.api.Counts(); c.Unique != events || c.Duplicates+c.BadKeys > 0 {
		r.Errorf("the API saw %+v, want %d events once each", c, events)
	}
}
