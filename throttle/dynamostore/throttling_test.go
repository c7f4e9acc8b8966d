package dynamostore_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/dynamostore"
)

const unprocessed = `{"UnprocessedKeys":{"paceline_buckets":{"Keys":[{"bucket_key":{"S":"b"}}]}}}`

func exception(name string) string {
	return fmt.Sprintf(`{"__type":"com.amazonaws.dynamodb.v20120810#%s"}`, name)
}

func cancellation(code string) string {
	return fmt.Sprintf(`{"__type":"com.amazonaws.dynamodb.v20120810#TransactionCanceledException","CancellationReasons":[{"Code":"None"},{"Code":%q}]}`, code)
}

// refusals are DynamoDB's documented ways to say "not now". No local server gives them on demand.
var refusals = map[string]struct{ call, body string }{
	"provisioned write":       {"PutItem", exception("ProvisionedThroughputExceededException")},
	"on-demand write":         {"PutItem", exception("ThrottlingException")},
	"account limit":           {"PutItem", exception("RequestLimitExceeded")},
	"contended write":         {"PutItem", exception("ConditionalCheckFailedException")},
	"provisioned transaction": {"TransactWriteItems", cancellation("ProvisionedThroughputExceeded")},
	"on-demand transaction":   {"TransactWriteItems", cancellation("ThrottlingError")},
	"read":                    {"BatchGetItem", exception("ProvisionedThroughputExceededException")},
	"partial read":            {"BatchGetItem", unprocessed},
}

// scripted returns a store on a table that is always empty. answer gives the body of a reply, or "" for success.
func scripted(answer func(call string) (string, error)) *dynamostore.Store {
	return dynamostore.New(dynamostore.Config{Client: dynamodb.New(dynamodb.Options{
		BaseEndpoint: aws.String("http://127.0.0.1:1"), Region: "us-east-1", Credentials: aws.AnonymousCredentials{},
		HTTPClient: doer(func(r *http.Request) (*http.Response, error) {
			select {
			case <-time.After(3 * time.Millisecond):
			case <-r.Context().Done():
				return nil, r.Context().Err()
			}
			_, call, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
			body, err := answer(call)
			if err != nil {
				return nil, err
			}
			status := http.StatusOK
			if strings.Contains(body, "__type") {
				status = http.StatusBadRequest
			}
			return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}, nil
		}),
	})})
}

// taker returns Take on a bucket whose writes use the given call.
func taker(t *testing.T, store throttle.Store, call string, whenDown throttle.Fallback) func() (throttle.Decision, error) {
	limits := []throttle.Limit{throttle.SlidingWindow(5, time.Hour)}
	if call == "TransactWriteItems" {
		limits = append(limits, throttle.SlidingWindow(5, time.Hour).PerTenant())
	}
	bucket, err := throttle.NewBucket(throttle.Config{Name: "b", Store: store, Limits: limits, WhenDown: whenDown})
	if err != nil {
		t.Fatal(err)
	}
	return func() (throttle.Decision, error) { return bucket.Take(t.Context(), throttle.Request{Tenant: "a"}) }
}

func TestBriefThrottlingIsWaitedOut(t *testing.T) {
	for name, refusal := range refusals {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var refused atomic.Int64
				ends := time.Now().Add(300 * time.Millisecond)
				store := scripted(func(call string) (string, error) {
					if call != refusal.call || time.Now().After(ends) {
						return "", nil
					}
					refused.Add(1)
					return refusal.body, nil
				})
				decision, err := taker(t, store, refusal.call, throttle.Fallback{})()
				if !decision.Granted || err != nil || refused.Load() == 0 || refused.Load() > 30 {
					t.Errorf("granted %v after %d refusals: %v", decision.Granted, refused.Load(), err)
				}
			})
		})
	}
}

func TestLastingThrottlingDoesNotOpenTheCap(t *testing.T) {
	for name, refusal := range refusals {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var down atomic.Bool
				take := taker(t, scripted(func(call string) (string, error) {
					switch {
					case down.Load():
						return "", errors.New("connection refused")
					case call == refusal.call:
						return refusal.body, nil
					}
					return "", nil
				}), refusal.call, throttle.FailOpen())
				expectBusy := func() {
					t.Helper()
					for range 10 {
						decision, err := take()
						if decision.Granted || !errors.Is(err, throttle.ErrStoreBusy) {
							t.Fatalf("while throttled, granted %v: %v", decision.Granted, err)
						}
					}
				}
				expectBusy()

				down.Store(true)
				decision, err := take()
				if !decision.Granted {
					t.Fatalf("a real outage did not fail open: %v", err)
				}

				time.Sleep(time.Second)
				down.Store(false)
				_, _ = take() // has the store checked on the side
				time.Sleep(time.Second)
				expectBusy()
			})
		})
	}
}

func TestAThrottledTableExists(t *testing.T) {
	store := scripted(func(string) (string, error) { return exception("ThrottlingException"), nil })
	err := store.CreateTable(t.Context())
	if err != nil {
		t.Error(err)
	}
}
