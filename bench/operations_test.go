package bench_test

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

// site is the size of a deployment. It has as many access rules as routes, and
// its clients match only the last of each.
type site struct{ users, routes, clients, pools int }

// BenchmarkOperations times what an operator does, on a proxy in a process of its own.
func BenchmarkOperations(b *testing.B) {
	program := buildPgshunt(b)
	pg := pgtest.New(b, pgtest.Options{HBA: []string{"host all all 127.0.0.1/32 trust"}})
	pg.MustExec(b, "postgres", "DO $$BEGIN FOR i IN 0..999 LOOP EXECUTE 'CREATE USER user' || i; END LOOP; END$$")
	b.Run("small", func(b *testing.B) { site{10, 10, 10, 1}.operate(b, program, pg) })
	b.Run("usual", func(b *testing.B) { site{10_000, 1000, 1000, 100}.operate(b, program, pg) })
	b.Run("tenfold", func(b *testing.B) { site{100_000, 10_000, 10_000, 1000}.operate(b, program, pg) })
}

func (s site) files(listen, web, url string) map[string]string {
	var users, rules, routes strings.Builder
	for i := range s.users {
		fmt.Fprintf(&users, "\"user%d\" \"SCRAM-SHA-256$4096:%022d==$%043d=:%043[3]d=\"\n", s.pools+i, 0, 0)
	}
	for i := range s.routes - 1 {
		fmt.Fprintf(&rules, "host tenant%d owner%[1]d 10.%d.%d.0/24 scram-sha-256\n", i, i/256, i%256)
		fmt.Fprintf(&routes, "  - {databases: [tenant%d], commands: [SELECT, CREATE], to: main}\n", i)
	}
	return map[string]string{
		"users": users.String(),
		"rules": rules.String() + "host all all 127.0.0.1/32 trust\n",
		"pgshunt.yaml": fmt.Sprintf(`
listen: %s
admin: {listen: %q, users: postgres}
servers: {main: {url: %q}}
pool: {mode: transaction}
limits: {server_connections: 50}
auth: {users_file: users, hba_file: rules}
routes:
%s  - {to: main}
`, listen, web, url, routes.String()),
	}
}

func (s site) operate(b *testing.B, program string, pg *pgtest.Server) {
	listen, err := pgtest.FreeAddr()
	succeed(b, err)
	web, err := pgtest.FreeAddr()
	succeed(b, err)
	options := pgtest.DaemonOptions{Command: []string{program, "serve", "-c", "pgshunt.yaml"}, Addr: listen, Files: s.files(listen, web, pg.URL(""))}
	logIn := func(b *testing.B, user, database string) *pgconn.PgConn {
		conn, err := pgconn.Connect(b.Context(), fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", user, listen, database))
		succeed(b, err)
		return conn
	}
	b.Run("start", func(b *testing.B) {
		for b.Loop() {
			proxy, err := pgtest.StartDaemon(b.Context(), options)
			succeed(b, err)
			logIn(b, "postgres", "pgshunt").Close(b.Context())
			b.StopTimer()
			succeed(b, proxy.Close())
			b.StartTimer()
		}
	})

	proxy, err := pgtest.StartDaemon(b.Context(), options)
	succeed(b, err)
	defer proxy.Close()
	for _, args := range [][]string{{"check"}, {"explain", "SELECT 1"}} {
		b.Run(args[0], func(b *testing.B) {
			for b.Loop() {
				mustRun(b, program, append(args, "-c", filepath.Join(proxy.Dir, "pgshunt.yaml"))...)
			}
		})
	}

	var client *pgconn.PgConn
	for i := range s.clients {
		client = logIn(b, fmt.Sprint("user", i*s.pools/s.clients), "postgres")
		defer client.Conn().Close()
	}
	b.Run("login", func(b *testing.B) {
		for b.Loop() {
			logIn(b, "user0", "postgres").Close(b.Context())
		}
	})
	for range 100 { // the first queries open a connection and load the catalog
		succeed(b, client.Exec(b.Context(), "SELECT 1").Close())
		time.Sleep(time.Millisecond)
	}
	b.Run("nothing", func(b *testing.B) { beside(b, client, func() { time.Sleep(10 * time.Millisecond) }) })
	b.Run("metrics", func(b *testing.B) {
		beside(b, client, func() {
			response, err := http.Get("http://" + web + "/metrics")
			succeed(b, err)
			defer response.Body.Close()
			_, err = io.Copy(io.Discard, response.Body)
			succeed(b, err)
		})
	})
	console := logIn(b, "postgres", "pgshunt")
	defer console.Conn().Close()
	help, err := console.Exec(b.Context(), "SHOW HELP").ReadAll()
	succeed(b, err)
	for _, row := range help[0].Rows {
		if command := string(row[0]); strings.HasPrefix(command, "SHOW") || command == "RELOAD" {
			b.Run(command, func(b *testing.B) {
				beside(b, client, func() { succeed(b, console.Exec(b.Context(), command).Close()) })
			})
		}
	}
}

// beside times an operation, and reports the slowest query that a client ran meanwhile.
func beside(b *testing.B, client *pgconn.PgConn, operation func()) {
	var (
		querying sync.WaitGroup
		done     atomic.Bool
		slowest  time.Duration
	)
	querying.Go(func() {
		for ; !done.Load(); time.Sleep(200 * time.Microsecond) {
			began := time.Now()
			if err := client.Exec(b.Context(), "SELECT 1").Close(); err != nil {
				b.Error(err)
				return
			}
			slowest = max(slowest, time.Since(began))
		}
	})
	defer func() {
		done.Store(true)
		querying.Wait()
		b.ReportMetric(slowest.Seconds()*1000, "slowest-query-ms")
	}()
	for b.Loop() {
		operation()
	}
}

func succeed(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
