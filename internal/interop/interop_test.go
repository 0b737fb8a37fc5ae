//go:build interop

package interop

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/pgshunt/pgshunt/internal/drivers"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

const (
	poolSize = 3
	// crowd is how many clients a check uses to overfill the pool.
	crowd = 10
	// patience turns a hang into a failure that shows the program's output.
	patience = 2 * time.Minute
)

// target is the server, or a proxy in front of it.
type target struct {
	server *pgtest.Server
	// url returns the URL for a database.
	url func(database string) string
}

func (tg target) freshURL(t *testing.T) string {
	t.Helper()
	return tg.url(tg.server.NewDatabase(t))
}

// eachTarget runs a test directly, and then through the proxy in each mode.
func eachTarget(t *testing.T, test func(*testing.T, target)) {
	t.Helper()
	eachTargetOf(t, pgtest.Shared(t), test)
}

func eachTargetOf(t *testing.T, server *pgtest.Server, test func(*testing.T, target)) {
	t.Helper()
	t.Parallel()
	t.Run("direct", func(t *testing.T) { test(t, target{server, server.URL}) })
	for _, mode := range []string{"session", "transaction"} {
		t.Run(mode, func(t *testing.T) {
			proxy := proxytest.Start(t, fmt.Sprintf("servers: {main: {url: %q}}\npool: {mode: %s, size: %d}\n", server.URL(""), mode, poolSize))
			test(t, target{server, proxy.URL})
		})
	}
}

// command is a program's run, with any additions to its environment and its input.
type command struct {
	env   []string
	input string
}

// run returns what a program prints, and fails the test unless it succeeds.
func (c command) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), c.env...), strings.NewReader(c.input), &stderr
	out, err := cmd.Output()
	if err != nil {
		const tail = 2000
		t.Fatalf("%s: %v\n%s\n%s", program, err, out[max(0, len(out)-tail):], &stderr)
	}
	return string(out)
}

// runChecks runs a program under testdata, which names each check as it starts
// it, and prints "passed" if all of them did.
func (c command) runChecks(t *testing.T, program string, args ...string) {
	t.Helper()
	eachTarget(t, func(t *testing.T, tg target) {
		out := c.run(t, program, append(args, tg.freshURL(t), fmt.Sprint(crowd))...)
		if !strings.HasSuffix(out, "\npassed\n") {
			t.Errorf("it ended early:\n%s", out)
		}
	})
}

func installed(t *testing.T, install func(context.Context) (string, error)) string {
	t.Helper()
	path, err := install(t.Context())
	must(t, err)
	return path
}

func TestPsycopg(t *testing.T) {
	command{}.runChecks(t, installed(t, drivers.Python), "testdata/check_psycopg.py")
}

func TestAsyncpg(t *testing.T) {
	command{}.runChecks(t, installed(t, drivers.Python), "testdata/check_asyncpg.py")
}

func TestNodePostgres(t *testing.T) {
	command{env: []string{"NODE_PATH=" + installed(t, drivers.Node)}}.runChecks(t, "node", "testdata/check_pg.js")
}

func TestPgjdbc(t *testing.T) {
	classes := t.TempDir()
	path := installed(t, drivers.JDBC) + ":" + classes
	command{}.run(t, "javac", "-encoding", "UTF-8", "-cp", path, "-d", classes, "testdata/CheckPgjdbc.java")
	command{}.runChecks(t, "java", "-XX:TieredStopAtLevel=1", "-cp", path, "CheckPgjdbc")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

// sleeping is a statement that runs until it is cancelled.
const sleeping = "SELECT pg_sleep(600)"

// awaitSleeping waits until the server is running that statement.
func awaitSleeping(t *testing.T, url string) {
	t.Helper()
	const query = "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	conn := pgtest.Connect(t, url)
	for found := false; !found; time.Sleep(5 * time.Millisecond) {
		must(t, conn.QueryRow(ctx, query).Scan(&found))
	}
}
