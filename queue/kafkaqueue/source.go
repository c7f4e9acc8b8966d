package kafkaqueue

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/queue"
)

const (
	// minSession is the shortest session that brokers allow by default.
	minSession = 6 * time.Second
	// drainCheck is how often an idle source that is to end asks whether the group has finished.
	drainCheck = 200 * time.Millisecond
)

// Source is a queue.Source and a queue.Measurer on one topic.
type Source struct {
	cluster
	options queue.Options
	log     *zap.Logger
	lease   time.Duration
	ends    map[int]kafka.PartitionOffsets // at Open
	stop    context.CancelFunc
	running sync.WaitGroup
	member  string        // owned by belong
	settled chan struct{} // signalled when an ending generation holds nothing

	committing sync.Mutex
	noMetadata bool

	mu       sync.Mutex
	current  *generation
	turn     int       // the partition that the next Fetch starts at
	failed   error     // for the next Fetch to return
	failedAt time.Time // of the latest failure, until Fetch has said that the trouble is over
	changed  chan struct{}
}

// NewSource returns a source that is not yet open.
func NewSource(config Config) *Source {
	return &Source{cluster: connect(config), settled: make(chan struct{}, 1), changed: make(chan struct{}, 1)}
}

// Open implements queue.Source. The lease is the group's session and rebalance timeout.
func (s *Source) Open(ctx context.Context, options queue.Options) (info queue.Info, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if s.Group == "" {
		return info, s.failure(errors.New("a consumer group is needed"))
	}
	if s.ends, err = s.bounds(ctx); err != nil {
		s.transport.CloseIdleConnections()
		return info, s.failure(err)
	}
	s.options, s.log, s.lease = options, cmp.Or(options.Logger, zap.NewNop()), max(options.MinLease, minSession)
	var life context.Context
	life, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.running.Go(func() { s.belong(life) })
	return queue.Info{
		Name: s.name(), Group: s.Group, Lease: s.lease, Ordered: true, Exclusive: true,
		Finite: options.Until != queue.Stopped, Retention: s.retention(ctx),
	}, nil
}

// endOf returns the offset at which reading a partition stops.
func (s *Source) endOf(p *partition) int64 {
	if s.options.Until == queue.CaughtUp {
		return s.ends[p.id].LastOffset
	}
	return math.MaxInt64
}

// update makes a change under the lock and wakes Fetch.
func (s *Source) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *Source) report(err error) {
	s.update(func() {
		if !errors.Is(s.failed, queue.ErrFatal) {
			s.failed, s.failedAt = s.failure(err), time.Now()
		}
	})
}

// Fetch implements queue.Source.
func (s *Source) Fetch(ctx context.Context, count, bytes int) ([]*queue.Message, error) {
	var check <-chan time.Time
	if s.options.Until == queue.Drained {
		check = time.Tick(drainCheck)
	}
	for {
		if messages, err := s.take(count, bytes); len(messages) > 0 || err != nil || s.mended() {
			return messages, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-s.changed:
		case <-check:
			if left, err := s.backlog(ctx); err != nil || left == 0 {
				return nil, cmp.Or(err, io.EOF)
			}
		}
	}
}

// mended reports, once, that nothing has failed for longer than a call can take. On an idle topic
// the consumer would otherwise never learn of it.
func (s *Source) mended() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failedAt.IsZero() || time.Since(s.failedAt) < 2*callTimeout {
		return false
	}
	s.failedAt = time.Time{}
	return true
}

// take hands out buffered messages, from each partition in turn.
func (s *Source) take(count, bytes int) (messages []*queue.Message, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.current
	if g != nil && !g.ending {
		for dry := 0; dry < len(g.partitions) && len(messages) < count && bytes > 0; {
			s.turn++
			p := g.partitions[s.turn%len(g.partitions)]
			if dry++; len(p.buffer) == 0 {
				continue
			}
			messages, bytes, dry = append(messages, p.buffer[0]), bytes-p.buffer[0].Size(), 0
			if p.buffer[0], p.buffer = nil, p.buffer[1:]; len(p.buffer) == 0 && len(p.emptied) == 0 {
				p.emptied <- struct{}{}
			}
		}
		g.held += len(messages)
		unread := func(p *partition) bool { return p.next < s.endOf(p) }
		if len(messages) == 0 && s.options.Until == queue.CaughtUp && !slices.ContainsFunc(g.partitions, unread) {
			return nil, io.EOF
		}
	}
	if len(messages) == 0 || errors.Is(s.failed, queue.ErrFatal) {
		err = s.failed
	}
	s.failed = nil
	return messages, err
}

// generationOf returns the generation of held messages. There is only one, since the next begins once none is held.
func generationOf(messages []*queue.Message) *generation {
	return messages[0].Receipt.(*receipt).generation
}

// Extend implements queue.Source, with a heartbeat.
func (s *Source) Extend(ctx context.Context, messages []*queue.Message) error {
	if len(messages) == 0 {
		return nil
	}
	return s.failure(s.heartbeat(ctx, generationOf(messages)))
}

// Ack implements queue.Source.
func (s *Source) Ack(ctx context.Context, messages []*queue.Message) error {
	if len(messages) == 0 {
		return nil
	}
	g := generationOf(messages)
	s.update(func() {
		for _, m := range messages {
			r := m.Receipt.(*receipt)
			r.partition.finished.Add(r.from, r.to)
		}
	})
	if err := s.commit(ctx, g); err != nil {
		return s.failure(err)
	}
	s.update(func() { s.letGo(g, len(messages)) })
	return nil
}

// Release implements queue.Source. Kafka cannot deliver single records again, so the source asks
// for all its messages back and then starts anew from what has finished.
func (s *Source) Release(_ context.Context, messages []*queue.Message) error {
	if len(messages) > 0 {
		g := generationOf(messages)
		s.end(g, false)
		s.update(func() { s.letGo(g, len(messages)) })
	}
	return nil
}

// Backlog implements queue.Measurer. It counts the whole topic, not only this member's partitions.
func (s *Source) Backlog(ctx context.Context) (int64, error) { return s.backlog(ctx) }

// Close implements queue.Source.
func (s *Source) Close(ctx context.Context) error {
	defer s.transport.CloseIdleConnections()
	s.stop()
	s.running.Wait()
	if s.member != "" {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		// If this fails, the others take over when the session ends.
		_, _ = s.client.LeaveGroup(ctx, &kafka.LeaveGroupRequest{GroupID: s.Group, Members: []kafka.LeaveGroupRequestMember{{ID: s.member}}})
	}
	return nil
}
