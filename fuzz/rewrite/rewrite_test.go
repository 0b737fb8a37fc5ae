package rewrite_test

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/pgshunt/pgshunt/rewrite"
	"github.com/pgshunt/pgshunt/router"
)

func newRewriter(f *testing.F, steps ...rewrite.RuleStep) *rewrite.Rewriter {
	f.Helper()
	config := rewrite.Config{
		Kafka:      &rewrite.Kafka{Brokers: []string{"kafka:1"}, Registry: "http://registry"},
		RisingWave: rewrite.RisingWave{Servers: []string{"stream"}, FunctionLinks: map[string]string{"python": "http://python"}},
	}
	if steps != nil {
		config.Rules = []rewrite.Rule{{Steps: steps, Servers: []string{"main"}}}
		for c := range router.Command(router.NumCommands) {
			if rewrite.Rewritable(c) {
				config.Rules[0].Commands.Add(c)
			}
		}
	}
	r, err := rewrite.New(config)
	if err != nil {
		f.Fatal(err)
	}
	return r
}

// FuzzRewritePlan checks that any statement gives a placed error or a plan of
// whole statements, that comments around it change nothing, and that a topic
// step means what it shows.
func FuzzRewritePlan(f *testing.F) {
	for _, sql := range []string{
		"CREATE TABLE IF NOT EXISTS s.t (k TEXT PRIMARY KEY, a INT DEFAULT 1 NOT NULL, b INT AS a + 1) WITH (partitions = 2)",
		"CREATE TABLE t (a STRUCT<b INT, c STRUCT<d MAP(TEXT, INT)>>[], WATERMARK FOR a AS a) APPEND ONLY INCLUDE key AS k",
		"CREATE SOURCE s (a INT) INCLUDE header'x' AS h WITH (topic = 'a') FORMAT PLAIN ENCODE AVRO (a = 1)",
		"CREATE MATERIALIZED VIEW v WITH (primary_key = 'a') AS SELECT 1",
		"CREATE FUNCTION f() RETURNS INT LANGUAGE python AS 'f' WITH (a = 1)",
		"CREATE TOPIC t (a NUMERIC(9, 2) NULL, b TIME, PRIMARY KEY (a)) WITH (retention.ms = 1)",
		"CREATE TOPIC t (a INT) WITH (retention.ms = -1, a.b = * 1)",
		"ALTER TOPIC 'a' ADD b INTERVAL", "DROP TOPIC IF EXISTS a, 'b'", "DESCRIBE TOPIC a", "SHOW TOPICS",
		"ALTER TABLE t ADD COLUMN a INT", "DROP MATERIALIZED VIEW v", "DESCRIBE MATERIALIZED VIEW v",
		"CREATE UNIQUE INDEX CONCURRENTLY i ON t (a)", "DROP FUNCTION f(int), g",
	} {
		f.Add(sql, true)
		f.Add(sql, false)
	}
	r := newRewriter(f, rewrite.RuleStep{SQL: `X {{.Names}} {{.Columns}} {{.Key}} {{.Options}} {{.Before "AS"}} {{.Body}} Y`})
	f.Fuzz(func(t *testing.T, sql string, preset bool) {
		req := rewrite.Request{SQL: sql, Server: map[bool]string{true: "stream", false: "main"}[preset]}
		statements := router.Analyze([]byte(sql), req.Dialect).Statements
		plan, err := r.Plan(req)
		if e, ok := errors.AsType[*rewrite.Error](err); err != nil && (!ok || len(e.Code) != 5 || e.Position < 0 || e.Position > len(sql)+1) {
			t.Fatalf("bad error %#v", err)
		}
		if plan == nil || len(statements) != 1 {
			return
		}
		req.SQL = "/* é */\r\n" + sql + "\r\n; -- end"
		padded, err := r.Plan(req)
		if err != nil || padded == nil || !slices.EqualFunc(plan.Steps, padded.Steps, func(a, b rewrite.Step) bool { return a.SQL == b.SQL }) {
			t.Fatalf("comments changed %+v to %+v, %v", plan, padded, err)
		}
		for _, step := range plan.Steps {
			for token := range router.Tokens([]byte(step.SQL), req.Dialect) {
				if token.Kind == router.Unterminated {
					t.Fatalf("an open quote in %s", step.SQL)
				}
			}
			if step.Topic != nil {
				checkTopicStep(t, r, step)
			}
		}
	})
}

func checkTopicStep(t *testing.T, r *rewrite.Rewriter, step rewrite.Step) {
	t.Helper()
	for _, schema := range []string{step.Topic.KeySchema, step.Topic.ValueSchema, step.Topic.Field} {
		if schema != "" && !json.Valid([]byte(schema)) {
			t.Fatalf("not JSON: %s", schema)
		}
	}
	again, err := r.Plan(rewrite.Request{SQL: step.SQL})
	if err != nil || !reflect.DeepEqual(again.Steps[0].Topic, step.Topic) {
		t.Fatalf("%s does not give %+v: %v", step.SQL, step.Topic, err)
	}
}

// FuzzRewriteQuoting checks that a name is still that name, and one token,
// wherever a template puts it.
func FuzzRewriteQuoting(f *testing.F) {
	for _, name := range []string{"t", "a'b", `a"b`, `a\`, "$$", "$pgshunt", "*/ --\n", "select", "__pgshunt_hole_0__"} {
		f.Add(name, false)
		f.Add(name, true)
	}
	const places = `{{.Name}}, {{literal .Object}}, '<{{.Object}}>', "{{.Object}}!", {{.Name}}_x /* {{.Name}} */ -- {{.Object}}` + "\n"
	r := newRewriter(f, rewrite.RuleStep{SQL: "X " + places + " $$" + places + "$$"})
	f.Fuzz(func(t *testing.T, name string, backslashEscapes bool) {
		if name == "" || strings.Contains(name, "\x00") { // no message can carry a NUL
			return
		}
		d := router.Dialect{BackslashEscapes: backslashEscapes}
		plan, err := r.Plan(rewrite.Request{SQL: "CREATE TABLE " + router.QuoteIdent(name) + " ()", Dialect: d, Server: "main"})
		const longestName = 63
		if e, ok := errors.AsType[*rewrite.Error](err); ok && e.Code == "42622" && len(name) > longestName-utf8.UTFMax {
			return // the server would cut off the suffix
		}
		if err != nil {
			t.Fatal(err)
		}
		values := func(sql string) (list []string) {
			for token := range router.Tokens([]byte(sql), d) {
				list = append(list, token.Value())
			}
			return list
		}
		want := []string{name, ",", name, ",", "<" + name + ">", ",", name + "!", ",", name + "_x"}
		got := values(plan.Steps[0].SQL)
		if len(got) != len(want)+2 || !slices.Equal(got[1:len(got)-1], want) || !slices.Equal(values(got[len(got)-1]), want) {
			t.Fatalf("%q became %s", name, plan.Steps[0].SQL)
		}
	})
}
