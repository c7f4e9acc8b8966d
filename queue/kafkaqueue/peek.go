package kafkaqueue

import (
	"context"
	"iter"

	"github.com/paceline-go/paceline/queue"
)

// Peek yields the messages that the group has yet to finish, without joining it. It ends at the first error.
// Where a backlog is set aside it yields every message from the first of that on, finished or not.
func Peek(ctx context.Context, config Config) iter.Seq2[*queue.Message, error] {
	return func(yield func(*queue.Message, error) bool) {
		err := config.with(func(c *cluster) error { return c.peek(ctx, func(m *queue.Message) bool { return yield(m, nil) }) })
		if err != nil {
			yield(nil, err)
		}
	}
}

func (c *cluster) peek(ctx context.Context, yield func(*queue.Message) bool) error {
	finished, err := c.place(ctx, true)
	if err != nil {
		return err
	}
	all, err := c.awaitBounds(ctx)
	if err != nil {
		return err
	}
	for id := range int32(len(all)) {
		for r, err := range c.scan(ctx, position{id, finished[id].Next(all[id].first)}, all[id].end) {
			if err != nil {
				return err
			}
			if !finished[id].Has(r.Offset) && !isBookmark(r) && !yield(message(c.Topic, id, r)) {
				return nil
			}
		}
	}
	return nil
}
