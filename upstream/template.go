package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// TemplateConfig says how an event becomes a request. Its texts may hold fields, such as
// {{body.id}}. The zero value POSTs the event's body as it is to the account's URL.
type TemplateConfig struct {
	Method string
	// Path may have a query.
	Path    string
	Headers map[string]string
	// JSON is the body. A field inside quotes becomes text, and one outside keeps its type.
	JSON string
	// Form is the body, as application/x-www-form-urlencoded.
	Form map[string]string
	// Batch, if set, joins the bodies of several events in one request.
	Batch *BatchConfig
}

// Template makes requests from events. It is safe for concurrent use.
type Template struct {
	method      string
	path        text
	headers     map[string]text
	body        *text // nil sends the event's own
	contentType string
	batch       *batch
}

// NewTemplate checks config and reports all of its mistakes together.
func NewTemplate(config TemplateConfig) (*Template, error) {
	var mistakes []error
	parse := func(what, source string, at place) text {
		parsed, err := parseText(source, at, false)
		shared := config.Batch != nil && at != inJSON
		if err == nil && shared && slices.ContainsFunc(parsed.holes, func(h hole) bool { return h.field.root != "tenant" }) {
			err = errors.New("the events of a batch share it, so its only field can be {{tenant}}")
		}
		if err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s: %w", what, err))
		}
		return parsed
	}
	check := func(ok bool, mistake string) {
		if !ok {
			mistakes = append(mistakes, errors.New(mistake))
		}
	}
	t := &Template{method: strings.ToUpper(cmp.Or(config.Method, http.MethodPost)), headers: map[string]text{}, contentType: "application/json"}
	t.path = parse("path", config.Path, inPath)
	route, _, _ := strings.Cut(config.Path, "?")
	check(httpguts.ValidHeaderFieldName(t.method), "method: it must be one word, such as PUT")
	check(!strings.Contains(route, "://") && !strings.Contains(config.Path, "#"), "path: it is added to the upstream's URL, so it has no host and no #")
	for name, value := range config.Headers {
		check(httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value) && !strings.EqualFold(name, "Host"), fmt.Sprintf("the header %q cannot be set so", name))
		t.headers[http.CanonicalHeaderKey(name)] = parse("header "+name, value, inHeader)
	}
	switch {
	case config.Form != nil:
		check(config.JSON == "" && config.Batch == nil, "form: it cannot be used with a JSON body or a batch")
		t.body, t.contentType = &text{}, "application/x-www-form-urlencoded"
		for _, name := range slices.Sorted(maps.Keys(config.Form)) {
			t.body.addPair(name, parse("form field "+name, config.Form[name], inQuery))
		}
	case config.JSON != "":
		t.body = new(parse("body", config.JSON, inJSON))
	case t.method == http.MethodGet || t.method == http.MethodHead:
		t.body, t.contentType = &text{}, ""
	}
	if config.Batch != nil {
		var err error
		t.batch, err = newBatch(*config.Batch)
		mistakes = append(mistakes, err)
	}
	return t, errors.Join(mistakes...)
}

// addPair adds name=value to a form.
func (t *text) addPair(name string, value text) {
	if t.tail != "" || len(t.holes) > 0 {
		t.tail += "&"
	}
	t.tail += url.QueryEscape(name) + "="
	for _, h := range value.holes {
		t.holes, t.tail = append(t.holes, hole{t.tail + url.QueryEscape(h.before), h.field, inQuery}), ""
	}
	t.tail += url.QueryEscape(value.tail)
}

// Route returns the method and the path, without its query, of an event's request.
func (t *Template) Route(e *Event) (string, error) {
	target, err := t.path.render(e)
	path, _, _ := strings.Cut(target, "?")
	return t.method + " " + path, err
}

// Check reports why an event cannot be made a request, so that it need not wait for a token first.
func (t *Template) Check(e *Event) error {
	if t.batch == nil && t.body == nil && len(t.path.holes)+len(t.headers) == 0 {
		return nil
	}
	_, err := t.Render(e)
	return err
}

// Render makes the request for one event or, with a Batch, for several of one tenant.
func (t *Template) Render(events ...*Event) (r *Request, err error) {
	first := events[0]
	r = &Request{Method: t.method, Tenant: first.Tenant, ContentType: t.contentType}
	if len(t.headers) > 0 {
		r.Header = make(http.Header, len(t.headers))
	}
	if r.Target, err = t.path.render(first); err != nil {
		return nil, err
	}
	for name, header := range t.headers {
		value, err := header.render(first)
		if err != nil {
			return nil, err
		}
		r.Header[name] = []string{value}
	}
	if t.batch != nil {
		r.Body, err = t.renderBatch(events)
	} else {
		r.Body, err = t.renderBody(first)
	}
	return r, err
}

func (t *Template) renderBody(e *Event) ([]byte, error) {
	if t.body == nil {
		return e.Body, nil
	}
	body, err := t.body.render(e)
	return []byte(body), err
}
