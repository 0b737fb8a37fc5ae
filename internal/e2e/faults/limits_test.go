package faults

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

func TestEachLimitNamesItself(t *testing.T) {
	t.Parallel()
	whileHeld := func(statements ...string) func(*testing.T, *pgx.Conn, string) error {
		return func(t *testing.T, conn *pgx.Conn, url string) error {
			check(t, run(t, conn, statements...))
			return run(t, pgtest.Connect(t, url), statements...)
		}
	}
	another := func(t *testing.T, _ *pgx.Conn, url string) error { return visit(t, url) }
	for _, c := range []struct {
		key, config, sqlstate string
		exceed                func(t *testing.T, conn *pgx.Conn, url string) error
	}{
		{"limits.clients", pooled + "limits: {clients: 1}", pgerr.TooManyConnections, another},
		{"limits.server_connections", "limits: {server_connections: 1}", pgerr.TooManyConnections, another},
		{"limits.server_connections", "pool: {mode: transaction, wait_timeout: 2s}\nlimits: {server_connections: 1}", pgerr.TooManyConnections, whileHeld("BEGIN", "SELECT 1")},
		{"pool.wait_timeout", "pool: {mode: transaction, size: 1, wait_timeout: 2s}", pgerr.TooManyConnections, whileHeld("BEGIN", "SELECT 1")},
		{"pool.pinned", "pool: {mode: transaction, pinned: 1}", pgerr.TooManyConnections, whileHeld("LISTEN news")},
		{"limits.settings_per_client", pooled + "limits: {settings_per_client: 2}", pgerr.ProgramLimitExceeded, func(t *testing.T, conn *pgx.Conn, _ string) error {
			check(t, run(t, conn, "SET a.a = 1", "SET a.b = 1", "SET a.a = 2"))
			return run(t, conn, "SET a.c = 1")
		}},
		{"limits.prepared_per_client", pooled + "limits: {prepared_per_client: 1}", pgerr.ProgramLimitExceeded, func(t *testing.T, conn *pgx.Conn, _ string) error {
			_, err := conn.Prepare(t.Context(), "a", "SELECT 1")
			check(t, err)
			_, err = conn.Prepare(t.Context(), "b", "SELECT 2")
			return err
		}},
		{"limits.idle_in_transaction", pooled + "limits: {idle_in_transaction: 100ms}", "25P03", func(t *testing.T, conn *pgx.Conn, _ string) error {
			check(t, run(t, conn, "BEGIN; SELECT 1"))
			return conn.PgConn().WaitForNotification(t.Context())
		}},
	} {
		t.Run(c.key, func(t *testing.T) {
			t.Parallel()
			url := proxytest.Start(t, serverConfig(pgtest.Shared(t).URL(""))+c.config).URL("postgres")
			refused(t, c.exceed(t, pgtest.Connect(t, url), url), c.sqlstate, c.key)
		})
	}
}

func TestIdleConnectionsGiveWayAtALimit(t *testing.T) {
	t.Parallel()
	pg := pgtest.Shared(t)
	pg.MustExec(t, "", "CREATE USER capped PASSWORD 'pw' CONNECTION LIMIT 1")
	for _, c := range []struct{ limit, user, password, params string }{
		{"limits: {server_connections: 1}", pgtest.User, pgtest.Password, "&replication=database"},
		{"", "capped", "pw", "&work_mem=5MB"}, // the server must judge new settings
	} {
		p := proxytest.Start(t, serverConfig(pg.URL(""))+pooled+c.limit)
		url := p.URLAs(c.user, c.password, "postgres")
		check(t, run(t, pgtest.Connect(t, url), "SHOW work_mem"))
		pgtest.Eventually(t, "the connection is idle", func() bool { return p.Snapshot().Pools[0].Idle == 1 })
		check(t, run(t, pgtest.Connect(t, url+c.params), "SHOW work_mem"))
	}
}

func TestLoginTimeout(t *testing.T) {
	t.Parallel()
	p := proxytest.Start(t, serverConfig(pgtest.Shared(t).URL(""))+"limits: {login_timeout: 300ms}")
	for _, opening := range [][]byte{nil, startupPacket} {
		c := gather(t, p.Addr(), 1, opening)
		if said, err := io.ReadAll(c[0]); !strings.Contains(string(said), "limits.login_timeout") {
			t.Errorf("after %q it said %q (%v)", opening, said, err)
		}
		c.disperse()
	}
}

func TestLogsKeepSecrets(t *testing.T) {
	t.Parallel()
	const secret = "s3cr3t"
	pg := pgtest.Shared(t)
	down := strings.Replace(urlAt(freeAddr(t), ""), pgtest.Password, secret, 1)
	p := proxytest.Start(t, fmt.Sprintf("servers: {main: {url: %q, replicas: [%q]}, down: {url: %[2]q}}\n", pg.URL(""), down)+
		"routes: [{databases: [down], to: down}, {to: main}]\n"+pooled+admins)
	refused(t, visit(t, p.URLAs(pgtest.User, secret, "postgres")), pgerr.InvalidPassword, "")
	refused(t, visit(t, p.URL("down")), pgerr.ConnectionFailure, "")
	refused(t, visit(t, p.URL("postgres")+"&work_mem="+secret), pgerr.InvalidParameterValue, secret)
	conn := pgtest.Connect(t, p.URL("postgres"))
	_, err := conn.Exec(t.Context(), "SELECT $1::text::int", secret)
	refused(t, err, "22P02", secret)
	refused(t, run(t, conn, "ALTER ROLE nobody PASSWORD '"+secret+"'"), pgerr.UndefinedObject, "")
	refused(t, run(t, pgtest.Connect(t, p.URL("pgshunt")), "ALTER ROLE nobody PASSWORD '"+secret+"'"), pgerr.SyntaxError, "")
	pgtest.Eventually(t, "the replica's failure is logged", func() bool { return strings.Contains(p.Log(), "replica=0") })
	if log := p.Log(); strings.Contains(log, secret) || strings.Contains(log, pgtest.Password) || !strings.Contains(log, "login refused") {
		t.Error("the log holds a secret, or lacks the refusals")
	}
}
