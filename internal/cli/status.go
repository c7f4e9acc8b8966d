package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/paceline-go/paceline/internal/admin"
	"github.com/paceline-go/paceline/internal/config"
)

type statusCommand struct {
	Config string `env:"PACELINE_CONFIG" help:"Take the admin address from this file." placeholder:"FILE" short:"c"`
	Admin  string `help:"The worker's admin address. Default: 127.0.0.1:9090." placeholder:"HOST:PORT"`
	JSON   bool   `help:"Print JSON." name:"json"`
}

func (c *statusCommand) Run(s *session) error {
	if c.Admin == "" && c.Config != "" {
		file, err := config.Load(c.Config)
		if err != nil {
			return err
		}
		if c.Admin = file.Admin; c.Admin == "" {
			return config.Mistakes{c.Config + " has no admin address: add one, such as admin: 127.0.0.1:9090"}
		}
	}
	address := strings.TrimPrefix(cmp.Or(c.Admin, "127.0.0.1:9090"), "http://")
	reply, err := (&http.Client{Timeout: 5 * time.Second}).Get("http://" + strings.TrimSuffix(address, "/") + "/status.json")
	if err != nil {
		return fmt.Errorf("no worker answers at %s: %w", address, err)
	}
	defer reply.Body.Close()
	var report admin.Report
	if err := json.NewDecoder(reply.Body).Decode(&report); err != nil || report.Version == "" {
		return fmt.Errorf("what answers at %s is not a worker's admin address", address)
	}
	if c.JSON {
		return json.NewEncoder(s.out).Encode(report)
	}
	for _, p := range report.Pipelines {
		fmt.Fprintf(s.out, "%s (%s to %s)\n  %s\n", p.Name, p.Source, p.Upstream, p.Summary)
		for _, warning := range p.Warnings {
			fmt.Fprintf(s.out, "  WARNING: %s\n", warning)
		}
		fmt.Fprintf(s.out, "  this worker: %.1f calls/s, %d in flight, %s done, %s throttled, %s dead%s%s%s\n",
			p.Rate, p.InFlight, humanize.Comma(p.Done), humanize.Comma(p.Throttled), humanize.Comma(p.Dead),
			ifAny(p.Replaced, "replaced"), ifAny(p.SetAside, "set aside"), ifAny(p.Postponed, "postponed"))
		for _, t := range p.Tenants[:min(3, len(p.Tenants))] {
			fmt.Fprintf(s.out, "  tenant %q: %d held%s %s\n", t.Name, t.Held, ifAny(t.SetAside, "set aside"), t.Halted)
		}
		for _, f := range p.Failures[:min(3, len(p.Failures))] {
			fmt.Fprintf(s.out, "  %s %s, %s: %q\n", f.At.Local().Format(time.TimeOnly), f.ID, f.Outcome, f.Reason)
		}
	}
	return nil
}

// ifAny returns a count as one more item of a list, or nothing if it is 0.
func ifAny(count int64, what string) string {
	if count == 0 {
		return ""
	}
	return ", " + humanize.Comma(count) + " " + what
}
