package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/paceline-go/paceline/internal/admin"
	"github.com/paceline-go/paceline/internal/config"
	"github.com/paceline-go/paceline/throttle"
)

// untilResumed is the length of a pause that only an operator ends.
const untilResumed = 10 * 365 * 24 * time.Hour

type quotaCommand struct {
	Status quotaStatus `cmd:"" help:"Show what is left, and any pause."`
	Pause  quotaPause  `cmd:"" help:"Stop every worker's calls."`
	Resume quotaResume `cmd:"" help:"End a pause, the API's own too."`
	Reset  quotaReset  `cmd:"" help:"Forget what was spent, and any pause, temporary or learned rate."`
	Set    quotaSet    `cmd:"" help:"Set a temporary rate in place of the configured one."`
}

type quotaTarget struct {
	configFlag
	Upstream string `arg:""`
	Tenant   string `help:"Act on this tenant alone."`
}

// change applies do to the upstream's bucket, and then shows how that stands.
func (t *quotaTarget) change(s *session, do func(*throttle.Bucket) error) error {
	file, err := config.Load(t.Config)
	if err != nil {
		return err
	}
	u, err := file.Upstream(t.Upstream)
	if err != nil {
		return err
	}
	w := s.newWorker(file)
	defer w.Close()
	if err := w.Open(s.ctx); err != nil {
		return err
	} else if w.Store.Address.Kind == "memory" {
		return config.Mistakes{"the store is memory, so the quota lives inside each worker and cannot be reached from here: name a shared store"}
	}
	bucket, request := w.APIs[t.Upstream].Bucket, throttle.Request{Tenant: t.Tenant}
	if tenant := u.Tenants[t.Tenant]; tenant != nil {
		request.Plan = tenant.Plan
	}
	if err := do(bucket); err != nil {
		return err
	}
	status, err := bucket.StatusOf(s.ctx, request)
	if err == nil {
		t.show(s, status)
	}
	return err
}

func (t *quotaTarget) show(s *session, status throttle.Status) {
	name, state := t.Upstream, "open"
	if t.Tenant != "" {
		name += fmt.Sprintf(", tenant %q", t.Tenant)
	}
	switch {
	case status.Paused > untilResumed/10:
		state = "paused until it is resumed"
	case status.Paused > 0:
		state = "paused for " + admin.Span(status.Paused.Seconds()) + " more"
	case status.Probing:
		state = "probing after a refusal"
	}
	fmt.Fprintf(s.out, "%s: %s\n", name, state)
	if status.OverrideN > 0 {
		fmt.Fprintf(s.out, "  temporary rate: %v, for %s more\n", throttle.Rate(status.OverrideN, status.OverridePeriod), admin.Span(status.OverrideLeft.Seconds()))
	}
	if status.Learned > 0 {
		fmt.Fprintf(s.out, "  learned rate: %.4g/s\n", status.Learned)
	}
	for _, l := range status.Limits {
		fmt.Fprintf(s.out, "  %s: %s could start now", l.Limit, humanize.Comma(l.Remaining))
		if l.Reset > time.Second {
			fmt.Fprintf(s.out, ", full again in %s", admin.Span(l.Reset.Seconds()))
		}
		fmt.Fprintln(s.out)
	}
}

type quotaStatus struct{ quotaTarget }

func (c *quotaStatus) Run(s *session) error {
	return c.change(s, func(*throttle.Bucket) error { return nil })
}

type quotaPause struct {
	quotaTarget
	For config.Duration `help:"How long. Default: until it is resumed." placeholder:"TIME"`
}

func (c *quotaPause) Run(s *session) error {
	return c.change(s, func(b *throttle.Bucket) error {
		return b.Pause(s.ctx, c.Tenant, cmp.Or(time.Duration(c.For), untilResumed))
	})
}

type quotaResume struct{ quotaTarget }

func (c *quotaResume) Run(s *session) error {
	return c.change(s, func(b *throttle.Bucket) error { return b.Resume(s.ctx, c.Tenant) })
}

type quotaReset struct{ quotaTarget }

func (c *quotaReset) Run(s *session) error {
	return c.change(s, func(b *throttle.Bucket) error { return b.Reset(s.ctx, c.Tenant) })
}

type quotaSet struct {
	quotaTarget
	Rate string          `arg:"" help:"Such as 20/s, or off to go back to the configured rate."`
	For  config.Duration `default:"1h" help:"How long it lasts." placeholder:"TIME"`
}

func (c *quotaSet) Run(s *session) error {
	n, period, err := throttle.ParseRate(c.Rate)
	if c.Rate == "off" {
		c.For = 0
	} else if err != nil {
		return config.Mistakes{err.Error()}
	}
	return c.change(s, func(b *throttle.Bucket) error { return b.Override(s.ctx, c.Tenant, n, period, time.Duration(c.For)) })
}
