package pgoutput

import (
	"encoding/binary"
	"iter"

	"github.com/pgshunt/pgshunt/codec/internal/wire"
)

// ValueKind says what a tuple holds for a column.
type ValueKind byte

// The kinds of value.
const (
	// Absent is the zero kind, for a column that was not sent. It is never on the wire.
	Absent ValueKind = 0
	// Null is SQL's NULL. In a key tuple it also fills the columns outside the key.
	Null ValueKind = 'n'
	// Unchanged stands for an out-of-line (TOAST) value that an update left alone.
	Unchanged ValueKind = 'u'
	// Text is a value in its type's text form.
	Text ValueKind = 't'
	// Binary is a value in its type's binary form.
	Binary ValueKind = 'b'
)

// Value is one column of a tuple. Data is nil unless Kind is Text or Binary.
type Value struct {
	Kind ValueKind
	Data []byte
}

// HasData reports whether the value is Text or Binary.
func (v Value) HasData() bool { return v.Kind == Text || v.Kind == Binary }

// valueHeaderSize covers the kind and length of a value that has data.
const valueHeaderSize = 5

// Tuple is a view of a row's values, in the order of its Relation's columns.
type Tuple struct {
	raw   []byte
	count int
}

// NewTuple returns a tuple to encode, built in the storage of scratch, which may
// be nil. No value may be Absent.
func NewTuple(scratch []byte, values ...Value) Tuple {
	raw := scratch[:0]
	for _, v := range values {
		raw = append(raw, byte(v.Kind))
		if v.HasData() {
			raw = append(wire.AppendUint32(raw, uint32(len(v.Data))), v.Data...)
		}
	}
	return Tuple{raw, len(values)}
}

// Len returns the number of values.
func (t Tuple) Len() int { return t.count }

// All yields each value with its index.
func (t Tuple) All() iter.Seq2[int, Value] {
	return func(yield func(int, Value) bool) {
		offset := 0
		for i := range t.count {
			v, end := Value{Kind: ValueKind(t.raw[offset])}, offset+1
			if v.HasData() {
				start := offset + valueHeaderSize
				end = start + int(binary.BigEndian.Uint32(t.raw[offset+1:start]))
				v.Data = t.raw[start:end:end]
			}
			if !yield(i, v) {
				return
			}
			offset = end
		}
	}
}

// AppendTo appends the values, still as views, to dst for access by index.
func (t Tuple) AppendTo(dst []Value) []Value {
	for _, v := range t.All() {
		dst = append(dst, v)
	}
	return dst
}

// measureTuple returns how many bytes the first count values of b take, or -1
// if b does not hold them.
func measureTuple(b []byte, count int) int {
	size := 0
	for range count {
		if size >= len(b) {
			return -1
		}
		switch ValueKind(b[size]) {
		case Null, Unchanged:
			size++
		case Text, Binary:
			if len(b)-size < valueHeaderSize {
				return -1
			}
			n := binary.BigEndian.Uint32(b[size+1 : size+valueHeaderSize])
			if size += valueHeaderSize; uint(n) > uint(len(b)-size) {
				return -1
			}
			size += int(n)
		default:
			return -1
		}
	}
	return size
}

func readTuple(r *wire.Reader) Tuple {
	count := int(r.Uint16())
	raw := r.Bytes(measureTuple(r.Unread(), count))
	if !r.OK() {
		return Tuple{}
	}
	return Tuple{raw, count}
}

func appendTuple(dst []byte, marker byte, t Tuple) []byte {
	return append(wire.AppendUint16(append(dst, marker), uint16(t.count)), t.raw...)
}
