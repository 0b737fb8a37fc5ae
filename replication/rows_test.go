package replication_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/replication"
)

const toastTable = `
	CREATE TABLE t (id int PRIMARY KEY, n int, big text);
	ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
	INSERT INTO t VALUES (1, 0, repeat('x', 10000))`

func TestRows(t *testing.T) {
	tests := []struct {
		name, setup, sql string
		want             []string
	}{
		{
			"NULL, empty, unchanged and absent are distinct", toastTable,
			"UPDATE t SET n = NULL; UPDATE t SET big = ''; DELETE FROM t",
			[]string{"update t () -> (id=1 n=NULL big=UNCHANGED)", "update t () -> (id=1 n=NULL big=)", "delete t (id=1)"},
		},
		{
			"an unchanged value is filled in under FULL", toastTable + "; ALTER TABLE t REPLICA IDENTITY FULL",
			"UPDATE t SET n = 1",
			[]string{"update t (id=1 n=0 big=<10000 bytes>) -> (id=1 n=1 big=<10000 bytes>)"},
		},
		{
			"a changed key comes with the old one", toastTable, "UPDATE t SET id = id + 1000",
			[]string{"update t (id=1) -> (id=1001 n=0 big=UNCHANGED)"},
		},
		{
			"twin rows give an event each",
			"CREATE TABLE t (a int, b int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, NULL), (1, NULL)",
			"UPDATE t SET a = 2; DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t)",
			[]string{"update t (a=1 b=NULL) -> (a=2 b=NULL)", "update t (a=1 b=NULL) -> (a=2 b=NULL)", "delete t (a=2 b=NULL)"},
		},
		{
			"the identity may be another index",
			`CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL UNIQUE);
			ALTER TABLE t REPLICA IDENTITY USING INDEX t_code_key; INSERT INTO t VALUES (1, 'a')`,
			"UPDATE t SET code = 'b'; DELETE FROM t",
			[]string{"update t (code=a) -> (id=1 code=b)", "delete t (code=b)"},
		},
		{
			"a cascading truncate lists its tables",
			"CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY REFERENCES a); CREATE TABLE c (id int PRIMARY KEY)",
			"TRUNCATE a CASCADE", []string{"truncate [public.a public.b] cascade=true"},
		},
		{
			"messages", "", "SELECT pg_logical_emit_message(false, 'a', 'now'), pg_logical_emit_message(true, 'b', 'later')",
			[]string{"message a now transactional=false", "message b later transactional=true"},
		},
		{
			"a value larger than the read buffer", "CREATE TABLE t (v text PRIMARY KEY, big text)",
			"INSERT INTO t VALUES ('a', repeat('x', 9000000)), ('b', 'small')",
			[]string{"insert t (v=a big=<9000000 bytes>)", "insert t (v=b big=small)"},
		},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			u := streaming(t, tt.setup)
			u.exec(tt.sql)
			u.expect(tt.want...)
			u.expect()
		})
	}
}

func TestBacklogIsDecodedAsTheTableWasThen(t *testing.T) {
	t.Parallel()
	u := streaming(t, "CREATE TABLE t (id int PRIMARY KEY, v int); CREATE PUBLICATION p FOR TABLE t WHERE (id > 0)")
	u.exec("INSERT INTO t VALUES (1, 2)", "ALTER TABLE t ALTER v TYPE text, ADD w int DEFAULT 3; ALTER TABLE t RENAME TO u")
	u.expect("insert t (id=1 v=2)")
}

func TestChangeCarriesItsTransaction(t *testing.T) {
	t.Parallel()
	u := streaming(t, "CREATE TABLE t (id int PRIMARY KEY, n int)")
	start := time.Now().Add(-time.Second)
	u.exec("INSERT INTO t VALUES (1, 1); UPDATE t SET n = 2")
	var got []string
	err := u.run(onChange{f: func(c *replication.Change) error {
		if c.Tx.CommitLSN == 0 || c.Tx.CommitTime.Before(start) || c.Tx.CommitTime.After(time.Now()) {
			t.Errorf("transaction %+v", c.Tx)
		}
		got = append(got, fmt.Sprint(c.Tx.XID, c.Seq, c.Table.OID, c.Table, " ", string(c.Key().Get("id").Data)))
		return nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	xid, oid := u.text("SELECT xmin FROM t"), u.text("'t'::regclass::oid")
	expectLines(t, got, xid+" 1 "+oid+" public.t 1", xid+" 2 "+oid+" public.t 1")
}

func TestTableWithoutIdentityIsReportedAtTheStart(t *testing.T) {
	t.Parallel()
	u := streaming(t, "CREATE TABLE keyless (a int); CREATE TABLE keyed (a int PRIMARY KEY)")
	u.expect()
	if log := u.log.String(); !strings.Contains(log, "[public.keyless]") || !strings.Contains(log, "REPLICA IDENTITY") {
		t.Errorf("log: %s", log)
	}
}

func TestInterleavedTransactionsArriveInCommitOrder(t *testing.T) {
	t.Parallel()
	u := streaming(t, "CREATE TABLE t (id int PRIMARY KEY)")
	u.exec("BEGIN; INSERT INTO t VALUES (1)")
	must(pgtest.Connect(t, u.url).PgConn().CopyFrom(t.Context(), strings.NewReader("2\n3\n"), "COPY t FROM STDIN"))(t)
	u.exec("INSERT INTO t VALUES (4); COMMIT")
	var got []string
	var last replication.LSN
	err := u.run(onChange{f: func(c *replication.Change) error {
		got = append(got, fmt.Sprint(showRow(c.New), " ", c.Seq, c.Tx.CommitLSN > last))
		last = c.Tx.CommitLSN
		return nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	expectLines(t, got, "(id=2) 1 true", "(id=3) 2 false", "(id=1) 1 true", "(id=4) 2 false")
}

func TestRolledBackSavepointsInATransactionThatSpills(t *testing.T) {
	t.Parallel()
	u := streaming(t, "CREATE TABLE t (id int PRIMARY KEY, pad text)")
	u.url += "&logical_decoding_work_mem=64kB"
	u.exec(`BEGIN; INSERT INTO t SELECT i, repeat('x', 500) FROM generate_series(1, 500) i;
		SAVEPOINT s; INSERT INTO t SELECT i, repeat('x', 500) FROM generate_series(1001, 3000) i; ROLLBACK TO s;
		INSERT INTO t SELECT i, repeat('x', 500) FROM generate_series(501, 505) i; COMMIT`,
		"BEGIN; SAVEPOINT s; INSERT INTO t SELECT i, repeat('x', 500) FROM generate_series(1001, 3000) i; ROLLBACK")
	var want []string
	for i := range 505 {
		want = append(want, fmt.Sprintf("insert t (id=%d pad=<500 bytes>)", i+1))
	}
	u.expect(want...)
}

// Each value must look the same in a snapshot and in the stream.
func TestValuesIgnoreTheDatabasesSettings(t *testing.T) {
	t.Parallel()
	const insert = `INSERT INTO t VALUES ('2024-03-04', '1 day 2 hours', '\x00ff', 0.1::float8 + 0.2, '2024-03-04 05:06+00'),
		('infinity', NULL, '', 'NaN', '-infinity')`
	u := newUpstream(t, "CREATE TABLE t (d date PRIMARY KEY, i interval, b bytea, f float8, ts timestamptz);"+insert)
	for _, setting := range []string{
		"DateStyle = 'SQL, DMY'", "IntervalStyle = sql_standard", "bytea_output = escape", "extra_float_digits = -3", "TimeZone = 'Asia/Tokyo'",
	} {
		u.exec("ALTER DATABASE " + u.db + " SET " + setting)
	}
	want := []string{
		`insert t (d=2024-03-04 i=1 day 02:00:00 b=\x00ff f=0.30000000000000004 ts=2024-03-04 05:06:00+00)`,
		`insert t (d=infinity i=NULL b=\x f=NaN ts=-infinity)`,
	}
	u.opts.Snapshot = true
	u.expect(want...)
	u.exec("DELETE FROM t", insert)
	u.opts.Filter.Operations = []replication.Operation{replication.OpInsert}
	u.expect(want...)
}

func TestEncodings(t *testing.T) {
	for encoding, want := range map[string]string{"SQL_ASCII": "\xff", "LATIN1": "ÿ"} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			db := fmt.Sprint("encoded_", slotCount.Add(1))
			server(t).MustExec(t, "postgres", "CREATE DATABASE "+db+" TEMPLATE template0 LOCALE 'C' ENCODING "+encoding)
			u := newUpstreamOn(t, server(t), db, `CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, E'\xff')`)
			u.opts.Snapshot = true
			u.expect("insert t (id=1 v=" + want + ")")
			u.installCapture()
			u.exec(`INSERT INTO t VALUES (2, E'\xff'); ALTER TABLE t ADD w text DEFAULT E'\xff'`)
			u.expect("insert t (id=2 v="+want+")", "ALTER TABLE public.t (1:id integer, 2:v text, 3:w text="+want+")")
		})
	}
}

func TestGoValues(t *testing.T) {
	for format, kind := range map[replication.Format]byte{replication.FormatText: 't', replication.FormatAuto: 'b'} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			u := streaming(t, toastTable+"; ALTER TABLE t ADD tags text[] DEFAULT '{a,b}', ADD raw bytea DEFAULT 'x'")
			u.opts.Format = format
			u.exec("UPDATE t SET n = NULL")
			var got map[string]any
			err := u.run(onChange{f: func(c *replication.Change) (err error) {
				var id int
				n := new(7)
				if err := errors.Join(c.New.Scan("id", &id), c.New.Scan("n", &n)); err != nil || id != 1 || n != nil {
					t.Errorf("scanned %v, %v: %v", id, n, err)
				}
				expectError(t, c.New.Scan("big", new(string)), replication.ErrNoValue, "big")
				expectError(t, c.New.Scan("typo", new(string)), replication.ErrNoValue, "typo")
				if got := c.New.Get("id").Kind; byte(got) != kind {
					t.Errorf("kind %c", got)
				}
				got, err = c.New.Map()
				return err
			}})
			want := map[string]any{"id": int32(1), "n": nil, "tags": []any{"a", "b"}, "raw": []byte("x")}
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("got %#v, %v", got, err)
			}
		})
	}
}

func TestBinaryGivesWayToTextInsideATransaction(t *testing.T) {
	for _, slot := range []string{"named", "temporary"} {
		t.Run(slot, func(t *testing.T) {
			t.Parallel()
			u := newUpstream(t, "CREATE TABLE t (id int PRIMARY KEY); CREATE TYPE mood AS ENUM ('ok')")
			if u.opts.Format = replication.FormatAuto; slot == "temporary" {
				u.opts.Slot = ""
			}
			r := &recorder{after: stopAt("commit")}
			wait := u.background(u.subscriber(), r)
			u.awaitStreaming()
			u.exec("INSERT INTO t VALUES (1); ALTER TABLE t ADD m mood; INSERT INTO t VALUES (2, 'ok')")
			expectError(t, wait(), errCaughtUp, "")
			expectLines(t, r.lines, "begin", "insert t (id=0x00000001)", "insert t (id=2 m=ok)", "commit")
		})
	}
}

func TestTypeWithoutABinaryFormIsText(t *testing.T) {
	t.Parallel()
	u := streaming(t, "CREATE TABLE t (id int PRIMARY KEY, acl aclitem[])")
	u.opts.Format = replication.FormatAuto
	u.exec("INSERT INTO t VALUES (1, '{=r/postgres}')", "DROP TABLE t")
	u.expect("insert t (id=1 acl={=r/postgres})")
}

func (u *upstream) awaitStreaming() {
	u.t.Helper()
	u.await(`SELECT count(*) > 0 FROM pg_stat_replication JOIN pg_stat_activity a USING (pid)
		WHERE datname = current_database() AND sent_lsn IS NOT NULL AND a.query LIKE 'START_REPLICATION%'`)
}

func TestFilters(t *testing.T) {
	t.Parallel()
	u := newUpstream(t, `CREATE SCHEMA s; CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE s."B b" (id int PRIMARY KEY)`)
	origin := "origin_" + u.db
	tests := []struct {
		filter replication.Filter
		want   []string
	}{
		{replication.Filter{Tables: []string{"A"}, LocalOnly: true}, []string{
			"begin", "insert a (id=1)", "commit", "begin", "truncate [public.renamed] cascade=false", "commit",
		}},
		{replication.Filter{Tables: []string{`S."B b"`}, Operations: []replication.Operation{replication.OpInsert}}, []string{
			"begin", "origin " + origin, "insert B b (id=2)", "commit",
		}},
		// The table is described only inside the transaction that is skipped.
		{replication.Filter{Tables: []string{`"B b"`}, SkipOrigins: []string{origin}}, []string{
			"begin", "delete B b (id=2)", "truncate [s.B b] cascade=false", "commit",
		}},
	}
	recorders, waits := make([]*recorder, len(tests)), make([]func() error, len(tests))
	for i, tt := range tests {
		u.opts.Filter, u.opts.Slot = tt.filter, ""
		recorders[i] = &recorder{}
		recorders[i].after = func(string) error {
			if len(recorders[i].lines) == len(tt.want) {
				return errCaughtUp
			}
			return nil
		}
		waits[i] = u.background(u.subscriber(), recorders[i])
	}
	u.await("SELECT count(*) = 3 FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'START_REPLICATION%'")
	u.exec("INSERT INTO a VALUES (1)",
		"SELECT pg_replication_origin_create('"+origin+"'), pg_replication_origin_session_setup('"+origin+"')",
		`INSERT INTO a VALUES (2); INSERT INTO s."B b" VALUES (2)`, "SELECT pg_replication_origin_session_reset()",
		`ALTER TABLE a RENAME TO renamed; DELETE FROM s."B b"; TRUNCATE renamed, s."B b"`)
	for i, tt := range tests {
		expectError(t, waits[i](), errCaughtUp, "")
		expectLines(t, recorders[i].lines, tt.want...)
	}
}

func TestWrapSurroundsEveryCall(t *testing.T) {
	t.Parallel()
	u := streaming(t, "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (m mood PRIMARY KEY)")
	u.installCapture()
	u.exec(`INSERT INTO t VALUES ('ok'); UPDATE t SET m = m; DELETE FROM t; TRUNCATE t;
		SELECT pg_logical_emit_message(true, '', ''); DROP TABLE t`)
	var calls []string
	r := &recorder{}
	err := u.run(replication.Wrap(r, func(ctx context.Context, method string, next func(context.Context) error) error {
		before := len(r.lines)
		err := next(ctx)
		if method != "Idle" {
			calls = append(calls, fmt.Sprint(method, len(r.lines)-before))
		}
		return err
	}))
	if err != nil {
		t.Fatal(err)
	}
	expectLines(t, calls, "Begin1", "Type0", "Relation0", "Insert1", "Update1", "Delete1", "Truncate1", "Message1", "SchemaChange1", "Commit1")
}
