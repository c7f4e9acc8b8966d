package queue_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/tokens"
)

func sampleTrail() *queue.Trail {
	return &queue.Trail{
		Pipeline: "contacts", Token: "0123456789abcdefghjkmnpqr", Origin: "events.jsonl:17", Reason: "422 Unprocessable Entity",
		Attempts: 2, Reply: "no <email>", FailedAt: time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC),
	}
}

func readSample(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return bytes.TrimSpace(data)
}

func unpacked(m queue.Message) *queue.Message {
	queue.Unpack(&m)
	return &m
}

func TestStoredEnvelopesOpen(t *testing.T) {
	want := []*queue.Message{
		{
			Body: []byte(`{"id": 9007199254740993}`), Key: []byte("acme"), Trail: sampleTrail(),
			Attributes: []queue.Attribute{{Name: "count", Value: []byte("7"), Type: "Number"}},
		},
		{Body: []byte("not\njson"), Key: []byte{0xff}},
	}
	for i, line := range bytes.Split(readSample(t, "envelopes.v1.jsonl"), []byte("\n")) {
		if diff := cmp.Diff(want[i], unpacked(queue.Message{Body: line})); diff != "" {
			t.Errorf("line %d: %s", i+1, diff)
		}
		if written, err := queue.Envelope(want[i], 1000); err != nil || !bytes.Equal(written, line) {
			t.Errorf("line %d is now written as %s (%v)", i+1, written, err)
		}
	}
}

func TestStoredTrailOpens(t *testing.T) {
	own := queue.Attribute{Name: "paceline", Value: []byte("the user's own")}
	stored := []queue.Attribute{own, {Name: "paceline", Value: readSample(t, "trail.v1.json")}}
	want := &queue.Message{Attributes: []queue.Attribute{own}, Trail: sampleTrail()}
	if diff := cmp.Diff(want, unpacked(queue.Message{Attributes: stored})); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(stored, queue.PackedAttributes(want)); diff != "" {
		t.Error(diff)
	}
}

func TestUnreadableFormatsAreKeptAndNamed(t *testing.T) {
	bomb, _ := queue.Envelope(&queue.Message{Body: make([]byte, 16<<20)}, 1<<20)
	for body, want := range map[string]string{
		`{"paceline_envelope":2,"body":1}`:      "upgrade paceline",
		`{"paceline_envelope":1,"body":`:        "unexpected end",
		`{"paceline_envelope":1,"gzip":"AAAA"}`: "EOF",
	} {
		if m := unpacked(queue.Message{Body: []byte(body)}); m.Invalid == nil || !strings.Contains(m.Invalid.Error(), want) || string(m.Body) != body {
			t.Errorf("%s: got %q, %v", body, m.Body, m.Invalid)
		}
	}
	if m := unpacked(queue.Message{Body: bomb}); len(m.Body) != 16<<20 {
		t.Errorf("the largest compressed body came back as %d bytes: %v", len(m.Body), m.Invalid)
	}
	if _, err := queue.Envelope(&queue.Message{Body: make([]byte, 2000)}, 40); !errors.Is(err, queue.ErrTooLarge) {
		t.Errorf("got %v, want ErrTooLarge", err)
	}
}

func FuzzEnvelope(f *testing.F) {
	deep := strings.Repeat("[", 10000) + strings.Repeat("]", 10000)
	for _, body := range []string{"", "null", " {}", "{}\r\n", "\x00\xff", "\"\uffff\"", `1,"key":"x"`, deep, `{"paceline_envelope":1}`} {
		f.Add([]byte(body), []byte("\xfe"), "na\xffme")
	}
	f.Fuzz(func(t *testing.T, body, key []byte, name string) {
		unpacked(queue.Message{Body: append([]byte(`{"paceline_envelope":`), body...)})
		want := &queue.Message{Body: body, Key: key, Attributes: []queue.Attribute{{Name: name, Value: key}}, Trail: sampleTrail()}
		line, err := queue.Envelope(want, 1<<30)
		if err != nil || !utf8.Valid(line) || bytes.ContainsAny(line, "\x00\r\n\ufffe\uffff") {
			t.Fatalf("wrote %q, %v", line, err)
		}
		if diff := cmp.Diff(want, unpacked(queue.Message{Body: line})); diff != "" {
			t.Error(diff)
		}
	})
}

func TestTokens(t *testing.T) {
	plain := &queue.Message{Identity: "sqs/1"}
	keyed := &queue.Message{Identity: "sqs/2", Attributes: []queue.Attribute{{Name: "Idempotency-Key", Value: []byte("order-17")}}}
	dead := &queue.Message{Identity: "sqs/3", Trail: sampleTrail()}
	for _, row := range []struct{ got, want string }{
		{plain.TokenFor("contacts"), tokens.Derive("contacts", "identity", "sqs/1")},
		{keyed.TokenFor("contacts"), tokens.Derive("contacts", "key", "order-17")},
		{dead.TokenFor("contacts"), sampleTrail().Token},
		{dead.TokenFor("mail"), tokens.Derive("mail", "identity", "sqs/3")},
		{queue.Stamp(keyed, nil).TokenFor("contacts"), keyed.TokenFor("contacts")},
	} {
		if row.got != row.want {
			t.Errorf("got %s, want %s", row.got, row.want)
		}
	}
	if first, second := queue.Stamp(plain, nil), queue.Stamp(plain, nil); first.TokenFor("") == second.TokenFor("") || plain.Attributes != nil {
		t.Error("stamping twice must give two identities and leave the message alone")
	}
}

func ExampleEnvelope() {
	stamped := queue.Stamp(&queue.Message{Body: []byte(`{"id":1}`)}, &tokens.Fake{})
	line, _ := queue.Envelope(stamped, 1<<20)
	fmt.Printf("%s\n", line)
	// Output: {"paceline_envelope":1,"attributes":[{"name":"idempotency-key","value":"message000000000000000001"}],"body":{"id":1}}
}
