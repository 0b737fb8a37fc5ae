package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestDeallocateEndsAProtocolStatement(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		c := w.dial()
		long := strings.Repeat("n", 70) // a server goes by the first 63 bytes
		for _, name := range []string{"s1", "Mixed Case", long} {
			for _, deallocate := range [][][]byte{
				{query(`DEALLOCATE "` + name + `"`)},
				{query(`SELECT 1; deallocate prepare "` + name + `"`)},
				{extended(`DEALLOCATE "` + name + `"`), syncMessage},
				{query("DEALLOCATE ALL")},
			} {
				w.want(c.do(parse(name, "SELECT 1"), syncMessage), "1; Z I")
				w.want(c.do(deallocate...), "C DEALLOCATE")
				w.want(c.do(run(name), syncMessage), "E 26000")
			}
		}
	})
}

func TestAStatementSurvivesAnotherClientsDiscard(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b := w.dial(), w.dial()
		a.do(parse("s", "SELECT 'a'"), syncMessage)
		for _, discard := range []string{"DISCARD ALL", "DEALLOCATE ALL"} {
			b.do(parse("s", "SELECT 'b'"), syncMessage)
			b.exec(discard)
			w.want(a.do(run("s"), syncMessage), "D a")
			w.want(b.do(run("s"), syncMessage), "E 26000")
		}
	})
}

func TestAFreshParseSeesNewColumns(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE TABLE t AS SELECT 1 AS a")
		a, b := w.dial(), w.dial()
		a.do(parse("old", "SELECT * FROM t"), run("old"), syncMessage)
		w.admin.exec("ALTER TABLE t ADD COLUMN b int DEFAULT 2")
		w.want(a.do(run("old"), syncMessage), "E 0A000 cached plan must not change result type")
		w.want(b.do(parse("new", "SELECT * FROM t"), run("new"), syncMessage), "D 1 2")
		w.want(a.do(run("old"), syncMessage), "E 0A000 cached plan must not change result type")
		w.want(a.do(parse("new", "SELECT * FROM t"), run("new"), syncMessage), "D 1 2")
	})
}

func TestAPreparedFetchReturnsWhatItsCursorDoes(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b := w.dial(), w.dial()
		a.do(parse("s", "FETCH c"), describeStatement("s"), syncMessage)
		b.exec("DEALLOCATE ALL")
		a.exec("BEGIN", "DECLARE c CURSOR FOR SELECT 7")
		w.want(a.do(run("s"), syncMessage), "D 7")
	})
}

func TestEvictionDoesNotOvertakeABind(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		c := w.dial()
		var prepare, use [][]byte
		for i := range 5 {
			name := fmt.Sprint("s", i)
			prepare = append(prepare, parse(name, fmt.Sprint("SELECT ", i)), bind(name, name))
			use = append(use, execute(name, 0), run(name))
		}
		w.want(c.do(append(append(prepare, use...), syncMessage)...), "D 0", "D 0", "D 4", "D 4", "Z I")
	})
}

func TestTheUnnamedStatementOutlastsItsSync(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b, c := w.dial(), w.dial(), w.dial()
		a.do(parse("", "SELECT 'a'"), describeStatement(""), syncMessage)
		b.do(parse("", "SELECT 'b'"), syncMessage)
		w.want(c.do(run(""), syncMessage), "E 26000")
		w.want(a.do(run(""), syncMessage), "D a")
		w.want(b.do(run(""), syncMessage), "D b")
	})
}

func TestSQLSeesOnlyTheClientsOwnStatements(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE TABLE t (n int)")
		a, b := w.dial(), w.dial()
		b.do(parse("other", "SELECT 0"), syncMessage)
		a.do(parse("s", "SELECT $1::int + 1"), syncMessage)
		w.want(a.do(query("SELECT name, statement FROM pg_prepared_statements")), "D s SELECT $1::int + 1; C SELECT 1")
		w.want(a.value("EXECUTE s(1)"), "2")
		w.want(a.do(query("PREPARE s AS SELECT 1")), "E 42P05")
		w.want(b.do(query("EXECUTE s(1)")), "E 26000")

		// A Query inside a batch is part of its transaction.
		w.want(a.do(extended("INSERT INTO t VALUES (1)"), query("EXECUTE s(1 / 0)")), "E 22012")
		w.want(a.value("SELECT count(*) FROM t"), "0")

		a.do(parse("gone", "SELECT * FROM t"), syncMessage)
		w.admin.exec("DROP TABLE t")
		w.want(a.do(query("EXECUTE gone")), "E 42P01", "Z I")
		a.exec("BEGIN")
		a.do(query("nonsense"))
		w.want(a.do(query("EXECUTE s(1)")), "E 25P02", "Z E")
		a.exec("ROLLBACK")
	})
}

func TestStatementsAreLimited(t *testing.T) {
	w := proxied(t, poolOfOne+"\nlimits: {prepared_per_client: 2}")
	c := w.dial()
	w.want(c.do(parse("a", "SELECT 1"), parse("b", "SELECT 2"), parse("c", "SELECT 3"), run("c"), syncMessage),
		"1; 1; E 54000", "limits.prepared_per_client", "; Z I")
	w.want(c.do(closeStatement("a"), parse("c", "SELECT 3"), run("c"), syncMessage), "D 3")
}

// This is how lib/pq runs every statement that has parameters.
func TestADescribedUnnamedStatementKeepsItsResultType(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE TABLE t (a int)")
		a, b := w.dial(), w.dial()
		a.do(parse("", "INSERT INTO t VALUES (1) RETURNING *"), describeStatement(""), syncMessage)
		b.exec("SELECT 1")
		w.want(a.do(run(""), syncMessage), "D 1")

		w.admin.exec("ALTER TABLE t ALTER a TYPE bigint")
		b.exec("SELECT 1")
		w.want(a.do(run(""), syncMessage), "E 0A000 cached plan must not change result type")
		w.want(a.do(run(""), syncMessage), "E 0A000 cached plan must not change result type")
		w.want(b.value("SELECT count(*) FROM t"), "1")
	})
}

func TestAStatementKeepsItsParameterTypes(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		const insert = "INSERT INTO t VALUES ($1)"
		w.admin.exec("CREATE TABLE t (id int)")
		a, b := w.dial(), w.dial()
		a.do(parse("s", insert), parse("", insert), describeStatement(""), syncMessage)
		w.admin.exec("ALTER TABLE t ALTER id TYPE bigint")
		b.do(parse("s", insert), parse("", insert), syncMessage)
		for _, name := range []string{"", "s"} {
			w.want(a.do(run(name, "1"), syncMessage), "C INSERT")
			w.want(a.do(run(name, "3000000000"), syncMessage), "E 22003")
			w.want(b.do(run(name, "3000000000"), syncMessage), "C INSERT")
		}
	})
}

func TestAStatementKeepsItsFunctionAmongNewOverloads(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE FUNCTION f(int) RETURNS int LANGUAGE sql AS 'SELECT 1'")
		a, b := w.dial(), w.dial()
		a.do(parse("s", "SELECT f($1)"), syncMessage)
		w.admin.exec("CREATE FUNCTION f(bigint) RETURNS int LANGUAGE sql AS 'SELECT 2'")
		b.exec("DEALLOCATE ALL")
		w.want(a.do(run("s", "1"), syncMessage), "D 1")
	})
}

func TestAStatementParsedUnderOtherSettingsServesNoOneElse(t *testing.T) {
	const sql = "SELECT '01/02/2020'::date, * FROM fixed"
	p, db := startProxy(t, poolOfOne), newRandomDatabase(t)
	warmUp(t, p, db) // so that the statement is known to be a plain read
	a, b := dial(t, p.URL(db)), dial(t, p.URL(db))
	a.do(parse("s", sql), syncMessage)
	a.exec("SET DateStyle = 'ISO, DMY'")
	server(t).MustExec(t, db, "ALTER TABLE fixed ADD m int")
	b.do(parse("s", sql), syncMessage)
	want(t, a.do(run("s"), syncMessage), "E 0A000")
	want(t, b.do(run("s"), syncMessage), "D 2020-01-02")
}

func TestAnyStatementCanFollowAnotherClientsWrite(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE TABLE t (n serial)", "CREATE PROCEDURE p() LANGUAGE plpgsql AS $$BEGIN COMMIT; END$$")
		a, b := w.dial(), w.dial()
		a.do(parse("b", "BEGIN"), parse("c", "COMMIT"), parse("d", "DISCARD SEQUENCES"), syncMessage)
		for _, sql := range []string{
			"VACUUM t", "CALL p()", "LOCK t", "COMMIT", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "", "nonsense",
			"SELECT name FROM pg_prepared_statements ORDER BY 1", "DISCARD ALL", "SELECT lastval()",
		} {
			for _, messages := range [][][]byte{{query(sql)}, {extended(sql), syncMessage}} {
				b.exec("INSERT INTO t DEFAULT VALUES")
				a.do(messages...)
				b.exec("INSERT INTO t DEFAULT VALUES")
				a.do(run("b"), syncMessage)
				a.do(messages...)
				a.do(run("c"), run("d"), syncMessage, query("ROLLBACK"))
			}
		}
	})
}
