package kafkaqueue

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/paceline-go/paceline/queue"
)

// ErrOffsetsGone is matched by the error for a group that has read the topic before, and whose place is not known.
var ErrOffsetsGone = errors.New("its offsets are gone")

var errNoLeader = errors.New("it has no leader")

func (c Config) name() string { return "Kafka topic " + c.Topic }

// failure names the topic in err, says what to do where that is known, and marks an error that no retry can mend.
func (c Config) failure(err error) error {
	switch {
	case err == nil:
		return nil
	case isAny(err, kerr.TopicAuthorizationFailed):
		err = queue.Fatal(fmt.Errorf("an ACL is missing: a source needs Read on the topic, and a sink needs Write: %w", err))
	case isAny(err, kerr.GroupAuthorizationFailed):
		err = queue.Fatal(fmt.Errorf("an ACL is missing: Read on the group %s: %w", c.Group, err))
	case isAny(err, kerr.ClusterAuthorizationFailed):
		err = queue.Fatal(fmt.Errorf("an ACL is missing: Write on the topic or, before Kafka 2.8, IdempotentWrite on the cluster: %w", err))
	case isAny(err, kerr.IllegalSaslState):
		err = fmt.Errorf("this port takes no SASL: remove sasl, or name the broker's SASL port: %w", err)
	case isAny(err, kerr.UnknownTopicOrPartition):
		err = fmt.Errorf("it does not exist: %w", err)
	case isAny(err, kerr.InconsistentGroupProtocol):
		err = queue.Fatal(fmt.Errorf("the other members of the group %s do not offer the range assignor: %w", c.Group, err))
	case isAny(err, kerr.InvalidGroupID, kerr.InvalidSessionTimeout):
		err = queue.Fatal(err)
	}
	return fmt.Errorf("%s at %s: %w", c.name(), strings.Join(c.Brokers, ","), err)
}

func (c Config) offsetsGone(why string) error {
	return queue.Fatal(fmt.Errorf("the group %s %s, and %w: Kafka drops them after offsets.retention.minutes without a member. "+
		"Say where to go on with kafka-consumer-groups.sh --reset-offsets, or use a new group to start at the oldest record", c.Group, why, ErrOffsetsGone))
}

func isAny(err error, codes ...*kerr.Error) bool {
	return slices.ContainsFunc(codes, func(code *kerr.Error) bool { return errors.Is(err, code) })
}

// passes reports whether err is of the kind that an election or a new topic causes.
func passes(err error) bool { return errors.Is(err, errNoLeader) || kerr.IsRetriable(err) }

func inPartition(id int32, err error) error { return fmt.Errorf("partition %d: %w", id, err) }

// leaderLost is the error for a partition whose leader did not answer, and will be replaced if it is dead.
func leaderLost(id int32, err error) error {
	if _, answered := errors.AsType[*kerr.Error](err); answered || errors.Is(err, errMadeAnew) {
		return inPartition(id, err)
	}
	return inPartition(id, fmt.Errorf("%w that answers: %w", errNoLeader, err))
}
