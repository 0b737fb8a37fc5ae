package plan_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgshunt/pgshunt/internal/kafka/kafkatest"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

var secondServer = pgtest.Lazy(pgtest.Options{Logical: true})

// A pair is a proxy in front of two PostgreSQL servers, main and copy.
type pair struct {
	proxy *proxytest.Proxy
	// client goes through the proxy, and the other two do not.
	client, main, copy *client
}

const (
	twoServers = `
servers:
  main: {url: "postgres://postgres@127.0.0.1:5432"}
  copy: {url: "postgres://postgres@127.0.0.1:5433"}
routes: [{to: main}]
`
	// createTableThen is a rule to which a test adds steps.
	createTableThen = twoServers + `rewrites:
- commands: [CREATE TABLE]
  steps:
  - sql: "{{.Statement}}"`
	tables = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' ORDER BY 1"
)

// startPair runs a configuration in which ports 5432 and 5433 stand for the two
// servers. Their databases are shared between tests, and emptied for each.
func startPair(t *testing.T, m mode, yaml string) *pair {
	t.Helper()
	const database = "postgres"
	main, second := pgtest.Shared(t), secondServer(t)
	for _, server := range []*pgtest.Server{main, second} {
		server.MustExec(t, database, `DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT ALL ON SCHEMA public TO PUBLIC;
			DROP PUBLICATION IF EXISTS everything; CREATE PUBLICATION everything; DROP ROLE IF EXISTS reporting; CREATE ROLE reporting`)
	}
	users := filepath.Join(t.TempDir(), "users")
	if err := os.WriteFile(users, fmt.Appendf(nil, "%q %q\n", pgtest.User, pgtest.Password), 0o600); err != nil {
		t.Fatal(err)
	}
	yaml = strings.NewReplacer(
		"postgres://postgres@127.0.0.1:5432", main.URL(""), "postgres://postgres@127.0.0.1:5433", second.URL(""),
		"port=5433 dbname=shop", fmt.Sprintf("port=%d dbname=%s", second.Port, database), "change-me", pgtest.Password,
	).Replace(yaml)
	p := &pair{proxy: proxytest.Start(t, m.yaml()+fmt.Sprintf("auth: {users_file: %q}\n", users)+yaml)}
	p.client = connect(t, p.proxy.URL(database), m.extended)
	p.main, p.copy = connect(t, main.URL(database), false), connect(t, second.URL(database), false)
	return p
}

func example(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/examples/rewrite-" + name + ".yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// await polls until a query returns a row.
func (c *client) await(sql string) {
	c.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); len(c.run(sql).rows) == 0; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("no row from %s", sql)
		}
	}
}

const published = `SELECT tablename, has_table_privilege('reporting', c.oid, 'SELECT'), relreplident
	FROM pg_publication_tables JOIN pg_class c ON relname = tablename ORDER BY tablename COLLATE "C"`

func TestExamplePublish(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		p := startPair(t, m, example(t, "publish"))
		c := p.client
		c.wantTags("CREATE TABLE a (id int PRIMARY KEY)", "CREATE TABLE")
		c.wantTags("/* c */ create\r\ntable public.\"B'; DROP TABLE a; --é\" (note text DEFAULT ';') -- end", "CREATE TABLE")
		c.wantTags("CREATE TABLE c AS SELECT generate_series(1, 3)", "SELECT 3")
		c.run("CREATE UNLOGGED TABLE scratch (n int)", "CREATE TEMP TABLE mine (n int)", "INSERT INTO mine VALUES (1)")
		c.wantRows("TABLE mine", "1")

		c.run("CREATE TABLE IF NOT EXISTS a (id int PRIMARY KEY)")
		c.wantNotice("already exists, skipping")
		c.run("SET client_min_messages = warning", "CREATE TABLE IF NOT EXISTS a (id int PRIMARY KEY)")
		wantLines(t, "notices that were turned off", c.notices)
		c.wantRows("SHOW client_min_messages", "warning")
		p.main.wantRows(published, "B'; DROP TABLE a; --é|t|f", "a|t|d", "c|t|f")
	})
}

func TestExampleTablespace(t *testing.T) {
	p := startPair(t, mode{"transaction", true}, example(t, "tablespace"))
	p.main.run("SET allow_in_place_tablespaces = on", "DROP TABLESPACE IF EXISTS cold", "CREATE TABLESPACE cold LOCATION ''")
	p.client.run(
		"CREATE TABLE archive_a (n int, twice int GENERATED ALWAYS AS (n * 2) STORED) WITH (fillfactor = 70) -- old",
		"CREATE TABLE archive_b AS SELECT 1 AS n",
		"CREATE TABLE archive_own (n int) TABLESPACE pg_default",
		"CREATE TABLE live (n int)",
		"CREATE INDEX CONCURRENTLY archive_n ON live (n) WHERE n > 0",
		"CREATE INDEX CONCURRENTLY ON live (n)",
	)
	p.main.wantRows("SELECT relname FROM pg_class c JOIN pg_tablespace s ON s.oid = reltablespace WHERE spcname = 'cold' ORDER BY 1",
		"archive_a", "archive_b", "archive_n")
}

func TestExampleSubscription(t *testing.T) {
	p := startPair(t, mode{"transaction", false}, example(t, "subscription"))
	p.main.run("CREATE TABLE orders (id int PRIMARY KEY)")
	p.copy.run("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (7); ALTER PUBLICATION everything ADD TABLE orders")

	const subscribe = "CREATE SUBSCRIPTION orders PUBLICATION everything"
	p.client.wantRows("EXPLAIN REWRITE "+subscribe,
		"1|main|CREATE SUBSCRIPTION orders CONNECTION '********' PUBLICATION everything|DROP SUBSCRIPTION orders|rewrite rule 1")
	p.client.wantTags(subscribe, "CREATE SUBSCRIPTION")
	defer p.main.run("DROP SUBSCRIPTION orders")
	p.main.await("TABLE orders")

	// A string after the secret is not joined to it.
	p.client.wantError("CREATE SUBSCRIPTION other ' port=1' PUBLICATION everything", "42601")
}

func TestExampleTwoServers(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		p := startPair(t, m, example(t, "two-servers"))
		c := p.client
		c.run("CREATE TABLE a (n int)", "CREATE TABLE b (n int)", "CREATE TABLE c (n int)", "ALTER TABLE a ADD m int", "DROP TABLE b, c")
		c.run("CREATE TEMP TABLE a (n int)", "ALTER TABLE a ADD m int", "DROP TABLE a")
		p.copy.run("CREATE VIEW pin AS SELECT n FROM a")
		c.wantError("DROP TABLE a", "2BP01", "step 3 of 3", `server "copy"`)

		// As a crash between the two commits leaves it.
		p.copy.run("CREATE TABLE half (n int)")
		c.run("CREATE TABLE half (n int)")
		for _, server := range []*client{p.main, p.copy} {
			server.wantRows(tables, "a", "half")
			server.run("SELECT m FROM a")
		}

		c.run("BEGIN")
		c.wantError("CREATE TABLE d (n int)", "25001", "transaction block")
		c.run("ROLLBACK")
		_, err := c.pipeline("INSERT INTO a VALUES (1)", "CREATE TABLE d (n int)")
		wantError(t, err, "25001", "pipeline")
		c.extended = false
		c.wantError("INSERT INTO a VALUES (1); COMMIT; CREATE TABLE d (n int)", "0A000", "query of its own")
		p.main.wantRows("TABLE a")
		p.copy.wantRows(tables, "a", "half")
	})
}

func TestPlanJoinsTheClientsTransaction(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		p := startPair(t, m, example(t, "publish"))
		c := p.client
		c.run("BEGIN", "CREATE TABLE gone (n int)", "INSERT INTO gone VALUES (1)", "ROLLBACK")
		c.run("BEGIN", "CREATE TABLE kept (n int)", "SAVEPOINT s")
		c.wantError("CREATE TABLE kept (n int)", "42P07", "step 1 of 5")
		c.wantError("SELECT 1", "25P02")
		c.run("ROLLBACK TO s")
		p.main.wantRows(tables)
		c.run("COMMIT")

		got, err := c.pipeline("SELECT 1", "CREATE TABLE piped (n int)", "INSERT INTO piped VALUES (2)", "TABLE piped")
		if err != nil {
			t.Fatal(err)
		}
		wantLines(t, "pipeline", append(got.tags, got.rows...), "SELECT 1", "CREATE TABLE", "INSERT 0 1", "SELECT 1", "1", "2")
		_, err = c.pipeline("CREATE TABLE gone (n int)", "CREATE TABLE gone2 (n int)", "SELECT 1/0")
		wantError(t, err, "22012")
		_, err = c.pipeline("INSERT INTO kept VALUES (1)", "CREATE TABLE kept (n int)", "CREATE TABLE gone (n int)")
		wantError(t, err, "42P07")
		p.main.wantRows("TABLE kept")
		p.main.wantRows(published, "kept|t|f", "piped|t|f")
		p.main.wantRows(tables, "kept", "piped")
	})
}

func TestPreparingRunsNothing(t *testing.T) {
	p := startPair(t, mode{"transaction", true}, example(t, "publish"))
	if _, err := p.client.conn.Prepare(t.Context(), "make", "CREATE TABLE a (n int)", nil); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		p.main.wantRows(tables)
		if result := p.client.conn.ExecPrepared(t.Context(), "make", nil, nil, nil).Read(); result.Err != nil {
			t.Fatal(result.Err)
		}
		p.main.wantRows(published, "a|t|f")
		p.main.run("DROP TABLE a")
	}
}

// Each text must get the same answer and leave the same tables as it does on a
// direct connection, where the rule's other steps make no difference.
func TestMultiStatementQueryActsAsOnTheServer(t *testing.T) {
	for _, pool := range []string{"session", "transaction"} {
		p := startPair(t, mode{pool: pool}, example(t, "publish"))
		for _, sql := range []string{
			"CREATE TABLE a (n int); INSERT INTO a VALUES (1), (2); TABLE a; CREATE TABLE b (t text DEFAULT 'x;y')",
			"INSERT INTO a VALUES (3); CREATE TABLE c (n int); SELECT 'é', nope FROM a",
			"SELECT 'é'; CREATE TABLE c (n nope)",
			"LOCK a; SET LOCAL work_mem = '7MB'; CREATE TABLE c (n int); SHOW work_mem",
			"VACUUM a; CREATE TABLE d (n int)",
			"BEGIN; CREATE TABLE d (n int); COMMIT; CREATE TABLE e (n int); SELECT 1/0",
			"BEGIN; CREATE TABLE e (n int)", "CREATE TABLE f (n int); SELECT 1/0", "ROLLBACK",
			"SET work_mem = '9MB'; CREATE TEMP TABLE mine (n int); CREATE TABLE g (n int)", "SHOW work_mem; TABLE mine",
			"SET work_mem = '5MB'; CREATE TABLE g (n int)", "SHOW work_mem",
			"CREATE TABLE h (n int);; -- the end", "TABLE a", tables,
		} {
			outcome := func(c *client) string {
				got, err := c.try(sql)
				text := fmt.Sprint(got, string(c.conn.TxStatus()))
				if err != nil {
					e := pgerr.From(err, "")
					text += fmt.Sprint(e.Code, e.Position)
				}
				return text
			}
			if got, want := outcome(p.client), outcome(p.copy); got != want {
				t.Errorf("%s mode: %s\n got: %s\nwant: %s", pool, sql, got, want)
			}
		}
		p.main.wantRows("SELECT count(*) FROM pg_publication_tables", "6")
		p.client.wantError("CREATE TABLE i (n int); COPY a FROM STDIN", "0A000")
		p.client.run("DISCARD ALL")
		p.copy.run("DISCARD ALL")
	}
}

// mixedRule has a step of every kind, and fails after the one that the table's
// fillfactor says, less ten.
func mixedRule() string {
	yaml := twoServers + "admin: {users: [postgres]}\nrewrites:\n- commands: [CREATE TABLE]\n  steps:\n"
	for i, step := range mixedSteps {
		yaml += "  - " + step + "\n"
		yaml += fmt.Sprintf("  - {sql: 'SELECT 1 / ({{.Option \"fillfactor\"}}::int - %d)'}\n", 10+i)
	}
	return yaml
}

var mixedSteps = []string{
	`{sql: "{{.Statement}}"}`,
	`{to: copy, sql: "{{.Statement}}"}`,
	`{to: copy, sql: "CREATE TABLE IF NOT EXISTS existing (n int)"}`,
	`{kafka: "CREATE TOPIC {{.Name}} ({{.Columns}}, PRIMARY KEY ({{.Key}}))"}`,
	`{sql: "INSERT INTO existing VALUES (2)", undo: "DELETE FROM existing WHERE n = 2"}`,
	`{sql: "CREATE INDEX CONCURRENTLY {{.Object}}_idx ON existing (n)"}`,
	`{sql: "CREATE INDEX CONCURRENTLY IF NOT EXISTS existing_pkey ON existing (n)"}`,
	`{to: copy, sql: "CREATE VIEW {{.Name}}_view AS TABLE {{.Name}}"}`,
}

func TestFailureAfterEachStepOfARuleLeavesNothing(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		k := kafkatest.New(t)
		p := startPair(t, m, mixedRule()+k.YAML())
		state := func() (lines []string) {
			for _, server := range []*client{p.main, p.copy} {
				lines = append(lines, server.run("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1; TABLE existing").rows...)
			}
			return append(lines, fmt.Sprint(k.HasTopic("t"), k.Schema("t-key"), k.Schema("t-value")))
		}
		for _, server := range []*client{p.main, p.copy} {
			server.run("CREATE TABLE existing (n int PRIMARY KEY); INSERT INTO existing VALUES (1)")
		}
		if m.extended { // the server then does not say that it skipped a step
			p.client.run("SET client_min_messages = error")
		}
		before := state()
		const create = "CREATE TABLE t (id int PRIMARY KEY, note text) WITH (fillfactor = %d)"
		for i := range mixedSteps {
			p.client.wantError(fmt.Sprintf(create, 10+i), "22012", fmt.Sprintf("step %d of %d", 2*i+2, 2*len(mixedSteps)))
			wantLines(t, "after "+mixedSteps[i], state(), before...)
		}
		p.client.wantTags(fmt.Sprintf(create, 100), "CREATE TABLE")
		p.copy.run("TABLE t_view")
		p.client.wantRows("DESCRIBE TOPIC t", "id|integer|false|true", "note|character varying|true|false")
	})
}

func TestFailedCommitUndoesTheOtherServer(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		p := startPair(t, m, createTableThen+`
  - {to: copy, sql: "{{.Statement}}"}
  - {to: copy, name: note, sql: "COMMENT ON SCHEMA public IS 'changed'"}
  - sql: INSERT INTO once VALUES (1), (1)
`)
		p.main.run("CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
		p.client.wantError("CREATE TABLE t (n int)", "23505", `Step 3 "note", on server "copy", had taken effect and has no undo`)
		p.main.wantRows(tables, "once")
		p.copy.wantRows(tables)
	})
}

func TestSubscriptionIsUndone(t *testing.T) {
	p := startPair(t, mode{"session", true}, strings.Replace(example(t, "subscription"), "    steps:\n", "    steps:\n      - sql: CREATE TABLE made (n int)\n", 1)+
		"      - sql: SELECT 1/0\n")
	p.client.wantError("CREATE SUBSCRIPTION s PUBLICATION everything", "22012", "step 3 of 3")
	p.main.wantRows("SELECT subname FROM pg_subscription")
	p.main.wantRows(tables)
	p.copy.wantRows("SELECT slot_name FROM pg_replication_slots WHERE slot_name = 's'")
}

func TestRuleKeepsAConcurrentIndexWorking(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		p := startPair(t, m, twoServers+`
rewrites:
- commands: [CREATE INDEX]
  steps:
  - sql: "{{.Statement}}"
  - sql: "{{if .Name}} COMMENT ON INDEX {{.Name}} IS 'by {{.User}} on {{.Table}}' {{end}}"
`)
		p.client.run("CREATE TABLE t (n int)", "CREATE INDEX CONCURRENTLY i ON t (n)", "CREATE UNIQUE INDEX CONCURRENTLY ON t (n)")
		p.main.wantRows("SELECT obj_description('i'::regclass)", "by postgres on t")
		p.client.run("BEGIN", "CREATE INDEX j ON t (n)")
		p.client.wantError("CREATE INDEX CONCURRENTLY k ON t (n)", "25001")
	})
}

func TestCancelOrLeavingUndoesThePlan(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		p := startPair(t, m, twoServers+`
rewrites:
- commands: [CREATE TABLE]
  steps:
  - {to: copy, sql: "{{.Statement}}", standalone: true}
  - sql: "{{.Statement}}"
  - sql: SELECT pg_sleep(60)
`)
		const sleeping = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
		wait := p.client.start("CREATE TABLE t (n int)")
		p.main.await(sleeping)
		p.copy.wantRows(tables, "t")
		p.client.cancel()
		wantError(t, wait(), "57014", "step 3 of 3")
		p.copy.wantRows(tables)
		p.client.wantRows(tables)

		wait = p.client.start("CREATE TABLE t (n int)")
		p.main.await(sleeping)
		p.client.conn.Conn().Close()
		if wait() == nil {
			t.Fatal("the statement outlived its connection")
		}
		p.copy.await("SELECT WHERE to_regclass('t') IS NULL")
		p.main.wantRows(tables)
	})
}

func TestSecretsStayHidden(t *testing.T) {
	const secret, password = `it's\s3cr3t`, "pa55w0rd"
	p := startPair(t, mode{"session", false}, twoServers+`
secrets: {token: "it's\\s3cr3t"}
vars: {dsn: "host=db password=pa55w0rd"}
rewrites:
- commands: [CREATE TABLE]
  steps: [{sql: "SELECT {{literal .Secrets.token}}::int"}]
- commands: [CREATE VIEW]
  steps: [{sql: "SELECT 1 {{literal .Secrets.token}}"}]
- commands: [CREATE SCHEMA]
  steps: [{sql: "DO $$ BEGIN RAISE WARNING '%', '{{.Vars.dsn}}'; EXECUTE 'nonsense {{.Vars.dsn}}'; END $$"}]
- commands: [CREATE SEQUENCE]
  steps: [{sql: "DO $$ BEGIN RAISE WARNING '%', '{{.Secrets.token}}'; END $$"}]
`)
	for _, sql := range []string{"CREATE TABLE t ()", "CREATE VIEW v AS SELECT", "CREATE SCHEMA s", "CREATE SEQUENCE s"} {
		_, err := p.client.try(sql)
		seen := []string{describe(err) + strings.Join(p.client.notices, ""), strings.Join(p.client.run("EXPLAIN REWRITE "+sql).rows, "")}
		for i, text := range append(seen, p.proxy.Log()) {
			if strings.Contains(text, secret[5:]) || strings.Contains(text, password) || i < len(seen) && !strings.Contains(text, "********") {
				t.Errorf("%s: %s", sql, text)
			}
		}
	}
}

func TestNamesStayNamesInEveryDialect(t *testing.T) {
	p := startPair(t, mode{"session", false}, createTableThen+`
  - sql: |
      DO $$ BEGIN -- for {{.Object}}
        CREATE TABLE {{.Name}}_twin AS SELECT '{{.Object}}' AS a, {{literal .Object}} AS "b {{.Object}}";
      END $$
`)
	for _, conforming := range []string{"on", "off"} {
		for _, name := range []string{`a'b`, `a\`, `a\'; --`, `$$ $pgshunt$`, "a\nb", `"`, `*/`, "select", "é"} {
			name += conforming
			quote := func(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
			p.client.run("SET standard_conforming_strings = "+conforming, "CREATE TABLE "+quote(name)+" ()")
			p.main.wantRows("SELECT a, "+quote("b "+name)+" FROM "+quote(name+"_twin"), name+"|"+name)
		}
	}
}

func TestExplainRewriteNeedsNoRule(t *testing.T) {
	p := startPair(t, mode{"transaction", true}, twoServers)
	p.client.wantRows("explain /* how */ rewrite CREATE TABLE t (n int);", "1|main|CREATE TABLE t (n int)||")
	p.client.wantError("EXPLAIN REWRITE", "42601")
	p.client.wantError("CREATE TOPIC t (n int)", "42601")
	p.main.wantRows(tables)
}

func TestExplainRoutesAWithListByItsVerb(t *testing.T) {
	p := startPair(t, mode{pool: "session"}, strings.Replace(twoServers, "routes: [", "routes: [{commands: [INSERT], to: copy}, ", 1))
	p.copy.run("CREATE TABLE t (n int)")
	const insert = "WITH one AS (SELECT 1) INSERT INTO t TABLE one"
	p.client.wantRows("EXPLAIN REWRITE "+insert, "1|copy|"+insert+"||")
	p.client.wantTags(insert, "INSERT 0 1")
}
