package kafkaqueue

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math"
	"strings"

	"github.com/paceline-go/paceline/queue"
)

// While there is a note, a commit's metadata is this prefix and then, in Base64: as unsigned varints the committed
// offset, the note's From and Count and the length of its Data; the Data; as varints again, for each passed range from
// the offset on, the gap before the range and its length; and a CRC-32 of all that.
const (
	notedPrefix = "paceline2:"
	// maxNoted is the most bytes before the checksum that keep the metadata within 4,096.
	maxNoted = (4096-len(notedPrefix))*3/4 - crc32.Size
	// maxNote leaves a quarter of that for the passed ranges.
	maxNote = maxNoted * 3 / 4
)

// encodeNoted returns a commit with the note and the passed ranges, if all of that fits. With only some
// ranges, a key's finished records could be repeated after its later ones, which the note brings back.
func encodeNoted(p progress) (c commit, fits bool) {
	c.offset = min(p.passed.Next(0), p.note.From)
	var packed []byte
	for _, number := range []int64{c.offset, p.note.From, p.note.Count, int64(len(p.note.Data))} {
		packed = binary.AppendUvarint(packed, uint64(number))
	}
	packed = append(packed, p.note.Data...)
	end := c.offset
	for _, span := range p.passed {
		if start := max(span[0], c.offset); span[1] > start && len(packed) <= maxNoted {
			packed, end = binary.AppendUvarint(binary.AppendUvarint(packed, uint64(start-end)), uint64(span[1]-start)), span[1]
		}
	}
	if len(packed) > maxNoted {
		return commit{}, false
	}
	packed = binary.BigEndian.AppendUint32(packed, crc32.ChecksumIEEE(packed))
	c.metadata = notedPrefix + base64.RawStdEncoding.EncodeToString(packed)
	return c, true
}

// decodeNoted undoes encodeNoted. It refuses metadata that is of another version, damaged, or not for this offset.
func decodeNoted(c commit) (p progress, ok bool) {
	text, ours := strings.CutPrefix(c.metadata, notedPrefix)
	packed, err := base64.RawStdEncoding.DecodeString(text)
	if !ours || err != nil || len(packed) < crc32.Size {
		return progress{}, false
	}
	packed, sum := packed[:len(packed)-crc32.Size], packed[len(packed)-crc32.Size:]
	ok = crc32.ChecksumIEEE(packed) == binary.BigEndian.Uint32(sum)
	after := func(base int64) int64 {
		step, size := binary.Uvarint(packed)
		if size <= 0 || step > uint64(math.MaxInt64-base) {
			ok = false
			return base
		}
		packed = packed[size:]
		return base + int64(step)
	}
	offset, from, count, size := after(0), after(0), after(0), after(0)
	if !ok || offset != c.offset || from < offset || count == 0 || size > int64(len(packed)) {
		return progress{}, false
	}
	p.note, packed = queue.Note{From: from, Count: count, Data: packed[:size:size]}, packed[size:]
	p.passed.Add(0, offset)
	for end := offset; ok && len(packed) > 0; {
		start := after(end)
		end = after(start)
		p.passed.Add(start, end)
	}
	return p, ok
}
