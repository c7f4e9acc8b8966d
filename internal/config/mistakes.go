package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Mistakes is everything that is wrong with a configuration, one to a line.
type Mistakes []string

func (m Mistakes) Error() string { return strings.Join(m, "\n") }

// separator joins the keys of a path. No name holds it.
const separator = "\x00"

func join[K string | int](at string, key K) string { return at + separator + fmt.Sprint(key) }

type mistake struct {
	line int
	text string
}

// checker gathers the mistakes in a File.
type checker struct {
	*File
	mistakes []mistake
	unread   []string // the paths whose values could not be read, about which no more is said
}

// fail notes a mistake at a path, on the line of that key or of the nearest one above it.
func (c *checker) fail(at, format string, args ...any) {
	if slices.ContainsFunc(c.unread, func(path string) bool { return strings.HasPrefix(at+separator, path+separator) }) {
		return
	}
	m := mistake{line: 1, text: withoutRunOn(fmt.Sprintf(format, args...))}
	for path := at; path != ""; path = path[:strings.LastIndex(path, separator)] {
		if line, ok := c.lines[path]; ok {
			m.line = line
			break
		}
	}
	if at != "" {
		m.text = strings.ReplaceAll(at[1:], separator, ".") + ": " + m.text
	}
	if len(c.mistakes) < 200 && !slices.Contains(c.mistakes, m) {
		c.mistakes = append(c.mistakes, m)
	}
}

// reject is fail for a value that could not be read at all.
func (c *checker) reject(at, format string, args ...any) {
	if c.fail(at, format, args...); len(c.unread) < 200 {
		c.unread = append(c.unread, at)
	}
}

func (c *checker) require(ok bool, at, format string, args ...any) bool {
	if !ok {
		c.fail(at, format, args...)
	}
	return ok
}

// report notes each line of an error from the library, which may be nil.
func (c *checker) report(at string, err error) bool {
	if err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			c.fail(at, "%s", strings.TrimPrefix(strings.TrimPrefix(line, "throttle: "), "upstream: "))
		}
	}
	return err == nil
}

// choose returns the index of a value among choices in any spelling. An empty value is the first.
func (c *checker) choose(at, value string, choices ...string) int {
	i := slices.IndexFunc(choices, func(choice string) bool { return value == "" || word(choice) == word(value) })
	c.require(i >= 0, at, "%q is not one of %s", value, strings.Join(slices.DeleteFunc(choices, func(s string) bool { return s == "" }), ", "))
	return max(0, i)
}

// locate makes a path relative to the configuration's folder.
func (c *checker) locate(path string) string {
	if path == "" || path == "-" || c.path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(c.path), path)
}

func (c *checker) err() error {
	if len(c.mistakes) == 0 {
		return nil
	}
	slices.SortStableFunc(c.mistakes, func(a, b mistake) int { return cmp.Compare(a.line, b.line) })
	var all Mistakes
	for _, m := range c.mistakes {
		if c.path != "" {
			m.text = fmt.Sprintf("%s:%d: %s", c.path, m.line, m.text)
		}
		all = append(all, c.mask(m.text))
	}
	return all
}

// mask hides the configuration's secrets in a text.
func (f *File) mask(text string) string {
	for _, part := range f.urlSecrets {
		if len(part.After+part.Text) >= 4 {
			text = strings.ReplaceAll(text, part.After+part.Text, part.After+"***")
		}
	}
	for _, secret := range f.secrets {
		if len(secret) >= 4 {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return text
}
