package e2e

import (
	"net"
	"slices"
	"strings"
	"testing"
)

func TestFlushDoesNotEndATransaction(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
		a, b := w.dial(), w.dial()
		a.do(parse("", "INSERT INTO t VALUES (1)"), describeStatement(""), flush)
		w.want(a.do(run(""), flush), "C INSERT 0 1")
		b.send(query("SELECT count(*) FROM t"))
		a.do(run(""), flush)
		w.want(a.do(syncMessage), "E 23505", "Z I")
		w.want(b.await(), "D 0")
	})
}

func TestASuspendedPortalKeepsItsConnection(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b := w.dial(), w.dial()
		w.want(a.do(parse("", "SELECT generate_series(1, 3)"), bind("", ""), execute("", 1), flush), "D 1; s")
		b.send(extended("SELECT 'b'"), syncMessage)
		w.want(a.do(execute("", 1), flush), "D 2; s")
		w.want(a.do(execute("", 0), syncMessage), "D 3")
		w.want(b.await(), "D b")
	})
}

func TestADeferredBeginLeavesNoTrace(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		c := w.dial()
		for _, after := range [][]byte{
			slices.Concat(execute("", 0), syncMessage), slices.Concat(describePortal(""), syncMessage),
			slices.Concat(closePortal(""), describePortal(""), syncMessage), slices.Concat(run(""), syncMessage),
			query("SHOW transaction_isolation"), query("BEGIN"), query(""), syncMessage,
		} {
			const begin = "BEGIN ISOLATION LEVEL SERIALIZABLE"
			for _, start := range [][]byte{query(begin), slices.Concat(extended(begin), syncMessage)} {
				w.want(c.do(start), "C BEGIN; Z T")
				c.do(after)
				c.exec("ROLLBACK")
			}
		}
	})
}

func TestAReadBehindLocalAnswersIsSentAsItself(t *testing.T) {
	p := startProxy(t, poolOfOne)
	db := newRandomDatabase(t)
	warmUp(t, p, db)
	c := dial(t, p.URL(db))
	for range 20 {
		c.exec("SELECT n FROM fixed WHERE n = 1")
		want(t, c.do(closeStatement(""), syncMessage, query("SELECT n FROM fixed WHERE n = 2")), "3; Z I; T n:23/0; D 2; C SELECT 1; Z I")
	}
}

func TestALongPipelineFlowsBothWays(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		const statements = 2000 // 16 MB each way, more than the sockets hold
		c := w.dial()
		batch := slices.Concat(run("echo", strings.Repeat("x", 8<<10)), syncMessage)
		all := slices.Concat(parse("echo", "SELECT $1::text"), slices.Repeat(batch, statements))
		c.expect(all)
		go c.conn.Write(all) //nolint:errcheck // a failure shows as missing replies
		if got := strings.Count(c.await(), "C SELECT 1; Z I"); got != statements {
			w.Errorf("%d replies", got)
		}
	})
}

func TestWhatALeavingClientHasSentStillRuns(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE TABLE t (n int)")
		for _, last := range [][]byte{terminate, nil} {
			c := w.dial()
			c.send(query("INSERT INTO t VALUES (1)"), query("SET work_mem = '9MB'"), extended("INSERT INTO t VALUES (2)"), syncMessage,
				query("BEGIN"), query("INSERT INTO t VALUES (100)"), last)
			if tcp, ok := c.conn.(*net.TCPConn); ok {
				_ = tcp.CloseWrite()
			}
			w.want(c.rest(), "C INSERT 0 1; Z T; "+hungUp)
		}
		w.want(w.dial().value("SELECT sum(n), current_setting('work_mem') FROM t"), "6 4MB")
	})
}

func TestNoticesArriveInPlace(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec(`CREATE FUNCTION loud(n int) RETURNS int STABLE LANGUAGE plpgsql AS $$BEGIN RAISE NOTICE 'row %', n; RETURN n; END$$`)
		c := w.dial()
		w.want(c.do(query("SELECT loud(n) FROM generate_series(1, 2) n")), "row 1; D 1; N NOTICE 00000 row 2; D 2")
		w.want(c.do(extended("DROP TABLE IF EXISTS nothing"), syncMessage), "N NOTICE", "C DROP TABLE")
	})
}

func TestTheServersLastWordReachesItsClient(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b := w.dial(), w.dial()
		a.exec("BEGIN", "SELECT 'doomed'")
		w.admin.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in%'")
		w.want(a.rest(), "E FATAL 57P01", hungUp)
		b.exec("SELECT 1")
	})
}
