package engine

import "slices"

const (
	// MaxOps is about the most ops in one Batch.
	MaxOps = 512
	// fewKeys are quicker to search than to hash.
	fewKeys = 4
)

// Builder makes a Batch, in which each key is named once. The zero value is empty.
type Builder struct {
	Batch
	index map[string]int // of the keys after the first few
	keys  []int          // backs the ops' keys
}

// Fits reports whether there is room for an op on keys.
func (b *Builder) Fits(keys []string) bool {
	return len(b.Ops) < MaxOps && len(b.Names)+len(keys) <= MaxKeys
}

// Add appends op, with the keys of its scopes.
func (b *Builder) Add(keys []string, op *Op) {
	from := len(b.keys)
	for _, key := range keys {
		b.keys = append(b.keys, b.keyIndex(key))
	}
	b.Ops = append(b.Ops, *op)
	b.Ops[len(b.Ops)-1].Keys = b.keys[from:]
}

func (b *Builder) keyIndex(key string) int {
	if i := slices.Index(b.Names[:min(fewKeys, len(b.Names))], key); i >= 0 {
		return i
	}
	if i, known := b.index[key]; known {
		return i
	}
	i := len(b.Names)
	b.Names = append(b.Names, key)
	if i >= fewKeys {
		if b.index == nil {
			b.index = map[string]int{}
		}
		b.index[key] = i
	}
	return i
}

// Reset empties the batch and keeps its room.
func (b *Builder) Reset() {
	clear(b.index)
	b.Batch, b.keys = Batch{Names: b.Names[:0], Ops: b.Ops[:0], Results: b.Results[:0]}, b.keys[:0]
}
