package config

import (
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/invopop/jsonschema"
	"golang.org/x/text/encoding/unicode"

	"github.com/paceline-go/paceline/upstream"
)

var update = flag.Bool("update", false, "write schema.json anew")

const clean = `upstreams:
  Crm: {url: "https://api.example.com/é", timeout: 30s, limits: [rate: 100/s, {daily: 250000, zone: UTC}]}
pipelines:
  p: {from: {file: e.jsonl}, to: Crm, max_attempts: 3, on_unknown: dead_letter, read_ahead_bytes: 1MiB}
`

func TestFilesAsPeopleWriteThem(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	t.Setenv("HOST", "api.example.com\n")
	for _, text := range []string{
		clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n"), utf16, "---\n" + strings.TrimSpace(clean),
		strings.NewReplacer("upstreams", "Upstreams", "url", "URL", "30s", "30 Seconds", "250000", `"250,000"`, "UTC", "utc", "max_attempts", "maxAttempts",
			"dead_letter", "Dead-Letter", "1MiB", "1 mib", "api.example.com", "${HOST}", "100/s", `"${RATE:-100 per second}"`).Replace(clean),
		strings.Replace(clean, "max_attempts: 3", "<<: {max_attempts: 9, to: other}, max_attempts: 3", 1),
	} {
		f, err := Parse("conf/c.yaml", []byte(text))
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		u, p := f.Upstreams["Crm"], f.Pipelines["p"]
		if c := p.Built.Consumer; c.Timeout != 30*time.Second || c.MaxAttempts != 3 || !c.DeadLetterUnknown || c.ReadAheadBytes != 1<<20 ||
			p.From.File != "conf/e.jsonl" || u.URL != "https://api.example.com/é" || len(u.Built.Bucket.Limits) != 2 || u.Built.Bucket.Limits[1].String() != "250000/day (UTC)" {
			t.Errorf("%q gave %+v and %+v", text, u, p)
		}
	}
}

func TestEveryMistakeIsListedByLine(t *testing.T) {
	_, err := Parse("c.yaml", []byte(`admin: 9090
upstreams:
  crm:
    url: api.example.com
    timeout: 30
    headers: {Authorization: "Bearer ${NO_SUCH_VARIABLE}"}
    limits:
      - rate: 5/m
      - {rate: 5/s, brust: 9}
      - {rate: 5/s, per: tenant, concurrency: 2}
      - daily: 100
    rules: [{status: 4x9, verdict: fine}]
pipelines:
  a:
    from: {kafka: {brokers: [localhost], topic: t}}
    to: cmr
    request: {path: "/{{bdy.id}}"}
  b:
    from: {sqs: {queue: "https://sqs.eu-west-1.amazonaws.com/1/q"}}
    to: crm
    order_by: body.id
    to: crm
    max_attempts: 0
`))
	lines := strings.Split(err.Error(), "\n")
	wanted := []string{
		"1: admin: ", "1: store: say where", "4: upstreams.crm.url: write it like", "5: upstreams.crm.timeout: ", "6: upstreams.crm.headers.Authorization: the environment variable NO_SUCH",
		"8: upstreams.crm.limits.1.rate: ", "9: upstreams.crm.limits.2.brust: there is no such key here: choose from rate, burst", "10: upstreams.crm.limits.3: each limit has one of",
		"11: upstreams.crm.limits.4: say whose midnight", "12: upstreams.crm.rules.1.status", "12: upstreams.crm.rules.1.verdict", "14: pipelines.a.dead_letter: ",
		"15: pipelines.a.from.kafka.brokers.1: ", "15: pipelines.a.from.kafka.group: ", "16: pipelines.a.to: ", "17: pipelines.a.request: path: ",
		"18: pipelines.b: upstream crm goes by tenant", "21: pipelines.b.order_by: a standard SQS queue", "22: pipelines.b.to: it is given twice", "23: pipelines.b.max_attempts",
	}
	for i, want := range wanted {
		if len(lines) != len(wanted) || !strings.HasPrefix(lines[i], "c.yaml:"+want) {
			t.Fatalf("line %d should start with %q, of %d:\n%v", i+1, want, len(wanted), err)
		}
	}
}

func parsePipeline(settings string) (*File, error) {
	return Parse("c.yaml", []byte("store: memory\nupstreams: {a: {url: 'https://api.example.com', limits: [rate: 1/s]}}\n"+
		"pipelines: {p: {to: a, dead_letter: {file: dead.jsonl},\n  "+settings+"}}"))
}

func TestLatestOnlyNeedsAnOrderKey(t *testing.T) {
	for source, want := range map[string]string{
		"{file: e.jsonl}, order_by: body.id":                 "",
		"{kafka: {brokers: ['b:9092'], topic: t, group: g}}": "",
		"{sqs: {queue: 'https://sqs.example.com/1/q.fifo'}}": "",
		"{file: e.jsonl}": "c.yaml:4: pipelines.p.latest_only: say which events",
		"{sqs: {queue: 'https://sqs.example.com/1/q'}}": "c.yaml:4: pipelines.p.latest_only: a standard SQS queue",
	} {
		file, err := parsePipeline("latest_only: true, from: " + source)
		if (err == nil) != (want == "") || err != nil && !strings.HasPrefix(err.Error(), want) || err == nil && !file.Pipelines["p"].Built.Consumer.LatestOnly {
			t.Errorf("from %s: got %v, want %q", source, err, want)
		}
	}
}

func TestTheTenantRuleNamesAllThatFindsATenant(t *testing.T) {
	for settings, want := range map[string]string{
		"from: {file: e.jsonl}":                               "",
		"from: {file: e.jsonl}, tenant: '{{ body.account }}'": "body.account",
		"from: {file: e.jsonl}, tenant: token":                "token of p",
		"from: {sqs: {queue: 'https://sqs.example.com/1/q', keep_sns_envelope: true}}, tenant: body.a": "body.a with the SNS envelope",
	} {
		file, err := parsePipeline(settings)
		if err != nil {
			t.Fatal(err)
		}
		if got := file.Pipelines["p"].Built.Consumer.TenantRule; got != want {
			t.Errorf("%s: got %q, want %q", settings, got, want)
		}
	}
}

func TestFilesThatCannotBeRead(t *testing.T) {
	bomb := "pipelines: {p: {request: {body: [&a [1,1,1,1,1,1,1,1,1]"
	for _, names := range []string{"ab", "bc", "cd", "de", "ef", "fg", "gh", "hi"} {
		bomb += ", &" + names[1:] + " [" + strings.Repeat("*"+names[:1]+",", 9) + "]"
	}
	for text, want := range map[string]string{
		"# nothing\n": "is empty", "a:\n\tb: 1": "c.yaml:2: this is not YAML", clean + "---\n" + clean: "more than one document", "- a": "must be keys with values",
		bomb + "]}}}": "too large or too deep", "pipelines: {p: {request: {body: &a [*a]}}}": "too large or too deep",
		"pipelines: {p: {request: {path: {{body.id}}}}}": "put quotes around", "upstreams: {a: }\npipelines: {b: }": "give a source",
		"store: redis://:hunter2#x@host": "write / as %2F",
	} {
		if _, err := Parse("c.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.60q: got %.300v, want %q", text, err, want)
		}
	}
}

func TestEveryLimitIsExplained(t *testing.T) {
	for limit, want := range map[string]string{
		"rate: 17/30s":          "at most 17 requests in any 30s, evenly spaced",
		"{rate: 5/s, queue: 9}": "with at most 9 waiting",
		"{rate: 5/s, burst: 9, per: [tenant, body.c]}": "a burst of up to 9, refilled steadily by 5 requests every second; for each tenant and body.c",
		"{rate: 5/s, burst: 9, refill: stepped}":       "at once every second",
		"{rate: 5/min, window: fixed, per: route}":     "in each minute by the clock, which may all go at once; for each route",
		"{rate: 9k/min, cost: body.n, unit: tokens}":   "at most 9000 tokens in any minute, as a sliding window",
		"{monthly: 10k, zone: Asia/Tokyo}":             "each calendar month in Asia/Tokyo",
		"{concurrency: 3, lease: 1 min}":               "at most 3 requests in flight, and a dead process's slots are free after 1m0s",
	} {
		f, err := Parse("c.yaml", []byte("upstreams:\n  a:\n    url: http://h\n    limits:\n      - "+limit))
		if err != nil || !strings.Contains(f.Upstreams["a"].Built.Explained[0], want) {
			t.Errorf("%s: got %q, %v", limit, f.Upstreams["a"].Built.Explained, err)
		}
	}
}

func TestABodyInYAML(t *testing.T) {
	t.Setenv("SOURCE", `a"b`)
	f, err := Parse("c.yaml", []byte(strings.Replace(clean, "to: Crm", `to: Crm, request: {body: {id: "{{body.id}}", Hi: 'to {{body.a\.b}}', list: [1.50, True, ~, 007x, "${SOURCE}", "$${HOME}"]}}`, 1)))
	if err != nil {
		t.Fatal(err)
	}
	const want = `{"id":9007199254740993,"Hi":"to ${SOURCE}","list":[1.50,true,null,"007x","a\"b","${HOME}"]}`
	if r, err := f.Pipelines["p"].Built.Template.Render(&upstream.Event{Body: []byte(`{"id":9007199254740993,"a.b":"${SOURCE}"}`)}); err != nil || string(r.Body) != want {
		t.Errorf("got %s, %v", r.Body, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(clean)
	f.Add(Starter)
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(word(text), "headerfiles") || strings.Contains(word(text), "tls") {
			t.Skip("it would read files")
		}
		if _, err := Parse("c.yaml", []byte(text)); err != nil && !strings.HasPrefix(err.Error(), "c.yaml:") {
			t.Errorf("the error names no file: %v", err)
		}
	})
}

func TestTheSchemaIsCurrent(t *testing.T) {
	either := func(kinds ...string) *jsonschema.Schema {
		s := &jsonschema.Schema{}
		for _, kind := range kinds {
			s.AnyOf = append(s.AnyOf, &jsonschema.Schema{Type: kind})
		}
		return s
	}
	r := jsonschema.Reflector{FieldNameTag: "yaml", RequiredFromJSONSchemaTags: true, Anonymous: true, ExpandedStruct: true, Mapper: func(t reflect.Type) *jsonschema.Schema {
		switch t {
		case reflect.TypeFor[Duration]():
			return &jsonschema.Schema{Type: "string"}
		case reflect.TypeFor[Size](), reflect.TypeFor[Count](), reflect.TypeFor[Share]():
			return either("number", "string")
		case reflect.TypeFor[List]():
			return either("array", "string", "number")
		case reflect.TypeFor[JSON]():
			return either("object", "array", "string")
		case reflect.TypeFor[map[string]string]():
			return &jsonschema.Schema{Type: "object", AdditionalProperties: either("string", "number", "boolean")}
		}
		return nil
	}}
	if err := r.AddGoComments(reflect.TypeFor[File]().PkgPath(), "."); err != nil {
		t.Fatal(err)
	}
	schema := r.Reflect(&File{})
	schema.Definitions["TLS"] = &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: "boolean"}, schema.Definitions["TLS"]}}
	version := schema.Definitions["Upstream"].Properties.Value("version")
	version.Type, version.AnyOf = "", either("string", "number").AnyOf
	text, _ := json.MarshalIndent(schema, "", "  ")
	if *update {
		_ = os.WriteFile("schema.json", append(text, '\n'), 0o644)
	} else if diff := cmp.Diff(Schema, string(text)+"\n"); diff != "" {
		t.Errorf("run go test ./internal/config -update: %s", diff)
	}
}
