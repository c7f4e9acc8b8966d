package connect

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/paceline-go/paceline/internal/config"
	"github.com/paceline-go/paceline/queue/kafkaqueue"
	"github.com/paceline-go/paceline/throttle"
)

const loginTimeout = 10 * time.Second

// Kafka returns the driver's settings for a topic.
func (c *Connector) Kafka(k *config.Kafka) kafkaqueue.Config {
	topic := kafkaqueue.Config{Brokers: k.Brokers, Topic: k.Topic, Group: k.Group, TLS: k.Built.TLS, SASL: k.Built.Password}
	switch {
	case k.Built.OAuth2 != nil:
		topic.SASL = kafkaqueue.OAuthBearer(bearerTokens(k.Built.OAuth2), k.SASL.Extensions)
	case k.Built.MSKIAM:
		topic.SASL = kafkaqueue.MSKIAM(func(ctx context.Context) (kafkaqueue.AWSKeys, error) { return c.awsKeys(ctx, regionOf(k.Brokers[0])) })
	}
	return topic
}

// bearerTokens returns a function that gives one token to all logins, until it is about to expire.
func bearerTokens(credentials *clientcredentials.Config) func(context.Context) (string, error) {
	client := &http.Client{
		Timeout: loginTimeout,
		// A redirect could carry the secret to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	ctx := context.WithValue(context.Background(), oauth2.HTTPClient, client)
	source := oauth2.ReuseTokenSource(nil, expiring(func() (*oauth2.Token, error) { return credentials.Token(ctx) }))
	return func(context.Context) (string, error) {
		token, err := source.Token()
		if err != nil {
			return "", fmt.Errorf("getting a token: %w", withoutSecrets(err))
		}
		return token.AccessToken, nil
	}
}

// expiring is a source whose tokens last a minute if the server does not say, and not for ever.
type expiring func() (*oauth2.Token, error)

func (fetch expiring) Token() (*oauth2.Token, error) {
	token, err := fetch()
	if err == nil && token.Expiry.IsZero() {
		token.Expiry = time.Now().Add(time.Minute)
	}
	return token, err
}

// withoutSecrets leaves out a token endpoint's URL and its own words, which may repeat the secret.
func withoutSecrets(err error) error {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		standard := []string{"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type", "invalid_scope"}
		if slices.Contains(standard, refusal.ErrorCode) {
			return fmt.Errorf("token_url answered %d, %s", refusal.Response.StatusCode, refusal.ErrorCode)
		}
		if refusal.Response.StatusCode >= http.StatusMultipleChoices {
			return fmt.Errorf("token_url answered %d", refusal.Response.StatusCode)
		}
		return fmt.Errorf("token_url answered %d with no token", refusal.Response.StatusCode)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("token_url: %w", failure.Err)
	}
	return errors.New("token_url answered with no token that can be read")
}

func (c *Connector) awsKeys(ctx context.Context, region string) (kafkaqueue.AWSKeys, error) {
	settings, err := c.awsIn(region)
	if err != nil {
		return kafkaqueue.AWSKeys{}, fmt.Errorf("reading the AWS settings: %w", err)
	}
	keys, err := settings.Credentials.Retrieve(ctx)
	return kafkaqueue.AWSKeys{AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.SessionToken}, err
}

// KnownGroups returns the record of the Kafka groups that have had offsets, or nil if the store would not outlast them.
func (s *Store) KnownGroups() kafkaqueue.Memory {
	const twoYears = 2 * 365 * 24 * time.Hour
	if _, inMemory := s.Store.(*throttle.MemoryStore); inMemory {
		return nil
	}
	return throttle.NewRecord(s.Store, "kafka-groups", twoYears)
}

// inspectSinkTopic only warns of a missing topic, since a client may not learn whether the broker would make it.
func (c *Connector) inspectSinkTopic(ctx context.Context, k *config.Kafka) Finding {
	err := c.Kafka(k).CheckWrite(ctx)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return Finding{Note: "its broker was reached", Warnings: []string{
			"it does not exist: the first write makes it if the broker creates topics, and if not every write fails until you create it",
		}}
	}
	return Finding{Note: "reached", Err: err}
}

func (c *Connector) inspectTopic(ctx context.Context, k *config.Kafka, knownGroups kafkaqueue.Memory) Finding {
	topic := c.Kafka(k)
	topic.KnownGroups = knownGroups
	if err := topic.CheckRead(ctx); err != nil {
		return Finding{Err: err}
	}
	left, err := topic.Backlog(ctx)
	return Finding{Note: fmt.Sprintf("%d events are waiting", left), Err: err}
}
