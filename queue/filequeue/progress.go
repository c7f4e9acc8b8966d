package filequeue

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"

	"github.com/natefinch/atomic"

	"github.com/paceline-go/paceline/queue/internal/spans"
	"github.com/paceline-go/paceline/tokens"
)

const progressVersion = 1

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

func (p *progress) save(path string) error {
	data, _ := json.Marshal(p) // it holds nothing that JSON cannot
	if err := atomic.WriteFile(path, bytes.NewReader(append(data, '\n'))); err != nil {
		return fmt.Errorf("saving the progress in %s: %w", path, err)
	}
	return nil
}

// resume returns the progress stored at path if it is that of the lines, and a new one if there
// is none or they have replaced a finished file.
func resume(path string, lines *lineReader) (p progress, replaced bool, err error) {
	const anew = "delete it to send every line again, with new tokens"
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return newProgress(), false, nil
	}
	if err == nil {
		p, err = parseProgress(data)
	}
	if err != nil {
		return p, false, fmt.Errorf("cannot resume from %s: %w; %s", path, err, anew)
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
		return p, false, nil
	case p.Complete && seen.First != p.Seen.First && seen.Last != p.Seen.Last && !lines.has(p.Seen.Last):
		return newProgress(), true, nil
	}
	return p, false, fmt.Errorf("%s was edited or replaced after %d of its events were sent, so %s no longer fits it: restore the file to resume, or keep the file and not the progress: %s",
		lines.name, p.Events, path, anew)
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
