package consumer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/consumer/internal/breaker"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/tokens"
	"github.com/paceline-go/paceline/verdict"
)

var (
	errLeaseTooShort = errors.New("the rest of the call no longer fits in the message's lease")
	errHandlerExited = RetryAfter(errors.New("the handler ended its goroutine"), 0)
)

// call is one try of a job, from its wait for a token to the handler's return.
type call struct {
	config  *Config
	job     *job
	request throttle.Request
	health  breaker.Call

	state    atomic.Int32
	result   callResult
	ctx      callContext
	messages []*queue.Message
	// cutShort is set if we, and not the API, kept the handler from finishing.
	cutShort atomic.Bool
	denied   atomic.Pointer[error] // why its latest wait for a token failed, if it did
}

// A call's states. The run and the call's own goroutine may race to move it on from waiting.
const (
	waiting int32 = iota
	running
	withdrawn
)

// withdraw keeps a call from beginning, unless it has.
func (c *call) withdraw() { c.state.CompareAndSwap(waiting, withdrawn) }

// callResult is how a call ended.
type callResult struct {
	err error
	// items is set if a batch's handler answered for each event.
	items queue.Errors
	took  time.Duration // not counting waits for tokens
	// cutShort is set if it ended for a reason of ours, which says nothing of the event or the API.
	cutShort bool
}

// acquire waits for the call's token, for as long as its lease is renewed: the sweep ends ctx if not.
// It returns no grant and no error if an event is on record as finished.
func (c *call) acquire(ctx context.Context) (*throttle.Grant, error) {
	events := c.job.Events
	if c.config.Finished != nil && slices.ContainsFunc(events, func(e *event) bool { return !e.Value.checked }) {
		ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
		defer cancel()
		has, err := c.config.Finished.Has(ctx, tokensOf(events))
		if err != nil {
			return nil, err
		}
		for i, e := range events {
			e.Value.checked, e.Value.repeated = true, has[i]
		}
		if slices.Contains(has, true) {
			return nil, nil
		}
	}
	return c.config.Bucket.Acquire(ctx, math.MaxInt64, c.request)
}

// prepare starts the call's timeout, which stands still whenever the grant has to wait for another token.
func (c *call) prepare(base context.Context, grant *throttle.Grant, slack time.Duration) {
	events := c.job.Events
	token := events[0].Value.message.Token
	if c.config.BatchHandler != nil {
		token = tokens.Derive(append([]string{"batch"}, tokensOf(events)...)...)
	}
	c.ctx.start(tokens.NewContext(throttle.NewContext(base, grant), token), c.config.Timeout)
	c.messages = messagesOf(events)
	grant.Begin(func() func(error) error {
		ended := c.ctx.Err()
		if ended != nil {
			return func(error) error { return ended }
		}
		c.ctx.pause(grant.Requests() == 0)
		return func(denied error) error {
			left, err := c.ctx.resume()
			for _, m := range c.messages {
				lease, _ := m.Lease.Left(time.Now())
				if err == nil && lease < left+slack {
					err = errLeaseTooShort
				}
			}
			if err != nil {
				c.cutShort.Store(true)
				return err
			}
			c.denied.Store(&denied)
			return denied
		}
	})
}

// run calls the handler, reports to the bucket and then to done, however the handler ends.
func (c *call) run(grant *throttle.Grant, done func()) {
	result := callResult{err: errHandlerExited}
	defer func() {
		result.took = c.ctx.end()
		c.explain(&result, grant.Requests())
		report(grant, result)
		c.result = result
		done()
	}()
	messages := c.messages
	if c.config.Handler != nil {
		result.err = guard(c.config.Logger, func() error { return c.config.Handler(&c.ctx, messages[0]) })
		return
	}
	result.err = guard(c.config.Logger, func() error { return c.config.BatchHandler(&c.ctx, slices.Clone(messages)) })
	switch items, itemized := itemsOf(result.err); {
	case !itemized:
	case len(items) == len(messages):
		result.items, result.err = items, items.Err()
	default:
		result.err = RetryAfter(fmt.Errorf("the handler gave %d outcomes for %d events", len(items), len(messages)), 0)
	}
}

// explain finds out whether a handler failed for want of a token.
func (c *call) explain(result *callResult, requests int) {
	if result.err == nil || result.items != nil {
		return
	}
	var denied error
	if latest := c.denied.Load(); latest != nil {
		denied = *latest
	}
	_, stated := errors.AsType[*verdict.Error](result.err)
	switch {
	case c.cutShort.Load():
		result.cutShort = true
	case stated:
	case denied != nil && requests > 0:
		// Each try would only repeat the first request, whatever the event.
		result.err = &verdict.Error{Kind: verdict.Outage, Err: fmt.Errorf(
			"the handler's own timeout, or its HTTP client's, is too short to wait for the token of a further request: %w", denied)}
	default:
		result.cutShort = denied != nil || errors.Is(result.err, throttle.ErrTimeout) || errors.Is(result.err, throttle.ErrStoreDown)
	}
}

// detach says that the job's events are in the call no longer.
func (c *call) detach() {
	for _, e := range c.job.Events {
		e.Value.call = nil
	}
}

// itemsOf finds the queue.Errors that err is, or wraps with no verdict or other failure beside it.
func itemsOf(err error) (queue.Errors, bool) {
	for ; err != nil; err = errors.Unwrap(err) {
		switch err := err.(type) { //nolint:errorlint // errors.As would also look inside a verdict or a join
		case queue.Errors:
			return err, true
		case *verdict.Error:
			return nil, false
		}
	}
	return nil, false
}

// guard turns a panic in the user's code into a failure of the event in hand.
func guard(log *zap.Logger, call func() error) (err error) {
	defer func() {
		cause := recover()
		if cause != nil {
			err = RetryAfter(fmt.Errorf("panic: %v", cause), 0)
			log.Error("a handler panicked", zap.Error(err), zap.Stack("stack"))
		}
	}()
	return call()
}

// report adds the handler's answers to what the grant has recorded, and ends the call. The grant
// keeps the one that asks for most caution.
func report(grant *throttle.Grant, result callResult) {
	defer grant.Release()
	answers := result.items
	if answers == nil {
		answers = queue.Errors{result.err}
	}
	for _, err := range answers {
		switch v := verdict.Of(err); v.Kind {
		case verdict.Throttled:
			grant.Throttled(throttle.Refusal{Wait: v.Wait})
		case verdict.Done, verdict.Later, verdict.Permanent:
			grant.Accepted()
		}
	}
}
