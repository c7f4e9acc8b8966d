package queue

import (
	"context"
	"time"

	"go.uber.org/zap"
)

// Source lends messages to one consumer. It is opened once and closed once.
// Between the two its methods are called concurrently, and each fetched message
// ends in one successful Ack or in one Release.
//
// Ack, Extend and Release take any number of messages and may return Errors.
type Source interface {
	// Open connects. Its error names the broker that could not be reached.
	Open(ctx context.Context, options Options) (Info, error)
	// Fetch waits for messages and returns at most count of them, unpacked. It
	// stops adding messages once their Size reaches bytes, as far as the broker
	// lets it. It may return none. When ctx ends it returns as soon as it safely
	// can, along with any messages it has taken. It returns io.EOF when
	// Options.Until says that there will be no more. After an error that is not
	// Fatal, Fetch is called again.
	Fetch(ctx context.Context, count, bytes int) ([]*Message, error)
	// Extend renews leases, to Info.Lease from now. It loses or revokes a lease
	// that can never be renewed; after any other failure it is called again.
	Extend(ctx context.Context, messages []*Message) error
	// Ack durably records that messages are finished. It is called again for
	// those that failed, while their leases last.
	Ack(ctx context.Context, messages []*Message) error
	// Release gives unfinished messages back, to be delivered again, after Close at the latest.
	Release(ctx context.Context, messages []*Message) error
	// Close gives up all that the source holds, and closes Info.DeadLetters.
	Close(ctx context.Context) error
}

// Until says when a source ends.
type Until int

// The ends.
const (
	// Stopped reads a broker until the consumer stops. A file still ends at its last line.
	Stopped Until = iota
	// Drained ends the source once every message in it is finished, those held by other workers too.
	Drained
	// CaughtUp ends the source once it has handed out the messages that it held
	// when it was opened, whether or not they are finished. Later ones stay in it.
	CaughtUp
)

// Options are what a consumer asks of a source.
type Options struct {
	// MinLease is the shortest lease that is of use. A source whose own is longer keeps that.
	MinLease time.Duration
	Until    Until
	// Revoked, if set, is called after leases are revoked or lost. It must not
	// block. The consumer answers by releasing the messages that it has not started.
	Revoked func()
	// Resume is called by a Rereader, after Open has returned, for each partition that it gets with a
	// stored note, before it hands out any of its messages. It may call Reread, and take long. If it is nil or
	// returns false, the note is dropped, and every position from its From on is open. After an error it is called again.
	Resume func(ctx context.Context, p *Partition, note Note) (bool, error)
	// Logger is for what no error can report, such as records lost to retention. Default: none.
	Logger *zap.Logger
}

// Info describes an open source.
type Info struct {
	// Name is for logs. It holds no secret.
	Name string
	// Group tells apart readers that each get every message, such as Kafka consumer groups.
	Group string
	// Lease is the length of a fresh lease, or 0 if leases never end.
	Lease time.Duration
	// MaxFetch is the most messages that one Fetch returns, or 0 for no such limit.
	// With a limit, Fetch is called concurrently.
	MaxFetch int
	// Ordered is true if messages with one key arrive in the order they were sent.
	Ordered bool
	// Exclusive is true if no other worker could take the messages that this one leaves unfetched.
	Exclusive bool
	// Finite is true if Fetch will end with io.EOF.
	Finite bool
	// Retention is how long the broker keeps a message, or 0 if unknown or for ever.
	Retention time.Duration
	// MaxReceives is the number of deliveries after which the broker gives up on a message, or 0.
	MaxReceives int
	// Rereads is true if the source is a Rereader, and gives each message a Place.
	Rereads bool
	// MaxDelay is the longest delay of a source that is a Postponer, or 0 if it cannot postpone.
	MaxDelay time.Duration
	// LongestHold is how long the source can go on extending one lease, or 0 for no such limit.
	LongestHold time.Duration
	// DeadLetters is where dead letters go unless the consumer names a place. It may be nil.
	DeadLetters Sink
}

// Measurer is a Source that can count its backlog while it is open.
type Measurer interface {
	// Backlog estimates the unfinished messages in the source, those being held or set aside included.
	Backlog(ctx context.Context) (int64, error)
}

// Sink stores messages. It is safe for concurrent use.
type Sink interface {
	// Send stores each message's body, key, attributes and trail, stamped as Stamp
	// does, and returns once they are durable. It takes any number of messages,
	// keeps the order of those with one key, changes none, and may return Errors.
	Send(ctx context.Context, messages ...*Message) error
	Close() error
}
