package kafkaqueue

import (
	"encoding/base64"
	"encoding/binary"
	"math"
	"strings"

	"github.com/paceline-go/paceline/internal/spans"
)

// A commit's metadata is the prefix and then, in Base64, unsigned varints: the committed offset,
// and for each finished range beyond it the gap before the range and its length.
const (
	metadataPrefix = "paceline1:"
	// maxPacked keeps the metadata under the 4,096 bytes that brokers allow by default.
	maxPacked = 3000
)

// encodeCommit returns the end of the finished prefix, and as much of the rest as fits.
func encodeCommit(finished spans.Set) (offset int64, metadata string) {
	offset = finished.Next(0)
	packed, end := binary.AppendUvarint(nil, uint64(offset)), offset
	for _, span := range finished {
		if span[0] > offset && len(packed) < maxPacked {
			packed = binary.AppendUvarint(binary.AppendUvarint(packed, uint64(span[0]-end)), uint64(span[1]-span[0]))
			end = span[1]
		}
	}
	if end == offset {
		return offset, ""
	}
	return offset, metadataPrefix + base64.RawStdEncoding.EncodeToString(packed)
}

// decodeCommit undoes encodeCommit. Metadata that is not ours, or not for this offset, is ignored,
// which only repeats some events.
func decodeCommit(offset int64, metadata string) (finished spans.Set) {
	finished.Add(0, offset)
	text, ours := strings.CutPrefix(metadata, metadataPrefix)
	packed, err := base64.RawStdEncoding.DecodeString(text)
	if !ours || err != nil {
		return finished
	}
	var edges []int64
	for edge := int64(0); len(packed) > 0; {
		step, size := binary.Uvarint(packed)
		if size <= 0 || step > uint64(math.MaxInt64-edge) || step == 0 && len(edges) > 0 {
			return finished
		}
		edge += int64(step)
		edges, packed = append(edges, edge), packed[size:]
	}
	for i := 1; len(edges)%2 == 1 && edges[0] == offset && i < len(edges); i += 2 {
		finished.Add(edges[i], edges[i+1])
	}
	return finished
}
