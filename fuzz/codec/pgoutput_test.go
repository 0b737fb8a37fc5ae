package codec_test

import (
	"errors"
	"reflect"
	"testing"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

// FuzzPgoutput gives a message to every decoder. Each must call it malformed, or
// encode it to as many bytes that decode the same. The bytes may differ, since
// unknown flag bits are dropped.
func FuzzPgoutput(f *testing.F) {
	name := []byte("name")
	tuple := pgoutput.NewTuple(nil, pgoutput.Value{Kind: pgoutput.Text, Data: name},
		pgoutput.Value{Kind: pgoutput.Null}, pgoutput.Value{Kind: pgoutput.Unchanged}, pgoutput.Value{Kind: pgoutput.Binary})
	for xid := range uint32(2) {
		for _, seed := range [][]byte{
			pgoutput.AppendXLogData(nil, pgoutput.XLogData{Data: name}),
			pgoutput.AppendKeepalive(nil, pgoutput.Keepalive{End: 1}),
			pgoutput.AppendStatusUpdate(nil, pgoutput.StatusUpdate{Flushed: 1}),
			pgoutput.AppendBegin(nil, pgoutput.Begin{XID: 1}),
			pgoutput.AppendCommit(nil, pgoutput.Commit{EndLSN: 1}),
			pgoutput.AppendOrigin(nil, pgoutput.Origin{Name: name}),
			pgoutput.AppendRelation(nil, pgoutput.Relation{XID: xid, Columns: []pgoutput.Column{{Key: true, Name: name}}}),
			pgoutput.AppendType(nil, pgoutput.Type{XID: xid, Name: name}),
			pgoutput.AppendInsert(nil, pgoutput.Insert{XID: xid, New: tuple}),
			pgoutput.AppendUpdate(nil, pgoutput.Update{XID: xid, OldKind: pgoutput.OldKey, Old: tuple, New: tuple}),
			pgoutput.AppendDelete(nil, pgoutput.Delete{XID: xid, OldKind: pgoutput.OldFull, Old: tuple}),
			pgoutput.AppendTruncate(nil, pgoutput.Truncate{XID: xid, Cascade: true, RelationOIDs: []uint32{1, 2}}),
			pgoutput.AppendMessage(nil, pgoutput.Message{XID: xid, Prefix: name, Content: name}),
			pgoutput.AppendStreamStart(nil, pgoutput.StreamStart{XID: 1}),
			pgoutput.AppendStreamCommit(nil, pgoutput.StreamCommit{XID: 1}),
			pgoutput.AppendStreamAbort(nil, pgoutput.StreamAbort{XID: 1, Parallel: xid > 0}),
			pgoutput.AppendTwoPhase(nil, pgoutput.TwoPhase{Kind: pgoutput.KindPrepare, GID: name}),
			pgoutput.AppendRollbackPrepared(nil, pgoutput.RollbackPrepared{GID: name}),
		} {
			f.Add(seed, xid > 0)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, inStream bool) {
		sameFields(t, data, pgoutput.DecodeXLogData, pgoutput.AppendXLogData)
		sameFields(t, data, pgoutput.DecodeKeepalive, pgoutput.AppendKeepalive)
		sameFields(t, data, pgoutput.DecodeStatusUpdate, pgoutput.AppendStatusUpdate)
		sameFields(t, data, pgoutput.DecodeBegin, pgoutput.AppendBegin)
		sameFields(t, data, pgoutput.DecodeCommit, pgoutput.AppendCommit)
		sameFields(t, data, pgoutput.DecodeOrigin, pgoutput.AppendOrigin)
		sameFields(t, data, pgoutput.DecodeStreamStart, pgoutput.AppendStreamStart)
		sameFields(t, data, pgoutput.DecodeStreamCommit, pgoutput.AppendStreamCommit)
		sameFields(t, data, pgoutput.DecodeStreamAbort, pgoutput.AppendStreamAbort)
		sameFields(t, data, pgoutput.DecodeTwoPhase, pgoutput.AppendTwoPhase)
		sameFields(t, data, pgoutput.DecodeRollbackPrepared, pgoutput.AppendRollbackPrepared)
		sameFields(t, data, streamedIf(inStream, pgoutput.DecodeRelation), pgoutput.AppendRelation)
		sameFields(t, data, streamedIf(inStream, pgoutput.DecodeType), pgoutput.AppendType)
		sameFields(t, data, streamedIf(inStream, pgoutput.DecodeUpdate), pgoutput.AppendUpdate)
		sameFields(t, data, streamedIf(inStream, pgoutput.DecodeDelete), pgoutput.AppendDelete)
		sameFields(t, data, streamedIf(inStream, pgoutput.DecodeTruncate), pgoutput.AppendTruncate)
		sameFields(t, data, streamedIf(inStream, pgoutput.DecodeMessage), pgoutput.AppendMessage)
		sameFields(t, data, streamedIf(inStream, pgoutput.DecodeInsert), func(b []byte, m pgoutput.Insert) []byte {
			m.New = pgoutput.NewTuple(nil, m.New.AppendTo(nil)...)
			return pgoutput.AppendInsert(b, m)
		})
	})
}

func streamedIf[M any](inStream bool, decode func([]byte, bool) (M, error)) func([]byte) (M, error) {
	return func(data []byte) (M, error) { return decode(data, inStream) }
}

func sameFields[M any](t *testing.T, data []byte, decode func([]byte) (M, error), encode func([]byte, M) []byte) {
	t.Helper()
	m, err := decode(data)
	if errors.Is(err, codec.ErrMalformed) {
		return
	}
	encoded := encode(nil, m)
	if again, againErr := decode(encoded); err != nil || againErr != nil || len(encoded) != len(data) || !reflect.DeepEqual(again, m) {
		t.Fatalf("%T: %q became %q: %v, %v", m, data, encoded, err, againErr)
	}
}
