package dynamostore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/cenkalti/backoff/v5"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/internal/session"
)

var errUnprocessed = errors.New("some keys were left unprocessed")

// retryRefusals calls try again, with a backoff, while DynamoDB is up but refuses it. A refused write has changed nothing.
func retryRefusals(ctx context.Context, retries int, try func() error) error {
	waits := &backoff.ExponentialBackOff{InitialInterval: 2 * time.Millisecond, RandomizationFactor: 1, Multiplier: 1.5, MaxInterval: 50 * time.Millisecond}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := try()
		if !refused(err) {
			return struct{}{}, backoff.Permanent(err)
		}
		if throttled(err) { // capacity comes back more slowly than another writer finishes
			waits.Multiplier, waits.MaxInterval = 3, 200*time.Millisecond
		}
		session.NoteBusy(ctx, err)
		return struct{}{}, err
	}, backoff.WithBackOff(waits), backoff.WithMaxTries(uint(retries)+1))
	if refused(err) {
		return fmt.Errorf("%w: %w", throttle.ErrStoreBusy, err)
	}
	return err
}

// refused reports whether a call is worth another try. One that is ErrStoreBusy has had its tries.
func refused(err error) bool {
	return (conflict(err) || throttled(err)) && !errors.Is(err, throttle.ErrStoreBusy)
}

// conflict reports whether a write was refused, whole, because of another.
func conflict(err error) bool {
	_, changed := errors.AsType[*types.ConditionalCheckFailedException](err)
	_, busy := errors.AsType[*types.TransactionConflictException](err)
	return changed || busy || cancelledFor(err, "ConditionalCheckFailed", "TransactionConflict")
}

// throttled reports whether a call was refused for lack of capacity.
func throttled(err error) bool {
	return retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool() ||
		errors.Is(err, errUnprocessed) || cancelledFor(err, "ProvisionedThroughputExceeded", "ThrottlingError")
}

func cancelledFor(err error, codes ...string) bool {
	cancelled, ok := errors.AsType[*types.TransactionCanceledException](err)
	return ok && slices.ContainsFunc(cancelled.CancellationReasons, func(r types.CancellationReason) bool {
		return slices.Contains(codes, aws.ToString(r.Code))
	})
}

// showThrottling keeps the SDK from waiting out a throttled read unseen, which would look like a store that hangs.
type showThrottling struct{ aws.Retryer }

func (r showThrottling) IsErrorRetryable(err error) bool {
	return !throttled(err) && r.Retryer.IsErrorRetryable(err)
}
