package admin

import (
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/paceline-go/paceline/consumer"
)

// Report is the state of a worker, as /status.json gives it. It holds no secret and no event's body.
type Report struct {
	Version   string           `json:"version"`
	Store     string           `json:"store"`
	Pipelines []PipelineReport `json:"pipelines"`
}

// PipelineReport is one pipeline's part of a Report. A figure that is not known is null.
type PipelineReport struct {
	Name     string `json:"name"`
	Source   string `json:"source"`
	Upstream string `json:"upstream"`
	// Summary says in a sentence what the pipeline waits for and when it will be empty.
	Summary  string          `json:"summary"`
	Warnings []string        `json:"warnings"`
	Waiting  consumer.Reason `json:"waiting"`
	Detail   string          `json:"detail"`

	// Backlog, Cap, DrainSeconds and UsefulWorkers are the fleet's. The rest is this worker's.
	Backlog       *int64   `json:"backlog"`
	Cap           *float64 `json:"cap_per_second"`
	DrainSeconds  *float64 `json:"drain_seconds"`
	UsefulWorkers int      `json:"useful_workers"`
	Rate          float64  `json:"calls_per_second"`
	Done          int64    `json:"done"`
	Dead          int64    `json:"dead"`
	Replaced      int64    `json:"replaced"`
	Postponed     int64    `json:"postponed"`
	SetAside      int64    `json:"set_aside"`
	Throttled     int64    `json:"throttled"`
	Held          int      `json:"held"`
	InFlight      int      `json:"in_flight"`

	History  []Point   `json:"history"`
	Tenants  []Tenant  `json:"tenants"`
	Failures []Failure `json:"failures"`

	outlivesRetention bool
}

// Point is one second of a pipeline's history. Cap is 0 if there is none.
type Point struct {
	At    time.Time `json:"at"`
	Calls float64   `json:"calls"`
	Cap   float64   `json:"cap"`
}

// Tenant is one of those with the most events held or set aside.
type Tenant struct {
	Name     string `json:"name"`
	Held     int    `json:"held"`
	SetAside int64  `json:"set_aside"`
	Halted   string `json:"halted,omitempty"`
}

// Failure is a failed call or a dead letter.
type Failure struct {
	At      time.Time `json:"at"`
	ID      string    `json:"event"`
	Tenant  string    `json:"tenant,omitempty"`
	Outcome string    `json:"outcome"`
	Reason  string    `json:"reason"`
}

func (r *PipelineReport) summarize(paused time.Duration) string {
	why := map[consumer.Reason]string{
		consumer.WaitEvents:      "Idle: there is no event for this worker",
		consumer.WaitLimit:       "Draining at the cap",
		consumer.WaitTenantLimit: "Each tenant is waiting for its own limit or pause",
		consumer.WaitPause:       "Paused by a refusal from the API or by an operator",
		consumer.WaitStore:       "Stopped: the store is down",
		consumer.WaitBreaker:     "Stopped: the API is down, and is being probed",
		consumer.WaitHalted:      "Halted until someone mends the cause",
		consumer.WaitBroker:      "Stopped: the source or a sink is failing",
		consumer.WaitConcurrency: "Limited by this worker's concurrency: raise it, or add workers",
		consumer.WaitCalls:       "Waiting for calls in flight, or to retry them",
		consumer.WaitNothing:     "Not running",
	}[r.Waiting]
	switch {
	case r.Waiting == consumer.WaitPause && paused > 365*24*time.Hour:
		why = "Paused by an operator, until worker quota resume"
	case r.Waiting == consumer.WaitPause && paused > 0:
		why += ", for " + Span(paused.Seconds()) + " more"
	case r.Waiting != consumer.WaitPause && r.Detail != "":
		why += " (" + r.Detail + ")"
	}
	switch {
	case r.Backlog == nil || *r.Backlog == 0:
		return why + "."
	case r.DrainSeconds == nil:
		return fmt.Sprintf("%s. %s events are left.", why, humanize.Comma(*r.Backlog))
	}
	return fmt.Sprintf("%s. %s events are left, and will take about %s.", why, humanize.Comma(*r.Backlog), Span(*r.DrainSeconds))
}

// Span writes a number of seconds roughly.
func Span(seconds float64) string {
	switch {
	case seconds < 120:
		return fmt.Sprintf("%.0f s", math.Ceil(seconds))
	case seconds < 2*3600:
		return fmt.Sprintf("%.0f min", seconds/60)
	case seconds < 48*3600:
		return fmt.Sprintf("%.1f h", seconds/3600)
	}
	return fmt.Sprintf("%.1f days", seconds/86400)
}
