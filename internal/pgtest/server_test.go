package pgtest_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantTrue(t *testing.T, url, query string) {
	t.Helper()
	var ok bool
	must(t, pgtest.Connect(t, url).QueryRow(t.Context(), query).Scan(&ok))
	if !ok {
		t.Errorf("%s is false", query)
	}
}

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

func TestLifecycle(t *testing.T) {
	t.Parallel()
	s := pgtest.New(t, pgtest.Options{Logical: true, Settings: map[string]string{"cluster_name": "it's"}})
	db := s.NewDatabase(t)
	url := s.URL(db)
	s.MustExec(t, db, "CREATE TABLE kept AS SELECT 1")
	wantTrue(t, url, "SELECT current_setting('wal_level') = 'logical' AND current_setting('cluster_name') = 'it''s'")
	if _, err := pgx.Connect(t.Context(), s.URLAs(pgtest.User, "wrong", db)); sqlState(err) != "28P01" {
		t.Errorf("a wrong password gave %v", err)
	}

	conn := pgtest.Connect(t, url)
	must(t, s.Freeze())
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := conn.Ping(ctx); !pgconn.Timeout(err) {
		t.Errorf("a frozen server gave %v", err)
	}
	must(t, s.Thaw())

	for state, end := range map[string]func() error{"57P01": s.Stop, "": s.Kill} {
		conn := pgtest.Connect(t, url)
		must(t, end())
		if err := conn.PgConn().WaitForNotification(t.Context()); err == nil || sqlState(err) != state {
			t.Errorf("got %v, want SQLSTATE %q", err, state)
		}
		must(t, s.Restart(t.Context()))
	}

	replica := s.NewReplica(t)
	wantTrue(t, replica.URL(db), "SELECT pg_is_in_recovery() FROM kept")
	must(t, replica.Promote(t.Context()))
	wantTrue(t, replica.URL(db), "SELECT NOT pg_is_in_recovery()")

	must(t, s.Close())
	if _, err := os.Stat(s.Dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("after Close, the directory gives %v", err)
	}
}

func TestClientCertificate(t *testing.T) {
	t.Parallel()
	certs := pgtest.NewCerts(t)
	s := pgtest.New(t, pgtest.Options{TLS: certs, HBA: []string{"hostssl all all 127.0.0.1/32 cert"}})
	client, err := certs.Client(pgtest.User)
	must(t, err)
	wantTrue(t, s.URL("postgres")+"&sslcert="+client.Cert+"&sslkey="+client.Key,
		"SELECT client_dn = '/CN=postgres' FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
}

func TestFrozenServerEndsWithKilledParent(t *testing.T) {
	t.Parallel()
	const parentEnv = "PGTEST_BE_PARENT"
	if os.Getenv(parentEnv) != "" {
		s := pgtest.Shared(t)
		must(t, s.Freeze())
		fmt.Println(s.Addr(), s.Dir)
		_, err := io.ReadAll(os.Stdin)
		must(t, err)
		return
	}
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), parentEnv+"=1")
	_, err := parent.StdinPipe()
	must(t, err)
	out, err := parent.StdoutPipe()
	must(t, err)
	must(t, parent.Start())
	var addr, dir string
	_, err = fmt.Fscanln(bufio.NewReader(out), &addr, &dir)
	must(t, err)
	must(t, parent.Process.Kill())
	if parent.Wait() == nil {
		t.Fatal("the parent ended by itself")
	}

	deadline := time.Now().Add(time.Minute)
	for _, err := os.Stat(dir); err == nil; _, err = os.Stat(dir) {
		if time.Now().After(deadline) {
			t.Fatalf("%s is still there", dir)
		}
		time.Sleep(10 * time.Millisecond)
	}
	if conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr); err == nil {
		conn.Close()
		t.Error("the server still listens")
	}
}
