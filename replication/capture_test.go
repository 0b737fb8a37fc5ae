package replication_test

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/replication"
)

func (u *upstream) installCapture() {
	u.t.Helper()
	if err := replication.InstallCapture(u.t.Context(), u.conn.PgConn()); err != nil {
		u.t.Fatal(err)
	}
}

func TestSchemaChanges(t *testing.T) {
	t.Parallel()
	u := streaming(t, oneTable+"; CREATE TYPE mood AS ENUM ('ok'); CREATE SCHEMA s")
	u.installCapture()
	u.installCapture()
	u.exec("SET DateStyle = German; SET session_replication_role = replica")
	for _, step := range []struct {
		sql  string
		want []string
	}{
		{"INSERT INTO t VALUES (1); ALTER TABLE t ADD d date DEFAULT '2024-03-04'; INSERT INTO t VALUES (2, NULL)", []string{
			"insert t (id=1)", "ALTER TABLE public.t (1:id integer, 2:d date=2024-03-04)", "insert t (id=2 d=NULL)",
		}},
		{"BEGIN; SAVEPOINT s; ALTER TABLE t DROP id; ROLLBACK TO s; ALTER TABLE t DROP d, ADD a text[] DEFAULT '{x,y}'; COMMIT", []string{
			"ALTER TABLE public.t (1:id integer, 3:a text[]={x,y})",
		}},
		{"ALTER TABLE t RENAME a TO b", []string{"ALTER TABLE public.t (1:id integer, 3:b text[]={x,y})"}},
		{"ALTER TABLE t ALTER b DROP DEFAULT, ALTER b TYPE mood USING 'ok'", []string{
			"ALTER TABLE public.t (rewritten)", "ALTER TABLE public.t (1:id integer, 3:b public.mood)",
		}},
		{"ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'", []string{"ALTER TYPE public.t (1:id integer, 3:b public.mood)"}},
		{"DROP TYPE mood CASCADE", []string{"DROP TYPE public.t (1:id integer)"}},
		{"CREATE TABLE s.c AS SELECT 1 AS x", []string{"insert c (x=1)", "CREATE TABLE AS s.c (1:x integer)"}},
		{"CREATE TABLE s.d () INHERITS (s.c); ALTER TABLE s.c ADD y text DEFAULT ''", []string{
			"CREATE TABLE s.d (1:x integer)", "ALTER TABLE s.c (1:x integer, 2:y text=)", "ALTER TABLE s.d (1:x integer, 2:y text=)",
		}},
		{"DROP TABLE s.d; ALTER SCHEMA s RENAME TO z", []string{"DROP TABLE s.d (dropped)", "ALTER SCHEMA z.c (1:x integer, 2:y text=)"}},
		{"ALTER TABLE t SET UNLOGGED", []string{"ALTER TABLE public.t (rewritten)", "ALTER TABLE public.t (1:id integer)"}},
		{"ALTER TABLE t SET LOGGED", []string{"ALTER TABLE public.t (rewritten)", "ALTER TABLE public.t (1:id integer)"}},
		{"CREATE TEMP TABLE scratch (a int); DROP TABLE scratch; CREATE INDEX ON t (id); GRANT SELECT ON t TO PUBLIC", nil},
	} {
		u.exec(step.sql)
		u.expect(step.want...)
	}
}

func TestCaptureReachesARunningSubscriber(t *testing.T) {
	t.Parallel()
	u := streaming(t, oneTable+"; CREATE TABLE other (id int); CREATE PUBLICATION p FOR TABLE t")
	u.as("REPLICATION")
	r := &recorder{after: stopAt("commit")}
	wait := u.background(u.subscriber(), r)
	u.awaitStreaming()
	u.installCapture()
	u.exec("ALTER TABLE other ADD n int", "ALTER TABLE t ADD n int NOT NULL")
	expectError(t, wait(), errCaughtUp, "")
	expectLines(t, r.changes(), "ALTER TABLE public.t (1:id integer, 2:n integer)")
	if c := r.schemas[0].Columns; !c[0].Key || c[1].Key || !c[1].NotNull || c[1].TypeOID != 23 || !r.schemas[0].Published {
		t.Errorf("got %+v", r.schemas[0])
	}
}

func TestOnlyTheTriggerCanReportASchemaChange(t *testing.T) {
	t.Parallel()
	u := streaming(t, oneTable)
	superuser := u.url
	role := u.as("")
	user := pgtest.Connect(t, u.url)
	u.url = superuser
	expectError(t, replication.InstallCapture(t.Context(), user.PgConn()), replication.ErrPrivilege, "superuser")
	u.exec("ALTER TABLE t OWNER TO " + role + "; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO " + role)
	u.installCapture()

	for _, sql := range []string{"TABLE pgshunt_capture.secret", "SELECT pgshunt_capture.emit('x', '{}')"} {
		if _, err := user.Exec(t.Context(), sql); err == nil || !strings.Contains(err.Error(), "42501") {
			t.Errorf("%s: %v", sql, err)
		}
	}
	var hidden bool
	if err := user.QueryRow(t.Context(), "SELECT pgshunt_capture.signing_key() IS NULL").Scan(&hidden); err != nil || !hidden {
		t.Errorf("the key is visible: %v", err)
	}
	must(user.Exec(t.Context(), `
		SELECT pg_logical_emit_message(true, 'pgshunt.schema.v1',
			repeat('x', 32) || format('{"dropped": true, "xid": %s}', pg_current_xact_id()));
		ALTER TABLE t ADD n int`))(t)
	u.expect("ALTER TABLE public.t (1:id integer, 2:n integer)")
	if !strings.Contains(u.log.String(), "did not sign") {
		t.Errorf("log: %s", u.log.String())
	}
}

func TestCaptureSurvivesASchemaOnlyDump(t *testing.T) {
	t.Parallel()
	original, restored := newUpstream(t, oneTable), streaming(t, "")
	original.installCapture()
	dump := must(exec.Command(original.server.Program("pg_dump"), "--schema-only", "--no-publications", original.url).Output())(t)
	restore := exec.Command(original.server.Program("psql"), "-X", "-v", "ON_ERROR_STOP=1", restored.url)
	restore.Stdin = bytes.NewReader(dump)
	if out, err := restore.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	restored.expect()
	restored.exec("ALTER TABLE t ADD n int")
	restored.expect("ALTER TABLE public.t (1:id integer, 2:n integer)")
}

func TestRemoveCaptureLeavesNoTrace(t *testing.T) {
	t.Parallel()
	u := newUpstream(t, oneTable)
	const objects = `SELECT row((SELECT count(*) FROM pg_depend), (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_proc),
		(SELECT count(*) FROM pg_namespace), (SELECT count(*) FROM pg_event_trigger))`
	before := u.text(objects)
	u.installCapture()
	if !must(replication.CaptureInstalled(t.Context(), u.conn.PgConn()))(t) {
		t.Error("not installed")
	}
	if got := u.text("SELECT array_agg(tablename) FROM pg_publication_tables"); got != "{t}" {
		t.Errorf("the publication now has %s", got)
	}
	for range 2 {
		if err := replication.RemoveCapture(t.Context(), u.conn.PgConn()); err != nil {
			t.Fatal(err)
		}
	}
	if after := u.text(objects); after != before || must(replication.CaptureInstalled(t.Context(), u.conn.PgConn()))(t) {
		t.Errorf("catalog counts were %s, and are %s", before, after)
	}
}
