package replication

import (
	"fmt"
	"iter"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

// Value is a column's raw bytes, with a Kind that says how to read them.
type Value = pgoutput.Value

// The kinds of [Value].
const (
	// Absent is a column that the server did not send.
	Absent = pgoutput.Absent
	// Null is SQL's NULL.
	Null = pgoutput.Null
	// Unchanged is an out-of-line (TOAST) value that an update left alone: keep what you have.
	Unchanged = pgoutput.Unchanged
	// Text is a value in its type's text form, under the settings of [PinSettings].
	Text = pgoutput.Text
	// Binary is a value in its type's binary form.
	Binary = pgoutput.Binary
)

// Row is a row's values.
type Row struct {
	// Values has one entry for each of the table's columns, or none at all.
	Values []Value

	table *Table
	types *pgtype.Map
}

// All yields each column that is not Absent, with its value.
func (r Row) All() iter.Seq2[*Column, Value] {
	return func(yield func(*Column, Value) bool) {
		for i, v := range r.Values {
			if v.Kind != Absent && !yield(&r.table.Columns[i], v) {
				return
			}
		}
	}
}

// Get returns a column's raw value, which is Absent if the row has no such column.
func (r Row) Get(column string) Value {
	v, _ := r.find(column)
	return v
}

// Scan stores a column's value in dst, which may be anything that pgx can scan
// into. It fails with [ErrNoValue] for a value that is Unchanged or Absent.
func (r Row) Scan(column string, dst any) error {
	v, oid := r.find(column)
	if !v.HasData() && v.Kind != Null {
		return fmt.Errorf("column %q: %w", column, ErrNoValue)
	}
	if err := r.types.Scan(oid, formatCode(v), v.Data, dst); err != nil {
		return fmt.Errorf("column %q: %w", column, err)
	}
	return nil
}

// Map returns the row as Go values, which may be kept. NULL is nil, a type that
// pgx does not know is a string, and Unchanged and Absent columns are left out.
func (r Row) Map() (map[string]any, error) {
	values := make(map[string]any, len(r.Values))
	for column, v := range r.All() {
		if v.Kind == Unchanged {
			continue
		}
		decoded, err := r.decode(column.TypeOID, v)
		if err != nil {
			return nil, fmt.Errorf("column %q: %w", column.Name, err)
		}
		values[column.Name] = decoded
	}
	return values, nil
}

func (r Row) decode(oid uint32, v Value) (any, error) {
	t, known := r.types.TypeForOID(oid)
	switch {
	case v.Kind == Null:
		return nil, nil
	case !known:
		return string(v.Data), nil
	default:
		return t.Codec.DecodeValue(r.types, oid, formatCode(v), slices.Clone(v.Data))
	}
}

func formatCode(v Value) int16 {
	if v.Kind == Binary {
		return pgtype.BinaryFormatCode
	}
	return pgtype.TextFormatCode
}

func (r Row) find(column string) (_ Value, typeOID uint32) {
	for c, v := range r.All() {
		if c.Name == column {
			return v, c.TypeOID
		}
	}
	return Value{}, 0
}
