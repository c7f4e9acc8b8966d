package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/tokens"
	"github.com/paceline-go/paceline/verdict"
)

// work waits for a job's token and makes its call. It runs outside the lock, and
// the job's events are its own until it hands them back through do.
func (r *run) work(waits context.Context, j *job, timeout time.Duration, request throttle.Request) {
	if repeated, err := r.findRepeats(waits, j); repeated || err != nil {
		r.do(func() { r.notStarted(j, err) })
		return
	}
	grant, err := r.Bucket.Acquire(waits, timeout, request)
	if err != nil {
		r.do(func() { r.notStarted(j, err) })
		return
	}
	ctx, cancel := context.WithTimeout(r.base, r.Timeout)
	defer cancel()
	var began time.Time
	r.do(func() {
		if r.begin(j, cancel) {
			began = r.now
		}
	})
	if began.IsZero() {
		_ = grant.Return(ctx) // if it stays spent, the cap still holds
		grant.Release()
		return
	}
	// Deferred, so that a handler which ends its goroutine fails like one that panics.
	err = RetryAfter(errors.New("the handler ended its goroutine"), 0)
	defer func() {
		report(grant, err)
		r.do(func() { r.judge(j, err, r.now.Sub(began)) })
	}()
	err = r.guard(func() error { return r.handle(throttle.NewContext(ctx, grant), j) })
}

// findRepeats marks the job's events whose tokens are on record as finished.
func (r *run) findRepeats(ctx context.Context, j *job) (found bool, err error) {
	if r.Finished == nil || !slices.ContainsFunc(j.events, func(e *event) bool { return !e.checked }) {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	has, err := r.Finished.Has(ctx, tokensOf(j.events))
	if err != nil {
		return false, err
	}
	for i, e := range j.events {
		e.checked, e.repeated = true, has[i]
	}
	return slices.Contains(has, true), nil
}

func (r *run) handle(ctx context.Context, j *job) error {
	for _, e := range j.events {
		e.message.Result = nil
	}
	if r.Handler != nil {
		m := j.events[0].message
		return r.Handler(tokens.NewContext(ctx, m.Token), m)
	}
	key := tokens.Derive(append([]string{"batch"}, tokensOf(j.events)...)...)
	err := r.BatchHandler(tokens.NewContext(ctx, key), messagesOf(j.events))
	each, itemized := errors.AsType[queue.Errors](err)
	switch {
	case !itemized:
		return err
	case len(each) != len(j.events):
		return RetryAfter(fmt.Errorf("the handler gave %d outcomes for %d events", len(each), len(j.events)), 0)
	}
	return each.Err()
}

// guard turns a panic in the user's code into a failure of the event in hand.
func (r *run) guard(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = RetryAfter(fmt.Errorf("panic: %v", cause), 0)
			r.Logger.Error("a handler panicked", zap.Error(err), zap.Stack("stack"))
		}
	}()
	return call()
}

// report tells the bucket how the API answered, unless the handler's transport already has.
func report(grant *throttle.Grant, err error) {
	defer grant.Release()
	if neverSent(err) {
		return
	}
	switch v := verdict.Of(err); v.Kind {
	case verdict.Throttled:
		grant.Throttled(throttle.Refusal{Wait: v.Wait})
	case verdict.Done, verdict.Later, verdict.Permanent:
		grant.Accepted()
	}
}

// neverSent reports whether a handler failed because the bucket refused it a further token.
func neverSent(err error) bool {
	return err != nil && (errors.Is(err, throttle.ErrTimeout) || errors.Is(err, throttle.ErrStoreDown))
}

func tokensOf(events []*event) []string {
	all := make([]string, len(events))
	for i, e := range events {
		all[i] = e.message.Token
	}
	return all
}

func messagesOf(events []*event) []*queue.Message {
	all := make([]*queue.Message, len(events))
	for i, e := range events {
		all[i] = e.message
	}
	return all
}
