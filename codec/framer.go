package codec

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
)

// Limits on body length. The first three are the ones PostgreSQL puts on
// frontend messages.
const (
	// MaxSmallBody bounds messages that hold at most a name or a short text.
	MaxSmallBody = 10000 - lengthSize
	// MaxAuthBody bounds passwords and authentication tokens.
	MaxAuthBody = 65535 - lengthSize
	// MaxLargeBody bounds Query, Parse, Bind, FunctionCall and CopyData: it is
	// the most that a server can allocate at once.
	MaxLargeBody = 1<<30 - 2 - lengthSize
	// MaxBody is the most that a length word can declare.
	MaxBody = math.MaxInt32 - HeaderSize
)

// frontendLimits is zero for a type that no frontend sends.
var frontendLimits = [256]uint32{
	TypeBind:         MaxLargeBody,
	TypeClose:        MaxSmallBody,
	TypeCopyData:     MaxLargeBody,
	TypeCopyDone:     MaxSmallBody,
	TypeCopyFail:     MaxSmallBody,
	TypeDescribe:     MaxSmallBody,
	TypeExecute:      MaxSmallBody,
	TypeFlush:        MaxSmallBody,
	TypeFunctionCall: MaxLargeBody,
	TypeParse:        MaxLargeBody,
	TypePassword:     MaxAuthBody,
	TypeQuery:        MaxLargeBody,
	TypeSync:         MaxSmallBody,
	TypeTerminate:    MaxSmallBody,
}

// A Framer finds message boundaries in one direction of a connection. The
// caller keeps the unread bytes, contiguous, and drops those it has used.
//
// At a boundary, [Framer.Peek] shows what comes next. Then either take the whole
// message with [Framer.Next], or pass it on in pieces with [Framer.Begin] and
// [Framer.Advance]. Peek, Next and Messages must not be called while
// [Framer.Remaining] is positive.
//
// Make one with [NewFrontendFramer] or [NewBackendFramer].
type Framer struct {
	remaining uint32
	maxBody   uint32
	frontend  bool
}

// NewFrontendFramer returns a Framer for what a client sends after its start-up
// packet. It rejects unknown types, and bodies longer than maxBody or than
// PostgreSQL allows for their type. Pass [MaxAuthBody] until the client has
// logged in, and [MaxBody] for no limit of your own.
func NewFrontendFramer(maxBody int) Framer {
	f := NewBackendFramer(maxBody)
	f.frontend = true
	return f
}

// NewBackendFramer returns a Framer for what a server sends. It accepts any
// type, and rejects bodies longer than maxBody.
func NewBackendFramer(maxBody int) Framer {
	return Framer{maxBody: uint32(min(max(maxBody, 0), MaxBody))}
}

// header reads the first HeaderSize bytes of b. It is kept small enough to inline.
func (f *Framer) header(b []byte) (_ Header, valid bool) {
	// A length below its own size wraps round, so one comparison checks both ends.
	t, bodyLen := Type(b[0]), binary.BigEndian.Uint32(b[1:HeaderSize])-lengthSize
	return Header{t, int(bodyLen)},
		bodyLen <= f.maxBody && (!f.frontend || frontendLimits[t] != 0 && bodyLen <= frontendLimits[t])
}

// Peek checks and returns the header at the front of unread. It changes nothing.
// The error is [ErrIncomplete] until the header is all there, and otherwise
// wraps [ErrMalformed] or [ErrTooLarge].
func (f *Framer) Peek(unread []byte) (Header, error) {
	if len(unread) < HeaderSize {
		return Header{}, ErrIncomplete
	}
	if h, valid := f.header(unread); valid {
		return h, nil
	}
	return Header{}, f.reject(unread)
}

func (f *Framer) reject(header []byte) error {
	t, length, limit := Type(header[0]), int32(binary.BigEndian.Uint32(header[1:])), f.maxBody
	if f.frontend {
		limit = min(limit, frontendLimits[t])
	}
	switch {
	case f.frontend && frontendLimits[t] == 0:
		return fmt.Errorf("%w: invalid frontend message type %d", ErrMalformed, t)
	case length < lengthSize:
		return fmt.Errorf("%w: type %q declares length %d", ErrMalformed, t, length)
	default:
		return fmt.Errorf("%w: type %q declares a body of %d bytes, and the limit is %d",
			ErrTooLarge, t, length-lengthSize, limit)
	}
}

// Next returns the message at the front of unread, or [ErrIncomplete] if some
// of it has yet to arrive. The caller then drops len(message) bytes.
func (f *Framer) Next(unread []byte) (Message, error) {
	h, err := f.Peek(unread)
	if err != nil {
		return nil, err
	}
	size := h.Size()
	if size > len(unread) {
		return nil, ErrIncomplete
	}
	return unread[:size:size], nil
}

// Messages yields each whole message in *unread. When the loop ends, *unread is
// what follows the last one yielded. A framing error is yielded last; running out
// of bytes is not one.
func (f *Framer) Messages(unread *[]byte) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		b, start := *unread, 0
		for start+HeaderSize <= len(b) {
			var m Message
			var err error
			if h, valid := f.header(b[start : start+HeaderSize]); valid {
				if h.Size() > len(b)-start {
					break
				}
				end := start + h.Size()
				m, start = b[start:end:end], end
			} else {
				err = f.reject(b[start:])
			}
			// With a single call of yield, the compiler inlines the caller's loop body.
			if !yield(m, err) || err != nil {
				break
			}
		}
		*unread = b[start:]
	}
}

// Begin starts streaming the message that Peek described as h. All h.Size()
// bytes of it, header included, are then remaining.
func (f *Framer) Begin(h Header) { f.remaining = uint32(h.Size()) }

// Advance returns how many of the next available bytes belong to the message
// being streamed, and counts them as consumed.
func (f *Framer) Advance(available int) int {
	n := min(available, int(f.remaining))
	f.remaining -= uint32(n)
	return n
}

// Remaining returns how many bytes of the message being streamed are still to
// be consumed. It is zero at a message boundary.
func (f *Framer) Remaining() int { return int(f.remaining) }
