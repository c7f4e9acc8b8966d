package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/oauth2/clientcredentials"

	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/upstream"
	"github.com/paceline-go/paceline/verdict"
)

// BuiltUpstream is an Upstream in the library's terms.
type BuiltUpstream struct {
	// Bucket lacks its store, and Client its bucket.
	Bucket throttle.Config
	Client upstream.Config
	// Keys and Costs are what the limits need to know of an event. RouteKey and PipelineKey have no field.
	Keys      map[string]upstream.Field
	Costs     map[string]upstream.Cost
	PerTenant bool
	// Cap is the calls a second that the shared limits allow in the long run. It may be infinite.
	Cap float64
	// OnlyCap is set if there is no other limit.
	OnlyCap bool
	// Slow is set if a limit spans an hour or more.
	Slow bool
	// Explained has each limit in words.
	Explained []string

	estimates map[string]string
}

func (c *checker) checkUpstream(name string, u *Upstream, at string) {
	b := &u.Built
	*b = BuiltUpstream{Keys: map[string]upstream.Field{}, Costs: map[string]upstream.Cost{}, estimates: map[string]string{}}
	b.Client = upstream.Config{
		Account: c.account(u.Account, at), TLS: c.tls(u.TLS, join(at, "tls")), IdempotencyHeader: u.IdempotencyHeader,
		Preset: append(upstream.Presets(), "")[c.choose(join(at, "preset"), cmp.Or(u.Preset, "none"), append(upstream.Presets(), "none")...)],
		Zone:   c.zone(u.Zone, join(at, "zone")), MaxReply: int64(u.MaxReply), Settle: map[string]string{},
	}
	b.Bucket = throttle.Config{
		Name: name, Version: u.Version, Margin: float64(u.Margin), Adaptive: u.Adaptive, MaxPause: time.Duration(u.MaxPause),
		WhenDown: c.fallback(u.WhenStoreDown, join(at, "when_store_down")),
		Plans:    map[string][]throttle.Limit{}, Tenants: map[string][]throttle.Limit{},
	}
	before := len(c.mistakes)
	b.Bucket.Limits, b.Cap = c.checkLimits(u, u.Limits, join(at, "limits"))
	for plan, limits := range u.Plans {
		b.Bucket.Plans[plan], _ = c.checkLimits(u, limits, join(join(at, "plans"), plan))
	}
	c.checkTenants(u, at)
	b.OnlyCap = len(u.Limits) == 1 && !b.PerTenant && len(b.Keys)+len(b.Costs) == 0
	if len(c.mistakes) == before && len(b.Bucket.Limits) == len(u.Limits) &&
		c.require(len(u.Limits)+len(b.Bucket.Plans)+len(b.Bucket.Tenants) > 0, join(at, "limits"), "give at least one, such as: - rate: 100/s") {
		trial := b.Bucket
		trial.Store = throttle.NewMemoryStore()
		if bucket, err := throttle.NewBucket(trial); c.report(join(at, "limits"), err) {
			b.Explained = bucket.Explain()
		}
	}
	for i, rule := range u.Rules {
		b.Client.Rules = append(b.Client.Rules, c.rule(u, rule, join(join(at, "rules"), i+1)))
	}
	if u.Success != nil {
		b.Client.Success = new(c.match(*u.Success, join(at, "success")))
	}
	_, err := upstream.New(b.Client)
	c.report(at, err)
}

func (c *checker) checkTenants(u *Upstream, at string) {
	b := &u.Built
	ownAccount := func(t *Tenant) bool { return t.URL != "" || t.OAuth2 != nil || len(t.Headers)+len(t.HeaderFiles) > 0 }
	if b.Bucket.IsolateTenants = slices.ContainsFunc(slices.Collect(maps.Values(u.Tenants)), ownAccount); b.Bucket.IsolateTenants {
		b.Client.Tenants = map[string]upstream.Account{}
	} else {
		c.require(u.URL != "", join(at, "url"), "give the API's address, such as https://api.example.com")
	}
	for name, t := range u.Tenants {
		at := join(join(at, "tenants"), name)
		_, known := u.Plans[t.Plan]
		c.require(known || t.Plan == "", join(at, "plan"), "there is no plan %q: add it under plans", t.Plan)
		if b.PerTenant = true; len(t.Limits) > 0 {
			b.Bucket.Tenants[name], _ = c.checkLimits(u, t.Limits, join(at, "limits"))
		}
		if b.Bucket.IsolateTenants {
			c.require(t.URL+u.URL != "", at, "give a url, here or for the whole upstream")
			b.Client.Tenants[name] = c.account(t.Account, at)
		}
	}
}

func isWebURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}

func (c *checker) account(a Account, at string) upstream.Account {
	built := upstream.Account{Headers: a.Headers, HeaderFiles: map[string]upstream.HeaderFile{}}
	if a.URL != "" && c.require(isWebURL(a.URL), join(at, "url"), "write it like https://api.example.com") &&
		c.require(!strings.Contains(a.URL, "{{"), join(at, "url"), "an event cannot choose the URL: put its fields in the pipeline's request.path") {
		built.URL = a.URL
	}
	for name, value := range a.Headers {
		c.require(!strings.Contains(value, "{{"), join(join(at, "headers"), name), "put a header with fields in the pipeline's request.headers")
	}
	for name, file := range a.HeaderFiles {
		built.HeaderFiles[name] = upstream.HeaderFile{Path: c.locate(file.File), Prefix: file.Prefix}
	}
	if o := a.OAuth2; o != nil {
		built.OAuth2, built.RefreshTokenFile = c.oauth2(o, join(at, "oauth2")), c.locate(o.RefreshTokenFile)
	}
	return built
}

func (c *checker) oauth2(o *OAuth2, at string) *clientcredentials.Config {
	refreshes := o.RefreshTokenFile+o.Params["refresh_token"] != "" // a public client has no secret
	c.require(isWebURL(o.TokenURL) && o.ClientID != "" && (o.ClientSecret != "" || refreshes), at, "it needs token_url, client_id and client_secret")
	built := &clientcredentials.Config{TokenURL: o.TokenURL, ClientID: o.ClientID, ClientSecret: o.ClientSecret, Scopes: o.Scopes, EndpointParams: url.Values{}}
	for name, value := range o.Params {
		built.EndpointParams.Set(name, value)
	}
	return built
}

func (c *checker) tls(t *TLS, at string) *tls.Config {
	if t == nil {
		return nil
	}
	built, err := TLS{c.locate(t.CA), c.locate(t.Cert), c.locate(t.Key)}.Load()
	c.report(at, err)
	return built
}

// Load reads the files.
func (t TLS) Load() (*tls.Config, error) {
	built := &tls.Config{}
	if strings.Contains(t.CA+t.Cert+t.Key, "-----BEGIN") {
		return nil, Mistakes{"give the paths of the PEM files, not their text"}
	}
	if t.CA != "" {
		pem, err := os.ReadFile(t.CA)
		if err != nil {
			return nil, err
		}
		if built.RootCAs = x509.NewCertPool(); !built.RootCAs.AppendCertsFromPEM(pem) {
			return nil, Mistakes{t.CA + " holds no PEM certificate"}
		}
	}
	if t.Cert+t.Key != "" {
		pair, err := tls.LoadX509KeyPair(t.Cert, cmp.Or(t.Key, t.Cert))
		if err != nil {
			return nil, err
		}
		built.Certificates = []tls.Certificate{pair}
	}
	return built, nil
}

func (c *checker) fallback(text, at string) throttle.Fallback {
	var share Share
	switch {
	case text == "" || word(text) == "closed":
		return throttle.Fallback{}
	case word(text) == "open":
		return throttle.FailOpen()
	}
	if !c.require(share.UnmarshalText([]byte(text)) == nil, at, "%q must be closed, open, or this worker's share of the limits, such as 25%%", text) {
		return throttle.Fallback{}
	}
	return throttle.LocalShare(float64(share))
}

var statusForm = regexp.MustCompile(`^[1-5](\d\d|xx|XX)$`)

func (c *checker) match(m Match, at string) upstream.Match {
	built := upstream.Match{Header: m.Header, Body: map[string]string{}, Text: m.Text}
	for path, pattern := range m.Body {
		built.Body[replyPath(path)] = pattern
	}
	for _, text := range m.Status {
		valid := c.require(statusForm.MatchString(text), join(at, "status"), "%q is not a status: write it like 409 or 5xx", text)
		status, err := strconv.Atoi(text)
		if !valid || err == nil {
			built.Status = append(built.Status, status)
			continue
		}
		for last := range 100 {
			built.Status = append(built.Status, int(text[0]-'0')*100+last)
		}
	}
	return built
}

func (c *checker) rule(u *Upstream, r Rule, at string) upstream.Rule {
	m := c.match(r.Match, at)
	built := upstream.Rule{Status: m.Status, Header: m.Header, Body: m.Body, Text: m.Text}
	path, isField := strings.CutPrefix(r.Wait, "reply.")
	switch {
	case isField:
		built.WaitFrom = path
	case r.Wait != "":
		err := (*Duration)(&built.Wait).UnmarshalText([]byte(r.Wait))
		c.require(err == nil, join(at, "wait"), "%v; or name a field, like reply.retry_after", err)
	}
	var verdicts []string
	for kind := verdict.Done; kind <= verdict.Stop; kind++ {
		verdicts = append(verdicts, kind.String())
	}
	c.require(r.Verdict != "", at, "give it a verdict: one of %s", strings.Join(verdicts, ", "))
	built.Verdict = verdict.Done + verdict.Kind(c.choose(join(at, "verdict"), r.Verdict, verdicts...))
	pauses := append([]string{"tenant", upstream.PauseAll}, slices.Sorted(maps.Keys(u.Built.Keys))...)
	if i := c.choose(join(at, "pause"), r.Pause, pauses...); i > 0 {
		built.Pause = pauses[i]
	}
	return built
}
