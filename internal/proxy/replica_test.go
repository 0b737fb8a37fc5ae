package proxy_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
	"github.com/pgshunt/pgshunt/internal/stats"
)

// cluster is a rig whose server has two streaming replicas.
type cluster struct {
	*rig
	replicas [2]*pgtest.Server
}

func newCluster(t *testing.T, mode, maxLag string) *cluster {
	c := &cluster{rig: &rig{T: t, server: pgtest.New(t, pgtest.Options{}), database: "postgres"}}
	c.server.MustExec(t, "", `CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (0, 0); CREATE SEQUENCE s;
		CREATE FUNCTION put() RETURNS int LANGUAGE sql AS 'UPDATE t SET n = n + 1 WHERE id = 0 RETURNING n';
		CREATE FUNCTION liar() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN put(); END';
		CREATE VIEW writing AS SELECT put()`)
	for i := range c.replicas {
		c.replicas[i] = c.server.NewReplica(t)
	}
	c.Proxy = proxytest.Start(t, fmt.Sprintf("servers: {main: {url: '%s', replicas: ['%s', '%s'], max_lag: %s}}\npool: {mode: %s}",
		c.server.URL(""), c.replicas[0].URL(""), c.replicas[1].URL(""), maxLag, mode))
	return c
}

const whereAmI = "SELECT concat('127.0.0.1:', inet_server_port())"

// reader returns a client whose reads have been seen to go to a replica.
func (c *cluster) reader() *pgconn.PgConn {
	conn := c.connect()
	c.awaitRead(conn, c.replicas[0])
	return conn
}

func (c *cluster) awaitRead(conn *pgconn.PgConn, on *pgtest.Server) {
	c.Helper()
	c.eventually("a read on "+on.Addr(), func() bool { return c.value(conn, whereAmI) == on.Addr() })
}

func (c *cluster) pause(replica *pgtest.Server) {
	conn := pgtest.Connect(c.T, replica.URL("")).PgConn()
	c.value(conn, "SELECT pg_wal_replay_pause()")
	c.eventually("replay paused", func() bool { return c.value(conn, "SELECT pg_get_wal_replay_pause_state()") == "paused" })
}

func eachMode(t *testing.T, test func(t *testing.T, mode string)) {
	for _, mode := range []string{"session", "transaction"} {
		t.Run(mode, func(t *testing.T) { test(t, mode) })
	}
}

func TestOnlyPlainReadsGoToReplicas(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		c := newCluster(t, mode, "1m")
		for _, sql := range []string{
			"SELECT pg_is_in_recovery() FROM t FOR UPDATE",
			"SELECT pg_is_in_recovery() FROM t FOR NO KEY UPDATE OF t SKIP LOCKED",
			"SELECT pg_is_in_recovery() FROM t FOR SHARE",
			"select pg_is_in_recovery() from t for /* which */ key share",
			"WITH u AS (UPDATE t SET n = 1 RETURNING id) SELECT pg_is_in_recovery() FROM u",
			"SELECT pg_is_in_recovery(), nextval('s')",
			"SELECT pg_is_in_recovery(), put()",
			"SELECT pg_is_in_recovery() FROM writing",
			"SELECT pg_is_in_recovery(), pg_try_advisory_xact_lock(1)",
			"SELECT pg_is_in_recovery() INTO t2",
			"BEGIN; DELETE FROM t WHERE id < 0; END; SELECT pg_is_in_recovery()",
		} {
			if got := c.value(c.reader(), sql); got == "t" {
				t.Errorf("%s ran on a replica", sql)
			}
		}
		if n := c.count(stats.Retries); n != 0 {
			t.Errorf("%d statements were tried on a replica first", n)
		}

		conn := c.reader()
		if drawn, seen := c.value(conn, "SELECT nextval('s')"), c.value(conn, "SELECT currval('s')"); drawn != seen {
			t.Errorf("nextval gave %s and currval %s", drawn, seen)
		}

		conn = c.reader()
		c.value(conn, "SET application_name = 'follows'")
		c.awaitRead(conn, c.replicas[1]) // and so both are used
		for _, p := range protocols {
			const sql = "SELECT concat(pg_is_in_recovery(), current_setting('application_name'), $1::int)"
			if got, err := p.run(t.Context(), conn, sql, 1); got != "tfollows1" || err != nil {
				t.Errorf("%s: got %s, %v", p.name, got, err)
			}
		}
		for begin, want := range map[string]string{"BEGIN READ ONLY": "t", "BEGIN": "f", "BEGIN READ ONLY, ISOLATION LEVEL SERIALIZABLE": "f"} {
			c.value(conn, begin)
			if got := c.value(conn, "SELECT pg_is_in_recovery()"); got != want {
				t.Errorf("after %s, pg_is_in_recovery is %s", begin, got)
			}
			c.value(conn, "COMMIT")
		}
		if got := conn.ParameterStatus("in_hot_standby"); got != "off" {
			t.Errorf("the client was told that in_hot_standby is %s", got)
		}

		c.value(conn, "LISTEN news")
		for range 50 {
			if got := c.value(conn, whereAmI); got != c.server.Addr() {
				t.Fatalf("a pinned client read from %s", got)
			}
		}
	})
}

func TestAReadThatAReplicaFailsRunsOnThePrimary(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		c := newCluster(t, mode, "1m")
		// The rows before the write must not reach the client twice.
		const sql = "SELECT CASE WHEN g = 200 THEN liar() ELSE 0 END, repeat('x', 100) FROM generate_series(1, 200) g"
		results, err := c.reader().Exec(t.Context(), sql).ReadAll()
		if err != nil || len(results[0].Rows) != 200 || c.count(stats.Retries) != 1 {
			t.Fatalf("got %v after %d retries", err, c.count(stats.Retries))
		}
		if got := c.value(c.direct(), "SELECT n FROM t"); got != "1" {
			t.Errorf("the write happened %s times", got)
		}

		conn := c.reader()
		for _, replica := range c.replicas {
			if err := replica.Kill(); err != nil {
				t.Fatal(err)
			}
			for range 20 {
				c.value(conn, whereAmI)
			}
		}
		c.awaitRead(conn, c.server)
	})
}

func TestAClientReadsItsOwnWrites(t *testing.T) {
	c := newCluster(t, "transaction", "1h")
	writer, bystander := c.reader(), c.reader()
	c.pause(c.replicas[0])
	c.value(writer, "SET synchronous_commit = off")
	for i := 1; i <= 10_000; i++ {
		c.value(writer, fmt.Sprintf("INSERT INTO t VALUES (%d, %[1]d)", i))
		got, err := protocols[i%len(protocols)].run(t.Context(), writer, "SELECT n FROM t WHERE id = $1", i)
		if got != strconv.Itoa(i) || err != nil {
			t.Fatalf("after writing %d, read %q, %v", i, got, err)
		}
		if i%1000 == 0 && c.value(bystander, whereAmI) == c.server.Addr() {
			t.Fatal("a client that has not written read from the primary")
		}
	}
	c.awaitRead(writer, c.replicas[1])
	for range 100 {
		if c.value(writer, whereAmI) == c.replicas[0].Addr() {
			t.Fatal("the writer read from the paused replica")
		}
	}
}

func TestALaggingReplicaTakesNoReads(t *testing.T) {
	c := newCluster(t, "transaction", "1s")
	conn := c.reader()
	c.pause(c.replicas[0])
	c.server.MustExec(t, "", "UPDATE t SET n = 5")
	streak := 0
	c.eventually("only current reads", func() bool {
		if streak++; c.value(conn, "SELECT n FROM t") != "5" {
			streak = 0
		}
		return streak == 100
	})
	c.awaitRead(conn, c.replicas[1])
}
