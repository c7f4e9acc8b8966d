package queue

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"
)

const (
	envelopePrefix = `{"paceline_envelope":`
	// maxInflated bounds a compressed body, so that a small envelope cannot fill the memory.
	maxInflated = 16 << 20
)

// envelope is a whole message as JSON. The body is in one of the last three fields.
type envelope struct {
	Version int `json:"paceline_envelope"`
	*Trail
	Key        blob              `json:"key,omitzero"`
	Attributes []storedAttribute `json:"attributes,omitempty"`
	Bytes      blob              `json:"bytes,omitzero"`
	Gzip       []byte            `json:"gzip,omitempty"`
	Body       json.RawMessage   `json:"body,omitempty"`
}

type storedAttribute struct {
	Name  blob   `json:"name"`
	Value blob   `json:"value,omitzero"`
	Type  string `json:"type,omitempty"`
}

// Envelope returns m's body, key, attributes and trail as one line of JSON text,
// from which Unpack restores them byte for byte. A body that is JSON on one line
// stands in it as "body". If the line would be longer than limit the body is
// compressed, and if that is not enough the error matches ErrTooLarge.
func Envelope(m *Message, limit int) ([]byte, error) {
	e := envelope{Version: formatVersion, Trail: m.Trail, Key: m.Key}
	for _, a := range m.Attributes {
		e.Attributes = append(e.Attributes, storedAttribute{blob(a.Name), a.Value, a.Type})
	}
	line, ok := withBodyInPlace(e, m.Body)
	if !ok {
		e.Bytes = m.Body
		line = marshal(e)
	}
	if len(line) > limit && len(m.Body) <= maxInflated {
		e.Bytes, e.Gzip = nil, compress(m.Body)
		line = marshal(e)
	}
	if len(line) > limit {
		return nil, fmt.Errorf("%w: %d bytes with its fields, and the limit is %d", ErrTooLarge, len(line), limit)
	}
	return line, nil
}

// withBodyInPlace adds a JSON body as it is; encoding/json would drop its spaces.
func withBodyInPlace(e envelope, body []byte) ([]byte, bool) {
	if !utf8.Valid(body) || bytes.ContainsAny(body, "\r\n\ufffe\uffff") || len(bytes.TrimSpace(body)) != len(body) || !json.Valid(body) {
		return nil, false
	}
	head := marshal(e)
	line := slices.Concat(head[:len(head)-1], []byte(`,"body":`), body, []byte("}"))
	return line, json.Valid(line) // one level deeper may be too deep to read back
}

func compress(body []byte) []byte {
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	_, _ = writer.Write(body) // a Buffer does not fail
	_ = writer.Close()
	return out.Bytes()
}

func inflate(compressed []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(reader, maxInflated+1))
	if len(body) > maxInflated {
		return nil, fmt.Errorf("%w: the body inflates past %d bytes", ErrTooLarge, maxInflated)
	}
	return body, err
}

func openEnvelope(m *Message) error {
	var e envelope
	err := json.Unmarshal(m.Body, &e)
	if err != nil {
		return err
	}
	if err := checkVersion(e.Version); err != nil {
		return err
	}
	body := []byte(e.Bytes)
	if e.Body != nil {
		body = e.Body
	} else if e.Gzip != nil {
		if body, err = inflate(e.Gzip); err != nil {
			return err
		}
	}
	m.Body, m.Key, m.Trail, m.Attributes = body, e.Key, e.Trail, nil
	for _, a := range e.Attributes {
		m.Attributes = append(m.Attributes, Attribute{string(a.Name), a.Value, a.Type})
	}
	return nil
}

// blob is bytes in JSON: a string if they are text, and {"base64": ...} if not.
type blob []byte

type binaryBlob struct {
	Base64 []byte `json:"base64"`
}

func (b blob) MarshalJSON() ([]byte, error) {
	if utf8.Valid(b) {
		return marshal(string(b)), nil
	}
	return json.Marshal(binaryBlob{b})
}

func (b *blob) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) {
		var binary binaryBlob
		err := json.Unmarshal(data, &binary)
		*b = binary.Base64
		return err
	}
	var text string
	err := json.Unmarshal(data, &text)
	*b = blob(text)
	return err
}
