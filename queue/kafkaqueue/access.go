package kafkaqueue

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
)

func (c *cluster) checkTopic(ctx context.Context, operation kmsg.ACLOperation) error {
	l, err := c.awaitTopic(ctx)
	if err == nil && l.allowed > 0 && l.allowed&(1<<operation) == 0 {
		return kerr.TopicAuthorizationFailed
	}
	return err
}

func (c *cluster) checkWrite(ctx context.Context) error {
	return c.checkTopic(ctx, kmsg.ACLOperationWrite)
}

func (c *cluster) checkRead(ctx context.Context) error {
	if err := c.checkTopic(ctx, kmsg.ACLOperationRead); err != nil {
		return err
	}
	// The heartbeat of a stranger needs the same ACL as joining does, and changes nothing.
	_, err := patiently(ctx, func() (struct{}, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return struct{}{}, c.sendHeartbeat(ctx, 0, "check")
	})
	if isAny(err, kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.GroupIDNotFound) {
		return nil
	}
	return err
}

// checkPlace fails if Open would refuse the group because its offsets are gone.
func (c *cluster) checkPlace(ctx context.Context) error {
	l, err := c.awaitTopic(ctx)
	if err == nil {
		_, err = c.startingPlace(ctx, l, zap.NewNop())
	}
	return err
}
