package upstream

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paceline-go/paceline/verdict"
)

// RouteKey is the key whose limit a preset pauses when the vendor throttles one route only.
const RouteKey = "route"

const outOfCredit = "the account is out of credit"

// preset is how one vendor's replies differ from the defaults. It holds no quota figures, which change.
type preset struct {
	rules []Rule
	// refine finds the waits and gauges that are not in the usual headers.
	refine func(r *reading, reply *Reply, now time.Time, zone *time.Location)
	// chargesEstimate is set if the vendor's limit counts what was asked for, so a cost is never settled down.
	chargesEstimate bool
}

// Presets returns the names that Config.Preset takes.
func Presets() []string { return slices.Sorted(maps.Keys(presets())) }

type fields = map[string]string

func presets() map[string]preset {
	tooMany, forbidden := []int{429}, []int{403}
	openai := []Rule{
		{Status: tooMany, Body: fields{"error.code": "insufficient_quota"}, Verdict: verdict.Stop, Reason: outOfCredit},
		{Status: tooMany, Body: fields{"error.message": "Request too large*"}, Verdict: verdict.Permanent, Reason: "the request is above the whole token limit"},
	}
	return map[string]preset{
		"openai":       {rules: openai},
		"azure-openai": {rules: openai, chargesEstimate: true},
		"anthropic": {rules: []Rule{
			{Body: fields{"error.details.error_code": "enforced_spend_limit_reached"}, Verdict: verdict.Stop, Reason: outOfCredit},
			{Status: []int{400}, Body: fields{"error.message": "*usage limit*"}, Verdict: verdict.Stop, Reason: outOfCredit},
			{Status: []int{400}, Body: fields{"error.message": "*spend limit*"}, Verdict: verdict.Stop, Reason: outOfCredit},
			{Status: []int{400}, Body: fields{"error.message": "*credit balance*"}, Verdict: verdict.Stop, Reason: outOfCredit},
		}},
		"github": {rules: []Rule{
			{Status: []int{403, 429}, Body: fields{"message": "*secondary rate limit*"}, Verdict: verdict.Throttled, Wait: time.Minute},
		}},
		"graphql": {rules: graphqlRules(), refine: refineGraphQL},
		"shopify": {rules: graphqlRules(), refine: refineShopify},
		"stripe": {rules: []Rule{
			{Status: tooMany, Body: fields{"error.code": "lock_timeout"}, Verdict: verdict.Later},
			{Status: tooMany, Header: fields{"Stripe-Rate-Limited-Reason": "resource-specific"}, Verdict: verdict.Later},
			{Status: tooMany, Header: fields{"Stripe-Rate-Limited-Reason": "endpoint-*"}, Verdict: verdict.Throttled, Pause: RouteKey},
			{Status: tooMany, Verdict: verdict.Throttled},
			{Status: []int{401}, Verdict: verdict.Stop, Reason: "the credential was rejected"},
			{Status: []int{402}, Verdict: verdict.Permanent, Reason: "the payment was declined"},
			{Body: fields{"error.code": "idempotency_key_in_use"}, Verdict: verdict.Later},
			{Status: []int{500, 502, 503, 504}, Header: fields{"Idempotent-Replayed": "true"}, Verdict: verdict.Permanent, Reason: "outcome unknown: Stripe replays this key's stored failure"},
			{Body: fields{"error": "*"}, Header: fields{"Stripe-Should-Retry": "false"}, Verdict: verdict.Permanent, Reason: "Stripe advises against a retry"},
			{Body: fields{"error": "*"}, Header: fields{"Stripe-Should-Retry": "true"}, Verdict: verdict.Retry},
		}},
		"slack":   {rules: []Rule{{Status: tooMany, Verdict: verdict.Throttled, Pause: RouteKey}}},
		"hubspot": {refine: refineHubSpot},
		"salesforce": {refine: refineSalesforce, rules: []Rule{
			{Status: forbidden, Body: fields{"#.message": "*TotalRequests*"}, Verdict: verdict.Throttled, Wait: 5 * time.Minute},
		}},
		"discord": {refine: refineDiscord, rules: []Rule{
			{Status: tooMany, Header: fields{"X-RateLimit-Global": "true"}, Verdict: verdict.Throttled, Pause: PauseAll},
			{Status: tooMany, Body: fields{"global": "true"}, Verdict: verdict.Throttled, Pause: PauseAll},
			{Status: tooMany, Verdict: verdict.Throttled, Pause: RouteKey},
		}},
		"google": {rules: []Rule{
			{Status: []int{403, 429}, Body: fields{"error.errors.#.reason": "rateLimitExceeded"}, Verdict: verdict.Throttled, Pause: PauseAll},
			{Status: []int{403, 429}, Body: fields{"error.errors.#.domain": "usageLimits"}, Verdict: verdict.Throttled},
			{Status: forbidden, Verdict: verdict.Permanent},
		}},
		"zendesk": {refine: refineZendesk},
		"sendgrid": {rules: []Rule{
			{Status: []int{401}, Body: fields{"errors.#.message": "Maximum credits exceeded"}, Verdict: verdict.Stop, Reason: outOfCredit},
		}},
		"nginx": {rules: []Rule{{Status: []int{503}, Verdict: verdict.Throttled}}},
	}
}

func graphqlRules() []Rule {
	return []Rule{{Body: fields{"errors.#.extensions.code": "THROTTLED"}, Verdict: verdict.Throttled}}
}

func refineGraphQL(r *reading, reply *Reply, _ time.Time, _ *time.Location) {
	cost := gjson.GetBytes(reply.Body, "extensions.cost")
	if rate := cost.Get("throttleStatus.restoreRate").Float(); r.kind == verdict.Throttled && rate > 0 {
		r.wait = cmp.Or(r.wait, seconds((cost.Get("requestedQueryCost").Float()-cost.Get("throttleStatus.currentlyAvailable").Float())/rate))
	}
}

func refineShopify(r *reading, reply *Reply, now time.Time, zone *time.Location) {
	refineGraphQL(r, reply, now, zone)
	r.addUsage(reply.Header.Get("X-Shopify-Shop-Api-Call-Limit"), 500*time.Millisecond) // the bucket leaks all the time
}

func refineSalesforce(r *reading, reply *Reply, _ time.Time, _ *time.Location) {
	usage, _, _ := strings.Cut(strings.TrimPrefix(reply.Header.Get("Sforce-Limit-Info"), "api-usage="), ";")
	r.addUsage(usage, time.Minute) // the window rolls, and the count lags
}

// addUsage reads "used/limit" as a budget that holds for a short while.
func (r *reading) addUsage(text string, holds time.Duration) {
	used, limit, _ := strings.Cut(text, "/")
	if used, limit := parseCount(used), parseCount(limit); used >= 0 && limit > 0 && r.kind != verdict.Throttled {
		r.gauges = append(r.gauges, gauge{left: max(0, limit-used), limit: limit, reset: holds})
	}
}

func refineHubSpot(r *reading, reply *Reply, now time.Time, zone *time.Location) {
	if r.kind != verdict.Throttled || r.wait > 0 || gjson.GetBytes(reply.Body, "policyName").Str != "DAILY" {
		return
	}
	if zone == nil { // every zone's midnight falls on a quarter of an hour
		r.wait = now.Truncate(15 * time.Minute).Add(15 * time.Minute).Sub(now)
		return
	}
	year, month, day := now.In(zone).Date()
	r.wait = time.Date(year, month, day+1, 0, 0, 0, 0, zone).Sub(now)
}

func refineDiscord(r *reading, reply *Reply, _ time.Time, _ *time.Location) {
	if r.kind == verdict.Throttled {
		r.wait = cmp.Or(seconds(gjson.GetBytes(reply.Body, "retry_after").Float()), r.wait)
	} else {
		r.gauges = nil // they are one route's, not the account's
	}
}

func refineZendesk(r *reading, reply *Reply, _ time.Time, _ *time.Location) {
	if r.kind == verdict.Throttled && parseCount(reply.Header.Get("X-Rate-Limit-Remaining")) > 0 {
		r.pause = RouteKey // the account has quota left, so it is the endpoint's limit
	}
}
