package kafkaqueue

import (
	"errors"
	"sync"
	"time"

	"github.com/paceline-go/paceline/queue"
)

// failures carries what fails in the background to Fetch.
type failures struct {
	changed signal

	mu     sync.Mutex
	latest error     // until it has been taken
	at     time.Time // of the latest, until take has said that the trouble is over
}

func (f *failures) add(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !errors.Is(f.latest, queue.ErrFatal) {
		f.latest, f.at = err, time.Now()
	}
	f.changed.send()
}

// take returns the latest failure, which beside messages counts only if it is fatal. It is also news, once, that nothing
// has failed for longer than a call can take: on an idle topic the consumer would otherwise never learn of it.
func (f *failures) take(besideMessages bool) (news bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	err, f.latest = f.latest, nil
	if err != nil && (!besideMessages || errors.Is(err, queue.ErrFatal)) {
		return true, err
	}
	if f.at.IsZero() || time.Since(f.at) < 2*callTimeout {
		return false, nil
	}
	f.at = time.Time{}
	return true, nil
}
