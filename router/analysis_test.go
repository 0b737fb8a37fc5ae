package router_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/router"
)

func analyze(sql string) *router.Analysis { return router.Analyze([]byte(sql), router.Dialect{}) }

func TestEffects(t *testing.T) {
	for want, texts := range map[router.Effects][]string{
		0: {
			"SELECT 1", "(VALUES (1)) UNION (TABLE t);", "WITH x AS (SELECT 1) SELECT * FROM x",
			`SELECT 'for update', "into", t.update, t.into /* ; DELETE */ FROM t`,
			"SELECT substring(a FROM 1 FOR 2), pg_advisory_xact_lock(1), currval FROM t",
			"SELECT current_setting('app.user', true), pg_catalog.current_setting('work_mem'::text)",
			"SHOW ALL", "COMMIT", "FETCH c", "PREPARE TRANSACTION 'x'", "SET CONSTRAINTS ALL DEFERRED",
			"SET TRANSACTION READ ONLY", "SET LOCAL TRANSACTION ISOLATION LEVEL SERIALIZABLE",
			"SET CONSTRAINTS " + strings.Repeat("c, ", 40) + "d DEFERRED",
			"BEGIN READ", "BEGIN, READ ONLY", "BEGIN READ ONLY,", "BEGIN WORK TRANSACTION", `BEGIN "work"`, "(BEGIN)",
		},
		router.Writes: {
			"SELECT * FROM t FOR UPDATE", "SELECT * FROM t FOR NO KEY UPDATE OF t SKIP LOCKED",
			"SELECT * FROM (SELECT 1 FROM t for/**/share) s", "SELECT * FROM t FOR KEY SHARE",
			"WITH u AS (UPDATE t SET n=1 RETURNING id) SELECT * FROM u",
			"INSERT INTO temp VALUES (1)", "EXPLAIN SELECT 1", "nonsense", "SELECT 'open", "SELECT (1", "SELECT 1)",
			"ALTER ROLE password NOLOGIN", "ALTER ROLE r RENAME TO password", "ALTER ROLE r IN DATABASE password RESET ALL",
			"ALTER ROLE r SET password = 1", "CREATE ROLE r PASSWORD 'x'",
			"COPY (SELECT * FROM stdin) TO STDOUT", "COPY t FROM 'stdin'", "DECLARE c CURSOR WITHOUT HOLD FOR SELECT 1",
		},
		router.Writes | router.SetsPassword:                    {"ALTER ROLE r PASSWORD 'x'", "alter user password with encrypted password null"},
		router.Writes | router.CopiesIn:                        {"COPY t (a) FROM STDIN (FORMAT csv)", "copy t from stdout"},
		router.Writes | router.Listens:                         {"LISTEN c"},
		router.Writes | router.Prepares:                        {"PREPARE p AS SELECT 1"},
		router.Writes | router.HoldsCursor:                     {"DECLARE c SCROLL CURSOR WITH HOLD FOR SELECT 1"},
		router.Writes | router.Releases:                        {"UNLISTEN *", "DROP TABLE t"},
		router.Writes | router.MakesTable:                      {"SELECT 1 AS n INTO t2", "SELECT 1.into t", "EXPLAIN ANALYZE CREATE TABLE t AS SELECT 1"},
		router.Writes | router.MakesTable | router.CreatesTemp: {"SELECT 1 INTO TEMP x", "EXPLAIN ANALYZE CREATE TEMP TABLE x AS SELECT 1"},
		router.Writes | router.CreatesTemp: {
			"CREATE TEMP TABLE x(i int)", "CREATE OR REPLACE LOCAL TEMPORARY VIEW v AS SELECT 1",
			`CREATE TABLE "pg_temp".x()`, "CREATE TABLE pg_temp_3.x()",
		},
		router.Writes | router.Taints: {
			"DO $$ BEGIN END $$", "LOAD 'x'", `SELECT U&"!0066" UESCAPE '!'()`, "SELECT $" + strings.Repeat("t", 200) + "$",
		},
		router.Writes | router.Taints | router.SeesSession: {"UPDATE ONLY pg_catalog.pg_settings SET setting = '1'"},
		router.Writes | router.SeesSession:                 {"UPDATE t SET a = (SELECT count(*) FROM pg_settings)"},
		router.Taints: {
			"SELECT setseed(0.5)", "SELECT dblink_connect('x')", "SELECT set_config($1, 'x', false)",
			"SELECT set_config('a' || 'b', 'x', $1)", "SELECT set_config('abc'::varchar(2), 'x', false)",
		},
		router.Taints | router.ChangesSettings: {"SET seed = 0.5", "SELECT set_config('SEED', '0', true)"},
		router.ChangesSettings:                 {"SELECT set_config($1, 'x', true)", "RESET ALL"},
		router.Writes | router.Prepares | router.ChangesSettings | router.Taints: {
			"PREPARE p AS SELECT set_config('a.b', $1, false)",
		},
		router.TakesAdvisoryLock: {
			"SELECT pg_try_advisory_lock(1)", `SELECT pg_catalog."pg_advisory_lock_shared" /**/ (1)`,
			`SELECT U&"\0070g_advisory_lock"(1)`, "SELECT (1).pg_advisory_lock",
		},
		router.Releases:      {"SELECT pg_advisory_unlock_all()", "CLOSE c", "DEALLOCATE p", "DISCARD TEMP"},
		router.ReadsSequence: {"SELECT currval('s')", "SELECT LASTVAL()"},
		router.ListsPrepared: {"TABLE pg_prepared_statements"},
		router.SeesSession: {
			"SELECT pg_backend_pid()", "SELECT * FROM pg_stat_activity", "SELECT current_setting($1)",
			"SELECT current_setting('Transaction_Read_Only')", "SELECT ('transaction_read_only').current_setting",
		},
		router.PlainBegin: {
			"BEGIN", "begin work", "START TRANSACTION READ WRITE, NOT DEFERRABLE",
			"BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY", "BEGIN READ WRITE, READ ONLY",
		},
		router.PlainBegin | router.ReadOnlyBegin: {"BEGIN READ ONLY", "BEGIN TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;"},
		router.PlainBegin | router.Writes:        {"BEGIN; DELETE FROM t; END"},
	} {
		for _, sql := range texts {
			a := analyze(sql)
			if a.Effects != want {
				t.Errorf("%s: effects %v, want %v", sql, a.Effects, want)
			}
			if plain := want == 0 && router.Scan([]byte(sql)) == router.Select; a.PlainRead() != plain {
				t.Errorf("%s: PlainRead = %t", sql, a.PlainRead())
			}
		}
	}
}

func TestStatements(t *testing.T) {
	for _, want := range [][]string{
		{"SELECT: SELECT ';'", "SELECT: (SELECT 2)"},
		{"CREATE RULE: CREATE RULE r AS ON INSERT TO t DO (DELETE FROM a; DELETE FROM b)", "COMMIT: END"},
		{"CREATE FUNCTION: CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN a THEN 1 END; SELECT 1 AS end; END", "COMMIT: END"},
		{"CREATE PROCEDURE: CREATE PROCEDURE p() BEGIN ATOMIC END", "BEGIN: BEGIN"},
		{"CREATE FUNCTION: CREATE FUNCTION f(begin atomic) RETURNS int RETURN 1", "SELECT: SELECT begin atomic FROM t", "COMMIT: END"},
		{"INSERT: WITH update AS (SELECT 1), d AS (DELETE FROM t) INSERT INTO t SELECT 1", "SELECT: WITH a AS (TABLE t) SELECT 1 FROM t FOR UPDATE"},
		{"UNKNOWN: DEALLOCATE", "UNKNOWN: DEALLOCATE a b", "UNKNOWN: DEALLOCATE ALL b"},
	} {
		sql := "; /* first */ "
		for _, s := range want {
			_, text, _ := strings.Cut(s, ": ")
			sql += text + " -- last\n;;"
		}
		var got []string
		a := analyze(sql)
		for _, s := range a.Statements {
			got = append(got, fmt.Sprintf("%v: %s", s.Command, sql[s.Start:s.End]))
		}
		if !slices.Equal(got, want) || a.PlainRead() || a.Names != nil {
			t.Errorf("plain %t, names %v\n got %q\nwant %q", a.PlainRead(), a.Names, got, want)
		}
	}
}

func TestSettings(t *testing.T) {
	type changes = []router.SettingChange
	for sql, want := range map[string]changes{
		`SET "Work_Mem" TO '1MB'`:                   {{Name: "work_mem"}},
		"SET SESSION app.User.id = 1":               {{Name: "app.user.id"}},
		"SET LOCAL a.b TO DEFAULT":                  {{Name: "a.b", Reset: true, Local: true}},
		`SET a.b = "default"`:                       {{Name: "a.b"}},
		"SET local.x = 1":                           {{Name: "local.x"}},
		"SET work_mem FROM CURRENT":                 {{Name: "work_mem"}},
		"SET TIME ZONE 'UTC'":                       {{Name: "timezone"}},
		"SET TIME ZONE LOCAL":                       {{Name: "timezone", Reset: true}},
		"SET LOCAL TIME ZONE DEFAULT":               {{Name: "timezone", Reset: true, Local: true}},
		"SET NAMES 'SJIS'":                          {{Name: "client_encoding"}},
		"SET NAMES":                                 {{Name: "client_encoding", Reset: true}},
		"SET SCHEMA 'a'":                            {{Name: "search_path"}},
		"SET ROLE NONE":                             {{Name: "role"}},
		"SET SESSION SESSION AUTHORIZATION bob":     {{Name: "session_authorization"}},
		"SET SESSION AUTHORIZATION DEFAULT":         {{Name: "session_authorization", Reset: true}},
		"SET XML OPTION DOCUMENT":                   {{Name: "xmloption"}},
		"SET transaction_read_only = on":            {{Name: "transaction_read_only", Local: true}},
		"RESET TIME ZONE":                           {{Name: "timezone", Reset: true}},
		"RESET SESSION AUTHORIZATION":               {{Name: "session_authorization", Reset: true}},
		"RESET ROLE":                                {{Name: "role", Reset: true}},
		"RESET a.b":                                 {{Name: "a.b", Reset: true}},
		"RESET ALL":                                 {{Reset: true}},
		"DISCARD ALL":                               {{Reset: true}},
		"DISCARD PLANS":                             nil,
		"ALTER ROLE r SET a.b = 1":                  nil,
		"SELECT set_config('search_path','',false)": {{Name: "search_path"}},
		"SELECT set_config('A.b'::text, NULL, $1)":  {{Name: "a.b", Reset: true}},

		"SET search_path = " + strings.Repeat("s, ", 50) + "public": {{Name: "search_path"}},
		"SELECT set_config('a.b', NULL || x, true AND y)":           {{Name: "a.b"}},
		"SELECT set_config('a.b', (ARRAY[1, true])[1], false)":      {{Name: "a.b"}},
		"SELECT set_config('a.b', set_config($$c.d$$, f(1, 2), TRUE), false)": {
			{Name: "c.d", Local: true}, {Name: "a.b"},
		},
		"SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY, ISOLATION LEVEL READ COMMITTED": {
			{Name: "default_transaction_isolation"}, {Name: "default_transaction_read_only"},
		},
	} {
		a := analyze(sql)
		if got := a.Statements[0].Settings; !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, want %+v", sql, got, want)
		}
		if a.ByShape == strings.Contains(sql, "set_config") || (a.Effects&router.ChangesSettings != 0) != (want != nil) {
			t.Errorf("%s: ByShape = %t, effects %v", sql, a.ByShape, a.Effects)
		}
	}
}

func TestPrepared(t *testing.T) {
	for sql, want := range map[string]string{
		"PREPARE P (int) AS SELECT $1":                 "p",
		"PREPARE transaction AS SELECT 1":              "transaction",
		"PREPARE TRANSACTION 'p'":                      "",
		`EXECUTE "P"(1)`:                               "P",
		"EXECUTE execute":                              "execute",
		"EXPLAIN (ANALYZE, VERBOSE) EXECUTE p":         "p",
		"EXPLAIN ANALYZE CREATE TABLE t AS EXECUTE p":  "p",
		"CREATE TABLE execute AS EXECUTE p":            "p",
		"CREATE TABLE t AS SELECT 1 AS execute FROM u": "",
		"GRANT EXECUTE ON FUNCTION f TO r":             "",
		"DEALLOCATE PREPARE p":                         "p",
		"DEALLOCATE prepare":                           "prepare",
		`DEALLOCATE "all"`:                             "all",
		"DEALLOCATE PREPARE ALL":                       "",
	} {
		if s := analyze(sql).Statements[0]; s.Prepared != want || s.Command == router.Unknown {
			t.Errorf("%s: %v names %q, want %q", sql, s.Command, s.Prepared, want)
		}
	}
}

func TestNames(t *testing.T) {
	for sql, want := range map[string]string{
		`SELECT A, a, "A", s.F(a), f FROM s.order WHERE a != 1`:                        "a A s f() f order <>",
		"SELECT coalesce(a, 1)::t(2), CAST(a AS u(1)) WHERE EXISTS (SELECT)":           "coalesce a t u exists",
		"SELECT FROM f() AS a(x), g() b(x), h() WITH ORDINALITY c(x)":                  "f() a x g() b h() ordinality c",
		"WITH a(x) AS (SELECT f()), b(x) AS MATERIALIZED (TABLE a) SELECT g()":         "a x f() b materialized g()",
		"WITH a AS (SELECT) (TABLE a) ORDER BY 1, f()":                                 "a by f()",
		"WITH a AS (SELECT LIMIT 1), b(x) AS (SELECT) (TABLE a) LIMIT f()":             "a b x f()",
		"SELECT DISTINCT ON (a) f()":                                                   "= <> a f()",
		"SELECT a OPERATOR(s.===) f()":                                                 "a operator s === f()",
		`SELECT sum(a) FILTER (WHERE a LIKE 'x') OVER (ORDER BY f()), "row"(), s.in()`: "sum() a filter ~~ !~~ like over by f() row() s in()",
	} {
		var got []string
		for _, name := range analyze(sql).Names {
			if name.Call {
				name.Text += "()"
			}
			got = append(got, name.Text)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s\n got %s\nwant %s", sql, strings.Join(got, " "), want)
		}
	}
}

func TestTooManyNamesIsNotAPlainRead(t *testing.T) {
	for columns, want := range map[int]bool{3400: true, 5000: false} {
		sql := []byte("SELECT 1")
		for i := range columns {
			sql = fmt.Appendf(sql, ", c%d", i)
		}
		if got := analyze(string(sql)).PlainRead(); got != want {
			t.Errorf("%d names: PlainRead = %t", columns, got)
		}
	}
}
