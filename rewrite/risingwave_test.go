package rewrite_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/rewrite"
)

func presetConfig() rewrite.Config {
	return rewrite.Config{
		Kafka: &rewrite.Kafka{
			Brokers: []string{"kafka:29092"}, Registry: "http://schema-registry:8081",
		},
		RisingWave: rewrite.RisingWave{
			Servers:       []string{"stream"},
			FunctionLinks: map[string]string{"java": "http://java:8815", "python": "http://python:8815"},
		},
	}
}

func mustCompile(tb testing.TB, config rewrite.Config) *rewrite.Rewriter {
	tb.Helper()
	r, err := rewrite.New(config)
	if err != nil {
		tb.Fatal(err)
	}
	return r
}

func mustPlan(t *testing.T, r *rewrite.Rewriter, sql string) *rewrite.Plan {
	t.Helper()
	plan, err := r.Plan(rewrite.Request{SQL: sql, Server: "stream"})
	if err != nil || plan == nil {
		t.Fatalf("%s: got %v, %v", sql, plan, err)
	}
	return plan
}

var abbreviations = strings.NewReplacer(
	"\n", " ",
	"properties.bootstrap.server='kafka:29092'", "<kafka>",
	"schema.registry = 'http://schema-registry:8081'", "<registry>",
	"scan.startup.mode='latest', scan.startup.timestamp.millis='140000000'", "<startup>",
)

func stepsOf(plan *rewrite.Plan) string {
	var steps []string
	for _, step := range plan.Steps {
		steps = append(steps, abbreviations.Replace(step.SQL))
	}
	return strings.Join(steps, "\n")
}

func TestPresetPlans(t *testing.T) {
	const (
		reader = "WITH (connector='kafka', topic='t', <kafka>, <startup>) "
		upsert = reader + "FORMAT UPSERT ENCODE AVRO (<registry>)"
		plain  = reader + "FORMAT PLAIN ENCODE AVRO (<registry>)"
	)
	r := mustCompile(t, presetConfig())
	for _, tt := range [][]string{
		{
			"CREATE TABLE IF NOT EXISTS t (sku VARCHAR, units INT, PRIMARY KEY (sku))",
			"CREATE TOPIC IF NOT EXISTS t (sku VARCHAR, units INT, PRIMARY KEY (sku)) WITH (key_format='raw')",
			"CREATE TABLE IF NOT EXISTS t (*, PRIMARY KEY (sku)) INCLUDE KEY AS sku " + upsert,
		}, {
			"CREATE TABLE t (k BYTEA NOT NULL PRIMARY KEY, a INT NOT NULL, b TEXT DEFAULT 'x;' || 'y', c BOOL AS a IS NOT NULL)",
			"CREATE TOPIC IF NOT EXISTS t (k BYTEA, a INT NOT NULL, b VARCHAR, PRIMARY KEY (k)) WITH (key_format='raw')",
			"CREATE TABLE t (a INT NOT NULL, b VARCHAR DEFAULT 'x;' || 'y', c BOOL AS a IS NOT NULL, PRIMARY KEY (k)) INCLUDE KEY AS k " + upsert,
		}, {
			"CREATE TABLE t (k TEXT PRIMARY KEY, a INT) WITH (key_format = 'avro', partitions = 3)",
			"CREATE TOPIC IF NOT EXISTS t (k VARCHAR, a INT, PRIMARY KEY (k)) WITH (partitions=3)",
			"CREATE TABLE t (k VARCHAR, a INT, PRIMARY KEY (k)) " + plain,
		}, {
			"CREATE TABLE t (k TEXT DEFAULT 'none' PRIMARY KEY, a INT) ON CONFLICT DO NOTHING",
			"CREATE TOPIC IF NOT EXISTS t (k VARCHAR, a INT, PRIMARY KEY (k))",
			"CREATE TABLE t (k VARCHAR DEFAULT 'none', a INT, PRIMARY KEY (k)) ON CONFLICT DO NOTHING " + plain,
		}, {
			"CREATE TABLE t (ts TIMESTAMP WITH TIME ZONE, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND) APPEND ONLY INCLUDE offset AS o",
			"CREATE TOPIC IF NOT EXISTS t (ts TIMESTAMPTZ)",
			"CREATE TABLE t (ts TIMESTAMPTZ, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND) APPEND ONLY INCLUDE offset AS o " + plain,
		}, {
			"CREATE SOURCE IF NOT EXISTS t INCLUDE KEY AS key INCLUDE header'app:id' AS id INCLUDE timestamp AS timestamp",
			"CREATE SOURCE IF NOT EXISTS t INCLUDE KEY AS key INCLUDE header'app:id' AS id INCLUDE timestamp AS timestamp " + plain,
		}, {
			"CREATE SOURCE t (a INT) WITH (Topic = 'other_one', scan.startup.mode = 'latest') FORMAT PLAIN ENCODE JSON",
			"CREATE SOURCE t (a INT) WITH (connector='kafka', topic='other_one', <kafka>, scan.startup.mode='latest') FORMAT PLAIN ENCODE JSON",
		}, {
			"CREATE MATERIALIZED VIEW s_1.v WITH (backfill_rate_limit = 1, primary_key = 'a') AS WITH q AS (SELECT 1 a) SELECT a FROM q",
			"CREATE MATERIALIZED VIEW s_1.v WITH (backfill_rate_limit=1) AS WITH q AS (SELECT 1 a) SELECT a FROM q",
			"DESCRIBE s_1.v",
			"CREATE TOPIC IF NOT EXISTS s_1.v (<from step 2>)",
			"CREATE SINK s_1.v_sink FROM s_1.v WITH (connector='kafka', topic='s-1.v', <kafka>, primary_key='a') FORMAT UPSERT ENCODE AVRO (<registry>)",
		},
		{`DESCRIBE MATERIALIZED VIEW "V"`, `DESCRIBE "V"`},
		{
			"CREATE FUNCTION f(INT) RETURNS TIMESTAMP WITH TIME ZONE LANGUAGE java AS 'f' WITH (a = 1)",
			"CREATE FUNCTION f(INT) RETURNS TIMESTAMP WITH TIME ZONE LANGUAGE java AS 'f' USING LINK 'http://java:8815' WITH (a = 1)",
		}, {
			"CREATE FUNCTION f(INT) RETURNS INT AS 'f' LANGUAGE Python -- external",
			"CREATE FUNCTION f(INT) RETURNS INT AS 'f' USING LINK 'http://python:8815'",
		},
	} {
		if got, want := stepsOf(mustPlan(t, r, tt[0])), strings.Join(tt[1:], "\n"); got != want {
			t.Errorf("%s\n got: %s\nwant: %s", tt[0], got, want)
		}
	}
}

func TestPresetLetsOtherStatementsThrough(t *testing.T) {
	r := mustCompile(t, presetConfig())
	for _, sql := range []string{
		"CREATE TABLE t (a INT) WITH (connector = 'datagen')", "CREATE TABLE t AS SELECT 1", "CREATE TABLE t (a INT) FROM cdc TABLE 'public.t'",
		"CREATE SOURCE s WITH (connector = 'kafka') FORMAT PLAIN ENCODE JSON", "CREATE SOURCE s FROM POSTGRES CONNECTION c",
		"CREATE FUNCTION f() RETURNS INT LANGUAGE python AS $$f$$", "CREATE FUNCTION f() RETURNS INT LANGUAGE python AS 'def f(): return 1'",
		"CREATE FUNCTION f() RETURNS INT LANGUAGE java AS 'f' USING LINK 'http://mine'",
		"ALTER TABLE t RENAME TO u", "DROP TABLE a, b", "DESCRIBE t", "DESCRIBE topic", "DESCRIBE topic.t", "SHOW TABLES", "SELECT 1",
	} {
		if plan, err := r.Plan(rewrite.Request{SQL: sql, Server: "stream"}); plan != nil || err != nil {
			t.Errorf("%s: got %v, %v", sql, plan, err)
		}
	}
	if plan, err := r.Plan(rewrite.Request{SQL: "CREATE TABLE t (a INT)", Server: "main"}); plan != nil || err != nil {
		t.Errorf("on a server without the preset: got %v, %v", plan, err)
	}
}

func TestSpellingMakesNoDifference(t *testing.T) {
	r := mustCompile(t, presetConfig())
	want := mustPlan(t, r, "CREATE TABLE shop.items (sku VARCHAR, note VARCHAR DEFAULT 'é;', PRIMARY KEY (sku))")
	for _, sql := range []string{
		"create table SHOP.Items (Sku varchar primary key, NOTE text default 'é;');",
		"-- café\r\nCREATE /* a /* b */ ; */ TABLE\r\n\"shop\" . \"items\" (\r\n\t\"sku\" character varying, -- 鍵\r\n" +
			"note VARCHAR NULL DEFAULT /* ' */ 'é;',\r\n CONSTRAINT pk PRIMARY KEY(\"sku\")\r\n) ;; -- end",
		";CREATE TABLE shop.items (PRIMARY KEY (sku), sku TEXT, note TEXT DEFAULT 'é;')",
	} {
		if got := mustPlan(t, r, sql); !reflect.DeepEqual(got, want) {
			t.Errorf("%s\n got: %s\nwant: %s", sql, stepsOf(got), stepsOf(want))
		}
	}
}

func TestMistakesHaveAPosition(t *testing.T) {
	r := mustCompile(t, presetConfig())
	for _, tt := range []struct{ sql, code, text string }{ // ^ marks the position
		{"CREATE TABLE t (a INT ^PRMARY KEY)", "42601", "PRIMARY KEY?"},
		{"CREATE TABLE t (a INT, ^PRMARY KEY (a))", "42601", "PRIMARY KEY?"},
		{"CREATE TABLE t (a INT DEFAULT 0 ^PRMARY KEY)", "42601", "PRIMARY KEY?"},
		{"CREATE TABLE t (a INT PRIMARY ^KYE)", "42601", "KYE"},
		{"CREATE TABLE t (a INT DEFAULT 1 NOT ^NUL)", "42601", "NUL"},
		{"CREATE TABLE t (a INT ^b INT)", "42601", `"b"`},
		{"CREATE TABLE t (a INT, ^)", "42601", "a name"},
		{"CREATE TABLE t (a^)", "42601", "a type"},
		{"CREATE TABLE t (a ^INTGER)", "42704", "intger"},
		{"CREATE TABLE t (a STRUCT<b ^UUID>)", "42704", "uuid"},
		{"CREATE TABLE t (a ^TIME WITH TIME ZONE)", "42704", "timetz"},
		{"CREATE TABLE t (a ^SMALLINT[])", "0A000", "Use INT"},
		{"CREATE TABLE t (a ^JSONB)", "0A000", "Use VARCHAR"},
		{"CREATE TABLE t (a ^VARCHAR(9))", "0A000", "no size"},
		{"CREATE TABLE t (a ^NUMERIC(9, 2))", "0A000", "numeric_scale = 2"},
		{"CREATE TABLE t (a MAP(^INT, INT))", "0A000", "VARCHAR"},
		{"CREATE TABLE t (a INT ^UNIQUE)", "0A000", "UNIQUE"},
		{"CREATE TABLE t (a INT, CONSTRAINT c ^CHECK (a > 0))", "0A000", "CHECK"},
		{"CREATE TABLE t (a INT) ^PARTITION BY HASH (a)", "42601", "PARTITION"},
		{"CREATE TABLE t (a INT, ^a INT)", "42701", "more than once"},
		{"CREATE TABLE t (a INT, ^PRIMARY KEY (b))", "42703", `"b"`},
		{"CREATE TABLE t (a INT PRIMARY KEY, ^PRIMARY KEY (a))", "42P16", "multiple"},
		{"CREATE TABLE t (^größe INT)", "42602", "Avro"},
		{"CREATE TABLE ^größe (a INT)", "42602", "topic = "},
		{"CREATE TABLE t (a INT PRIMARY KEY) WITH (^key_format = 'raw')", "42P16", "raw"},
		{"CREATE TABLE t (a INT) WITH (^kafka.brokers = 'elsewhere:1')", "0A000", "connector"},
		{"CREATE SOURCE s WITH (topic = 'a', ^TOPIC = 'b')", "42601", "twice"},
		{"ALTER TABLE t ADD a INT^, ADD b INT", "0A000", "one column"},
		{"ALTER TABLE t ADD COLUMN ^a INT AS 1", "0A000", "generated"},
		{"ALTER TABLE t ADD COLUMN ^a INT NOT NULL", "0A000", "DEFAULT"},
		{"CREATE TOPIC t (a ^TIMESTAMP(9))", "22023", "invalid size"},
		{"CREATE TOPIC t (a INT ^DEFAULT 1)", "0A000", "DEFAULT"},
		{"CREATE TOPIC t (a INT) WITH (^partitons = 1)", "22023", "partitons"},
		{"CREATE TOPIC t (a INT) WITH (^partitions = 0)", "22023", "whole number"},
		{"CREATE TOPIC t (a INT^", "42601", "end of input"},
		{"CREATE TOPIC t (a INT) WITH (a.b = ^'open)", "42601", "unterminated"},
		{"CREATE TOPIC t (a INT" + strings.Repeat("[]", 33) + "^)", "54000", "nest"},
		{"ALTER TOPIC t ADD ^a INT NOT NULL", "0A000", "NOT NULL"},
		{"DROP TOPIC ^'_schemas'", "42602", "underscore"},
		{"SHOW TOPICS ^t", "42601", `"t"`},
	} {
		_, err := r.Plan(rewrite.Request{SQL: strings.Replace(tt.sql, "^", "", 1), Server: "stream"})
		e, ok := errors.AsType[*rewrite.Error](err)
		if !ok || e.Code != tt.code || e.Position != strings.Index(tt.sql, "^")+1 || !strings.Contains(e.Message+e.Hint, tt.text) {
			t.Errorf("%s: got %#v", tt.sql, err)
		}
	}
}

func TestAvroSchema(t *testing.T) {
	r := mustCompile(t, presetConfig())
	for sqlType, want := range map[string]string{
		"boolean": `"boolean"`, "smallint": `"int"`, "integer": `"int"`, "bigint": `"long"`,
		"real": `"float"`, "float(24)": `"float"`, "float": `"double"`, "double": `"double"`, "double precision": `"double"`,
		"varchar(9)": `"string"`, "text": `"string"`, "jsonb": `"string"`, "bytea": `"bytes"`,
		"numeric": `{"type":"record","name":"VariableScaleDecimal","namespace":"io.debezium.data",` +
			`"fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}]}`,
		"decimal(9)":    `{"type":"bytes","logicalType":"decimal","precision":9,"scale":0}`,
		"date":          `{"type":"int","logicalType":"date"}`,
		"time":          `{"type":"long","logicalType":"time-micros"}`,
		"timestamptz":   `{"type":"long","logicalType":"timestamp-micros"}`,
		"timestamp(3)":  `{"type":"long","logicalType":"local-timestamp-micros"}`,
		"interval":      `{"type":"fixed","name":"Duration","namespace":"t.a","size":12,"logicalType":"duration"}`,
		"int[]":         `{"type":"array","items":["null","int"]}`,
		"map(text,int)": `{"type":"map","values":["null","int"]}`,
		"struct<b int>": `{"type":"record","name":"Struct","namespace":"t.a","fields":[{"name":"b","type":["null","int"],"default":null}]}`,
	} {
		got := mustPlan(t, r, "CREATE TOPIC t (a "+sqlType+")").Steps[0].Topic.ValueSchema
		if want := `{"type":"record","name":"Value","namespace":"t","fields":[{"name":"a","type":["null",` + want + `],"default":null}]}`; got != want {
			t.Errorf("%s\n got: %s\nwant: %s", sqlType, got, want)
		}
	}
}

func TestCredentialsGoOnlyToTheDeploymentsAddresses(t *testing.T) {
	config := presetConfig()
	config.Kafka.TLS, config.Kafka.CAFile, config.Kafka.Mechanism = true, "/ca.pem", "PLAIN"
	config.Kafka.Login = rewrite.Login{User: "app", Password: "hidden", Secret: "ops.kafka"}
	config.Kafka.RegistryLogin = rewrite.Login{User: "app", Password: "it's", Literal: true}
	const (
		broker = "<kafka>, properties.security.protocol='SASL_SSL', properties.sasl.mechanism='PLAIN', properties.sasl.username='app', " +
			"properties.sasl.password=SECRET ops.kafka, properties.ssl.ca.location='/ca.pem'"
		registry = "(<registry>, schema.registry.username='app', schema.registry.password='it''s')"
	)
	r := mustCompile(t, config)
	for clause, want := range map[string][2]bool{
		"":                                   {true, true},
		"WITH (properties.client.id = 'me')": {true, true},
		"WITH (properties.bootstrap.server = 'mine:1')":              {false, true},
		`WITH ("Properties"."bootstrap.server" = 'mine:1')`:          {false, true},
		"WITH (kafka.brokers = 'mine:1')":                            {false, true},
		"WITH (broker.rewrite.endpoints = '{}')":                     {false, true},
		"WITH (properties.security.protocol = 'SASL_PLAINTEXT')":     {false, true},
		"WITH (schema.registry = 'http://mine')":                     {true, false},
		"FORMAT PLAIN ENCODE AVRO (schema.registry = 'http://mine')": {true, false},
	} {
		sql := stepsOf(mustPlan(t, r, "CREATE SOURCE s "+clause))
		has := [2]bool{strings.Contains(sql, broker), strings.Contains(sql, registry)}
		if some := [2]bool{strings.Contains(sql, "sasl.password"), strings.Contains(sql, "registry.password")}; has != want || some != want {
			t.Errorf("%s: %s", clause, sql)
		}
	}
	explained, err := r.Explain(rewrite.Request{SQL: "CREATE SOURCE s", Server: "stream"})
	if err != nil || !strings.Contains(stepsOf(explained), "schema.registry.password='"+rewrite.Mask+"'") {
		t.Errorf("explained as %v, %v", explained, err)
	}
}

func TestConfiguredNamesAndForms(t *testing.T) {
	config := presetConfig()
	config.Kafka.TopicName, config.RisingWave.AvroKeys = "{{dashes .Database}}.{{.Default}}", true
	plan, err := mustCompile(t, config).Plan(rewrite.Request{
		SQL: "CREATE TABLE a_b (k TEXT PRIMARY KEY, v INT)", Server: "stream", Database: "d_1", Schema: "s_1",
	})
	if err != nil {
		t.Fatal(err)
	}
	if topic := plan.Steps[0].Topic; topic.Topics[0] != "d-1.s-1.a-b" || topic.KeySchema == "" || !plan.AssumesSchema {
		t.Errorf("got %+v", topic)
	}
}

// BenchmarkPlan plans a table of several widths, with 100 rules that do not match.
func BenchmarkPlan(b *testing.B) {
	config := presetConfig()
	for i := range 100 {
		config.Rules = append(config.Rules, newRule(b, "CREATE TABLE", "{{.Statement}}", "GRANT SELECT ON {{.Name}} TO reporting"))
		config.Rules[i].Names = []string{fmt.Sprintf("team%d_*", i)}
	}
	r, types := mustCompile(b, config), []string{"VARCHAR", "BIGINT NOT NULL", "DOUBLE PRECISION", "TIMESTAMPTZ", "NUMERIC", "INT DEFAULT 0"}
	for _, width := range []int{5, 50, 1600} {
		var columns strings.Builder
		for i := range width {
			fmt.Fprintf(&columns, "column_%d %s, ", i, types[i%len(types)])
		}
		for _, tt := range []struct{ name, table string }{{"preset", "wide"}, {"rule", "team99_wide"}} {
			req := rewrite.Request{SQL: "CREATE TABLE " + tt.table + " (" + columns.String() + "PRIMARY KEY (column_0))", Server: "stream"}
			b.Run(fmt.Sprintf("%s/columns=%d", tt.name, width), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if plan, err := r.Plan(req); plan == nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

// BenchmarkLongStatement plans a table made from 3 MB of rows, with and without
// a rule for its name.
func BenchmarkLongStatement(b *testing.B) {
	rule := newRule(b, "CREATE TABLE", "{{.Statement}}", "GRANT SELECT ON {{.Name}} TO reporting")
	rule.Names = []string{"matched"}
	r, rows := mustCompile(b, rewrite.Config{Rules: []rewrite.Rule{rule}}), numbered("(%d, 'some text in a row'), ", 100_000)
	for _, name := range []string{"matched", "other"} {
		req := rewrite.Request{SQL: "CREATE TABLE " + name + " AS VALUES " + rows + "(0, '')"}
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if plan, err := r.Plan(req); err != nil || (plan != nil) != (name == "matched") {
					b.Fatal(plan, err)
				}
			}
		})
	}
}

// BenchmarkManyRules compiles rules that each have a variable, and then finds
// that none of them matches.
func BenchmarkManyRules(b *testing.B) {
	for _, n := range []int{100, 5000} {
		config := rewrite.Config{Vars: make(map[string]string)}
		for i := range n {
			rule := newRule(b, "CREATE TABLE", "{{.Statement}}", fmt.Sprintf("GRANT SELECT ON {{.Name}} TO {{ident .Vars.team%d}}", i))
			rule.Names = []string{fmt.Sprintf("team%d.*", i)}
			config.Rules, config.Vars[fmt.Sprint("team", i)] = append(config.Rules, rule), "reporting"
		}
		b.Run(fmt.Sprint("new/rules=", n), func(b *testing.B) {
			for b.Loop() {
				mustCompile(b, config)
			}
		})
		r := mustCompile(b, config)
		b.Run(fmt.Sprint("miss/rules=", n), func(b *testing.B) {
			for b.Loop() {
				if plan, err := r.Plan(rewrite.Request{SQL: "CREATE TABLE t (n int)"}); plan != nil || err != nil {
					b.Fatal(plan, err)
				}
			}
		})
	}
}
