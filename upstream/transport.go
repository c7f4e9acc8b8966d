package upstream

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/tokens"
	"github.com/paceline-go/paceline/verdict"
)

const maxRedirects = 5

// exchange is one request and its reply.
type exchange struct {
	*Client
	ctx     context.Context // for the request
	cancel  context.CancelFunc
	trace   httptrace.ClientTrace
	tenant  string
	whole   bool // read the body whatever its type
	account *account
	grant   *throttle.Grant
	own     bool // the grant was acquired for this exchange

	sent    bool
	refused error // by the bucket
	reply   *Reply
	failure error // for verdict.Of
}

func (c *Client) newExchange(ctx context.Context) *exchange {
	x := &exchange{Client: c, account: c.account, grant: throttle.FromContext(ctx)}
	if x.trace.GotConn = x.spend; x.grant != nil {
		x.tenant = x.grant.Request().Tenant
	}
	x.ctx, x.cancel = context.WithCancel(httptrace.WithClientTrace(ctx, &x.trace))
	return x
}

// RoundTrip implements http.RoundTripper. It spends the grant in the request's context, or else
// acquires one. It refuses a redirect to another origin or method. A request with no idempotency key
// gets one made from the context's token and its own method, URL and body.
func (c *Client) RoundTrip(req *http.Request) (*http.Response, error) {
	x := c.newExchange(req.Context())
	resp, err := x.run(req.Clone(x.ctx))
	if last, ok := x.ctx.Value(judgeKey{}).(*atomic.Pointer[error]); ok {
		last.Store(&x.failure)
	}
	return resp, err
}

// run sends a request that is the exchange's to change. The exchange ends with an error, or when the body is closed.
func (x *exchange) run(req *http.Request) (resp *http.Response, err error) {
	if err = x.prepare(req); err == nil {
		resp, err = x.wire.RoundTrip(req)
	} else if req.Body != nil {
		_ = req.Body.Close()
	}
	if err == nil {
		if err = x.receive(resp); resp.StatusCode == http.StatusUnauthorized {
			x.account.rejected(req)
		}
	}
	if err != nil {
		x.end()
		x.failure = x.judgeSilence(req, err)
		return nil, x.failure
	}
	return resp, nil
}

func (x *exchange) end() {
	if x.cancel(); x.own {
		x.grant.Release()
	}
}

func (x *exchange) prepare(req *http.Request) error {
	account, err := x.accountOf(x.tenant)
	if err != nil {
		return &verdict.Error{Kind: verdict.Permanent, Err: err}
	}
	x.account = account
	if err := checkRedirect(req); err != nil {
		return &verdict.Error{Kind: verdict.Stop, Err: err}
	}
	if err := errors.Join(x.addKey(req), account.authorize(req)); err != nil {
		return err
	}
	if req.Header.Get("User-Agent") == "" {
		req.Header.Set("User-Agent", "paceline")
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	switch bucket := x.config.Bucket; {
	case x.grant != nil && (bucket == nil || x.grant.Bucket() == bucket):
	case bucket == nil:
		return &verdict.Error{Kind: verdict.Stop, Err: errors.New("the request's context has no grant, and the client has no Bucket")}
	default:
		x.grant, x.refused = bucket.Acquire(x.ctx, math.MaxInt64, throttle.Request{Tenant: x.tenant})
		x.own = x.refused == nil
	}
	return x.refused
}

// checkRedirect refuses a hop that would carry credentials elsewhere, or make a GET of a request with a body.
func checkRedirect(req *http.Request) error {
	for hops, from := 1, req.Response; from != nil; hops, from = hops+1, from.Request.Response {
		switch {
		case !sameOrigin(from.Request.URL, req.URL):
			return fmt.Errorf("it redirects to %s://%s, which is not followed: use that URL if you trust it", req.URL.Scheme, req.URL.Host)
		case from.Request.Method != req.Method:
			return fmt.Errorf("its redirect (%d) would turn a %s into a %s: use the URL that it names", from.StatusCode, from.Request.Method, req.Method)
		case hops > maxRedirects:
			return fmt.Errorf("it redirects more than %d times", maxRedirects)
		}
	}
	return nil
}

func (x *exchange) addKey(req *http.Request) (err error) {
	token, name := tokens.FromContext(req.Context()), x.config.IdempotencyHeader
	if token == "" || req.Header.Get(name) != "" {
		return nil
	}
	if req.Response != nil {
		req.Header.Set(name, req.Response.Request.Header.Get(name))
		return nil
	}
	var body []byte
	if req.Body != nil && req.Body != http.NoBody {
		body, err = io.ReadAll(req.Body)
		err = errors.Join(err, req.Body.Close())
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	req.Header.Set(name, tokens.Derive(token, req.Method, req.URL.String(), string(body)))
	return err
}

// spend is called each time net/http has a connection for the request, silent resends included.
// Spending here also keeps the time to connect out of the spacing.
func (x *exchange) spend(conn httptrace.GotConnInfo) {
	ctx := x.ctx
	if deadline, ok := ctx.Deadline(); ok { // a wait must leave the call half of its time
		ctx = patient{ctx, deadline.Add(-time.Until(deadline) / 2)}
	}
	if x.refused = x.grant.Spend(ctx); x.refused == nil {
		x.sent = true
		return
	}
	// HTTP/2 looks at the context before it writes. HTTP/1 does not.
	x.cancel()
	if secure, ok := conn.Conn.(*tls.Conn); !ok || secure.ConnectionState().NegotiatedProtocol != "h2" {
		_ = conn.Conn.Close()
	}
}

// patient reports an earlier deadline, past which the bucket books no start.
type patient struct {
	context.Context
	deadline time.Time
}

func (p patient) Deadline() (time.Time, bool) { return p.deadline, true }

// receive reads as much of the reply as a verdict needs, and leaves the body whole for the caller.
func (x *exchange) receive(resp *http.Response) error {
	reply, limit := &Reply{Status: resp.StatusCode, Header: resp.Header}, x.config.MaxReply
	rest := resp.Body
	resp.Body = &body{rest, rest, x}
	if kind, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";"); x.whole || resp.StatusCode >= 300 || strings.HasSuffix(kind, "/json") || strings.HasSuffix(kind, "+json") {
		start, err := io.ReadAll(io.LimitReader(rest, limit+1))
		if err != nil && resp.StatusCode < 300 { // a failure needs no body to be known as one
			return errors.Join(err, rest.Close())
		}
		if !x.whole {
			resp.Body = &body{io.MultiReader(bytes.NewReader(start), rest), rest, x}
		}
		reply.Body = x.mask(x.account, start)
		if reply.Truncated = int64(len(start)) > limit; reply.Truncated {
			reply.Body = reply.Body[:min(int64(len(reply.Body)), limit)]
		}
	}
	r := x.read(reply, time.Now())
	x.account.weigh(&r, reply.Status)
	x.report(x.ctx, x.grant, reply, r)
	x.reply, x.failure = reply, r.failure(reply)
	return nil
}

// body ends its exchange when it is closed.
type body struct {
	io.Reader
	wire     io.Closer
	exchange *exchange
}

func (b *body) Close() error {
	defer b.exchange.end()
	return b.wire.Close()
}

// judgeSilence gives its verdict to an exchange that got no whole reply.
func (x *exchange) judgeSilence(req *http.Request, err error) error {
	v, stated := errors.AsType[*verdict.Error](err)
	switch {
	case x.refused != nil && !x.sent:
		return x.refused
	case stated:
	case x.sent:
		v = &verdict.Error{Kind: verdict.Unknown, Err: fmt.Errorf("no answer: %w", err)}
	default:
		v = &verdict.Error{Kind: verdict.Outage, Err: fmt.Errorf("cannot connect: %w", err)}
	}
	text := fmt.Appendf(nil, "the API at %s: %v", req.URL.Host, v.Err)
	return &verdict.Error{Kind: v.Kind, Err: maskedError{string(x.mask(x.account, text)), v.Err}}
}
