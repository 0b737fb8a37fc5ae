package source_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
	"github.com/pgshunt/pgshunt/replication"
)

const (
	secret = "a secret for the tests only"
	// patience is only ever used up by a test that fails.
	patience = 60 * time.Second
)

var (
	sharedUpstream = pgtest.Lazy(pgtest.Options{Logical: true})
	sharedTarget   = pgtest.Lazy(pgtest.Options{Logical: true})
)

// site is a database and a superuser's connection to it.
type site struct {
	t        *testing.T
	server   *pgtest.Server
	database string
	url      string
	conn     *pgx.Conn
	notices  []*pgconn.Notice
}

func newSite(t *testing.T, server *pgtest.Server, database string) *site {
	return &site{t: t, server: server, database: database, url: server.URL(database)}
}

// try returns the last result's rows, one a line, with | between values.
func (s *site) try(sql string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if s.conn == nil || s.conn.IsClosed() {
		config, err := pgx.ParseConfig(s.url)
		if err != nil {
			return "", err
		}
		config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { s.notices = append(s.notices, n) }
		config.RuntimeParams = map[string]string{"DateStyle": "ISO", "IntervalStyle": "postgres", "TimeZone": "UTC", "bytea_output": "hex", "extra_float_digits": "3"}
		conn, err := pgx.ConnectConfig(ctx, config)
		if err != nil {
			return "", err
		}
		s.conn = conn
		s.t.Cleanup(func() { conn.Close(context.Background()) })
	}
	results, err := s.conn.PgConn().Exec(ctx, sql).ReadAll()
	if err != nil {
		return "", err
	}
	var lines []string
	for _, row := range results[len(results)-1].Rows {
		values := make([]string, len(row))
		for i, value := range row {
			values[i] = string(value)
		}
		lines = append(lines, strings.Join(values, "|"))
	}
	return strings.Join(lines, "\n"), nil
}

// run runs each script in a transaction of its own, and returns the last result.
func (s *site) run(scripts ...string) (result string) {
	s.t.Helper()
	for _, sql := range scripts {
		var err error
		if result, err = s.try(sql); err != nil {
			s.t.Fatalf("%s: %v", sql, err)
		}
	}
	return result
}

func (s *site) expect(sql, want string) {
	s.t.Helper()
	if got := s.run(sql); got != want {
		s.t.Fatalf("%s: got %q, want %q", sql, got, want)
	}
}

// refuses checks that a statement fails with a SQLSTATE, and says each of the phrases.
func (s *site) refuses(sql, sqlstate string, phrases ...string) (hint string) {
	s.t.Helper()
	_, err := s.try(sql)
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || e.Code != sqlstate || e.Severity != "ERROR" {
		s.t.Fatalf("%s: got %v, want an ERROR with SQLSTATE %s", sql, err, sqlstate)
	}
	for _, phrase := range phrases {
		if text := e.Message + " " + e.Detail + " " + e.Hint; !strings.Contains(text, phrase) {
			s.t.Fatalf("%s: %q does not mention %q", sql, text, phrase)
		}
	}
	return e.Hint
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 40*time.Millisecond) {
		err := check()
		if err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(pause)
	}
}

func (s *site) awaitThat(sql, want string, holds func(got, want string) bool) {
	s.t.Helper()
	eventually(s.t, func() error {
		got, err := s.try(sql)
		if err == nil && !holds(got, want) {
			return fmt.Errorf("%s: got %.500q, want %.500q", sql, got, want)
		}
		return err
	})
}

func (s *site) await(sql, want string) {
	s.t.Helper()
	s.awaitThat(sql, want, func(got, want string) bool { return got == want })
}

func (s *site) awaitMention(sql, phrase string) {
	s.t.Helper()
	s.awaitThat(sql, phrase, strings.Contains)
}

// another returns a second connection to the same place.
func (s *site) another() *site {
	return &site{t: s.t, server: s.server, database: s.database, url: s.url}
}

// rig is an upstream, a target and a proxy before the target. The proxy's
// configuration names the upstream as connection "up".
type rig struct {
	t          *testing.T
	up, target *site
	proxy      *proxytest.Proxy
	// client is the superuser, through the proxy.
	client *site
	options
}

type options struct {
	// The servers default to the shared ones.
	upstream, target *pgtest.Server
	// create is what follows CREATE DATABASE and a name, on both.
	create string
	// sources is more keys for that section of the configuration.
	sources string
}

func newRig(t *testing.T, o options) *rig {
	t.Helper()
	r := newDatabases(t, o)
	r.start()
	return r
}

func newDatabases(t *testing.T, o options) *rig {
	t.Helper()
	open := func(server *pgtest.Server, shared func(testing.TB) *pgtest.Server) *site {
		if server == nil {
			server = shared(t)
		}
		database := server.NewDatabase(t)
		if o.create != "" {
			server.MustExec(t, "postgres", "CREATE DATABASE "+database+"_b "+o.create)
			database += "_b"
		}
		return newSite(t, server, database)
	}
	return &rig{t: t, up: open(o.upstream, sharedUpstream), target: open(o.target, sharedTarget), options: o}
}

func (r *rig) config() string {
	return fmt.Sprintf("servers: {main: {url: %q}}\nadmin: {users: [postgres, alice]}\nsources: {secret: %q, connections: {up: %q}, %s}\n",
		r.target.url, secret, r.up.url, cmp.Or(r.sources, "poll_interval: 50ms, max_sources: 1000"))
}

func (r *rig) start() {
	r.proxy = proxytest.Start(r.t, r.config())
	r.client = &site{t: r.t, url: r.proxy.URL(r.target.database)}
}

func (r *rig) stop() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = r.proxy.Shutdown(ctx) // it only says how many clients were still connected
}

const createSource = "CREATE SOURCE s FROM POSTGRES CONNECTION up PUBLICATION 'p' "

// follow sets up the upstream, which is to have a publication p, and waits until
// the tables of a source of it are live.
func (r *rig) follow(setup, selection string) {
	r.t.Helper()
	if !strings.Contains(setup, "CREATE PUBLICATION") {
		setup += "; CREATE PUBLICATION p FOR ALL TABLES"
	}
	r.up.run(setup)
	r.client.run(createSource + cmp.Or(selection, "FOR ALL TABLES"))
	r.target.await("SELECT bool_and(state = 'live') FROM pgshunt_source.tables", "t")
}

func (r *rig) installCapture() {
	r.t.Helper()
	r.up.run("SELECT")
	if err := replication.InstallCapture(r.t.Context(), r.up.conn.PgConn()); err != nil {
		r.t.Fatal(err)
	}
}

// digest is a query that changes with any row or column of a relation.
func digest(relation string) string {
	return "SELECT count(*), sum(hashtextextended(to_jsonb(t.*)::text || t.*::text, 0)) FROM " + relation + " t"
}

// converge waits until the named tables are the same on both sides.
func (r *rig) converge(tables ...string) {
	r.t.Helper()
	for _, name := range tables {
		r.target.await(digest(name), r.up.run(digest(name)))
	}
}

// expectStreamed fails if a table was copied again or stopped, which could
// otherwise hide a fault in applying its changes.
func (r *rig) expectStreamed() {
	r.t.Helper()
	for _, event := range []string{"copying a table again", "table stopped", "source interrupted"} {
		if strings.Contains(r.proxy.Log(), event) {
			r.t.Fatalf("the log says %q", event)
		}
	}
}

const ownSlots = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"

// drop drops source s, and checks that nothing is left of it.
func (r *rig) drop() {
	r.t.Helper()
	r.client.run("DROP SOURCE s CASCADE")
	r.up.expect(ownSlots, "0")
	r.expectNoSource()
}

func (r *rig) expectNoSource() {
	r.t.Helper()
	r.client.expect("SHOW SOURCES", "")
	r.target.expect(`SELECT (SELECT count(*) FROM pg_class WHERE relowner = to_regrole('pgshunt_source')) + count(*)
		FROM pg_replication_origin, pg_database WHERE datname = current_database() AND starts_with(roname, 'pgshunt_' || oid || '_')`, "0")
}

// large is an expression for a value that is stored out of line.
const large = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 400) i)"
