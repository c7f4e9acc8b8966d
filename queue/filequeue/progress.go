package filequeue

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"

	"github.com/natefinch/atomic"

	"github.com/paceline-go/paceline/internal/spans"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/tokens"
)

// The formats of a progress file. The later one is written only while there is a note, so that
// an earlier release refuses just the files in which it would skip unfinished events.
const (
	plainVersion = 1
	noteVersion  = 2
)

// ErrCannotResume is matched by the error of a run whose progress cannot be read, or no longer fits its file. Restart gets past it.
var ErrCannotResume = errors.New("cannot resume")

// progress is what a run stores beside its file.
type progress struct {
	Version int    `json:"paceline_progress"`
	Run     string `json:"run"`
	// Passed holds the lines, counted from 0, that are finished or covered by the note. Events is how many of them are not blank.
	Passed spans.Set `json:"finished"`
	Events int64     `json:"events"`
	// Seen describes the file up to its last passed line.
	Seen fingerprint `json:"seen"`
	// Complete is set once every line has been read and finished.
	Complete bool `json:"complete"`
	// Destination is missing from the files of earlier releases, and of runs that name none.
	Destination storedDestination `json:"destination,omitzero"`
	Note        *storedNote       `json:"note,omitempty"`

	// beforeNote is set by resume, for dropNote.
	beforeNote prefix
}

// storedNote is a queue.Note in a progress file. It is replaced, never changed.
type storedNote struct {
	From  int64  `json:"from"`
	Count int64  `json:"count"`
	Data  []byte `json:"data"`
}

// prefix describes the passed events up to and including one of them.
type prefix struct {
	end, events int64
	seen        fingerprint
}

// finished counts the events that are passed and not covered.
func (p *progress) finished() int64 {
	if p.Note == nil {
		return p.Events
	}
	return max(0, p.Events-p.Note.Count)
}

// pass adds a fetched message, unless it is passed already, as every message that was read again is.
func (p *progress) pass(m *queue.Message) {
	at, fetched := m.Receipt.(receipt)
	if !fetched || p.Passed.Has(at.from) {
		return
	}
	if at.to > p.Passed.End() {
		p.Seen = at.seen
	}
	p.Events++
	p.Passed.Add(at.from, at.to)
}

// dropNote opens every line from the From of the note that resume found. The run stays the same, and so do its tokens.
func (p *progress) dropNote() {
	if p.Note != nil {
		p.Passed, p.Events, p.Seen = p.Passed.Before(p.beforeNote.end), p.beforeNote.events, p.beforeNote.seen
		p.Note = nil
	}
}

func (p *progress) format() int {
	if p.Note != nil {
		return noteVersion
	}
	return plainVersion
}

// fingerprint tells a file that has grown from one that was edited or replaced.
type fingerprint struct {
	First uint32 `json:"first"`
	Last  uint32 `json:"last"`
	All   uint32 `json:"all"`
}

func (f fingerprint) with(l line) fingerprint {
	f.Last = crc32.ChecksumIEEE(l.text)
	if f.All == 0 {
		f.First = f.Last
	}
	var step [12]byte
	binary.BigEndian.PutUint64(step[:], uint64(l.number))
	binary.BigEndian.PutUint32(step[8:], f.Last)
	f.All = crc32.Update(f.All, crc32.IEEETable, step[:]) | 1
	return f
}

func newProgress() progress {
	return progress{Version: plainVersion, Run: tokens.Random{}.Generate("run")}
}

func parseProgress(data []byte) (p progress, err error) {
	err = json.Unmarshal(data, &p)
	switch {
	case p.Version > noteVersion:
		err = fmt.Errorf("it has format %d and this release reads format %d: upgrade paceline", p.Version, noteVersion)
	case err == nil && (p.Version != p.format() || p.Run == "" || !p.Passed.Valid() || p.Note != nil && p.Note.Count < 1):
		err = errors.New("it is damaged")
	}
	return p, err
}

func loadProgress(path string) (progress, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return progress{}, err
	}
	return parseProgress(data)
}

// save replaces the file at path. The caller holds the lock, so the new content can always go through
// the same name, and the next save clears away what a kill left there.
func (p *progress) save(path string) error {
	p.Version = p.format()
	data, _ := json.Marshal(p) // it holds nothing that JSON cannot
	next := path + ".tmp"
	_ = os.Remove(next) // if it stays, creating it fails
	err := createSynced(next, append(data, '\n'))
	if err == nil {
		err = atomic.ReplaceFile(next, path)
	}
	if err != nil {
		_ = os.Remove(next) // the first failure is the one to report
		return fmt.Errorf("saving the progress in %s: %w", path, err)
	}
	return nil
}

func createSynced(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

// resume returns the stored progress if it is that of the lines and the destination, and a new one
// if there is none, the run is a restart, or the lines have replaced a finished file.
func resume(config Config, lines *lineReader) (p progress, replaced bool, err error) {
	path := config.progressPath()
	p, err = loadProgress(path)
	if config.Start == Restart || errors.Is(err, fs.ErrNotExist) {
		return newProgress(), false, nil
	}
	if err != nil {
		return p, false, fmt.Errorf("%w from %s: %w", ErrCannotResume, path, err)
	}
	var seen fingerprint
	for number := int64(0); number < p.Passed.End(); {
		l, err := lines.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return p, false, err
		}
		seen, number = seen.with(l), l.number
		if p.Note != nil && number < p.Note.From && p.Passed.Has(number-1) {
			p.beforeNote = prefix{number, p.beforeNote.events + 1, seen}
		}
	}
	switch {
	case seen == p.Seen:
		return p, false, p.checkDestination(config)
	case p.Complete && seen.First != p.Seen.First && seen.Last != p.Seen.Last && !lines.has(p.Seen.Last):
		return newProgress(), true, nil
	}
	return p, false, fmt.Errorf("%w from %s: %s was edited or replaced after %d of its events were sent; restore it to go on",
		ErrCannotResume, path, lines.name, p.finished())
}

// has reports whether any further line has the given checksum, as when lines were put in front of it.
func (r *lineReader) has(sum uint32) bool {
	for {
		l, err := r.next()
		if err != nil || crc32.ChecksumIEEE(l.text) == sum {
			return err == nil
		}
	}
}
