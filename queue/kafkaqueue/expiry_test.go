package kafkaqueue

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/throttle"
)

// expire does what a week without a member would.
func (r *rig) expire() {
	r.Helper()
	request := kmsg.NewPtrDeleteGroupsRequest()
	request.Groups = []string{r.config.Group}
	reply, err := request.RequestWith(r.Context(), r.client)
	r.must(err)
	r.must(kerr.ErrorForCode(reply.Groups[0].ErrorCode))
}

func (r *rig) peek(want string) {
	r.Helper()
	var got []string
	for m, err := range Peek(r.Context(), r.config) {
		r.must(err)
		got = append(got, string(m.Body))
	}
	if strings.Join(got, " ") != want {
		r.Errorf("saw %q, want %s", got, want)
	}
}

func TestAGroupWhoseOffsetsAreGoneIsRefusedOrElseWarned(t *testing.T) {
	r := newRig(t)
	r.config.KnownGroups = throttle.NewRecord(throttle.NewMemoryStore(), "groups", time.Hour)
	r.consume(queue.Drained, "")
	r.produce("a")
	r.consume(queue.Drained, "a")
	r.consume(queue.Drained, "")
	r.expire()
	if _, err := r.tryOpen(queue.Options{}); !errors.Is(err, ErrOffsetsGone) || !strings.Contains(err.Error(), "--reset-offsets") {
		t.Errorf("got %v", err)
	}
	if err := r.config.CheckRead(t.Context()); !errors.Is(err, ErrOffsetsGone) {
		t.Errorf("the check gave %v", err)
	}
	r.config.KnownGroups = nil
	r.consume(queue.Drained, "a")
	if r.logs.FilterLevelExact(zap.WarnLevel).FilterMessageSnippet("sent again").Len() != 1 {
		t.Errorf("logged %v", r.logs.All())
	}
}

func TestBookmarksOutlastTheOffsets(t *testing.T) {
	r := newRig(t)
	r.config.Bookmarks = true
	r.produce("a", "b", "c")
	r.consume(queue.CaughtUp, "a b c", "b")
	r.expire()
	r.produce("d")
	r.peek("b d")
	r.consume(queue.CaughtUp, "b d")
	r.expire()
	r.consume(queue.CaughtUp, "")
	r.consume(queue.CaughtUp, "")
	r.config.Group += "-other"
	r.peek("a b c d")
	if offsets, _ := r.config.Backlog(t.Context()); offsets != 4+4 {
		t.Errorf("the topic has %d offsets, though only two runs finished anything", offsets)
	}
}

func TestAnInterruptedRunWhoseOffsetsAreGoneIsNotGuessedAt(t *testing.T) {
	r := newRig(t)
	r.config.Bookmarks = true
	r.produce("a", "b")
	source := r.open(queue.CaughtUp)
	r.must(source.Ack(t.Context(), r.take(source, 1)))
	r.kill(source)
	r.peek("b")
	r.expire()
	r.peek("a b")
	if _, err := r.tryOpen(queue.Options{Until: queue.CaughtUp}); !errors.Is(err, ErrOffsetsGone) {
		t.Errorf("got %v", err)
	}
}

func TestAStoredBookmarkOpens(t *testing.T) {
	r := newRig(t)
	r.config.Bookmarks = true
	r.produce("a", "b", "c")
	r.must(r.client.ProduceSync(t.Context(), &kgo.Record{
		Value:   []byte(`{"paceline_bookmark":1,"offset":1,"metadata":"paceline1:AQEB"}`),
		Headers: []kgo.RecordHeader{{Key: "paceline-bookmark", Value: []byte(r.config.Group)}},
	}).FirstErr())
	r.peek("b")
}
