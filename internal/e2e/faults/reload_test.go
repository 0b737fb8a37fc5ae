package faults

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

func TestHundredReloadsUnderLoad(t *testing.T) {
	t.Parallel()
	pg := pgtest.Shared(t)
	database := pg.NewDatabase(t)
	p := proxytest.Start(t, serverConfig(pg.URL(""))+pooled)
	l := startLoad(t, p.URL(database))
	for i := range 100 {
		url := fmt.Sprintf("%s&connect_timeout=%d", pg.URL(""), 20+i/10) // every tenth replaces the server
		check(t, p.Reload(p.Config(serverConfig(url)+fmt.Sprintf("pool: {mode: transaction, size: %d, share_reads: %t}", 2+i%5, i%3 > 0))))
		tickets := l.tickets.Load()
		pgtest.Eventually(t, "clients go on", func() bool { return l.tickets.Load() > tickets+4 })
	}
	l.expectFailures(0)
	l.audit(pg.URL(database))
}

func TestReloadKeepsWhatHasNotChanged(t *testing.T) {
	t.Parallel()
	pg := pgtest.Shared(t)
	servers := func(other string) string {
		return fmt.Sprintf("servers: {main: {url: %q}, other: {url: %q}}\n", pg.URL(""), pg.URL(other)) + single
	}
	const routes = "routes: [{databases: [alias], to: other}, {to: main}]\n"
	first, second := pg.NewDatabase(t), pg.NewDatabase(t)
	p := proxytest.Start(t, servers(first)+routes)
	kept, moved := pgtest.Connect(t, p.URL("postgres")), pgtest.Connect(t, p.URL("alias"))
	const backend = "SELECT pg_backend_pid() FROM txid_current()"
	pid := value(t, kept, backend)
	reaches := func(want string) {
		t.Helper()
		if got := value(t, moved, "current_database()"); got != want || value(t, kept, backend) != pid {
			t.Fatalf("reached %s, want %s; or the other pool was replaced", got, want)
		}
	}

	for _, bad := range []string{"auth: {users_file: missing}", "listen: 127.0.0.1:1", "loops: 3", "admin: {listen: '127.0.0.1:0'}"} {
		if p.Reload(p.Config(servers(second)+routes+bad)) == nil {
			t.Errorf("a reload with %s succeeded", bad)
		}
		reaches(first)
	}
	check(t, run(t, moved, "BEGIN", "SELECT 1"))
	check(t, p.Reload(p.Config(servers(second)+routes)))
	reaches(first)
	check(t, run(t, moved, "COMMIT"))
	reaches(second)

	check(t, p.Reload(p.Config(servers(second)+"routes: [{databases: [postgres], to: main}]")))
	refused(t, run(t, moved, "SELECT 1"), pgerr.InvalidCatalogName, "no route")
	check(t, run(t, kept, "SELECT 1"))
}

func TestReloadRedirectsWaiters(t *testing.T) {
	t.Parallel()
	pg := pgtest.Shared(t)
	first, second := pg.NewDatabase(t), pg.NewDatabase(t)
	pg.MustExec(t, second, "CREATE TABLE t (i int)")
	p := proxytest.Start(t, serverConfig(pg.URL(first))+pooled+admins)
	console, reader, writer := pgtest.Connect(t, p.URL("pgshunt")), pgtest.Connect(t, p.URL("app")), pgtest.Connect(t, p.URL("app"))
	check(t, run(t, console, "PAUSE"))
	read := background(func() error { return run(t, reader, "SELECT * FROM t") })
	wrote := background(func() error { return run(t, writer, "BEGIN", "INSERT INTO t VALUES (1)", "COMMIT") })
	awaitWaiters(t, p, 2)
	check(t, p.Reload(p.Config(serverConfig(pg.URL(second))+pooled+admins)))
	check(t, errors.Join(run(t, console, "RESUME"), <-read, <-wrote))
}

func TestReloadRedirectsLogins(t *testing.T) {
	t.Parallel()
	failed := pgtest.New(t, pgtest.Options{})
	const patient = "pool: {mode: transaction, wait_timeout: 10m}"
	p := proxytest.Start(t, serverConfig(failed.URL(""))+patient)
	check(t, visit(t, p.URL("postgres")))
	pgtest.Eventually(t, "it has left", func() bool { return p.Snapshot().Clients == 0 })
	check(t, failed.Kill())
	login := background(func() error { return visit(t, p.URL("postgres")) })
	pgtest.Eventually(t, "the login waits", func() bool { return p.Snapshot().Clients == 1 })
	check(t, p.Reload(p.Config(serverConfig(pgtest.Shared(t).URL(""))+patient)))
	check(t, <-login)
}

func TestReloadOfUsers(t *testing.T) {
	t.Parallel()
	pg := pgtest.Shared(t)
	pg.MustExec(t, "postgres", "CREATE ROLE stays LOGIN PASSWORD 'first'; CREATE ROLE goes LOGIN PASSWORD 'goes'")
	users, rules := filepath.Join(t.TempDir(), "users"), filepath.Join(t.TempDir(), "rules")
	saveFile(t, users, `"stays" "first"`+"\n"+`"goes" "goes"`)
	saveFile(t, rules, "host all all all scram-sha-256")
	p := proxytest.Start(t, serverConfig("postgres://"+pg.Addr())+pooled+fmt.Sprintf("auth: {users_file: %s, hba_file: %s}", users, rules))
	goes := p.URLAs("goes", "goes", "postgres")
	check(t, visit(t, goes))
	old := pgtest.Connect(t, p.URLAs("stays", "first", "postgres")) // its pool has no connection yet

	pg.MustExec(t, "postgres", "ALTER ROLE stays PASSWORD 'second'")
	saveFile(t, users, `"stays" "second"`)
	check(t, p.Refresh())
	refused(t, visit(t, goes), pgerr.InvalidPassword, "")
	check(t, run(t, old, "SELECT 1"))

	saveFile(t, rules, "host all stays all reject")
	check(t, p.Refresh())
	refused(t, visit(t, p.URLAs("stays", "second", "postgres")), pgerr.InvalidAuthorization, "rejects")
}

func TestReloadOfCertificates(t *testing.T) {
	t.Parallel()
	certs, renewed, dir := pgtest.NewCerts(t), pgtest.NewCerts(t), t.TempDir()
	install := func(name, from string) {
		pem, err := os.ReadFile(from)
		check(t, err)
		saveFile(t, filepath.Join(dir, name), string(pem))
	}
	install("cert", certs.Server.Cert)
	install("key", certs.Server.Key)
	install("ca", renewed.CA)
	pg := pgtest.New(t, pgtest.Options{TLS: certs})
	config := serverConfig(fmt.Sprintf("postgres://postgres:%s@%s?sslmode=verify-ca&sslrootcert=%s/ca", pgtest.Password, pg.Addr(), dir)) +
		fmt.Sprintf("tls: {cert: %s/cert, key: %[1]s/key}\npool: {mode: transaction, size: 1}", dir)
	p := proxytest.Start(t, config)
	trusting := func(ca *pgtest.Certs) string {
		return fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=verify-full&sslrootcert=%s", pgtest.Password, p.Addr(), ca.CA)
	}
	refused(t, visit(t, trusting(certs)), pgerr.ConnectionFailure, "certificate")

	install("ca", certs.CA)
	check(t, p.Reload(p.Config(config)))
	conn := pgtest.Connect(t, trusting(certs))
	const backend = "SELECT pg_backend_pid() FROM txid_current()"
	pid := value(t, conn, backend)

	install("cert", renewed.Server.Cert)
	install("key", renewed.Server.Key)
	check(t, p.Reload(p.Config(config)))
	check(t, visit(t, trusting(renewed)))
	if _, stale := errors.AsType[*tls.CertificateVerificationError](visit(t, trusting(certs))); !stale {
		t.Error("the old certificate is still in use")
	}
	if value(t, conn, backend) != pid {
		t.Error("a TLS connection to the server was replaced")
	}
}
