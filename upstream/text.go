package upstream

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/tidwall/gjson"
	"golang.org/x/net/http/httpguts"
)

// place is where in a request a value goes, which decides how it is kept from being anything but data.
type place int

const (
	inPath place = iota
	inQuery
	inHeader
	inJSON
	inJSONString
)

// text is a string with {{fields}} in it.
type text struct {
	holes []hole
	tail  string
}

type hole struct {
	before string
	field  Field
	place  place
}

// parseText reads a template that begins at a place. With items set, {{items}} is allowed too.
func parseText(source string, at place, items bool) (t text, err error) {
	for rest := source; ; {
		before, after, found := strings.Cut(rest, "{{")
		if at = at.after(before); !found {
			t.tail = before
			break
		}
		name, after, closed := strings.Cut(after, "}}")
		if !closed {
			return t, errors.New("a {{ has no }}")
		}
		field, err := ParseField(name)
		if items && strings.TrimSpace(name) == "items" {
			field = Field{text: "items", root: "items"}
		} else if err != nil {
			return t, err
		}
		t.holes, rest = append(t.holes, hole{before, field, at}), after
	}
	if at == inJSON || at == inJSONString {
		var sample strings.Builder
		for _, h := range t.holes {
			sample.WriteString(h.before + " null ")
		}
		if err := json.Unmarshal([]byte(sample.String()+t.tail), new(json.RawMessage)); err != nil {
			return t, fmt.Errorf("it would not be JSON: %w", err)
		}
	}
	return t, nil
}

// after returns the place that follows some literal text.
func (p place) after(literal string) place {
	if p == inPath && strings.Contains(literal, "?") {
		return inQuery
	}
	for i := 0; i < len(literal) && p >= inJSON; i++ {
		switch {
		case literal[i] == '\\':
			i++
		case literal[i] == '"' && p == inJSON:
			p = inJSONString
		case literal[i] == '"':
			p = inJSON
		}
	}
	return p
}

func (t text) render(e *Event) (string, error) {
	if len(t.holes) == 0 {
		return t.tail, nil
	}
	var out strings.Builder
	for _, h := range t.holes {
		value, err := h.fill(e)
		if err != nil {
			return "", err
		}
		out.WriteString(h.before)
		out.WriteString(value)
	}
	out.WriteString(t.tail)
	return out.String(), nil
}

func (h hole) fill(e *Event) (string, error) {
	if h.place == inJSON {
		v, err := h.field.value(e)
		return v.Raw, err
	}
	value, err := h.field.Text(e)
	if err != nil {
		return "", err
	}
	switch h.place {
	case inPath:
		// Some servers decode an escaped slash before they resolve dots.
		for segment := range strings.SplitSeq(strings.ReplaceAll(value, `\`, "/"), "/") {
			if value == "" || segment == "." || segment == ".." {
				return "", fmt.Errorf("the event's %s is empty or has a segment of dots, which would change the path", h.field)
			}
		}
		return url.PathEscape(value), nil
	case inQuery:
		return url.QueryEscape(value), nil
	case inHeader:
		if !httpguts.ValidHeaderFieldValue(value) {
			return "", fmt.Errorf("the event's %s has a control character, which a header cannot carry", h.field)
		}
		return value, nil
	}
	quoted := gjson.AppendJSONString(nil, value)
	return string(quoted[1 : len(quoted)-1]), nil
}
