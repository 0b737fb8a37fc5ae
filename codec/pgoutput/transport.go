package pgoutput

import (
	"encoding/binary"
	"slices"

	"github.com/pgshunt/pgshunt/codec/internal/wire"
)

// XLogData carries one pgoutput message. Its positions do not order messages
// and must not be confirmed: use a Commit's EndLSN.
type XLogData struct {
	Start, End LSN
	SendTime   Timestamp
	Data       []byte
}

// DecodeXLogData decodes an XLogData.
func DecodeXLogData(message []byte) (XLogData, error) {
	const headerSize = 1 + 3*8
	if len(message) < headerSize || Kind(message[0]) != KindXLogData {
		return XLogData{}, malformed("XLogData")
	}
	return XLogData{
		Start:    LSN(binary.BigEndian.Uint64(message[1:])),
		End:      LSN(binary.BigEndian.Uint64(message[9:])),
		SendTime: Timestamp(binary.BigEndian.Uint64(message[17:])),
		Data:     slices.Clip(message[headerSize:]),
	}, nil
}

// AppendXLogData appends an XLogData.
func AppendXLogData(dst []byte, m XLogData) []byte {
	dst = appendLSNs(append(dst, byte(KindXLogData)), m.Start, m.End)
	return append(appendTimestamp(dst, m.SendTime), m.Data...)
}

// Keepalive says that every transaction that committed before End has been sent.
type Keepalive struct {
	End            LSN
	SendTime       Timestamp
	ReplyRequested bool
}

// DecodeKeepalive decodes a primary keepalive message.
func DecodeKeepalive(message []byte) (Keepalive, error) {
	r := wire.NewReader(message)
	expect(&r, KindKeepalive)
	m := Keepalive{readLSN(&r), readTimestamp(&r), r.Byte() != 0}
	return m, check(&r, "keepalive")
}

// AppendKeepalive appends a primary keepalive message.
func AppendKeepalive(dst []byte, m Keepalive) []byte {
	dst = appendLSNs(append(dst, byte(KindKeepalive)), m.End)
	return append(appendTimestamp(dst, m.SendTime), flag(m.ReplyRequested))
}

// StatusUpdate is the subscriber's report. Flushed is what moves the slot: the
// server may discard everything before it.
type StatusUpdate struct {
	Written, Flushed, Applied LSN
	SendTime                  Timestamp
	ReplyRequested            bool
}

// DecodeStatusUpdate decodes a standby status update.
func DecodeStatusUpdate(message []byte) (StatusUpdate, error) {
	r := wire.NewReader(message)
	expect(&r, KindStatusUpdate)
	m := StatusUpdate{readLSN(&r), readLSN(&r), readLSN(&r), readTimestamp(&r), r.Byte() != 0}
	return m, check(&r, "status update")
}

// AppendStatusUpdate appends a standby status update. A zero position is sent as zero.
func AppendStatusUpdate(dst []byte, m StatusUpdate) []byte {
	dst = appendLSNs(append(dst, byte(KindStatusUpdate)), m.Written, m.Flushed, m.Applied)
	return append(appendTimestamp(dst, m.SendTime), flag(m.ReplyRequested))
}
