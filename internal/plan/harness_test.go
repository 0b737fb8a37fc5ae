package plan_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

// A client is a connection that speaks one protocol and keeps its notices.
type client struct {
	t        *testing.T
	conn     *pgconn.PgConn
	extended bool
	notices  []string
}

func connect(t *testing.T, url string, extended bool) *client {
	t.Helper()
	c := &client{t: t, extended: extended}
	config, err := pgconn.ParseConfig(url)
	if err != nil {
		t.Fatal(err)
	}
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { c.notices = append(c.notices, n.Message) }
	if c.conn, err = pgconn.ConnectConfig(t.Context(), config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.conn.Close(context.Background()) })
	return c
}

// An answer is what a client got for one text.
type answer struct {
	tags []string
	// rows has a line for each row, with | between its values.
	rows []string
}

func collect(results []*pgconn.Result) (a answer) {
	for _, result := range results {
		if result.Err == nil {
			a.tags = append(a.tags, result.CommandTag.String())
		}
		for _, row := range result.Rows {
			values := make([]string, len(row))
			for i, value := range row {
				values[i] = string(value)
			}
			a.rows = append(a.rows, strings.Join(values, "|"))
		}
	}
	return a
}

func (c *client) try(sql string) (answer, error) {
	c.notices = nil
	if c.extended {
		result := c.conn.ExecParams(c.t.Context(), sql, nil, nil, nil, nil).Read()
		return collect([]*pgconn.Result{result}), result.Err
	}
	results, err := c.conn.Exec(c.t.Context(), sql).ReadAll()
	return collect(results), err
}

// pipeline sends the statements before one Sync.
func (c *client) pipeline(statements ...string) (answer, error) {
	batch := new(pgconn.Batch)
	for _, sql := range statements {
		batch.ExecParams(sql, nil, nil, nil, nil)
	}
	results, err := c.conn.ExecBatch(c.t.Context(), batch).ReadAll()
	return collect(results), err
}

// run returns the answer to the last statement.
func (c *client) run(statements ...string) (a answer) {
	c.t.Helper()
	for _, sql := range statements {
		var err error
		if a, err = c.try(sql); err != nil {
			c.t.Fatalf("%s: %s", sql, describe(err))
		}
	}
	return a
}

func (c *client) wantRows(sql string, want ...string) {
	c.t.Helper()
	wantLines(c.t, sql, c.run(sql).rows, want...)
}

func (c *client) wantTags(sql string, want ...string) {
	c.t.Helper()
	wantLines(c.t, sql, c.run(sql).tags, want...)
}

func (c *client) wantNotice(text string) {
	c.t.Helper()
	if !strings.Contains(strings.Join(c.notices, "\n"), text) {
		c.t.Errorf("notices %q lack %q", c.notices, text)
	}
}

func (c *client) wantError(sql, code string, texts ...string) {
	c.t.Helper()
	_, err := c.try(sql)
	wantError(c.t, err, code, texts...)
}

// start runs a statement in the background. The client is busy until the
// returned function has returned.
func (c *client) start(sql string) (wait func() error) {
	done := make(chan error, 1)
	go func() {
		_, err := c.try(sql)
		done <- err
	}()
	return func() error { return <-done }
}

func (c *client) cancel() {
	c.t.Helper()
	if err := c.conn.CancelRequest(c.t.Context()); err != nil {
		c.t.Fatal(err)
	}
}

func describe(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return fmt.Sprintf("%+v", *e)
	}
	return fmt.Sprint(err)
}

// wantError checks the SQLSTATE, and that each text is in some field.
func wantError(t *testing.T, err error, code string, texts ...string) {
	t.Helper()
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || e.Code != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(describe(e), text) }) {
		t.Fatalf("got %s\nwant %s with %q", describe(err), code, texts)
	}
}

func wantLines(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s\n got: %s\nwant: %s", what, strings.Join(got, "\n      "), strings.Join(want, "\n      "))
	}
}

// A mode is a way of using the proxy that must make no difference to a plan.
type mode struct {
	pool     string
	extended bool
}

func (m mode) yaml() string { return "pool: {mode: " + m.pool + "}\n" }

func inEveryMode(t *testing.T, test func(*testing.T, mode)) {
	t.Helper()
	for _, pool := range []string{"session", "transaction"} {
		for protocol, extended := range map[string]bool{"simple": false, "extended": true} {
			t.Run(pool+"/"+protocol, func(t *testing.T) { test(t, mode{pool, extended}) })
		}
	}
}

// psql runs a script as psql runs a file, and returns all that it printed.
func psql(t *testing.T, url, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), pgtest.Shared(t).Program("psql"), "-XAt", "-v", "ON_ERROR_STOP=1", url)
	cmd.Stdin = strings.NewReader(script)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("psql: %v\n%s", err, out)
	}
	return string(out)
}
