package consumer

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/paceline-go/paceline/verdict"
)

// metricSet is the collectors that all consumers on one registerer share.
type metricSet struct {
	events, calls               *prometheus.CounterVec
	took, waited, age           *prometheus.HistogramVec
	held, aside, running, state *prometheus.GaugeVec
}

// metrics is one pipeline's part of a metricSet.
type metrics struct {
	done, dead, repeated, released prometheus.Counter
	replaced, postponed            prometheus.Counter
	calls                          [verdict.Stop + 1]prometheus.Counter
	took, waited, age              prometheus.Observer
	held, aside, running           prometheus.Gauge
	waiting                        map[Reason]prometheus.Gauge
}

func newMetricSet(registerer prometheus.Registerer) (*metricSet, error) {
	var err error
	counter := func(name, help, label string) *prometheus.CounterVec {
		return adopt(registerer, &err, prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"pipeline", label}))
	}
	histogram := func(name, help string, buckets []float64) *prometheus.HistogramVec {
		return adopt(registerer, &err, prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{"pipeline"}))
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return adopt(registerer, &err, prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, append([]string{"pipeline"}, labels...)))
	}
	upToDays := []float64{0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 4 * 86400}
	set := &metricSet{
		events:  counter("paceline_events_total", "Events settled, by outcome.", "outcome"),
		calls:   counter("paceline_calls_total", "Calls made, by verdict.", "verdict"),
		took:    histogram("paceline_call_duration_seconds", "Time that a call took.", []float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300}),
		waited:  histogram("paceline_wait_duration_seconds", "Time that an event waited in the worker for its first call.", upToDays),
		age:     histogram("paceline_event_age_seconds", "Time from an event's arrival in its source to its success.", upToDays),
		held:    gauge("paceline_held_events", "Events held in memory."),
		aside:   gauge("paceline_set_aside_events", "Events that were set aside, to be read again."),
		running: gauge("paceline_calls_in_flight", "Calls in flight."),
		state:   gauge("paceline_waiting", "1 for what the pipeline is waiting for, and 0 for the other reasons.", "reason"),
	}
	return set, err
}

// adopt registers a collector, or returns its twin if one is registered already.
func adopt[C prometheus.Collector](registerer prometheus.Registerer, failure *error, collector C) C {
	if registerer == nil {
		return collector
	}
	err := registerer.Register(collector)
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if twin, ok := taken.ExistingCollector.(C); ok {
			return twin
		}
	}
	*failure = errors.Join(*failure, err)
	return collector
}

func (s *metricSet) of(pipeline string) metrics {
	pipeline = clip(pipeline) // a label must be valid UTF-8
	m := metrics{
		done:      s.events.WithLabelValues(pipeline, "done"),
		dead:      s.events.WithLabelValues(pipeline, "dead"),
		repeated:  s.events.WithLabelValues(pipeline, "repeated"),
		released:  s.events.WithLabelValues(pipeline, "released"),
		replaced:  s.events.WithLabelValues(pipeline, "replaced"),
		postponed: s.events.WithLabelValues(pipeline, "postponed"),
		aside:     s.aside.WithLabelValues(pipeline),
		took:      s.took.WithLabelValues(pipeline),
		waited:    s.waited.WithLabelValues(pipeline),
		age:       s.age.WithLabelValues(pipeline),
		held:      s.held.WithLabelValues(pipeline),
		running:   s.running.WithLabelValues(pipeline),
		waiting:   map[Reason]prometheus.Gauge{},
	}
	for kind := verdict.Done; kind <= verdict.Stop; kind++ {
		m.calls[kind] = s.calls.WithLabelValues(pipeline, kind.String())
	}
	for _, reason := range reasons() {
		m.waiting[reason] = s.state.WithLabelValues(pipeline, string(reason))
	}
	return m
}

// publish sets the gauges.
func (m *metrics) publish(held, running int, aside int64, waiting Reason) {
	m.aside.Set(float64(aside))
	m.held.Set(float64(held))
	m.running.Set(float64(running))
	for reason, gauge := range m.waiting {
		if reason == waiting {
			gauge.Set(1)
		} else {
			gauge.Set(0)
		}
	}
}
