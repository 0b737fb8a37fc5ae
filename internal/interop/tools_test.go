//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

func testdata(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", name))
	must(t, err)
	return string(content)
}

// psql runs a script, and returns its results, errors and notices in order.
func psql(t *testing.T, s *pgtest.Server, url, script string, flags ...string) string {
	t.Helper()
	args := append([]string{"-c", `exec "$@" 2>&1`, "sh", s.Program("psql"), "--no-psqlrc", "--dbname", url}, flags...)
	return command{input: script}.run(t, "sh", args...)
}

func sameText(t *testing.T, got, want string) {
	t.Helper()
	gotLines, wantLines := strings.Split(got+"\n(the end)", "\n"), strings.Split(want+"\n(the end)", "\n")
	for i := range min(len(gotLines), len(wantLines)) {
		if gotLines[i] != wantLines[i] {
			t.Fatalf("line %d is %q, want %q, after:\n%s", i+1, gotLines[i], wantLines[i], strings.Join(wantLines[max(0, i-8):i], "\n"))
		}
	}
}

func TestPsql(t *testing.T) {
	s := pgtest.Shared(t)
	script := testdata(t, "shop.sql") + testdata(t, "session.psql")
	want := psql(t, s, s.URL(s.NewDatabase(t)), script, "--echo-queries")
	if !strings.HasSuffix(want, "finished\n") {
		t.Fatalf("the script ended early:\n%s", want)
	}
	senderPID := regexp.MustCompile(`PID \d+`)
	eachTarget(t, func(t *testing.T, tg target) {
		got := psql(t, s, tg.freshURL(t), script, "--echo-queries")
		sameText(t, senderPID.ReplaceAllString(got, "PID"), senderPID.ReplaceAllString(want, "PID"))
	})
}

// restrictKey is random text that pg_dump puts at each end of a script.
var restrictKey = regexp.MustCompile(`(?m)^\\(un)?restrict .*$`)

func dump(t *testing.T, s *pgtest.Server, database string) string {
	t.Helper()
	return restrictKey.ReplaceAllString(command{}.run(t, s.Program("pg_dump"), s.URL(database)), "")
}

func TestDumpAndRestore(t *testing.T) {
	const strict = "--set=ON_ERROR_STOP=1"
	s := pgtest.Shared(t)
	source := s.NewDatabase(t)
	psql(t, s, s.URL(source), testdata(t, "shop.sql"), strict)
	want := dump(t, s, source)

	eachTarget(t, func(t *testing.T, tg target) {
		t.Run("pg_dump to psql", func(t *testing.T) {
			restored := s.NewDatabase(t)
			command{}.run(t, "bash", "-o", "pipefail", "-c", `"$1" "$2" | "$3" --no-psqlrc `+strict+` "$4"`, "bash",
				s.Program("pg_dump"), tg.url(source), s.Program("psql"), tg.url(restored))
			sameText(t, dump(t, s, restored), want)
		})
		t.Run("in parallel", func(t *testing.T) {
			restored, archive := s.NewDatabase(t), filepath.Join(t.TempDir(), "archive")
			// pg_dump's leader and workers each hold a transaction throughout.
			command{}.run(t, s.Program("pg_dump"), "--format=directory", "--no-sync", fmt.Sprint("--jobs=", poolSize-1), "--file", archive, tg.url(source))
			command{}.run(t, s.Program("pg_restore"), "--exit-on-error", fmt.Sprint("--jobs=", poolSize+1), "--dbname", tg.url(restored), archive)
			sameText(t, dump(t, s, restored), want)
		})
	})
}

func TestBasebackup(t *testing.T) {
	// A server of its own, so as not to copy the other tests' databases.
	eachTargetOf(t, pgtest.New(t, pgtest.Options{}), func(t *testing.T, tg target) {
		backup := filepath.Join(t.TempDir(), "backup")
		command{}.run(t, tg.server.Program("pg_basebackup"), "--dbname", tg.url("postgres"), "--pgdata", backup,
			"--wal-method=stream", "--checkpoint=fast", "--no-sync")
		command{}.run(t, tg.server.Program("pg_verifybackup"), backup)
	})
}

func TestPgbench(t *testing.T) {
	eachTarget(t, func(t *testing.T, tg target) {
		url, pgbench := tg.freshURL(t), tg.server.Program("pgbench")
		command{}.run(t, pgbench, "--initialize", "--quiet", url)
		// In prepared mode pgbench blocks a whole thread while it prepares, which
		// needs a free connection. So each client has its own thread.
		for _, protocol := range []string{"simple", "extended", "prepared"} {
			command{}.run(t, pgbench, "--no-vacuum", "--protocol", protocol, "--transactions=20",
				fmt.Sprint("--client=", crowd), fmt.Sprint("--jobs=", crowd), url)
		}
		conn := pgtest.Connect(t, url)
		equal(t, value[int](t, conn, "SELECT count(*) FROM pgbench_history"), 3*20*crowd)
		equal(t, value[int](t, conn, "SELECT sum(abalance) FROM pgbench_accounts"), value[int](t, conn, "SELECT sum(delta) FROM pgbench_history"))
	})
}
