package admin_test

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	_ "github.com/lib/pq"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

const (
	adminConfig = "admin: {users: [postgres], listen: '127.0.0.1:0'}\n"
	pooled      = "pool: {mode: transaction}\n"
)

func serverConfig(url string) string { return fmt.Sprintf("servers: {main: {url: %q}}\n", url) }

// rig is a proxy in front of the shared server, with a database and a console of its own.
type rig struct {
	*proxytest.Proxy
	pg       *pgtest.Server
	database string
	console  *pgx.Conn
}

func start(t *testing.T, more string) rig {
	t.Helper()
	t.Parallel()
	r := rig{pg: pgtest.Shared(t)}
	r.database = r.pg.NewDatabase(t)
	r.Proxy = proxytest.Start(t, serverConfig(r.pg.URL(""))+adminConfig+more)
	r.console = pgtest.Connect(t, r.URL("pgshunt"))
	return r
}

func (r rig) connect(t *testing.T, statements ...string) *pgx.Conn {
	t.Helper()
	conn := pgtest.Connect(t, r.URL(r.database))
	for _, statement := range statements {
		expect(t, "", run(t, conn, statement))
	}
	return conn
}

func run(t *testing.T, conn *pgx.Conn, statement string) error {
	_, err := conn.Exec(t.Context(), statement)
	return err
}

// expect checks an error's SQLSTATE. An empty one means success.
func expect(t *testing.T, sqlstate string, err error) {
	t.Helper()
	if pgerr.Code(err) != sqlstate || (sqlstate == "" && err != nil) {
		t.Fatalf("got %v, want SQLSTATE %q", err, sqlstate)
	}
}

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func tryLogin(t *testing.T, url string) error {
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		return err
	}
	defer conn.Close(t.Context())
	return conn.Ping(t.Context())
}

// find returns the first row of a report that has all the given values, or nil.
func (r rig) find(t *testing.T, report string, want map[string]string) map[string]string {
	t.Helper()
	for _, row := range proxytest.Show(t, r.console, "SHOW "+report) {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(want)), func(key string) bool { return row[key] != want[key] }) {
			return row
		}
	}
	return nil
}

func (r rig) await(t *testing.T, report string, want map[string]string) (row map[string]string) {
	t.Helper()
	pgtest.Eventually(t, fmt.Sprintf("SHOW %s has %v", report, want), func() bool {
		row = r.find(t, report, want)
		return row != nil
	})
	return row
}

func TestDrivers(t *testing.T) {
	r := start(t, pooled)
	const want = "pgshunt test"
	var got string
	for _, mode := range []string{"cache_statement", "describe_exec", "exec", "simple_protocol"} {
		conn := pgtest.Connect(t, r.URL("pgbouncer")+"&default_query_exec_mode="+mode)
		for range 2 {
			expect(t, "", conn.Ping(t.Context()))
			if err := conn.QueryRow(t.Context(), "show version").Scan(&got); got != want {
				t.Errorf("%s: got %q (%v)", mode, got, err)
			}
			expect(t, pgerr.SyntaxError, conn.QueryRow(t.Context(), "SELECT 1").Scan(&got))
		}
	}
	db, err := sql.Open("postgres", r.URL("pgbouncer"))
	expect(t, "", err)
	defer db.Close()
	expect(t, "", db.PingContext(t.Context()))
	if err := db.QueryRowContext(t.Context(), "SHOW VERSION;").Scan(&got); got != want {
		t.Errorf("lib/pq: got %q (%v)", got, err)
	}

	psql := exec.CommandContext(t.Context(), r.pg.Program("psql"), "-X", "-v", "ON_ERROR_STOP=1", r.URL("pgshunt"))
	script := "SET extra_float_digits = 3;\r\n"
	for _, row := range proxytest.Show(t, r.console, "SHOW HELP") {
		if strings.HasPrefix(row["command"], "SHOW") {
			script += "/* each */ " + strings.ToLower(row["command"]) + ";\r\n"
		}
	}
	psql.Stdin = strings.NewReader(script)
	out, err := psql.CombinedOutput()
	if text := string(out); err != nil || !strings.Contains(text, "cl_waiting") || strings.Contains(text, pgtest.Password) {
		t.Errorf("psql: %v\n%s", err, out)
	}
}

func TestMistakes(t *testing.T) {
	r := start(t, pooled)
	for command, sqlstate := range map[string]string{
		"SHOW": pgerr.SyntaxError, "SHOW POOLS NOW": pgerr.SyntaxError, "DROP TABLE t": pgerr.SyntaxError,
		"PAUSE my-db": pgerr.SyntaxError, `KILL ""`: pgerr.SyntaxError, `PAUSE "db`: pgerr.SyntaxError,
		"RELOAD x": pgerr.SyntaxError, "KILL_CLIENT": pgerr.SyntaxError, "KILL_CLIENT 0": pgerr.UndefinedObject,
		"PAUSE; RESUME": pgerr.FeatureNotSupported, "RESUME": pgerr.NotInPrerequisiteState,
		"SET default_pool_size = 50": pgerr.FeatureNotSupported, "SET pool.size = 50": pgerr.FeatureNotSupported, "SET": pgerr.FeatureNotSupported,
		"SET SESSION TIME ZONE 'UTC'": "", "set DateStyle to ISO": "",
	} {
		if err := run(t, r.console, command); pgerr.Code(err) != sqlstate {
			t.Errorf("%s: got %v, want %s", command, err, sqlstate)
		}
	}
	// This never reaches the handler.
	expect(t, pgerr.FeatureNotSupported, r.console.PgConn().ExecParams(t.Context(), "SHOW POOLS; SHOW POOLS", nil, nil, nil, nil).Read().Err)
	if run(t, r.console, "SELECT '"+strings.Repeat("x", 3<<20)+"'") == nil {
		t.Error("a huge query was accepted")
	}
	expect(t, "", run(t, r.console, "SHOW POOLS"))
}

func TestConsoleLogin(t *testing.T) {
	t.Parallel()
	pg := pgtest.Shared(t)
	pg.MustExec(t, "postgres", "CREATE ROLE guest LOGIN PASSWORD 'guest'; CREATE ROLE barred NOLOGIN PASSWORD 'barred'")
	for name, url := range map[string]string{"look-up": pg.URL(""), "relay": "postgres://" + pg.Addr()} {
		t.Run(name, func(t *testing.T) {
			config := serverConfig(url) + "admin: {users: [postgres, barred]}\n"
			p := proxytest.Start(t, config)
			expect(t, pgerr.InvalidPassword, tryLogin(t, p.URLAs(pgtest.User, "wrong", "pgshunt")))
			expect(t, pgerr.InvalidAuthorization, tryLogin(t, p.URLAs("barred", "barred", "pgshunt")))
			expect(t, pgerr.InvalidCatalogName, tryLogin(t, p.URLAs("guest", "guest", "pgshunt")))

			console := pgtest.Connect(t, p.URL("pgshunt"))
			expect(t, "", run(t, console, "SHOW POOLS"))
			expect(t, "", p.Reload(p.Config(serverConfig(url))))
			expect(t, pgerr.InsufficientPrivilege, run(t, console, "SHOW POOLS"))
		})
	}
}

func TestConsoleWithoutServer(t *testing.T) {
	t.Parallel()
	nowhere, err := pgtest.FreeAddr()
	expect(t, "", err)
	users, rules := filepath.Join(t.TempDir(), "users"), filepath.Join(t.TempDir(), "rules")
	expect(t, "", os.WriteFile(users, []byte(`"postgres" "first"`), 0o600))
	expect(t, "", os.WriteFile(rules, []byte("host pgshunt all 127.0.0.1/32 scram-sha-256"), 0o600))
	p := proxytest.Start(t, serverConfig("postgres://"+nowhere)+adminConfig+pooled+fmt.Sprintf("auth: {users_file: %s, hba_file: %s}", users, rules))
	console := pgtest.Connect(t, p.URLAs("postgres", "first", "pgshunt"))
	expect(t, pgerr.InvalidAuthorization, tryLogin(t, p.URLAs("postgres", "first", "pgbouncer")))

	expect(t, "", os.WriteFile(users, []byte("mistake"), 0o600))
	expect(t, pgerr.ConfigFileError, run(t, console, "RELOAD"))
	expect(t, "", tryLogin(t, p.URLAs("postgres", "first", "pgshunt")))
	expect(t, "", os.WriteFile(users, []byte(`"postgres" "second"`), 0o600))
	expect(t, "", run(t, console, "RELOAD"))
	expect(t, pgerr.InvalidPassword, tryLogin(t, p.URLAs("postgres", "first", "pgshunt")))
	expect(t, "", tryLogin(t, p.URLAs("postgres", "second", "pgshunt")))
}

func TestReportsOnAFullProxy(t *testing.T) {
	r := start(t, "pool: {mode: transaction, size: 1}\nlimits: {clients: 4}\nroutes: [{commands: [SELECT, INSERT], to: main}, {to: main}]")
	r.connect(t, "SET application_name = listener", "LISTEN news")
	holder := r.connect(t, "BEGIN", "SELECT 1")
	waiter := r.connect(t)
	waited := background(func() error { return run(t, waiter, "SELECT 1") })
	expect(t, pgerr.TooManyConnections, tryLogin(t, r.URL(r.database)))
	r.console = pgtest.Connect(t, r.URL("pgshunt")+"&application_name=oncall")
	r.await(t, "CLIENTS", map[string]string{"database": "pgshunt", "application_name": "oncall"})

	r.await(t, "POOLS", map[string]string{
		"database": r.database, "user": "postgres", "pool_mode": "transaction",
		"cl_active": "2", "cl_waiting": "1", "sv_active": "2", "sv_pinned": "1", "sv_idle": "0",
	})
	r.await(t, "CLIENTS", map[string]string{"state": "waiting", "addr": "127.0.0.1"})
	pinned := r.await(t, "CLIENTS", map[string]string{"application_name": "listener", "pinned": "listen"})
	r.await(t, "SERVERS", map[string]string{"remote_pid": pinned["server_pid"], "ptr": pinned["link"], "link": pinned["ptr"], "port": fmt.Sprint(r.pg.Port)})
	r.await(t, "ROUTES", map[string]string{"position": "1", "commands": "SELECT, INSERT", "server": "main"})
	r.await(t, "CONFIG", map[string]string{"key": "pool.size", "value": "1", "default": "20", "changeable": "yes"})
	r.await(t, "CONFIG", map[string]string{"key": "listen", "value": "127.0.0.1:0", "changeable": "no"})
	r.await(t, "CONFIG", map[string]string{"key": "max_client_conn", "value": "4"})
	r.await(t, "HEALTH", map[string]string{"server": "main", "node": "primary", "state": "up"})
	r.await(t, "DATABASES", map[string]string{
		"name": r.database, "host": "127.0.0.1", "port": fmt.Sprint(r.pg.Port), "pool_size": "1",
		"current_connections": "2", "current_client_connections": "3", "paused": "0",
	})
	r.await(t, "USERS", map[string]string{"name": "postgres", "current_connections": "2", "current_client_connections": "3"})
	r.await(t, "LISTS", map[string]string{"list": "used_servers", "items": "2"})

	expect(t, "", run(t, holder, "COMMIT"))
	expect(t, "", <-waited)
	r.await(t, "STATS", map[string]string{"database": r.database, "total_xact_count": "4"})
	r.await(t, "STATS_TOTALS", map[string]string{"database": r.database, "xact_count": "4"})
	r.await(t, "TOTALS", map[string]string{"name": "total_xact_count", "value": "4"})
	expect(t, "", run(t, r.console, "KILL_CLIENT "+pinned["id"]))
	r.await(t, "POOLS", map[string]string{"cl_active": "2", "sv_pinned": "0"})
}

func TestPause(t *testing.T) {
	r := start(t, "pool: {mode: transaction}")
	busy, waiter := r.connect(t, "BEGIN", "SELECT 1"), r.connect(t)
	pauser := pgtest.Connect(t, r.URL("pgshunt"))
	paused := background(func() error { return run(t, pauser, "PAUSE "+r.database) })
	r.await(t, "POOLS", map[string]string{"database": r.database, "paused": "1"})
	expect(t, "", run(t, busy, "SELECT 2"))
	if len(paused) > 0 {
		t.Fatal("PAUSE returned during a transaction")
	}
	expect(t, "", run(t, busy, "COMMIT"))
	expect(t, "", <-paused)
	if open := r.find(t, "SERVERS", nil); open != nil {
		t.Errorf("still open: %v", open)
	}

	// Neither timeout counts the pause.
	const short = "pool: {mode: transaction, wait_timeout: 2s}\nlimits: {login_timeout: 2s}"
	expect(t, "", r.Reload(r.Config(serverConfig(r.pg.URL(""))+adminConfig+short)))
	login := background(func() error { return tryLogin(t, r.URL(r.database)) })
	query := background(func() error { return run(t, waiter, "SELECT 3") })
	pgtest.Eventually(t, "the timeouts have passed", func() bool {
		row := r.find(t, "POOLS", map[string]string{"database": r.database})
		return len(row["maxwait"]) > 1 || row["maxwait"] >= "3"
	})
	if len(login)+len(query) > 0 {
		t.Fatal("a client did not wait")
	}
	expect(t, "", run(t, r.console, "RESUME "+r.database))
	expect(t, "", <-login)
	expect(t, "", <-query)
}

func TestPauseSparesOtherDatabasesAndIsUndoneByCancel(t *testing.T) {
	r := start(t, "")
	r.connect(t) // in session mode it keeps its connection
	pauser := pgtest.Connect(t, r.URL("pgshunt"))
	paused := background(func() error { return run(t, pauser, "PAUSE "+r.database) })
	r.await(t, "POOLS", map[string]string{"paused": "1"})
	expect(t, "", tryLogin(t, r.URL("postgres")))

	ctx, giveUp := context.WithCancel(t.Context())
	impatient := background(func() error { _, err := pgx.Connect(ctx, r.URL(r.database)); return err })
	pgtest.Eventually(t, "the login is held", func() bool {
		return r.Snapshot().Clients == 4 && r.find(t, "CLIENTS", map[string]string{"database": "postgres"}) == nil
	})
	giveUp()
	if <-impatient == nil {
		t.Fatal("a login got in during the pause")
	}
	pgtest.Eventually(t, "its place is free", func() bool { return r.Snapshot().Clients == 3 })

	expect(t, "", pauser.PgConn().CancelRequest(t.Context()))
	expect(t, pgerr.QueryCanceled, <-paused)
	expect(t, "", tryLogin(t, r.URL(r.database)))
}

func TestDrainDoesNotWaitForAPause(t *testing.T) {
	r := start(t, pooled)
	waiter := r.connect(t)
	expect(t, "", run(t, r.console, "PAUSE"))
	query := background(func() error { return run(t, waiter, "SELECT 1") })
	login := background(func() error { return tryLogin(t, r.URL(r.database)) })
	r.await(t, "POOLS", map[string]string{"cl_waiting": "1"})
	r.await(t, "STATE", map[string]string{"key": "paused", "value": "yes"})
	pgtest.Eventually(t, "the login is held", func() bool { return r.Snapshot().Clients == 3 })
	expect(t, "", r.Shutdown(t.Context()))
	expect(t, pgerr.AdminShutdown, <-query)
	expect(t, pgerr.CannotConnectNow, <-login)
}

func TestKill(t *testing.T) {
	r := start(t, pooled)
	victim, bystander := r.connect(t, "BEGIN", "CREATE TABLE t ()"), pgtest.Connect(t, r.URL("postgres"))
	expect(t, "", run(t, r.console, `KILL "`+r.database+`"`))
	expect(t, pgerr.AdminShutdown, run(t, victim, "COMMIT"))
	expect(t, "", run(t, bystander, "SELECT 1"))
	r.await(t, "POOLS", map[string]string{"database": r.database, "paused": "1", "sv_active": "0"})
	expect(t, "", run(t, r.console, "RESUME"))
	r.connect(t, "CREATE TABLE t ()")
}

func TestReconnect(t *testing.T) {
	r := start(t, pooled)
	busy := r.connect(t, "BEGIN")
	pid := func() (pid int) {
		expect(t, "", busy.QueryRow(t.Context(), "SELECT pg_backend_pid()").Scan(&pid))
		return pid
	}
	before := pid()
	expect(t, "", run(t, r.console, "RECONNECT "+r.database))
	r.await(t, "SERVERS", map[string]string{"remote_pid": fmt.Sprint(before), "close_needed": "1"})
	if pid() != before {
		t.Error("the connection was replaced during a transaction")
	}
	expect(t, "", run(t, busy, "COMMIT"))
	if pid() == before {
		t.Error("the connection was not replaced")
	}
}

func TestStatsUsersOnlyWatch(t *testing.T) {
	t.Parallel()
	p := proxytest.Start(t, serverConfig(pgtest.Shared(t).URL(""))+"admin: {stats_users: postgres}")
	console := pgtest.Connect(t, p.URL("pgbouncer"))
	for _, row := range proxytest.Show(t, console, "SHOW HELP") {
		if command := row["command"]; strings.HasPrefix(command, "SHOW") {
			expect(t, "", run(t, console, command))
		} else {
			expect(t, pgerr.InsufficientPrivilege, run(t, console, strings.NewReplacer("[database]", "", " id", " 1").Replace(command)))
		}
	}
}
