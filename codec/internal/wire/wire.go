// Package wire reads and appends the primitive types that PostgreSQL's
// messages are made of.
package wire

import (
	"bytes"
	"encoding/binary"
)

// Text is a string held in either form.
type Text interface{ ~string | ~[]byte }

// Reader consumes a message body from the front. It remembers its first
// failure and yields zero values from then on, so a decoder checks once, at its
// end. Slices it returns alias the body and have no spare capacity.
type Reader struct {
	body   []byte
	offset int
	failed bool
}

// NewReader returns a Reader at the start of body.
func NewReader(body []byte) Reader { return Reader{body: body} }

// Fail marks the body as malformed.
func (r *Reader) Fail() { r.offset, r.failed = len(r.body), true }

// OK reports whether every read so far has succeeded.
func (r *Reader) OK() bool { return !r.failed }

// Done reports whether every read has succeeded and nothing is left over.
func (r *Reader) Done() bool { return !r.failed && r.offset == len(r.body) }

// Unread returns what is left without consuming it.
func (r *Reader) Unread() []byte { return r.body[r.offset:len(r.body):len(r.body)] }

// Offset returns how many bytes have been consumed.
func (r *Reader) Offset() int { return r.offset }

// Since returns the bytes consumed after Offset returned start.
func (r *Reader) Since(start int) []byte { return r.body[start:r.offset:r.offset] }

// Rest consumes all that is left.
func (r *Reader) Rest() []byte {
	rest := r.Unread()
	r.offset = len(r.body)
	return rest
}

// Bytes consumes n bytes. A negative n is a failure.
func (r *Reader) Bytes(n int) []byte {
	if uint(n) > uint(len(r.body)-r.offset) {
		r.Fail()
		return nil
	}
	r.offset += n
	return r.body[r.offset-n : r.offset : r.offset]
}

// Byte consumes one byte.
func (r *Reader) Byte() byte {
	if r.offset >= len(r.body) {
		r.Fail()
		return 0
	}
	r.offset++
	return r.body[r.offset-1]
}

// Uint16 consumes a big-endian 16-bit integer.
func (r *Reader) Uint16() uint16 {
	if len(r.body)-r.offset < 2 {
		r.Fail()
		return 0
	}
	r.offset += 2
	return binary.BigEndian.Uint16(r.body[r.offset-2:])
}

// Uint32 consumes a big-endian 32-bit integer.
func (r *Reader) Uint32() uint32 {
	if len(r.body)-r.offset < 4 {
		r.Fail()
		return 0
	}
	r.offset += 4
	return binary.BigEndian.Uint32(r.body[r.offset-4:])
}

// Uint64 consumes a big-endian 64-bit integer.
func (r *Reader) Uint64() uint64 {
	if len(r.body)-r.offset < 8 {
		r.Fail()
		return 0
	}
	r.offset += 8
	return binary.BigEndian.Uint64(r.body[r.offset-8:])
}

// CString consumes a NUL-terminated string and returns it without the NUL.
func (r *Reader) CString() []byte {
	rest := r.body[r.offset:]
	// Most statement and portal names are empty, which needs no search.
	if len(rest) > 0 && rest[0] == 0 {
		r.offset++
		return rest[:0:0]
	}
	n := bytes.IndexByte(rest, 0)
	if n < 0 {
		r.Fail()
		return nil
	}
	r.offset += n + 1
	return rest[:n:n]
}

// More consumes the NUL that ends a list if it is next, and otherwise reports
// that another entry follows.
func (r *Reader) More() bool {
	if r.Byte() == 0 {
		return false
	}
	r.offset--
	return true
}

// AppendCString appends s and its terminating NUL.
func AppendCString[T Text](dst []byte, s T) []byte { return append(append(dst, s...), 0) }

// AppendUint16 appends v in network byte order.
func AppendUint16(dst []byte, v uint16) []byte { return binary.BigEndian.AppendUint16(dst, v) }

// AppendUint32 appends v in network byte order.
func AppendUint32(dst []byte, v uint32) []byte { return binary.BigEndian.AppendUint32(dst, v) }

// AppendUint64 appends v in network byte order.
func AppendUint64(dst []byte, v uint64) []byte { return binary.BigEndian.AppendUint64(dst, v) }
