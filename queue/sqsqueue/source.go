package sqsqueue

import (
	"context"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/paceline-go/paceline/queue"
)

const (
	// maxHidden is how long SQS lets one receive hide a message, less some slack.
	maxHidden = 12*time.Hour - time.Minute
	// A poll is never cancelled, since it would still take messages. So it is short, for a quick stop.
	poll, finitePoll = 2 * time.Second, time.Second
)

// Source is a queue.Source, a queue.Measurer and a queue.Postponer on one queue.
type Source struct {
	config  Config
	options queue.Options
	lease   time.Duration
	opened  time.Time

	explainWait sync.Once

	mu   sync.Mutex
	held map[string]*queue.Message // by MessageId
	dry  dryness
	// lapsed is set once a held message has come again, which shows that no one extends it.
	lapsed bool
}

// receipt is the latest delivery of a held message. Source.mu guards it.
type receipt struct {
	handle string
	at     time.Time
}

// NewSource returns a source that is not yet open.
func NewSource(config Config) *Source {
	return &Source{config: config, held: map[string]*queue.Message{}, dry: dryness{lag: config.countLag()}}
}

// Open implements queue.Source. The lease is the queue's visibility timeout, unless that is too short.
func (s *Source) Open(ctx context.Context, options queue.Options) (queue.Info, error) {
	d, err := s.config.Describe(ctx)
	if err != nil {
		return queue.Info{}, err
	}
	if options.Until == queue.CaughtUp {
		options.MinLease += s.dry.lag // so that what it holds does not come again while it waits for the counts
	}
	s.options, s.opened = options, time.Now()
	s.lease = min(max(d.Visibility, options.MinLease+time.Second-1, time.Second).Truncate(time.Second), maxHidden-poll)
	info := queue.Info{
		Name: s.config.name(), Lease: s.lease, MaxFetch: batchSize, Ordered: s.config.fifo(),
		Finite: options.Until != queue.Stopped, Retention: d.Retention, MaxReceives: d.MaxReceives, MaxDelay: s.maxDelay(),
		// Extend revokes a lease once a whole one no longer fits. One of 11 hours needs no extending in its first.
		LongestHold: max(maxHidden-s.lease, time.Hour),
	}
	if d.DeadLetterQueue != "" {
		info.DeadLetters = NewSink(Config{Client: s.config.Client, Queue: d.DeadLetterQueue, IDs: s.config.IDs})
	}
	return info, nil
}

// Fetch implements queue.Source.
func (s *Source) Fetch(ctx context.Context, count, _ int) ([]*queue.Message, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	wait := poll
	if s.options.Until != queue.Stopped {
		wait = finitePoll
	}
	polling, cancel := context.WithTimeout(context.WithoutCancel(ctx), wait+callTimeout)
	defer cancel()
	// The lease is dated from before the poll, so the poll's length is asked for on top.
	began, hidden := time.Now(), s.hiding()+wait
	out, err := s.config.Client.ReceiveMessage(polling, &sqs.ReceiveMessageInput{
		QueueUrl: &s.config.Queue, MaxNumberOfMessages: int32(min(count, batchSize)),
		WaitTimeSeconds: seconds(wait), VisibilityTimeout: seconds(hidden), MessageAttributeNames: []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
	}, keepReplies)
	if err != nil {
		return nil, s.config.failure(err)
	}
	var messages []*queue.Message
	repeats := 0
	for i := range out.Messages {
		m := s.config.decode(&out.Messages[i])
		if !s.hold(m, receipt{aws.ToString(out.Messages[i].ReceiptHandle), began}, began.Add(hidden)) {
			repeats++
			continue
		}
		// One that came after a catching-up source was opened stays held until Close.
		if s.options.Until != queue.CaughtUp || !m.Time.After(s.opened) {
			messages = append(messages, m)
		}
	}
	if len(messages) > 0 {
		s.mu.Lock()
		s.dry.reset()
		s.mu.Unlock()
		return messages, nil
	}
	if s.options.Until == queue.Stopped || len(out.Messages) == batchSize && repeats < batchSize { // a full reply may have had no room for more
		return nil, nil
	}
	return nil, s.endIfDry(ctx, began, repeats == batchSize)
}

// hiding returns how long to hide what a poll takes. Where a catching-up source's leases lapse, that
// grows with its age, so that each message comes only a few times however long the queue is.
func (s *Source) hiding() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.lapsed || s.options.Until != queue.CaughtUp {
		return s.lease
	}
	return min(s.lease+4*time.Since(s.opened), maxHidden-poll).Truncate(time.Second)
}

func seconds(d time.Duration) int32 { return int32(d / time.Second) }

// hold notes a delivery and reports whether the message is new. A held one only gets the newer receipt.
func (s *Source) hold(m *queue.Message, r receipt, until time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first := s.held[m.ID]; first != nil {
		*first.Receipt.(*receipt) = r
		first.Lease.Renew(until)
		s.lapsed = true
		return false
	}
	m.Receipt, m.Lease = &r, queue.NewLease(until)
	s.held[m.ID] = m
	return true
}

// Backlog implements queue.Measurer.
func (s *Source) Backlog(ctx context.Context) (int64, error) {
	d, err := s.config.Describe(ctx)
	return d.Visible + d.Hidden, err
}
