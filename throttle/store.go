package throttle

import (
	"context"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
)

// Store keeps the state that the processes of a fleet share. It knows nothing about limits: it
// loads bytes, has a Batch change them, and saves them. Package storetest checks an implementation.
type Store interface {
	// Update loads the states of the batch's keys, calls Apply, and saves the writes, all as one
	// atomic step: no other Update may change a written key in between, and either all writes are
	// saved or none. A key that is only read may be as old as the start of the call.
	//
	// On a conflict Update may load and Apply again; the last call counts. When it cannot tell
	// whether the writes were saved it must return an error, never apply the batch twice.
	// Update must be safe for concurrent use and return soon after ctx ends.
	Update(ctx context.Context, batch Batch) error
}

// Batch is the work of one round trip to a Store. A Store that wraps another passes it on as it is.
type Batch interface {
	// Keys returns at most MaxBatchKeys distinct keys, in no set order. Each is printable ASCII of
	// at most MaxKeyLength bytes and must be compared byte for byte. The slice must not be changed.
	Keys() []string

	// Apply takes the state of each key, nil where there is none, and returns the states that
	// changed, often none. It does no I/O and keeps neither argument. now is the store's time, read
	// after the states were loaded; a store with no clock of its own passes the caller's.
	//
	// A state is opaque and versioned, and takes about 50 bytes for a rate, up to 500 for a sliding
	// window and 25 for each process that holds concurrency slots. An expired one may be passed.
	Apply(now time.Time, states [][]byte) ([]Write, error)
}

// Write is a new state for one key of a Batch. Index is the key's position in Keys, State is never
// empty, and Expires is the time from which the store may forget the key.
type Write = engine.Write

// The bounds of a Batch.
const (
	MaxBatchKeys = engine.MaxKeys
	MaxKeyLength = 240
)
