package codec

import (
	"encoding/binary"
	"fmt"
	"iter"

	"github.com/pgshunt/pgshunt/codec/internal/wire"
)

// Version is a protocol version, or one of the request codes that stand in its
// place at the front of a start-up packet.
type Version uint32

// Protocol versions and request codes.
const (
	Version30 Version = 3 << 16
	Version32 Version = 3<<16 | 2

	CancelRequestCode Version = 1234<<16 | 5678
	SSLRequestCode    Version = 1234<<16 | 5679
	GSSENCRequestCode Version = 1234<<16 | 5680
)

// Major returns the 3 of version 3.2.
func (v Version) Major() int { return int(v >> 16) }

// Minor returns the 2 of version 3.2.
func (v Version) Minor() int { return int(v & 0xffff) }

// String returns the version in the form "3.2".
func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major(), v.Minor()) }

const (
	// MaxStartupPacket is PostgreSQL's limit on a start-up packet, length word included.
	MaxStartupPacket = 10000 + lengthSize
	// MaxSecretKey is the longest cancel key of protocol 3.2. In 3.0 a key is four bytes.
	MaxSecretKey = 256

	startupHeaderSize  = lengthSize + 4
	tlsHandshakeRecord = 0x16
)

// StartupPacket is one whole untyped packet as it is on the wire: a
// StartupMessage, CancelRequest, SSLRequest or GSSENCRequest.
type StartupPacket []byte

// Code returns a request code, or the protocol version of a StartupMessage.
func (p StartupPacket) Code() Version { return Version(binary.BigEndian.Uint32(p[lengthSize:])) }

// Body returns the bytes after the length word, which the Decode functions take.
func (p StartupPacket) Body() []byte { return p[lengthSize:] }

// IsTLSHandshake reports whether a connection's first bytes open TLS directly,
// with no SSLRequest. No valid start-up packet begins that way.
func IsTLSHandshake(first []byte) bool { return len(first) > 0 && first[0] == tlsHandshakeRecord }

// NextStartupPacket returns the packet at the front of unread, with the errors
// of [Framer.Next]. The caller then drops len(packet) bytes.
func NextStartupPacket(unread []byte) (StartupPacket, error) {
	if len(unread) < lengthSize {
		return nil, ErrIncomplete
	}
	switch size := int(int32(binary.BigEndian.Uint32(unread))); {
	case size < startupHeaderSize:
		return nil, fmt.Errorf("%w: start-up packet declares length %d", ErrMalformed, size)
	case size > MaxStartupPacket:
		return nil, fmt.Errorf("%w: start-up packet declares %d bytes, and the limit is %d",
			ErrTooLarge, size, MaxStartupPacket)
	case size > len(unread):
		return nil, ErrIncomplete
	default:
		return unread[:size:size], nil
	}
}

// StartupMessage opens a session.
type StartupMessage struct {
	Version Version
	params  []byte
}

// Parameter is a start-up parameter to encode.
type Parameter struct{ Name, Value string }

// DecodeStartupMessage decodes a StartupMessage of any 3.x version.
func DecodeStartupMessage(body []byte) (StartupMessage, error) {
	r := wire.NewReader(body)
	m := StartupMessage{Version: Version(r.Uint32()), params: r.Unread()}
	if r.OK() && m.Version.Major() != Version30.Major() {
		return StartupMessage{Version: m.Version}, fmt.Errorf("%w: unsupported frontend protocol %v", ErrMalformed, m.Version)
	}
	for r.More() {
		r.CString()
		r.CString()
	}
	return m, check(&r, "StartupMessage")
}

// Parameters yields each name and value in the order sent.
func (m StartupMessage) Parameters() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for r := wire.NewReader(m.params); r.More(); {
			if !yield(r.CString(), r.CString()) {
				return
			}
		}
	}
}

// Get returns a parameter's value, or nil if it is absent. Of duplicates the
// last wins, as on a server.
func (m StartupMessage) Get(name string) (value []byte) {
	for n, v := range m.Parameters() {
		if string(n) == name {
			value = v
		}
	}
	return value
}

// AppendStartupMessage appends a StartupMessage.
func AppendStartupMessage(dst []byte, v Version, params ...Parameter) []byte {
	dst, at := beginStartup(dst, v)
	for _, p := range params {
		dst = appendListString(appendListString(dst, p.Name), p.Value)
	}
	return finish(append(dst, 0), at)
}

// AppendSSLRequest appends an SSLRequest. The server answers with one byte, 'S' or 'N'.
func AppendSSLRequest(dst []byte) []byte { return finish(beginStartup(dst, SSLRequestCode)) }

// AppendGSSENCRequest appends a GSSENCRequest. The server answers with one byte, 'G' or 'N'.
func AppendGSSENCRequest(dst []byte) []byte { return finish(beginStartup(dst, GSSENCRequestCode)) }

// BackendKey names a session to cancel. It is the content of both
// BackendKeyData and CancelRequest.
type BackendKey struct {
	ProcessID uint32
	SecretKey []byte
}

func readBackendKey(r *wire.Reader) BackendKey {
	key := BackendKey{ProcessID: r.Uint32(), SecretKey: r.Rest()}
	if len(key.SecretKey) == 0 || len(key.SecretKey) > MaxSecretKey {
		r.Fail()
	}
	return key
}

// DecodeCancelRequest decodes a CancelRequest.
func DecodeCancelRequest(body []byte) (BackendKey, error) {
	r := wire.NewReader(body)
	if Version(r.Uint32()) != CancelRequestCode {
		r.Fail()
	}
	key := readBackendKey(&r)
	return key, check(&r, "CancelRequest")
}

// AppendCancelRequest appends a CancelRequest.
func AppendCancelRequest(dst []byte, processID uint32, secretKey []byte) []byte {
	dst, at := beginStartup(dst, CancelRequestCode)
	return finish(append(wire.AppendUint32(dst, processID), secretKey...), at)
}

func beginStartup(dst []byte, code Version) (_ []byte, lengthAt int) {
	return wire.AppendUint32(wire.AppendUint32(dst, 0), uint32(code)), len(dst)
}

// DecodeBackendKeyData decodes a BackendKeyData.
func DecodeBackendKeyData(body []byte) (BackendKey, error) {
	r := wire.NewReader(body)
	key := readBackendKey(&r)
	return key, check(&r, "BackendKeyData")
}

// AppendBackendKeyData appends a BackendKeyData.
func AppendBackendKeyData(dst []byte, processID uint32, secretKey []byte) []byte {
	dst, at := begin(dst, TypeBackendKeyData)
	return finish(append(wire.AppendUint32(dst, processID), secretKey...), at)
}

// NegotiateProtocolVersion tells a client that the server speaks an older minor
// version than it asked for, or does not know some of its _pq_ options.
type NegotiateProtocolVersion struct {
	Newest       Version
	Unrecognized Strings
}

// DecodeNegotiateProtocolVersion decodes a NegotiateProtocolVersion.
func DecodeNegotiateProtocolVersion(body []byte) (NegotiateProtocolVersion, error) {
	r := wire.NewReader(body)
	newest, count := Version(r.Uint32()), r.Uint32()
	start := r.Offset()
	for ; count > 0 && r.OK(); count-- {
		r.CString()
	}
	return NegotiateProtocolVersion{newest, Strings{r.Since(start)}}, check(&r, "NegotiateProtocolVersion")
}

// AppendNegotiateProtocolVersion appends a NegotiateProtocolVersion.
func AppendNegotiateProtocolVersion(dst []byte, newest Version, unrecognized ...string) []byte {
	dst, at := begin(dst, TypeNegotiateProtocolVersion)
	dst = wire.AppendUint32(wire.AppendUint32(dst, uint32(newest)), uint32(len(unrecognized)))
	for _, option := range unrecognized {
		dst = appendListString(dst, option)
	}
	return finish(dst, at)
}
