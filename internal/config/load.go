package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/pgshunt/pgshunt/internal/upstream"
)

// Load reads a configuration file. Mistakes in it come as an *Error.
func Load(path string) (*Config, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	c, err := Parse(data, filepath.Dir(path))
	if mistakes, ok := errors.AsType[*Error](err); ok {
		mistakes.File = path
	}
	return c, err
}

// Parse reads a configuration whose file names are relative to dir. Any error
// is an *Error.
func Parse(data []byte, dir string) (*Config, error) {
	at := newDocument(dir)
	var root, extra yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for _, node := range []*yaml.Node{&root, &extra} {
		if err := decoder.Decode(node); err != nil && !errors.Is(err, io.EOF) {
			return nil, &Error{Mistakes: []Mistake{syntaxMistake(err, data)}}
		}
	}
	if len(extra.Content) > 0 && extra.Content[0].ShortTag() != "!!null" {
		at.child("", nil, extra.Line).errorf("expected one YAML document, found a second")
	}
	if len(root.Content) > 0 {
		at = at.child("", root.Content[0], root.Content[0].Line)
	}
	c := new(Config)
	at.decode(reflect.ValueOf(c).Elem())
	return c.checked(at)
}

// Flags holds the flags of serve. A zero field leaves the default.
type Flags struct {
	Upstream string
	Listen   []string
	PoolMode string
	PoolSize int
}

// FromFlags returns the configuration for one server, which is named main.
func FromFlags(f Flags) (*Config, error) {
	if _, err := upstream.Parse(f.Upstream); err != nil {
		return nil, fmt.Errorf("--upstream: %w", err)
	}
	c, server := new(Config), &Server{URL: f.Upstream}
	c.setDefaults()
	server.setDefaults()
	c.Servers = map[string]*Server{"main": server}
	if len(f.Listen) > 0 {
		c.Listen = make([]Address, len(f.Listen))
	}
	for i, address := range f.Listen {
		if err := c.Listen[i].UnmarshalText([]byte(address)); err != nil {
			return nil, fmt.Errorf("--listen: %w", err)
		}
	}
	if err := c.Pool.Mode.UnmarshalText([]byte(cmp.Or(f.PoolMode, string(c.Pool.Mode)))); err != nil {
		return nil, fmt.Errorf("--pool-mode: %w", err)
	}
	c.Pool.Size = cmp.Or(f.PoolSize, c.Pool.Size)
	return c.checked(newDocument(""))
}

func newDocument(dir string) place {
	return place{doc: &document{dir: dir, unreadable: map[string]bool{}, keys: map[*yaml.Node]keyIndex{}}}
}

func (c *Config) checked(at place) (*Config, error) {
	c.validate(at)
	if err := at.doc.err(); err != nil {
		return nil, err
	}
	return c, nil
}

var yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// syntaxMistake restates a YAML error, and names its usual causes.
func syntaxMistake(err error, data []byte) Mistake {
	parts := yamlError.FindStringSubmatch(err.Error())
	m := Mistake{Message: "not valid YAML: " + parts[2]}
	m.Line, _ = strconv.Atoi(parts[1]) // 0 if there is none
	switch {
	case bytes.HasPrefix(bytes.TrimSpace(data), []byte("```")):
		m.Message += "; remove the ``` lines around it"
	case bytes.Contains(data, []byte("[pgbouncer]")):
		m.Message += "; it looks like pgbouncer.ini, and docs/operating.md has the keys that replace PgBouncer's"
	case bytes.Contains(data, []byte("\u00a0")):
		before, _, _ := bytes.Cut(data, []byte("\u00a0"))
		m.Message += fmt.Sprintf("; line %d has a no-break space, which YAML does not take for a space", 1+bytes.Count(before, []byte("\n")))
	case strings.Contains(parts[2], "expected ','") && bytes.Contains(data, []byte("${")):
		m.Message += "; inside [...] or {...}, put quotes around a value that holds ${NAME}"
	case strings.Contains(parts[2], "cannot start any token") && bytes.Contains(data, []byte("\t")):
		m.Message += "; indent with spaces, not tabs"
	case strings.Contains(parts[2], "UTF-8"):
		m.Message += "; save the file as UTF-8"
	}
	return m
}
