package queue

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/paceline-go/paceline/tokens"
)

const (
	// formatVersion is the version of the trail attribute and of the envelope.
	formatVersion  = 1
	trailAttribute = "paceline"
)

// storedTrail is the value of the trail attribute.
type storedTrail struct {
	Version int `json:"paceline_trail"`
	Trail
}

// Stamp returns a copy of what a sink stores of m. Unless m has a trail or a
// KeyAttribute already, the copy gets a KeyAttribute from ids (nil means random),
// so that a send which is retried, or a broker's own redrive, keeps one identity.
func Stamp(m *Message, ids tokens.Generator) *Message {
	stamped := &Message{Body: m.Body, Key: m.Key, Attributes: slices.Clip(m.Attributes), Trail: m.Trail}
	if key, _ := m.Attribute(KeyAttribute); len(key) == 0 && m.Trail == nil {
		if ids == nil {
			ids = tokens.Random{}
		}
		stamped.Attributes = append(stamped.Attributes, Attribute{Name: KeyAttribute, Value: []byte(ids.Generate("message"))})
	}
	return stamped
}

// PackedAttributes returns m's attributes, and its trail as one more. A sink whose
// broker cannot carry those, or m's body or key, stores an Envelope instead.
func PackedAttributes(m *Message) []Attribute {
	if m.Trail == nil {
		return m.Attributes
	}
	value := marshal(storedTrail{formatVersion, *m.Trail})
	return append(slices.Clip(m.Attributes), Attribute{Name: trailAttribute, Value: value})
}

// Unpack undoes PackedAttributes or Envelope on a message that a source has read.
// It leaves any other message alone. If the format is damaged, or from a later
// release, the message stays as it was read and is marked Invalid.
func Unpack(m *Message) {
	var err error
	if at := lastTrail(m.Attributes); at >= 0 {
		err = liftTrail(m, at)
	} else if bytes.HasPrefix(m.Body, []byte(envelopePrefix)) {
		err = openEnvelope(m)
	}
	if err != nil {
		m.Invalid = fmt.Errorf("cannot read the fields that paceline stored with it: %w", err)
	}
	if m.Trail != nil && !m.Trail.Arrived.IsZero() {
		m.Time = m.Trail.Arrived
	}
}

func lastTrail(attributes []Attribute) int {
	for at, a := range slices.Backward(attributes) {
		if a.Name == trailAttribute && bytes.HasPrefix(a.Value, []byte(`{"paceline_trail":`)) {
			return at
		}
	}
	return -1
}

func liftTrail(m *Message, at int) error {
	var stored storedTrail
	if err := json.Unmarshal(m.Attributes[at].Value, &stored); err != nil {
		return err
	}
	if err := checkVersion(stored.Version); err != nil {
		return err
	}
	m.Trail, m.Attributes = &stored.Trail, slices.Concat(m.Attributes[:at], m.Attributes[at+1:])
	return nil
}

func checkVersion(version int) error {
	if version != formatVersion {
		return fmt.Errorf("they have format %d and this release reads format %d: upgrade paceline", version, formatVersion)
	}
	return nil
}

// marshal returns JSON on one line, free of the two characters that JSON allows and SQS does not.
func marshal[T storedTrail | envelope | string](value T) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // these types hold nothing that JSON cannot
	line := bytes.ReplaceAll(bytes.TrimSpace(out.Bytes()), []byte("\ufffe"), []byte(`\ufffe`))
	return bytes.ReplaceAll(line, []byte("\uffff"), []byte(`\uffff`))
}
