package pgoutput_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/codec/pgoutput"
	"github.com/pgshunt/pgshunt/internal/pgtest"
)

const manyRows = "INSERT INTO bulk SELECT repeat('x', 500) FROM generate_series(1, 300)"

var workload = []string{
	`CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE bulk (v text);
	CREATE TABLE t (id int PRIMARY KEY, m mood, n numeric(5, 2), big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
	CREATE PUBLICATION p FOR ALL TABLES; SELECT pg_replication_origin_create('elsewhere')`,
	"SELECT pg_create_logical_replication_slot('plain', 'pgoutput'), pg_create_logical_replication_slot('two_phase', 'pgoutput', false, true)",
	"INSERT INTO t VALUES (1, 'ok', NULL, repeat('x', 5000)), (2, NULL, 1.5, ''); UPDATE t SET n = 2; UPDATE t SET id = 3 WHERE id = 1",
	"DELETE FROM t WHERE id = 2; ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET n = 3; DELETE FROM t; TRUNCATE t, bulk CASCADE",
	"SELECT pg_logical_emit_message(false, 'a', 'b'), pg_logical_emit_message(true, 'c', 'd')",
	"BEGIN;" + manyRows + "; SAVEPOINT s;" + manyRows + `; ROLLBACK TO s; INSERT INTO t VALUES (9, 'ok'); UPDATE t SET n = 1; DELETE FROM t;
	TRUNCATE t RESTART IDENTITY; SELECT pg_logical_emit_message(true, 'e', 'f'); COMMIT`,
	"BEGIN; INSERT INTO t VALUES (4); PREPARE TRANSACTION 'gid'", "ROLLBACK PREPARED 'gid'",
	"BEGIN; INSERT INTO t VALUES (4); PREPARE TRANSACTION 'gid'", "COMMIT PREPARED 'gid'",
	"BEGIN;" + manyRows + "; PREPARE TRANSACTION 'gid'", "COMMIT PREPARED 'gid'",
	"SELECT pg_replication_origin_session_setup('elsewhere')", "INSERT INTO t VALUES (5)",
}

// TestCapturedStreams decodes what a real server sends under each protocol
// version. pglogrepl, which knows versions 1 and 2, must find the same.
func TestCapturedStreams(t *testing.T) {
	s := pgtest.New(t, pgtest.Options{Logical: true, Settings: map[string]string{
		"logical_decoding_work_mem": "64kB", "max_prepared_transactions": "1",
	}})
	s.MustExec(t, "postgres", workload...)
	conn := pgtest.Connect(t, s.URL("postgres"))
	for _, tt := range []struct{ since, slot, options, kinds string }{
		{"15", "plain", "'1'", "BCORYIUDTM"},
		{"15", "plain", "'1', 'binary', 'true'", "BCORYIUDTM"},
		{"15", "plain", "'2', 'streaming', 'on'", "BCORYIUDTMSEc"},
		{"15", "two_phase", "'3', 'streaming', 'on', 'two_phase', 'on'", "SEcbPKrp"},
		{"16", "two_phase", "'4', 'streaming', 'parallel', 'two_phase', 'on'", "SEcbPKrp"},
	} {
		if conn.PgConn().ParameterStatus("server_version") < tt.since {
			continue
		}
		rows, _ := conn.Query(t.Context(), "SELECT data FROM pg_logical_slot_peek_binary_changes($1, NULL, NULL,"+
			" 'publication_names', 'p', 'messages', 'true', 'proto_version', "+tt.options+")", tt.slot)
		stream, err := pgx.CollectRows(rows, pgx.RowTo[[]byte])
		if err != nil {
			t.Fatal(err)
		}
		missing, inStream := tt.kinds, false
		for _, data := range stream {
			kind := pgoutput.KindOf(data)
			got := checkMessage(t, data, inStream)
			if !strings.ContainsRune("bPKrp", rune(kind)) && (kind != pgoutput.KindStreamAbort || tt.since == "15") {
				if want := peerFields(t, data, inStream); got != want {
					t.Errorf("%s: %c is %.200s, and to pglogrepl %.200s", tt.options, kind, got, want)
				}
			}
			missing = strings.ReplaceAll(missing, string(rune(kind)), "")
			inStream = kind == pgoutput.KindStreamStart || inStream && kind != pgoutput.KindStreamStop
		}
		if missing != "" {
			t.Errorf("%s: the stream had no %s", tt.options, missing)
		}
	}
}

// roundTrip decodes data, which must encode to itself and be malformed if cut short.
func roundTrip[M any](t *testing.T, data []byte, decode func([]byte) (M, error), encode func([]byte, M) []byte) M {
	t.Helper()
	m, err := decode(data)
	if err != nil || !bytes.Equal(encode(nil, m), data) {
		t.Fatalf("%q became %q: %v", data, encode(nil, m), err)
	}
	if _, err := decode(data[:len(data)-1]); !errors.Is(err, codec.ErrMalformed) {
		t.Fatalf("%q cut short: %v", data, err)
	}
	return m
}

func within[M any](inStream bool, decode func([]byte, bool) (M, error)) func([]byte) (M, error) {
	return func(data []byte) (M, error) { return decode(data, inStream) }
}

func tuple(t pgoutput.Tuple) (values []string) {
	for _, v := range t.All() {
		values = append(values, string(rune(v.Kind))+string(v.Data))
	}
	return values
}

func peerTuple(t *pglogrepl.TupleData) (values []string) {
	if t != nil {
		for _, v := range t.Columns {
			values = append(values, string(rune(v.DataType))+string(v.Data))
		}
	}
	return values
}

func checkMessage(t *testing.T, data []byte, inStream bool) string {
	t.Helper()
	switch pgoutput.KindOf(data) {
	case pgoutput.KindBegin:
		m := roundTrip(t, data, pgoutput.DecodeBegin, pgoutput.AppendBegin)
		return fmt.Sprint(m.CommitLSN, m.CommitTime.Time(), m.XID)
	case pgoutput.KindCommit:
		m := roundTrip(t, data, pgoutput.DecodeCommit, pgoutput.AppendCommit)
		return fmt.Sprint(m.CommitLSN, m.EndLSN, m.CommitTime.Time())
	case pgoutput.KindOrigin:
		m := roundTrip(t, data, pgoutput.DecodeOrigin, pgoutput.AppendOrigin)
		return fmt.Sprint(m.CommitLSN, string(m.Name))
	case pgoutput.KindRelation:
		m := roundTrip(t, data, within(inStream, pgoutput.DecodeRelation), pgoutput.AppendRelation)
		fields := []any{m.XID, m.OID, string(m.Namespace), string(m.Name), m.Identity}
		for _, c := range m.Columns {
			fields = append(fields, c.Key, string(c.Name), c.TypeOID, c.TypeModifier)
		}
		return fmt.Sprint(fields)
	case pgoutput.KindType:
		m := roundTrip(t, data, within(inStream, pgoutput.DecodeType), pgoutput.AppendType)
		return fmt.Sprint(m.XID, m.OID, string(m.Namespace), string(m.Name))
	case pgoutput.KindInsert:
		m := roundTrip(t, data, within(inStream, pgoutput.DecodeInsert), pgoutput.AppendInsert)
		return fmt.Sprint(m.XID, m.RelationOID, tuple(m.New))
	case pgoutput.KindUpdate:
		m := roundTrip(t, data, within(inStream, pgoutput.DecodeUpdate), pgoutput.AppendUpdate)
		return fmt.Sprint(m.XID, m.RelationOID, m.OldKind, tuple(m.Old), tuple(m.New))
	case pgoutput.KindDelete:
		m := roundTrip(t, data, within(inStream, pgoutput.DecodeDelete), pgoutput.AppendDelete)
		return fmt.Sprint(m.XID, m.RelationOID, m.OldKind, tuple(m.Old))
	case pgoutput.KindTruncate:
		m := roundTrip(t, data, within(inStream, pgoutput.DecodeTruncate), pgoutput.AppendTruncate)
		return fmt.Sprint(m.XID, m.Cascade, m.RestartIdentity, m.RelationOIDs)
	case pgoutput.KindMessage:
		m := roundTrip(t, data, within(inStream, pgoutput.DecodeMessage), pgoutput.AppendMessage)
		return fmt.Sprint(m.XID, m.Transactional, m.LSN, string(m.Prefix), string(m.Content))
	case pgoutput.KindStreamStart:
		m := roundTrip(t, data, pgoutput.DecodeStreamStart, pgoutput.AppendStreamStart)
		return fmt.Sprint(m.XID, m.First)
	case pgoutput.KindStreamStop:
		if err := pgoutput.DecodeStreamStop(data); err != nil || !bytes.Equal(pgoutput.AppendStreamStop(nil), data) {
			t.Fatalf("%q: %v", data, err)
		}
	case pgoutput.KindStreamCommit:
		m := roundTrip(t, data, pgoutput.DecodeStreamCommit, pgoutput.AppendStreamCommit)
		return fmt.Sprint(m.XID, m.CommitLSN, m.EndLSN, m.CommitTime.Time())
	case pgoutput.KindStreamAbort:
		m := roundTrip(t, data, pgoutput.DecodeStreamAbort, pgoutput.AppendStreamAbort)
		return fmt.Sprint(m.XID, m.SubXID)
	case pgoutput.KindRollbackPrepared:
		m := roundTrip(t, data, pgoutput.DecodeRollbackPrepared, pgoutput.AppendRollbackPrepared)
		checkPrepared(t, m.GID, m.PrepareEndLSN, m.EndLSN, m.RollbackTime)
	default:
		m := roundTrip(t, data, pgoutput.DecodeTwoPhase, pgoutput.AppendTwoPhase)
		checkPrepared(t, m.GID, m.LSN, m.EndLSN, m.Time)
	}
	return ""
}

func checkPrepared(t *testing.T, gid []byte, start, end pgoutput.LSN, at pgoutput.Timestamp) {
	t.Helper()
	if string(gid) != "gid" || start == 0 || start >= end || time.Since(at.Time()).Abs() > time.Hour {
		t.Errorf("%q from %v to %v at %v", gid, start, end, at.Time())
	}
}

func peerFields(t *testing.T, data []byte, inStream bool) string {
	t.Helper()
	message, err := pglogrepl.ParseV2(data, inStream)
	if err != nil {
		t.Fatal(err)
	}
	switch m := message.(type) {
	case *pglogrepl.BeginMessage:
		return fmt.Sprint(m.FinalLSN, m.CommitTime.UTC(), m.Xid)
	case *pglogrepl.CommitMessage:
		return fmt.Sprint(m.CommitLSN, m.TransactionEndLSN, m.CommitTime.UTC())
	case *pglogrepl.OriginMessage:
		return fmt.Sprint(m.CommitLSN, m.Name)
	case *pglogrepl.RelationMessageV2:
		fields := []any{m.Xid, m.RelationID, m.Namespace, m.RelationName, m.ReplicaIdentity}
		for _, c := range m.Columns {
			fields = append(fields, c.Flags == 1, c.Name, c.DataType, c.TypeModifier)
		}
		return fmt.Sprint(fields)
	case *pglogrepl.TypeMessageV2:
		return fmt.Sprint(m.Xid, m.DataType, m.Namespace, m.Name)
	case *pglogrepl.InsertMessageV2:
		return fmt.Sprint(m.Xid, m.RelationID, peerTuple(m.Tuple))
	case *pglogrepl.UpdateMessageV2:
		return fmt.Sprint(m.Xid, m.RelationID, m.OldTupleType, peerTuple(m.OldTuple), peerTuple(m.NewTuple))
	case *pglogrepl.DeleteMessageV2:
		return fmt.Sprint(m.Xid, m.RelationID, m.OldTupleType, peerTuple(m.OldTuple))
	case *pglogrepl.TruncateMessageV2:
		return fmt.Sprint(m.Xid, m.Option&pglogrepl.TruncateOptionCascade != 0, m.Option&pglogrepl.TruncateOptionRestartIdentity != 0, m.RelationIDs)
	case *pglogrepl.LogicalDecodingMessageV2:
		return fmt.Sprint(m.Xid, m.Transactional, m.LSN, m.Prefix, string(m.Content))
	case *pglogrepl.StreamStartMessageV2:
		return fmt.Sprint(m.Xid, m.FirstSegment == 1)
	case *pglogrepl.StreamCommitMessageV2:
		return fmt.Sprint(m.Xid, m.CommitLSN, m.TransactionEndLSN, m.CommitTime.UTC())
	case *pglogrepl.StreamAbortMessageV2:
		return fmt.Sprint(m.Xid, m.SubXid)
	default:
		return ""
	}
}

// A server that finds a subtransaction already aborted may never stream it, so
// the captured streams cannot be relied on for this message.
func TestStreamAbort(t *testing.T) {
	const short = "A\x00\x00\x00\x01\x00\x00\x00\x02"
	for data, want := range map[string]pgoutput.StreamAbort{
		short: {XID: 1, SubXID: 2},
		short + "\x00\x00\x00\x00\x00\x00\x00\x03\x00\x00\x00\x00\x00\x00\x00\x04": {XID: 1, SubXID: 2, Parallel: true, AbortLSN: 3, AbortTime: 4},
	} {
		if got := roundTrip(t, []byte(data), pgoutput.DecodeStreamAbort, pgoutput.AppendStreamAbort); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestParseLSN(t *testing.T) {
	if lsn, err := pgoutput.ParseLSN("16/b374D848"); err != nil || lsn != 0x16_B374D848 || lsn.String() != "16/B374D848" {
		t.Errorf("got %v, %v", lsn, err)
	}
	for _, text := range []string{"", "16", "/1", "1/2/3", "1/100000000", "-1/0", "0/1x"} {
		if lsn, err := pgoutput.ParseLSN(text); err == nil {
			t.Errorf("%q parsed as %v", text, lsn)
		}
	}
}
