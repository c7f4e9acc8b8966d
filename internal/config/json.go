package config

import (
	"encoding/json"
	"reflect"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	wholeField = regexp.MustCompile(`^\{\{[^{}]*\}\}$`)
	quotedDot  = regexp.MustCompile(`\{\{[^{}]*\\\\\.[^{}]*\}\}`)
)

// json writes YAML as a JSON template. A text that is one field alone keeps that field's type.
func (d *decoder) json(node *yaml.Node, at string) string {
	var parts []string
	switch node = d.follow(node, at); {
	case node.Kind == yaml.MappingNode:
		d.eachPair(node, reflect.TypeFor[JSON](), at, strings.Clone, func(key string, value *yaml.Node, at string) {
			parts = append(parts, quote(key)+":"+d.json(value, at))
		})
		return "{" + strings.Join(parts, ",") + "}"
	case node.Kind == yaml.SequenceNode:
		for i, item := range node.Content {
			parts = append(parts, d.json(item, join(at, i+1)))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case node.Tag == "!!null":
		return "null"
	case node.Tag != "!!str" && json.Valid([]byte(strings.ToLower(node.Value))):
		return strings.ToLower(node.Value)
	case wholeField.MatchString(node.Value):
		return node.Value
	}
	return quote(d.expand(node.Value, at))
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string cannot fail
	return quotedDot.ReplaceAllStringFunc(string(quoted), func(field string) string { return strings.ReplaceAll(field, `\\`, `\`) })
}
