package filequeue

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// textEncoding is what a file's byte-order mark says.
type textEncoding int

const (
	utf8Text textEncoding = iota
	utf16Little
	utf16Big
)

func encodingOf(start []byte) textEncoding {
	switch {
	case bytes.HasPrefix(start, []byte("\xff\xfe")):
		return utf16Little
	case bytes.HasPrefix(start, []byte("\xfe\xff")):
		return utf16Big
	}
	return utf8Text
}

// cutLine returns what follows the first newline of data, which is not yet decoded.
func (e textEncoding) cutLine(data []byte) (rest []byte, found bool) {
	if e == utf8Text {
		_, rest, found = bytes.Cut(data, []byte("\n"))
		return rest, found
	}
	newline := [2]byte{'\n', 0}
	if e == utf16Big {
		newline = [2]byte{0, '\n'}
	}
	for ; len(data) >= 2; data = data[2:] {
		if [2]byte(data) == newline {
			return data[2:], true
		}
	}
	return nil, false
}

func (e textEncoding) countNewlines(data []byte) (n int64) {
	for rest, found := e.cutLine(data); found; rest, found = e.cutLine(rest) {
		n++
	}
	return n
}

// decode returns the text of input that starts after the byte-order mark.
func (e textEncoding) decode(in io.Reader) io.Reader {
	switch e {
	case utf16Little:
		return transform.NewReader(in, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder())
	case utf16Big:
		return transform.NewReader(in, unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder())
	}
	return in
}

// linesFrom returns a reader that starts at the line with that number, or io.EOF if the file ends before it.
func (s *snapshot) linesFrom(name string, number int64) (*lineReader, error) {
	if number <= 1 {
		return newLineReader(name, s.reader()), nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// The line before it ends in the last block that starts with fewer newlines behind it.
	after, _ := slices.BinarySearchFunc(s.blocks, number-1, func(b block, n int64) int { return cmp.Compare(b.newlinesBefore, n) })
	index, buffer := after-1, make([]byte, blockSize)
	rest, err := s.load(index, buffer)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	for range number - 1 - s.blocks[index].newlinesBefore {
		var found bool
		rest, found = s.encoding.cutLine(rest)
		if !found {
			return nil, io.EOF
		}
	}
	offset := int64(index)*blockSize + int64(s.blocks[index].size-len(rest))
	in := &snapshotReader{snapshot: s, buffer: buffer, unread: rest, offset: offset}
	return &lineReader{name: name, in: bufio.NewReader(s.encoding.decode(in)), number: number - 1}, nil
}
