package upstream

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/paceline-go/paceline/verdict"
)

var testTime = time.Unix(1_800_000_000, 0) // 2027-01-15 08:00:00 UTC

func replyOf(status int, headers, body string) *Reply {
	reply := &Reply{Status: status, Header: http.Header{}, Body: []byte(body)}
	for line := range strings.SplitSeq(headers, "|") {
		if name, value, ok := strings.Cut(line, ": "); ok {
			reply.Header.Add(name, value)
		}
	}
	return reply
}

// summary gives the verdict and whichever of the wait, the pause, the cost and the budgets are set.
func summary(r reading) string {
	words := []string{r.kind.String(), r.pause, r.cost}
	if r.wait > 0 {
		words = slices.Insert(words, 1, r.wait.String())
	}
	if budgets := tightest(r.gauges); r.kind == verdict.Done {
		for _, cost := range slices.Sorted(maps.Keys(budgets)) {
			words = append(words, fmt.Sprintf("%d%s/%v", budgets[cost].left, cost, budgets[cost].reset))
		}
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestWhatVendorsSend(t *testing.T) {
	const shopifyThrottle = `{"errors":[{"message":"Throttled","extensions":{"code":"THROTTLED"}}]`
	for _, row := range []struct {
		name, preset  string
		status        int
		headers, body string
		want          string
	}{
		{"seconds", "", 429, "Retry-After: 20", "", "throttled 20s"},
		{"date by the server's clock", "", 429, "Date: Fri, 15 Jan 2027 09:00:00 GMT|Retry-After: Fri, 15 Jan 2027 09:00:30 GMT", "", "throttled 30s"},
		{"epoch milliseconds", "", 429, "X-RateLimit-Reset: 1800000001500", "", "throttled 1.5s"},
		{"timestamp", "", 429, "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 2027-01-15T08:01:00Z", "", "throttled 1m0s"},
		{"junk", "", 429, "Retry-After: soon|X-RateLimit-Reset: NaN", "", "throttled"},
		{"the past", "", 429, "Retry-After: -5|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1700000000", "", "throttled"},
		{"503 with a wait", "", 503, "Retry-After: 2", "", "throttled 2s"},
		{"503 in words", "", 503, "", "<Code>SlowDown</Code>", "throttled"},
		{"plain 503", "", 503, "", "", "retry"},
		{"408", "", 408, "", "", "retry"},
		{"425", "", 425, "", "", "later"},
		{"422", "", 422, "", `{"error":"rate limit field is invalid"}`, "permanent"},
		{"401", "", 401, "", "", "stop"},
		{"403 for a key", "", 403, "", `{"error":"Invalid API key"}`, "stop"},
		{"a reset on a success", "", 200, "X-RateLimit-Remaining: 7|X-RateLimit-Reset: 30", "", "done 7/30s"},
		{"GraphQL, no data", "", 200, "", `{"data":{"add":null},"errors":[{"message":"no such id"}]}`, "permanent"},
		{"GraphQL, some data", "", 200, "", `{"data":{"add":{"id":1}},"errors":[{"message":"deprecated"}]}`, "done"},
		{"no errors", "", 200, "", `{"ok":true,"errors":[]}`, "done"},
		{"GitHub, primary", "", 403, "x-ratelimit-remaining: 0|x-ratelimit-reset: 1800000900", "", "throttled 15m0s"},
		{"GitHub, secondary", "github", 403, "x-ratelimit-remaining: 40|x-ratelimit-reset: 1800000900", `{"message":"You have exceeded a secondary rate limit."}`, "throttled 1m0s"},
		{"GitHub, secondary with a wait", "github", 429, "retry-after: 45", `{"message":"a secondary rate limit"}`, "throttled 45s"},
		{"Shopify REST", "shopify", 429, "X-Shopify-Shop-Api-Call-Limit: 1/40|Retry-After: 2.0", "", "throttled 2s"},
		{"Shopify REST, used", "shopify", 200, "X-Shopify-Shop-Api-Call-Limit: 39/40", "", "done 1/500ms"},
		{"Shopify GraphQL", "shopify", 200, "", shopifyThrottle + `,"extensions":{"cost":{"requestedQueryCost":300,"throttleStatus":{"currentlyAvailable":100,"restoreRate":100.0}}}}`, "throttled 2s"},
		{"Shopify GraphQL, no status", "", 200, "", shopifyThrottle + "}", "throttled"},
		{"Shopify GraphQL, other error", "shopify", 200, "", `{"errors":[{"message":"no"}],"extensions":{"cost":{"throttleStatus":{}}}}`, "permanent"},
		{"OpenAI, rate", "openai", 429, "x-ratelimit-remaining-tokens: 0|x-ratelimit-reset-tokens: 6m0s|x-ratelimit-remaining-requests: 9|x-ratelimit-reset-requests: 20ms", "", "throttled 6m0s tokens"},
		{"OpenAI, refilling", "openai", 200, "x-ratelimit-limit-tokens: 6000|x-ratelimit-remaining-tokens: 0|x-ratelimit-reset-tokens: 1m0s", "", "done 100tokens/1s"},
		{"OpenAI, no credit", "openai", 429, "", `{"error":{"code":"insufficient_quota"}}`, "stop"},
		{"OpenAI, too big", "openai", 429, "", `{"error":{"code":"rate_limit_exceeded","message":"Request too large for a/b"}}`, "permanent"},
		{"Anthropic, rate", "anthropic", 429, "retry-after: 7|anthropic-ratelimit-input-tokens-remaining: 0|anthropic-ratelimit-input-tokens-reset: 2030-01-02T03:04:05Z", "", "throttled 7s input-tokens"},
		{"Anthropic, overload", "", 529, "", "", "outage"},
		{"Anthropic, spend cap", "anthropic", 429, "", `{"error":{"details":{"error_code":"enforced_spend_limit_reached"}}}`, "stop"},
		{"Anthropic, own cap", "anthropic", 400, "", `{"error":{"message":"You have reached your API usage limits."}}`, "stop"},
		{"Azure", "azure-openai", 429, "retry-after-ms: 1500|Retry-After: 2", "", "throttled 1.5s"},
		{"Azure, no wait", "azure-openai", 429, "x-ratelimit-remaining-tokens: -1|x-ratelimit-reset-tokens: 0", "", "throttled"},
		{"Stripe, rate", "stripe", 429, "Stripe-Rate-Limited-Reason: global-rate|Stripe-Should-Retry: false", `{"error":{}}`, "throttled"},
		{"Stripe, one object", "stripe", 429, "Stripe-Rate-Limited-Reason: resource-specific", "", "later"},
		{"Stripe, lock", "stripe", 429, "", `{"error":{"code":"lock_timeout"}}`, "later"},
		{"Stripe, key in use", "", 409, "", `{"error":{"code":"idempotency_key_in_use"}}`, "later"},
		{"Stripe, replayed failure", "stripe", 500, "Idempotent-Replayed: true", "", "permanent"},
		{"Stripe, replayed success", "stripe", 200, "Idempotent-Replayed: true|Stripe-Should-Retry: false", "{}", "done"},
		{"Stripe, do not retry", "stripe", 500, "Stripe-Should-Retry: false", `{"error":{}}`, "permanent"},
		{"Stripe, do retry", "stripe", 400, "Stripe-Should-Retry: true", `{"error":{}}`, "retry"},
		{"Stripe, declined", "stripe", 402, "", `{"error":{"type":"card_error"}}`, "permanent"},
		{"Slack, rate", "slack", 429, "Retry-After: 20", "", "throttled 20s route"},
		{"Slack, auth", "", 200, "", `{"ok": false, "error": "invalid_auth"}`, "stop"},
		{"Slack, the event", "", 200, "", `{"ok": false, "error": "not_in_channel"}`, "permanent"},
		{"HubSpot, 10 s", "hubspot", 429, "X-HubSpot-RateLimit-Remaining: 0|X-HubSpot-RateLimit-Interval-Milliseconds: 10000", `{"policyName":"TEN_SECONDLY_ROLLING"}`, "throttled"},
		{"HubSpot, daily", "hubspot", 429, "", `{"policyName":"DAILY"}`, "throttled 21h0m0s"},
		{"Salesforce, total", "salesforce", 403, "", `[{"errorCode":"REQUEST_LIMIT_EXCEEDED","message":"TotalRequests Limit exceeded."}]`, "throttled 5m0s"},
		{"Salesforce, concurrent", "salesforce", 403, "", `[{"errorCode":"REQUEST_LIMIT_EXCEEDED","message":"ConcurrentRequests Limit exceeded."}]`, "throttled"},
		{"Salesforce, used", "salesforce", 201, "Sforce-Limit-Info: api-usage=900/15000", "", "done 14100/1m0s"},
		{"Discord, route", "discord", 429, "X-RateLimit-Reset-After: 1.25|Retry-After: 2", `{"retry_after":1.25,"global":false}`, "throttled 1.25s route"},
		{"Discord, global", "discord", 429, "X-RateLimit-Global: true|Retry-After: 3", `{"global":true}`, "throttled 3s all"},
		{"Google, project", "google", 403, "", `{"error":{"errors":[{"domain":"usageLimits","reason":"rateLimitExceeded"}]}}`, "throttled all"},
		{"Google, user", "google", 403, "", `{"error":{"errors":[{"domain":"usageLimits","reason":"userRateLimitExceeded"}]}}`, "throttled"},
		{"Google, one file", "", 403, "", `{"error":{"errors":[{"reason":"insufficientFilePermissions"}]}}`, "permanent"},
		{"Zendesk, account", "zendesk", 429, "Retry-After: 35|X-Rate-Limit: 700|X-Rate-Limit-Remaining: 0", "Slow", "throttled 35s"},
		{"Zendesk, endpoint", "zendesk", 429, "Retry-After: 35|X-Rate-Limit-Remaining: 600", "", "throttled 35s route"},
		{"SendGrid, rate", "", 429, "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1800000060", "", "throttled 1m0s"},
		{"SendGrid, no credit", "sendgrid", 401, "", `{"errors":[{"message":"Maximum credits exceeded"}]}`, "stop"},
		{"nginx", "nginx", 503, "", "", "throttled"},
		{"IETF", "", 429, `RateLimit: "min";r=0;t=12, day;r=800;t=40000`, "", "throttled 12s"},
		{"IETF, Retry-After wins", "", 429, `RateLimit: "min";r=0;t=12|Retry-After: 3`, "", "throttled 3s"},
		{"IETF, on a success", "", 200, `RateLimit: "min";r=5;t=12, "day";r=800;t=40000`, "", "done 5/12s"},
		{"IETF, malformed", "", 429, `RateLimit: ;;r=x;t=9`, "", "throttled"},
		{"IETF, older", "", 429, "RateLimit-Remaining: 0|RateLimit-Reset: 12", "", "throttled 12s"},
		{"IETF, older in one field", "", 429, "RateLimit: limit=100, remaining=0, reset=12", "", "throttled 12s"},
	} {
		c, _ := New(Config{Preset: row.preset, Zone: time.FixedZone("New York", -5*3600)})
		if got := summary(c.read(replyOf(row.status, row.headers, row.body), testTime)); got != row.want {
			t.Errorf("%s: got %q, want %q", row.name, got, row.want)
		}
	}
}

func TestRulesComeFirst(t *testing.T) {
	c, _ := New(Config{Preset: "stripe", Rules: []Rule{{Status: []int{409}, Header: fields{"x-why": "DUP*"}, Body: fields{"error.code": "*in_use"}, Verdict: verdict.Done}}})
	for headers, want := range map[string]string{"X-Why: duplicate": "done", "X-Why: other": "later"} {
		if got := summary(c.read(replyOf(409, headers, `{"error":{"code":"idempotency_key_in_use"}}`), testTime)); got != want {
			t.Errorf("%s: got %s", headers, got)
		}
	}
}

func FuzzReplyHeaders(f *testing.F) {
	for _, value := range []string{"1e999", "-0", "9223372036854775807", "2562047h47m", "9999-12-31T23:59:59Z", `"a";r=0;t=1e300`, "1/0"} {
		f.Add(value, `{"retry_after":1e300}`)
	}
	f.Fuzz(func(t *testing.T, value, body string) {
		for _, name := range []string{"Retry-After", "Retry-After-Ms", "RateLimit", "X-RateLimit-Reset", "X-RateLimit-Remaining", "Sforce-Limit-Info"} {
			for _, preset := range []string{"discord", "salesforce"} {
				c := &Client{preset: presets()[preset]}
				if r := c.read(replyOf(429, name+": "+value, body), testTime); r.kind != verdict.Throttled || r.wait < 0 || r.wait > longestWait {
					t.Errorf("%s gave %+v", name, r)
				}
			}
		}
	})
}
