package e2e

import (
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

func TestStateThatCannotMovePinsUntilItIsGone(t *testing.T) {
	for _, kind := range []struct{ name, create, use, end string }{
		{"temp table", "CREATE TEMP TABLE x AS SELECT 7", "SELECT * FROM x", "DROP TABLE x"},
		{"temp function", "CREATE FUNCTION pg_temp.f() RETURNS int RETURN 7", "SELECT pg_temp.f()", "DISCARD TEMP"},
		{"listen", `LISTEN "7"`, "SELECT pg_listening_channels()", "UNLISTEN *"},
		{
			"advisory lock", "SELECT pg_advisory_lock(7)",
			"SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()", "SELECT pg_advisory_unlock(7)",
		},
		{"held cursor", "DECLARE c CURSOR WITH HOLD FOR SELECT 7", "FETCH c", "CLOSE c"},
		{"prepare", "PREPARE p AS SELECT 7", "EXECUTE p", "DEALLOCATE p"},
	} {
		t.Run(kind.name, func(t *testing.T) {
			w := proxied(t, "pool: {mode: transaction, size: 1, pinned: 1}")
			a, b := w.dial(), w.dial()
			a.exec(kind.create)
			if got := b.do(query(kind.use)); strings.Contains(got, "D 7") {
				t.Errorf("another client sees it: %s", got)
			}
			w.want(a.value(kind.use), "7")
			w.want(b.do(query("LISTEN other")), "E 53300", "listen", "pool.pinned", "Z I")
			a.exec(kind.end, "SELECT 1")
			pgtest.Eventually(t, "the pin is free", func() bool { return b.do(query("LISTEN other")) == "C LISTEN; Z I" })
		})
	}
}

func TestALockTakenByAPreparedStatementIsNotPassedOn(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b := w.dial(), w.dial()
		a.exec("PREPARE p AS SELECT pg_advisory_lock(1)", "EXECUTE p", "DEALLOCATE p", "SELECT 1")
		w.want(b.value("SELECT pg_try_advisory_lock(1)"), "f")

		c := w.dial()
		c.do(parse("s", "SELECT pg_advisory_lock(2)"), syncMessage)
		c.exec("EXECUTE s", "SELECT 1")
		w.want(b.value("SELECT pg_try_advisory_lock(2)"), "f")
	})
}

func TestStateEndsWithAClientThatLeavesMidQuery(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b := w.dial(), w.dial()
		a.exec("SELECT pg_try_advisory_lock(1)", "CREATE TEMP TABLE x (i int)")
		w.admin.exec("SELECT pg_advisory_lock(2)")
		a.send(query("SELECT pg_advisory_lock(2)"))
		w.untilRunning("lock(2)")
		a.conn.Close()
		w.want(b.do(query("SELECT * FROM x")), "E 42P01")
		w.admin.exec("SELECT pg_advisory_unlock(2)", "SELECT pg_advisory_lock(1)")
	})
}

func TestAnIdleListenerIsNotified(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b := w.dial(), w.dial()
		a.exec("LISTEN c")
		b.exec("NOTIFY c, 'one'")
		w.want(a.next(), "A c one")

		a.exec("BEGIN")
		b.exec("NOTIFY c, 'two'")
		a.exec("SELECT 1")
		a.send(query("COMMIT"))
		w.want(a.next(), "C COMMIT")
		pgtest.Eventually(w.T, "the second notification", func() bool { return a.next() == "A c two" })
	})
}

func TestCurrvalIsTheClientsLatestOrAnError(t *testing.T) {
	w := proxied(t, "pool: {mode: transaction, size: 2, share_reads: false}")
	w.admin.exec("CREATE SEQUENCE s")
	a, b, c := w.dial(), w.dial(), w.dial()
	a.exec("SELECT nextval('s')")
	w.want(b.do(query("SELECT lastval()")), "E 55000")
	b.exec("DISCARD SEQUENCES")
	c.exec("SELECT nextval('s')")
	w.want(c.value("SELECT currval('s')"), "2")
	c.exec("DISCARD SEQUENCES")

	// The client draws on each of two connections in turn, and then has the older.
	a.exec("SELECT nextval('s')")
	b.exec("BEGIN", "SHOW work_mem")
	a.exec("SELECT nextval('s')")
	c.exec("BEGIN", "SHOW work_mem")
	b.exec("COMMIT")
	if got := a.do(query("SELECT currval('s')")); !strings.Contains(got, "D 4") && !strings.Contains(got, "E 55000") {
		t.Errorf("currval after drawing 4: %s", got)
	}
}

func TestLargeObjectsDoNotPin(t *testing.T) {
	const loCreate = 715
	w := proxied(t, "pool: {mode: transaction, size: 1, pinned: 1}")
	w.want(w.dial().do(functionCall(loCreate, "4242")), "V ", "4242; Z I")
	w.dial().exec("LISTEN c")
}

func TestATableThatTheSearchPathMakesTemporaryPins(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		for _, create := range []string{"CREATE TABLE x AS SELECT 7", "SELECT 7 INTO x", "EXPLAIN (ANALYZE, SUMMARY off, TIMING off, BUFFERS off) CREATE TABLE x AS SELECT 7"} {
			atStartup, locally := w.dial("options", "-c search_path=pg_temp,public"), w.dial()
			atStartup.exec(create)
			w.want(w.dial().do(query("TABLE x")), "E 42P01")
			locally.exec("BEGIN", "SET LOCAL search_path TO 'pg_temp'", create, "COMMIT")
			w.want(w.dial().do(query("TABLE x")), "E 42P01")
			w.want(atStartup.value("TABLE x")+locally.value("TABLE x"), "77")
		}
	})
}

func TestAReplicationOriginStaysWithItsClient(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("SELECT pg_replication_origin_create(current_database())")
		w.dial().exec("SELECT pg_replication_origin_session_setup(current_database())")
		w.want(w.dial().value("SELECT pg_replication_origin_session_is_setup()"), "f")
	})
}

func TestClosingAHeldCursorByMessageEndsItsPin(t *testing.T) {
	w := proxied(t, "pool: {mode: transaction, size: 1, pinned: 1}")
	c := w.dial()
	c.exec("DECLARE k CURSOR WITH HOLD FOR SELECT 1")
	c.do(closePortal("k"), syncMessage)
	c.exec("SELECT 1") // which waits for the probe
	w.dial().exec("LISTEN c")
}

func TestAConnectionLostInAProbeTakesNoPinsPlace(t *testing.T) {
	w := proxied(t, "pool: {mode: transaction, size: 1, pinned: 1}")
	c, locker := w.dial(), dial(t, server(t).URL(w.admin.value("SELECT current_database()")))
	locker.exec("BEGIN", "LOCK pg_settings")
	c.exec("SELECT set_config('work_mem', '5MB', false)")
	w.untilRunning("VALUES")
	w.admin.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
	c.rest()
	locker.exec("ROLLBACK")
	w.dial().exec("LISTEN c")
}
