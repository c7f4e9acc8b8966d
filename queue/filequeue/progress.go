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
	"github.com/paceline-go/paceline/tokens"
)

const progressVersion = 1

// ErrCannotResume is matched by the error of a run whose progress cannot be read, or no longer fits its file. Restart gets past it.
var ErrCannotResume = errors.New("cannot resume")

// progress is what a run stores beside its file.
type progress struct {
	Version int    `json:"paceline_progress"`
	Run     string `json:"run"`
	// Finished holds line numbers, counted from 0. Events is how many of them are not blank.
	Finished spans.Set `json:"finished"`
	Events   int64     `json:"events"`
	// Seen describes the file up to its last finished line.
	Seen fingerprint `json:"seen"`
	// Complete is set once every line has been read and finished.
	Complete bool `json:"complete"`
	// Destination is missing from the files of earlier releases, and of runs that name none.
	Destination storedDestination `json:"destination,omitzero"`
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
	return progress{Version: progressVersion, Run: tokens.Random{}.Generate("run")}
}

func parseProgress(data []byte) (p progress, err error) {
	err = json.Unmarshal(data, &p)
	switch {
	case p.Version > progressVersion:
		err = fmt.Errorf("it has format %d and this release reads format %d: upgrade paceline", p.Version, progressVersion)
	case err == nil && (p.Version < 1 || p.Run == "" || !p.Finished.Valid()):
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
	for number := int64(0); number < p.Finished.End(); {
		l, err := lines.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return p, false, err
		}
		seen, number = seen.with(l), l.number
	}
	switch {
	case seen == p.Seen:
		return p, false, p.checkDestination(config)
	case p.Complete && seen.First != p.Seen.First && seen.Last != p.Seen.Last && !lines.has(p.Seen.Last):
		return newProgress(), true, nil
	}
	return p, false, fmt.Errorf("%w from %s: %s was edited or replaced after %d of its events were sent; restore it to go on",
		ErrCannotResume, path, lines.name, p.Events)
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
