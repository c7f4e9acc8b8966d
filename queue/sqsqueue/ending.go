package sqsqueue

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/queue"
)

const (
	// awsCountLag is how long AWS says that its counts may take to show a message.
	awsCountLag = time.Minute
	// confirmation is how long polls must go on finding nothing once the counts can be trusted: two of them.
	confirmation = 3 * finitePoll / 2
	// patience is how much longer a source that is catching up waits for messages that are counted but do not come.
	patience = 10 * finitePoll
)

// countLag returns how old the queue's counts may be. An emulator's are exact. It is known by
// a host that AWS never puts in a queue's URL: an IP address, a bare name, or one under localhost.
func (c Config) countLag() time.Duration {
	address, err := url.Parse(c.Queue)
	if err != nil || address.Host == "" {
		return awsCountLag
	}
	labels := strings.Split(address.Hostname(), ".")
	numeric := strings.Trim(address.Hostname(), "0123456789.") == ""
	if numeric || len(labels) == 1 || slices.Contains(labels, "localhost") {
		return 0
	}
	return awsCountLag
}

// dryness measures the evidence that a queue has no more messages. A long poll cannot see a hidden
// message and now and then misses a visible one, while the counts see both, but late. So a source
// ends only when the two have agreed for longer than the counts can lag.
type dryness struct {
	lag      time.Duration
	last     time.Time     // when the latest poll ended
	idle     time.Duration // spent polling since a message was handed out or finished
	steady   time.Duration // the last part of that time, in which anyCount did not change
	anyCount bool
}

func (d *dryness) reset() { *d = dryness{lag: d.lag} }

// observe notes a poll that found nothing to hand out, and whether the counts then showed more.
// Polls that overlap count once, and a pause between polls counts for little.
func (d *dryness) observe(began, now time.Time, anyCount bool) {
	watched := now.Sub(began)
	if !d.last.IsZero() {
		watched = min(now.Sub(d.last), watched+finitePoll)
	}
	if anyCount != d.anyCount {
		d.steady = 0
	}
	d.last, d.idle, d.steady, d.anyCount = now, d.idle+watched, d.steady+watched, anyCount
}

// settled reports whether the counts have said the same for longer than they can lag.
func (d *dryness) settled() bool { return d.steady > d.lag+confirmation }

// overdue reports whether the counts have had time both to forget finished messages and to settle.
func (d *dryness) overdue() bool { return d.idle >= 2*d.lag+patience }

// endIfDry returns io.EOF if the source has ended, after a poll that found nothing to hand out.
// A reply that was crowded with held messages is no sign that others are out of reach.
func (s *Source) endIfDry(ctx context.Context, began time.Time, crowded bool) error {
	d, err := s.config.Describe(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	left, catchingUp := d.Visible+d.Hidden, s.options.Until == queue.CaughtUp
	if catchingUp {
		left -= int64(len(s.held))
	} else if left == 0 && slices.ContainsFunc(slices.Collect(maps.Values(s.held)), leased) {
		left = 1
	}
	idle := s.dry.idle
	s.dry.observe(began, time.Now(), left > 0)
	if crowded {
		s.dry.idle = idle
	}
	if left <= 0 && s.dry.lag > 0 && s.options.Logger != nil {
		s.explainWait.Do(func() {
			s.options.Logger.Info("the queue looks empty; waiting to be sure, as SQS's counts lag", zap.Duration("wait", s.dry.lag))
		})
	}
	switch {
	case left <= 0 && s.dry.settled():
		return io.EOF
	case !catchingUp || !s.dry.overdue():
		return nil
	case !s.dry.settled(): // the counts keep changing as later messages come
		return io.EOF
	case s.config.fifo() && len(s.held) > 0: // the rest of a group cannot come while we hold its head
		return io.EOF
	}
	return s.config.failure(fmt.Errorf("about %d more messages are counted but do not come: they are delayed, or another reader holds them", left))
}
