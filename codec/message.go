package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/pgshunt/pgshunt/codec/internal/wire"
)

// Type is a message's first byte. Some values name one message from the
// frontend and another from the backend.
type Type byte

// Messages that the frontend sends.
const (
	TypeBind         Type = 'B'
	TypeClose        Type = 'C'
	TypeCopyFail     Type = 'f'
	TypeDescribe     Type = 'D'
	TypeExecute      Type = 'E'
	TypeFlush        Type = 'H'
	TypeFunctionCall Type = 'F'
	TypeParse        Type = 'P'
	TypeQuery        Type = 'Q'
	TypeSync         Type = 'S'
	TypeTerminate    Type = 'X'
	// TypePassword is shared by PasswordMessage, SASLInitialResponse,
	// SASLResponse and GSSResponse. The last Authentication says which is due.
	TypePassword Type = 'p'
)

// Messages that the backend sends.
const (
	TypeAuthentication           Type = 'R'
	TypeBackendKeyData           Type = 'K'
	TypeBindComplete             Type = '2'
	TypeCloseComplete            Type = '3'
	TypeCommandComplete          Type = 'C'
	TypeCopyBothResponse         Type = 'W'
	TypeCopyInResponse           Type = 'G'
	TypeCopyOutResponse          Type = 'H'
	TypeDataRow                  Type = 'D'
	TypeEmptyQueryResponse       Type = 'I'
	TypeErrorResponse            Type = 'E'
	TypeFunctionCallResponse     Type = 'V'
	TypeNegotiateProtocolVersion Type = 'v'
	TypeNoData                   Type = 'n'
	TypeNoticeResponse           Type = 'N'
	TypeNotificationResponse     Type = 'A'
	TypeParameterDescription     Type = 't'
	TypeParameterStatus          Type = 'S'
	TypeParseComplete            Type = '1'
	TypePortalSuspended          Type = 's'
	TypeReadyForQuery            Type = 'Z'
	TypeRowDescription           Type = 'T'
)

// Messages that either side sends. The body of a CopyData is the data itself.
const (
	TypeCopyData Type = 'd'
	TypeCopyDone Type = 'c'
)

// Errors from this package match one of these under [errors.Is]. Only
// ErrIncomplete leaves the connection usable, and it is never wrapped.
var (
	// ErrIncomplete means that the bytes so far are valid and more are needed.
	ErrIncomplete = errors.New("incomplete message")
	// ErrMalformed means that no further bytes could make the message valid.
	ErrMalformed = errors.New("malformed message")
	// ErrTooLarge means that a declared length exceeds its limit.
	ErrTooLarge = errors.New("message too large")
)

// Text is a string held in either form, so that encoders take both uncopied.
type Text interface{ ~string | ~[]byte }

// HeaderSize is the size of a message's type byte and length word.
const HeaderSize = 1 + lengthSize

const lengthSize = 4

// Header is what a message's first [HeaderSize] bytes say about it.
type Header struct {
	Type    Type
	BodyLen int
}

// Size returns the length of the whole message, header included.
func (h Header) Size() int { return HeaderSize + h.BodyLen }

// Message is one whole message as it is on the wire, header included.
type Message []byte

// Type returns the message's type.
func (m Message) Type() Type { return Type(m[0]) }

// Body returns the bytes after the header, which the Decode functions take.
func (m Message) Body() []byte { return m[HeaderSize:] }

// AppendHeader appends the header of a message whose body the caller supplies.
func AppendHeader(dst []byte, t Type, bodyLen int) []byte {
	n := bodyLen + lengthSize
	return append(dst, byte(t), byte(n>>24), byte(n>>16), byte(n>>8), byte(n))
}

// AppendMessage appends a message whose body is already encoded.
func AppendMessage[T Text](dst []byte, t Type, body T) []byte {
	return append(AppendHeader(dst, t, len(body)), body...)
}

// AppendCopyData appends a CopyData.
func AppendCopyData[T Text](dst []byte, data T) []byte { return AppendMessage(dst, TypeCopyData, data) }

// AppendCopyDone appends a CopyDone.
func AppendCopyDone(dst []byte) []byte { return AppendHeader(dst, TypeCopyDone, 0) }

// begin appends a header and returns the position of its length word, which
// finish fills in once the body is there.
func begin(dst []byte, t Type) (_ []byte, lengthAt int) {
	return AppendHeader(dst, t, 0), len(dst) + 1
}

func finish(dst []byte, lengthAt int) []byte {
	binary.BigEndian.PutUint32(dst[lengthAt:], uint32(len(dst)-lengthAt))
	return dst
}

func appendStringMessage[T Text](dst []byte, t Type, s T) []byte {
	return wire.AppendCString(AppendHeader(dst, t, len(s)+1), s)
}

// appendListString cuts s at a NUL, which would otherwise let the rest of s
// pose as further entries.
func appendListString(dst []byte, s string) []byte {
	s, _, _ = strings.Cut(s, "\x00")
	return wire.AppendCString(dst, s)
}

func decodeStringMessage(body []byte, name string) ([]byte, error) {
	r := wire.NewReader(body)
	s := r.CString()
	return s, check(&r, name)
}

// check reports whether r held exactly one message of the given name.
func check(r *wire.Reader, name string) error {
	if r.Done() {
		return nil
	}
	return malformed(name)
}

//go:noinline
func malformed(name string) error { return fmt.Errorf("%w: invalid %s", ErrMalformed, name) }
