package throttle

import (
	"context"
	"fmt"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
	"github.com/paceline-go/paceline/throttle/internal/rules"
	"github.com/paceline-go/paceline/throttle/internal/timing"
)

// Record remembers keys in a Store for a time, such as the tokens of finished work. It is safe for
// concurrent use, and concurrent calls share round trips. Errors of the store match ErrStoreDown.
type Record struct {
	name    string
	ttl     time.Duration
	callers callers
}

// NewRecord returns the record of the given name, which keeps each key for ttl after its last Add.
func NewRecord(store Store, name string, ttl time.Duration) *Record {
	c := &Config{Name: name, Store: store}
	return &Record{name: name, ttl: ttl, callers: callers{pump: &pump{store: newBackend(c, c.rules(rules.Segment(name)))}}}
}

// Has reports for each key whether it is remembered.
func (r *Record) Has(ctx context.Context, keys []string) ([]bool, error) {
	_, states, err := r.callers.read(ctx, r.storeKeys(keys))
	if err != nil {
		return nil, err
	}
	found := make([]bool, len(keys))
	for i, s := range states {
		found[i] = s.Remembered()
	}
	return found, nil
}

// Add remembers keys. After an error some of them may be remembered.
func (r *Record) Add(ctx context.Context, keys []string) error {
	if r.ttl <= 0 {
		return fmt.Errorf("throttle: record %q: the time to keep keys must be above zero, not %v", r.name, r.ttl)
	}
	_, err := r.callers.runOnEach(ctx, r.storeKeys(keys), engine.Op{Verb: engine.Remember, Ahead: timing.Micros(min(r.ttl, longestSetting))})
	return err
}

func (r *Record) storeKeys(keys []string) []string {
	prefix, named := rules.Segment(r.name)+":r=", make([]string, len(keys))
	for i, key := range keys {
		named[i] = prefix + rules.Segment(key)
	}
	return named
}
