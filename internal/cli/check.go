package cli

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/paceline-go/paceline/internal/config"
	"github.com/paceline-go/paceline/internal/connect"
	"github.com/paceline-go/paceline/queue/kafkaqueue"
)

type checkCommand struct {
	configFlag
	Connect bool `help:"Also reach the store, the APIs' hosts, the sources and the sinks, and look for what will hurt. No event is read or sent."`
}

func (c *checkCommand) Run(s *session) error {
	file, err := config.Load(c.Config)
	if err != nil {
		return err
	}
	store, err := s.connector.Store(file.Store)
	if err != nil {
		return err
	}
	defer store.Close()
	fmt.Fprintf(s.out, "store %v\n", store.Address)
	for _, name := range slices.Sorted(maps.Keys(file.Upstreams)) {
		fmt.Fprintf(s.out, "upstream %s\n", name)
		for _, line := range file.Upstreams[name].Built.Explained {
			fmt.Fprintf(s.out, "  %s\n", line)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(file.Pipelines)) {
		p := file.Pipelines[name]
		fmt.Fprintf(s.out, "pipeline %s\n  from %v to %s\n", name, p.From, p.To)
		if p.Batch != nil && p.Batch.Results == "" {
			fmt.Fprintln(s.out, "  WARNING: its batch has no results setting, so a 2xx that reports one bad event makes dead letters of the whole batch,",
				"and one that reports it in words of its own is taken for a success")
		}
	}
	if c.Connect && !reachAll(s, file, store) {
		return errors.New("the configuration is well formed, but would not run")
	}
	fmt.Fprintf(s.out, "%s is good.\n", c.Config)
	return nil
}

func reachAll(s *session, file *config.File, store *connect.Store) (good bool) {
	good = true
	show := func(what string, f connect.Finding) {
		if f.Err != nil {
			good = false
			failure := f.Err.Error()
			if !strings.HasPrefix(failure, what+" at ") {
				failure = what + ": " + failure
			}
			fmt.Fprintf(s.out, "FAILED  %s\n", failure)
		} else {
			fmt.Fprintf(s.out, "ok      %s: %s\n", what, f.Note)
		}
		for _, warning := range f.Warnings {
			fmt.Fprintf(s.out, "WARNING %s: %s\n", what, warning)
		}
	}
	found := connect.Finding{Note: "reached", Err: store.Reach(s.ctx, s.console.log)}
	var knownGroups kafkaqueue.Memory
	if found.Err == nil {
		knownGroups = store.KnownGroups()
		found.Warnings = store.Warnings(s.ctx, slices.ContainsFunc(slices.Collect(maps.Values(file.Upstreams)), func(u *config.Upstream) bool { return u.Built.Slow }))
	}
	show("store", found)
	for _, name := range slices.Sorted(maps.Keys(file.Upstreams)) {
		u := file.Upstreams[name]
		if address, err := url.Parse(u.URL); err == nil && address.Host != "" {
			show("upstream "+name, connect.InspectHost(s.ctx, address, u.Built.Client.TLS))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(file.Pipelines)) {
		p := file.Pipelines[name]
		show(p.From.String(), s.connector.InspectSource(s.ctx, p, knownGroups))
		for _, sink := range []*config.Place{p.DeadLetter, p.Results} {
			if sink != nil {
				show(sink.String(), s.connector.InspectSink(s.ctx, sink))
			}
		}
	}
	return good
}
