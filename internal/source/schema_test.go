package source_test

import (
	"fmt"
	"strings"
	"testing"
)

const columnTypes = "SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped"

// These can be followed in the stream, with the capture trigger.
var alterations = []string{
	"ALTER TABLE t ADD plain int; UPDATE t SET plain = id WHERE id = 1",
	"ALTER TABLE t ADD stamp timestamptz NOT NULL DEFAULT now(), ADD tags text[] DEFAULT '{a,\"b c\"}', ADD blank text DEFAULT ''",
	"INSERT INTO t VALUES (3, 'before'); ALTER TABLE t RENAME a TO b; INSERT INTO t (id, b) VALUES (4, 'after'); ALTER TABLE t DROP plain; UPDATE t SET n = id",
	"ALTER TABLE t ALTER b TYPE varchar(40); UPDATE t SET b = repeat('x', 40) WHERE id = 2",
	"ALTER TABLE t RENAME b TO spare; ALTER TABLE t RENAME blank TO b; ALTER TABLE t RENAME spare TO blank; UPDATE t SET b = 'swapped' WHERE id = 1",
	"ALTER TABLE t DROP tags, ADD tags text[]; ALTER TABLE t RENAME id TO key; DELETE FROM t WHERE key = 3",
}

// These change rows, or how they are found, without sending any.
var rewrites = []string{
	"ALTER TABLE t ADD noise float8 DEFAULT random()",
	"ALTER TABLE t ALTER n TYPE int USING n * 2",
	"ALTER TABLE t ALTER n TYPE bool USING n > 4; INSERT INTO t (key) VALUES (9)",
	"ALTER TABLE t SET UNLOGGED; DELETE FROM t WHERE key = 9; ALTER TABLE t SET LOGGED",
	"UPDATE t SET noise = key; ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (noise); UPDATE t SET key = 0",
	"ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL; INSERT INTO t SELECT * FROM t",
	"ALTER TABLE t ADD next int GENERATED ALWAYS AS (key + 1) STORED",
}

func TestSchemaChanges(t *testing.T) {
	for name, captured := range map[string]bool{"captured": true, "uncaptured": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, options{})
			if captured {
				r.installCapture()
			}
			r.follow("CREATE TABLE t (id int PRIMARY KEY, a varchar(10), n int); INSERT INTO t VALUES (1, 'one', 1), (2, 'two', 2)", "")
			r.target.run("CREATE INDEX mine ON t (a); CREATE VIEW v AS SELECT id FROM t")
			follow := func(changes []string) {
				for _, change := range changes {
					r.up.run(change)
					r.converge("t")
					r.target.await(columnTypes, r.up.run(columnTypes))
				}
			}
			follow(alterations)
			if captured {
				r.expectStreamed()
			}
			follow(rewrites)
			r.target.expect("SELECT count(*), pg_get_indexdef('mine'::regclass, 1, true) FROM v", "6|blank")
			r.drop()
		})
	}
}

func TestChangesWhileNoProxyRuns(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)", "")
	r.stop()
	r.up.run("ALTER TABLE t ALTER n TYPE int USING 7")
	r.installCapture() // too late to have seen that
	r.start()
	r.converge("t")
	r.drop()
}

func TestForgedSchemaChangeIsIgnored(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.installCapture()
	r.follow("CREATE TABLE t (id int PRIMARY KEY)", "")
	r.up.run(`SELECT pg_logical_emit_message(true, 'pgshunt.schema.v1', repeat('x', 32) ||
		json_build_object('oid', 't'::regclass::bigint, 'dropped', true, 'xid', txid_current())); INSERT INTO t VALUES (1)`)
	r.converge("t")
	r.expectStreamed()
	r.drop()
}

func TestRulesStayWithRenamedColumns(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.installCapture()
	r.follow(`CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TABLE t (id int PRIMARY KEY, m mood, flag bool, private text);
		INSERT INTO t VALUES (1, 'sad', true, 'x')`, "FOR ALL TABLES CAST t.m AS string, t.flag AS text EXCLUDE COLUMNS (t.private)")
	r.up.run("ALTER TYPE mood ADD VALUE 'glad'", "ALTER TABLE t RENAME private TO public; ALTER TABLE t RENAME m TO mood; INSERT INTO t VALUES (2, 'glad', true, 'y')")
	r.target.await("SELECT * FROM t ORDER BY id", "1|sad|t\n2|glad|t")
	r.target.expect(columnTypes, "id integer, mood text, flag text")
	r.expectStreamed()
	r.up.run("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
	r.target.await("SELECT mood FROM t WHERE id = 1", "blue")
	r.drop()
}

func TestAdoption(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.installCapture()
	r.follow("CREATE TABLE t (id int PRIMARY KEY)", "")
	r.up.run("CREATE SCHEMA fresh; CREATE TABLE fresh.made AS SELECT generate_series(1, 50) AS n; CREATE TABLE empty (id int PRIMARY KEY)")
	r.converge("fresh.made", "empty")
	r.up.run("INSERT INTO fresh.made VALUES (51); INSERT INTO empty VALUES (1)")
	r.converge("fresh.made", "empty")
	r.expectStreamed()

	r.target.run("CREATE TABLE taken (mine int)")
	r.up.run("CREATE TABLE taken (id int PRIMARY KEY); CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE odd (id int PRIMARY KEY, m mood); INSERT INTO odd VALUES (1, 'ok')")
	r.client.awaitMention("SHOW SUBSOURCES ON s", `CAST "public"."odd"."m" AS text`)
	r.client.awaitMention("SHOW SUBSOURCES ON s", `already has a table "public"."taken"`)
	r.client.run("ALTER SOURCE s REFRESH TABLE odd CAST odd.m AS text", "ALTER SOURCE s ADD TABLE taken AS theirs", "ALTER SOURCE s DROP TABLE empty")
	r.up.run("INSERT INTO taken VALUES (5); INSERT INTO empty VALUES (2); CREATE TABLE last (id int PRIMARY KEY)")
	r.target.await("SELECT * FROM theirs, odd", "5|1|ok")
	r.converge("last")
	r.target.expect("SELECT to_regclass('empty') IS NULL", "t")
	r.drop()
	r.target.run("SELECT mine FROM taken")
}

func TestTableThatCannotFollowStopsAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.installCapture()
	cases := []struct{ name, target, upstream, reason, cure string }{
		{"checked", "ALTER TABLE @ ADD CONSTRAINT small CHECK (n < 5)", "UPDATE @ SET n = 9", `violates check constraint "small"`, "ALTER TABLE @ DROP CONSTRAINT small"},
		{"deferred", "ALTER TABLE @ ADD CONSTRAINT once UNIQUE (n) INITIALLY DEFERRED", "INSERT INTO @ VALUES (2, 1)", `violates unique constraint "once"`, "ALTER TABLE @ DROP CONSTRAINT once"},
		{"viewed", "CREATE VIEW v AS SELECT n FROM @", "ALTER TABLE @ DROP n", "view public.v depends on column n", "DROP VIEW v"},
		{"robbed", "ALTER TABLE @ DISABLE TRIGGER ALL; DELETE FROM @; ALTER TABLE @ ENABLE TRIGGER ALL", "UPDATE @ SET n = 2", "1 rows changed upstream but 0 here", "SELECT"},
	}
	setup := "CREATE TABLE sound (n int PRIMARY KEY)"
	for _, c := range cases {
		setup += on(c.name, "; CREATE TABLE @ (id int PRIMARY KEY, n int); INSERT INTO @ VALUES (1, 1)")
	}
	r.follow(setup, "")
	for _, c := range cases {
		r.target.run(on(c.name, c.target))
		r.up.run(on(c.name, c.upstream) + "; INSERT INTO sound SELECT count(*) FROM sound")
		r.client.awaitMention("SHOW SUBSOURCES ON s", c.reason)
		r.converge("sound")
		r.target.run(on(c.name, c.cure))
		r.client.run("ALTER SOURCE s REFRESH TABLE " + c.name)
		r.converge(c.name)
	}
	r.drop()
}

func TestDroppedAndUnpublishedTables(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow(`CREATE TABLE t (gone int, id int PRIMARY KEY, private text); INSERT INTO t VALUES (0, 1, 'x'); CREATE PUBLICATION p FOR TABLE t`,
		"FOR TABLES (t) EXCLUDE COLUMNS (t.private)")
	r.up.run("ALTER PUBLICATION p DROP TABLE t")
	r.client.awaitMention("SHOW SUBSOURCES ON s", "no longer published")
	r.up.run("INSERT INTO t VALUES (0, 2); ALTER PUBLICATION p ADD TABLE t")
	r.target.await("SELECT count(*) FROM t", "2")

	r.up.run("DROP TABLE t; CREATE TABLE t (private text, n int, id int PRIMARY KEY); INSERT INTO t VALUES ('y', 8, 9); ALTER PUBLICATION p ADD TABLE t")
	r.target.await("SELECT to_json(t) FROM t", `{"id":9,"n":8}`)

	r.up.run("ALTER PUBLICATION p SET (publish = 'insert')", "DELETE FROM t")
	r.client.awaitMention("SHOW SOURCES", "leaves out some kinds of change")
	r.up.run("ALTER PUBLICATION p SET (publish = 'insert, update, delete, truncate')")
	r.target.await("SELECT count(*) FROM t", "0")
	if show := r.client.run("SHOW SUBSOURCES ON s"); !strings.Contains(show, "|live|") {
		t.Fatal(show)
	}
	r.drop()
}

// A migration has table a copied again and b altered, in one transaction on the
// target. A reader that has a, and will want b, must neither fail nor cost the copy.
func TestReaderAcrossACopyAndAnAlteration(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.installCapture()
	r.follow("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)", "")
	reader := r.target.another()
	for i, change := range []string{"ALTER TABLE b ADD n int", "TRUNCATE b"} {
		reader.run("BEGIN; SELECT FROM a")
		r.up.run(fmt.Sprintf("ALTER TABLE a ADD n%d float8 DEFAULT random(); %s", i, change))
		r.target.await("SELECT count(*) FROM pg_locks WHERE relation = 'a'::regclass AND NOT granted", "1")
		reader.expect("SELECT id FROM b", "1")
		reader.run("COMMIT")
		r.converge("a", "b")
	}
	if strings.Contains(r.proxy.Log(), "source interrupted") {
		t.Error("the copy was lost")
	}
	r.drop()
}
