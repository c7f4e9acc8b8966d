package config

import (
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/upstream"
	"github.com/paceline-go/paceline/upstream/secret"
)

// BuiltPipeline is a Pipeline in the library's terms.
type BuiltPipeline struct {
	// Consumer has the plain settings only.
	Consumer        consumer.Config
	Template        *upstream.Template
	Tenant, OrderBy *upstream.Field
}

func (c *checker) checkPipeline(name string, p *Pipeline, at string) {
	positive := func(n *Count, key string) int {
		if n == nil || !c.require(*n > 0 && *n < 1<<31, join(at, key), "it must be from 1 to two billion") {
			return 0
		}
		return int(*n)
	}
	p.Built = BuiltPipeline{
		Template: c.template(p, at), Tenant: c.field(p.Tenant, join(at, "tenant")), OrderBy: c.field(p.OrderBy, join(at, "order_by")),
		Consumer: consumer.Config{
			Name: name, Priority: p.Priority, NeedsOrder: p.OrderBy != "", HaltAfter: p.HaltAfter, GiveUp: time.Duration(p.GiveUp),
			Concurrency: positive(p.Concurrency, "concurrency"), ReadAhead: positive(p.ReadAhead, "read_ahead"), ReadAheadBytes: int(p.ReadAheadBytes),
			MaxAttempts: positive(p.MaxAttempts, "max_attempts"), MaxAge: time.Duration(p.MaxAge), RetryFor: time.Duration(p.RetryFor),
			MinBackoff: time.Duration(p.MinBackoff), MaxBackoff: time.Duration(p.MaxBackoff),
			DeadLetterUnknown: c.choose(join(at, "on_unknown"), p.OnUnknown, "retry", "dead_letter") == 1,
		},
	}
	settings := &p.Built.Consumer
	settings.LatestOnly, settings.TenantRule = p.LatestOnly, tenantRule(name, p)
	c.require(p.MaxBackoff == 0 || p.MinBackoff <= p.MaxBackoff, join(at, "min_backoff"), "it is longer than max_backoff")
	if p.Batch != nil {
		settings.BatchSize, settings.BatchWait = int(p.Batch.Size), time.Duration(p.Batch.Wait)
		fits := settings.BatchSize <= settings.ReadAhead || settings.ReadAhead == 0 && settings.BatchSize <= 10_000
		c.require(settings.BatchSize > 0 && fits, join(join(at, "batch"), "size"), "it must be from 1 to read_ahead")
	}
	if u := c.Upstreams[p.To]; c.require(u != nil, join(at, "to"), "there is no upstream %q: choose from %s", p.To, names(c.Upstreams)) {
		settings.Timeout, settings.IsolateTenants = time.Duration(u.Timeout), u.Built.Bucket.IsolateTenants
		c.require(p.Tenant != "" || !u.Built.PerTenant, at, "upstream %s goes by tenant: say whose event it is, such as tenant: body.account", p.To)
	}
	if c.require(p.From != nil, join(at, "from"), "give a source: {sqs: ...}, {kafka: ...} or {file: events.jsonl}") {
		c.checkPlaces(name, p, at)
	}
}

// tenantRule is a text that changes whenever an event could get another tenant. Sources store it, so its form must last.
func tenantRule(name string, p *Pipeline) string {
	if p.Built.Tenant == nil {
		return ""
	}
	rule := p.Built.Tenant.String()
	if strings.EqualFold(rule, "token") { // which is derived from the name
		rule += " of " + name
	}
	if p.From != nil && p.From.SQS != nil && p.From.SQS.KeepSNSEnvelope {
		rule += " with the SNS envelope"
	}
	return rule
}

func (c *checker) field(text, at string) *upstream.Field {
	if text == "" {
		return nil
	}
	field, err := upstream.ParseField(strings.TrimSuffix(strings.TrimPrefix(text, "{{"), "}}"))
	c.report(at, err)
	return &field
}

func (c *checker) template(p *Pipeline, at string) *upstream.Template {
	r := p.Request
	config := upstream.TemplateConfig{Method: r.Method, Path: r.Path, Headers: r.Headers, JSON: string(r.Body), Form: r.Form}
	for name, value := range r.Headers {
		_, credential, _ := strings.Cut(value, " ")
		if secret.IsHeader(name, value) && !strings.Contains(value, "{{") {
			c.secrets = append(c.secrets, value, credential)
		}
	}
	_, query, _ := strings.Cut(r.Path, "?")
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if secret.Is(name, value) && !strings.Contains(value, "{{") {
			c.secrets = append(c.secrets, value)
		}
	}
	if b := p.Batch; b != nil {
		config.Batch = &upstream.BatchConfig{
			Body: string(b.Body), Results: replyPath(b.Results), Status: b.Status, Error: b.Error,
			EventID: b.EventID, ResultID: b.ResultID, ResultIndex: b.ResultIndex, OnlyFailures: b.OnlyFailures,
		}
	}
	template, err := upstream.NewTemplate(config)
	c.report(join(at, "request"), err)
	return template
}

func (c *checker) checkPlaces(name string, p *Pipeline, at string) {
	from := p.From
	c.checkPlace(from, join(at, "from"))
	for key, sink := range map[string]*Place{"dead_letter": p.DeadLetter, "results": p.Results} {
		if sink != nil {
			c.checkPlace(sink, join(at, key))
			c.require(!sink.same(from) && (key == "results" || !sink.same(p.Results)), join(at, key), "it must be a place of its own")
			c.require(sink.File != "-", join(at, key), "name a file")
		}
	}
	if from.Kafka != nil {
		c.require(from.Kafka.Group != "", join(join(join(at, "from"), "kafka"), "group"), "name the consumer group that the workers share")
		c.require(p.DeadLetter != nil, join(at, "dead_letter"), "a Kafka pipeline needs a place for events that can never succeed, such as {file: dead.jsonl}")
	}
	c.require(from.SQS == nil && from.Kafka == nil || c.Store != "", join("", "store"),
		"say where the workers share the quota, such as redis://127.0.0.1:6379; write memory if there is only ever one worker")
	unordered := from.SQS != nil && !strings.HasSuffix(from.SQS.Queue, ".fifo")
	c.require(!unordered || p.OrderBy == "", join(at, "order_by"), "a standard SQS queue delivers out of order: use a FIFO queue, Kafka or a file")
	c.require(!unordered || !p.LatestOnly, join(at, "latest_only"), "a standard SQS queue cannot tell which event is the latest: use a FIFO queue, Kafka or a file")
	c.require(from.File == "" || !p.LatestOnly || p.OrderBy != "", join(at, "latest_only"), "say which events are of one record, such as order_by: body.id")
	for other, q := range c.Pipelines {
		if other < name && from.same(q.From) && (from.Kafka == nil || from.Kafka.Group == q.From.Kafka.Group) {
			c.fail(join(at, "from"), "pipeline %s reads it too, so each would get only some of the events: give each its own file, queue or group", other)
		}
	}
}

// String names the place.
func (p *Place) String() string {
	switch {
	case p.SQS != nil:
		return "SQS queue " + path.Base(p.SQS.Queue)
	case p.Kafka != nil:
		return "Kafka topic " + p.Kafka.Topic
	}
	return p.File
}

func (p *Place) same(o *Place) bool {
	switch {
	case o == nil:
		return false
	case p.SQS != nil:
		return o.SQS != nil && p.SQS.Queue == o.SQS.Queue
	case p.Kafka != nil:
		return o.Kafka != nil && p.Kafka.Topic == o.Kafka.Topic && strings.Join(p.Kafka.Brokers, ",") == strings.Join(o.Kafka.Brokers, ",")
	}
	return p.File != "" && filepath.Clean(p.File) == filepath.Clean(o.File)
}

func (c *checker) checkPlace(p *Place, at string) {
	c.require(count(p.SQS != nil, p.Kafka != nil, p.File != "") == 1, at, "give one of sqs, kafka and file")
	p.File = c.locate(p.File)
	if p.SQS != nil {
		c.require(isWebURL(p.SQS.Queue), join(join(at, "sqs"), "queue"), "give the queue's URL, such as https://sqs.eu-west-1.amazonaws.com/123456789012/events")
	}
	if p.Kafka != nil {
		c.checkKafka(p.Kafka, join(at, "kafka"))
	}
}
