package consumer

import (
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"
)

// remindEvery is how often the log repeats that something is still wrong.
const remindEvery = 30 * time.Second

// trouble is an unbroken run of failures of one kind of work.
type trouble struct {
	what     string
	count    int
	since    time.Time
	last     error
	loggedAt time.Time
}

// failed records a failure, logs it now and then, and ends a finite run that has failed for too long.
func (r *run) failed(t *trouble, err error) {
	if t.count == 0 {
		t.since = r.now
	}
	t.count, t.last = t.count+1, err
	if r.now.Sub(t.loggedAt) >= remindEvery {
		t.loggedAt = r.now
		r.Logger.Warn(t.what+" failed; trying again", zap.Error(err), zap.Int("failures", t.count))
	}
	if lasted := r.now.Sub(t.since); r.source.Finite && lasted >= r.GiveUp && t.count >= 3 {
		r.giveUp(fmt.Errorf("%s failed for %s: %w", t.what, lasted.Round(time.Second), err))
	}
}

// recovered ends a run of failures.
func (r *run) recovered(t *trouble) {
	if lasted := r.now.Sub(t.since); t.count > 1 && lasted >= time.Second {
		r.Logger.Info(t.what+" succeeded again", zap.Duration("after", lasted))
	}
	t.count = 0
}

func newBackoff(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.5}
}
