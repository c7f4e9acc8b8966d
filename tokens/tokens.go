// Package tokens makes ids and idempotency tokens in lowercase Crockford Base32,
// an alphabet that survives being read aloud and typed back.
//
// Random makes fresh ids, Derive makes the same token every time for the same
// input, and Fake makes readable, predictable ids for tests.
package tokens

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"unicode"
)

const (
	// MinLength is the length of the shortest token.
	MinLength = 4
	// MaxLength is the length of the longest token, and the default: 125 bits.
	MaxLength = 25

	alphabet = "0123456789abcdefghjkmnpqrstvwxyz"
)

// ErrInvalid is matched by every error of this package.
var ErrInvalid = errors.New("tokens: invalid token")

// Generator makes ids. Implementations are safe for concurrent use.
type Generator interface {
	// Generate returns a new id. The label, which may be empty, says what the id
	// is for: Fake shows it in the id and Random ignores it.
	Generate(label string) string
}

// Random generates ids from the system's secure random source.
// The zero value makes ids of MaxLength.
type Random struct{ length int }

// NewRandom returns a Random whose ids have the given length.
func NewRandom(length int) (Random, error) {
	return Random{length}, checkLength(length)
}

// Generate returns a new random id.
func (r Random) Generate(string) string {
	var buffer [MaxLength]byte
	id := buffer[:orDefault(r.length)]
	_, _ = rand.Read(id) // never fails, by its contract
	return encode(id)
}

// Canonicalize reads a token as a person typed it: in any case, with spaces,
// with o for 0, and with i or l for 1. It refuses anything else.
func Canonicalize(typed string) (string, error) {
	token := make([]byte, 0, MaxLength)
	for _, r := range typed {
		if unicode.IsSpace(r) {
			continue
		}
		c, ok := canonical(r)
		if !ok {
			return "", fmt.Errorf("%w: %q is not in its alphabet", ErrInvalid, r)
		}
		token = append(token, c)
	}
	if err := checkLength(len(token)); err != nil {
		return "", err
	}
	return string(token), nil
}

// canonical returns the character of the alphabet that r stands for.
func canonical(r rune) (byte, bool) {
	if 'A' <= r && r <= 'Z' {
		r += 'a' - 'A'
	}
	switch r {
	case 'o':
		r = '0'
	case 'i', 'l':
		r = '1'
	}
	at := strings.IndexRune(alphabet, r)
	return alphabet[max(at, 0)], at >= 0
}

// encode spells the low five bits of each byte, overwriting bits.
func encode(bits []byte) string {
	for i, b := range bits {
		bits[i] = alphabet[b&31]
	}
	return string(bits)
}

func checkLength(length int) error {
	if length < MinLength || length > MaxLength {
		return fmt.Errorf("%w: length %d is not from %d to %d", ErrInvalid, length, MinLength, MaxLength)
	}
	return nil
}

func orDefault(length int) int {
	if length < MinLength || length > MaxLength {
		return MaxLength
	}
	return length
}
