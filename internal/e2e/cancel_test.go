package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/proxytest"
)

const sleep = "SELECT pg_sleep(600)"

func TestCancelGetsPastAFullPool(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b := w.dial(), w.dial()
		for _, messages := range [][][]byte{{query(sleep)}, {extended(sleep), extended("SELECT 1"), syncMessage}} {
			a.send(messages...)
			w.untilRunning("pg_sleep")
			b.send(query("SELECT 'b'"))
			a.cancel()
			w.want(a.await(), "E 57014", "Z I")
			w.want(b.await(), "D b")
		}
	})
}

func TestCancelReachesNoOtherQuery(t *testing.T) {
	w := proxied(t, poolOfOne)
	a, b := w.dial(), w.dial()
	for range 30 {
		a.send(query("SELECT pg_sleep(0.001)"))
		b.send(query("SELECT pg_sleep(0.005)"))
		a.cancel()
		w.want(a.await(), "Z I")
		w.want(b.await(), "C SELECT 1; Z I")
	}

	// Neither an idle client's key nor a wrong one cancels anything.
	w.admin.exec("SELECT pg_advisory_lock(1)")
	b.send(query("SELECT pg_advisory_xact_lock(1)"))
	w.untilRunning("xact_lock")
	a.cancel()
	b.secret[len(b.secret)-1]++
	b.cancel()
	w.admin.exec("SELECT pg_advisory_unlock(1)")
	w.want(b.await(), "C SELECT 1; Z I")
}

func TestCancelEndsAWaitForAConnection(t *testing.T) {
	w := proxied(t, poolOfOne)
	w.admin.exec("CREATE TABLE t (n int)")
	holder, c := w.dial(), w.dial()
	holder.exec("BEGIN", "SELECT 1")

	const insert = "INSERT INTO t VALUES (1)"
	w.want(cancelQueued(c, query(insert)), "E 57014", "Z I")
	w.want(cancelQueued(c, query("SELECT 1")), "E 57014", "Z I")
	c.exec("BEGIN")
	if got := cancelQueued(c, extended(insert), syncMessage); !strings.HasPrefix(got, "E 57014") || !strings.HasSuffix(got, "request; Z E") {
		t.Errorf("in a transaction: %s", got)
	}
	holder.exec("COMMIT")
	w.want(c.do(query(insert)), "E 25P02")
	w.want(c.do(query("COMMIT")), "C ROLLBACK; Z I")
	w.want(c.value("SELECT count(*) FROM t"), "0")
}

// cancelQueued keeps cancelling, as it cannot see when the proxy has read the messages.
func cancelQueued(c *client, messages ...[]byte) string {
	c.send(messages...)
	replies := make(chan string)
	go func() { replies <- c.await() }()
	for {
		select {
		case got := <-replies:
			return got
		default:
			c.cancel()
		}
	}
}

func TestACancelledDialStillGivesTheClientItsOneConnection(t *testing.T) {
	p := proxytest.Start(t, fmt.Sprintf(`servers: {main: {url: '%[1]s'}, second: {url: '%[1]s'}}
routes: [{commands: [SHOW], to: second}, {to: main}]`, server(t).URL("")))
	w := newWorld(t, p.URL)
	c := w.dial()
	w.admin.exec("BEGIN", "LOCK pg_db_role_setting") // which every login reads
	c.send(query("SHOW work_mem"))
	w.until("EXISTS (SELECT FROM pg_locks WHERE relation = 'pg_db_role_setting'::regclass AND NOT granted)")
	c.cancel()
	w.want(c.await(), "E 57014")
	c.send(query("SHOW work_mem"))
	w.admin.exec("COMMIT")
	w.want(c.await(), "D 4MB")
	w.want(w.admin.value(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()`), "2")
}

func TestOnlyTheClientsOwnQueryWaitsForASafeSnapshot(t *testing.T) {
	const modes = " ISOLATION LEVEL SERIALIZABLE, READ ONLY, DEFERRABLE"
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE TABLE t (n int)")
		writer := dial(t, server(t).URL(w.admin.value("SELECT current_database()")))
		writer.exec("BEGIN ISOLATION LEVEL SERIALIZABLE", "INSERT INTO t VALUES (2)")
		for _, opening := range [][]string{{"BEGIN" + modes}, {"SET SESSION CHARACTERISTICS AS TRANSACTION" + modes, "SHOW work_mem", "BEGIN"}} {
			a, b := w.dial(), w.dial("search_path", "public")
			for _, sql := range opening {
				b.exec("INSERT INTO t VALUES (1)")
				a.exec(sql)
			}
			a.send(query("TABLE t"))
			w.until("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SafeSnapshot')")
			a.cancel()
			w.want(a.await(), "E 57014", "Z E")
			a.exec("ROLLBACK")
		}
		writer.exec("ROLLBACK")
	})
}
