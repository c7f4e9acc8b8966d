package admin

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/paceline-go/paceline/consumer"
)

// back returns the sample of n seconds ago, or the oldest.
func (w *watch) back(n int) sample { return w.samples[max(0, len(w.samples)-1-n)] }

// forecast fills in what follows from the recent samples. It takes no account of events yet to arrive.
func (w *watch) forecast(r *PipelineReport, s consumer.Status) {
	last, lately := w.back(0), w.back(recent)
	r.Rate = float64(last.counts.Calls-lately.counts.Calls) / last.at.Sub(lately.at).Seconds()
	if r.Backlog == nil || *r.Backlog == 0 {
		return
	}
	backlog, perCall := float64(*r.Backlog), float64(max(1, w.Config.Built.Consumer.BatchSize))*w.eventsPerSent()
	// A daily quota may be slower in the long run than the pace is now.
	quota := w.API.Config().Built.Cap
	if r.Cap != nil && (w.bucket.OverrideN > 0 || *r.Cap < quota) {
		quota = *r.Cap
	}
	atQuota := backlog / (quota * perCall)
	stopped := []consumer.Reason{consumer.WaitPause, consumer.WaitStore, consumer.WaitBreaker, consumer.WaitHalted, consumer.WaitBroker}
	switch speed := w.speed(backlog); {
	case slices.Contains(stopped, r.Waiting):
	case r.Waiting == consumer.WaitLimit && r.Cap != nil && w.API.Config().Built.OnlyCap && w.Config.From.File == "":
		r.DrainSeconds = new(backlog / (*r.Cap * perCall)) // other workers use the rest of the cap
	case speed > 0:
		r.DrainSeconds = new(backlog / speed)
	}
	if retention := s.Source.Retention.Seconds(); retention > 0 && atQuota > retention {
		r.outlivesRetention = true
		r.Warnings = append(r.Warnings, fmt.Sprintf("At this quota the backlog needs %s, and the broker deletes events after %s: raise the retention or the quota.", Span(atQuota), Span(retention)))
	}
	r.UsefulWorkers = w.usefulWorkers(backlog/perCall, r.Cap)
}

// eventsPerSent returns how many events each one sent has lately finished: itself, and those that it replaced.
func (w *watch) eventsPerSent() float64 {
	last, earlier := w.back(0).counts, w.back(trend).counts
	sent := last.Done + last.Dead - earlier.Done - earlier.Dead
	if sent == 0 {
		return 1
	}
	return float64(finished(last)-finished(earlier)) / float64(sent)
}

// speed returns the events a second by which the backlog has shrunk, or this worker's own if that is more.
func (w *watch) speed(backlog float64) float64 {
	last, lately := w.back(0), w.back(recent)
	speed := float64(finished(last.counts)-finished(lately.counts)) / last.at.Sub(lately.at).Seconds()
	if earlier := w.back(trend); earlier.backlog != nil {
		speed = max(speed, (float64(*earlier.backlog)-backlog)/last.at.Sub(earlier.at).Seconds())
	}
	return speed
}

// usefulWorkers uses Little's law: the calls in flight at the full quota are its rate times a call's length.
func (w *watch) usefulWorkers(callsLeft float64, limit *float64) int {
	last, earlier := w.back(0), w.back(trend)
	calls := float64(last.counts.Calls - earlier.counts.Calls)
	if calls == 0 {
		return 1
	}
	rate := calls / last.at.Sub(earlier.at).Seconds()
	if limit != nil {
		rate = *limit
	}
	inFlight := min(callsLeft, rate*(last.inCalls-earlier.inCalls).Seconds()/calls)
	return max(1, int(math.Ceil(inFlight/float64(cmp.Or(w.Config.Built.Consumer.Concurrency, consumer.DefaultConcurrency)))))
}
