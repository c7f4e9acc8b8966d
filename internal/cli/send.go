package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/paceline-go/paceline/internal/config"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/filequeue"
	"github.com/paceline-go/paceline/upstream"
)

type sendCommand struct {
	configFlag
	Pipeline string `arg:""`
	Key      string `help:"The field that becomes the Kafka key or the SQS message group. Default: the pipeline's order_by." placeholder:"FIELD"`
}

func (*sendCommand) Help() string {
	return "Example:\n\n\tworker send --config paceline.yaml contacts < events.jsonl"
}

func loadPipeline(path, name string) (*config.File, *config.Pipeline, error) {
	file, err := config.Load(path)
	if err != nil {
		return nil, nil, err
	}
	p, err := file.Pipeline(name)
	return file, p, err
}

func (c *sendCommand) Run(s *session) error {
	_, p, err := loadPipeline(c.Config, c.Pipeline)
	if err != nil {
		return err
	} else if p.From.File == "-" {
		return config.Mistakes{"the pipeline reads standard input: pipe the events to worker run"}
	}
	key := p.Built.OrderBy
	if c.Key != "" {
		field, err := upstream.ParseField(c.Key)
		if key = &field; err != nil {
			return config.Mistakes{"--key: " + err.Error()}
		}
	}
	sink, err := s.connector.Sink(s.ctx, p.From, false)
	if err != nil {
		return err
	}
	defer sink.Close()
	input := filequeue.NewSource(s.connector.File("-"))
	if _, err := input.Open(s.ctx, queue.Options{}); err != nil {
		return err
	}
	defer input.Close(s.ctx)
	t := transfer{session: s, sink: sink, key: key}
	for err == nil {
		var messages []*queue.Message
		if messages, err = input.Fetch(s.ctx, 1000, 8<<20); err == nil {
			err = errors.Join(t.send(messages), s.ctx.Err())
		}
	}
	fmt.Fprintf(s.out, "sent %s %s to %v\n", humanize.Comma(t.sent), english.PluralWord(int(t.sent), "event", ""), p.From)
	if !errors.Is(err, io.EOF) {
		return err
	} else if t.refused > 0 {
		return fmt.Errorf("%s %s not sent", humanize.Comma(t.refused), english.PluralWord(int(t.refused), "line was", "lines were"))
	}
	return nil
}

// transfer is one run of worker send.
type transfer struct {
	*session
	sink          queue.Sink
	key           *upstream.Field
	sent, refused int64
}

// send names each line that it cannot send. It fails if the cause is not the line's own.
func (t *transfer) send(messages []*queue.Message) (failure error) {
	refuse := func(m *queue.Message, why error) {
		t.refused++
		fmt.Fprintf(t.err, "%s: not sent: %v\n", m.ID, why)
	}
	var good []*queue.Message
	for _, m := range messages {
		if m.Invalid == nil && t.key != nil && len(m.Key) == 0 {
			var key string
			key, m.Invalid = t.key.Text(&upstream.Event{Body: m.Body, Attribute: m.Attribute})
			m.Key = []byte(key)
		}
		if m.Invalid != nil {
			refuse(m, m.Invalid)
		} else {
			good = append(good, m)
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), time.Minute)
	defer cancel()
	outcomes := queue.Each(t.sink.Send(ctx, good...), len(good))
	allFailed := len(outcomes.Unwrap()) == len(good)
	for i, err := range outcomes {
		switch {
		case err == nil:
			t.sent++
		case errors.Is(err, queue.ErrTooLarge):
			refuse(good[i], err)
		case allFailed:
			return fmt.Errorf("nothing was sent from %s on: %w", good[i].ID, err)
		default:
			refuse(good[i], err)
			failure = fmt.Errorf("nothing was sent after %s", messages[len(messages)-1].ID)
		}
	}
	return failure
}
