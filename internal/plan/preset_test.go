package plan_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/kafka/kafkatest"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
	"github.com/pgshunt/pgshunt/internal/standin"
)

// realRisingWave is the URL of a RisingWave to test instead of the stand-in. It
// must share this machine's loopback, where the broker and the registry listen.
var realRisingWave = os.Getenv("PGSHUNT_RISINGWAVE_URL")

// A stack is a proxy with the preset, in front of RisingWave and Kafka.
type stack struct {
	*client
	url   string
	kafka *kafkatest.Kafka
	// standIn is nil for a real RisingWave.
	standIn *standin.Server
	// direct does not go through the proxy.
	direct *client
}

// startStack uses a real RisingWave if there is one.
func startStack(t *testing.T, m mode) *stack {
	t.Helper()
	if realRisingWave == "" {
		return startStandIn(t, m, "")
	}
	server, err := url.Parse(realRisingWave)
	if err != nil {
		t.Fatal(err)
	}
	admin, database := connect(t, realRisingWave, false), "pgshunt_"+strings.ToLower(rand.Text())
	admin.run("CREATE DATABASE " + database)
	t.Cleanup(func() { admin.conn.Exec(context.Background(), "DROP DATABASE "+database).Close() })
	server.Path = "/" + database
	s := &stack{kafka: kafkatest.New(t)}
	s.startProxy(t, m, server, "")
	return s
}

// startStandIn takes more keys for the kafka section, and any after it.
func startStandIn(t *testing.T, m mode, yaml string) *stack {
	t.Helper()
	const password = "md5 only"
	s := &stack{kafka: kafkatest.New(t)}
	var err error
	s.standIn, err = standin.Start(standin.Options{Kafka: s.kafka, Brokers: s.kafka.Broker(), Registry: s.kafka.Registry.URL(), Password: password})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.standIn.Close)
	server, _ := url.Parse(s.standIn.URL())
	server.User = url.UserPassword("root", password)
	s.startProxy(t, m, server, yaml)
	return s
}

func (s *stack) startProxy(t *testing.T, m mode, server *url.URL, yaml string) {
	t.Helper()
	user := server.User.Username()
	password, _ := server.User.Password()
	users := filepath.Join(t.TempDir(), "users")
	if err := os.WriteFile(users, fmt.Appendf(nil, "%q %q\n\"guest\" %[2]q\n", user, password), 0o600); err != nil {
		t.Fatal(err)
	}
	proxy := proxytest.Start(t, m.yaml()+fmt.Sprintf(`
servers: {stream: {url: %q, preset: risingwave}}
auth: {users_file: %q}
risingwave: {function_links: {java: "http://java-udf:8815", python: "http://python-udf:8815"}}
%s  users: [%q]
%s`, server, users, s.kafka.YAML(), user, yaml))
	s.url = proxy.URLAs(user, password, "dev")
	s.client, s.direct = connect(t, s.url, m.extended), connect(t, server.String(), false)
}

// wantColumns checks a relation's visible columns, as "name|type".
func (s *stack) wantColumns(describe string, want ...string) {
	s.t.Helper()
	var got []string
	for _, row := range s.run(describe).rows {
		if column, visible := strings.CutSuffix(row, "|false|"); visible {
			got = append(got, column)
		}
	}
	wantLines(s.t, describe, got, want...)
}

// state lists everything in RisingWave, Kafka and the registry.
func (s *stack) state() []string {
	s.t.Helper()
	var lines []string
	for _, kind := range []string{"TABLE", "SOURCE", "MATERIALIZED VIEW", "SINK"} {
		for _, name := range s.direct.run("SHOW " + kind + "S").rows {
			lines = append(lines, s.direct.run("SHOW CREATE "+kind+" "+name).rows...)
			lines = append(lines, s.direct.run("DESCRIBE "+name).rows...)
		}
	}
	for _, row := range s.run("SHOW TOPICS").rows {
		lines = append(lines, "topic "+row)
	}
	for _, topic := range []string{"orders", "stock-items", "moves", "open-orders", "events", "a", "b"} {
		lines = append(lines, s.kafka.Schema(topic+"-key"), s.kafka.Schema(topic+"-value"))
	}
	addresses := strings.NewReplacer(s.kafka.Broker(), "<kafka>", s.kafka.Registry.URL(), "<registry>")
	return strings.Split(addresses.Replace(strings.Join(slices.DeleteFunc(lines, func(l string) bool { return l == "" }), "\n")), "\n")
}

const (
	createStockItems = "CREATE TABLE IF NOT EXISTS stock_items (sku VARCHAR, label VARCHAR, units INT, PRIMARY KEY (sku))"
	createMoves      = "CREATE TABLE moves (site INT, seq BIGINT, note VARCHAR, PRIMARY KEY (site, seq))"
	createOrderTopic = "CREATE TOPIC orders (id VARCHAR, total DOUBLE PRECISION, state VARCHAR)"
	createOrders     = `CREATE SOURCE IF NOT EXISTS orders
		INCLUDE KEY AS key
		INCLUDE header'app:trace-id' AS trace_id
		INCLUDE header 'app:caller' AS caller
		INCLUDE timestamp AS timestamp`
	createOpenOrders = "CREATE MATERIALIZED VIEW open_orders AS SELECT o.id, o.total FROM orders o WHERE o.state = 'open'"
	addColumn        = "ALTER TABLE moves ADD COLUMN weight REAL"
	dropOpenOrders   = "DROP MATERIALIZED VIEW open_orders"
)

func TestPreset(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		s := startStack(t, m)
		s.wantTags(createStockItems, "CREATE_TABLE")
		s.wantNotice(`"sku" is read from the Kafka key`)
		s.wantColumns("DESCRIBE stock_items", "label|character varying", "units|integer", "sku|bytea")
		s.wantRows("DESCRIBE TOPIC stock_items", "label|character varying|true|false", "units|integer|true|false")
		s.run(createStockItems)
		s.wantNotice("already exists, skipping")

		s.run(createMoves)
		s.wantTags(addColumn, "ALTER_TABLE")
		s.wantColumns("DESCRIBE moves", "site|integer", "seq|bigint", "note|character varying", "weight|real")
		s.wantRows("DESCRIBE TOPIC moves",
			"site|integer|false|true", "seq|bigint|false|true", "note|character varying|true|false", "weight|real|true|false")

		s.run(createOrderTopic)
		s.wantTags(createOrders, "CREATE_SOURCE")
		s.wantTags(createOpenOrders, "CREATE_MATERIALIZED_VIEW")
		s.wantNotice("keyed by (id), which is not the view's own key")
		s.wantColumns("DESCRIBE MATERIALIZED VIEW open_orders", "id|character varying", "total|double precision")
		s.wantRows("DESCRIBE TOPIC open_orders", "id|character varying|true|true", "total|double precision|true|false")
		s.run("SHOW CREATE SINK open_orders_sink")
		s.wantError(createOpenOrders, "42710")

		s.wantTags(dropOpenOrders, "DROP_MATERIALIZED_VIEW")
		s.wantNotice("DROP TOPIC open_orders")
		s.wantRows("SHOW SINKS")
		s.wantTags("DROP TABLE moves", "DROP_TABLE")
		s.wantNotice("DROP TOPIC moves")
		s.run("DROP TABLE IF EXISTS moves", "DROP MATERIALIZED VIEW IF EXISTS open_orders")
		s.wantRows("SHOW TOPICS", "moves|1|1", "open-orders|1|1", "orders|1|1", "stock-items|1|1")
	})
}

// everyStatement ends with a function of each kind, for which a real RisingWave
// would need function servers.
var everyStatement = []string{
	createStockItems, createMoves, addColumn, createOrderTopic, createOrders, createOpenOrders,
	"DESCRIBE MATERIALIZED VIEW open_orders", dropOpenOrders, "DROP TABLE moves",
	"ALTER TOPIC moves ADD COLUMN more INT", "DESCRIBE TOPIC moves", "DROP TOPIC IF EXISTS moves, open_orders", "SHOW TOPICS",
	"CREATE FUNCTION gcd(INT, INT) RETURNS INT LANGUAGE java AS 'gcd'",
	"CREATE FUNCTION blend(INT) RETURNS INT LANGUAGE python AS 'blend' WITH (always_retry_on_network_error = true)",
	"CREATE FUNCTION one() RETURNS INT LANGUAGE javascript AS $$ return 1; $$",
}

func TestEveryStatementFromPsqlAndPgx(t *testing.T) {
	viaPsql := startStandIn(t, mode{pool: "session"}, "")
	out := psql(t, viaPsql.url, strings.Join(everyStatement, ";\r\n")+";")
	for _, want := range []string{"CREATE TOPIC\n", "total|double precision|false|", "more|integer|true|false", "stock-items|1|1", "CREATE_FUNCTION"} {
		if !strings.Contains(out, want) {
			t.Errorf("psql did not print %q:\n%s", want, out)
		}
	}

	viaPgx := startStandIn(t, mode{pool: "transaction"}, "")
	conn, err := pgx.Connect(t.Context(), viaPgx.url)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	for _, sql := range everyStatement {
		rows, _ := conn.Query(t.Context(), sql) // prepares, describes, and then binds
		if _, err := pgx.CollectRows(rows, pgx.RowToMap); err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
	}
	wantLines(t, "the state after pgx and psql", viaPgx.state(), viaPsql.state()...)
}

func TestPresetInAPipelineAndAMultiStatementQuery(t *testing.T) {
	s := startStack(t, mode{pool: "transaction"})
	got, err := s.pipeline(createMoves, createOrderTopic, "SHOW TOPICS", createOrders, createOpenOrders)
	if err != nil {
		t.Fatal(err)
	}
	wantLines(t, "tags", got.tags, "CREATE_TABLE", "CREATE TOPIC", "SHOW", "CREATE_SOURCE", "CREATE_MATERIALIZED_VIEW")

	before := s.state()
	s.wantError("DROP TABLE moves; "+createStockItems, "0A000", "query of its own")
	wantLines(t, "after a refusal", s.state(), before...)
	s.wantTags("DESCRIBE MATERIALIZED VIEW open_orders; "+dropOpenOrders+"; DROP TABLE moves",
		"DESCRIBE", "DROP_MATERIALIZED_VIEW", "DROP_TABLE")
}

func TestEveryTypeMakesTheRoundTrip(t *testing.T) {
	s := startStack(t, mode{pool: "session"})
	s.run(`CREATE TABLE a (id INT PRIMARY KEY, b BOOLEAN NOT NULL, l BIGINT DEFAULT 1, r REAL, d FLOAT, n NUMERIC, t TEXT,
		y BYTEA, "Day" DATE, tm TIME, tz TIMESTAMPTZ, iv INTERVAL, list INT[][], m MAP(VARCHAR, DATE),
		st STRUCT<x INT, "In" STRUCT<y TEXT>>, sts STRUCT<z REAL>[], local TIMESTAMP, twice INT AS id * 2)`)
	s.run(`CREATE MATERIALIZED VIEW b WITH (numeric_scale = 10) AS
		SELECT id, b, l, r, d, n, t, y, "Day", tm, tz, iv::varchar AS iv, list, m, st, sts, local::timestamptz AS local FROM a`)
	wantLines(t, "notices", s.notices)
	s.wantRows("DESCRIBE TOPIC b", "id|integer|true|true", "b|boolean|true|false", "l|bigint|true|false", "r|real|true|false",
		"d|double precision|true|false", "n|numeric(28,10)|true|false", "t|character varying|true|false", "y|bytea|true|false",
		"Day|date|true|false", "tm|time without time zone|true|false", "tz|timestamp with time zone|true|false",
		"iv|character varying|true|false", "list|integer[][]|true|false", "m|map(character varying,date)|true|false",
		"st|struct<x integer, In struct<y character varying>>|true|false", "sts|struct<z real>[]|true|false",
		"local|timestamp with time zone|true|false")
}

func TestViewIsRefusedIfItsSinkWouldCutAValue(t *testing.T) {
	s := startStack(t, mode{pool: "session"})
	s.run("CREATE TABLE a (id INT PRIMARY KEY, n NUMERIC, deep STRUCT<x NUMERIC[]>, iv INTERVAL, m MAP(VARCHAR, INTERVAL), ts TIMESTAMP)")
	before := s.state()
	for column, hint := range map[string]string{
		"n": "numeric_scale", "deep": "numeric_scale", "iv": "VARCHAR", "m": "VARCHAR", "ts": "TIMESTAMPTZ",
	} {
		s.wantError("CREATE MATERIALIZED VIEW b AS SELECT id, "+column+" FROM a", "0A000", `"`+column+`"`, hint)
	}
	wantLines(t, "after the refusals", s.state(), before...)
	s.run("CREATE MATERIALIZED VIEW b WITH (numeric_scale = 0) AS SELECT id, n FROM a")
	s.wantRows("DESCRIBE TOPIC b", "id|integer|true|true", "n|numeric(28,0)|true|false")
}

func TestBareNumericKeepsEachValuesScale(t *testing.T) {
	s := startStack(t, mode{pool: "session"})
	const create = "CREATE TABLE IF NOT EXISTS a (k NUMERIC PRIMARY KEY, n NUMERIC[])"
	s.run(create, create, "ALTER TABLE a ADD m NUMERIC", "CREATE TABLE b (id INT)", "ALTER TABLE b ADD n NUMERIC[]", "ALTER TABLE b ADD m NUMERIC")
	s.wantColumns("DESCRIBE a", "k|numeric", "n|numeric[]", "m|numeric")
	s.wantRows("DESCRIBE TOPIC a", "k|numeric|false|true", "n|numeric[]|true|false", "m|numeric|true|false")
	for _, subject := range []string{"a-key", "a-value", "b-value"} {
		if schema := s.kafka.Schema(subject); strings.Count(schema, `"VariableScaleDecimal"`) != 1 {
			t.Errorf("%s must define the record once: %s", subject, schema)
		}
	}
}

func TestKeyOfASink(t *testing.T) {
	s := startStack(t, mode{pool: "session"})
	s.run(createMoves)
	for _, tt := range []struct {
		view    string
		key     []string
		notices int
	}{
		{`AS SELECT seq AS "Seq", site FROM moves`, []string{"Seq", "site"}, 0},
		{"AS SELECT note, count(*) AS id FROM moves GROUP BY note", []string{"note"}, 0},
		{"AS SELECT seq AS id, note FROM moves", []string{"id"}, 1},
		{`WITH (primary_key = 'Note, seq') AS SELECT seq, site, note AS "Note" FROM moves`, []string{"seq", "Note"}, 1},
	} {
		if s.run("CREATE MATERIALIZED VIEW a " + tt.view); len(s.notices) != tt.notices {
			t.Errorf("%s: notices %q", tt.view, s.notices)
		}
		var key []string
		for _, row := range s.run("DESCRIBE TOPIC a").rows {
			if strings.HasSuffix(row, "|true") {
				key = append(key, strings.Split(row, "|")[0])
			}
		}
		wantLines(t, tt.view, key, tt.key...)
		s.run("DROP MATERIALIZED VIEW a", "DROP TOPIC a")
	}

	before := s.state()
	s.wantError("CREATE MATERIALIZED VIEW a AS SELECT note FROM moves", "42P16", "primary_key")
	s.wantError("CREATE MATERIALIZED VIEW a WITH (primary_key = 'NOTE') AS SELECT note FROM moves", "42703", "exact letter case")
	s.wantError("CREATE MATERIALIZED VIEW IF NOT EXISTS moves AS SELECT note FROM moves", "42704")
	wantLines(t, "after views with no key", s.state(), before...)
}

func TestSinkIsRestoredIfTheViewWillNotDrop(t *testing.T) {
	s := startStack(t, mode{pool: "session"})
	s.run(createOrderTopic, createOrders, createOpenOrders)
	s.direct.run("CREATE MATERIALIZED VIEW pin AS SELECT id FROM open_orders")
	if _, err := s.try(dropOpenOrders); err == nil || !strings.Contains(err.Error(), "step 2 of 2") {
		t.Fatalf("got %v", err)
	}
	s.run("SHOW CREATE SINK open_orders_sink", dropOpenOrders+" CASCADE")
	s.wantRows("SHOW MATERIALIZED VIEWS")
}

func TestTopicFollowsTheSearchPath(t *testing.T) {
	s := startStack(t, mode{pool: "session"})
	s.run("CREATE SCHEMA north_west", createMoves, "SET search_path TO north_west", createMoves, addColumn)
	s.wantRows("SHOW TOPICS", "moves|1|1", "north-west.moves|1|1")
	if strings.Contains(s.kafka.Schema("moves-value"), "weight") {
		t.Error("the column was added to the other schema's topic")
	}
	s.run("CREATE TABLE a (n INT) WITH (topic = 'chosen_name', partitions = 3)", "ALTER TABLE a ADD m INT", "DROP TABLE a")
	s.wantNotice("DROP TOPIC 'chosen_name'")
	s.wantRows("DESCRIBE TOPIC 'chosen_name'", "n|integer|true|false", "m|integer|true|false")
}

func TestUnmatchedStatementsPassByteForByte(t *testing.T) {
	s := startStandIn(t, mode{pool: "session"}, "")
	for _, sql := range []string{
		"create  FUNCTION f() returns int language javascript as $$ return 1 $$ ; -- end",
		"/* c */ INSERT INTO t VALUES (1);", "SELECT  1", "show TABLES ", "DESCRIBE  topic",
		"CREATE TABLE t (n INT)  WITH (CONNECTOR = 'datagen')", "CREATE TABLE  u AS SELECT 1",
		"CREATE SOURCE s FROM POSTGRES CONNECTION c PUBLICATION 'p' FOR ALL TABLES", "SHOW SOURCES", "DROP TABLE a,  b",
	} {
		before := len(s.standIn.Received())
		_, _ = s.try(sql) // the stand-in cannot run them all
		wantLines(t, "received", s.standIn.Received()[before:], sql)
	}
}

func TestMistakeIsFoundBeforeAnythingRuns(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		s := startStandIn(t, m, "")
		before := len(s.standIn.Received())
		const sql = "/* é */ CREATE TABLE t (a INT, PRMARY KEY (a))"
		for _, text := range []string{sql, "EXPLAIN REWRITE " + sql} {
			_, err := s.try(text)
			wantError(t, err, "42601", "PRIMARY KEY")
			if at := string([]rune(text)[pgerr.From(err, "").Position-1:]); !strings.HasPrefix(at, "PRMARY") {
				t.Errorf("the position is at %q", at)
			}
		}
		if rows := s.run("EXPLAIN REWRITE " + createOpenOrders).rows; len(rows) != 4 {
			t.Errorf("explained as %q", rows)
		}
		wantLines(t, "received", s.standIn.Received()[before:])
		s.wantRows("SHOW TOPICS")
	})
}

func TestKafkaNeedsPermission(t *testing.T) {
	s := startStandIn(t, mode{pool: "session"}, `
rewrites: [{commands: [CREATE SINK], steps: [{sql: "{{.Statement}} WITH ({{.Kafka}})"}]}]`)
	s.run(createMoves, createOrderTopic)
	s.direct.run("CREATE TABLE plain (n INT)")
	guest, before := connect(t, strings.Replace(s.url, "root:", "guest:", 1), false), s.state()
	for _, sql := range []string{
		createStockItems, createOrders, createOpenOrders, addColumn, "CREATE SINK s FROM moves",
		"CREATE TOPIC a (n INT)", "ALTER TOPIC moves ADD n INT", "DROP TOPIC moves", "SHOW TOPICS", "DESCRIBE TOPIC moves",
	} {
		guest.wantError(sql, "42501", "kafka.users")
	}
	wantLines(t, "after the refusals", s.state(), before...)
	guest.run("ALTER TABLE plain ADD COLUMN small SMALLINT", "DROP TABLE plain")
}

func TestRisingWaveIsGivenSecretsByName(t *testing.T) {
	s := startStandIn(t, mode{pool: "session"}, `
  registry_login: {username: app, password: pa55w0rd}
  advertised: {registry_password_secret: registry}`)
	s.wantError(createMoves, "42704", "secret not found")
	s.run("CREATE SECRET registry WITH (backend = 'meta') AS 'set by an administrator'", createMoves)
	if sent := strings.Join(s.standIn.Received(), "\n"); strings.Contains(sent, "pa55w0rd") {
		t.Errorf("the password was sent:\n%s", sent)
	}
}

func TestSettingsReachRisingWaveInItsOwnGrammar(t *testing.T) {
	for _, pool := range []string{"session", "transaction"} {
		engine, err := standin.Start(standin.Options{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(engine.Close)
		proxy := proxytest.Start(t, fmt.Sprintf(`pool: {mode: %s, size: 1}
servers: {main: {url: %q}, stream: {url: %q, preset: risingwave}}
routes: [{databases: [dev], to: stream}, {commands: [CREATE TABLE], to: stream}, {to: main}]`,
			pool, pgtest.Shared(t).URL(""), engine.URL()))
		a, b := connect(t, proxy.URL("postgres")+"&application_name=it's", false), connect(t, proxy.URL("postgres"), false)
		a.run("SET work_mem = '9MB'", "SET search_path = north", "CREATE TABLE a (n int)")
		b.run("CREATE TABLE b (n int)")
		atHome := connect(t, proxy.URL("dev")+"&application_name=psql", false)
		atHome.run("DESCRIBE north.a", "DESCRIBE public.b", "SET search_path TO north", "DESCRIBE a")
	}
}
