package config

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxNodes bounds a file whose aliases multiply.
const maxNodes = 2_000_000

// decoder fills a File from YAML. Unlike the library's own it goes on after a mistake, takes keys
// in any case, expands variables, and notes each key's line for the checks that follow.
type decoder struct {
	*checker
	nodes int
}

func (d *decoder) follow(node *yaml.Node, at string) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if d.nodes++; d.nodes > maxNodes || strings.Count(at, separator) > 100 {
		d.nodes = maxNodes
		d.fail("", "the file is too large or too deep once its aliases are followed")
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	}
	return node
}

func (d *decoder) decode(node *yaml.Node, into reflect.Value, at string) {
	node = d.follow(node, at)
	_, isTLS := into.Interface().(*TLS)
	switch kind := into.Kind(); {
	case node.Tag == "!!null":
	case isTLS && node.Kind == yaml.ScalarNode:
		var on bool
		if d.decode(node, reflect.ValueOf(&on).Elem(), at); on {
			into.Set(reflect.ValueOf(&TLS{}))
		}
	case kind == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		d.decode(node, into.Elem(), at)
	case into.Type() == reflect.TypeFor[JSON]() && node.Kind != yaml.ScalarNode:
		into.SetString(d.json(node, at))
	case into.Type() == reflect.TypeFor[List]() && node.Kind == yaml.ScalarNode:
		into.Set(reflect.ValueOf(List(strings.Fields(strings.ReplaceAll(d.expand(node.Value, at), ",", " ")))))
	case kind == reflect.Slice && node.Kind == yaml.SequenceNode:
		into.Set(reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			d.lines[join(at, i+1)] = item.Line
			d.decode(item, into.Index(i), join(at, i+1))
		}
	case kind == reflect.Slice:
		d.reject(at, "it must be a list: start each item with a dash")
	case (kind == reflect.Map || kind == reflect.Struct) && node.Kind != yaml.MappingNode:
		d.reject(at, "it must be keys with values, such as {%s: ...}", append(keysOf(into.Type()), "name")[0])
	case kind == reflect.Map:
		into.Set(reflect.MakeMap(into.Type()))
		d.eachPair(node, into.Type(), at, strings.Clone, func(key string, value *yaml.Node, at string) {
			item := reflect.New(into.Type().Elem()).Elem()
			if item.Kind() == reflect.Pointer {
				item.Set(reflect.New(item.Type().Elem()))
			}
			d.decode(value, item, at)
			into.SetMapIndex(reflect.ValueOf(key), item)
		})
	case kind == reflect.Struct:
		d.decodeStruct(node, into, at)
	case node.Kind != yaml.ScalarNode:
		d.reject(at, "it must be a single value; put quotes around one that starts with { or [")
	default:
		d.decodeScalar(node.Value, into, at)
	}
}

func keyOf(field reflect.StructField) string {
	key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
	return strings.TrimPrefix(key, "-")
}

func keysOf(t reflect.Type) (keys []string) {
	if t.Kind() == reflect.Struct {
		for _, field := range reflect.VisibleFields(t) {
			if key := keyOf(field); key != "" {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

func (d *decoder) decodeStruct(node *yaml.Node, into reflect.Value, at string) {
	fields, keys := reflect.VisibleFields(into.Type()), keysOf(into.Type())
	spell := func(key string) string {
		if i := slices.IndexFunc(keys, func(known string) bool { return word(known) == word(key) }); i >= 0 {
			return keys[i]
		}
		return key
	}
	d.eachPair(node, into.Type(), at, spell, func(key string, value *yaml.Node, at string) {
		if i := slices.IndexFunc(fields, func(f reflect.StructField) bool { return key != "" && keyOf(f) == key }); i >= 0 {
			d.decode(value, into.FieldByIndex(fields[i].Index), at)
		} else {
			d.reject(at, "there is no such key here: choose from %s", strings.Join(keys, ", "))
		}
	})
}

// eachPair visits a mapping's own keys, then those that it merges in with <<.
func (d *decoder) eachPair(node *yaml.Node, into reflect.Type, at string, spell func(string) string, visit func(key string, value *yaml.Node, at string)) {
	seen := map[string]*yaml.Node{}
	for sources := []*yaml.Node{node}; len(sources) > 0; sources = sources[1:] {
		source := d.follow(sources[0], at)
		if source.Kind == yaml.SequenceNode {
			sources = append(sources, source.Content...)
			continue
		}
		for i := 0; i < len(source.Content); i += 2 {
			pair := source.Content[i:]
			key := spell(pair[0].Value)
			switch here := join(at, key); {
			case pair[0].Tag == "!!merge":
				sources = append(sources, pair[1])
			case pair[0].Kind != yaml.ScalarNode:
				d.reject(at, "put quotes around a value that starts with {{")
			case isStray(source, i, into, at):
				d.failStray(pair[0], at)
			case seen[key] == nil:
				seen[key], d.lines[here] = source, pair[0].Line
				visit(key, pair[1], here)
			case seen[key] == source:
				d.lines[here] = pair[0].Line
				d.reject(here, "it is given twice: keep one")
			}
		}
	}
}

func (d *decoder) decodeScalar(raw string, into reflect.Value, at string) {
	text := d.expand(raw, at)
	var err error
	switch value := into.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		err = value.UnmarshalText([]byte(text))
	case *bool:
		if yaml.Unmarshal([]byte(strings.ToLower(text)), value) != nil {
			err = fmt.Errorf("%q must be true or false", text)
		}
	case *int:
		if *value, err = strconv.Atoi(text); err != nil {
			err = fmt.Errorf("%q must be a whole number", text)
		}
	default:
		into.SetString(text)
	}
	if err != nil {
		d.reject(at, "%v", err)
	}
}
