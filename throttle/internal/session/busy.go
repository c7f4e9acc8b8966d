package session

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
)

// ErrBusy marks the failure of a store that is up. No fallback stands in for it.
var ErrBusy = errors.New("too busy")

// refusal is the last refusal that a store has noted in one call.
type refusal struct{ cause atomic.Pointer[error] }

type refusalKey struct{}

// NoteBusy is for a store whose server has refused a call, and which will try again. If ctx ends
// first, the store counts as busy and not as down.
func NoteBusy(ctx context.Context, cause error) {
	r, ok := ctx.Value(refusalKey{}).(*refusal)
	if ok {
		r.cause.Store(&cause)
	}
}

// explain returns the error of a call that ran out of time.
func (r *refusal) explain(timedOut error) error {
	cause := r.cause.Load()
	if cause == nil {
		return timedOut
	}
	return fmt.Errorf("%w: %w", ErrBusy, *cause)
}

func isDown(err error) bool { return err != nil && !errors.Is(err, ErrBusy) }
