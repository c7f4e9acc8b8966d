package upstream

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path"
	"strings"
	"testing"
	"unicode/utf8"
)

func render(config TemplateConfig, bodies ...string) string {
	template, err := NewTemplate(config)
	if err != nil {
		return err.Error()
	}
	var events []*Event
	for _, body := range bodies {
		events = append(events, &Event{Body: []byte(body), Tenant: "acme"})
	}
	r, err := template.Render(events...)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%s %s %s %s", r.Method, r.Target, r.Header.Get("X-V"), r.Body)
}

func TestValuesStayData(t *testing.T) {
	inPath, inQuery := TemplateConfig{Method: "get", Path: "/c/{{body.v}}"}, TemplateConfig{Method: "GET", Path: "/c?q={{ body.v }}"}
	inHeader, inForm := TemplateConfig{Headers: fields{"X-V": "{{body.v}}"}}, TemplateConfig{Form: fields{"a b": "<{{body.v}}>", "z": "&"}}
	inBody := TemplateConfig{JSON: `{"raw":{"v":{{body.v}}},"text":"\"{{body.v}}"}`}
	for _, row := range []struct {
		config      TemplateConfig
		value, want string
	}{
		{inPath, `"a/b?c#d%2F"`, "GET /c/a%2Fb%3Fc%23d%252F"},
		{inPath, `18446744073709551615`, "/c/18446744073709551615 "},
		{inPath, `"{{body.v}}${HOME}"`, "/c/%7B%7Bbody.v%7D%7D$%7BHOME%7D"},
		{inPath, `".."`, "would change the path"},
		{inPath, `"x/../../admin"`, "would change the path"},
		{inPath, `""`, "would change the path"},
		{inPath, `null`, "body.v is null"},
		{inPath, `[1]`, "a single value is needed"},
		{inPath, `1,`, "is not JSON"},
		{inQuery, `"../a&b=c\r\n"`, "?q=..%2Fa%26b%3Dc%0D%0A"},
		{inQuery, `""`, "?q= "},
		{inHeader, `"a\r\nX-Evil: 1"`, "a header cannot carry"},
		{inHeader, `"Zoë"`, "POST  Zoë "},
		{inForm, `"x&y=z"`, "a+b=%3Cx%26y%3Dz%3E&z=%26"},
		{inBody, `"\",\"x\":\""`, `{"raw":{"v":"\",\"x\":\""},"text":"\"\",\"x\":\""}`},
		{inBody, `9007199254740993`, `{"raw":{"v":9007199254740993},"text":"\"9007199254740993"}`},
		{TemplateConfig{JSON: `[{{body.v}}]`}, `null`, `[null]`},
		{TemplateConfig{Path: `{{body.v.a\.b.0}}{{body.v.*}}`}, `{"a.b":[7],"*":8}`, `POST 78`},
		{TemplateConfig{Path: "{{body.w}}"}, `1`, "the event has no body.w"},
		{TemplateConfig{Path: "{{bdy.v}}"}, `1`, `"bdy.v" is not a field`},
		{TemplateConfig{Path: "https://other/{{body.v"}, `1`, "has no }}\npath: it is added"},
		{TemplateConfig{JSON: `{"a":{{body.v}}`}, `1`, "would not be JSON"},
		{TemplateConfig{Path: "{{body.v}}", Batch: &BatchConfig{}}, `1`, "its only field can be {{tenant}}"},
	} {
		if got := render(row.config, `{"v":`+row.value+`}`); !strings.Contains(got, row.want) {
			t.Errorf("%s: got %q, want %q", row.value, got, row.want)
		}
	}
}

func TestCosts(t *testing.T) {
	for text, want := range map[string]string{
		"body.n": "12", "len(body.p)/4 + body.n*2 + 100": "126", "body.s": "7", "body.p": "must be a number", "body.neg": "must be a number",
		"body.n/0": "divided by 0", "body.n - 1": "is not a cost", "words": "is not a field",
	} {
		cost, err := ParseCost(text)
		var n int64
		if err == nil {
			n, err = cost.Of(&Event{Body: []byte(`{"n":12,"p":"ééééé","s":"7","neg":-1}`)})
		}
		if err == nil && fmt.Sprint(n) != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %d, %v: want %s", text, n, err, want)
		}
	}
}

func FuzzTemplate(f *testing.F) {
	f.Add(`{"a":"{{body.v}}","b":{{body}}}`, "../x")
	f.Add(`"\{{body.v}}"`, `"`)
	f.Add(`"\u00{{body.v}}"`, "22")
	f.Fuzz(func(t *testing.T, source, value string) {
		body, _ := json.Marshal(fields{"v": value})
		event := &Event{Body: body}
		if template, err := NewTemplate(TemplateConfig{JSON: source}); err == nil {
			if r, err := template.Render(event); err == nil && !json.Valid(r.Body) {
				t.Errorf("made %s", r.Body)
			}
		}
		template, _ := NewTemplate(TemplateConfig{Path: "/c/{{body.v}}?q={{body.v}}"})
		if r, err := template.Render(event); err == nil && utf8.ValidString(value) {
			u, err := url.Parse("http://host" + r.Target)
			if err != nil || u.Host != "host" || u.Path != "/c/"+value || u.Query().Get("q") != value || !strings.HasPrefix(path.Clean(u.Path), "/c") {
				t.Errorf("made %s", r.Target)
			}
		}
	})
}

func ExampleTemplate() {
	template, _ := NewTemplate(TemplateConfig{
		Path: "/accounts/{{tenant}}/contacts", JSON: `{"email": {{body.email}}, "key": "{{token}}"}`,
		Batch: &BatchConfig{Body: `{"inputs": {{items}}}`},
	})
	r, _ := template.Render(
		&Event{Tenant: "a/b", Token: "t1", Body: []byte(`{"email":"ada@example.com"}`)},
		&Event{Tenant: "a/b", Token: "t2", Body: []byte(`{"email":null}`)})
	fmt.Printf("%s %s\n%s\n", r.Method, r.Target, r.Body)
	// Output:
	// POST /accounts/a%2Fb/contacts
	// {"inputs": [{"email": "ada@example.com", "key": "t1"},{"email": null, "key": "t2"}]}
}
