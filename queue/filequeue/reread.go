package filequeue

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/paceline-go/paceline/queue"
)

// Annotate implements queue.Rereader. A file is one partition, and a position is a line's number, counted from 1.
func (s *Source) Annotate(p *queue.Partition, note queue.Note, covered []*queue.Message) {
	if p == nil || p != s.partition {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress.Note, s.noted = nil, true
	if note.Count > 0 {
		s.progress.Note = &storedNote{note.From, note.Count, bytes.Clone(note.Data)}
	}
	for _, m := range covered {
		s.progress.pass(m)
	}
}

// SetAside does nothing: the source keeps no record of a loan.
func (*Source) SetAside([]*queue.Message) {}

// resumeNote offers the stored note to the consumer, and drops it if the consumer does not take it.
func (s *Source) resumeNote(ctx context.Context) error {
	s.mu.Lock()
	note := s.progress.Note
	s.mu.Unlock()
	if s.resume != nil && note != nil {
		taken, err := s.resume(ctx, s.partition, queue.Note{From: note.From, Count: note.Count, Data: bytes.Clone(note.Data)})
		if taken || err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress.dropNote()
	s.noted = true
	return nil
}

// Reread implements queue.Rereader. Positions past the last line count as skipped.
func (s *Source) Reread(ctx context.Context, p *queue.Partition, from, to int64, choose func(*queue.Message) queue.Choice) (kept []*queue.Message, next int64, err error) {
	if p == nil || p != s.partition {
		return nil, from, queue.Fatal(fmt.Errorf("%s is a stream, or the partition is another source's", s.config.Path))
	}
	lines, err := s.content.linesFrom(s.config.Path, from)
	for err == nil && lines.number+1 < to {
		if ctx.Err() != nil {
			return nil, from, ctx.Err()
		}
		var l line
		l, err = lines.read()
		if lines.number >= to { // blank lines led out of the range
			return kept, to, nil
		}
		if err != nil || l.partial && !s.isPassed(l) {
			break
		}
		m := s.message(lines, l, crc32.ChecksumIEEE(l.text))
		switch choose(m) {
		case queue.Keep:
			kept = append(kept, m)
		case queue.Stop:
			return kept, l.number, nil
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		s.failed.Store(true)
		return nil, from, queue.Fatal(err)
	}
	return kept, max(from, to), nil
}

func (s *Source) isPassed(l line) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress.Passed.Has(l.number - 1)
}
