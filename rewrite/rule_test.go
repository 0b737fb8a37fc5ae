package rewrite_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/rewrite"
	"github.com/pgshunt/pgshunt/router"
)

func newRule(tb testing.TB, commands string, steps ...string) rewrite.Rule {
	tb.Helper()
	set, err := router.ParseCommands(commands)
	if err != nil {
		tb.Fatal(err)
	}
	rule := rewrite.Rule{Commands: set}
	for _, sql := range steps {
		rule.Steps = append(rule.Steps, rewrite.RuleStep{SQL: sql})
	}
	return rule
}

// planWith plans a statement under one rule for its command.
func planWith(t *testing.T, sql string, steps ...string) (*rewrite.Plan, error) {
	t.Helper()
	return mustCompile(t, rewrite.Config{
		Rules: []rewrite.Rule{newRule(t, router.Scan([]byte(sql)).String(), steps...)},
		Vars:  map[string]string{"raw": "a'b", "size": "64"},
	}).Plan(rewrite.Request{SQL: sql, User: "Ann", Database: "shop", Server: "main"})
}

func TestTemplates(t *testing.T) {
	const table = `CREATE TABLE IF NOT EXISTS s."O'x" (id int PRIMARY KEY, "a,b" numeric(9, 2) NOT NULL DEFAULT 0, CHECK (id > 0)) WITH (FillFactor = 70)`
	for _, tt := range []struct{ sql, template, want string }{
		{table, "X {{.Command}} {{.Name}} {{.Schema}} {{.Object}} {{.User}} {{.Database}} {{.Conditional}}", `X CREATE TABLE s."O'x" s "O'x" "Ann" shop true`},
		{table, "X {{.Columns}} / {{.Key}} / {{.Options}} / {{.Option `fillfactor`}}", `X id int, "a,b" numeric(9, 2) NOT NULL / id / fillfactor=70 / '70'`},
		{table, "X {{range .Columns}}[{{literal .Name}} {{.Definition}}]{{end}}", `X ['id' id int PRIMARY KEY]['a,b' "a,b" numeric(9, 2) NOT NULL DEFAULT 0]`},
		{table, `X '{{.Name}}', '{{.Object}}' "{{.Object}} 2" {{.Name}}_log Log_{{.Object}}`, `X 's."O''x"', 'O''x' "O'x 2" s."O'x_log" "log_O'x"`},
		{table, "X /* {{.Object}} */ Y -- {{.Name}}\nZ", "X /*  */ Y -- \nZ"},
		{table, "DO $$ X {{.Name}} '{{.Object}}' $$", `DO $pgshunt$ X s."O'x" 'O''x' $pgshunt$`},
		{table, "X {{.Vars.size}}MB '{{.Vars.raw}}' {{ident .Vars.raw}} {{literal .Vars.raw}}", `X 64MB 'a''b' "a'b" 'a''b'`},
		{table, `X {{if eq .Schema "s"}}yes{{end}}`, "X yes"},
		{`CREATE TABLE "a\" ()`, `X '{{.Object}}' E'\n{{.Object}}'`, "X E'a\\\\' E'\na\\\\'"},
		{"CREATE SUBSCRIPTION s 'more' X", "X 'secret'\n{{.Body}}", "X 'secret'\n/**/'more' X"},
		{"CREATE TABLE t (a int) -- note\n AS SELECT 1 -- end", `{{.Before "AS"}} Y {{.From "as"}} Z`, "CREATE TABLE t (a int) Y AS SELECT 1 Z"},
		{"CREATE UNIQUE INDEX CONCURRENTLY i ON ONLY s.t (a)", "X {{.Name}} {{.Table}}", "X s.i s.t"},
		{"CREATE INDEX ON t (a)", "X {{if .Name}}named{{end}} {{.Table}}", "X  t"},
		{"create or replace recursive view v (a) as select", "X {{.Name}} {{.Body}}", "X v (a) as select"},
		{"CREATE USER bob LOGIN", "X {{.Name}} {{.Body}}", "X bob LOGIN"},
		{"DROP FUNCTION IF EXISTS f(int, int), s.g CASCADE", "X {{.Names}} {{.Body}}", "X f, s.g CASCADE"},
		{"TRUNCATE TABLE ONLY a, b", "X {{.Names}}", "X a, b"},
		{"CREATE TABLE t (a int REFERENCES u ON DELETE SET DEFAULT, b storage, c s.options NOT NULL)", "X {{.Columns}}", "X a int, b storage, c s.options NOT NULL"},
		{"CREATE TABLE t (a, b) AS VALUES (1, 2)", "X {{.Columns}}", "X a, b"},
		{"CREATE FUNCTION left(int) RETURNS int RETURN 1", "X {{.Name}}", `X "left"`},
		{"TRUNCATE ONLY (a), b CASCADE", "X {{.Names}} {{.Body}}", "X a, b CASCADE"},
		{"TRUNCATE a *, b", "X {{.Names}}", "X a, b"},
		{"CREATE VIEW s.as AS SELECT (1)", "X {{.Name}}", `X s."as"`},
		{"GRANT ALL ON t TO bob", "REVOKE {{.Body}}", "REVOKE ALL ON t TO bob"},
	} {
		plan, err := planWith(t, tt.sql, tt.template)
		if err != nil || plan == nil || plan.Steps[0].SQL != tt.want {
			t.Errorf("%s\n got: %+v, %v\nwant: %s", tt.template, plan, err, tt.want)
		}
	}
}

func TestRuleRefusesWhatItCannotServe(t *testing.T) {
	for _, tt := range []struct{ sql, want string }{
		{"DROP TABLE a, b", "one object at a time"},
		{"CREATE INDEX ON t (a)", "needs a name"},
		{"CREATE TABLE t AS SELECT $1", "parameters"},
	} {
		if _, err := planWith(t, tt.sql, "X {{.Name}}"); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%s: got %v", tt.sql, err)
		}
	}
}

func TestMatching(t *testing.T) {
	byName, byClient := newRule(t, "CREATE", "X"), newRule(t, "DROP", "X")
	byName.Names = []string{"log_*", "audit.*", "public.one"}
	byClient.Users, byClient.Databases, byClient.Servers = []string{"ann"}, []string{"shop"}, []string{"main"}
	r := mustCompile(t, rewrite.Config{Rules: []rewrite.Rule{byName, byClient}})
	for req, want := range map[rewrite.Request]bool{
		{SQL: "CREATE TABLE LOG_1 ()"}:               true,
		{SQL: `CREATE VIEW s."log_a/b" AS SELECT`}:   true,
		{SQL: "CREATE TABLE audit.t ()"}:             true,
		{SQL: "CREATE TABLE one ()"}:                 true,
		{SQL: `CREATE TABLE "LOG_1" ()`}:             false,
		{SQL: "CREATE TABLE s.one ()"}:               false,
		{SQL: "CREATE LOCAL TEMP TABLE log_1 ()"}:    false,
		{SQL: "CREATE TABLE pg_temp.log_1 ()"}:       false,
		{SQL: "CREATE TABLE log_1 ("}:                false,
		{SQL: "CREATE SOURCE log_1 FROM POSTGRES"}:   false,
		{SQL: "CREATE CONNECTION log_1 TO POSTGRES"}: false,

		{SQL: "DROP TABLE t", User: "ann", Database: "shop", Server: "main"}: true,
		{SQL: "DROP TABLE t", User: "bob", Database: "shop", Server: "main"}: false,
		{SQL: "DROP TABLE t", User: "ann", Database: "dev", Server: "main"}:  false,
		{SQL: "DROP TABLE t", User: "ann", Database: "shop", Server: "ddl"}:  false,
	} {
		if plan, err := r.Plan(req); err != nil || (plan != nil) != want {
			t.Errorf("%+v: got %v, %v", req, plan, err)
		}
	}
}

func TestModeAndDefaultUndo(t *testing.T) {
	for _, tt := range []struct {
		sql  string
		mode rewrite.Mode
		undo string
	}{
		{"CREATE UNLOGGED TABLE IF NOT EXISTS s.t ()", rewrite.Transactional, "DROP TABLE s.t"},
		{"CREATE OR REPLACE VIEW v AS SELECT", rewrite.Transactional, ""},
		{"CREATE SCHEMA AUTHORIZATION bob", rewrite.Transactional, ""},
		{"CREATE INDEX CONCURRENTLY i ON s.t (a)", rewrite.Standalone, "DROP INDEX s.i"},
		{"CREATE DATABASE d", rewrite.Standalone, "DROP DATABASE d"},
		{"REINDEX (CONCURRENTLY) TABLE t", rewrite.Standalone, ""},
		{"REINDEX TABLE t", rewrite.Transactional, ""},
		{"ALTER TABLE t DETACH PARTITION p CONCURRENTLY", rewrite.Standalone, ""},
		{"ALTER SUBSCRIPTION s REFRESH PUBLICATION", rewrite.Standalone, ""},
		{"REFRESH MATERIALIZED VIEW CONCURRENTLY v", rewrite.Transactional, ""},
	} {
		plan, err := planWith(t, tt.sql, "{{.Statement}}")
		if err != nil {
			t.Fatal(err)
		}
		if step := plan.Steps[0]; step.Mode != tt.mode || step.Undo != tt.undo || !step.Own {
			t.Errorf("%s: got %+v", tt.sql, step)
		}
	}
}

// earlier is a plan that has run one step.
type earlier struct {
	rewrite.Progress
	result rewrite.Result
}

func (e earlier) Result(int) rewrite.Result { return e.result }

func TestStepReadsEarlierRows(t *testing.T) {
	rule := newRule(t, "CREATE TABLE", "SELECT", "X {{range .Steps.found}}({{ident .name}}, {{.name}}, {{.note}}){{end}}")
	rule.Steps[0].Name = "found"
	plan := mustPlan(t, mustCompile(t, rewrite.Config{Rules: []rewrite.Rule{rule}}), "CREATE TABLE t ()")
	step, err := plan.Steps[1].Resolve(earlier{result: rewrite.Result{
		Columns: []string{"name", "note"}, Rows: [][][]byte{{[]byte("a'; b"), nil}, {[]byte("c"), {}}},
	}})
	if want := `X ("a'; b", 'a''; b', NULL)(c, 'c', '')`; err != nil || step.SQL != want {
		t.Errorf("got %s, %v\nwant %s", step.SQL, err, want)
	}
}

func TestRedact(t *testing.T) {
	r := mustCompile(t, rewrite.Config{
		Secrets: map[string]string{"dsn": "host=h password='one two'", "empty": ""},
		Vars:    map[string]string{"url": "postgres://app:three@h/db"},
		Rules:   []rewrite.Rule{newRule(t, "CREATE SUBSCRIPTION", "X 'host=h password=four'")},
	})
	got := r.Redact("'host=h password=''one two''', one two, app:three, four.")
	if want := strings.ReplaceAll("'*', *, app:*, *.", "*", rewrite.Mask); got != want {
		t.Errorf("got %s", got)
	}
}

func TestDerivedNameNeverBecomesTheClientsOwn(t *testing.T) {
	for name, want := range map[string]string{
		strings.Repeat("n", 62): "", strings.Repeat("n", 63): "42622", strings.Repeat("n", 70): "42622",
	} {
		_, err := planWith(t, "CREATE TABLE "+name+" ()", "{{.Statement}}", `TABLE "{{.Object}}"`, "DROP TABLE IF EXISTS {{.Name}}_log")
		if got := sqlState(err); got != want {
			t.Errorf("%d bytes: got %v, want SQLSTATE %q", len(name), err, want)
		}
	}
}

func sqlState(err error) string {
	if e, ok := errors.AsType[*rewrite.Error](err); ok {
		return e.Code
	}
	return ""
}

func TestLimits(t *testing.T) {
	config := presetConfig()
	config.Rules = []rewrite.Rule{newRule(t, "CREATE TABLE", "{{.Statement}}")}
	config.Rules[0].Names = []string{"matched"}
	r := mustCompile(t, config)
	rows := " AS VALUES " + strings.Repeat("(1),", 1<<18) + "(1)"
	for _, tt := range []struct{ name, sql, want string }{
		{"many tokens", "CREATE TABLE matched" + rows, "54000"},
		{"many tokens and no rule", "CREATE TABLE other" + rows, ""},
		{"a wide key", "CREATE TOPIC t (" + numbered("c%d INT, ", 200) + "PRIMARY KEY (" + numbered("c%d, ", 199) + "c199))", "54000"},
		{"a long schema", "CREATE TOPIC t (" + strings.Repeat("n", 5000) + " STRUCT<" + numbered("c%d INTERVAL, ", 1000) + "z INT>)", "54000"},
	} {
		if plan, err := r.Plan(rewrite.Request{SQL: tt.sql, Server: "main"}); plan != nil || sqlState(err) != tt.want {
			t.Errorf("%s: got %v, want SQLSTATE %q and no plan", tt.name, err, tt.want)
		}
	}
}

func numbered(format string, n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i)
	}
	return b.String()
}

func TestNameIsFoundWhateverFollowsIt(t *testing.T) {
	rule := newRule(t, "ALTER TABLE", "X")
	rule.Names = []string{"s.as"}
	r := mustCompile(t, rewrite.Config{Rules: []rewrite.Rule{rule}})
	for _, rest := range []string{"", " ALTER c SET DEFAULT ARRAY[f(1)]", " ADD c int GENERATED ALWAYS AS (1) STORED", " /* ( */ RENAME TO u;"} {
		mustPlan(t, r, "ALTER TABLE s.as"+rest)
		mustPlan(t, r, "ALTER TABLE ONLY (s.as)"+rest)
	}
}

func TestEarliestRuleWinsWhateverItsPattern(t *testing.T) {
	patterns := []string{"s.log_2*", "log_20", "*_b", "log*", "public.?", `x\*`, ""}
	var config rewrite.Config
	for _, pattern := range patterns {
		rule := newRule(t, "DROP TABLE", "X")
		rule.Name, rule.Names = "<"+pattern+">", strings.Fields(pattern)
		config.Rules = append(config.Rules, rule)
	}
	r := mustCompile(t, config)
	for names, want := range map[string]string{
		"s.log_20": "s.log_2*", "log_20": "log_20", "log_201": "log*", "log_b": "*_b", "log": "log*", "t": "public.?",
		"s.t": "", `"x*"`: `x\*`, "log, t, log_20": "log_20",
	} {
		if got := mustPlan(t, r, "DROP TABLE "+names).Origin; got != "rewrite rule <"+want+">" {
			t.Errorf("%s: matched by %s, want <%s>", names, got, want)
		}
	}
}
