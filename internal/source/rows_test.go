package source_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// Each case has its own table, named for it, and all share one source. Every
// case runs twice: merged, and one change at a time under a trigger.
var rowCases = []struct {
	name, columns, setup string
	changes              []string
}{
	{"toast", "id int PRIMARY KEY, n int, a text, b text", "INSERT INTO @ SELECT i, 0, " + large + ", " + large + " FROM generate_series(1, 4) i", []string{
		"UPDATE @ SET n = 1 WHERE id = 1; UPDATE @ SET a = 'short' WHERE id = 2; UPDATE @ SET b = NULL WHERE id = 2",
		"INSERT INTO @ VALUES (5, 0, " + large + ", ''); UPDATE @ SET n = 2 WHERE id >= 4",
	}},
	{"toast_full", "id int PRIMARY KEY, n int, a text", "ALTER TABLE @ REPLICA IDENTITY FULL; INSERT INTO @ VALUES (1, 0, " + large + ")", []string{
		"UPDATE @ SET n = 1", "UPDATE @ SET id = 2",
	}},
	{"toast_key", "id text PRIMARY KEY, n int", "ALTER TABLE @ ALTER id SET STORAGE EXTERNAL; INSERT INTO @ VALUES (left(" + large + ", 2500), 0)", []string{
		"UPDATE @ SET n = 1",
	}},
	{"key_change", "id int PRIMARY KEY, a text", "INSERT INTO @ SELECT i, CASE WHEN i % 2 = 0 THEN " + large + " END FROM generate_series(1, 40) i", []string{
		"UPDATE @ SET id = id + 1000",
		"UPDATE @ SET id = 0 WHERE id = 1001; UPDATE @ SET id = 1001 WHERE id = 1002; UPDATE @ SET id = 1002 WHERE id = 0",
	}},
	{"equal_keys", "id numeric PRIMARY KEY, a text", "INSERT INTO @ VALUES (1.0, 'a'), (2.0, 'b')", []string{
		"UPDATE @ SET id = 1.00 WHERE id = 1; DELETE FROM @ WHERE id = 2; INSERT INTO @ VALUES (2.000, 'c')",
	}},
	{"twins", "a int, b json, c numeric", `ALTER TABLE @ REPLICA IDENTITY FULL;
		INSERT INTO @ SELECT NULL, '{"x": 1}', 1.0 FROM generate_series(1, 5); INSERT INTO @ VALUES (NULL, '{"x": 1}', 1.00)`, []string{
		"UPDATE @ SET a = 1 WHERE ctid = '(0,1)'",
		"DELETE FROM @ WHERE ctid IN ('(0,2)', '(0,3)', '(0,6)')",
		"INSERT INTO @ VALUES (7), (7), (7); DELETE FROM @ WHERE ctid = (SELECT min(ctid) FROM @ WHERE a = 7)",
	}},
	{"using_index", "id int PRIMARY KEY, code text NOT NULL, region int NOT NULL, n int", `CREATE UNIQUE INDEX @_code ON @ (region, code) INCLUDE (n);
		ALTER TABLE @ REPLICA IDENTITY USING INDEX @_code; INSERT INTO @ VALUES (1, 'a', 1, 0), (2, 'b', 1, 0), (3, 'a', 2, 0)`, []string{
		"UPDATE @ SET id = 9 WHERE id = 1", "UPDATE @ SET code = 'z' WHERE id = 2", "DELETE FROM @ WHERE id = 3",
	}},
	{"deferred_key", "id int PRIMARY KEY DEFERRABLE, n int", "ALTER TABLE @ REPLICA IDENTITY FULL; INSERT INTO @ VALUES (1, 1), (2, 2)", []string{
		"UPDATE @ SET id = id + 1",
	}},
	{"only_key", "a int, b int[], PRIMARY KEY (a, b)", "INSERT INTO @ VALUES (1, '{1,2}'), (1, '{{3},{4}}')", []string{
		"UPDATE @ SET a = a", "DELETE FROM @ WHERE b = '{1,2}'",
	}},
	{"two_part_key", "a text, n int, b int, big text, PRIMARY KEY (b, a)", "INSERT INTO @ SELECT i % 3, 0, i / 3, " + large + " FROM generate_series(1, 9) i", []string{
		"UPDATE @ SET n = b WHERE a <> '0'; DELETE FROM @ WHERE a = '1' AND b > 0",
	}},
	{"generated", "id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, twice int GENERATED ALWAYS AS (n * 2) STORED, n int", "INSERT INTO @ (n) VALUES (1)", []string{
		"INSERT INTO @ (n) SELECT generate_series(1, 30)", "UPDATE @ SET n = n + 1",
	}},
	{"odd_values", `id int PRIMARY KEY, "we""ird; name" text, t timestamptz, d date, f float8, i interval, b bytea, c char(3), bits bit(4), q "char", m money, x xml`,
		`INSERT INTO @ VALUES (0, E'a\tb\nc\\N\r\\.', '-infinity', '2001-02-03', 'NaN', '-1 day +2 hours', '\x00ff5c', 'a', '0101', 'x', 1.5, 'a<b/>')`, []string{
			"INSERT INTO @ SELECT (jsonb_populate_record(r, jsonb_build_object('id', n))).* FROM @ r, generate_series(1, 20) n",
			`UPDATE @ SET f = 0.1 + 0.2::float8, t = 'infinity', "we""ird; name" = '' WHERE id < 5`,
			`INSERT INTO @ (id, "we""ird; name") VALUES (100, ''), (101, 'NULL'), (102, '{"é,'), (103, NULL)`,
		}},
	{"savepoints", "id int PRIMARY KEY, pad text", "", []string{
		`BEGIN; INSERT INTO @ SELECT generate_series(1, 500), repeat('x', 200); SAVEPOINT a;
		INSERT INTO @ SELECT generate_series(501, 2000), repeat('x', 200); ROLLBACK TO a; INSERT INTO @ SELECT generate_series(501, 505); COMMIT`,
	}},
	{"truncated", "id int PRIMARY KEY", "INSERT INTO @ VALUES (1), (2)", []string{
		"INSERT INTO @ VALUES (3); TRUNCATE @; INSERT INTO @ VALUES (2), (4)",
	}},
}

const observe = `CREATE OR REPLACE FUNCTION public.nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
	CREATE TRIGGER observer AFTER INSERT OR UPDATE OR DELETE ON @ FOR EACH ROW EXECUTE FUNCTION public.nothing()`

func on(table, sql string) string { return strings.ReplaceAll(sql, "@", table) }

func TestRows(t *testing.T) {
	t.Parallel()
	r := newDatabases(t, options{})
	// No connection of the source may be swayed by these.
	r.up.run(on(r.up.database, `ALTER DATABASE @ SET DateStyle = 'SQL, DMY'; ALTER DATABASE @ SET IntervalStyle = sql_standard;
		ALTER DATABASE @ SET bytea_output = escape; ALTER DATABASE @ SET extra_float_digits = -5; ALTER DATABASE @ SET logical_decoding_work_mem = '64kB'`))
	r.target.run(on(r.target.database, `ALTER DATABASE @ SET DateStyle = 'SQL, MDY'; ALTER DATABASE @ SET xmloption = document;
		ALTER DATABASE @ SET default_transaction_isolation = serializable`))
	r.start()
	r.installCapture()
	modes := []string{"merged", "ordered"}
	var setup []string
	for _, c := range rowCases {
		for _, mode := range modes {
			setup = append(setup, on(c.name+"_"+mode, "CREATE TABLE @ ("+c.columns+"); "+c.setup))
		}
	}
	r.follow(strings.Join(setup, ";"), "")
	for _, c := range rowCases {
		r.target.run(on(c.name+"_ordered", observe))
	}
	for _, c := range rowCases {
		for _, mode := range modes {
			name := c.name + "_" + mode
			r.converge(name)
			for _, change := range c.changes {
				r.up.run(on(name, change))
				r.converge(name)
			}
		}
	}
	r.expectStreamed()
	r.drop()
}

// TestRandomChanges checks merging against the server's own result.
func TestRandomChanges(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow(`CREATE TABLE keyed (id int PRIMARY KEY, n int, a text); CREATE TABLE keyless (id int, n int, a text);
		ALTER TABLE keyless REPLICA IDENTITY FULL`, "")
	random := rand.New(rand.NewPCG(1, 2))
	templates := []string{
		"INSERT INTO @ VALUES (%[1]d, %[2]d) ON CONFLICT DO NOTHING",
		"INSERT INTO @ VALUES (%[1]d, %[2]d, " + large + ") ON CONFLICT DO NOTHING",
		"UPDATE @ SET n = %[2]d WHERE id = %[1]d",
		"UPDATE @ SET a = '%[2]d' WHERE id = %[1]d",
		"UPDATE @ SET id = %[2]d WHERE id = %[1]d AND NOT EXISTS (SELECT FROM @ WHERE id = %[2]d)",
		"DELETE FROM @ WHERE ctid = (SELECT min(ctid) FROM @ WHERE id IN (%[1]d, %[2]d))",
	}
	for range 20 {
		var script []string
		for range 1 + random.IntN(60) {
			sql := fmt.Sprintf(templates[random.IntN(len(templates))], random.IntN(8), random.IntN(8))
			script = append(script, on("keyed", sql), on("keyless", sql))
		}
		r.up.run(strings.Join(script, ";"))
		r.converge("keyed", "keyless")
	}
	r.expectStreamed()
	r.drop()
}

func TestTruncateCascade(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.installCapture()
	r.follow(`CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int PRIMARY KEY REFERENCES parent); CREATE TABLE other (id int PRIMARY KEY);
		INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1); INSERT INTO other VALUES (1)`, "")
	r.target.run("ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES parent")
	r.up.run("INSERT INTO parent VALUES (2); INSERT INTO child VALUES (2); DELETE FROM child WHERE id = 1; DELETE FROM parent WHERE id = 1")
	r.converge("parent", "child")
	r.up.run("TRUNCATE parent CASCADE")
	r.converge("parent", "child", "other")
	r.expectStreamed()
	r.drop()
}

func TestSecondaryUniqueIndexAddedWhileStreaming(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow("CREATE TABLE t (id int PRIMARY KEY, seat int UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2)", "")
	r.target.run("CREATE UNIQUE INDEX ON t (seat)")
	r.up.run("UPDATE t SET seat = 0 WHERE id = 1; UPDATE t SET seat = 1 WHERE id = 2; UPDATE t SET seat = 2 WHERE id = 1")
	r.converge("t")
	r.expectStreamed()
	r.drop()
}

// Each seat is taken as soon as it is free, so most other orders break the index.
func TestRandomChangesUnderASecondUniqueIndex(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow(`CREATE TABLE one (id int PRIMARY KEY, seat int UNIQUE); CREATE TABLE two (id int, seat int UNIQUE, part int DEFAULT 0, PRIMARY KEY (part, id));
		CREATE TABLE keyless (id int UNIQUE, seat int UNIQUE); ALTER TABLE keyless REPLICA IDENTITY FULL`, "")
	tables := []string{"one", "two", "keyless"}
	for _, name := range tables {
		r.target.run(on(name, "CREATE UNIQUE INDEX ON @ (seat); ANALYZE @"))
	}
	const free = "(SELECT min(n) FROM generate_series(0, 12) n WHERE n NOT IN (SELECT seat FROM @))"
	const move = "UPDATE @ SET seat = " + free + " WHERE id = #"
	templates := []string{"INSERT INTO @ VALUES (#, " + free + ") ON CONFLICT DO NOTHING", move, move, "DELETE FROM @ WHERE id = #"}
	random := rand.New(rand.NewPCG(3, 4))
	for range 10 {
		var script []string
		for range 60 {
			sql := strings.ReplaceAll(templates[random.IntN(len(templates))], "#", fmt.Sprint(random.IntN(12)))
			for _, name := range tables {
				script = append(script, on(name, sql))
			}
		}
		r.up.run(strings.Join(script, ";"))
		r.converge(tables...)
	}
	r.expectStreamed()
	r.drop()
}

func TestTriggerSeesEveryChangeOnceInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow("CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE other (id int PRIMARY KEY)", "")
	r.target.run(`CREATE TABLE audit (seq serial, entry text); GRANT ALL ON audit, audit_seq_seq TO PUBLIC;
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
			INSERT INTO public.audit (entry) SELECT concat(TG_OP, NEW.n, '/', count(*)) FROM public.other; RETURN NULL; END$$;
		CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION note()`)
	r.up.run("INSERT INTO t VALUES (1, 1); INSERT INTO other VALUES (1); UPDATE t SET n = 2; UPDATE t SET n = 3; INSERT INTO other VALUES (2); DELETE FROM t")
	r.target.await("SELECT string_agg(entry, ' ' ORDER BY seq) FROM audit", "INSERT1/0 UPDATE2/1 UPDATE3/1 DELETE/2")
	r.drop()
}

func TestInterleavedTransactionsApplyInCommitOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{upstream: privateServer(t, nil)})
	r.follow("CREATE TABLE t (id int PRIMARY KEY, n int)", "")
	first := r.up.another()
	first.run("BEGIN; INSERT INTO t VALUES (1, 0)")
	r.up.run("COPY t FROM PROGRAM 'seq 2 40 | sed s/$/,0/' (FORMAT csv)")
	r.converge("t")
	r.stop()
	first.run("UPDATE t SET n = n + 1; COMMIT")
	r.start()
	r.converge("t")
	r.expectStreamed()
}

func TestExtensionTypeAsKey(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.target.run("CREATE EXTENSION ltree")
	r.follow("CREATE EXTENSION ltree; CREATE TABLE t (path ltree PRIMARY KEY, n int); INSERT INTO t VALUES ('a.b', 1), ('a.c', 1)", "")
	r.up.run("UPDATE t SET n = 2 WHERE path = 'a.b'; DELETE FROM t WHERE path = 'a.c'")
	r.converge("t")
	r.expectStreamed()
	r.drop()
}

func TestRawBytes(t *testing.T) {
	t.Parallel()
	const raw = "ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0"
	const setup = `CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t VALUES (1, E'\xff')`
	const bytes = "SELECT string_agg(encode(convert_to(a, 'SQL_ASCII'), 'hex'), ' ' ORDER BY id) FROM t"
	r := newRig(t, options{create: raw})
	r.follow(setup, "")
	r.up.run(`INSERT INTO t VALUES (2, E'\xfe')`)
	r.target.await(bytes, "ff fe")
	r.drop()

	r.target = newSite(t, r.target.server, r.target.server.NewDatabase(t))
	r.start()
	r.client.run(createSource + "FOR ALL TABLES")
	r.client.awaitMention("SHOW SUBSOURCES ON s", `stopped||invalid byte sequence for encoding "UTF8": 0xff`)
	r.drop()
}

func TestColumnListAndRowFilter(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.installCapture()
	r.follow(`CREATE TABLE t (a int PRIMARY KEY, b text, hidden int); INSERT INTO t SELECT generate_series(1, 9), `+large+`, 1;
		CREATE PUBLICATION p FOR TABLE t (a, b) WHERE (a > 5)`, "")
	converge := func() { r.target.await(digest("t"), r.up.run(digest("(SELECT a, b FROM t WHERE a > 5)"))) }
	converge()
	r.up.run("ALTER TABLE t ADD also_hidden int DEFAULT 1", "UPDATE t SET a = 0 WHERE a = 9; INSERT INTO t VALUES (20, 'x'), (-1, 'y')")
	converge()
	r.expectStreamed()
	r.up.run("UPDATE t SET a = 30 WHERE a = 1") // arrives as an insert with no b
	converge()
	r.up.run("ALTER PUBLICATION p SET TABLE t (a, b) WHERE (a > 2)")
	r.target.await("SELECT min(a) FROM t", "3")
	r.drop()
}

const partitioned = `CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id); CREATE TABLE low (n int, id int NOT NULL);
	ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
	INSERT INTO t VALUES (1, 1), (11, 1);`

func TestPartitionsViaRoot(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.installCapture()
	r.follow(partitioned+"CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root)", "")
	r.up.run("INSERT INTO t VALUES (2, 2), (12, 2); UPDATE t SET id = 13 WHERE id = 1")
	r.converge("t")
	r.expectStreamed()
	for _, silent := range []string{
		"CREATE TABLE top (LIKE t); INSERT INTO top VALUES (25, 0); ALTER TABLE t ATTACH PARTITION top FOR VALUES FROM (20) TO (30)",
		"TRUNCATE low",
		"ALTER TABLE t DETACH PARTITION high",
		"ALTER TABLE t ADD extra int DEFAULT 7",
	} {
		r.up.run(silent)
		r.converge("t")
	}
	r.drop()
}

func TestPartitionsAsLeaves(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.up.run(partitioned + `CREATE TABLE base (id int PRIMARY KEY); CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (base);
		INSERT INTO base VALUES (1); INSERT INTO heir VALUES (2); CREATE PUBLICATION p FOR TABLE t, base`)
	r.client.refuses(createSource+"FOR TABLES (t)", "42P01", "publish_via_partition_root")
	r.client.run(createSource + "FOR ALL TABLES")
	r.up.run("INSERT INTO t VALUES (2, 2), (12, 2)")
	r.converge("low", "high", "ONLY base", "heir")
	r.drop()
}
