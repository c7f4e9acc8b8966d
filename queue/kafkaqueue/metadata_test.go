package kafkaqueue

import (
	"slices"
	"testing"

	"github.com/paceline-go/paceline/internal/spans"
)

func TestStoredMetadataOpens(t *testing.T) {
	want := spans.Set{{0, 300}, {302, 305}, {306, 1000}}
	const stored = "paceline1:rAICAwG2BQ"
	if offset, metadata := encodeCommit(want); offset != 300 || metadata != stored || !slices.Equal(decodeCommit(300, stored), want) {
		t.Errorf("wrote %d %q and read %v", offset, metadata, decodeCommit(300, stored))
	}
	if moved := decodeCommit(7, stored); !slices.Equal(moved, spans.Set{{0, 7}}) {
		t.Errorf("metadata for another offset gave %v", moved)
	}
	for n := range int64(9000) {
		want.Add(2000+2*n, 2001+2*n)
	}
	if _, metadata := encodeCommit(want); len(metadata) > 4096 || !slices.Equal(decodeCommit(300, metadata)[:1400], want[:1400]) {
		t.Errorf("a long list took %d bytes", len(metadata))
	}
}

func FuzzMetadata(f *testing.F) {
	f.Add(int64(300), "paceline1:rAICAwG2BQ")
	f.Add(int64(-1), "paceline1:////////////AQ")
	f.Fuzz(func(t *testing.T, offset int64, metadata string) {
		if got := decodeCommit(offset, metadata); !got.Valid() || got.Next(0) != max(0, offset) {
			t.Errorf("got %v", got)
		}
	})
}
