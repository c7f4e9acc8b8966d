package config

import (
	"bytes"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/paceline-go/paceline/upstream/secret"
)

// A typo can make YAML read a part of a secret as a key, an alias or another setting's value.
// No mistake repeats such stray text.

const strayHint = "put a space after each colon and a comma between settings, and put quotes around a value that holds a comma"

var (
	plainKey      = regexp.MustCompile(`^[\pL\d_ -]*$`)
	tightSetting  = regexp.MustCompile(`[\s"]([\w-]+):[^\s"]`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
)

func mayHoldSecret(key string) bool {
	return secret.Possible(key) || slices.Contains([]string{"url", "store", "path"}, word(key))
}

// isStray reports whether the key at index i of a mapping, which is read into a type, may be part of a value.
func isStray(mapping *yaml.Node, i int, into reflect.Type, at string) bool {
	key, value := mapping.Content[i], mapping.Content[i+1]
	bare := mapping.Style&yaml.FlowStyle != 0 && value.Tag == "!!null" && value.Value == ""
	switch {
	case into.Kind() == reflect.Struct:
		known := func(text string) bool {
			return slices.ContainsFunc(keysOf(into), func(k string) bool { return word(k) == word(text) })
		}
		first, _, _ := strings.Cut(key.Value, " ")
		return !known(key.Value) && (bare || !plainKey.MatchString(key.Value) || known(first) && mayHoldSecret(first) || continuesSecret(mapping, i))
	case strings.HasSuffix(at, separator+"headers") || strings.HasSuffix(at, separator+"header_files"):
		return bare || strings.ContainsAny(key.Value, ": =")
	case into.Kind() == reflect.Map && into.Elem().Kind() != reflect.String: // a name may stand alone
		return bare && strings.Contains(key.Value, ":")
	}
	return bare
}

// continuesSecret reports whether only commas and other such keys part the key at index i from an unquoted secret.
func continuesSecret(mapping *yaml.Node, i int) bool {
	for ; i > 0; i -= 2 {
		name, before, key := mapping.Content[i-2], mapping.Content[i-1], mapping.Content[i]
		if before.Style != 0 || before.Line != key.Line || key.Column > before.Column+utf8.RuneCountInString(before.Value)+1 {
			return false
		}
		if mayHoldSecret(name.Value) {
			return true
		}
	}
	return false
}

func (d *decoder) failStray(key *yaml.Node, at string) {
	at = join(at, "?")
	d.lines[at] = key.Line
	d.fail(at, "a key has no value or is not known, and is not shown as it may be part of a secret: %s", strayHint)
}

// withoutRunOn replaces a mistake that quotes a value into which a secret setting has run, as in "plain password:abc".
func withoutRunOn(text string) string {
	for _, m := range tightSetting.FindAllStringSubmatch(text, -1) {
		if mayHoldSecret(m[1]) {
			return "another setting has run into the value: " + strayHint
		}
	}
	return text
}

// strayAlias returns the mistake for the library's error about an unknown anchor, or else nil.
func strayAlias(path string, data []byte, err error) Mistakes {
	m := unknownAnchor.FindStringSubmatch(err.Error())
	if m == nil {
		return nil
	}
	alias := regexp.MustCompile(`(?m)^(?:[^#\n]*[ \t\[{,])?\*` + regexp.QuoteMeta(m[1]) + `(?:[^\w-]|$)`)
	data = bytes.ReplaceAll(data, []byte{0}, nil) // enough of UTF-16 to count lines
	if place := alias.FindIndex(data); place != nil {
		path = fmt.Sprintf("%s:%d", path, 1+bytes.Count(data[:place[0]], []byte("\n")))
	}
	return Mistakes{path + ": an alias names no anchor above it: put quotes around a value that starts with *"}
}
