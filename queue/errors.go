package queue

import (
	"errors"
	"fmt"
	"slices"
)

var (
	// ErrFatal is matched by a failure that trying again cannot mend.
	ErrFatal = errors.New("queue: cannot go on")
	// ErrTooLarge is matched by the failure of a message that is past a size limit.
	ErrTooLarge = errors.New("message too large")
	// ErrDenied is matched by a failure for want of a permission.
	ErrDenied = errors.New("permission denied")
)

// Fatal marks err so that it matches ErrFatal. Its text stays as it is.
func Fatal(err error) error { return fatal{err} }

type fatal struct{ error }

func (f fatal) Unwrap() []error { return []error{f.error, ErrFatal} }

// Errors is the outcome of a call on many messages that failed in part: one
// entry for each message, in order, nil where it succeeded.
type Errors []error

// Err returns e, or nil if no entry failed.
func (e Errors) Err() error {
	if len(e.Unwrap()) == 0 {
		return nil
	}
	return e
}

// Error counts the failures and names the first.
func (e Errors) Error() string {
	failed := e.Unwrap()
	if len(failed) == 0 {
		return "no message failed"
	}
	return fmt.Sprintf("%d of %d messages failed: %v", len(failed), len(e), failed[0])
}

// Unwrap returns the failures.
func (e Errors) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(e), func(err error) bool { return err == nil })
}

// Each returns the outcome for each of n messages after a call that returned err.
// Unless err is Errors of that length, they all share it.
func Each(err error, n int) Errors {
	if each, ok := errors.AsType[Errors](err); ok && len(each) == n {
		return each
	}
	return slices.Repeat(Errors{err}, n)
}
