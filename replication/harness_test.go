package replication_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec/pgoutput"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/replication"
)

// patience bounds every wait. Nothing should come near it.
const patience = time.Minute

var errCaughtUp = errors.New("caught up")

var server = pgtest.Lazy(pgtest.Options{Logical: true, Settings: map[string]string{
	"max_replication_slots": "100", "max_wal_senders": "40", "autovacuum": "off",
}})

var slotCount atomic.Int32

// upstream is a database with a publication p and a slot's name.
type upstream struct {
	t      *testing.T
	server *pgtest.Server
	db     string
	url    string
	conn   *pgx.Conn
	opts   replication.Options
	log    lockedBuilder
}

// newUpstream runs setup in a new database. Unless that creates publication p,
// p has every table.
func newUpstream(t *testing.T, setup string) *upstream {
	t.Helper()
	s := server(t)
	return newUpstreamOn(t, s, s.NewDatabase(t), setup)
}

func newUpstreamOn(t *testing.T, s *pgtest.Server, db, setup string) *upstream {
	t.Helper()
	u := &upstream{t: t, server: s, db: db, url: s.URL(db)}
	u.conn = pgtest.Connect(t, u.url)
	u.opts = replication.Options{
		Publication: "p", Slot: fmt.Sprint("slot_", slotCount.Add(1)),
		Format: replication.FormatText, Logger: slog.New(slog.NewTextHandler(&u.log, nil)),
	}
	if !strings.Contains(setup, "CREATE PUBLICATION p ") {
		setup += "; CREATE PUBLICATION p FOR ALL TABLES"
	}
	u.exec(setup)
	return u
}

// streaming is newUpstream with the slot already made.
func streaming(t *testing.T, setup string) *upstream {
	t.Helper()
	return newUpstream(t, setup).withSlot()
}

func (u *upstream) withSlot() *upstream {
	u.t.Helper()
	u.exec("SELECT pg_create_logical_replication_slot('" + u.opts.Slot + "', 'pgoutput')")
	return u
}

func (u *upstream) exec(scripts ...string) {
	u.t.Helper()
	for _, sql := range scripts {
		if _, err := u.conn.Exec(u.t.Context(), sql); err != nil {
			u.t.Fatalf("%s: %v", sql, err)
		}
	}
}

func (u *upstream) text(sql string) (value string) {
	u.t.Helper()
	if err := u.conn.QueryRow(u.t.Context(), "SELECT coalesce(("+sql+")::text, '')").Scan(&value); err != nil {
		u.t.Fatalf("%s: %v", sql, err)
	}
	return value
}

func (u *upstream) lsn(sql string) replication.LSN {
	u.t.Helper()
	return must(pgoutput.ParseLSN(u.text(sql)))(u.t)
}

func (u *upstream) slot(column string) string {
	return "SELECT " + column + " FROM pg_replication_slots WHERE slot_name = '" + u.opts.Slot + "'"
}

func (u *upstream) config() *pgconn.Config {
	u.t.Helper()
	return must(pgconn.ParseConfig(u.url))(u.t)
}

// await polls a condition written in SQL.
func (u *upstream) await(condition string) {
	u.t.Helper()
	for deadline := time.Now().Add(patience); u.text(condition) != "true"; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			u.t.Fatalf("never true: %s", condition)
		}
	}
}

// run subscribes until everything committed so far has been delivered.
func (u *upstream) run(h replication.Handler) error {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(u.t.Context(), patience)
	defer cancel()
	err := replication.Subscribe(ctx, u.url, u.opts, until{h, u.lsn("pg_current_wal_flush_lsn()")})
	if errors.Is(err, errCaughtUp) {
		return nil
	}
	return err
}

type until struct {
	replication.Handler
	end replication.LSN
}

func (h until) Keepalive(_ context.Context, at replication.LSN) error {
	if at >= h.end {
		return errCaughtUp
	}
	return nil
}

func (u *upstream) drain() *recorder {
	u.t.Helper()
	r := &recorder{}
	if err := u.run(r); err != nil {
		u.t.Fatal(err)
	}
	return r
}

// expect drains the slot and compares its events, begins and commits aside.
func (u *upstream) expect(want ...string) *recorder {
	u.t.Helper()
	r := u.drain()
	expectLines(u.t, r.changes(), want...)
	return r
}

// background runs a subscriber. The returned function waits for it to end.
func (u *upstream) background(s *replication.Subscriber, h replication.Handler) (wait func() error) {
	ctx, cancel := context.WithTimeout(u.t.Context(), patience)
	done := make(chan error, 1)
	go func() { done <- s.Run(ctx, h) }()
	wait = sync.OnceValue(func() error { return <-done })
	u.t.Cleanup(func() {
		cancel()
		_ = wait()
	})
	return wait
}

func (u *upstream) subscriber() *replication.Subscriber {
	return replication.NewSubscriber(u.config(), u.opts)
}

func expectLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got\n\t%.2000s\nwant\n\t%.2000s", strings.Join(got, "\n\t"), strings.Join(want, "\n\t"))
	}
}

func expectError(t *testing.T, err, kind error, hint string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(fmt.Sprint(err), hint) {
		t.Errorf("got %v, want %q with %q", err, kind, hint)
	}
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

type lockedBuilder struct {
	mu sync.Mutex
	b  strings.Builder
}

func (l *lockedBuilder) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *lockedBuilder) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

// recorder writes each event as a line, and then calls after if it is set.
type recorder struct {
	replication.NopHandler
	after func(line string) error

	lines   []string
	commits []replication.Transaction
	tables  []*replication.Table
	schemas []replication.SchemaChange
}

func (r *recorder) add(format string, args ...any) error {
	line := fmt.Sprintf(format, args...)
	if r.lines = append(r.lines, line); r.after != nil {
		return r.after(line)
	}
	return nil
}

func stopAt(last string) func(string) error {
	return func(line string) error {
		if line == last {
			return errCaughtUp
		}
		return nil
	}
}

func (r *recorder) changes() []string {
	return slices.DeleteFunc(slices.Clone(r.lines), func(line string) bool { return line == "begin" || line == "commit" })
}

func (r *recorder) Begin(context.Context, *replication.Transaction) error { return r.add("begin") }

func (r *recorder) Origin(_ context.Context, tx *replication.Transaction) error {
	return r.add("origin %s", tx.Origin)
}

func (r *recorder) Commit(_ context.Context, tx *replication.Transaction) error {
	r.commits = append(r.commits, *tx)
	return r.add("commit")
}

func (r *recorder) Relation(_ context.Context, t *replication.Table) error {
	r.tables = append(r.tables, t)
	return nil
}

func (r *recorder) Insert(_ context.Context, c *replication.Change) error {
	return r.add("%v %s %s", c.Op, c.Table.Name, showRow(c.New))
}

func (r *recorder) Update(_ context.Context, c *replication.Change) error {
	return r.add("%v %s %s -> %s", c.Op, c.Table.Name, showRow(c.Old), showRow(c.New))
}

func (r *recorder) Delete(_ context.Context, c *replication.Change) error {
	return r.add("%v %s %s", c.Op, c.Table.Name, showRow(c.Old))
}

func (r *recorder) Truncate(_ context.Context, t *replication.Truncate) error {
	return r.add("truncate %v cascade=%t", t.Tables, t.Cascade)
}

func (r *recorder) Message(_ context.Context, m *replication.Message) error {
	return r.add("message %s %s transactional=%t", m.Prefix, m.Content, m.Tx != nil)
}

func (r *recorder) SchemaChange(_ context.Context, c *replication.SchemaChange) error {
	r.schemas = append(r.schemas, *c)
	var parts []string
	for _, column := range c.Columns {
		part := fmt.Sprintf("%d:%s %s", column.Number, column.Name, column.TypeName)
		if column.Missing != nil {
			part += "=" + string(column.Missing)
		}
		parts = append(parts, part)
	}
	if c.Dropped {
		parts = append(parts, "dropped")
	}
	if c.Rewritten {
		parts = []string{"rewritten"}
	}
	return r.add("%s %s.%s (%s)", c.Command, c.Schema, c.Name, strings.Join(parts, ", "))
}

func showRow(row replication.Row) string {
	var parts []string
	for column, v := range row.All() {
		text := string(v.Data)
		switch {
		case v.Kind == replication.Null:
			text = "NULL"
		case v.Kind == replication.Unchanged:
			text = "UNCHANGED"
		case v.Kind == replication.Binary:
			text = fmt.Sprintf("0x%x", v.Data)
		case len(text) > 100:
			text = fmt.Sprintf("<%d bytes>", len(text))
		}
		parts = append(parts, column.Name+"="+text)
	}
	return "(" + strings.Join(parts, " ") + ")"
}

// onChange is a handler of rows alone.
type onChange struct {
	replication.NopHandler
	f func(*replication.Change) error
}

func (h onChange) Insert(_ context.Context, c *replication.Change) error { return h.f(c) }
func (h onChange) Update(_ context.Context, c *replication.Change) error { return h.f(c) }
func (h onChange) Delete(_ context.Context, c *replication.Change) error { return h.f(c) }
