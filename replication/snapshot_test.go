package replication_test

import (
	"errors"
	"fmt"
	"reflect"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/replication"
)

// A snapshot must show a table just as the stream does.
func TestSnapshotMatchesTheStream(t *testing.T) {
	const partitioned = `CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
		CREATE TABLE leaf (v text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION leaf DEFAULT;`
	tests := []struct {
		name, setup, insert string
		want                []string
	}{
		{
			"generated and dropped columns", "CREATE TABLE t (a int PRIMARY KEY, x int, g int GENERATED ALWAYS AS (a * 2) STORED); ALTER TABLE t DROP x",
			"INSERT INTO t VALUES (1)", []string{"insert t (a=1)"},
		},
		{
			"row filter and column list", "CREATE TABLE t (a int PRIMARY KEY, b varchar(9), c int); CREATE PUBLICATION p FOR TABLE t (a, b) WHERE (a > 5)",
			"INSERT INTO t VALUES (5, 'no', 0), (6, NULL, 0)", []string{"insert t (a=6 b=NULL)"},
		},
		{
			"partitions", partitioned + "CREATE PUBLICATION p FOR TABLE t",
			"INSERT INTO t VALUES (1, 'a')", []string{"insert leaf (v=a id=1)"},
		},
		{
			"partitions via the root", partitioned + "CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root)",
			"INSERT INTO t VALUES (1, 'a')", []string{"insert t (id=1 v=a)"},
		},
		{
			"inheritance", "CREATE TABLE t (a int); CREATE TABLE u () INHERITS (t); ALTER TABLE u REPLICA IDENTITY FULL",
			"INSERT INTO t VALUES (1); INSERT INTO u VALUES (2)", []string{"insert t (a=1)", "insert u (a=2)"},
		},
		{
			"odd names and an index with INCLUDE", `CREATE TABLE "t'"";" ("a""b" int, c text, PRIMARY KEY ("a""b") INCLUDE (c))`,
			`INSERT INTO "t'"";" VALUES (1, '')`, []string{`insert t'"; (a"b=1 c=)`},
		},
		{"no columns", "CREATE TABLE t ()", "INSERT INTO t DEFAULT VALUES", []string{"insert t ()"}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			u := streaming(t, tt.setup)
			u.exec(tt.insert)
			stream := u.expect(tt.want...)
			u.opts.Slot, u.opts.Snapshot = "", true
			snapshot := u.expect(tt.want...)
			if !reflect.DeepEqual(snapshot.tables, stream.tables) {
				t.Errorf("snapshot has %+v, stream has %+v", *snapshot.tables[0], *stream.tables[0])
			}
			if !snapshot.commits[0].Snapshot || stream.commits[0].Snapshot {
				t.Error("Snapshot must mark the snapshot alone")
			}
		})
	}
}

func TestSnapshotUnderWritesHasEachRowOnce(t *testing.T) {
	t.Parallel()
	const rows = 400
	u := newUpstream(t, "CREATE TABLE t (id int PRIMARY KEY)")
	u.opts.Snapshot = true
	var got, want []string
	var inSnapshot int
	var wait func() error
	for i := range rows {
		u.exec(fmt.Sprintf("INSERT INTO t VALUES (%d)", i))
		want = append(want, fmt.Sprintf("(id=%d)", i))
		switch i {
		case 10:
			wait = u.background(u.subscriber(), onChange{f: func(c *replication.Change) error {
				if c.Tx.Snapshot {
					inSnapshot++
				}
				if got = append(got, showRow(c.New)); len(got) == rows {
					return errCaughtUp
				}
				return nil
			}})
		case rows - 10:
			u.awaitStreaming()
		}
	}
	expectError(t, wait(), errCaughtUp, "")
	expectLines(t, got, want...)
	if inSnapshot == 0 || inSnapshot == rows {
		t.Errorf("%d rows came from the snapshot", inSnapshot)
	}
}

// This is not parallel, since its open transaction holds up every new slot.
func TestSnapshotWaitsForAWriterFromBeforeTheTableWasPublished(t *testing.T) {
	u := newUpstream(t, "CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION p WITH (publish = 'insert')")
	writer := pgtest.Connect(t, u.url)
	must(writer.Exec(t.Context(), "BEGIN; INSERT INTO t VALUES (1)"))(t)
	u.exec("ALTER PUBLICATION p ADD TABLE t")
	u.opts.Snapshot = true
	r := &recorder{after: stopAt("commit")}
	wait := u.background(u.subscriber(), r)
	u.await("SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'")
	must(writer.Exec(t.Context(), "COMMIT"))(t)
	expectError(t, wait(), errCaughtUp, "")
	expectLines(t, r.changes(), "insert t (id=1)")
}

func TestInterruptedSnapshotIsTakenAgain(t *testing.T) {
	t.Parallel()
	u := newUpstream(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
	u.opts.Snapshot = true
	crash := errors.New("crash")
	expectError(t, u.run(onChange{f: func(*replication.Change) error { return crash }}), crash, "")
	expectError(t, u.run(onChange{f: func(*replication.Change) error {
		u.exec("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'walsender'")
		return nil
	}}), replication.ErrSnapshotIncomplete, "subscribe again")
	u.expect("insert t (id=1)", "insert t (id=2)")
	u.exec("INSERT INTO t VALUES (3)")
	u.expect("insert t (id=3)")
}

func TestUpdateIntoARowFilterWithoutItsValue(t *testing.T) {
	t.Parallel()
	u := streaming(t, toastTable+"; CREATE PUBLICATION p FOR TABLE t WHERE (id > 5)")
	u.exec("UPDATE t SET id = 6")
	expectError(t, u.run(&recorder{}), replication.ErrPartialInsert, `"big"`)
	u.opts.PartialInserts = true
	u.expect("insert t (id=6 n=0 big=UNCHANGED)")
}

func TestExportedSnapshot(t *testing.T) {
	t.Parallel()
	u := newUpstream(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	conn := must(replication.Connect(t.Context(), u.config()))(t)
	defer conn.Close()
	slot := must(conn.CreateSlot(t.Context(), u.opts.Slot, false))(t)
	u.exec("INSERT INTO t VALUES (2)", "BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '"+slot.SnapshotName+"'")
	if got := u.text("SELECT array_agg(id) FROM t"); got != "{1}" {
		t.Errorf("the snapshot has %s", got)
	}
	u.exec("COMMIT")
	u.expect("insert t (id=2)")
	if err := conn.DropSlot(t.Context(), u.opts.Slot); err != nil {
		t.Error(err)
	}
	expectError(t, conn.DropSlot(t.Context(), u.opts.Slot), replication.ErrSlotMissing, u.opts.Slot)
}
