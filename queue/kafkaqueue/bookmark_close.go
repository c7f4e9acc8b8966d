package kafkaqueue

import (
	"context"
	"maps"
	"slices"

	"github.com/paceline-go/paceline/internal/spans"
)

// close writes the group's committed place in each partition that was opened, and in each of last's whose bookmark does not say it.
// last is the source's last generation, or nil. Other partitions may be open for another source, and so may its own unless it was current.
func (b *bookmarker) close(ctx context.Context, last *generation, current bool) error {
	ids := slices.Collect(maps.Keys(b.opened))
	if last != nil {
		ids = append(ids, last.assignment.partitions...)
	}
	slices.Sort(ids)
	finished, err := b.cluster.committed(ctx, slices.Compact(ids))
	if err != nil {
		return err
	}
	looking, cancel := context.WithTimeout(ctx, callTimeout/2)
	defer cancel()
	maps.DeleteFunc(finished, func(id int32, place spans.Set) bool {
		return !b.opened[id] && b.cluster.isBookmarked(looking, id, place, current)
	})
	return b.cluster.writeBookmarks(ctx, finished, false)
}

// isBookmarked reports whether a partition's last bookmark is closed, and agrees with place on every event.
// In doubt it says no, since a further bookmark does no harm. An open one stands if the partition is not ours.
func (c *cluster) isBookmarked(ctx context.Context, id int32, place spans.Set, ours bool) bool {
	all, err := c.bounds(ctx, []int32{id})
	if err != nil {
		return false
	}
	b := all[id]
	last, err := c.lastBookmarkFromEnd(ctx, id, b)
	if err != nil || last.Open {
		return err == nil && !ours
	}
	marked := decodeCommit(last.Offset, last.Metadata)
	from, until := min(marked.Next(b.first), place.Next(b.first)), min(max(marked.End(), place.End()), b.end)
	for r, err := range c.scan(ctx, position{id, from}, until) {
		if err != nil || !isBookmark(r) && marked.Has(r.Offset) != place.Has(r.Offset) {
			return false
		}
	}
	return true
}

// lastBookmarkFromEnd is lastBookmark in ever longer stretches, the newest first.
func (c *cluster) lastBookmarkFromEnd(ctx context.Context, id int32, b bounds) (last bookmark, err error) {
	for length := int64(64); b.end > b.first && last.Version == 0 && err == nil; length *= 4 {
		from := max(b.first, b.end-length)
		last, err = c.lastBookmark(ctx, id, bounds{from, b.end})
		b.end = from
	}
	return last, err
}
