package tail_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pgshunt/pgshunt/internal/cli"
	"github.com/pgshunt/pgshunt/internal/pgtest"
)

const (
	// childEnv makes the test binary act as pgshunt, so that it can be signalled.
	childEnv = "PGSHUNT_TAIL_TEST_CHILD"
	patience = time.Minute
)

func TestMain(m *testing.M) {
	if os.Getenv(childEnv) != "" {
		os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
	os.Exit(m.Run())
}

type database struct {
	t         *testing.T
	server    *pgtest.Server
	name, url string
}

func newDatabase(t *testing.T, s *pgtest.Server, setup string) database {
	t.Helper()
	name := s.NewDatabase(t)
	s.MustExec(t, name, setup, "CREATE PUBLICATION p FOR ALL TABLES")
	return database{t, s, name, s.URL(name)}
}

func (d database) exec(scripts ...string) {
	d.t.Helper()
	d.server.MustExec(d.t, d.name, scripts...)
}

func (d database) text(sql string) (value string) {
	d.t.Helper()
	if err := pgtest.Connect(d.t, d.url).QueryRow(d.t.Context(), "SELECT ("+sql+")::text").Scan(&value); err != nil {
		d.t.Fatal(err)
	}
	return value
}

func (d database) command(flags ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	d.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], append([]string{"tail", d.url, "--publication", "p"}, flags...)...)
	cmd.Env = append(os.Environ(), childEnv+"=1", "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = new(bytes.Buffer)
	return cmd
}

// start runs tail with its output on a pipe.
func (d database) start(flags ...string) (*exec.Cmd, *os.File) {
	d.t.Helper()
	r, w, err := os.Pipe()
	check(d.t, err)
	defer w.Close()
	d.t.Cleanup(func() { r.Close() })
	cmd := d.command(flags...)
	cmd.Stdout = w
	check(d.t, cmd.Start())
	return cmd, r
}

// drain runs tail into a file, on the database's own slot, up to the present.
func (d database) drain(flags ...string) []byte {
	d.t.Helper()
	file, err := os.Create(filepath.Join(d.t.TempDir(), "out"))
	check(d.t, err)
	defer file.Close()
	cmd := d.command(append(flags, "--slot", d.name, "--until", d.text("pg_current_wal_flush_lsn()"))...)
	cmd.Stdout = file
	if err := cmd.Run(); err != nil {
		d.t.Fatalf("%v: %s", err, cmd.Stderr)
	}
	out, err := os.ReadFile(file.Name())
	check(d.t, err)
	return out
}

var varying = regexp.MustCompile(`,"(lsn|end_lsn|time|xid|oid)":("[^"]+"|\d+)`)

func (d database) expect(flags string, want ...string) {
	d.t.Helper()
	out := d.drain(strings.Fields(flags)...)
	for line := range bytes.Lines(out) {
		if !json.Valid(line) {
			d.t.Errorf("not JSON: %s", line)
		}
	}
	if got, want := strings.TrimSpace(varying.ReplaceAllString(string(out), "")), strings.Join(want, "\n"); got != want {
		d.t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestLines(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, pgtest.Shared(t), `
		CREATE TABLE t (id bigint PRIMARY KEY, ok bool, f float8, "a""b" text); ALTER TABLE t ALTER "a""b" SET STORAGE EXTERNAL;
		INSERT INTO t VALUES (1, true, 'NaN', E'é"\\\n\t'), (2, NULL, '-infinity', repeat('x', 3000)); CREATE TABLE u (id int PRIMARY KEY)`)
	const table = `"schema":"public","table":"t"`
	d.expect("--snapshot",
		`{"op":"insert","snapshot":true,"seq":1,`+table+`,"new":{"id":1,"ok":true,"f":"NaN","a\"b":"é\"\\\n\u0009"}}`,
		`{"op":"insert","snapshot":true,"seq":2,`+table+`,"new":{"id":2,"ok":null,"f":"-Infinity","a\"b":"`+strings.Repeat("x", 3000)+`"}}`)

	var out bytes.Buffer
	if status := cli.Run(t.Context(), []string{"capture", "install", d.url}, nil, &out, &out); status != 0 || out.String() != "the capture trigger is installed\n" {
		t.Fatalf("status %d: %s", status, &out)
	}
	d.exec(`UPDATE t SET ok = false WHERE id = 2; DELETE FROM t WHERE id = 1; ALTER TABLE u ADD n int DEFAULT 7; TRUNCATE t, u;
		SELECT pg_logical_emit_message(true, 'x', '\xff'::bytea)`, "SELECT pg_logical_emit_message(false, 'y', 'z')", "INSERT INTO u VALUES (1)")
	d.expect("--transactions",
		`{"op":"begin"}`,
		`{"op":"update","seq":1,`+table+`,"old":{"id":2},"new":{"id":2,"ok":false,"f":"-Infinity"},"unchanged":["a\"b"]}`,
		`{"op":"delete","seq":2,`+table+`,"old":{"id":1}}`,
		`{"op":"schema","seq":3,"schema":"public","table":"u","command":"ALTER TABLE","dropped":false,"rewritten":false,"columns":[`+
			`{"number":1,"name":"id","type":"integer","key":true,"not_null":true,"generated":false},`+
			`{"number":2,"name":"n","type":"integer","key":false,"not_null":false,"generated":false,"missing":"7"}]}`,
		`{"op":"truncate","seq":4,"tables":[{`+table+`},{"schema":"public","table":"u"}],"cascade":false,"restart_identity":false}`,
		`{"op":"message","seq":5,"prefix":"x","content":{"base64":"/w=="}}`,
		`{"op":"commit"}`,
		`{"op":"message","prefix":"y","content":"z"}`,
		`{"op":"begin"}`,
		`{"op":"insert","seq":1,"schema":"public","table":"u","new":{"id":1,"n":7}}`,
		`{"op":"commit"}`)

	d.exec("INSERT INTO u VALUES (2); DELETE FROM u WHERE id = 2; INSERT INTO t VALUES (3); DELETE FROM t")
	d.expect("--table U --op Delete,truncate", `{"op":"delete","seq":2,"schema":"public","table":"u","old":{"id":2}}`)
	d.expect("")
}

func TestEndsCleanlyAndLeavesNoSlot(t *testing.T) {
	for name, end := range map[string]func(*exec.Cmd, *os.File) error{
		"interrupt":   func(cmd *exec.Cmd, _ *os.File) error { return cmd.Process.Signal(os.Interrupt) },
		"closed pipe": func(_ *exec.Cmd, out *os.File) error { return out.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDatabase(t, pgtest.Shared(t), "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
			cmd, out := d.start("--snapshot")
			lines := bufio.NewScanner(out)
			lines.Scan()
			d.exec("INSERT INTO t VALUES (2)")
			if !lines.Scan() || !strings.Contains(lines.Text(), `{"id":2}`) {
				t.Errorf("got %q", lines.Text())
			}
			check(t, end(cmd, out))
			if err := cmd.Wait(); err != nil || fmt.Sprint(cmd.Stderr) != "" {
				t.Errorf("%v: %s", err, cmd.Stderr)
			}
			if n := d.text("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"); n != "0" {
				t.Errorf("%s slots are left", n)
			}
		})
	}
}

func TestWhatCouldNotBeWrittenIsNotConfirmed(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, pgtest.Shared(t), "CREATE TABLE t (id int PRIMARY KEY)")
	d.expect("")
	d.exec("INSERT INTO t VALUES (1)")
	cmd, out := d.start("--slot", d.name)
	out.Close()
	check(t, cmd.Wait())
	d.expect("", `{"op":"insert","seq":1,"schema":"public","table":"t","new":{"id":1}}`)
}
