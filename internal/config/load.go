package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	_ "time/tzdata" // calendar quotas need zones on machines that have none

	"go.yaml.in/yaml/v3"
)

const maxFileSize = 16 << 20

var syntaxError = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// Load reads and checks a file. Its error is Mistakes.
func Load(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, Mistakes{err.Error()}
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, Mistakes{err.Error()}
	} else if len(data) > maxFileSize {
		return nil, Mistakes{fmt.Sprintf("%s: a configuration may have %d MiB", path, maxFileSize>>20)}
	}
	return Parse(path, data)
}

// Parse is Load for a file that has been read.
func Parse(path string, data []byte) (*File, error) {
	var document, more yaml.Node
	documents := yaml.NewDecoder(bytes.NewReader(data))
	err := documents.Decode(&document)
	if errors.Is(err, io.EOF) {
		return nil, Mistakes{path + ": the file is empty: worker init writes one to start from"}
	}
	if err == nil && !errors.Is(documents.Decode(&more), io.EOF) && (len(more.Content) == 0 || more.Content[0].Tag != "!!null") {
		err = errors.New("yaml: there is more than one document; remove the ---")
	}
	if err != nil {
		if mistakes := strayAlias(path, data, err); mistakes != nil {
			return nil, mistakes
		}
		text := strings.Replace(syntaxError.ReplaceAllString(err.Error(), ":$1: this is not YAML: "), "::", ":", 1)
		return nil, Mistakes{path + text + " (save it as UTF-8, indent with spaces, and quote values that hold {, } or a colon)"}
	}
	f := &File{path: path, lines: map[string]int{}}
	d := decoder{checker: &checker{File: f}}
	d.decode(document.Content[0], reflect.ValueOf(f).Elem(), "")
	d.check()
	return f, d.err()
}

// Check checks and completes a File that was not read from YAML, and expands the variables in its
// upstreams' headers. Its error is Mistakes.
func (f *File) Check() error {
	d := decoder{checker: &checker{File: f}}
	for name, u := range f.Upstreams {
		for header, value := range u.Headers {
			u.Headers[header] = d.expand(value, join(join(join(join("", "upstreams"), name), "headers"), header))
		}
	}
	d.check()
	return d.err()
}

func (c *checker) check() {
	_, err := ParseStore(c.Store)
	c.report(join("", "store"), err)
	if c.Admin != "" {
		_, _, err := net.SplitHostPort(c.Admin)
		c.require(err == nil, join("", "admin"), "%q is not an address: write it like 127.0.0.1:9090", c.Admin)
	}
	c.require(len(c.Upstreams) > 0, join("", "upstreams"), "name at least one API, with its url and limits")
	for _, name := range slices.Sorted(maps.Keys(c.Upstreams)) {
		c.checkUpstream(name, c.Upstreams[name], join(join("", "upstreams"), name))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Pipelines)) {
		c.checkPipeline(name, c.Pipelines[name], join(join("", "pipelines"), name))
	}
	for _, u := range c.Upstreams {
		u.Built.Client.Secrets, u.Built.Client.URLSecrets = c.secrets, c.urlSecrets
	}
}

func names[V any](m map[string]V) string { return strings.Join(slices.Sorted(maps.Keys(m)), ", ") }

// Pipeline returns the pipeline of that name. Its error is Mistakes.
func (f *File) Pipeline(name string) (*Pipeline, error) {
	if p := f.Pipelines[name]; p != nil {
		return p, nil
	}
	return nil, Mistakes{fmt.Sprintf("%s has no pipeline %q: choose from %s", f.path, name, names(f.Pipelines))}
}

// Upstream returns the upstream of that name. Its error is Mistakes.
func (f *File) Upstream(name string) (*Upstream, error) {
	if u := f.Upstreams[name]; u != nil {
		return u, nil
	}
	return nil, Mistakes{fmt.Sprintf("%s has no upstream %q: choose from %s", f.path, name, names(f.Upstreams))}
}
