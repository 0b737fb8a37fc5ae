// Package pgoutput decodes and encodes logical replication: the messages that
// travel in CopyData once START_REPLICATION has begun, and inside those the
// messages of the pgoutput plugin, protocol versions 1 to 4. It does no I/O.
//
// Each Decode function takes a whole message, its first byte included, and
// checks all of it. Byte slices in the result alias the input. Only Relation and
// Truncate allocate, for their lists. Errors wrap [codec.ErrMalformed].
//
// Between StreamStart and StreamStop some messages carry a transaction id. Their
// decoders take inStream to know it, and their encoders write XID unless it is zero.
package pgoutput

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/codec/internal/wire"
)

// Kind is a message's first byte.
type Kind byte

// Messages in CopyData.
const (
	KindXLogData     Kind = 'w'
	KindKeepalive    Kind = 'k'
	KindStatusUpdate Kind = 'r'
)

// Messages in XLogData.
const (
	KindBegin    Kind = 'B'
	KindCommit   Kind = 'C'
	KindOrigin   Kind = 'O'
	KindRelation Kind = 'R'
	KindType     Kind = 'Y'
	KindInsert   Kind = 'I'
	KindUpdate   Kind = 'U'
	KindDelete   Kind = 'D'
	KindTruncate Kind = 'T'
	KindMessage  Kind = 'M'

	KindStreamStart  Kind = 'S'
	KindStreamStop   Kind = 'E'
	KindStreamCommit Kind = 'c'
	KindStreamAbort  Kind = 'A'

	KindBeginPrepare     Kind = 'b'
	KindPrepare          Kind = 'P'
	KindCommitPrepared   Kind = 'K'
	KindRollbackPrepared Kind = 'r'
	KindStreamPrepare    Kind = 'p'
)

// KindOf returns a message's kind, or zero if the message is empty.
func KindOf(message []byte) Kind {
	if len(message) == 0 {
		return 0
	}
	return Kind(message[0])
}

// LSN is a position in the write-ahead log.
type LSN uint64

// ParseLSN parses PostgreSQL's notation, such as "16/B374D848".
func ParseLSN(s string) (LSN, error) {
	before, after, _ := strings.Cut(s, "/")
	high, highErr := strconv.ParseUint(before, 16, 32)
	low, lowErr := strconv.ParseUint(after, 16, 32)
	if highErr != nil || lowErr != nil {
		return 0, fmt.Errorf("invalid LSN %q: expected two hexadecimal numbers, as in 16/B374D848", s)
	}
	return LSN(high<<32 | low), nil
}

// String returns the position in PostgreSQL's notation.
func (l LSN) String() string { return fmt.Sprintf("%X/%X", uint32(l>>32), uint32(l)) }

// MarshalText implements [encoding.TextMarshaler].
func (l LSN) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (l *LSN) UnmarshalText(text []byte) (err error) {
	*l, err = ParseLSN(string(text))
	return err
}

// Timestamp counts microseconds since 2000-01-01 00:00 UTC.
type Timestamp int64

const epochUnixMicro = 946_684_800_000_000

// NewTimestamp converts from a Go time.
func NewTimestamp(t time.Time) Timestamp { return Timestamp(t.UnixMicro() - epochUnixMicro) }

// Time converts to a Go time in UTC.
func (t Timestamp) Time() time.Time { return time.UnixMicro(int64(t) + epochUnixMicro).UTC() }

func expect(r *wire.Reader, kind Kind) {
	if Kind(r.Byte()) != kind {
		r.Fail()
	}
}

// readXID consumes a transaction id if the message has one.
func readXID(r *wire.Reader, present bool) (xid uint32) {
	if present {
		if xid = r.Uint32(); xid == 0 {
			r.Fail()
		}
	}
	return xid
}

func appendKind(dst []byte, kind Kind, xid uint32) []byte {
	dst = append(dst, byte(kind))
	if xid != 0 {
		dst = wire.AppendUint32(dst, xid)
	}
	return dst
}

func check(r *wire.Reader, name string) error {
	if r.Done() {
		return nil
	}
	return malformed(name)
}

//go:noinline
func malformed(name string) error { return fmt.Errorf("%w: invalid %s", codec.ErrMalformed, name) }

func readLSN(r *wire.Reader) LSN             { return LSN(r.Uint64()) }
func readTimestamp(r *wire.Reader) Timestamp { return Timestamp(r.Uint64()) }

func appendLSNs(dst []byte, positions ...LSN) []byte {
	for _, l := range positions {
		dst = wire.AppendUint64(dst, uint64(l))
	}
	return dst
}

func appendTimestamp(dst []byte, t Timestamp) []byte { return wire.AppendUint64(dst, uint64(t)) }

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}
