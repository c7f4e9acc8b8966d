package kafkaqueue

import (
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/paceline-go/paceline/queue"
)

// Peek yields the messages that the group has yet to finish, without joining it. It ends at the first error.
func Peek(ctx context.Context, config Config) iter.Seq2[*queue.Message, error] {
	return func(yield func(*queue.Message, error) bool) {
		c := connect(config)
		defer c.transport.CloseIdleConnections()
		all, err := c.standings(ctx)
		for _, id := range slices.Sorted(maps.Keys(all)) {
			at := all[id]
			for offset := at.finished.Next(at.first); err == nil && offset < at.end; {
				var records []record
				records, offset, err = c.read(ctx, id, offset)
				for _, r := range records {
					if !at.finished.Has(r.offset) && !yield(r.Message, nil) {
						return
					}
				}
			}
		}
		if err != nil {
			yield(nil, c.failure(err))
		}
	}
}
