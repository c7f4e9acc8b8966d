package kafkaqueue

import (
	"context"
	"net"
	"reflect"
	"strconv"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/heartbeat"
)

// sendHeartbeat stands in for kafka-go's Client.Heartbeat, which in v0.4.51 goes to any broker and
// not to the group's coordinator, and reads the reply's two fields in the wrong order.
func (c cluster) sendHeartbeat(ctx context.Context, g *generation) error {
	found, err := c.client.FindCoordinator(ctx, &kafka.FindCoordinatorRequest{Key: c.Group, KeyType: kafka.CoordinatorKeyTypeConsumer})
	if err != nil {
		return err
	} else if found.Error != nil {
		return found.Error
	}
	coordinator := kafka.TCP(net.JoinHostPort(found.Coordinator.Host, strconv.Itoa(found.Coordinator.Port)))
	out, err := c.transport.RoundTrip(ctx, coordinator, &heartbeat.Request{GroupID: c.Group, GenerationID: int32(g.id), MemberID: g.member})
	if err != nil {
		return err
	}
	// On the wire the error code is last. A program may be built with a kafka-go that has that right.
	reply := reflect.ValueOf(*out.(*heartbeat.Response))
	if code := int16(reply.Field(reply.NumField() - 1).Int()); code != 0 {
		return kafka.Error(code)
	}
	return nil
}
