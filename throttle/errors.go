package throttle

import (
	"errors"
	"fmt"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/session"
)

var (
	// ErrTimeout means that the wait was, or would have been, too long. The error is a *WaitError.
	ErrTimeout = errors.New("throttle: no token in time")
	// ErrStoreDown means that the store failed or did not answer. The error also wraps the cause.
	ErrStoreDown = errors.New("store is unavailable")
	// ErrStoreBusy means that the store is up but kept refusing a call, as a throttled DynamoDB table
	// does. WhenDown does not apply, so nothing is granted. Like every failure of a store, the error
	// also matches ErrStoreDown. A Store of your own may wrap it, in an error returned before ctx ends.
	ErrStoreBusy = session.ErrBusy
	// ErrTooCostly means that the request is larger than one of its limits could ever grant.
	ErrTooCostly = rules.ErrTooCostly
)

// WaitError says why a request was not granted and when to come back. It matches ErrTimeout.
type WaitError struct {
	// RetryAfter is the least that the wait would have been.
	RetryAfter time.Duration
	// AskAfter is when to ask again so as to take turns with other processes. It can be a little
	// shorter than RetryAfter, because starts are booked ahead.
	AskAfter time.Duration
	// Own is set when only the request's tenant or key blocks it, so that others may still pass.
	Own bool
	// Paused is set when the cause is a pause and not a limit.
	Paused bool
	// Limit names the cause in a few words.
	Limit string
}

func (e *WaitError) Error() string {
	return fmt.Sprintf("%v: waiting for %s, retry in %v", ErrTimeout, e.Limit, e.RetryAfter.Round(time.Millisecond))
}

// Is reports whether target is ErrTimeout.
func (e *WaitError) Is(target error) bool { return target == ErrTimeout }
