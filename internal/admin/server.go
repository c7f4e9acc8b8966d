package admin

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/paceline-go/paceline/consumer"
)

//go:embed page.html
var pageSource string

// Handler serves the admin address, and adds the monitor's metrics to the registry. Nothing that it serves changes anything.
func (m *Monitor) Handler(registry *prometheus.Registry) http.Handler {
	registry.MustRegister(newCollector(m), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	page := template.Must(template.New("page").Funcs(template.FuncMap{
		"comma": humanize.Comma, "span": Span, "plot": newPlot, "rate": rate, "mood": mood,
	}).Parse(pageSource))
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:")
		_ = page.Execute(w, m.Report()) // it fails if the browser has gone
	})
	mux.HandleFunc("GET /status.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(m.Report())
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	// A restart mends no throttle and no outage, so these fail only for a worker that is stuck or not yet reading.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		m.Report()
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		for _, p := range m.Report().Pipelines {
			if p.Source == "" {
				http.Error(w, "pipeline "+p.Name+" has not reached its source", http.StatusServiceUnavailable)
				return
			}
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

func rate(perSecond float64) string {
	if perSecond >= 100 {
		return humanize.Comma(int64(perSecond+0.5)) + "/s"
	}
	return fmt.Sprintf("%.3g/s", perSecond)
}

// mood is the style of a pipeline's summary.
func mood(waiting consumer.Reason) string {
	switch waiting {
	case consumer.WaitStore, consumer.WaitBreaker, consumer.WaitHalted, consumer.WaitBroker:
		return "bad"
	case consumer.WaitPause, consumer.WaitConcurrency:
		return "slow"
	}
	return "good"
}

// plot is a history as the points of SVG lines, 600 wide and 100 high.
type plot struct {
	Calls, Cap string
	Seconds    float64
	Top        float64
}

func newPlot(history []Point) plot {
	p := plot{Seconds: float64(max(60, len(history)))}
	for _, point := range history {
		p.Top = max(p.Top, point.Calls, point.Cap)
	}
	var calls, limit strings.Builder
	for i, point := range history {
		x := 600 * (1 - float64(len(history)-1-i)/p.Seconds)
		fmt.Fprintf(&calls, "%.1f,%.1f ", x, 100-92*point.Calls/max(p.Top, 1e-9))
		if point.Cap > 0 {
			fmt.Fprintf(&limit, "%.1f,%.1f ", x, 100-92*point.Cap/p.Top)
		}
	}
	p.Calls, p.Cap = calls.String(), limit.String()
	return p
}
