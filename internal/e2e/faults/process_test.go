package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

const plentyOfFiles = 2048

func TestDrainUnderLoad(t *testing.T) {
	t.Parallel()
	pg := pgtest.Shared(t)
	database := pg.NewDatabase(t)
	s := newSite(t, serverConfig(pg.URL(""))+pooled+"limits: {drain_timeout: 10m}")
	p := s.start(t, plentyOfFiles)
	url := urlAt(s.addr, database)
	l, idle, busy := startLoad(t, url), pgtest.Connect(t, url), pgtest.Connect(t, url)
	defer gather(t, s.addr, 5, nil).disperse()
	check(t, run(t, busy, "BEGIN", "CREATE TABLE late ()"))

	check(t, syscall.Kill(p.PID, syscall.SIGTERM))
	if err := idle.PgConn().WaitForNotification(t.Context()); !fatal(err, pgerr.AdminShutdown) {
		t.Errorf("an idle client got %v", err)
	}
	if err := visit(t, url); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a new client got %v", err)
	}
	check(t, run(t, busy, "COMMIT"))
	p.awaitExit(t)
	l.audit(pg.URL(database))
	pg.MustExec(t, database, "TABLE late")
}

func TestTakeOver(t *testing.T) {
	t.Parallel()
	pg := pgtest.Shared(t)
	config := serverConfig(pg.URL("")) + pooled
	s := newSite(t, config)
	old, url := s.start(t, plentyOfFiles, "--take-over"), urlAt(s.addr, "postgres")
	old.await(t, "listening")

	self, err := os.Executable()
	check(t, err)
	fails := func(text string, flags ...string) {
		t.Helper()
		out, err := exec.CommandContext(t.Context(), self, append([]string{"serve", "--config", s.path}, flags...)...).CombinedOutput()
		if err == nil || !strings.Contains(string(out), text) {
			t.Fatalf("serve %v: %v\n%s", flags, err, out)
		}
	}
	fails("address already in use")
	s.configure(t, config+"auth: {users_file: missing}")
	fails("missing", "--take-over")
	s.configure(t, config)

	var visits atomic.Int64
	visiting, stop := context.WithCancel(t.Context())
	defer stop()
	visitor := background(func() (err error) {
		for ; err == nil && visiting.Err() == nil; visits.Add(1) {
			err = visit(t, url)
		}
		return err
	})
	for range 2 {
		busy := pgtest.Connect(t, url)
		sleeping := sleeper(t, pg, busy)
		next := s.start(t, plentyOfFiles, "--take-over")
		old.await(t, "a new process has taken over")
		seen := visits.Load()
		pgtest.Eventually(t, "visits go on", func() bool { return visits.Load() > seen+2 || len(visitor) > 0 })
		if status, body := proxytest.Get(t, s.web, "/readyz"); status != http.StatusOK {
			t.Errorf("readiness: %s", body)
		}
		check(t, busy.PgConn().CancelRequest(t.Context())) // which the new process receives
		refused(t, <-sleeping, pgerr.QueryCanceled, "")
		busy.Close(t.Context())
		old.awaitExit(t)
		old = next
	}
	stop()
	check(t, <-visitor)
}

// Each of these would hold a careless shutdown up, or outlive it.
func TestShutdownWithWorkInFlight(t *testing.T) {
	t.Parallel()
	pg := pgtest.New(t, pgtest.Options{})
	config := serverConfig(pg.URL("")) + admins +
		`rewrites: [{commands: [CREATE TABLE], steps: [{sql: "{{.Statement}}"}, {sql: "SELECT pg_sleep(100)"}]}]` + "\n"
	p := proxytest.Start(t, config+single)
	url, direct := p.URL("postgres"), pgtest.Connect(t, pg.URL("postgres"))
	rewritten, dialing, console := pgtest.Connect(t, url), pgtest.Connect(t, url), pgtest.Connect(t, p.URL("pgshunt"))
	work := []<-chan error{background(func() error { return run(t, rewritten, "CREATE TABLE t ()") })}
	pgtest.Eventually(t, "the plan runs", func() bool {
		return value(t, direct, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1"
	})
	check(t, errors.Join(pg.Freeze(), p.Reload(p.Config(config+pooled))))
	work = append(work,
		background(func() error { return run(t, dialing, "SELECT txid_current()") }),
		background(func() error { return visit(t, url) }))
	awaitWaiters(t, p, 1)
	work = append(work, background(func() error { return run(t, console, "PAUSE") }))

	now, stop := context.WithCancel(t.Context())
	stop()
	stopped := background(func() error { return p.Shutdown(now) })
	pgtest.Eventually(t, "it has stopped", func() bool { return len(stopped) > 0 })
	for _, ended := range work {
		if <-ended == nil {
			t.Error("a client was told that it had succeeded")
		}
	}
}

func TestBehindALoadBalancer(t *testing.T) {
	t.Parallel()
	pg := pgtest.Shared(t)
	addrs, balancer := [2]string{freeAddr(t), freeAddr(t)}, freeAddr(t)
	const header = "PROXY TCP4 192.0.2.7 192.0.2.1 4321 5432\r\n"
	for i, addr := range addrs {
		proxytest.Start(t, serverConfig(pg.URL(""))+pooled+admins+
			fmt.Sprintf("listen: %s\ninstance: %d\npeers: {1: %q, 2: %q}\nproxy_protocol_from: [127.0.0.1]", addr, i+1, addrs[0], addrs[1]))
	}
	forward(t, balancer, addrs[0], header)
	refused(t, visit(t, urlAt(addrs[0], "postgres")), pgerr.ProtocolViolation, "PROXY header")

	for _, version := range []string{"3.0", "3.2"} {
		conn, err := pgx.Connect(t.Context(), urlAt(balancer, "postgres")+"&max_protocol_version="+version)
		check(t, err)
		sleeping := sleeper(t, pg, conn)
		gather(t, addrs[1], 1, codec.AppendCancelRequest([]byte(header), conn.PgConn().PID(), conn.PgConn().SecretKey())).disperse()
		refused(t, <-sleeping, pgerr.QueryCanceled, "")
		check(t, conn.Close(t.Context()))
	}
	if c := proxytest.Show(t, pgtest.Connect(t, urlAt(balancer, "pgshunt")), "SHOW CLIENTS")[0]; c["addr"] != "192.0.2.7" || c["port"] != "4321" {
		t.Errorf("the client is shown as %v", c)
	}
}
