package tokens

import (
	"fmt"
	"strings"
	"sync"
)

// counterDigits is the least room that a label leaves for its counter.
const counterDigits = 4

// Fake generates predictable ids for tests: the label, then a count of the ids
// made for that label. The 34th for "payment" is payment000000000000000034.
//
// The label is canonicalised, loses what is not in the alphabet (such as u), and
// is cut to leave four digits. The zero value makes ids of MaxLength.
type Fake struct {
	length int
	mu     sync.Mutex
	counts map[string]int
}

// NewFake returns a Fake whose ids have the given length.
func NewFake(length int) (*Fake, error) {
	if err := checkLength(length); err != nil {
		return nil, err
	}
	return &Fake{length: length}, nil
}

// Generate returns the label's next id.
func (f *Fake) Generate(label string) string {
	length := orDefault(f.length)
	var kept []byte
	for _, r := range label {
		if c, ok := canonical(r); ok && len(kept) < length-counterDigits {
			kept = append(kept, c)
		}
	}
	// Trailing zeros look like padding, so "f" and "foo" must share a counter.
	prefix := strings.TrimRight(string(kept), "0")

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.counts == nil {
		f.counts = map[string]int{}
	}
	f.counts[prefix]++
	digits := fmt.Sprintf("%0*d", length-len(prefix), f.counts[prefix])
	id := prefix[:max(0, length-len(digits))] + digits
	return id[len(id)-length:]
}

// Reset starts every label's count again.
func (f *Fake) Reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.counts = nil
}
