package pipeline

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/upstream"
)

// result is one line of a pipeline's results.
type result struct {
	Token     string `json:"token"`
	Origin    string `json:"origin"`
	Event     value  `json:"event"`
	Status    int    `json:"status"`
	Reply     value  `json:"reply"`
	Truncated bool   `json:"truncated,omitempty"`
}

// value is bytes in a result: JSON as it is, other text as a string, and the rest as {"base64": ...}.
type value []byte

func (v value) MarshalJSON() ([]byte, error) {
	switch {
	case !utf8.Valid(v):
		return json.Marshal(map[string][]byte{"base64": v})
	case json.Valid(v):
		return v, nil
	}
	return json.Marshal(string(v))
}

// keep sets a message's result, if its call succeeded and results are wanted.
func (p *Pipeline) keep(m *queue.Message, reply *upstream.Reply, failure error) {
	if p.Config.Results == nil || failure != nil {
		return
	}
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(result{m.Token, m.ID, m.Body, reply.Status, reply.Body, reply.Truncated}) // each value is JSON
	m.Result = bytes.TrimSpace(line.Bytes())
}
