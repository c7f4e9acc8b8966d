// Package kafkaqueue reads and writes Kafka topics.
//
// A Source is one member of a consumer group. It commits only the finished prefix of a partition,
// and notes in the commit's metadata what has finished beyond it. It reads committed records only.
package kafkaqueue

import (
	"context"
	"crypto/tls"

	"github.com/segmentio/kafka-go/sasl"

	"github.com/paceline-go/paceline/tokens"
)

// Config describes a Source or a Sink.
type Config struct {
	Brokers []string
	Topic   string
	// Group is a Source's consumer group. A new one starts at the oldest record.
	Group string
	TLS   *tls.Config
	// SASL is OAuthBearer, MSKIAM, or a mechanism of kafka-go, such as those in its packages sasl/plain and sasl/scram.
	// A connection logs in again before the broker would end its session.
	SASL sasl.Mechanism
	// IDs stamps the messages of a Sink. Default: random.
	IDs tokens.Generator

	// Kafka drops the offsets of a group that has had no member for offsets.retention.minutes, a week by default.
	// The group then looks new. Either of these keeps a Source from sending the whole topic again.

	// KnownGroups remembers that the group has had offsets, so that Open fails if they are gone. A *throttle.Record suits.
	KnownGroups Memory
	// Bookmarks keeps the group's place in the topic too, in records that only this package knows to skip.
	// It is for a topic that is read now and then and by no other program, such as one of dead letters.
	Bookmarks bool
}

// Memory remembers keys.
type Memory interface {
	Has(ctx context.Context, keys []string) ([]bool, error)
	Add(ctx context.Context, keys []string) error
}

// Backlog counts the offsets that the group has yet to finish, or all of them if there is no Group.
func (c Config) Backlog(ctx context.Context) (count int64, err error) {
	err = c.with(func(cl *cluster) error {
		count, err = patiently(ctx, func() (int64, error) { return cl.backlog(ctx) })
		return err
	})
	return count, err
}

// CheckRead reports whether the topic can be reached, and whether the ACLs let a Source read it. It joins no group.
// Like Open, it fails with ErrOffsetsGone.
func (c Config) CheckRead(ctx context.Context) error {
	return c.with(func(cl *cluster) error {
		if err := cl.checkRead(ctx); err != nil {
			return err
		}
		return cl.checkPlace(ctx)
	})
}

// CheckWrite reports whether the topic can be reached, and whether the ACLs let a Sink write to it. It writes nothing.
func (c Config) CheckWrite(ctx context.Context) error {
	return c.with(func(cl *cluster) error { return cl.checkWrite(ctx) })
}

// with calls use with a connection of its own.
func (c Config) with(use func(*cluster) error) error {
	cl, err := connect(c, byName)
	if err == nil {
		defer cl.client.Close()
		err = use(cl)
	}
	return c.failure(err)
}
