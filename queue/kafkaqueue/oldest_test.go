package kafkaqueue

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/queue"
)

// offset returns the group's offset in the first partition, or -1.
func (r *rig) offset() int64 {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = r.config.Group
	reply, err := request.RequestWith(r.Context(), r.client)
	r.must(err)
	if len(reply.Topics) == 0 {
		return -1
	}
	return reply.Topics[0].Partitions[0].Offset
}

func TestAnEmptyPartitionGetsAnOffset(t *testing.T) {
	r := newRig(t)
	source := r.open(queue.Stopped)
	defer source.Close(t.Context())
	testserver.Eventually(t, "the group has an offset", func() bool { return r.offset() == 0 })
}

func TestAPartitionInWhichNothingFinishedGetsItsOldestOffset(t *testing.T) {
	r := newRig(t)
	r.produce("a", "b", "c")
	r.consume(queue.CaughtUp, "a b c", "a", "b", "c")
	if got := r.offset(); got != 0 {
		t.Errorf("the offset is %d", got)
	}
	r.deleteBefore(2)
	r.consume(queue.CaughtUp, "c", "c")
	if r.logs.FilterField(zap.Int64("lost", 2)).Len() != 1 {
		t.Errorf("logged %v", r.logs.All())
	}
	r.config.Group += "-new"
	r.consume(queue.CaughtUp, "c", "c")
	if got := r.offset(); got != 2 {
		t.Errorf("a new group's offset is %d", got)
	}
}
