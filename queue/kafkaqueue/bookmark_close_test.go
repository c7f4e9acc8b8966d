package kafkaqueue

import (
	"testing"

	"github.com/paceline-go/paceline/queue"
)

// kill ends a source without its closing bookmarks.
func (r *rig) kill(source *Source) {
	c := source.group.committer
	c.mu.Lock()
	c.bookmarks = nil
	c.mu.Unlock()
	r.must(source.Close(r.Context()))
}

func TestAPlaceKeptOnlyInTheGroupGetsOneBookmark(t *testing.T) {
	r := newRig(t)
	r.produce("a", "b")
	r.consume(queue.CaughtUp, "a b")
	r.config.Bookmarks = true
	for range 3 {
		r.consume(queue.CaughtUp, "")
	}
	r.expire()
	r.peek("")
	if offsets, _ := r.config.Backlog(t.Context()); offsets != 2+1 {
		t.Errorf("the topic has %d offsets", offsets)
	}
}

func TestAPlaceThatMovedSinceItsBookmarkGetsAnother(t *testing.T) {
	r := newRig(t)
	r.config.Bookmarks = true
	r.produce("a", "b")
	r.consume(queue.CaughtUp, "a b", "b")
	r.config.Bookmarks = false
	r.consume(queue.CaughtUp, "b")
	r.config.Bookmarks = true
	r.consume(queue.CaughtUp, "")
	r.expire()
	r.peek("")
}

func TestACleanRunClosesTheBookmarkOfAKilledOne(t *testing.T) {
	r := newRig(t)
	r.config.Bookmarks = true
	r.produce("a")
	source := r.open(queue.CaughtUp)
	r.must(source.Ack(t.Context(), r.take(source, 1)))
	r.kill(source)
	r.consume(queue.CaughtUp, "")
	r.expire()
	r.consume(queue.CaughtUp, "")
}
