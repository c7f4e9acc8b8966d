package throttle

import (
	"errors"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// metrics counts a bucket's decisions. A nil *metrics counts nothing.
type metrics struct {
	granted, rejected, storeError prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer, bucket string) (*metrics, error) {
	decisions := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "paceline_throttle_decisions_total",
		Help: "Requests for tokens, by bucket and result: granted, rejected or store_error.",
	}, []string{"bucket", "result"})
	if err := registerer.Register(decisions); err != nil {
		var registered prometheus.AlreadyRegisteredError
		if !errors.As(err, &registered) {
			return nil, err
		}
		var ok bool
		if decisions, ok = registered.ExistingCollector.(*prometheus.CounterVec); !ok {
			return nil, err
		}
	}
	bucket = strings.ToValidUTF8(bucket, "?")
	return &metrics{
		granted:    decisions.WithLabelValues(bucket, "granted"),
		rejected:   decisions.WithLabelValues(bucket, "rejected"),
		storeError: decisions.WithLabelValues(bucket, "store_error"),
	}, nil
}

// count records the outcome of a request. One that its caller cancelled is no decision.
func (m *metrics) count(err error) {
	switch {
	case m == nil:
	case err == nil:
		m.granted.Inc()
	case errors.Is(err, ErrStoreDown):
		m.storeError.Inc()
	case errors.Is(err, ErrTimeout), errors.Is(err, ErrTooCostly):
		m.rejected.Inc()
	}
}
