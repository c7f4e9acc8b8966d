package filequeue

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/text/encoding/unicode"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/queuetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	queuetest.Run(t, func(t *testing.T) queuetest.Queue {
		path := write(t, "", "")
		return queuetest.Queue{Sink: NewSink(SinkConfig{Path: path}), Source: func() queue.Source { return NewSource(Config{Path: path}) }}
	})
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	if path == "" {
		path = filepath.Join(t.TempDir(), "événements #1.jsonl")
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// run reads a file to its end and acknowledges all but the bodies in keep.
func run(t *testing.T, path string, keep ...string) (all []*queue.Message, err error) {
	t.Helper()
	return runWith(t, Config{Path: path}, keep...)
}

func runWith(t *testing.T, config Config, keep ...string) (all []*queue.Message, err error) {
	t.Helper()
	source := NewSource(config)
	if _, err := source.Open(t.Context(), queue.Options{}); err != nil {
		return nil, err
	}
	defer source.Close(t.Context())
	for err == nil {
		var messages []*queue.Message
		messages, err = source.Fetch(t.Context(), 100, 1<<20)
		all = append(all, messages...)
		done := slices.DeleteFunc(messages, func(m *queue.Message) bool { return slices.Contains(keep, string(m.Body)) })
		err = errors.Join(source.Ack(t.Context(), done), err)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return all, err
}

func bodies(messages []*queue.Message) string {
	var all []string
	for _, m := range messages {
		if all = append(all, string(m.Body)); m.Invalid != nil {
			all[len(all)-1] = m.Invalid.Error()
		}
	}
	return strings.Join(all, " ")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const a, b = `{"n":"Zoë"}`, `{"n":"山田"}`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(a + "\r\n" + b + "\r\n")
	for content, want := range map[string]string{
		a + "\n" + b:                         a + " " + b,
		"\ufeff" + a + "\r\n\r\n \n" + b:     a + " " + b,
		a + "\n\ufeff" + b + "\n\n":          a + " " + b,
		utf16:                                a + " " + b,
		"[1]\n[2]":                           "[1] [2]",
		"oops, no\n" + b:                     "the line is not JSON: invalid character 'o' looking for beginning of value " + b,
		a + "\n\"Zo\xeb\"":                   a + " the line is not UTF-8",
		utf16[2:]:                            "UTF-16 with no byte-order mark",
		"[" + a + "," + b + "]\n":            "is a JSON array",
		"[\n" + a + "\n]":                    "is a JSON array",
		"[" + a + ",\n" + b + "]":            "is a JSON array",
		"{\n  \"n\": 1\n}":                   "runs over several lines",
		"id,name\n1,Zoë":                     "looks like CSV",
		a + "\r" + b + "\r":                  "CR alone",
		"[" + strings.Repeat("1,", MaxLine):  "is a JSON array",
		a + "\n" + strings.Repeat("1", 17e6): ":2: message too large",
		strings.Repeat("[", 20000) + "\n{}":  "exceeded max depth",
	} {
		messages, err := run(t, write(t, "", content))
		if got := fmt.Sprint(bodies(messages), " ", err); !strings.Contains(got, want) {
			t.Errorf("%.40q: got %.200s, want %s", content, got, want)
		}
	}
}

func TestALaterRun(t *testing.T) {
	for name, row := range map[string]struct{ keep, then, want string }{
		"same":                {"", "1\n2\n3\n", " <nil>"},
		"saved again as CRLF": {"2", "\ufeff1\r\n2\r\n3", "2 <nil>"},
		"grown":               {"2", "1\n2\n3\n4\n", "2 4 <nil>"},
		"replaced":            {"", "7\n8\n", "7 8 <nil>"},
		"replaced too early":  {"2", "7\n8\n", "was edited or replaced"},
		"first line edited":   {"", "0\n2\n3\n", "was edited or replaced"},
		"middle edited":       {"", "1\n0\n3\n", "was edited or replaced"},
		"line put in front":   {"", "0\n1\n2\n3\n", "was edited or replaced"},
		"cut short":           {"", "1\n", "was edited or replaced"},
	} {
		path := write(t, "", "1\n2\n3\n")
		first, _ := run(t, path, row.keep)
		second, err := run(t, write(t, path, row.then))
		if got := fmt.Sprint(bodies(second), " ", err); got != row.want && (err == nil || !strings.Contains(got, row.want)) {
			t.Errorf("%s: got %q, want %q", name, got, row.want)
		} else if len(second) > 0 && (second[0].Identity == first[1].Identity) != (row.keep == "2") {
			t.Errorf("%s: the identity went from %s to %s", name, first[1].Identity, second[0].Identity)
		}
	}
}

func TestOneRunAtATime(t *testing.T) {
	path := write(t, "", "1\n")
	source := NewSource(Config{Path: path})
	if _, err := source.Open(t.Context(), queue.Options{}); err != nil {
		t.Fatal(err)
	}
	defer source.Close(t.Context())
	if _, err := run(t, path); err == nil || !strings.Contains(err.Error(), "another run") {
		t.Errorf("got %v", err)
	}
}

func TestStoredProgressOpens(t *testing.T) {
	stored, err := os.ReadFile("testdata/progress.v1.json")
	if err != nil {
		t.Fatal(err)
	}
	path := write(t, "", "1\n2\n\n3\n")
	write(t, path+".progress", string(stored))
	if messages, err := run(t, path); err != nil || len(messages) != 1 || messages[0].Identity != "file/0123456789abcdefghjkmnpqr/2/1ad5be0d" {
		t.Errorf("got %s, %v", bodies(messages), err)
	}
}

func FuzzProgress(f *testing.F) {
	f.Add(`{"paceline_progress":1,"run":"r","finished":[[0,1],[2,4]]}`)
	f.Add(`{"paceline_progress":1,"run":"r","finished":[[5,1]]}`)
	f.Add(`{"paceline_progress":2}`)
	f.Add(`{"paceline_progress":1,"run":"r","note":{"from":1,"count":1}}`)
	f.Add(`{"paceline_progress":2,"run":"r","finished":[[0,1]],"note":{"from":1,"count":1}}`)
	f.Fuzz(func(t *testing.T, data string) {
		if p, err := parseProgress([]byte(data)); err == nil {
			if p.Passed.Add(3, 5); (p.Version == 2) != (p.Note != nil) || p.Version < 1 || p.Version > 2 || p.Run == "" || !p.Passed.Valid() || !p.Passed.Has(4) {
				t.Errorf("accepted %+v", p)
			}
		}
	})
}

func TestSinkEndsALineThatWasCutShort(t *testing.T) {
	path := write(t, "", `{"cut`)
	if err := NewSink(SinkConfig{Path: path, Plain: true}).Send(t.Context(), &queue.Message{Body: []byte("{}")}); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(path); string(got) != "{\"cut\n{}\n" {
		t.Errorf("got %q", got)
	}
}

func ExamplePeek() {
	for m, err := range Peek(Config{Path: "events", Input: strings.NewReader("{\"id\":1}\n\n{\"id\":2}\n")}) {
		fmt.Println(m.ID, string(m.Body), err)
	}
	// Output:
	// events:1 {"id":1} <nil>
	// events:3 {"id":2} <nil>
}
