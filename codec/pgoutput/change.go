package pgoutput

import "github.com/pgshunt/pgshunt/codec/internal/wire"

// OldKind says what an Update or Delete tells of the row as it was.
type OldKind byte

// The kinds of old tuple.
const (
	// OldNone is an update that left the key alone.
	OldNone OldKind = 0
	// OldKey holds the key's columns, and Null for the others.
	OldKey OldKind = 'K'
	// OldFull holds every column, under REPLICA IDENTITY FULL.
	OldFull OldKind = 'O'
)

const newTupleMarker = 'N'

// Insert is a new row.
type Insert struct {
	XID         uint32
	RelationOID uint32
	New         Tuple
}

// DecodeInsert decodes an Insert.
func DecodeInsert(message []byte, inStream bool) (m Insert, err error) {
	r := wire.NewReader(message)
	expect(&r, KindInsert)
	m.XID, m.RelationOID = readXID(&r, inStream), r.Uint32()
	if r.Byte() != newTupleMarker {
		r.Fail()
	}
	m.New = readTuple(&r)
	return m, check(&r, "Insert")
}

// AppendInsert appends an Insert.
func AppendInsert(dst []byte, m Insert) []byte {
	dst = wire.AppendUint32(appendKind(dst, KindInsert, m.XID), m.RelationOID)
	return appendTuple(dst, newTupleMarker, m.New)
}

// Update is a changed row.
type Update struct {
	XID         uint32
	RelationOID uint32
	OldKind     OldKind
	Old, New    Tuple
}

// DecodeUpdate decodes an Update.
func DecodeUpdate(message []byte, inStream bool) (m Update, err error) {
	r := wire.NewReader(message)
	expect(&r, KindUpdate)
	m.XID, m.RelationOID = readXID(&r, inStream), r.Uint32()
	marker := r.Byte()
	if kind := OldKind(marker); kind == OldKey || kind == OldFull {
		m.OldKind, m.Old = kind, readTuple(&r)
		marker = r.Byte()
	}
	if marker != newTupleMarker {
		r.Fail()
	}
	m.New = readTuple(&r)
	return m, check(&r, "Update")
}

// AppendUpdate appends an Update.
func AppendUpdate(dst []byte, m Update) []byte {
	dst = wire.AppendUint32(appendKind(dst, KindUpdate, m.XID), m.RelationOID)
	if m.OldKind != OldNone {
		dst = appendTuple(dst, byte(m.OldKind), m.Old)
	}
	return appendTuple(dst, newTupleMarker, m.New)
}

// Delete is a removed row.
type Delete struct {
	XID         uint32
	RelationOID uint32
	OldKind     OldKind
	Old         Tuple
}

// DecodeDelete decodes a Delete.
func DecodeDelete(message []byte, inStream bool) (m Delete, err error) {
	r := wire.NewReader(message)
	expect(&r, KindDelete)
	m.XID, m.RelationOID, m.OldKind = readXID(&r, inStream), r.Uint32(), OldKind(r.Byte())
	if m.OldKind != OldKey && m.OldKind != OldFull {
		r.Fail()
	}
	m.Old = readTuple(&r)
	return m, check(&r, "Delete")
}

// AppendDelete appends a Delete.
func AppendDelete(dst []byte, m Delete) []byte {
	dst = wire.AppendUint32(appendKind(dst, KindDelete, m.XID), m.RelationOID)
	return appendTuple(dst, byte(m.OldKind), m.Old)
}

// Truncate empties exactly the listed relations, together.
type Truncate struct {
	XID                      uint32
	Cascade, RestartIdentity bool
	RelationOIDs             []uint32
}

const (
	truncateCascade = 1 << iota
	truncateRestartIdentity
)

// DecodeTruncate decodes a Truncate.
func DecodeTruncate(message []byte, inStream bool) (Truncate, error) {
	r := wire.NewReader(message)
	expect(&r, KindTruncate)
	xid, count, options := readXID(&r, inStream), r.Uint32(), r.Byte()
	m := Truncate{XID: xid, Cascade: options&truncateCascade != 0, RestartIdentity: options&truncateRestartIdentity != 0}
	for ; count > 0 && r.OK(); count-- {
		m.RelationOIDs = append(m.RelationOIDs, r.Uint32())
	}
	return m, check(&r, "Truncate")
}

// AppendTruncate appends a Truncate.
func AppendTruncate(dst []byte, m Truncate) []byte {
	dst = wire.AppendUint32(appendKind(dst, KindTruncate, m.XID), uint32(len(m.RelationOIDs)))
	dst = append(dst, flag(m.Cascade)*truncateCascade|flag(m.RestartIdentity)*truncateRestartIdentity)
	for _, oid := range m.RelationOIDs {
		dst = wire.AppendUint32(dst, oid)
	}
	return dst
}

// Message comes from pg_logical_emit_message, which any role may call.
type Message struct {
	XID             uint32
	Transactional   bool
	LSN             LSN
	Prefix, Content []byte
}

// DecodeMessage decodes a Message.
func DecodeMessage(message []byte, inStream bool) (Message, error) {
	r := wire.NewReader(message)
	expect(&r, KindMessage)
	m := Message{readXID(&r, inStream), r.Byte()&1 != 0, readLSN(&r), r.CString(), r.Bytes(int(r.Uint32()))}
	return m, check(&r, "Message")
}

// AppendMessage appends a Message.
func AppendMessage(dst []byte, m Message) []byte {
	dst = appendLSNs(append(appendKind(dst, KindMessage, m.XID), flag(m.Transactional)), m.LSN)
	dst = wire.AppendUint32(wire.AppendCString(dst, m.Prefix), uint32(len(m.Content)))
	return append(dst, m.Content...)
}
