package dynamostore_test

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/sqstest"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/dynamostore"
	"github.com/paceline-go/paceline/throttle/storetest"
)

type doer func(*http.Request) (*http.Response, error)

func (d doer) Do(r *http.Request) (*http.Response, error) { return d(r) }

func table(t *testing.T, server string, do doer) dynamostore.Config {
	endpoint := testserver.Need(t, server)
	config := dynamostore.Config{Table: testserver.Name(), Prefix: "app:", Client: dynamodb.New(dynamodb.Options{
		BaseEndpoint: &endpoint, Region: sqstest.Region(), Credentials: sqstest.Credentials(), HTTPClient: do,
	})}
	if err := dynamostore.New(config).CreateTable(t.Context()); err != nil && !errors.Is(err, dynamostore.ErrNoTTL) {
		t.Fatal(err)
	}
	return config
}

func TestConformance(t *testing.T) {
	var oneAtATime sync.Mutex // moto's transactions are not isolated
	config := table(t, "DYNAMODB_TRANSACTIONS", func(r *http.Request) (*http.Response, error) {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		return http.DefaultClient.Do(r)
	})
	storetest.Run(t, func(_ *testing.T, clock clockwork.Clock) throttle.Store {
		config.Clock = clock
		return dynamostore.New(config)
	})
}

func TestAWriteWhoseReplyIsLostIsNotAppliedTwice(t *testing.T) {
	var lost atomic.Bool
	config := table(t, "DYNAMODB", func(r *http.Request) (*http.Response, error) {
		reply, err := http.DefaultClient.Do(r)
		if err == nil && strings.HasSuffix(r.Header.Get("X-Amz-Target"), "PutItem") && !lost.Swap(true) {
			return nil, errors.Join(errors.New("connection reset"), reply.Body.Close())
		}
		return reply, err
	})
	bucket, _ := throttle.NewBucket(throttle.Config{Name: "b", Store: dynamostore.New(config), Limits: []throttle.Limit{throttle.SlidingWindow(5, time.Hour)}})
	_, err := bucket.Take(t.Context(), throttle.Request{})
	if left, _ := bucket.Available(t.Context(), throttle.Request{}); !errors.Is(err, throttle.ErrStoreDown) || left != 4 {
		t.Errorf("Take gave %v and left %d of 5", err, left)
	}
}
