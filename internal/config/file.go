// Package config reads the worker's YAML file, and turns it into the settings of the library.
//
// The comments on the fields below are the descriptions in schema.json.
package config

import "github.com/paceline-go/paceline/upstream"

// File is a whole configuration.
type File struct {
	// Where the quota is shared: memory, or a redis, rediss, redis+cluster, redis+sentinel, postgres, mysql or dynamodb URL.
	Store string `yaml:"store"`
	// The address of the status page, the metrics and the health checks. Off when absent.
	Admin     string               `yaml:"admin"`
	Upstreams map[string]*Upstream `yaml:"upstreams"`
	Pipelines map[string]*Pipeline `yaml:"pipelines"`

	path       string
	lines      map[string]int // by the path of a key
	secrets    []string
	urlSecrets []upstream.URLSecret
}

// Upstream is a rate-capped API. Workers that give it one name on one store share its quota.
type Upstream struct {
	Account `yaml:",inline"`
	TLS     *TLS `yaml:"tls"`
	// The most that one call may take. Default: 10s.
	Timeout Duration `yaml:"timeout"`
	// Limits are taken together or not at all.
	Limits []Limit `yaml:"limits"`
	// By name, limits that replace the per-tenant ones for the tenants on that plan.
	Plans   map[string][]Limit `yaml:"plans"`
	Tenants map[string]*Tenant `yaml:"tenants"`
	// Find the real cap, below the rate stated.
	Adaptive bool `yaml:"adaptive"`
	// The share by which a rate's period is stretched for uneven travel times. Default: 1.5%.
	Margin Share `yaml:"margin"`
	// A new version starts the bucket anew.
	Version string `yaml:"version"`
	// closed (the default), open, or this worker's share of each limit, such as 25%.
	WhenStoreDown string `yaml:"when_store_down"`
	// The longest wait that the API may ask for. Default: 25h.
	MaxPause Duration `yaml:"max_pause"`
	// The most that is read of a reply. Default: 1MiB.
	MaxReply Size `yaml:"max_reply"`
	// The header that carries the token. Default: Idempotency-Key.
	IdempotencyHeader string `yaml:"idempotency_header"`
	// A vendor whose replies need more than the default reading.
	Preset string `yaml:"preset"`
	// The account's time zone, such as Europe/Paris.
	Zone string `yaml:"zone"`
	// Rules are tried in order on each reply, before the preset and the defaults.
	Rules []Rule `yaml:"rules"`
	// What a good reply looks like. A 2xx that does not match is not done.
	Success *Match `yaml:"success"`

	Built BuiltUpstream `yaml:"-"`
}

// Account is where requests go and how they are authorized.
type Account struct {
	URL string `yaml:"url"`
	// Take secrets from the environment, as ${NAME}.
	Headers map[string]string `yaml:"headers"`
	// Headers whose values are in files that may rotate.
	HeaderFiles map[string]HeaderFile `yaml:"header_files"`
	OAuth2      *OAuth2               `yaml:"oauth2"`
}

// HeaderFile is a header's value: the prefix, and the text of the file.
type HeaderFile struct {
	File   string `yaml:"file"`
	Prefix string `yaml:"prefix"`
}

// OAuth2 gets bearer tokens with client credentials, or with a refresh token.
type OAuth2 struct {
	TokenURL     string `yaml:"token_url"`
	ClientID     string `yaml:"client_id"`
	ClientSecret string `yaml:"client_secret"`
	Scopes       List   `yaml:"scopes"`
	// A file that holds a refresh token. It is rewritten when the vendor rotates that.
	RefreshTokenFile string `yaml:"refresh_token_file"`
	// Further parameters, such as audience, or a refresh_token that never changes.
	Params map[string]string `yaml:"params"`
}

// TLS names PEM files: a private CA, and a client certificate with its key.
type TLS struct {
	CA   string `yaml:"ca"`
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
}

// Tenant is one tenant's own account, plan or limits.
type Tenant struct {
	Account `yaml:",inline"`
	Plan    string  `yaml:"plan"`
	Limits  []Limit `yaml:"limits"`
}

// Limit has one of rate, daily, monthly and concurrency.
type Limit struct {
	// Such as 100/s, 17/30s or 6,000 per minute. Evenly spaced, unless burst or window is given.
	Rate string `yaml:"rate"`
	// Makes the rate a token bucket of this capacity.
	Burst *Count `yaml:"burst"`
	// How a token bucket refills: smooth (the default) or stepped.
	Refill string `yaml:"refill"`
	// Makes the rate a leaky bucket in which at most this many wait.
	Queue *Count `yaml:"queue"`
	// Makes the rate a fixed or a sliding window.
	Window string `yaml:"window"`
	// A quota for each calendar day.
	Daily *Count `yaml:"daily"`
	// A quota for each calendar month.
	Monthly *Count `yaml:"monthly"`
	// The time zone of a calendar quota. Default: the upstream's.
	Zone string `yaml:"zone"`
	// The most calls in flight, in the whole fleet.
	Concurrency *Count `yaml:"concurrency"`
	// How long the slots of a dead worker stay taken. Default: 10s.
	Lease Duration `yaml:"lease"`
	// tenant, route, pipeline or a field such as body.channel; or tenant and one of the others.
	Per List `yaml:"per"`
	// What an event costs, such as body.words or len(body.prompt)/4 + 200.
	Cost string `yaml:"cost"`
	// The reply's field with the true cost, such as reply.usage.total_tokens.
	Settle string `yaml:"settle"`
	// The vendor's name for the cost in its headers, such as tokens.
	Unit string `yaml:"unit"`
}

// Match is conditions that a reply must all meet. In a value, * stands for any text.
type Match struct {
	// Such as 409, or [500, 502], or 5xx.
	Status List              `yaml:"status"`
	Header map[string]string `yaml:"header"`
	// By the path of a field, such as error.code.
	Body map[string]string `yaml:"body"`
	// The whole body, whatever its type, such as "*try again*".
	Text string `yaml:"text"`
}

// Rule gives a verdict to the replies that meet all of its conditions.
type Rule struct {
	Match `yaml:",inline"`
	// done, retry, later, outage, throttled, permanent or stop.
	Verdict string `yaml:"verdict"`
	// A time to wait where the reply states none, or the field that states it, such as reply.parameters.retry_after.
	Wait string `yaml:"wait"`
	// Who waits after a throttle: all, tenant, or the per of a limit.
	Pause string `yaml:"pause"`
}

// Pipeline moves events from one source to one upstream. Its name is part of every token.
type Pipeline struct {
	From *Place `yaml:"from"`
	// The name of an upstream.
	To      string  `yaml:"to"`
	Request Request `yaml:"request"`
	Batch   *Batch  `yaml:"batch"`
	// The field that says whose event this is, such as body.account.
	Tenant string `yaml:"tenant"`
	// Events of one tenant that share this field are sent in order, one at a time.
	OrderBy string `yaml:"order_by"`
	// Of the waiting events of one order key, send only the newest. It needs order_by, Kafka or a FIFO queue.
	LatestOnly bool `yaml:"latest_only"`
	// Among the pipelines of one upstream in one worker, a higher priority goes first.
	Priority   int    `yaml:"priority"`
	DeadLetter *Place `yaml:"dead_letter"`
	// Where to keep what the API answered.
	Results *Place `yaml:"results"`
	// How many failures of its own make an event a dead letter. Default: 8.
	MaxAttempts *Count `yaml:"max_attempts"`
	// How long an event may fail, while the API is not down, before it becomes a dead letter. Default: 15m.
	RetryFor Duration `yaml:"retry_for"`
	// The first wait between tries. Default: 500ms.
	MinBackoff Duration `yaml:"min_backoff"`
	// The longest wait between tries, and between probes. Default: 1m between tries, and 4s between probes.
	MaxBackoff Duration `yaml:"max_backoff"`
	// An event that is older than this becomes a dead letter.
	MaxAge Duration `yaml:"max_age"`
	// The most calls in flight in this worker. Default: 1000.
	Concurrency *Count `yaml:"concurrency"`
	// The most events held in memory. Default: 10000.
	ReadAhead *Count `yaml:"read_ahead"`
	// The most bytes of events held in memory. Default: 64MiB.
	ReadAheadBytes Size `yaml:"read_ahead_bytes"`
	// How long the store remembers finished tokens, for an API that ignores idempotency keys.
	RememberFinished Duration `yaml:"remember_finished"`
	// What becomes of a call that got no answer: retry (the default) or dead_letter.
	OnUnknown string `yaml:"on_unknown"`
	// How many refusals in a row halt the work. Default: 100. -1: never.
	HaltAfter int `yaml:"halt_after"`
	// How long a finite run goes on failing before it exits. Default: 1m.
	GiveUp Duration `yaml:"give_up"`

	Built BuiltPipeline `yaml:"-"`
}

// Request says how an event becomes a request. Its texts may hold fields, such as {{body.id}}.
type Request struct {
	// Default: POST.
	Method string `yaml:"method"`
	// Added to the upstream's url.
	Path    string            `yaml:"path"`
	Headers map[string]string `yaml:"headers"`
	// A JSON body, as text or as YAML. Default: the event as it is.
	Body JSON `yaml:"body"`
	// A form body.
	Form map[string]string `yaml:"form"`
}

// Batch sends several events of one tenant in one call.
type Batch struct {
	Size Count `yaml:"size"`
	// How long an event waits for its batch to fill. Default: 100ms.
	Wait Duration `yaml:"wait"`
	// What wraps the list of events, such as {inputs: "{{items}}"}. Default: the bare list.
	Body JSON `yaml:"body"`
	// The reply's list with an item for each event, such as reply.results.
	Results string `yaml:"results"`
	// An item's field with its HTTP status.
	Status string `yaml:"status"`
	// An item's field that only a failed one has.
	Error string `yaml:"error"`
	// The event's field that pairs it with an item, such as body.id. Default: its position.
	EventID string `yaml:"event_id"`
	// The item's field with the same value, or with a list of such values.
	ResultID string `yaml:"result_id"`
	// Instead of the ids, the item's field with its event's position in the batch, from 0.
	ResultIndex string `yaml:"result_index"`
	// The list leaves out the events that succeeded.
	OnlyFailures bool `yaml:"only_failures"`
}

// Place has one of sqs, kafka and file.
type Place struct {
	SQS   *SQS   `yaml:"sqs"`
	Kafka *Kafka `yaml:"kafka"`
	// A file of JSON Lines, or - for standard input.
	File string `yaml:"file"`
}

// SQS is a queue.
type SQS struct {
	// The queue's URL.
	Queue string `yaml:"queue"`
	// Send an SNS notification whole, and not the message inside it.
	KeepSNSEnvelope bool `yaml:"keep_sns_envelope"`
}

// Kafka is a topic.
type Kafka struct {
	Brokers List   `yaml:"brokers"`
	Topic   string `yaml:"topic"`
	// The consumer group. For dead letters, the group of worker dlq redrive.
	Group string `yaml:"group"`
	// true, or the files of a private CA and a client certificate.
	TLS  *TLS  `yaml:"tls"`
	SASL *SASL `yaml:"sasl"`

	Built BuiltKafka `yaml:"-"`
}

// SASL is a Kafka login.
type SASL struct {
	// plain, scram-sha-256, scram-sha-512, oauthbearer or aws-msk-iam.
	Mechanism string `yaml:"mechanism"`
	Username  string `yaml:"username"`
	Password  string `yaml:"password"`
	// For oauthbearer: the client credentials.
	OAuth2 *OAuth2 `yaml:"oauth2"`
	// For oauthbearer: what the broker wants beside the token, such as Confluent Cloud's logicalCluster and identityPoolId.
	Extensions map[string]string `yaml:"extensions"`
}
