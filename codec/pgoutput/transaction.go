package pgoutput

import "github.com/pgshunt/pgshunt/codec/internal/wire"

// Begin opens a committed transaction.
type Begin struct {
	CommitLSN  LSN
	CommitTime Timestamp
	XID        uint32
}

// DecodeBegin decodes a Begin.
func DecodeBegin(message []byte) (Begin, error) {
	r := wire.NewReader(message)
	expect(&r, KindBegin)
	m := Begin{readLSN(&r), readTimestamp(&r), r.Uint32()}
	return m, check(&r, "Begin")
}

// AppendBegin appends a Begin.
func AppendBegin(dst []byte, m Begin) []byte {
	dst = appendLSNs(append(dst, byte(KindBegin)), m.CommitLSN)
	return wire.AppendUint32(appendTimestamp(dst, m.CommitTime), m.XID)
}

// Commit closes a transaction. EndLSN is the position to store and confirm;
// confirming CommitLSN makes the server send the transaction again.
type Commit struct {
	Flags             byte
	CommitLSN, EndLSN LSN
	CommitTime        Timestamp
}

func readCommit(r *wire.Reader) Commit {
	return Commit{r.Byte(), readLSN(r), readLSN(r), readTimestamp(r)}
}

func appendCommit(dst []byte, m Commit) []byte {
	return appendTimestamp(appendLSNs(append(dst, m.Flags), m.CommitLSN, m.EndLSN), m.CommitTime)
}

// DecodeCommit decodes a Commit.
func DecodeCommit(message []byte) (Commit, error) {
	r := wire.NewReader(message)
	expect(&r, KindCommit)
	m := readCommit(&r)
	return m, check(&r, "Commit")
}

// AppendCommit appends a Commit.
func AppendCommit(dst []byte, m Commit) []byte { return appendCommit(append(dst, byte(KindCommit)), m) }

// Origin follows the Begin of a transaction that was replayed from elsewhere.
type Origin struct {
	// CommitLSN is the commit's position on the origin server.
	CommitLSN LSN
	Name      []byte
}

// DecodeOrigin decodes an Origin.
func DecodeOrigin(message []byte) (Origin, error) {
	r := wire.NewReader(message)
	expect(&r, KindOrigin)
	m := Origin{readLSN(&r), r.CString()}
	return m, check(&r, "Origin")
}

// AppendOrigin appends an Origin.
func AppendOrigin(dst []byte, m Origin) []byte {
	return wire.AppendCString(appendLSNs(append(dst, byte(KindOrigin)), m.CommitLSN), m.Name)
}

// StreamStart opens a block of changes from a transaction still in progress.
type StreamStart struct {
	XID   uint32
	First bool
}

// DecodeStreamStart decodes a StreamStart.
func DecodeStreamStart(message []byte) (StreamStart, error) {
	r := wire.NewReader(message)
	expect(&r, KindStreamStart)
	m := StreamStart{readXID(&r, true), r.Byte() != 0}
	return m, check(&r, "StreamStart")
}

// AppendStreamStart appends a StreamStart.
func AppendStreamStart(dst []byte, m StreamStart) []byte {
	return append(appendKind(dst, KindStreamStart, m.XID), flag(m.First))
}

// DecodeStreamStop checks a StreamStop, which closes a block and has no fields.
func DecodeStreamStop(message []byte) error {
	r := wire.NewReader(message)
	expect(&r, KindStreamStop)
	return check(&r, "StreamStop")
}

// AppendStreamStop appends a StreamStop.
func AppendStreamStop(dst []byte) []byte { return append(dst, byte(KindStreamStop)) }

// StreamCommit commits a streamed transaction.
type StreamCommit struct {
	XID uint32
	Commit
}

// DecodeStreamCommit decodes a StreamCommit.
func DecodeStreamCommit(message []byte) (StreamCommit, error) {
	r := wire.NewReader(message)
	expect(&r, KindStreamCommit)
	m := StreamCommit{readXID(&r, true), readCommit(&r)}
	return m, check(&r, "StreamCommit")
}

// AppendStreamCommit appends a StreamCommit.
func AppendStreamCommit(dst []byte, m StreamCommit) []byte {
	return appendCommit(appendKind(dst, KindStreamCommit, m.XID), m.Commit)
}

// StreamAbort rolls back a streamed transaction or, if SubXID differs from XID,
// only its changes from that subtransaction's first onward.
type StreamAbort struct {
	XID, SubXID uint32
	// Parallel says that the last two fields are present, as they are in
	// protocol 4 with streaming set to parallel.
	Parallel  bool
	AbortLSN  LSN
	AbortTime Timestamp
}

// DecodeStreamAbort decodes a StreamAbort of either length.
func DecodeStreamAbort(message []byte) (StreamAbort, error) {
	r := wire.NewReader(message)
	expect(&r, KindStreamAbort)
	m := StreamAbort{XID: readXID(&r, true), SubXID: r.Uint32()}
	if m.Parallel = len(r.Unread()) > 0; m.Parallel {
		m.AbortLSN, m.AbortTime = readLSN(&r), readTimestamp(&r)
	}
	return m, check(&r, "StreamAbort")
}

// AppendStreamAbort appends a StreamAbort.
func AppendStreamAbort(dst []byte, m StreamAbort) []byte {
	dst = wire.AppendUint32(appendKind(dst, KindStreamAbort, m.XID), m.SubXID)
	if m.Parallel {
		dst = appendTimestamp(appendLSNs(dst, m.AbortLSN), m.AbortTime)
	}
	return dst
}

// TwoPhase is any of BeginPrepare, Prepare, StreamPrepare and CommitPrepared,
// which have the same fields.
type TwoPhase struct {
	Kind Kind
	// Flags is not part of a BeginPrepare.
	Flags byte
	// LSN, EndLSN and Time are those of the prepare or, in a CommitPrepared, the commit.
	LSN, EndLSN LSN
	Time        Timestamp
	XID         uint32
	GID         []byte
}

// DecodeTwoPhase decodes a BeginPrepare, Prepare, StreamPrepare or CommitPrepared.
func DecodeTwoPhase(message []byte) (TwoPhase, error) {
	r := wire.NewReader(message)
	m := TwoPhase{Kind: Kind(r.Byte())}
	switch m.Kind {
	case KindBeginPrepare:
	case KindPrepare, KindStreamPrepare, KindCommitPrepared:
		m.Flags = r.Byte()
	default:
		r.Fail()
	}
	m.LSN, m.EndLSN, m.Time, m.XID, m.GID = readLSN(&r), readLSN(&r), readTimestamp(&r), r.Uint32(), r.CString()
	return m, check(&r, "two-phase message")
}

// AppendTwoPhase appends the message that m.Kind names.
func AppendTwoPhase(dst []byte, m TwoPhase) []byte {
	dst = append(dst, byte(m.Kind))
	if m.Kind != KindBeginPrepare {
		dst = append(dst, m.Flags)
	}
	dst = appendTimestamp(appendLSNs(dst, m.LSN, m.EndLSN), m.Time)
	return wire.AppendCString(wire.AppendUint32(dst, m.XID), m.GID)
}

// RollbackPrepared rolls back a prepared transaction.
type RollbackPrepared struct {
	Flags                     byte
	PrepareEndLSN, EndLSN     LSN
	PrepareTime, RollbackTime Timestamp
	XID                       uint32
	GID                       []byte
}

// DecodeRollbackPrepared decodes a RollbackPrepared.
func DecodeRollbackPrepared(message []byte) (RollbackPrepared, error) {
	r := wire.NewReader(message)
	expect(&r, KindRollbackPrepared)
	m := RollbackPrepared{r.Byte(), readLSN(&r), readLSN(&r), readTimestamp(&r), readTimestamp(&r), r.Uint32(), r.CString()}
	return m, check(&r, "RollbackPrepared")
}

// AppendRollbackPrepared appends a RollbackPrepared.
func AppendRollbackPrepared(dst []byte, m RollbackPrepared) []byte {
	dst = appendLSNs(append(dst, byte(KindRollbackPrepared), m.Flags), m.PrepareEndLSN, m.EndLSN)
	dst = appendTimestamp(appendTimestamp(dst, m.PrepareTime), m.RollbackTime)
	return wire.AppendCString(wire.AppendUint32(dst, m.XID), m.GID)
}
