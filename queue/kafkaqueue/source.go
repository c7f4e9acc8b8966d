package kafkaqueue

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/queue"
)

const (
	// minSession is the shortest session that brokers allow by default.
	minSession = 6 * time.Second
	// A source that is to end, and holds nothing, asks whether the group has finished: soon, and then ever more rarely.
	firstDrainCheck, lastDrainCheck = 100 * time.Millisecond, 2 * time.Second
)

// Source is a queue.Source, a queue.Measurer and a queue.Rereader on one topic.
type Source struct {
	config   Config
	until    queue.Until
	cluster  *cluster
	group    *group
	failures failures
	stop     context.CancelFunc
	running  sync.WaitGroup
	// rereading has connections of its own, made when first used: on the others a fetch would wait behind a long poll.
	rereading *cluster
}

// NewSource returns a source that is not yet open.
func NewSource(config Config) *Source { return &Source{config: config} }

// Open implements queue.Source. The lease is the group's session and rebalance timeout.
func (s *Source) Open(ctx context.Context, options queue.Options) (info queue.Info, err error) {
	if s.config.Group == "" {
		return info, s.config.failure(errors.New("a consumer group is needed"))
	}
	s.cluster, err = connect(s.config, byID)
	if err != nil {
		return info, s.config.failure(err)
	}
	s.rereading, err = connect(s.config, byID)
	if err != nil {
		s.cluster.client.Close()
		return info, s.config.failure(err)
	}
	changed := newSignal()
	s.until, s.failures.changed = options.Until, changed
	s.group = &group{
		cluster: s.cluster, member: member{cluster: s.cluster, session: max(options.MinLease, minSession)}, log: cmp.Or(options.Logger, zap.NewNop()),
		revoked: options.Revoked, changed: changed, report: func(err error) { s.failures.add(s.config.failure(err)) },
		rereads: !s.config.Bookmarks && options.Until != queue.CaughtUp, resume: options.Resume,
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	if err := s.prepare(ctx, life); err != nil {
		stop()
		s.disconnect()
		return info, s.config.failure(err)
	}
	s.stop = stop
	info = queue.Info{
		Name: s.config.name(), Group: s.config.Group, Lease: s.group.member.session, Ordered: true, Exclusive: true,
		Finite: options.Until != queue.Stopped, Retention: s.cluster.retention(ctx), Rereads: s.group.rereads,
	}
	s.running.Go(func() { s.group.belong(life) })
	return info, nil
}

func (s *Source) disconnect() {
	s.cluster.client.Close()
	s.rereading.client.Close()
}

// prepare finds where the group starts and ends.
func (s *Source) prepare(ctx, life context.Context) error {
	c, g := s.cluster, s.group
	l, err := c.awaitTopic(ctx)
	if err == nil {
		err = errors.Join(c.keepTo(l), s.rereading.keepTo(l))
	}
	if err == nil && c.Bookmarks {
		err = c.checkWrite(ctx) // or events would be sent, and no place kept
	}
	if err != nil {
		return err
	}
	place, err := c.startingPlace(ctx, l, g.log)
	if err == nil && s.until == queue.CaughtUp {
		g.ends, err = c.awaitBounds(ctx)
	}
	if err != nil {
		return err
	}
	remember := sync.OnceFunc(func() { s.running.Go(func() { c.remember(life, l) }) })
	g.committer = &committer{cluster: c, log: g.log, committed: remember}
	if len(place) > 0 {
		remember()
	}
	if c.Bookmarks {
		g.bookmarked, g.committer.bookmarks = place, &bookmarker{cluster: c, opened: map[int32]bool{}}
	}
	return nil
}

// Fetch implements queue.Source.
func (s *Source) Fetch(ctx context.Context, count, bytes int) ([]*queue.Message, error) {
	var check <-chan time.Time
	checkAfter := firstDrainCheck
	if s.until == queue.Drained {
		check = time.After(checkAfter)
	}
	for {
		messages, done := s.group.take(count, bytes)
		if done && s.until == queue.CaughtUp {
			return nil, io.EOF
		}
		if news, err := s.failures.take(len(messages) > 0); news || len(messages) > 0 {
			return messages, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-s.group.changed:
		case <-check:
			if !s.group.hasWork() {
				left, err := s.cluster.backlog(ctx)
				if !passes(err) && (err != nil || left == 0) {
					return nil, cmp.Or(s.config.failure(err), io.EOF)
				}
				checkAfter = min(2*checkAfter, lastDrainCheck)
			}
			check = time.After(checkAfter)
		}
	}
}

// generationOf returns the generation of held messages. There is only one, since the next begins once none is held.
func generationOf(messages []*queue.Message) *generation { return receiptOf(messages[0]).generation }

// Extend implements queue.Source, with a heartbeat.
func (s *Source) Extend(ctx context.Context, messages []*queue.Message) error {
	if len(messages) == 0 {
		return nil
	}
	return s.config.failure(s.group.heartbeat(ctx, generationOf(messages)))
}

// Ack implements queue.Source.
func (s *Source) Ack(ctx context.Context, messages []*queue.Message) error {
	if len(messages) == 0 {
		return nil
	}
	g := generationOf(messages)
	if err := s.group.commit(ctx, g, messages); err != nil {
		return s.config.failure(err)
	}
	g.letGo(len(messages))
	return nil
}

// Release implements queue.Source. Kafka cannot deliver single records again, so the source asks
// for all its messages back and then starts anew from what has finished.
func (s *Source) Release(_ context.Context, messages []*queue.Message) error {
	if len(messages) > 0 {
		g := generationOf(messages)
		s.group.end(g, false)
		g.letGo(len(messages))
	}
	return nil
}

// Backlog implements queue.Measurer. It counts the whole topic, not only this member's partitions.
func (s *Source) Backlog(ctx context.Context) (int64, error) {
	count, err := s.cluster.backlog(ctx)
	return count, s.config.failure(err)
}

// Close implements queue.Source.
func (s *Source) Close(ctx context.Context) error {
	defer s.disconnect()
	last, ended := s.group.current.Load(), true
	if last != nil {
		ended, _ = last.state()
	}
	s.stop()
	s.running.Wait()
	s.group.commitRest(ctx)
	defer s.group.member.leave(ctx)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.config.failure(errors.Join(s.group.close(ctx), s.group.committer.close(ctx, last, !ended)))
}
