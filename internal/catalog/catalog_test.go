package catalog

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/router"
)

var discard = slog.New(slog.DiscardHandler)

// database returns a new database, and a way into it for a role with no rights.
func database(t *testing.T) (string, Connect) {
	t.Helper()
	server := pgtest.Shared(t)
	db := server.NewDatabase(t)
	server.MustExec(t, db, "CREATE ROLE "+db+" LOGIN PASSWORD 'x'")
	return db, func(ctx context.Context) (*pgconn.PgConn, error) {
		return pgconn.Connect(ctx, server.URLAs(db, "x", db))
	}
}

func open(t *testing.T, connect Connect, refresh time.Duration) *Catalog {
	t.Helper()
	timing := defaultTiming
	timing.refresh = refresh
	c := start(connect, discard, timing)
	t.Cleanup(c.Close)
	return c
}

func await(t *testing.T, c *Catalog, ok func(*Snapshot) bool) *Snapshot {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if s := c.Snapshot(); ok(s) {
			return s
		}
	}
	t.Fatal("timed out waiting for a snapshot")
	return nil
}

func loaded(s *Snapshot) bool { return s != nil }

func safe(s *Snapshot, sql string) bool {
	a := router.Analyze([]byte(sql), router.Dialect{})
	if !a.PlainRead() {
		panic("not a plain read: " + sql)
	}
	return s.Safe(a.Names)
}

const schema = `
	CREATE TABLE plain (id serial, system text, touch date);
	CREATE UNLOGGED TABLE scratch (id int);
	CREATE UNLOGGED TABLE "café" (id int);
	CREATE FUNCTION bump(int) RETURNS int LANGUAGE sql AS 'INSERT INTO plain DEFAULT VALUES RETURNING id';
	CREATE FUNCTION twice(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 2 * $1';
	CREATE FUNCTION mixed(int) RETURNS int LANGUAGE sql STABLE AS 'SELECT 1';
	CREATE FUNCTION mixed(int, int) RETURNS int LANGUAGE sql AS 'SELECT 1';
	CREATE FUNCTION cube(int, int) RETURNS int LANGUAGE sql AS 'SELECT 1';
	CREATE FUNCTION defaulted(n int8 = nextval('plain_id_seq')) RETURNS int8 LANGUAGE sql STABLE AS 'SELECT n';
	CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
	CREATE AGGREGATE tally(int) (sfunc = mixed, stype = int);
	CREATE OPERATOR === (leftarg = int, rightarg = int, function = mixed);
	CREATE TYPE ticket AS (n int);
	CREATE FUNCTION issue(int) RETURNS ticket LANGUAGE sql AS 'SELECT bump($1)';
	CREATE CAST (int AS ticket) WITH FUNCTION issue;

	CREATE VIEW calm AS SELECT twice(id), mixed(id), now(), count(*) OVER (), current_setting('app.a', true) FROM plain;
	CREATE VIEW writes AS SELECT bump(1);
	CREATE VIEW nested AS SELECT 1 WHERE EXISTS (TABLE writes);
	CREATE VIEW locks AS SELECT pg_try_advisory_lock(1);
	CREATE VIEW locking AS SELECT * FROM (SELECT * FROM plain FOR SHARE) s;
	CREATE VIEW compares AS SELECT 1 === 2;
	CREATE VIEW sums AS SELECT tally(1);
	CREATE VIEW on_scratch AS TABLE scratch;
	CREATE VIEW process AS SELECT pg_backend_pid();
	CREATE VIEW guard AS SELECT current_setting('transaction_read_only');
	CREATE VIEW computed AS SELECT current_setting(system) FROM plain;
	CREATE MATERIALIZED VIEW stored AS SELECT random();
	CREATE VIEW loop_a AS SELECT 1 AS n;
	CREATE VIEW loop_b AS SELECT bump(n) AS n FROM loop_a;
	CREATE OR REPLACE VIEW loop_a AS TABLE loop_b;

	CREATE TABLE tenants (name text);
	CREATE POLICY reads ON tenants USING (name = current_setting('app.tenant'));
	CREATE POLICY deletes ON tenants FOR DELETE USING (bump(1) > 0);
	ALTER TABLE tenants ENABLE ROW LEVEL SECURITY;
	CREATE TABLE audited ();
	CREATE POLICY reads ON audited USING (EXISTS (TABLE nested));
	ALTER TABLE audited ENABLE ROW LEVEL SECURITY;

	CREATE FOREIGN DATA WRAPPER nowhere;
	CREATE SERVER nowhere FOREIGN DATA WRAPPER nowhere;
	CREATE TABLE sharded (id int) PARTITION BY LIST (id);
	CREATE FOREIGN TABLE remote PARTITION OF sharded DEFAULT SERVER nowhere;
	CREATE TABLE parted (id int) PARTITION BY LIST (id);
	CREATE TABLE part PARTITION OF parted DEFAULT;`

func TestVerdicts(t *testing.T) {
	t.Parallel()
	db, connect := database(t)
	server := pgtest.Shared(t)
	// The role's search_path puts stand-ins that fail ahead of the real things.
	server.MustExec(t, db, schema, `
		CREATE TABLE public.pg_policy ();
		CREATE FUNCTION fails("char", "char") RETURNS bool LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RAISE division_by_zero; END';
		CREATE OPERATOR public.= (leftarg = "char", rightarg = "char", function = fails);
		ALTER ROLE `+db+` SET search_path = public, pg_catalog`)
	if _, err := pgtest.Connect(t, server.URL(db)).Exec(t.Context(), "CREATE TEMP TABLE fleeting ()"); err != nil {
		t.Fatal(err)
	}
	s, err := open(t, connect, time.Hour).load(t.Context())
	if err != nil {
		t.Fatal(err)
	}

	for want, texts := range map[bool][]string{
		true: {
			"SELECT id, system, touch FROM plain WHERE id IN (1, 2) AND system LIKE 'a' ORDER BY (id) FETCH FIRST (1) ROW ONLY",
			"SELECT twice(1), count(*), lower('A'), now(), to_char(now(), 'Y'), age(now()), coalesce(1, 2), current_schema()",
			"SELECT string_agg('a', ''), array_agg(1), json_agg(1), jsonb_build_object(), rank() OVER (), version()",
			"SELECT extract(year FROM now()), substring('a' FROM 1), trim('a'), left('a', 1), 1::numeric(2), current_database()",
			"SELECT * FROM generate_series(1, 2) g(n), unnest(ARRAY[1]) WHERE n = ANY (ARRAY[1])",
			"SELECT clock_timestamp(), gen_random_uuid(), pg_is_in_recovery(), inet_server_port(), current_setting('a.b')",
			"TABLE calm", "TABLE stored", "TABLE tenants", "TABLE parted", "TABLE naïve", "TABLE pg_class",
			"TABLE information_schema.columns", "TABLE information_schema.tables",
		},
		false: {
			"SELECT bump(1)", "SELECT public.bump(1)", "SELECT (1).bump", "SELECT cube(1, 2)", "SELECT no_such_function()",
			"SELECT mixed(1)", "SELECT defaulted()", "SELECT tally(1)", "SELECT 1 === 2", "SELECT 1::ticket",
			"SELECT nextval('s')", "SELECT random()", "SELECT pg_sleep(0)", "SELECT pg_notify('a', 'b')",
			"SELECT txid_current()", "SELECT pg_current_xact_id()", "SELECT pg_advisory_xact_lock(1)",
			"SELECT table_to_xml('writes', true, true, '')", "SELECT * FROM plain TABLESAMPLE system (1)",
			"TABLE scratch", "TABLE café", "TABLE fleeting", "TABLE plain_id_seq", "TABLE remote", "TABLE sharded",
			"WITH a AS (SELECT 1) (TABLE a) ORDER BY random()",
			"TABLE writes", "TABLE nested", "TABLE locks", "TABLE locking", "TABLE compares", "TABLE sums", "TABLE on_scratch",
			"TABLE process", "TABLE guard", "TABLE computed", "TABLE loop_a", "TABLE audited",
			"TABLE pg_replication_slots", "TABLE pg_sequences",
		},
	} {
		for _, sql := range texts {
			if safe(s, sql) != want {
				t.Errorf("%s: safe = %t", sql, !want)
			}
		}
	}
	for _, view := range []string{"pg_stat_activity", "pg_stat_user_tables", "pg_statio_all_tables", "pg_locks", "pg_settings"} {
		if s.Safe([]router.Name{{Text: view}}) {
			t.Errorf("%s is safe", view)
		}
	}
}

func TestNamesInOtherEncodings(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	long := strings.Repeat("é", 40) // 40 bytes in LATIN1, and more than a name can have in UTF-8
	for _, tt := range []struct{ database, table, client, spelling string }{
		{"UTF8", "café", "LATIN1", "caf\xe9"},
		{"UTF8", "学", "GBK", "\xd1\xa7"}, // also valid as UTF-8
		{"LATIN1", long, "UTF8", long},
	} {
		db := "encodings_" + strings.ToLower(tt.client)
		server.MustExec(t, "postgres", "CREATE DATABASE "+db+" TEMPLATE template0 LOCALE 'C' ENCODING "+tt.database)
		defer server.MustExec(t, "postgres", "DROP DATABASE "+db)
		server.MustExec(t, db, "SET client_encoding = UTF8", "CREATE UNLOGGED TABLE "+tt.table+" ()",
			"SET client_encoding = "+tt.client, "TABLE "+tt.spelling)
		connect := func(ctx context.Context) (*pgconn.PgConn, error) { return pgconn.Connect(ctx, server.URL(db)) }
		s, err := open(t, connect, time.Hour).load(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for name, want := range map[string]bool{tt.spelling: false, "plain": true} {
			a := router.Analyze([]byte("TABLE "+name), router.Dialect{Encoding: router.EncodingByName(tt.client)})
			if s.Safe(a.Names) != want {
				t.Errorf("%q from a %s client: safe = %t", name, tt.client, !want)
			}
		}
	}
}

func TestNoticesDDLMadeElsewhere(t *testing.T) {
	t.Parallel()
	db, connect := database(t)
	server := pgtest.Shared(t)
	server.MustExec(t, db, "CREATE TABLE t (); CREATE TABLE plain (); CREATE VIEW v AS SELECT 1 AS n; CREATE FUNCTION f() RETURNS int STABLE LANGUAGE sql AS 'SELECT 1'")
	c := open(t, connect, time.Millisecond)
	for _, step := range []struct {
		ddl, sql string
		want     bool
	}{
		{"CREATE OR REPLACE VIEW v AS SELECT f() AS n", "SELECT f() FROM v, t", true},
		{"ALTER FUNCTION f VOLATILE", "TABLE v", false},
		{"ALTER VIEW v RENAME TO w", "TABLE w", false},
		{"CREATE OR REPLACE VIEW w AS SELECT 1 AS n", "TABLE w", true},
		{"ALTER TABLE t SET UNLOGGED", "TABLE t", false},
		{"CREATE TYPE a AS (); CREATE FUNCTION g(int) RETURNS a RETURN NULL::a; CREATE CAST (int AS a) WITH FUNCTION g", "SELECT 1::a", false},
		{"ALTER TYPE a RENAME TO b", "SELECT 1::b", false},
		{"CREATE POLICY p ON plain USING (random() > 0.5); ALTER TABLE plain ENABLE ROW LEVEL SECURITY", "TABLE plain", false},
		{"DROP POLICY p ON plain", "TABLE plain", true}, // its shelf is now empty
	} {
		server.MustExec(t, db, step.ddl)
		await(t, c, func(s *Snapshot) bool { return s != nil && safe(s, step.sql) == step.want })
	}
}

func TestInvalidate(t *testing.T) {
	t.Parallel()
	db, connect := database(t)
	server := pgtest.Shared(t)
	entered, proceed := make(chan struct{}), make(chan struct{})
	c := open(t, func(ctx context.Context) (*pgconn.PgConn, error) {
		select {
		case entered <- struct{}{}:
			<-proceed
		case <-ctx.Done():
		}
		return connect(ctx)
	}, time.Hour)
	finishLoad := func() *Snapshot {
		proceed <- struct{}{}
		return await(t, c, loaded)
	}

	c.Snapshot()
	<-entered
	c.Invalidate()
	proceed <- struct{}{}
	<-entered
	if c.Snapshot() != nil {
		t.Error("a load that began before Invalidate was published")
	}
	first := finishLoad()

	server.MustExec(t, db, "CREATE VIEW harmless AS SELECT 1")
	c.Invalidate()
	if c.Snapshot() != nil {
		t.Error("a snapshot survived Invalidate")
	}
	<-entered
	if finishLoad() != first {
		t.Error("the pointer changed, though no verdict did")
	}

	server.MustExec(t, db, "CREATE UNLOGGED TABLE scratch ()")
	c.Invalidate()
	<-entered
	if safe(finishLoad(), "TABLE scratch") {
		t.Error("the load after Invalidate missed the DDL")
	}
}

func TestDatabaseCanBeDropped(t *testing.T) {
	t.Parallel()
	db, connect := database(t)
	c := open(t, connect, 200*time.Millisecond)
	await(t, c, loaded)
	pgtest.Shared(t).MustExec(t, "postgres", "DROP DATABASE "+db)
	await(t, c, func(s *Snapshot) bool { return s == nil })
}

// The schedule does not depend on what a load finds, so a stand-in that only
// counts attempts lets it run on a simulated clock.
func TestSchedule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var loads atomic.Int32
		c := New(func(context.Context) (*pgconn.PgConn, error) {
			loads.Add(1)
			return nil, errors.New("no server")
		}, discard)
		defer c.Close()
		expect := func(what string, wait time.Duration, least, most int32) {
			t.Helper()
			time.Sleep(wait)
			if n := loads.Swap(0); n < least || n > most {
				t.Errorf("%s: %d loads, want %d to %d", what, n, least, most)
			}
		}

		c.Invalidate()
		expect("never used", time.Hour, 0, 0)
		c.Snapshot()
		expect("first use", time.Millisecond, 1, 1)
		expect("in use", 10*time.Second, 3, 3)
		for range 1000 {
			c.Invalidate()
			time.Sleep(10 * time.Millisecond)
		}
		expect("ten seconds of DDL", 0, 5, 20)
		expect("falling idle", time.Hour, 1, 25)
		expect("idle", time.Hour, 0, 0)
		c.Snapshot()
		expect("used again", time.Millisecond, 1, 1)
		c.Invalidate()
		expect("one DDL statement", 25*time.Millisecond, 1, 1)
	})
}

func TestOnlyReadsThatReachNoUserFunctionAreInert(t *testing.T) {
	t.Parallel()
	db, connect := database(t)
	pgtest.Shared(t).MustExec(t, db, schema, `CREATE TABLE guarded (n int);
		CREATE POLICY reads ON guarded USING (twice(n) > 0); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY`)
	s := await(t, open(t, connect, time.Hour), loaded)
	for sql, want := range map[string]bool{
		"SELECT lower(system), now() FROM plain WHERE id = 1": true,
		"TABLE tenants":   true,
		"SELECT twice(1)": false,
		"TABLE calm":      false,
		"TABLE guarded":   false,
	} {
		if got := s.Inert(router.Analyze([]byte(sql), router.Dialect{}).Names); got != want || !safe(s, sql) {
			t.Errorf("%s: inert is %t, and safe %t", sql, got, safe(s, sql))
		}
	}
}

var objects = flag.Int("objects", 10000, "how many tables, views and functions BenchmarkLoad creates")

func BenchmarkLoad(b *testing.B) {
	server := pgtest.Shared(b)
	db := server.NewDatabase(b)
	server.MustExec(b, db, fmt.Sprintf("DO $$ BEGIN FOR i IN 1..%d LOOP", *objects/5)+`
		EXECUTE format('CREATE TABLE a%s (n int, m int); CREATE TABLE b%1$s ();
			CREATE FUNCTION f%1$s(int) RETURNS int LANGUAGE sql AS ''SELECT 1'';
			CREATE VIEW w%1$s AS SELECT n, m FROM a%1$s WHERE n > 0;
			CREATE VIEW v%1$s AS SELECT f%1$s(n) FROM w%1$s WHERE n > 0', i);
		COMMIT;
	END LOOP; END $$`, "VACUUM ANALYZE")
	c := New(func(ctx context.Context) (*pgconn.PgConn, error) { return pgconn.Connect(ctx, server.URL(db)) }, discard)
	defer c.Close()
	for _, tt := range []struct {
		name   string
		before func()
	}{
		{"first", func() { c.loader = loader{} }},
		{"unchanged", func() {}},
		{"one-view", func() { server.MustExec(b, db, "CREATE OR REPLACE VIEW changed AS SELECT 1") }},
	} {
		b.Run(tt.name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				tt.before()
				b.StartTimer()
				if _, err := c.load(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
