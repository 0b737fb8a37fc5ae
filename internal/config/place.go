package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Mistake is one thing wrong in a configuration.
type Mistake struct {
	// Line counts from 1. It is 0 if the mistake is in no one line.
	Line int
	// Key is the path to the value, such as routes[1].to.
	Key     string
	Message string
}

// Error lists every mistake in a configuration, in the order of their lines.
type Error struct {
	// File is empty unless the configuration came from Load.
	File     string
	Mistakes []Mistake
}

func (e *Error) Error() string {
	lines := make([]string, len(e.Mistakes))
	for i, m := range e.Mistakes {
		parts := []string{e.File, "", m.Key, m.Message}
		if m.Line > 0 {
			parts[1] = "line " + strconv.Itoa(m.Line)
		}
		lines[i] = strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")
	}
	return strings.Join(lines, "\n")
}

// document is the state of one Parse.
type document struct {
	dir      string
	mistakes []Mistake
	// unreadable holds the keys whose values could not be decoded. Validation
	// would only report them again, as missing.
	unreadable map[string]bool
	// keys spares a search of the servers for each one of them.
	keys map[*yaml.Node]keyIndex
}

func (d *document) err() error {
	if len(d.mistakes) == 0 {
		return nil
	}
	slices.SortStableFunc(d.mistakes, func(a, b Mistake) int { return cmp.Compare(a.Line, b.Line) })
	return &Error{Mistakes: d.mistakes}
}

// place is a position in the file, for reporting a mistake there. A place that
// the file lacks has the line of its nearest parent.
type place struct {
	doc  *document
	node *yaml.Node // nil if the file lacks it
	line int
	name string
}

// key returns the place of a mapping's value. An exact name goes before one in
// another letter case.
func (p place) key(name string) place {
	if p.node != nil && p.node.Kind == yaml.MappingNode {
		keys := p.doc.keysOf(p.node)
		if i := cmp.Or(keys.exact[name], keys.folded[strings.ToLower(name)]); i > 0 {
			return p.child("."+name, p.node.Content[i], p.node.Content[i-1].Line)
		}
	}
	return p.child("."+name, nil, p.line)
}

// keyIndex says where in a mapping's content each key has its value.
type keyIndex struct{ exact, folded map[string]int }

func (d *document) keysOf(mapping *yaml.Node) keyIndex {
	keys, known := d.keys[mapping]
	if !known {
		keys = keyIndex{map[string]int{}, map[string]int{}}
		for i := len(mapping.Content) - 1; i > 0; i -= 2 { // backwards, so that the first of a kind stays
			name := mapping.Content[i-1].Value
			keys.exact[name], keys.folded[strings.ToLower(name)] = i, i
		}
		d.keys[mapping] = keys
	}
	return keys
}

// index returns the place of a list's item.
func (p place) index(i int) place {
	if p.node == nil || p.node.Kind != yaml.SequenceNode || i >= len(p.node.Content) {
		return p // a lone value stands for a list of one
	}
	return p.child("["+strconv.Itoa(i)+"]", p.node.Content[i], p.node.Content[i].Line)
}

func (p place) child(suffix string, node *yaml.Node, line int) place {
	if node != nil && node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return place{doc: p.doc, node: node, line: line, name: strings.TrimPrefix(p.name+suffix, ".")}
}

// errorf reports a mistake here. The message says what was expected.
func (p place) errorf(format string, args ...any) {
	for name := p.name; !p.doc.unreadable[name]; name = name[:max(0, strings.LastIndexAny(name, ".["))] {
		if name == "" { // neither this value nor one around it was reported
			p.doc.mistakes = append(p.doc.mistakes, Mistake{Line: p.line, Key: p.name, Message: fmt.Sprintf(format, args...)})
			return
		}
	}
}

// rejectf reports a value that could not be decoded.
func (p place) rejectf(format string, args ...any) {
	p.errorf(format, args...)
	p.doc.unreadable[p.name] = true
}

// path resolves a file name against the directory of the configuration. An
// empty name stays empty.
func (p place) path(name string) string {
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(p.doc.dir, name)
}
