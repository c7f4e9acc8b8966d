package filequeue

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/paceline-go/paceline/queue"
)

func takeNote(context.Context, *queue.Partition, queue.Note) (bool, error) { return true, nil }

func keepAll(*queue.Message) queue.Choice { return queue.Keep }

// fetchAll opens a source, which the caller closes, and fetches up to its end.
func fetchAll(t testing.TB, config Config, options queue.Options) (source *Source, all []*queue.Message) {
	t.Helper()
	source = NewSource(config)
	_, err := source.Open(t.Context(), options)
	for err == nil {
		var messages []*queue.Message
		messages, err = source.Fetch(t.Context(), 1000, 1<<30)
		all = append(all, messages...)
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return source, all
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sameIdentities(a, b []*queue.Message) bool {
	return slices.EqualFunc(a, b, func(a, b *queue.Message) bool { return a.Identity == b.Identity && a.ID == b.ID })
}

func TestRereadFindsEveryLine(t *testing.T) {
	// In UTF-16, "\u0a05\u0100\u0a05" holds the bytes of a newline across two characters.
	var text strings.Builder
	for n := range 600 {
		padding := strings.Repeat("x", n*37%900)
		if n == 300 {
			padding = strings.Repeat("x", 3*blockSize)
		}
		fmt.Fprintf(&text, "\"%d \u0a05\u0100\u0a05😀%s\"%s", n, padding, []string{"\n", "\r\n", "\n\n \r\n", "\n\ufeff"}[n%4])
	}
	text.WriteString("not JSON\n{}")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text.String())
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text.String())
	for name, content := range map[string]string{
		"UTF-8": text.String(), "with a mark": "\ufeff" + text.String(), "UTF-16LE": little, "UTF-16BE": big,
		"lines that fill blocks": strings.Repeat(`"`+strings.Repeat("x", blockSize/2-3)+"\"\n", 6),
	} {
		t.Run(name, func(t *testing.T) {
			source, all := fetchAll(t, Config{Path: write(t, "", content)}, queue.Options{})
			defer source.Close(t.Context())
			for from := range all[len(all)-1].Place.Position + 3 {
				to := from + 3
				want := slices.DeleteFunc(slices.Clone(all), func(m *queue.Message) bool { return m.Place.Position < from || m.Place.Position >= to })
				got, next, err := source.Reread(t.Context(), all[0].Place.Partition, from, to, keepAll)
				if err != nil || next != to || !sameIdentities(got, want) || bodies(got) != bodies(want) {
					t.Fatalf("from %d: got %.80s, %d, %v; want %.80s", from, bodies(got), next, err, bodies(want))
				}
			}
		})
	}
}

func TestRereadOfAFileThatChanged(t *testing.T) {
	const before = "1\n2\n{}"
	for name, row := range map[string]struct {
		after  string
		rename bool
		want   error
	}{
		"rewritten":         {after: "1\n7\n{}", want: ErrRewritten},
		"emptied":           {want: ErrRewritten},
		"renamed":           {after: "1\n7\n{}", rename: true},
		"last line goes on": {after: before + "{}\n"},
	} {
		t.Run(name, func(t *testing.T) {
			if row.rename && runtime.GOOS == "windows" {
				t.Skip("an open file cannot be replaced")
			}
			path := write(t, "", before)
			source, all := fetchAll(t, Config{Path: path}, queue.Options{})
			defer source.Close(t.Context())
			if row.rename {
				must(t, os.Rename(write(t, "", row.after), path))
			} else {
				write(t, path, row.after)
			}
			got, _, err := source.Reread(t.Context(), all[0].Place.Partition, 2, 4, keepAll)
			want := all[1:]
			if row.want != nil {
				want = nil
			}
			if !errors.Is(err, row.want) || errors.Is(err, queue.ErrFatal) != (row.want != nil) || !sameIdentities(got, want) {
				t.Errorf("got %s, %v", bodies(got), err)
			}
		})
	}
}

func TestRereadEndsWithItsContext(t *testing.T) {
	source, all := fetchAll(t, Config{Path: write(t, "", "1\n2\n3\n")}, queue.Options{})
	defer source.Close(t.Context())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	got, next, err := source.Reread(ctx, all[0].Place.Partition, 1, 4, func(*queue.Message) queue.Choice {
		cancel()
		return queue.Keep
	})
	if len(got) > 0 || next != 1 || !errors.Is(err, context.Canceled) || errors.Is(err, queue.ErrFatal) {
		t.Errorf("got %s, %d, %v", bodies(got), next, err)
	}
}

func TestOnlyAFileRereads(t *testing.T) {
	for want, config := range map[bool]Config{true: {Path: write(t, "", "1\n")}, false: {Path: "stdin", Input: strings.NewReader("1\n")}} {
		source := NewSource(config)
		info, err := source.Open(t.Context(), queue.Options{})
		must(t, errors.Join(err, source.Close(t.Context())))
		if info.Rereads != want {
			t.Errorf("%s: Rereads is %t", config.Path, info.Rereads)
		}
	}
}

const notedLines = "1\n\n2\n3\n\n4\n5\n"

func TestStoredNoteOpens(t *testing.T) {
	stored, err := os.ReadFile("testdata/progress.v2.json")
	must(t, err)
	path := write(t, "", notedLines)
	write(t, path+".progress", string(stored))
	var got queue.Note
	source, all := fetchAll(t, Config{Path: path}, queue.Options{Resume: func(_ context.Context, _ *queue.Partition, note queue.Note) (bool, error) {
		got = note
		return true, nil
	}})
	defer source.Close(t.Context())
	if bodies(all) != "5" || got.From != 3 || got.Count != 2 || string(got.Data) != "a note" {
		t.Errorf("got %s and %+v", bodies(all), got)
	}
}

// leaveNote runs over notedLines, covers the events 2 and 4, and finishes the others.
func leaveNote(t *testing.T) (path string, all []*queue.Message) {
	t.Helper()
	path = write(t, "", notedLines)
	source, all := fetchAll(t, Config{Path: path}, queue.Options{})
	source.Annotate(all[0].Place.Partition, queue.Note{From: 3, Count: 2, Data: []byte("a note")}, []*queue.Message{all[1], all[3]})
	must(t, source.Ack(t.Context(), []*queue.Message{all[0], all[2], all[4]}))
	must(t, source.Close(t.Context()))
	return path, all
}

func wantProgress(t *testing.T, path string, version int, finished int64, complete bool) {
	t.Helper()
	p, err := loadProgress(path + ".progress")
	if err != nil || p.Version != version || p.finished() != finished || p.Complete != complete {
		t.Fatalf("got %+v, %v; want format %d, %d finished events, and complete: %t", p, err, version, finished, complete)
	}
}

func TestAFileIsCompleteOnlyWithoutANote(t *testing.T) {
	path, _ := leaveNote(t)
	wantProgress(t, path, 2, 3, false)
	source, _ := fetchAll(t, Config{Path: path}, queue.Options{Resume: takeNote})
	source.Annotate(source.partition, queue.Note{}, nil)
	must(t, source.Close(t.Context()))
	wantProgress(t, path, 1, 5, true)
}

func TestADroppedNoteLeavesProgressThatResumes(t *testing.T) {
	path, first := leaveNote(t)
	source, _ := fetchAll(t, Config{Path: path}, queue.Options{})
	must(t, source.Close(t.Context()))
	wantProgress(t, path, 1, 1, false)
	again, err := run(t, path)
	if err != nil || !sameIdentities(again, first[1:]) {
		t.Errorf("got %s, %v", bodies(again), err)
	}
	wantProgress(t, path, 1, 5, true)
}

func TestPeekShowsCoveredEvents(t *testing.T) {
	path, _ := leaveNote(t)
	var peeked []*queue.Message
	for m, err := range Peek(Config{Path: path}) {
		must(t, err)
		peeked = append(peeked, m)
	}
	if bodies(peeked) != "2 3 4 5" {
		t.Errorf("got %s", bodies(peeked))
	}
	wantProgress(t, path, 2, 3, false)
}

func TestCoveredEventsWentToNoDestination(t *testing.T) {
	config := Config{Path: write(t, "", "1\n2\n"), Destination: Destination{"": "https://mistyped.example"}}
	source, all := fetchAll(t, config, queue.Options{})
	source.Annotate(all[0].Place.Partition, queue.Note{From: 1, Count: 2}, all)
	must(t, source.Close(t.Context()))
	config.Destination = Destination{"": "https://api.example"}
	must(t, config.CheckDestination())
}

func TestAnnotateDoesNotWaitForASave(t *testing.T) {
	source, all := fetchAll(t, Config{Path: write(t, "", "1\n2\n")}, queue.Options{})
	defer source.Close(t.Context())
	source.saving.Lock() // as a save that waits for the disk does
	acked := make(chan error)
	go func() { acked <- source.Ack(t.Context(), all[:1]) }()
	for !source.isPassed(line{number: 1}) {
		runtime.Gosched()
	}
	source.Annotate(all[1].Place.Partition, queue.Note{From: 2, Count: 1}, all[1:])
	source.saving.Unlock()
	must(t, <-acked)
	wantProgress(t, source.config.Path, 2, 1, false)
}

func BenchmarkReread(b *testing.B) {
	const lines = 1_000_000
	path := b.TempDir() + "/events.jsonl"
	must(b, os.WriteFile(path, []byte(strings.Repeat(`{"tenant":"big","id":1234567,"email":"someone@example.com"}`+"\n", lines)), 0o600))
	source := NewSource(Config{Path: path})
	_, err := source.Open(b.Context(), queue.Options{})
	must(b, err)
	defer source.Close(b.Context())
	for _, count := range []int64{10, lines} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				_, _, err := source.Reread(b.Context(), source.partition, lines+1-count, lines+1, func(*queue.Message) queue.Choice { return queue.Skip })
				must(b, err)
			}
		})
	}
}
