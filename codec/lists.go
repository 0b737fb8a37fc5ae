package codec

import (
	"encoding/binary"
	"iter"
	"math"

	"github.com/pgshunt/pgshunt/codec/internal/wire"
)

// Format says how a value is represented.
type Format uint16

// The two formats.
const (
	FormatText   Format = 0
	FormatBinary Format = 1
)

// nullLength is the length word of a NULL: -1.
const nullLength = math.MaxUint32

// Formats is a view of a list of format codes.
type Formats struct{ raw []byte }

// Len returns the number of codes.
func (f Formats) Len() int { return len(f.raw) / 2 }

// At returns the format of value i. As in the protocol, an empty list means
// text throughout and a single code applies to every value. With more codes
// than that, i must be less than Len.
func (f Formats) At(i int) Format {
	switch f.Len() {
	case 0:
		return FormatText
	case 1:
		i = 0
	}
	return Format(binary.BigEndian.Uint16(f.raw[2*i:]))
}

// fits reports whether the list gives a format to each of n values.
func (f Formats) fits(n int) bool { return f.Len() <= 1 || f.Len() == n }

func readFormats(r *wire.Reader) Formats { return Formats{r.Bytes(2 * int(r.Uint16()))} }

func appendFormats(dst []byte, formats []Format) []byte {
	dst = wire.AppendUint16(dst, uint16(len(formats)))
	for _, f := range formats {
		dst = wire.AppendUint16(dst, uint16(f))
	}
	return dst
}

// OIDs is a view of a list of type OIDs.
type OIDs struct{ raw []byte }

// Len returns the number of OIDs.
func (o OIDs) Len() int { return len(o.raw) / 4 }

// At returns OID i, which must be less than Len.
func (o OIDs) At(i int) uint32 { return binary.BigEndian.Uint32(o.raw[4*i:]) }

// Bytes returns the OIDs as they are on the wire, without their count.
func (o OIDs) Bytes() []byte { return o.raw }

func readOIDs(r *wire.Reader) OIDs { return OIDs{r.Bytes(4 * int(r.Uint16()))} }

func appendOIDs(dst []byte, oids []uint32) []byte {
	dst = wire.AppendUint16(dst, uint16(len(oids)))
	for _, oid := range oids {
		dst = wire.AppendUint32(dst, oid)
	}
	return dst
}

// Values is a view of a row's columns or a statement's parameters. NULL is a nil
// slice; an empty value is not nil.
type Values struct {
	raw   []byte
	count int
}

// Len returns the number of values.
func (v Values) Len() int { return v.count }

// All yields each value with its index.
func (v Values) All() iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		offset := 0
		for i := range v.count {
			var value []byte
			if value, offset = valueAt(v.raw, offset); !yield(i, value) {
				return
			}
		}
	}
}

// AppendTo appends the values, still as views, to dst for access by index.
func (v Values) AppendTo(dst [][]byte) [][]byte {
	for _, value := range v.All() {
		dst = append(dst, value)
	}
	return dst
}

// valueAt returns the value that starts at offset and where it ends, or an end of
// -1 if b does not hold it.
func valueAt(b []byte, offset int) (value []byte, end int) {
	start := offset + lengthSize
	if start > len(b) {
		return nil, -1
	}
	n := binary.BigEndian.Uint32(b[offset:start])
	if uint(n) <= uint(len(b)-start) {
		end = start + int(n)
		return b[start:end:end], end
	}
	if n == nullLength {
		return nil, start
	}
	return nil, -1
}

// measureValues returns how many bytes the first count values of b take, or -1
// if b does not hold them.
func measureValues(b []byte, count int) (size int) {
	for ; count > 0 && size >= 0; count-- {
		_, size = valueAt(b, size)
	}
	return size
}

func readValues(r *wire.Reader) Values {
	count := int(r.Uint16())
	raw := r.Bytes(measureValues(r.Unread(), count))
	if !r.OK() {
		return Values{}
	}
	return Values{raw, count}
}

func readValue(r *wire.Reader) []byte {
	if n := r.Uint32(); n != nullLength {
		return r.Bytes(int(n))
	}
	return nil
}

func appendValue(dst, value []byte) []byte {
	if value == nil {
		return wire.AppendUint32(dst, nullLength)
	}
	return append(wire.AppendUint32(dst, uint32(len(value))), value...)
}

func appendValues(dst []byte, values [][]byte) []byte {
	dst = wire.AppendUint16(dst, uint16(len(values)))
	for _, value := range values {
		dst = appendValue(dst, value)
	}
	return dst
}

// Strings is a view of a list of strings.
type Strings struct{ raw []byte }

// All yields each string.
func (s Strings) All() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for r := wire.NewReader(s.raw); len(r.Unread()) > 0; {
			if !yield(r.CString()) {
				return
			}
		}
	}
}

// Contains reports whether want is in the list.
func (s Strings) Contains(want string) bool {
	for have := range s.All() {
		if string(have) == want {
			return true
		}
	}
	return false
}
