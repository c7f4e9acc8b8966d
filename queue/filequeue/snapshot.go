package filequeue

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"sync"
)

// ErrRewritten is matched by the error of a run whose file was truncated or overwritten while it was open.
var ErrRewritten = errors.New("the file was rewritten during the run")

const blockSize = 64 << 10

// snapshot holds a checksum for each block of a file, so that its readers get the content that the
// file had when it was opened, or ErrRewritten. It also counts lines, to find one by its number.
// It is safe for concurrent use.
type snapshot struct {
	file *os.File

	mu       sync.Mutex
	follow   bool // whether readers go on into what is appended
	encoding textEncoding
	blocks   []block
}

// block describes blockSize bytes of the file, or fewer at its end.
type block struct {
	size           int
	sum            uint32
	newlinesBefore int64
}

func newSnapshot(file *os.File, follow bool) (*snapshot, error) {
	s := &snapshot{file: file, follow: follow, blocks: []block{{}}}
	return s, s.extend(make([]byte, blockSize))
}

// extend takes in what was appended. It checks the old content afterwards, since a longer file may be another one.
func (s *snapshot) extend(buffer []byte) error {
	stat, err := s.file.Stat()
	if err != nil {
		return err
	}
	last := len(s.blocks) - 1
	encoding, newlines := s.encoding, s.blocks[last].newlinesBefore
	var added []block
	for index := last; ; index++ {
		offset := int64(index) * blockSize
		n, err := s.file.ReadAt(buffer[:max(0, min(blockSize, stat.Size()-offset))], offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if index == 0 {
			encoding = encodingOf(buffer[:n])
		}
		added = append(added, block{n, crc32.ChecksumIEEE(buffer[:n]), newlines})
		newlines += encoding.countNewlines(buffer[:n])
		if n < blockSize {
			break
		}
	}
	if added[0].size < s.blocks[last].size {
		return rewritten()
	}
	err = s.checkEnds(buffer)
	if err == nil {
		s.blocks, s.encoding = append(s.blocks[:last], added...), encoding
	}
	return err
}

// stopFollowing leaves what is appended from now on for the next run.
func (s *snapshot) stopFollowing() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.follow = false
}

// checkEnds reads the first block and the last two again. The very last may be empty.
func (s *snapshot) checkEnds(buffer []byte) error {
	last := len(s.blocks) - 1
	for _, index := range []int{0, max(0, last-1), last} {
		_, err := s.load(index, buffer)
		if err != nil {
			return err
		}
	}
	return nil
}

// load reads one block into buffer, and compares it with its checksum.
func (s *snapshot) load(index int, buffer []byte) ([]byte, error) {
	want := s.blocks[index]
	n, err := s.file.ReadAt(buffer[:want.size], int64(index)*blockSize)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case n < want.size || crc32.ChecksumIEEE(buffer[:n]) != want.sum:
		return nil, rewritten()
	}
	return buffer[:n], nil
}

func rewritten() error {
	return fmt.Errorf("%w, and none of its new content was sent; write new content under another name, or rename it into place", ErrRewritten)
}

// check reports whether the file still begins and ends as it did, apart from growth.
func (s *snapshot) check() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkEnds(make([]byte, blockSize))
}

// from returns the content from offset to the end of its block, or io.EOF.
func (s *snapshot) from(offset int64, buffer []byte) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	index, within := int(offset/blockSize), int(offset%blockSize)
	if s.follow && within == s.blocks[index].size {
		err := s.extend(buffer)
		if err != nil {
			return nil, err
		}
	}
	if within == s.blocks[index].size {
		return nil, io.EOF
	}
	data, err := s.load(index, buffer)
	if err != nil {
		return nil, err
	}
	return data[within:], nil
}

// reader returns a reader that starts at the first byte.
func (s *snapshot) reader() io.Reader {
	return &snapshotReader{snapshot: s, buffer: make([]byte, blockSize)}
}

type snapshotReader struct {
	snapshot       *snapshot
	buffer, unread []byte
	offset         int64
}

func (r *snapshotReader) Read(into []byte) (n int, err error) {
	if len(r.unread) == 0 {
		r.unread, err = r.snapshot.from(r.offset, r.buffer)
	}
	n = copy(into, r.unread)
	r.unread, r.offset = r.unread[n:], r.offset+int64(n)
	return n, err
}
