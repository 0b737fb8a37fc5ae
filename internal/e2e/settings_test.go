package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
)

func TestASettingStaysWithItsClient(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		for _, change := range [][2]string{
			{"statement_timeout", "/* app /* nested */ */ SET statement_timeout='8s'"},
			{"statement_timeout", "-- app\r\n sEt SESSION \"Statement_Timeout\" TO 8000"},
			{"search_path", "SELECT pg_catalog.set_config('search_path', '', false)"},
			{"search_path", `SET search_path = "a,b", 'c d'`},
			{"work_mem", "SELECT 1; SET work_mem = '9MB'"},
			{"work_mem", "WITH x AS (SELECT set_config('work_mem', '9MB', false)) TABLE x"},
			{"work_mem", "SELECT set_config(name, '9MB', false) FROM (VALUES ('work_mem')) v (name)"},
			{"work_mem", "UPDATE pg_settings SET setting = '9000' WHERE name = 'work_mem'"},
			{"work_mem", "DO $$BEGIN SET work_mem = '9MB'; END$$"},
			{"TimeZone", "SELECT move_to_tokyo()"},
			{"application_name", `SET application_name = 'it''s \ "x"'`},
			{"role", "SET ROLE reader"},
			{"session_authorization", "SET SESSION AUTHORIZATION writer"},
		} {
			w.admin.exec(`CREATE OR REPLACE FUNCTION move_to_tokyo() RETURNS void LANGUAGE sql AS $$SET TIME ZONE 'Asia/Tokyo'$$`)
			a, b, show := w.dial(), w.dial(), "SHOW "+change[0]
			before := b.value(show)
			a.exec(change[1])
			if other, own := b.value(show), a.value(show); other != before || own == before {
				w.Errorf("%s: was %q, and now the client has %q and another %q", change[1], before, own, other)
			}
		}
	})
}

func TestASettingByFunctionCallStaysWithItsClient(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		const setConfig = 2078
		a, b := w.dial(), w.dial()
		w.want(a.do(functionCall(setConfig, "work_mem", "9MB", "f")), "V ", "9MB")
		w.want(b.value("SHOW work_mem"), "4MB")
		w.want(a.value("SHOW work_mem"), "9MB")
	})
}

func TestResetGoesBackToTheStartUpValue(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b := w.dial("options", `-c work_mem=5MB --app.name=a\ b`, "TimeZone", "Asia/Tokyo"), w.dial()
		const show = "SELECT current_setting('work_mem'), current_setting('app.name'), current_setting('TimeZone')"
		for _, reset := range []string{"RESET ALL", "DISCARD ALL", "RESET work_mem", "SET work_mem TO DEFAULT"} {
			for _, messages := range [][][]byte{{query(reset)}, {extended(reset), extended(show), extended("nonsense"), syncMessage}} {
				a.exec("SET work_mem = '9MB'")
				a.do(messages...)
				w.want(b.value("SHOW work_mem"), "4MB")
				w.want(a.value(show), "MB a b Asia/Tokyo")
			}
		}
		w.want(a.do(query("RESET work_mem; SHOW work_mem; SELECT 'é', nothing")), "D 5MB", "at 44")
	})
}

func TestRoleNoneOutlastsADefaultRole(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("ALTER ROLE postgres IN DATABASE " + w.admin.value("SELECT current_database()") + " SET role = reader")
		a, b := w.dial(), w.dial()
		a.exec("RESET work_mem; SET ROLE NONE")
		w.want(b.value("SELECT current_user"), "reader")
		w.want(a.value("SELECT current_user"), "postgres")
		a.exec("RESET ROLE")
		w.want(a.value("SELECT current_user"), "reader")
	})
}

func TestASettingKeepsItsTextInAnyEncoding(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b := w.dial("client_encoding", "SJIS"), w.dial()
		a.exec("SET app.word = '\x95\x5c'") // its second byte looks like a backslash
		b.exec("SELECT 1")
		a.exec("SET client_encoding = UTF8")
		b.exec("SELECT 1")
		w.want(a.value("SHOW app.word"), "表")
	})
}

func TestABadStartUpSettingRefusesTheLogin(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		_, err := tryDial(w.T, w.url, "options", "-c work_mem=lots")
		w.want(pgerr.Code(err), pgerr.InvalidParameterValue)
		_, err = tryDial(w.T, w.url, "no_such_setting", "1")
		w.want(pgerr.Code(err), pgerr.UndefinedObject)
	})
}

func TestNothingRunsWithoutItsSettings(t *testing.T) {
	w := proxied(t, poolOfOne)
	role := "role_of_" + w.admin.value("SELECT current_database()")
	w.admin.exec("CREATE TABLE t (n int)", "CREATE ROLE "+role)
	a, b := w.dial(), w.dial()
	a.exec("SET ROLE " + role)
	b.exec("SELECT 1")
	w.admin.exec("DROP ROLE " + role)
	w.want(a.do(query("INSERT INTO t VALUES (1)")), "E FATAL 22023 cannot apply this session's settings", role, hungUp)
	w.want(b.value("SELECT count(*), current_user FROM t"), "0 postgres")
}

func TestSettingsAreLimited(t *testing.T) {
	w := proxied(t, poolOfOne+"\nlimits: {settings_per_client: 2}")
	c := w.dial()
	c.exec("SET a.a = 1", "SET a.b = 1")
	w.want(c.do(query("SET a.c = 1")), "E 54000", "limits.settings_per_client", "Z I")
	c.exec("SET a.b = 2", "BEGIN", "SET LOCAL a.d = 1", "COMMIT")
	if got := c.do(query("SHOW a.c")); strings.Contains(got, "D 1") {
		t.Errorf("the refused SET ran: %s", got)
	}
}

func TestClientsThatDifferOnlyByNameKeepTheirNames(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE TABLE t (name text)")
		// A server cleans and cuts a name, even one that is no text at all.
		clients := []*client{w.dial(), w.dial("application_name", "a"), w.dial("application_name", "caf\xe9"),
			w.dial("application_name", strings.Repeat("n", 70)), w.dial("default_transaction_read_only", "on")}
		const name = "SELECT current_setting('application_name')"
		for range 10 {
			for _, c := range clients {
				c.exec(name, name)
			}
			for _, c := range clients {
				c.do(query("INSERT INTO t " + name + " RETURNING name"))
			}
		}
		w.want(clients[1].value(name), "a")
		w.want(clients[0].value("SELECT count(*) FROM t"), "40")
	})
}

func TestOnlyASetThatHasRunIsTakenAtItsWord(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b := w.dial(), w.dial()
		a.exec("SET work_mem = '9MB'", "SET app.x = 1")
		for _, undone := range [][]byte{
			slices.Concat(parse("", "RESET work_mem"), bind("", "")),
			slices.Concat(extended("RESET work_mem"), parse("", "nonsense")),
			slices.Concat(extended("RESET work_mem"), extended("ROLLBACK")),
		} {
			a.do(undone, syncMessage)
			w.want(b.value("SHOW work_mem"), "4MB")
			w.want(a.value("SHOW work_mem"), "9MB")
		}
		a.exec("RESET ALL")
		b.exec("DO $$BEGIN END$$") // which keeps the connection that knows app.x
		w.want(a.value("SELECT current_setting('work_mem'), current_setting('app.x') = ''"), "4MB t")
	})
}

func TestAResetLeavesAnExtensionsSettingAtItsDefault(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END'")
		const set = "SET plpgsql.check_asserts = off"
		var clients []*client
		for _, undone := range [][]string{
			{set, "RESET plpgsql.check_asserts"}, {set, "DISCARD ALL"}, {set, "SELECT 1; RESET ALL"}, {"BEGIN", set, "ROLLBACK"},
		} {
			clients = append(clients, w.dial())
			clients[len(clients)-1].exec(undone...) // before the library is loaded
		}
		for _, c := range clients {
			w.dial().exec("SELECT f()")
			w.want(c.do(query("SELECT f(), current_setting('plpgsql.check_asserts')")), "D 1 on")
		}
	})
}

func TestAnEmptyCustomSettingIsNotItsDefault(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("ALTER DATABASE " + w.admin.value("SELECT current_database()") + " SET app.tenant = 'everyone'")
		a, b := w.dial(), w.dial()
		a.exec("SELECT set_config('app.tenant', '', false)")
		w.want(b.value("SHOW app.tenant"), "everyone")
		w.want(a.value("SELECT current_setting('app.tenant') = ''"), "t")
	})
}

func TestASettingIsFollowedUnderItsOldName(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b := w.dial(), w.dial()
		a.exec("SET sort_mem = '9MB'", "RESET work_mem")
		b.exec("SET lock_timeout = 1000")
		w.want(a.value("SHOW work_mem"), "4MB")
	})
}

func TestASettingThatNeededAnotherRoleLasts(t *testing.T) {
	server(t).MustExec(t, "", "CREATE ROLE boss SUPERUSER", "CREATE USER migrator PASSWORD 'pw' IN ROLE boss")
	sameAsDirect(t, func(w *world) {
		w.url = strings.Replace(w.url, pgtest.User+":"+pgtest.Password, "migrator:pw", 1)
		a, b := w.dial(), w.dial()
		a.exec("SET ROLE boss", "SET session_replication_role = replica", "RESET ROLE")
		w.want(b.value("SHOW session_replication_role"), "origin")
		w.want(a.value("SHOW session_replication_role"), "replica")
	})
}
