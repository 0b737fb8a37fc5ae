package faults

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/cli"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
)

const (
	pooled = "pool: {mode: transaction, size: 4}\n"
	single = "pool: {mode: transaction, size: 1}\n"
	admins = "admin: {users: [postgres]}\n"
)

// TestMain lets the test binary be pgshunt, so that a proxy in a process of its
// own needs no build and has the race detector too.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		os.Exit(cli.Run(context.Background(), os.Args[1:], nil, os.Stdout, os.Stderr))
	}
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: dialStandInDNS}
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// refused checks an error's SQLSTATE, and that its message or hint has the given text.
func refused(t *testing.T, err error, sqlstate, text string) {
	t.Helper()
	if pgerr.Code(err) != sqlstate || !strings.Contains(err.Error()+pgerr.From(err, "").Hint, text) {
		t.Fatalf("got %v, want SQLSTATE %s and %q", err, sqlstate, text)
	}
}

func run(t *testing.T, conn *pgx.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.Exec(t.Context(), statement); err != nil {
			return err
		}
	}
	return nil
}

func value(t *testing.T, conn *pgx.Conn, query string) (text string) {
	t.Helper()
	check(t, conn.QueryRow(t.Context(), "SELECT ("+query+")::text").Scan(&text))
	return text
}

// visit logs in, runs a query and leaves.
func visit(t *testing.T, url string) error {
	ctx, stop := context.WithTimeout(t.Context(), pgtest.Patience)
	defer stop()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, "SELECT 1")
	return err
}

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// sleeper starts a query that only a cancel ends, and returns once the server is running it.
func sleeper(t *testing.T, pg *pgtest.Server, conn *pgx.Conn) <-chan error {
	t.Helper()
	query := fmt.Sprintf("SELECT pg_sleep(100), %d", conn.PgConn().PID())
	done := background(func() error { return run(t, conn, query) })
	direct := pgtest.Connect(t, pg.URL("postgres"))
	pgtest.Eventually(t, "the query runs", func() bool {
		return value(t, direct, "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query = '"+query+"'") == "1"
	})
	return done
}

func serverConfig(url string) string { return fmt.Sprintf("servers: {main: {url: %q}}\n", url) }

// urlAt is the superuser's URL for any address, or list of them.
func urlAt(addr, database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", pgtest.User, pgtest.Password, addr, database)
}

func freeAddr(t *testing.T) string {
	t.Helper()
	addr, err := pgtest.FreeAddr()
	check(t, err)
	return addr
}

func saveFile(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.WriteFile(path+".new", []byte(text), 0o600))
	check(t, os.Rename(path+".new", path))
}

// site is the addresses and the configuration file of proxies that run as processes.
type site struct{ addr, web, path string }

func newSite(t *testing.T, config string) site {
	t.Helper()
	s := site{freeAddr(t), freeAddr(t), filepath.Join(t.TempDir(), "pgshunt.yaml")}
	s.configure(t, config)
	return s
}

func (s site) configure(t *testing.T, config string) {
	t.Helper()
	saveFile(t, s.path, fmt.Sprintf("listen: %s\nloops: 2\nadmin: {listen: %s, users: [postgres], pprof: true}\n%s", s.addr, s.web, config))
}

// process is a pgshunt serve.
type process struct{ *pgtest.Daemon }

// start runs a proxy under a limit on open files.
func (s site) start(t *testing.T, files int, flags ...string) process {
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	command := []string{"sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, files), "sh", self, "serve", "--config", s.path}
	daemon, err := pgtest.StartDaemon(t.Context(), pgtest.DaemonOptions{Command: append(command, flags...), Addr: s.addr})
	check(t, err)
	t.Cleanup(func() {
		log := daemon.Log()
		if t.Failed() || strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic") {
			t.Errorf("the end of the proxy's log:\n%s", log[max(len(log)-8000, 0):])
		}
		check(t, daemon.Close())
	})
	return process{daemon}
}

func (p process) await(t *testing.T, text string) {
	t.Helper()
	pgtest.Eventually(t, "the log has "+text, func() bool { return strings.Contains(p.Log(), text) })
}

func (p process) awaitExit(t *testing.T) {
	t.Helper()
	pgtest.Eventually(t, "the process exits", func() bool { return syscall.Kill(p.PID, 0) != nil })
}
