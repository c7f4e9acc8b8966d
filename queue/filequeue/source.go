// Package filequeue reads and writes events as JSON Lines.
//
// A Source keeps its progress in "<file>.progress", so a run that was killed resumes with the same
// tokens, and a file that has grown goes on from where it ended. A half-written last line is left
// for the next run, and a file that is rewritten in place stops the run with ErrRewritten.
package filequeue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/gofrs/flock"
	"go.uber.org/zap"

	"github.com/paceline-go/paceline/internal/spans"
	"github.com/paceline-go/paceline/queue"
)

// Config describes a Source.
type Config struct {
	// Path is the file. With Input it only names the events and their dead letters.
	Path string
	// Input, if set, is read in place of the file. Such a run keeps no progress, nor does one over a pipe.
	Input io.Reader
	// Progress is where the progress is kept. Default: Path + ".progress".
	Progress string
	// Destination says where the events go. A run is refused with ErrOtherDestination if an earlier
	// one finished events for another. Default: no check.
	Destination Destination
	// Start is Restart or Resume, to get past that refusal.
	Start Start
}

// KeepsProgress reports whether a run can be resumed, which one over Input or a pipe cannot.
func (c Config) KeepsProgress() bool {
	stat, err := os.Stat(c.Path)
	return c.Input == nil && (err != nil || stat.Mode().IsRegular())
}

func (c Config) progressPath() string {
	if c.Progress != "" {
		return c.Progress
	}
	return c.Path + ".progress"
}

// DeadLetterPath returns where the dead letters of the file at path go by default.
func DeadLetterPath(path string) string { return path + ".dead.jsonl" }

// Source is a queue.Source, a queue.Measurer and, unless it reads a stream, a queue.Rereader over one file.
type Source struct {
	config    Config
	file      *os.File
	lock      *flock.Flock     // nil if no progress is kept
	content   *snapshot        // nil for a stream
	partition *queue.Partition // nil for a stream
	log       *zap.Logger
	resume    func(context.Context, *queue.Partition, queue.Note) (bool, error)
	chunks    chan chunk
	closed    chan struct{}

	fetching sync.Mutex
	unread   io.Reader // the input, until reading starts
	pending  chunk
	failed   atomic.Bool // Fetch or Reread has returned a failure to read

	saving sync.Mutex // taken before mu, which is never held while waiting for the disk

	mu       sync.Mutex
	progress progress
	noted    bool  // the note has changed in this run
	lastLine int64 // that is not blank, once the end was reached
	total    func() (int64, error)
}

// chunk is some events, and the error that came after them.
type chunk struct {
	messages []*queue.Message
	err      error
}

// receipt is the lines that an event stands for, the blank ones before it included.
type receipt struct {
	from, to int64
	seen     fingerprint
}

// NewSource returns a source that is not yet open.
func NewSource(config Config) *Source {
	return &Source{config: config, chunks: make(chan chunk, 2), closed: make(chan struct{}), progress: newProgress(), lastLine: -1}
}

// Open implements queue.Source. It refuses a file that another run is reading.
func (s *Source) Open(_ context.Context, options queue.Options) (queue.Info, error) {
	s.log = cmp.Or(options.Logger, zap.NewNop())
	s.resume, s.unread = options.Resume, s.config.Input
	if s.unread == nil {
		var err error
		s.unread, err = s.openFile(options)
		if err != nil {
			return queue.Info{}, errors.Join(err, s.closeFile())
		}
	}
	if s.progress.Note == nil {
		s.startReading()
	}
	return queue.Info{
		Name: s.config.Path, Ordered: true, Exclusive: true, Finite: true, Rereads: s.partition != nil,
		DeadLetters: NewSink(SinkConfig{Path: DeadLetterPath(s.config.Path)}),
	}, nil
}

func (s *Source) openFile(options queue.Options) (in io.Reader, err error) {
	path, progressPath := s.config.Path, s.config.progressPath()
	if s.file, err = os.Open(path); err != nil {
		return nil, err
	}
	stat, err := s.file.Stat()
	switch {
	case err != nil:
		return nil, err
	case stat.IsDir():
		return nil, fmt.Errorf("%s is a folder: name a file of JSON Lines", path)
	case !stat.Mode().IsRegular():
		return s.file, nil
	}
	_, err = newLineReader(path, io.NewSectionReader(s.file, 0, stat.Size())).next()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	s.lock = flock.New(progressPath + ".lock")
	if locked, err := s.lock.TryLock(); err != nil {
		return nil, fmt.Errorf("cannot keep the progress of %s beside it, so copy it to a folder that can be written: %w", path, err)
	} else if !locked {
		return nil, fmt.Errorf("another run is reading %s: wait for it to end", path)
	}
	content, err := newSnapshot(s.file, options.Until != queue.CaughtUp)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	var replaced bool
	s.progress, replaced, err = resume(s.config, newLineReader(path, content.reader()))
	switch {
	case err != nil:
		return nil, err
	case replaced:
		s.log.Warn("the file was replaced since its last run, which had finished: starting from its first line", zap.String("file", path))
	case s.progress.finished() > 0:
		s.log.Info("skipping the events that an earlier run finished", zap.Int64("events", s.progress.finished()), zap.String("progress", progressPath))
	}
	s.progress.recordDestination(s.config.Destination)
	s.content, s.partition = content, &queue.Partition{}
	s.total = sync.OnceValues(func() (int64, error) { return count(newLineReader(path, content.reader())) })
	return content.reader(), s.progress.save(progressPath)
}

func count(lines *lineReader) (n int64, err error) {
	for ; ; n++ {
		l, err := lines.next()
		if errors.Is(err, io.EOF) || l.partial {
			return n, nil
		} else if err != nil {
			return n, err
		}
	}
}

func (s *Source) startReading() {
	s.mu.Lock()
	defer s.mu.Unlock()
	go s.read(newLineReader(s.config.Path, s.unread), slices.Clone(s.progress.Passed))
	s.unread = nil
}

// message makes the event of a line whose text has that checksum. The checksum keeps a token from
// passing to another event that was put on the same line.
func (s *Source) message(lines *lineReader, l line, sum uint32) *queue.Message {
	m := lines.message(l)
	m.Identity = "file/" + s.progress.Run + "/" + strconv.FormatInt(l.number, 10) + "/" + strconv.FormatUint(uint64(sum), 16)
	if s.partition != nil {
		m.Place = queue.Place{Partition: s.partition, Position: l.number}
	}
	return m
}

// read runs on its own, since reading a pipe cannot be cancelled.
func (s *Source) read(lines *lineReader, passed spans.Set) {
	var at receipt
	var since int64
	for c := (chunk{}); c.err == nil; {
		for c.messages = nil; c.err == nil && (len(c.messages) == 0 || lines.ready()); {
			var l line
			if l, c.err = lines.next(); c.err != nil {
				break
			}
			// A stream has no next run, so its last line is taken as it is.
			if l.partial && s.content != nil && !passed.Has(l.number-1) {
				s.log.Warn("the last line may be half written, so it is left for the next run; if it is whole, end it with a newline",
					zap.String("file", s.config.Path), zap.Int64("line", l.number))
				c.err = io.EOF
				break
			}
			at = receipt{at.to, l.number, at.seen.with(l)}
			if passed.Has(l.number - 1) {
				since = l.number + 1
				continue
			}
			m := s.message(lines, l, at.seen.Last)
			m.Receipt, m.Place.Since = at, since
			c.messages = append(c.messages, m)
		}
		if errors.Is(c.err, io.EOF) {
			s.endAt(at.to)
		} else if c.err != nil {
			c.err = queue.Fatal(c.err)
		}
		select {
		case s.chunks <- c:
		case <-s.closed:
			return
		}
	}
}

// endAt records the last line. One that has no newline must not grow before it is read again.
func (s *Source) endAt(lastLine int64) {
	if s.content != nil {
		s.content.stopFollowing()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastLine = lastLine
}

// Fetch implements queue.Source.
func (s *Source) Fetch(ctx context.Context, count, bytes int) (messages []*queue.Message, err error) {
	s.fetching.Lock()
	defer s.fetching.Unlock()
	if s.unread != nil {
		err = s.resumeNote(ctx)
		if err != nil {
			return nil, err
		}
		s.startReading()
	}
	for p := &s.pending; len(messages) < count && bytes > 0; {
		switch {
		case len(p.messages) > 0:
			messages, bytes = append(messages, p.messages[0]), bytes-p.messages[0].Size()
			p.messages[0] = nil // or the chunk would keep a finished message alive
			p.messages = p.messages[1:]
		case len(messages) > 0 && (len(s.chunks) == 0 || p.err != nil):
			return messages, nil
		case p.err != nil:
			s.failed.CompareAndSwap(false, !errors.Is(p.err, io.EOF))
			return nil, p.err
		default:
			select {
			case *p = <-s.chunks:
			case <-ctx.Done():
				return messages, ctx.Err()
			}
		}
	}
	return messages, nil
}

// Ack implements queue.Source.
func (s *Source) Ack(_ context.Context, messages []*queue.Message) error {
	s.mu.Lock()
	for _, m := range messages {
		s.progress.pass(m)
	}
	s.mu.Unlock()
	return s.save()
}

func (s *Source) save() error {
	if s.lock == nil {
		return nil
	}
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	s.progress.Complete = s.complete()
	p := s.progress
	p.Passed = slices.Clone(p.Passed)
	s.mu.Unlock()
	return p.save(s.config.progressPath())
}

// complete reports whether every line has been read and finished. The caller holds mu.
func (s *Source) complete() bool {
	return s.progress.Note == nil && s.progress.Passed.Next(0) == s.lastLine
}

// Extend does nothing: a line is ours for as long as we like.
func (*Source) Extend(context.Context, []*queue.Message) error { return nil }

// Release does nothing: the next run reads the unfinished lines.
func (*Source) Release(context.Context, []*queue.Message) error { return nil }

// Backlog implements queue.Measurer. The first call counts the file's lines.
func (s *Source) Backlog(context.Context) (int64, error) {
	if s.total == nil {
		return 0, fmt.Errorf("%w: %s is a stream", errors.ErrUnsupported, s.config.Path)
	}
	total, err := s.total()
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(0, total-s.progress.finished()), err
}

// Close implements queue.Source. It reports a file that was rewritten after its last line had been read.
func (s *Source) Close(context.Context) (err error) {
	close(s.closed)
	s.mu.Lock()
	unsaved := s.noted || !s.progress.Complete && s.complete()
	s.mu.Unlock()
	if unsaved {
		err = s.save()
	}
	return errors.Join(err, s.checkContent(), s.closeFile())
}

func (s *Source) checkContent() error {
	if s.content == nil || s.failed.Load() {
		return nil
	}
	err := s.content.check()
	if err != nil {
		return fmt.Errorf("%s: %w", s.config.Path, err)
	}
	return nil
}

func (s *Source) closeFile() (err error) {
	if s.lock != nil {
		err = s.lock.Unlock()
	}
	if s.file != nil {
		err = errors.Join(err, s.file.Close())
	}
	return err
}
