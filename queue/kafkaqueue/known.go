package kafkaqueue

import (
	"context"
	"fmt"
	"strings"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/internal/spans"
)

// groupKey names the group and the topic for Config.KnownGroups. A topic that is made anew has a new id.
func (c *cluster) groupKey(l layout) []string {
	if l.id == [16]byte{} {
		return []string{fmt.Sprintf("%q %s %s", c.Group, c.Topic, strings.Join(c.Brokers, ","))}
	}
	return []string{fmt.Sprintf("%q %x", c.Group, l.id)}
}

// startingPlace is place for a source that opens. It refuses a group that has had offsets and has none.
func (c *cluster) startingPlace(ctx context.Context, l layout, log *zap.Logger) (map[int32]spans.Set, error) {
	// Asked after the offsets, it might know of a commit that another worker made between the two.
	var known []bool
	if c.KnownGroups != nil {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		known, _ = c.KnownGroups.Has(ctx, c.groupKey(l)) // with no answer it warns
	}
	finished, err := c.place(ctx, false)
	fields := []zap.Field{zap.String("topic", c.Topic), zap.String("group", c.Group)}
	switch {
	case err != nil || len(finished) > 0 || c.Bookmarks:
	case len(known) == 0:
		log.Warn("the group has no offsets, so it starts at the oldest record: if it has run before, Kafka has dropped them and events will be sent again", fields...)
	case known[0]:
		return nil, c.offsetsGone("has read the topic before")
	default:
		log.Info("the group has no offsets, so it starts at the oldest record", fields...)
	}
	return finished, err
}

// remember adds the group to Config.KnownGroups, and tries until that is done or ctx ends.
func (c *cluster) remember(ctx context.Context, l layout) {
	for retries := newBackoff(); c.KnownGroups != nil; sleep(ctx, retries.NextBackOff()) {
		attempt, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout/5)
		err := c.KnownGroups.Add(attempt, c.groupKey(l))
		cancel()
		if err == nil || ctx.Err() != nil {
			return
		}
	}
}
