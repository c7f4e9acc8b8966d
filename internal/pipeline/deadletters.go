package pipeline

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/paceline-go/paceline/internal/config"
	"github.com/paceline-go/paceline/internal/connect"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/filequeue"
	"github.com/paceline-go/paceline/queue/kafkaqueue"
	"github.com/paceline-go/paceline/queue/sqsqueue"
	"github.com/paceline-go/paceline/tokens"
)

// DeadLetters is one pipeline's dead letters. Other pipelines may keep theirs in the same place.
type DeadLetters struct {
	Place *config.Place
	// Destination and Start are for the progress of a redrive from a file.
	Destination filequeue.Destination
	Start       filequeue.Start

	pipeline  string
	connector *connect.Connector
}

// FindDeadLetters returns where a pipeline's dead letters go, by its settings or by default.
func FindDeadLetters(ctx context.Context, connector *connect.Connector, name string, p *config.Pipeline) (*DeadLetters, error) {
	d := &DeadLetters{Place: p.DeadLetter, pipeline: name, connector: connector}
	switch {
	case d.Place != nil:
	case p.From.SQS == nil:
		d.Place = &config.Place{File: filequeue.DeadLetterPath(connector.File(p.From.File).Path)}
	default:
		q, err := connector.SQS(p.From.SQS)
		if err != nil {
			return nil, err
		}
		described, err := q.Describe(ctx)
		if err != nil {
			return nil, err
		} else if described.DeadLetterQueue == "" {
			return nil, config.Mistakes{"the pipeline has no dead_letter, and its queue has no redrive policy"}
		}
		d.Place = &config.Place{SQS: &config.SQS{Queue: described.DeadLetterQueue, KeepSNSEnvelope: q.KeepSNSEnvelope}}
	}
	return d, nil
}

// In a file or a topic, each pipeline has a position of its own.
func (d *DeadLetters) file() filequeue.Config {
	return filequeue.Config{
		Path: d.Place.File, Progress: d.Place.File + "." + url.QueryEscape(d.pipeline) + ".progress",
		Destination: d.Destination, Start: d.Start,
	}
}

func (d *DeadLetters) topic() kafkaqueue.Config {
	topic := d.connector.Kafka(d.Place.Kafka)
	topic.Group, topic.Bookmarks = cmp.Or(topic.Group, "paceline-redrive")+"."+d.pipeline, true
	return topic
}

// None reports whether the place is a file that no dead letter has created.
func (d *DeadLetters) None() bool {
	_, err := os.Stat(d.Place.File)
	return d.Place.File != "" && errors.Is(err, fs.ErrNotExist)
}

func (d *DeadLetters) owns(m *queue.Message) bool {
	return m.Trail == nil || m.Trail.Pipeline == d.pipeline
}

// Source returns a source of the dead letters, each with the token that it is to be sent with.
func (d *DeadLetters) Source(newTokens bool) (queue.Source, error) {
	s := &redriven{letters: d, newTokens: newTokens}
	switch {
	case d.Place.SQS != nil:
		q, err := d.connector.SQS(d.Place.SQS)
		s.Source = sqsqueue.NewSource(q)
		return s, err
	case d.Place.Kafka != nil:
		s.Source = kafkaqueue.NewSource(d.topic())
	default:
		s.Source = filequeue.NewSource(d.file())
	}
	return s, nil
}

type redriven struct {
	queue.Source
	letters   *DeadLetters
	newTokens bool
}

// Open declares that nothing can be set aside: a letter read again would not pass through Fetch, which gives it its token.
func (s *redriven) Open(ctx context.Context, options queue.Options) (queue.Info, error) {
	options.Resume = nil
	info, err := s.Source.Open(ctx, options)
	info.Rereads, info.MaxDelay = false, 0
	return info, err
}

func (s *redriven) Fetch(ctx context.Context, count, bytes int) ([]*queue.Message, error) {
	messages, err := s.Source.Fetch(ctx, count, bytes)
	others := slices.DeleteFunc(slices.Clone(messages), s.letters.owns)
	if s.letters.Place.SQS == nil && len(others) > 0 { // on SQS they go back at Close
		err = cmp.Or(s.Ack(context.WithoutCancel(ctx), others), err)
	}
	messages = slices.DeleteFunc(messages, func(m *queue.Message) bool { return !s.letters.owns(m) })
	for _, m := range messages {
		// One that SQS moved by itself has no reason. Its token is in its trail if it was postponed, or else comes from its MessageId.
		trail := *cmp.Or(m.Trail, &queue.Trail{Pipeline: s.letters.pipeline})
		trail.Reason = cmp.Or(trail.Reason, "moved by the broker")
		if trail.Token = m.TokenFor(s.letters.pipeline); s.newTokens {
			trail.Token = tokens.Derive(trail.Token, "anew", m.Identity) // the same if the redrive is interrupted
		}
		m.Trail, m.Time = &trail, time.Time{} // a redrive starts its max_age anew
	}
	return messages, err
}

// List yields the dead letters that have not been redriven, and leaves them where they are.
func (d *DeadLetters) List(ctx context.Context) iter.Seq2[*queue.Message, error] {
	return func(yield func(*queue.Message, error) bool) {
		own := func(m *queue.Message, err error) bool { return err == nil && !d.owns(m) || yield(m, err) }
		switch {
		case d.None():
		case d.Place.File != "":
			filequeue.Peek(d.file())(own)
		case d.Place.Kafka != nil:
			kafkaqueue.Peek(ctx, d.topic())(own)
		default:
			stopped := errors.New("stopped")
			err := d.eachBatch(ctx, false, func(_ queue.Source, messages []*queue.Message) error {
				if slices.ContainsFunc(messages, func(m *queue.Message) bool { return !yield(m, nil) }) {
					return stopped
				}
				return nil
			})
			if err != nil && !errors.Is(err, stopped) {
				yield(nil, err)
			}
		}
	}
}

// Move sends the dead letters to a sink, and deletes each once the sink has it.
func (d *DeadLetters) Move(ctx context.Context, sink queue.Sink, newTokens bool) (moved int, err error) {
	err = d.eachBatch(ctx, newTokens, func(source queue.Source, messages []*queue.Message) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second) // an interrupt waits for the batch
		defer cancel()
		for _, m := range messages {
			m.Trail = &queue.Trail{Pipeline: m.Trail.Pipeline, Token: m.Trail.Token}
		}
		outcomes := queue.Each(sink.Send(ctx, messages...), len(messages))
		var sent []*queue.Message
		for i, m := range messages {
			if outcomes[i] == nil {
				sent = append(sent, m)
			}
		}
		moved += len(sent)
		return errors.Join(source.Ack(ctx, sent), outcomes.Err())
	})
	return moved, err
}

func (d *DeadLetters) eachBatch(ctx context.Context, newTokens bool, use func(queue.Source, []*queue.Message) error) (err error) {
	source, err := d.Source(newTokens)
	if err == nil {
		_, err = source.Open(ctx, queue.Options{Until: queue.CaughtUp, MinLease: 30 * time.Second})
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close(context.WithoutCancel(ctx))) }()
	for {
		messages, err := source.Fetch(ctx, 200, 8<<20)
		if len(messages) > 0 {
			err = cmp.Or(use(source, messages), err)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, context.Canceled) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
