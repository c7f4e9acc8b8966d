// Package dynamostore keeps a throttle.Bucket's state in DynamoDB, through the caller's own client.
//
// A batch is a consistent read and a write on the condition that nothing has changed since. DynamoDB
// has no clock, so the workers' clocks are used, and their differences eat into the bucket's margin.
package dynamostore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/internal/awsclient"
	"github.com/paceline-go/paceline/throttle"
)

// The attributes of an item.
const (
	keyAttribute      = "bucket_key"
	stateAttribute    = "state"
	revisionAttribute = "revision"
	expiresAttribute  = "expires_at"
)

// Config describes a Store. Client is required.
type Config struct {
	Client *dynamodb.Client
	// Table has the string "bucket_key" as its partition key, and TTL on "expires_at". Default: "paceline_buckets".
	Table string
	// Prefix starts every key.
	Prefix string
	// IdleLifetime is how long an item stays, at least, after its state has stopped mattering. Default: a minute.
	IdleLifetime time.Duration
	// Retries is how often a batch is tried again after another process wrote first or the table
	// was throttled. Default: 50. Negative: never.
	Retries int
	// Clock replaces the real clock, for tests.
	Clock clockwork.Clock
}

// Store is a throttle.Store on one table. It is safe for concurrent use.
type Store struct{ config Config }

type item = map[string]types.AttributeValue

// New returns a Store. It does not connect.
func New(config Config) *Store {
	config.Table = cmp.Or(config.Table, "paceline_buckets")
	config.IdleLifetime = cmp.Or(config.IdleLifetime, time.Minute)
	config.Retries = max(0, cmp.Or(config.Retries, 50))
	if config.Clock == nil {
		config.Clock = clockwork.NewRealClock()
	}
	if config.Client != nil {
		config.Client = dynamodb.New(config.Client.Options(), func(o *dynamodb.Options) { o.HTTPClient = awsclient.KeepReplies(o.HTTPClient) })
	}
	return &Store{config}
}

// Update implements throttle.Store.
func (s *Store) Update(ctx context.Context, batch throttle.Batch) error {
	err := retryRefusals(ctx, s.config.Retries, func() error { return s.update(ctx, batch) })
	if err != nil {
		return fmt.Errorf("dynamostore: table %s: %w", s.config.Table, err)
	}
	return nil
}

func (s *Store) update(ctx context.Context, batch throttle.Batch) error {
	keys := batch.Keys()
	items, err := s.load(ctx, keys)
	if err != nil {
		return err
	}
	states := make([][]byte, len(keys))
	for i, key := range keys {
		if state, ok := items[s.config.Prefix+key][stateAttribute].(*types.AttributeValueMemberB); ok {
			states[i] = state.Value
		}
	}
	writes, err := batch.Apply(s.config.Clock.Now(), states)
	if err != nil || len(writes) == 0 {
		return err
	}
	puts := make([]types.TransactWriteItem, len(writes))
	for i, w := range writes {
		key := s.config.Prefix + keys[w.Index]
		puts[i].Put = s.put(key, w, items[key][revisionAttribute])
	}
	// If the SDK sent a write again after a lost reply, it would fail against its own result and be applied twice.
	once := func(o *dynamodb.Options) { o.Retryer = aws.NopRetryer{} }
	if p := puts[0].Put; len(puts) == 1 {
		_, err = s.config.Client.PutItem(ctx, &dynamodb.PutItemInput{
			TableName: p.TableName, Item: p.Item, ConditionExpression: p.ConditionExpression, ExpressionAttributeValues: p.ExpressionAttributeValues,
		}, once)
	} else {
		_, err = s.config.Client.TransactWriteItems(ctx, &dynamodb.TransactWriteItemsInput{TransactItems: puts}, once)
	}
	if reply, ok := errors.AsType[*awshttp.ResponseError](err); ok && reply.HTTPStatusCode() == http.StatusOK {
		return nil // it was written, and only the rest of the reply was lost
	}
	return err
}

func (s *Store) load(ctx context.Context, keys []string) (map[string]item, error) {
	items, left := map[string]item{}, make([]item, len(keys))
	for i, key := range keys {
		left[i] = s.itemKey(key)
	}
	// Each partial reply has at least one key. What was read is kept, so that a large batch gets through a small table.
	err := retryRefusals(ctx, s.config.Retries+len(keys)-1, func() error {
		out, err := s.read(ctx, left)
		if err != nil {
			return err
		}
		for _, found := range out.Responses[s.config.Table] {
			if key, ok := found[keyAttribute].(*types.AttributeValueMemberS); ok {
				items[key.Value] = found
			}
		}
		left = out.UnprocessedKeys[s.config.Table].Keys
		if len(left) > 0 {
			return errUnprocessed
		}
		return nil
	})
	return items, err
}

func (s *Store) read(ctx context.Context, keys []item) (*dynamodb.BatchGetItemOutput, error) {
	return s.config.Client.BatchGetItem(ctx, &dynamodb.BatchGetItemInput{
		RequestItems: map[string]types.KeysAndAttributes{s.config.Table: {Keys: keys, ConsistentRead: aws.Bool(true)}},
	}, func(o *dynamodb.Options) { o.Retryer = showThrottling{o.Retryer} })
}

func (s *Store) itemKey(key string) item {
	return item{keyAttribute: &types.AttributeValueMemberS{Value: s.config.Prefix + key}}
}

func (s *Store) put(key string, w throttle.Write, revision types.AttributeValue) *types.Put {
	p := &types.Put{TableName: &s.config.Table, ConditionExpression: aws.String("attribute_not_exists(" + keyAttribute + ")"), Item: item{
		keyAttribute:      &types.AttributeValueMemberS{Value: key},
		stateAttribute:    &types.AttributeValueMemberB{Value: w.State},
		revisionAttribute: &types.AttributeValueMemberS{Value: rand.Text()},
		expiresAttribute:  &types.AttributeValueMemberN{Value: strconv.FormatInt(w.Expires.Add(s.config.IdleLifetime).Unix()+1, 10)},
	}}
	if revision != nil {
		p.ConditionExpression, p.ExpressionAttributeValues = aws.String(revisionAttribute+" = :read"), item{":read": revision}
	}
	return p
}
