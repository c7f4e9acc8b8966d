package tokens

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
)

// derivation names the version of Derive. Vendors remember the tokens they
// have seen, so neither it nor the encoding below may ever change.
const derivation = "paceline token 1"

// Derive returns the token of MaxLength that belongs to parts. The same parts
// give the same token in every process and every release, and parts that differ,
// even only in where they are split, give different ones.
func Derive(parts ...string) string {
	input := append(make([]byte, 0, 256), derivation...)
	for _, part := range parts {
		input = binary.BigEndian.AppendUint64(input, uint64(len(part)))
		input = append(input, part...)
	}
	sum := sha256.Sum256(input)
	return encode(sum[:MaxLength])
}

type contextKey struct{}

// NewContext returns a context that carries the token of the work in hand.
func NewContext(ctx context.Context, token string) context.Context {
	return context.WithValue(ctx, contextKey{}, token)
}

// FromContext returns the token that ctx carries, or "".
func FromContext(ctx context.Context) string {
	token, _ := ctx.Value(contextKey{}).(string)
	return token
}
