package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

func TestAWaitThatTimesOutFailsOneBatch(t *testing.T) {
	w := proxied(t, "pool: {mode: transaction, size: 1, wait_timeout: 50ms}")
	holder, c := w.dial(), w.dial()
	patiently := func(c *client, sql string) {
		pgtest.Eventually(t, sql, func() bool { return !strings.Contains(c.do(query(sql)), "E 53300") })
	}
	patiently(holder, "BEGIN; SELECT 1")

	got := c.do(parse("s", "SELECT 1"), run("s"), extended("SELECT 2"), query("SELECT 3"), syncMessage)
	if w.want(got, "E 53300", "pool.wait_timeout"); strings.Count(got, "; ") != 1 || !strings.HasSuffix(got, "; Z I") {
		t.Errorf("want one error and one ready: %s", got)
	}
	w.want(c.do(query("SELECT 1")), "E 53300", "Z I")
	holder.exec("COMMIT")
	patiently(c, "SELECT 1")
	w.want(c.do(run("s"), syncMessage), "E 26000")
}

func TestWaitersAreServedInOrder(t *testing.T) {
	w := proxied(t, poolOfOne+"\nloops: 1")
	w.admin.exec("CREATE TABLE t (turn serial, client int)")
	holder := w.dial()
	holder.exec("BEGIN", "SELECT 1")
	var waiters []*client
	for i := range 6 {
		// The proxy answers the BEGIN itself, in the same turn as it queues the INSERT.
		c := w.dial()
		c.send(query("BEGIN"), query(fmt.Sprintf("INSERT INTO t (client) VALUES (%d); COMMIT", i)))
		w.want(c.next(), "C BEGIN")
		waiters = append(waiters, c)
	}
	holder.exec("COMMIT")
	for _, c := range waiters {
		w.want(c.await(), "C COMMIT; Z I")
	}
	w.want(holder.value("SELECT array_agg(client ORDER BY turn) FROM t"), "{0,1,2,3,4,5}")
}

func TestAServerThatIsDownIsNamed(t *testing.T) {
	for _, pool := range []string{"", "pool: {mode: transaction, wait_timeout: 100ms}"} {
		s := pgtest.New(t, pgtest.Options{})
		p := proxytest.Start(t, fmt.Sprintf("servers: {main: {url: '%s'}}\n%s", s.URL(""), pool))
		c := dial(t, p.URL("postgres"))
		if err := s.Stop(); err != nil {
			t.Fatal(err)
		}
		if pool == "" {
			want(t, c.rest(), "E FATAL 57P01", hungUp)
		} else {
			want(t, c.do(query("SELECT 1")), "E 08006", `server "main"`, "connection refused", "Z I")
		}
		_, err := tryDial(t, p.URL("other"))
		want(t, fmt.Sprint(err), "connection refused", pgerr.ConnectionFailure)
	}
}

func TestPooledConnectionsDoNotKeepADatabaseAlive(t *testing.T) {
	s, p := server(t), startProxy(t, poolOfOne)
	db := s.NewDatabase(t)
	c := dial(t, p.URL(db))
	c.exec("SELECT 1", "SELECT 1")
	c.send(terminate)
	c.rest()
	dial(t, p.URL("postgres")).exec("CREATE DATABASE copy_of_"+db+" TEMPLATE "+db, "ALTER DATABASE "+db+" RENAME TO old_"+db)
}

func TestALargeQueryKeepsItsTurn(t *testing.T) {
	p := startProxy(t, poolOfOne+"\nloops: 1")
	w := newWorld(t, p.URL)
	w.admin.exec("CREATE TABLE t (n serial, who text)")
	first, large, last := w.dial(), w.dial("application_name", "loader"), w.dial()
	first.exec("BEGIN", "INSERT INTO t (who) VALUES ('first')")
	var sending sync.WaitGroup
	sending.Go(func() { large.send(query("INSERT INTO t (who) VALUES ('large') --" + strings.Repeat("x", 3<<20))) })
	pgtest.Eventually(t, "one waiting", func() bool { return p.Snapshot().Pools[0].Waiting == 1 })
	last.send(query("INSERT INTO t (who) VALUES ('last')"))
	pgtest.Eventually(t, "two waiting", func() bool { return p.Snapshot().Pools[0].Waiting == 2 })
	first.exec("COMMIT")
	sending.Wait()
	w.want(large.await()+last.await(), "C INSERT", "C INSERT")
	w.want(first.value("SELECT string_agg(who, ' ' ORDER BY n) FROM t"), "first large last")
}
