package admin

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgshunt/pgshunt/internal/intercept"
)

// report is the answer to a SHOW.
type report interface {
	help() string
	names() []string
	types() []intercept.Type
	rows(*Console) [][][]byte
}

// table is a report with one row for each T.
type table[T any] struct {
	about   string
	list    func(*Console) []T
	columns []column[T]
}

type column[T any] struct {
	name string
	kind intercept.Type
	// write appends a row's value. It is not called where null holds.
	write func([]byte, T) []byte
	null  func(T) bool
}

func text[T any](name string, value func(T) string) column[T] {
	return column[T]{name: name, kind: intercept.Text, write: func(dst []byte, row T) []byte {
		return append(dst, strings.ToValidUTF8(value(row), "\uFFFD")...)
	}}
}

func bigint[T any](name string, value func(T) int64) column[T] {
	return column[T]{name: name, kind: intercept.Int8, write: func(dst []byte, row T) []byte {
		return strconv.AppendInt(dst, value(row), 10)
	}}
}

// integer is an int4 column, which shows a greater value as its highest.
func integer[T any](name string, value func(T) int) column[T] {
	c := bigint(name, func(row T) int64 { return int64(min(value(row), 1<<31-1)) })
	c.kind = intercept.Int4
	return c
}

// flag is 1 or 0, as PgBouncer has no Boolean columns.
func flag[T any](name string, value func(T) bool) column[T] {
	return integer(name, func(row T) int { return int(oneIf(value(row))) })
}

// zero and blank stand for what PgBouncer has and the proxy does not, so that a
// script finds every column in its usual place.
func zero[T any](name string) column[T]  { return integer(name, func(T) int { return 0 }) }
func blank[T any](name string) column[T] { return text(name, func(T) string { return "" }) }

func (c column[T]) nullIf(null func(T) bool) column[T] {
	c.null = null
	return c
}

func (t table[T]) help() string { return t.about }

func (t table[T]) names() (names []string) {
	for _, c := range t.columns {
		names = append(names, c.name)
	}
	return names
}

func (t table[T]) types() (types []intercept.Type) {
	for _, c := range t.columns {
		types = append(types, c.kind)
	}
	return types
}

// arenaSize is that of the blocks that values are cut from, and arenaSlack the
// room that is likely to hold a row.
const (
	arenaSize  = 16 << 10
	arenaSlack = 1 << 10
)

func (t table[T]) rows(console *Console) [][][]byte {
	items := t.list(console)
	values := make([][]byte, 0, len(items)*len(t.columns))
	var arena []byte
	for _, item := range items {
		if cap(arena)-len(arena) < arenaSlack {
			arena = make([]byte, 0, arenaSize)
		}
		for _, c := range t.columns {
			var value []byte
			if start := len(arena); c.null == nil || !c.null(item) {
				arena = c.write(arena, item)
				value = arena[start:]
			}
			values = append(values, value)
		}
	}
	return slices.Collect(slices.Chunk(values, len(t.columns)))
}

// pair is a row of a name and a value.
type pair[V any] struct {
	name  string
	value V
}

func (p pair[V]) first() string { return p.name }
func (p pair[V]) second() V     { return p.value }

func yesNo(condition bool) string {
	if condition {
		return "yes"
	}
	return "no"
}

// PgBouncer splits a duration into whole seconds and the microseconds beyond.
func seconds(d time.Duration) int      { return int(d / time.Second) }
func microseconds(d time.Duration) int { return int((d % time.Second).Microseconds()) }
