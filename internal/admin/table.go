package admin

import (
	"fmt"
	"strings"
	"time"
)

// report is the answer to a SHOW.
type report interface {
	help() string
	names() []string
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
	text func(T) string
}

// col makes a column of a value's usual text. An empty one is NULL.
func col[T, V any](name string, value func(T) V) column[T] {
	return column[T]{name, func(row T) string { return fmt.Sprint(value(row)) }}
}

func (t table[T]) help() string { return t.about }

func (t table[T]) names() []string {
	names := make([]string, len(t.columns))
	for i, c := range t.columns {
		names[i] = c.name
	}
	return names
}

func (t table[T]) rows(console *Console) (rows [][][]byte) {
	for _, item := range t.list(console) {
		row := make([][]byte, len(t.columns))
		for i, c := range t.columns {
			if text := c.text(item); text != "" {
				row[i] = []byte(strings.ToValidUTF8(text, "\uFFFD"))
			}
		}
		rows = append(rows, row)
	}
	return rows
}

// unlessZero leaves a zero value NULL.
func unlessZero[V comparable](value V) string {
	var zero V
	if value == zero {
		return ""
	}
	return fmt.Sprint(value)
}

// PgBouncer splits a duration into whole seconds and the microseconds beyond.
func seconds(d time.Duration) int64      { return int64(d / time.Second) }
func microseconds(d time.Duration) int64 { return (d % time.Second).Microseconds() }

func ago(d time.Duration) string { return time.Now().Add(-d).UTC().Format("2006-01-02 15:04:05 MST") }
