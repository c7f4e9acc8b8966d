package kafkaqueue

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/paceline-go/paceline/internal/spans"
	"github.com/paceline-go/paceline/queue"
)

// A bookmark is a record that holds a group's place in its own partition. It comes after the records that it covers,
// so retention removes them first. A Source writes an open one before its first commit there, and a closed one at its end.
const (
	bookmarkHeader  = "paceline-bookmark" // its value is the group
	bookmarkVersion = 1
)

type bookmark struct {
	Version  int    `json:"paceline_bookmark"`
	Offset   int64  `json:"offset"`
	Metadata string `json:"metadata,omitempty"`
	// Open says that the group may have gone further.
	Open bool `json:"open,omitempty"`
}

func isBookmark(r record) bool { return len(r.Headers) > 0 && r.Headers[0].Key == bookmarkHeader }

// place returns what the group has finished, by its offsets and, with Bookmarks, by the last of those where it has none.
// An open bookmark is an error, unless a place that may be too early will do.
func (c *cluster) place(ctx context.Context, earlyWillDo bool) (map[int32]spans.Set, error) {
	l, err := c.awaitTopic(ctx)
	if err != nil {
		return nil, err
	}
	finished, err := patiently(ctx, func() (map[int32]spans.Set, error) { return c.committed(ctx, l.partitions()) })
	if err != nil || !c.Bookmarks || len(finished) == len(l.leaders) {
		return finished, err
	}
	all, err := c.awaitBounds(ctx)
	if err != nil {
		return nil, err
	}
	for id, b := range all {
		if _, committed := finished[id]; committed {
			continue
		}
		last, err := c.lastBookmark(ctx, id, b)
		switch {
		case err != nil:
			return nil, err
		case last.Open && !earlyWillDo:
			return nil, c.offsetsGone(fmt.Sprintf("was interrupted in partition %d, at offset %d or later", id, last.Offset))
		case last.Version != 0:
			finished[id] = decodeCommit(last.Offset, last.Metadata)
		}
	}
	return finished, nil
}

// lastBookmark returns the zero bookmark if the partition has none.
func (c *cluster) lastBookmark(ctx context.Context, id int32, b bounds) (last bookmark, err error) {
	for r, err := range c.scan(ctx, position{id, b.first}, b.end) {
		if err != nil {
			return last, err
		}
		if !isBookmark(r) || string(r.Headers[0].Value) != c.Group {
			continue
		}
		last = bookmark{}
		if json.Unmarshal(r.Value, &last) != nil || last.Version != bookmarkVersion {
			return last, queue.Fatal(inPartition(id, fmt.Errorf("the bookmark at offset %d is damaged, or from a later release", r.Offset)))
		}
	}
	return last, nil
}

func (c *cluster) writeBookmarks(ctx context.Context, finished map[int32]spans.Set, open bool) error {
	if len(finished) == 0 {
		return nil
	}
	if err := c.confirmCommit(ctx); err != nil {
		return err
	}
	var records []*kgo.Record
	for _, id := range slices.Sorted(maps.Keys(finished)) {
		b := bookmark{Version: bookmarkVersion, Open: open}
		b.Offset, b.Metadata = encodeCommit(finished[id])
		value, _ := json.Marshal(b) // it holds nothing that JSON cannot
		records = append(records, &kgo.Record{
			Partition: id, Key: []byte(bookmarkHeader + "/" + c.Group), Value: value, Context: context.WithValue(ctx, placedKey{}, true),
			Headers: []kgo.RecordHeader{{Key: bookmarkHeader, Value: []byte(c.Group)}},
		})
	}
	if err := c.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return fmt.Errorf("writing the group's place to the topic: %w", err)
	}
	return nil
}

// bookmarker writes the bookmarks of one Source.
type bookmarker struct {
	cluster *cluster
	opened  map[int32]bool
}

// open writes an open bookmark in those of the partitions that have none from this source.
func (b *bookmarker) open(ctx context.Context, places map[int32]spans.Set) error {
	maps.DeleteFunc(places, func(id int32, _ spans.Set) bool { return b.opened[id] })
	for id := range places {
		b.opened[id] = true
	}
	err := b.cluster.writeBookmarks(ctx, places, true)
	if err != nil {
		maps.DeleteFunc(b.opened, func(id int32, _ bool) bool { _, failed := places[id]; return failed })
	}
	return err
}
