package config

import (
	"encoding"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// defaulter is a type that is not zero where the file is silent.
type defaulter interface {
	setDefaults()
}

// decode fills v from the node at p. It stands in for yaml.Node.Decode, which
// cannot refuse unknown keys, names Go types in its errors, and would take a
// value from the environment for YAML.
//
// A struct's keys are its fields' yaml tags, in any letter case. An empty value
// leaves the default, and a lone value stands for a list of one.
func (p place) decode(v reflect.Value) {
	if d, ok := reflect.TypeAssert[defaulter](v.Addr()); ok {
		d.setDefaults()
	}
	if p.node == nil || p.node.ShortTag() == "!!null" {
		return
	}
	_, isText := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr())
	switch kind := v.Kind(); {
	case isText:
		p.decodeScalar(v)
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		p.decode(v.Elem())
	case kind == reflect.Struct:
		p.decodeStruct(v)
	case kind == reflect.Map:
		p.decodeMap(v)
	case kind == reflect.Slice:
		p.decodeList(v)
	default:
		p.decodeScalar(v)
	}
}

func (p place) decodeStruct(v reflect.Value) {
	var names []string
	fields := map[string]reflect.Value{}
	for _, f := range reflect.VisibleFields(v.Type()) {
		if name, _, _ := strings.Cut(f.Tag.Get("yaml"), ","); name != "" && name != "-" {
			names = append(names, name)
			fields[name] = v.FieldByIndex(f.Index)
		}
	}
	expected := strings.Join(names, ", ")
	if p.node.Kind != yaml.MappingNode {
		p.rejectf("expected a mapping with the keys %s", expected)
		return
	}
	p.eachKey(strings.ToLower, func(name string, at place) {
		if field, ok := fields[name]; ok {
			at.decode(field)
		} else {
			at.rejectf("unknown key; expected one of %s", expected)
		}
	})
}

func (p place) decodeMap(v reflect.Value) {
	if p.node.Kind != yaml.MappingNode {
		p.rejectf("expected a mapping of names to values")
		return
	}
	v.Set(reflect.MakeMap(v.Type()))
	p.eachKey(func(name string) string { return name }, func(name string, at place) {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if at.parse(name, key) {
			at.decode(value)
			v.SetMapIndex(key, value)
		}
	})
}

// eachKey visits a mapping's values, and reports keys that fold to the same.
func (p place) eachKey(fold func(string) string, visit func(name string, at place)) {
	seen := map[string]int{}
	for pair := range slices.Chunk(p.node.Content, 2) {
		name := fold(pair[0].Value)
		at := p.child("."+name, pair[1], pair[0].Line)
		if first, ok := seen[name]; ok {
			at.errorf("already given on line %d", first)
			continue
		}
		seen[name] = at.line
		visit(name, at)
	}
}

func (p place) decodeList(v reflect.Value) {
	n := 1
	if p.node.Kind == yaml.SequenceNode {
		n = len(p.node.Content)
	}
	v.Set(reflect.MakeSlice(v.Type(), n, n))
	for i := range n {
		at := p.index(i)
		if at.node.ShortTag() == "!!null" {
			at.rejectf("expected a value, found an empty item")
		}
		at.decode(v.Index(i))
	}
}

func (p place) decodeScalar(v reflect.Value) {
	if p.node.Kind != yaml.ScalarNode {
		p.rejectf("expected a single value, not a list or mapping; put quotes around text that begins with [ or {")
		return
	}
	if text, ok := p.expand(p.node.Value); ok {
		p.parse(text, v)
	}
}

// variable matches ${NAME}, and ${$}, which is the way to write a dollar sign
// before a brace. The usual $$ would clash with SQL's dollar quotes.
var variable = regexp.MustCompile(`\$\{(\$|[A-Za-z_]\w*)\}`)

func (p place) expand(text string) (expanded string, ok bool) {
	ok = true
	expanded = variable.ReplaceAllStringFunc(text, func(match string) string {
		name := match[len("${") : len(match)-len("}")]
		if name == "$" {
			return name
		}
		value, set := os.LookupEnv(name)
		if !set {
			p.rejectf("the environment variable %s is not set", name)
			ok = false
		}
		return value
	})
	return expanded, ok
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

// parse sets v from text, or reports why it cannot. No setting is negative.
func (p place) parse(text string, v reflect.Value) bool {
	var expected string
	switch target := v.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		if err := target.UnmarshalText([]byte(text)); err != nil {
			p.rejectf("%v", err)
			return false
		}
	case *time.Duration:
		var err error
		if *target, err = time.ParseDuration(strings.ToLower(text)); err != nil || *target < 0 {
			expected = "a duration with a unit, such as 500ms, 30s, 10m or 1h"
		}
	case *bool:
		var known bool
		if *target, known = booleans[strings.ToLower(text)]; !known {
			expected = "true or false"
		}
	default:
		if v.Kind() == reflect.String {
			v.SetString(text)
		} else if n, err := strconv.ParseInt(text, 10, v.Type().Bits()); err == nil && n >= 0 {
			v.SetInt(n)
		} else {
			expected = "a whole number, 0 or more"
		}
	}
	if expected != "" {
		p.rejectf("expected %s, found %q", expected, text)
	}
	return expected == ""
}
