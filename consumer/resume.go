package consumer

import (
	"context"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/consumer/internal/backlog"
	"github.com/paceline-go/paceline/queue"
)

// resume takes up the events that an earlier reader of a partition set aside, if they still have the same
// tenants. It is called by the source, outside the lock.
func resume(ctx context.Context, r *run, p *queue.Partition, note queue.Note) (bool, error) {
	s, ok := r.shelf.(*rereading)
	if !ok {
		return false, nil
	}
	book, holds := backlog.Open(note, r.TenantRule)
	if book != nil && !holds {
		var err error
		if holds, err = audit(ctx, &r.Config, s.source, p, book); err != nil {
			return false, err
		}
	}
	if !holds {
		r.Logger.Warn("the events that were set aside do not match their note, as after a change of tenant, so all from the first of them on will be sent, and some again",
			zap.Int64("from_position", note.From))
		return false, nil
	}
	r.do(func() { s.add(p, book) })
	return true, nil
}

// audit reads all the events of a book, and reports whether they are those that it was made for.
func audit(ctx context.Context, c *Config, source queue.Rereader, p *queue.Partition, book *backlog.Book) (bool, error) {
	audit := book.Audit()
	see := func(m *queue.Message) queue.Choice {
		v := newEvent(c, m).Value
		audit.See(v.tenant, m.Place.Position)
		if v.tenant == backlog.None && v.unreadable != nil {
			book.Stray(m.Place.Position)
		}
		return queue.Skip
	}
	for _, span := range audit.Ranges {
		for next := span[0]; next < span[1]; {
			var err error
			if _, next, err = source.Reread(ctx, p, next, span[1], see); err != nil {
				return false, err
			}
		}
	}
	return audit.Passed(), nil
}
