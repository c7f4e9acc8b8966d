package filequeue

import (
	"errors"
	"io"
	"iter"
	"os"

	"github.com/paceline-go/paceline/queue"
)

// Peek yields the events that a run would fetch, and changes nothing. It ends at the first error.
// Only a consumer can tell which events its note covers, so Peek yields every event from the note's From on.
func Peek(config Config) iter.Seq2[*queue.Message, error] {
	return func(yield func(*queue.Message, error) bool) {
		if err := peek(config, yield); err != nil && !errors.Is(err, io.EOF) {
			yield(nil, err)
		}
	}
}

func peek(config Config, yield func(*queue.Message, error) bool) error {
	var p progress
	in, resumable := config.Input, config.KeepsProgress()
	if in == nil {
		file, err := os.Open(config.Path)
		if err != nil {
			return err
		}
		defer file.Close()
		if resumable {
			p, _, err = resume(config, newLineReader(config.Path, io.NewSectionReader(file, 0, 1<<62)))
		}
		if err != nil {
			return err
		}
		p.dropNote()
		in = file
	}
	for lines := newLineReader(config.Path, in); ; {
		l, err := lines.next()
		if err != nil || l.partial && resumable {
			return err
		}
		if !p.Passed.Has(l.number-1) && !yield(lines.message(l), nil) {
			return nil
		}
	}
}
