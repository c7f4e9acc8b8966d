package admin

import "github.com/prometheus/client_golang/prometheus"

// gauge is one figure of a PipelineReport as a metric. It is absent while the figure is not known.
type gauge struct {
	desc *prometheus.Desc
	read func(*PipelineReport) *float64
}

// collector exports what the monitor knows beyond the consumer's own metrics.
type collector struct {
	monitor *Monitor
	gauges  []gauge
}

func newCollector(m *Monitor) *collector {
	c := &collector{monitor: m}
	add := func(name, help string, read func(*PipelineReport) *float64) {
		c.gauges = append(c.gauges, gauge{prometheus.NewDesc(name, help, []string{"pipeline"}, nil), read})
	}
	add("paceline_backlog_events", "Unfinished events in the source, for the whole fleet.", func(r *PipelineReport) *float64 {
		if r.Backlog == nil {
			return nil
		}
		return new(float64(*r.Backlog))
	})
	add("paceline_cap_calls_per_second", "The rate that the whole fleet may call the upstream at.", func(r *PipelineReport) *float64 { return r.Cap })
	add("paceline_drain_seconds", "Estimated time until the backlog is gone.", func(r *PipelineReport) *float64 { return r.DrainSeconds })
	add("paceline_useful_workers", "Workers that the quota can keep busy on this backlog.", func(r *PipelineReport) *float64 { return new(float64(r.UsefulWorkers)) })
	add("paceline_backlog_outlives_retention", "1 if at this quota the broker will delete events before they are sent.", func(r *PipelineReport) *float64 {
		if r.outlivesRetention {
			return new(1.0)
		}
		return new(0.0)
	})
	return c
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, g := range c.gauges {
		out <- g.desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for _, r := range c.monitor.Report().Pipelines {
		for _, g := range c.gauges {
			if value := g.read(&r); value != nil {
				out <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, *value, r.Name) // YAML's names are UTF-8
			}
		}
	}
}
