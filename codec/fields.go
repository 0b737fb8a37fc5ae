package codec

import (
	"iter"

	"github.com/pgshunt/pgshunt/codec/internal/wire"
)

// FieldType identifies a field of an ErrorResponse or NoticeResponse.
type FieldType byte

// The fields that PostgreSQL sends. Others may appear, and are to be ignored.
const (
	FieldSeverity            FieldType = 'S'
	FieldSeverityUnlocalized FieldType = 'V'
	FieldCode                FieldType = 'C'
	FieldMessage             FieldType = 'M'
	FieldDetail              FieldType = 'D'
	FieldHint                FieldType = 'H'
	FieldPosition            FieldType = 'P'
	FieldInternalPosition    FieldType = 'p'
	FieldInternalQuery       FieldType = 'q'
	FieldWhere               FieldType = 'W'
	FieldSchema              FieldType = 's'
	FieldTable               FieldType = 't'
	FieldColumn              FieldType = 'c'
	FieldDataType            FieldType = 'd'
	FieldConstraint          FieldType = 'n'
	FieldFile                FieldType = 'F'
	FieldLine                FieldType = 'L'
	FieldRoutine             FieldType = 'R'
)

// Fields is a view of an ErrorResponse or NoticeResponse.
type Fields struct{ raw []byte }

// Field is one field, with a value of its own, to keep or to encode.
type Field struct {
	Type  FieldType
	Value string
}

// DecodeFields decodes an ErrorResponse or a NoticeResponse.
func DecodeFields(body []byte) (Fields, error) {
	r := wire.NewReader(body)
	for r.Byte() != 0 {
		r.CString()
	}
	return Fields{body}, check(&r, "ErrorResponse or NoticeResponse")
}

// All yields each field in the order sent.
func (f Fields) All() iter.Seq2[FieldType, []byte] {
	return func(yield func(FieldType, []byte) bool) {
		for r := wire.NewReader(f.raw); r.More(); {
			if !yield(FieldType(r.Byte()), r.CString()) {
				return
			}
		}
	}
}

// Get returns a field's value, or nil if it is absent.
func (f Fields) Get(want FieldType) []byte {
	for t, value := range f.All() {
		if t == want {
			return value
		}
	}
	return nil
}

// Clone copies the fields out of the message, to keep them or to edit and
// encode them again.
func (f Fields) Clone() []Field {
	var fields []Field
	for t, value := range f.All() {
		fields = append(fields, Field{t, string(value)})
	}
	return fields
}

// AppendErrorResponse appends an ErrorResponse. Clients expect at least
// [FieldSeverity], [FieldCode] and [FieldMessage].
func AppendErrorResponse(dst []byte, fields ...Field) []byte {
	return appendFields(dst, TypeErrorResponse, fields)
}

// AppendNoticeResponse appends a NoticeResponse.
func AppendNoticeResponse(dst []byte, fields ...Field) []byte {
	return appendFields(dst, TypeNoticeResponse, fields)
}

func appendFields(dst []byte, t Type, fields []Field) []byte {
	dst, at := begin(dst, t)
	for _, f := range fields {
		dst = appendListString(append(dst, byte(f.Type)), f.Value)
	}
	return finish(append(dst, 0), at)
}
