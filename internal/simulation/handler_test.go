package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/upstream"
)

const (
	apiURL = "http://api.invalid"
	// callHeader tells the checker which call a request belongs to.
	callHeader = "Simulated-Call"
)

// call is one run of a handler.
type call struct {
	number   int
	messages []*queue.Message
	events   []*event
	began    time.Duration
	paths    []string // of its requests that reached the API
	failed   bool     // the API failed one of them
	// leaseEnds is when the first of its leases was to end by the broker's count, as its latest request arrived.
	leaseEnds time.Duration
}

func (c *call) tenant() string { return c.events[0].tenant }

func (p *process) handle(ctx context.Context, m *queue.Message) error {
	return p.handleBatch(ctx, []*queue.Message{m})
}

func (p *process) handleBatch(ctx context.Context, batch []*queue.Message) error {
	c := p.beginCall(batch)
	outcomes, err := p.sendSteps(ctx, c)
	if err == nil {
		err = outcomes.Err()
	}
	for i, failure := range queue.Each(err, len(batch)) {
		if failure == nil {
			batch[i].Result = batch[i].Body
		}
	}
	p.endCall(c, err)
	return err
}

// sendSteps makes a call's requests. The outcomes are nil unless the API answers for each event.
func (p *process) sendSteps(ctx context.Context, c *call) (outcomes queue.Errors, err error) {
	send := p.sendWithDo
	if p.plan.sdk {
		send = p.sendWithSDK
	}
	var body, reply []byte
	for _, m := range c.messages {
		body = fmt.Appendf(body, "%s\n", m.Body)
	}
	for step := 1; step <= p.plan.steps; step++ {
		reply, err = send(ctx, &upstream.Request{
			Method: http.MethodPost, Target: fmt.Sprint("/step/", step), Body: body, Tenant: c.tenant(),
			Header: http.Header{callHeader: {strconv.Itoa(c.number)}},
		})
		if err != nil {
			return nil, err
		}
	}
	if !p.plan.itemized {
		return nil, nil
	}
	var statuses []int
	err = json.Unmarshal(reply, &statuses)
	for _, status := range statuses {
		outcomes = append(outcomes, itemOutcome(status))
	}
	return outcomes, err
}

func itemOutcome(status int) error {
	switch failure := fmt.Errorf("the item's status is %d", status); {
	case status == http.StatusOK:
		return nil
	case status == http.StatusTooManyRequests:
		return consumer.Throttled(failure, 0)
	case status < http.StatusInternalServerError:
		return consumer.Permanent(failure)
	default:
		return failure
	}
}

func (p *process) sendWithDo(ctx context.Context, request *upstream.Request) ([]byte, error) {
	reply, err := p.client.Do(ctx, request)
	if err != nil {
		return nil, err
	}
	return reply.Body, nil
}

// sendWithSDK sends as a vendor's SDK does, which leaves redirects to net/http.
func (p *process) sendWithSDK(ctx context.Context, request *upstream.Request) (reply []byte, err error) {
	err = p.client.Judge(ctx, func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, request.Method, apiURL+request.Target, bytes.NewReader(request.Body))
		if err != nil {
			return err
		}
		req.Header = request.Header
		resp, err := p.client.HTTPClient().Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		reply, err = io.ReadAll(resp.Body)
		return err
	})
	return reply, err
}

func (p *process) beginCall(batch []*queue.Message) *call {
	p.Lock()
	defer p.Unlock()
	c := &call{number: len(p.calls), messages: batch, began: p.now()}
	for _, m := range batch {
		e := p.event(m)
		c.events, e.calledAt = append(c.events, e), c.began
		p.carries(e, m.Token)
	}
	p.calls = append(p.calls, c)
	return c
}

func (p *process) endCall(c *call, err error) {
	p.Lock()
	defer p.Unlock()
	if err != nil {
		p.record("worker %d: call %d of %s returns: %v", p.worker, c.number, c.events[0].id, err)
	}
	if err != nil && !c.failed && len(c.paths) > 0 && !p.stopped {
		p.cutShort(c, err)
	}
	for _, e := range c.events {
		e.tried = e.tried || c.failed
	}
	outcomes, itemized := errors.AsType[queue.Errors](err)
	// A call that ended because its messages were asked back, with no failure at the API, shows nothing.
	_, revoked := c.messages[0].Lease.Left(time.Now())
	if err != nil && !itemized && (c.failed || !revoked) {
		p.streaks.failed(c.tenant(), sending{c.messages[0], len(c.messages)}, p.now())
	}
	for i, failure := range outcomes {
		if failure != nil {
			p.streaks.failed(c.tenant(), sending{c.messages[i], 1}, p.now())
		}
	}
	if err == nil || slices.Contains(outcomes, nil) {
		p.streaks.passed(c.tenant(), c.began)
	}
	// A batch's failure is not yet any one member's.
	if c.failed && len(c.messages) == 1 {
		p.failedAgain(c.messages[0])
	}
}
