package kafkaqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const (
	callTimeout = 10 * time.Second
	// electionLasts is how long a partition may be without a leader before that is a failure. A dead broker's session is 9 s.
	electionLasts = 20 * time.Second
	// creationLasts is how long a new topic may be unknown to some brokers.
	creationLasts = 2 * time.Second
	// layoutLasts is how long what is known of a topic's partitions is used while nothing fails.
	layoutLasts = 5 * time.Second

	noLeader = -1
)

// cluster is the connections to the brokers, and what they have said of the topic.
type cluster struct {
	Config
	client *kgo.Client

	topicID     [16]byte              // of the topic that a Source opened, or zero
	coordinator atomic.Pointer[int32] // the broker that answered the last heartbeat, or nil

	mu       sync.Mutex
	known    layout
	loadedAt time.Time
}

// layout is a topic's partitions.
type layout struct {
	id      [16]byte // zero before Kafka 2.8
	leaders []int32  // by partition
	allowed int32    // a bit for each ACL operation, or not positive if the broker does not say
}

// naming is how fetches and commits name the topic.
type naming int

const (
	byName naming = iota
	byID          // where the broker can; it needs topicID
)

func connect(config Config, topics naming) (*cluster, error) {
	if len(config.Brokers) == 0 {
		return nil, errors.New("no broker is named")
	}
	versions := kversion.V2_8_0() // later requests name topics by id
	if topics == byID {
		versions.SetMaxKeyVersion(int16(kmsg.Fetch), fetchByID)
		versions.SetMaxKeyVersion(int16(kmsg.OffsetCommit), commitByID)
	}
	// Later versions of these add nothing that is used, and librdkafka's mock cluster garbles its replies to them.
	versions.SetMaxKeyVersion(int16(kmsg.ApiVersions), 2)
	versions.SetMaxKeyVersion(int16(kmsg.ListOffsets), 3)
	options := []kgo.Opt{
		kgo.SeedBrokers(config.Brokers...), kgo.ClientID("paceline"), kgo.DialTLSConfig(config.TLS), kgo.DialTimeout(callTimeout / 2), kgo.DisableClientMetrics(),
		kgo.MaxVersions(versions),
		kgo.RequestRetries(len(config.Brokers) + 2), kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries, 20)) * 50 * time.Millisecond }),
		kgo.MetadataMinAge(250 * time.Millisecond),
	}
	if config.SASL != nil {
		options = append(options, kgo.SASL(clientMechanism{config.SASL}))
	}
	client, err := kgo.NewClient(append(options, producerOptions(config.Topic)...)...)
	return &cluster{Config: config, client: client}, err
}

func newBackoff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 2 * time.Second}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// patiently calls try until it succeeds or fails for a reason that will not pass, or an election would have ended.
func patiently[T any](ctx context.Context, try func() (T, error)) (T, error) {
	began, retries := time.Now(), newBackoff()
	for {
		result, err := try()
		patience := electionLasts
		if isAny(err, kerr.UnknownTopicOrPartition) {
			patience = creationLasts
		}
		if !passes(err) || time.Since(began) > patience || ctx.Err() != nil {
			return result, err
		}
		sleep(ctx, retries.NextBackOff())
	}
}

// layout returns the topic's partitions as they were at most so long ago.
func (c *cluster) layout(ctx context.Context, maxAge time.Duration) (layout, error) {
	c.mu.Lock()
	known, age := c.known, time.Since(c.loadedAt)
	c.mu.Unlock()
	if age < maxAge {
		return known, nil
	}
	known, err := c.layoutOf(ctx, c.Topic)
	if err == nil {
		c.mu.Lock()
		c.known, c.loadedAt = known, time.Now()
		c.mu.Unlock()
	}
	return known, err
}

// forgetLayout makes the next call ask the brokers.
func (c *cluster) forgetLayout() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loadedAt = time.Time{}
}

// awaitTopic is layout for a topic that may have just been made.
func (c *cluster) awaitTopic(ctx context.Context) (layout, error) {
	return patiently(ctx, func() (layout, error) { return c.layout(ctx, layoutLasts) })
}

func (c *cluster) layoutOf(ctx context.Context, topic string) (layout, error) {
	l, err := c.layoutFrom(ctx, c.client, topic)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no Kafka broker answered: check the address, and whether its port needs tls: %w", err)
	}
	return l, err
}

func (c *cluster) layoutFrom(ctx context.Context, broker kmsg.Requestor, topic string) (layout, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.IncludeTopicAuthorizedOperations = []kmsg.MetadataRequestTopic{{Topic: &topic}}, true
	reply, err := request.RequestWith(ctx, broker)
	if err != nil {
		return layout{}, err
	}
	if len(reply.Topics) != 1 {
		return layout{}, kerr.UnknownTopicOrPartition
	}
	t := &reply.Topics[0]
	l := layout{id: t.TopicID, leaders: make([]int32, len(t.Partitions)), allowed: t.AuthorizedOperations}
	if err := c.sameTopic(l); err != nil && topic == c.Topic {
		return layout{}, err
	}
	for _, p := range t.Partitions {
		if p.Partition < 0 || int(p.Partition) >= len(l.leaders) {
			return layout{}, kerr.LeaderNotAvailable
		}
		l.leaders[p.Partition] = p.Leader
	}
	return l, kerr.ErrorForCode(t.ErrorCode)
}

func (l layout) partitions() []int32 {
	ids := make([]int32, len(l.leaders))
	for i := range ids {
		ids[i] = int32(i)
	}
	return ids
}

func (l layout) leaderOf(id int32) int32 {
	if int(id) >= len(l.leaders) {
		return noLeader
	}
	return l.leaders[id]
}

// retention returns the topic's retention.ms, or 0 if there is none or the broker will not say.
func (c *cluster) retention(ctx context.Context) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, callTimeout/2)
	defer cancel()
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: c.Topic, ConfigNames: []string{"retention.ms"}}}
	reply, err := request.RequestWith(ctx, c.client)
	if err != nil || len(reply.Resources) == 0 || len(reply.Resources[0].Configs) == 0 {
		return 0
	}
	retention, _ := time.ParseDuration(*cmp.Or(reply.Resources[0].Configs[0].Value, new("")) + "ms")
	return max(0, retention)
}
