package queue

import (
	"context"
	"time"
)

// Rereader is a Source that can read a message again by its position, as Kafka and files can. The
// consumer then keeps a tenant's backlog out of memory, and a Note of where it is.
//
// Each position of a partition is open, or passed: finished, or covered by the partition's note.
// Fetch hands out only open positions, in rising order. The source's own mark of progress, such as
// a committed offset, stays at or before the note's From.
type Rereader interface {
	// Annotate replaces the partition's note and, in the same step, passes the covered messages,
	// which stay lent. It does not block. The source stores both with its next Ack, or else before it
	// judges whether it has ended, and at Close. Unless it can store the note and every passed position, all
	// from From on are open for the next reader. It ignores a partition that it no longer has.
	Annotate(p *Partition, note Note, covered []*Message)
	// SetAside ends the loan of covered messages, in place of Ack or Release. It does not block.
	SetAside(messages []*Message)
	// Reread shows choose the messages at the positions from from up to, but not including, to, in
	// order, open or not, each as Fetch would give it. It lends those that choose keeps, which are
	// covered. next is the first position that has been neither kept nor skipped. It may return
	// early, but with no error and no Stop it has moved on. With an error it lends nothing.
	// It runs beside Fetch, also after io.EOF, and beside a Reread of another partition.
	Reread(ctx context.Context, p *Partition, from, to int64, choose func(*Message) Choice) (kept []*Message, next int64, err error)
}

// Partition is a sequence of messages, for as long as one source has it.
type Partition struct {
	// Lease is revoked when the source gives the partition up. If it gets it again, that is a new Partition.
	Lease *Lease
	// MaxNote is the most bytes of a note's Data that the source can store, or 0 for no such limit.
	MaxNote int
	// Receipt is the driver's own.
	Receipt any
}

// Place is where a Rereader has a message.
type Place struct {
	Partition *Partition
	Position  int64
	// Since is set by Fetch: it has skipped no passed message between there and Position.
	// It is as early as the source knows that to hold.
	Since int64
}

// Note accounts for the unfinished messages among a partition's passed ones. The zero Note says that there are none.
type Note struct {
	// From is at or before the first of them, and Count, which is at least 1, is their number.
	From, Count int64
	// Data is the consumer's own.
	Data []byte
}

// Choice is what becomes of a message that is read again.
type Choice int

// The choices.
const (
	Skip Choice = iota
	Keep
	Stop // before this message
)

// Postponer is a Source that can send a message to its own queue again, as standard SQS can.
type Postponer interface {
	// Postpone stores messages as Sink.Send does. Each can be fetched once its delay, which is at
	// most Info.MaxDelay, has passed. The consumer then acknowledges the messages that they are copies of.
	// It may return Errors. A failure for want of a permission matches ErrDenied, and names it.
	Postpone(ctx context.Context, copies []*Message, delays []time.Duration) error
}
