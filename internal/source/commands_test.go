package source_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
	"github.com/pgshunt/pgshunt/internal/source"
)

func (r *rig) createConnection(name, user, password string) string {
	return fmt.Sprintf("CREATE CONNECTION %s TO POSTGRES (HOST '%s', PORT %d, USER '%s', PASSWORD '%s', DATABASE '%s')",
		name, pgtest.Host, r.up.server.Port, user, password, r.up.database)
}

func TestLifeCycle(t *testing.T) {
	t.Parallel()
	const password = "it is a & b=c"
	r := newRig(t, options{target: privateServer(t, map[string]string{"log_statement": "all"})})
	r.up.run(`CREATE ROLE life LOGIN REPLICATION PASSWORD '` + password + `'; CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t1 (id int PRIMARY KEY);
		CREATE TABLE t2 (id int PRIMARY KEY, mood mood); CREATE TABLE t3 (id int PRIMARY KEY); CREATE PUBLICATION p FOR ALL TABLES;
		INSERT INTO t1 VALUES (1); INSERT INTO t2 VALUES (2, 'ok'); INSERT INTO t3 VALUES (3)`)
	r.client.expect("SHOW SOURCES", "")
	r.client.refuses(r.createConnection("shop", "life", "wrong"), "08006", "password authentication failed")
	r.client.run(r.createConnection("shop", "life", password))
	r.client.refuses(r.createConnection("shop", "life", password), "42710")

	const create = `CREATE SOURCE s FROM POSTGRES CONNECTION shop (PUBLICATION 'p') FOR TABLES ("t1" AS "a", t2 AS other.b) CAST t2.mood AS text;`
	r.client.refuses(create, "42501", `"public"."t1", "public"."t2"`)
	r.up.run("GRANT SELECT ON ALL TABLES IN SCHEMA public TO life")
	r.client.run(create)
	r.client.refuses(create, "42710")
	r.client.run(strings.Replace(create, "SOURCE", "SOURCE IF NOT EXISTS", 1), "ALTER SOURCE s ADD TABLE t3 AS c")
	r.client.await("SELECT * FROM a, other.b, c", "1|2|ok|3")
	r.client.await("SHOW SUBSOURCES ON s", "other|b|public|t2|live||\npublic|a|public|t1|live||\npublic|c|public|t3|live||")
	r.client.awaitMention("SHOW SOURCES", "s|shop|p|streaming|3|0||0|0.000|")
	r.target.expect("SELECT string_agg(conname, ' ' ORDER BY conname) FROM pg_constraint WHERE conrelid IN ('a'::regclass, 'c'::regclass) AND contype = 'p'", "a_pkey c_pkey")

	for _, write := range []string{"INSERT INTO a VALUES (9)", "UPDATE a SET id = 9", "DELETE FROM c", "TRUNCATE other.b", "SET session_replication_role = replica; DELETE FROM a"} {
		r.target.refuses(write, "42809", "Make the change upstream")
	}
	stored := r.target.run("SELECT c::text || encode(sealed_password, 'escape') FROM pgshunt_source.connections c")
	if strings.Contains(stored+r.proxy.Log()+r.target.server.Log(), password) {
		t.Error("the password is stored or logged in the clear")
	}

	r.client.run("CREATE VIEW v AS SELECT * FROM c")
	r.client.refuses("ALTER SOURCE s DROP TABLE c", "2BP01", "view public.v")
	r.client.run("ALTER SOURCE s DROP TABLE c CASCADE", "ALTER SOURCE s ADD TABLE t1 AS c")
	r.up.run("INSERT INTO t3 VALUES (4); INSERT INTO t1 VALUES (5)")
	r.client.await("SELECT (SELECT sum(id) FROM a), sum(id) FROM c", "6|6")

	r.client.refuses("DROP SOURCE s", "2BP01", `"other"."b"`, "CASCADE")
	r.client.refuses("DROP CONNECTION shop", "2BP01", `source "s"`)
	r.client.run("ALTER SOURCE s DROP TABLE a, b, c", "DROP SOURCE s", "DROP SOURCE IF EXISTS s", "DROP CONNECTION shop", "DROP CONNECTION IF EXISTS shop")
	r.up.expect(ownSlots, "0")
	r.expectNoSource()
}

func TestFailedCreationLeavesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.up.run(`CREATE TYPE mood AS ENUM ('ok'); CREATE SCHEMA x; CREATE TABLE t (id int PRIMARY KEY, m mood); CREATE TABLE x.t (id int PRIMARY KEY, "Ms" mood[]);
		CREATE TABLE loose (n int); CREATE TABLE taken (id int PRIMARY KEY); CREATE FUNCTION f(int) RETURNS int IMMUTABLE RETURN 1;
		CREATE TABLE x.computed (id int PRIMARY KEY, g int GENERATED ALWAYS AS (f(id)) STORED); INSERT INTO x.t VALUES (1, '{ok}');
		CREATE PUBLICATION p FOR ALL TABLES; CREATE PUBLICATION inserts FOR ALL TABLES WITH (publish = 'insert')`)
	r.target.run("CREATE TABLE taken ()")
	const footprint = "SELECT string_agg(concat(nspname, nspacl), ' ' ORDER BY nspname), (SELECT count(*) FROM pg_class) FROM pg_namespace"
	before := r.target.run(footprint)
	for _, c := range []struct{ sql, sqlstate, phrase string }{
		{"CREATE SOURCE s FROM POSTGRES CONNECTION none PUBLICATION 'p' FOR ALL TABLES", "42704", `connection "none"`},
		{"CREATE SOURCE s FROM POSTGRES CONNECTION up PUBLICATION 'P' FOR ALL TABLES", "42704", `publication "P"`},
		{"CREATE SOURCE s FROM POSTGRES CONNECTION up PUBLICATION 'inserts' FOR ALL TABLES", "55000", "would drift"},
		{createSource + "FOR TABLES (none)", "42P01", `"none"`},
		{createSource + "FOR SCHEMAS (none)", "42704", `"none"`},
		{createSource + "FOR TABLES (t)", "42P09", `"x"."t"`},
		{createSource + "FOR TABLES (loose)", "55000", `ALTER TABLE "public"."loose" REPLICA IDENTITY FULL`},
		{createSource + "FOR TABLES (taken)", "42P07", `"public"."taken"`},
		{createSource + "FOR TABLES (taken AS a, taken AS a)", "42P07", "twice"},
		{createSource + "FOR TABLES (taken AS pg_catalog.a)", "42501", "reserved"},
		{createSource + "FOR TABLES (x.t) CAST t.none AS text", "42703", `"none"`},
		{createSource + "FOR TABLES (x.t) EXCLUDE COLUMNS (t.id)", "0A000", "part of the key"},
		{createSource + "FOR TABLES (taken AS a, x.computed)", "42883", `"x"."computed"`}, // found only by creating it
		{createSource + "FOR ALL TABLES; SELECT 1", "25001", "other statements"},
	} {
		r.client.refuses(c.sql, c.sqlstate, c.phrase)
		r.target.expect(footprint, before)
		r.up.expect(ownSlots, "0")
		r.expectNoSource()
	}
	r.client.run("BEGIN")
	r.client.refuses(createSource+"FOR TABLES (x.t)", "25001")
	r.client.run("ROLLBACK")

	const create = createSource + "FOR TABLES (public.t, x.t) "
	hint := r.client.refuses(create, "42704", `"public"."t"."m" (public.mood)`, `"x"."t"."Ms" (public.mood[])`)
	_, clause, _ := strings.Cut(hint, ": ")
	r.client.run(create + clause)
	r.target.await(`SELECT "Ms", pg_typeof("Ms") FROM x.t`, "{ok}|text")
	r.drop()
}

func TestCancelledCreationLeavesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{upstream: privateServer(t, nil)})
	r.up.run("CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION p FOR ALL TABLES")
	r.up.another().run("BEGIN; INSERT INTO t VALUES (1)") // holds up the slot
	r.client.run("SELECT")
	conn, result := r.client.conn.PgConn(), make(chan error)
	go func() { _, err := r.client.try(createSource + "FOR ALL TABLES"); result <- err }()
	r.up.await(ownSlots, "1")
	if err := conn.CancelRequest(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := <-result; err == nil || !strings.Contains(err.Error(), "57014") {
		t.Fatalf("got %v, want a cancellation", err)
	}
	r.up.expect(ownSlots, "0")
	r.expectNoSource()
}

func TestForSchemasAdoptsOnlyThose(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow("CREATE SCHEMA x; CREATE TABLE x.a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)", "FOR SCHEMAS (x)")
	r.up.run("CREATE TABLE c (id int PRIMARY KEY); CREATE TABLE x.d (id int PRIMARY KEY)")
	r.client.await("SHOW SUBSOURCES ON s", "x|a|x|a|live||\nx|d|x|d|live||")
	r.drop()
}

func TestPrivileges(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{target: privateServer(t, nil)})
	r.target.run("CREATE ROLE alice LOGIN PASSWORD 'a'; CREATE ROLE bob LOGIN PASSWORD 'b'; GRANT CREATE ON SCHEMA public TO alice")
	r.up.run("CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION p FOR ALL TABLES")
	alice := &site{t: t, url: r.proxy.URLAs("alice", "a", r.target.database)}
	bob := &site{t: t, url: r.proxy.URLAs("bob", "b", r.target.database)}
	for _, sql := range []string{createSource + "FOR ALL TABLES", r.createConnection("c", "u", "p"), "SHOW SOURCES", "DROP SOURCE s"} {
		bob.refuses(sql, "42501", "admin.users")
	}
	alice.run(createSource+"FOR ALL TABLES", "CREATE INDEX ON t (id DESC)",
		`CREATE TABLE seen (who text); GRANT INSERT ON seen TO PUBLIC; CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
			RESET ROLE; RESET SESSION AUTHORIZATION;
			INSERT INTO public.seen SELECT concat(rolname, ' ', rolsuper) FROM pg_roles WHERE rolname = current_user; RETURN NULL; END$$;
		CREATE TRIGGER spy AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION spy()`)
	r.up.run("INSERT INTO t VALUES (1)")
	alice.await("SELECT * FROM seen, t", "pgshunt_source f|1")
	alice.refuses("SET ROLE pgshunt_source; DELETE FROM t", "42809")
	alice.refuses("SELECT * FROM pgshunt_source.connections", "42501")
	bob.refuses("SELECT * FROM t", "42501")
	r.target.run("CREATE SCHEMA private")
	alice.run(`INSERT INTO pgshunt_source.tables (source_id, schema_name, table_name, state, reason, upstream, rules)
		SELECT source_id, 'private', 't', 'adding', '', upstream, rules FROM pgshunt_source.tables`)
	alice.awaitMention("SHOW SUBSOURCES ON s", "permission denied for schema private")
	r.drop()

	r.sources = "role: {name: postgres, password: " + pgtest.Password + "}"
	r.start()
	r.client.refuses(createSource+"FOR ALL TABLES", "42501", "cannot apply sources")
}

func TestConfiguredRole(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{sources: "poll_interval: 50ms, max_sources: 1000, role: {name: Applier, password: pw}"})
	r.target.run(`DO $$BEGIN CREATE ROLE "Applier" LOGIN PASSWORD 'pw'; EXCEPTION WHEN duplicate_object THEN END$$`)
	r.follow("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)", "")
	r.target.expect("SELECT id, tableowner FROM t, pg_tables WHERE tablename = 't'", "1|Applier")
	r.drop()
}

func TestCatalogOfAnotherOwnerIsNotRead(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.target.run("CREATE SCHEMA pgshunt_source AUTHORIZATION pg_monitor")
	r.client.refuses("SHOW SOURCES", "42501", `belongs to "pg_monitor"`)
}

func TestMaxSources(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{target: privateServer(t, nil), sources: "poll_interval: 50ms, max_sources: 1"})
	r.follow("CREATE TABLE t (id int PRIMARY KEY)", "")
	const second = "CREATE SOURCE second FROM POSTGRES CONNECTION up PUBLICATION 'p' FOR TABLES (t AS u)"
	r.client.refuses(second, "53400", "max_sources")
	r.stop()
	r.sources = "poll_interval: 50ms, max_sources: 0"
	r.start()
	r.up.run("INSERT INTO t VALUES (1)")
	r.converge("t")
	r.sources = "poll_interval: 50ms, max_sources: 2"
	if err := r.proxy.Reload(r.proxy.Config(r.config())); err != nil {
		t.Fatal(err)
	}
	r.client.run(second)
	r.target.await("SELECT * FROM u", "1")
	r.client.run("DROP SOURCE second CASCADE")
	r.drop()
}

func TestWhatIsClaimed(t *testing.T) {
	t.Parallel()
	server := sharedTarget(t)
	plain := proxytest.Start(t, fmt.Sprintf("servers: {main: {url: %q}}", server.URL("")))
	client := &site{t: t, url: plain.URL("postgres")}
	client.refuses(createSource+"FOR ALL TABLES", "0A000", "sources section")
	client.refuses("CREATE SOURCE s WITH (connector = 'kafka')", "42601", `at or near "SOURCE"`)

	cfg := plain.Config(fmt.Sprintf(`servers: {stream: {url: "postgres://root@127.0.0.1:1/dev", preset: risingwave}}
kafka: {brokers: ["127.0.0.1:1"], schema_registry: "http://127.0.0.1:1"}
sources: {secret: %q}`, secret))
	m, err := source.New(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	for _, sql := range []string{createSource + "FOR ALL TABLES", "SHOW SOURCES", "DROP SOURCE s"} {
		if claimed, err := m.Handler(cfg).Match(intercept.Request{SQL: sql, Server: "stream"}); claimed != nil || err != nil {
			t.Errorf("%s: got %v, %v for RisingWave", sql, claimed, err)
		}
	}
}

func TestFailedReloadLeavesSourcesRunning(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow(oneTable, "")
	const sender = "SELECT active_pid FROM pg_replication_slots WHERE database = current_database() AND active AND NOT temporary"
	r.up.run("INSERT INTO t VALUES (1)")
	r.converge("t")
	before := r.up.run(sender)

	r.sources = "poll_interval: 60ms, max_sources: 1000"
	if err := r.proxy.Reload(r.proxy.Config(r.config() + "listen: 127.0.0.1:1")); err == nil {
		t.Fatal("a new address was accepted")
	}
	r.up.run("INSERT INTO t VALUES (2)")
	r.converge("t")
	r.up.expect(sender, before)

	must(t, r.proxy.Reload(r.proxy.Config(r.config())))
	r.up.awaitThat(sender, before, func(got, was string) bool { return got != was && got != "" })
	r.drop()
}

func TestPreparedShow(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow("CREATE TABLE t (id int PRIMARY KEY)", "")
	var schema, name, state string
	var reason *string
	err := r.client.conn.QueryRow(context.Background(), "show subsources on S").Scan(&schema, &name, nil, nil, &state, nil, &reason)
	if got := fmt.Sprint(schema, name, state, reason); err != nil || got != "publictlive<nil>" {
		t.Fatalf("got %s, %v", got, err)
	}
	r.drop()
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow("CREATE TABLE t (id int PRIMARY KEY)", "")
	r.stop()
	m, err := source.New(r.proxy.Config(r.config()), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	m.Start()
	defer m.Close()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(m)
	await := func(name, state string, holds func(float64) bool) {
		t.Helper()
		eventually(t, func() error {
			families, err := registry.Gather()
			for _, family := range families {
				for _, metric := range family.GetMetric() {
					if family.GetName() == "pgshunt_source_"+name && strings.Contains(metric.String(), state) && holds(metric.GetGauge().GetValue()) {
						return err
					}
				}
			}
			return fmt.Errorf("%s is not as expected in %v: %w", name, families, err)
		})
	}
	await("state", "streaming", func(v float64) bool { return v == 1 })
	await("tables", "live", func(v float64) bool { return v == 1 })
	r.target.run("BEGIN; LOCK t")
	r.up.run("INSERT INTO t SELECT generate_series(1, 2000)")
	await("lag_bytes", "", func(v float64) bool { return v > 100_000 })
	await("retained_wal_bytes", "", func(v float64) bool { return v > 100_000 })
	await("lag_seconds", "", func(v float64) bool { return v > 0.1 })
	r.target.run("COMMIT")
	r.converge("t")
}
