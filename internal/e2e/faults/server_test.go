package faults

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

func hostList(first, second *pgtest.Server) string {
	return urlAt(first.Addr()+","+second.Addr(), "") + "&target_session_attrs=primary"
}

func awaitWaiters(t *testing.T, p *proxytest.Proxy, count int) {
	t.Helper()
	pgtest.Eventually(t, "clients wait", func() bool {
		waiting := 0
		for _, pool := range p.Snapshot().Pools {
			waiting += pool.Waiting
		}
		return waiting >= count
	})
}

func awaitState(t *testing.T, p *proxytest.Proxy, state string) {
	t.Helper()
	pgtest.Eventually(t, "the primary is "+state, func() bool { return p.Snapshot().Nodes[0].State == state })
}

// switchOver does what a failover manager does: it stops a primary, whose last
// WAL its standby has received, and promotes that.
func switchOver(t *testing.T, primary, standby *pgtest.Server) {
	t.Helper()
	conn := pgtest.Connect(t, primary.URL("postgres"))
	pgtest.Eventually(t, "the standby streams", func() bool {
		return value(t, conn, "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'") == "1"
	})
	check(t, errors.Join(conn.Close(t.Context()), primary.Stop(), standby.Promote(t.Context())))
}

func TestClientsWaitThroughARestart(t *testing.T) {
	t.Parallel()
	pg := pgtest.New(t, pgtest.Options{})
	p := proxytest.Start(t, serverConfig(pg.URL(""))+pooled)
	writer, reader, midway := pgtest.Connect(t, p.URL("postgres")), pgtest.Connect(t, p.URL("postgres")), pgtest.Connect(t, p.URL("postgres"))
	check(t, run(t, writer, "CREATE TABLE t (s text)", "SET work_mem = '7MB'"))
	check(t, run(t, midway, "BEGIN", "INSERT INTO t VALUES ('lost')"))
	value(t, reader, "SELECT count(*) FROM t")

	check(t, pg.Stop())
	awaitState(t, p, "down")
	check(t, p.Reload(p.Config(serverConfig(pg.URL(""))+pooled)))
	waits := []<-chan error{
		background(func() error { return run(t, writer, "INSERT INTO t VALUES (current_setting('work_mem'))") }),
		background(func() error { return run(t, reader, "SELECT count(*) FROM t") }),
		background(func() error { return visit(t, p.URL("postgres")) }),
	}
	awaitWaiters(t, p, 2)
	if err := run(t, midway, "COMMIT"); !fatal(err, pgerr.AdminShutdown) {
		t.Errorf("a transaction that was cut off ended with %v", err)
	}
	check(t, pg.Restart(t.Context()))
	for _, wait := range waits {
		check(t, <-wait)
	}
	if got := value(t, reader, "SELECT string_agg(s, ',') FROM t"); got != "7MB" {
		t.Errorf("the table holds %q", got)
	}
}

func TestConnectionsThatDieIdle(t *testing.T) {
	t.Parallel()
	pg := pgtest.Shared(t)
	database := pg.NewDatabase(t)
	p := proxytest.Start(t, serverConfig(pg.URL(""))+single)
	conn, direct := pgtest.Connect(t, p.URL(database)), pgtest.Connect(t, pg.URL("postgres"))
	check(t, run(t, conn, "CREATE TABLE t (i int)"))
	for range 5 {
		pid := value(t, conn, "SELECT pg_backend_pid() FROM txid_current()")
		value(t, direct, "pg_terminate_backend("+pid+", 30000)")
		check(t, run(t, conn, "INSERT INTO t VALUES (1)"))
	}
	if got := value(t, conn, "SELECT count(*) FROM t"); got != "5" {
		t.Errorf("%s rows", got)
	}
}

func TestConnectionsThatDieSilently(t *testing.T) {
	t.Parallel()
	pg, addr := pgtest.Shared(t), freeAddr(t)
	database, nat := pg.NewDatabase(t), forward(t, addr, pg.Addr(), "")
	pg.MustExec(t, database, "CREATE TABLE t (i int)")
	p := proxytest.Start(t, serverConfig(urlAt(addr, ""))+"pool: {mode: transaction, size: 1, share_reads: false}")
	onDeadConnection := func(statement string) error {
		conn := pgtest.Connect(t, p.URL(database))
		nat.armed.Store(true)
		return run(t, conn, statement+" -- doomed")
	}
	// Until the catalog has loaded, no statement is known to be a read.
	pgtest.Eventually(t, "a read is run again", func() bool { return onDeadConnection("SELECT * FROM t") == nil })
	if err := onDeadConnection("INSERT INTO t VALUES (1)"); !fatal(err, pgerr.ConnectionFailure) {
		t.Errorf("a write of unknown outcome ended with %v", err)
	}
}

func TestServerFaultsUnderLoad(t *testing.T) {
	t.Parallel()
	pg := pgtest.New(t, pgtest.Options{})
	p := proxytest.Start(t, serverConfig(pg.URL(""))+pooled)
	l := startLoad(t, p.URL("postgres"))

	check(t, pg.Kill())
	check(t, pg.Restart(t.Context()))
	l.expectFailures(1)

	check(t, pg.Restart(t.Context()))
	l.expectFailures(1)

	check(t, pg.Freeze())
	awaitState(t, p, "down")
	check(t, pg.Thaw())
	l.expectFailures(0)
	l.audit(pg.URL("postgres"))
}

func TestFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*pgtest.Server) error{"killed": (*pgtest.Server).Kill, "frozen": (*pgtest.Server).Freeze} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := pgtest.New(t, pgtest.Options{})
			standby := primary.NewReplica(t)
			// Or the servers themselves could lose a write.
			primary.MustExec(t, "postgres", "ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
			p := proxytest.Start(t, serverConfig(hostList(standby, primary)+"&connect_timeout=4")+pooled)
			l := startLoad(t, p.URL("postgres"))
			awaitState(t, p, "up")

			check(t, fail(primary))
			check(t, standby.Promote(t.Context()))
			l.expectFailures(1)
			l.audit(standby.URL("postgres"))
		})
	}
}

func TestReplicaLossCostsNothing(t *testing.T) {
	t.Parallel()
	primary := pgtest.New(t, pgtest.Options{})
	replica := primary.NewReplica(t)
	p := proxytest.Start(t, fmt.Sprintf("servers: {main: {url: %q, replicas: [%q]}}\n%sadmin: {listen: '127.0.0.1:0'}", primary.URL(""), replica.URL(""), pooled))
	l, reader := startLoad(t, p.URL("postgres")), pgtest.Connect(t, p.URL("postgres"))
	awaitReplicaReads := func() {
		reads := func() float64 {
			value(t, reader, "SELECT count(*) FROM ledger")
			return proxytest.Scrape(t, p.AdminAddr().String()).Sum("pgshunt_queries_total", "replica1")
		}
		before := reads()
		pgtest.Eventually(t, "the replica takes reads", func() bool { return reads() > before })
	}
	awaitReplicaReads()
	if lag := proxytest.Scrape(t, p.AdminAddr().String()).Sum("pgshunt_replica_lag_seconds", "replica1"); lag <= 0 {
		t.Errorf("the bound on its lag is %v", lag)
	}
	check(t, replica.Kill())
	l.expectFailures(0)
	check(t, replica.Restart(t.Context()))
	awaitReplicaReads()
	l.expectFailures(0)
	l.audit(primary.URL("postgres"))
}

func TestGreetingFollowsPromotion(t *testing.T) {
	t.Parallel()
	standby := pgtest.New(t, pgtest.Options{}).NewReplica(t)
	p := proxytest.Start(t, serverConfig(standby.URL(""))+pooled)
	hotStandby := func() string {
		conn, err := pgx.Connect(t.Context(), p.URL("postgres"))
		check(t, err)
		defer conn.Close(t.Context())
		return conn.PgConn().ParameterStatus("in_hot_standby")
	}
	if got := hotStandby(); got != "on" {
		t.Errorf("before the promotion in_hot_standby is %q", got)
	}
	awaitState(t, p, "standby")
	check(t, standby.Promote(t.Context()))
	if got := hotStandby(); got != "off" {
		t.Errorf("after the promotion in_hot_standby is %q", got)
	}
}

func TestPlannedSwitchoverUnderPgbench(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags  string
		reload bool
	}{"host list": {"-M prepared", false}, "reload": {"-M simple --connect", true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := pgtest.New(t, pgtest.Options{})
			pgbench := func(url, flags string) *exec.Cmd {
				return exec.CommandContext(t.Context(), primary.Program("pgbench"), append(strings.Fields(flags), url)...)
			}
			check(t, pgbench(primary.URL("postgres"), "-i -I dtGp").Run())
			standby, url := primary.NewReplica(t), primary.URL("")
			if !c.reload {
				url = hostList(primary, standby)
			}
			p := proxytest.Start(t, serverConfig(url)+pooled+admins)
			console := pgtest.Connect(t, p.URL("pgbouncer"))

			const transactions = 25
			watcher := pgtest.Connect(t, primary.URL("postgres"))
			var out []byte
			finished := background(func() (err error) {
				out, err = pgbench(p.URL("postgres"), fmt.Sprintf("-n -c 8 -j 8 -t %d -R 200 -b tpcb-like -b select-only %s", transactions, c.flags)).CombinedOutput()
				return err
			})
			pgtest.Eventually(t, "pgbench writes", func() bool { return value(t, watcher, "SELECT count(*) >= 10 FROM pgbench_history") == "true" })
			check(t, run(t, console, "PAUSE"))
			before := value(t, watcher, "SELECT count(*) FROM pgbench_history")
			switchOver(t, primary, standby)
			if c.reload {
				check(t, p.Reload(p.Config(serverConfig(standby.URL(""))+pooled+admins)))
			}
			check(t, run(t, console, "RESUME"))

			err := <-finished
			writes := regexp.MustCompile(`(?s)TPC-B.*?- (\d+) transactions`).FindSubmatch(out)
			if err != nil || writes == nil || strings.Contains(string(out), "error") || !strings.Contains(string(out), fmt.Sprintf("processed: %[1]d/%[1]d", 8*transactions)) {
				t.Fatalf("pgbench: %v\n%s", err, out)
			}
			direct := pgtest.Connect(t, standby.URL("postgres"))
			after := value(t, direct, "SELECT count(*) FROM pgbench_history")
			balanced := value(t, direct, "SELECT (SELECT sum(delta) FROM pgbench_history) = (SELECT sum(abalance) FROM pgbench_accounts)")
			if after == before || after != string(writes[1]) || balanced != "true" {
				t.Errorf("%s writes before the switchover and %s after, of %s; balanced: %s", before, after, writes[1], balanced)
			}
		})
	}
}

func TestPasswordChange(t *testing.T) {
	t.Parallel()
	pg := pgtest.Shared(t)
	pg.MustExec(t, "postgres", "CREATE ROLE rotated LOGIN PASSWORD 'first'")
	p := proxytest.Start(t, serverConfig(pg.URL(""))+single+admins)
	console := pgtest.Connect(t, p.URL("pgshunt"))
	login := func(password string) *pgx.Conn { return pgtest.Connect(t, p.URLAs("rotated", password, "postgres")) }
	holder, waiter, unlucky := login("first"), login("first"), login("first")
	check(t, run(t, holder, "BEGIN", "SELECT 1"))
	pg.MustExec(t, "postgres", "ALTER ROLE rotated PASSWORD 'second'")
	check(t, p.Reload(p.Config(serverConfig(pg.URL(""))+pooled+admins)))

	// The pool cannot grow, but what it has still serves.
	waited := background(func() error { return run(t, waiter, "SELECT txid_current()") })
	pgtest.Eventually(t, "a dial fails", func() bool { return strings.Contains(p.Log(), "cannot connect to server") })
	check(t, errors.Join(run(t, holder, "COMMIT"), <-waited))

	// With nothing left, a client is ended, so that it logs in again. That mends the rest.
	check(t, run(t, console, "PAUSE", "RESUME"))
	if err := run(t, unlucky, "SELECT txid_current()"); !fatal(err, pgerr.InvalidPassword) {
		t.Errorf("got %v", err)
	}
	refused(t, visit(t, p.URLAs("rotated", "first", "postgres")), pgerr.InvalidPassword, "")
	check(t, run(t, login("second"), "SELECT 1"))
	check(t, run(t, waiter, "SELECT txid_current()"))
}
