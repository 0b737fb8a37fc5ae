package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/scram"
)

// dataset names the file under sql/ whose tables a row needs, beside pgbench's.
type dataset string

const (
	shopData dataset = "shop"
	bulkData dataset = "bulk"
)

// The roles and databases of a server that the harness starts.
const (
	mainDatabase, otherDatabase = "bench", "bench2"
	mainRole, otherRole         = "bench", "bench2"
	fullLoginRole               = "bench_login"
)

const (
	networkDelay = time.Millisecond
	pgbenchOwns  = "pgbench_accounts, pgbench_branches, pgbench_history, pgbench_tellers"
)

// server is the PostgreSQL server behind every contender.
type server struct {
	// url logs in as the owner of the tables.
	url     url.URL
	version string
	pgbench string
	// usersFile is every role's secret, in PgBouncer's userlist.txt form.
	usersFile string

	// own and certs are nil for a user's server.
	own   *pgtest.Server
	certs *pgtest.Certs

	loaded     []dataset
	hasTenants bool
	relay      *delayRelay
	// cleanUp holds the statements that leave a user's server as it was.
	cleanUp []string
}

// openServer starts a server, or adopts the user's, and loads pgbench's tables.
func openServer(ctx context.Context, opts Options, scratch string) (_ *server, err error) {
	bin, err := pgtest.BinDir()
	if err != nil {
		return nil, err
	}
	s := &server{pgbench: filepath.Join(bin, "pgbench")}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	if opts.Server == "" {
		err = s.start(ctx, scratch)
	} else {
		err = s.adopt(opts.Server)
	}
	if err != nil {
		return nil, err
	}
	if err := s.claim(ctx); err != nil {
		return nil, err
	}
	fmt.Fprintf(opts.Progress, "Loading pgbench's tables at scale %d into PostgreSQL %s\n", opts.Scale, s.version)
	load := clientCommand(ctx, s.url, s.pgbench, "--initialize", "--init-steps=tGvp", "--scale", strconv.Itoa(opts.Scale), withoutPassword(s.url))
	if out, err := load.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("pgbench --initialize: %w\n%s", err, out)
	}
	return s, nil
}

func (s *server) start(ctx context.Context, scratch string) (err error) {
	if s.certs, err = pgtest.MakeCerts(scratch); err != nil {
		return err
	}
	s.own, err = pgtest.Start(ctx, pgtest.Options{TLS: s.certs, Settings: map[string]string{
		"max_connections": "2200", // Two relays' thousand clients.
		"shared_buffers":  "512MB",
		// Background work would land on one contender's run and not another's.
		"autovacuum":         "off",
		"max_wal_size":       "8GB",
		"checkpoint_timeout": "1d",
	}})
	if err != nil {
		return err
	}
	// With the usual 4096 iterations, a client needs seconds of CPU to log a
	// thousand connections in. Only one row times logins, and it has those.
	const quickIterations = 16
	var statements []string
	for role, iterations := range map[string]int{mainRole: quickIterations, otherRole: quickIterations, fullLoginRole: scram.DefaultIterations} {
		keys, err := scram.Derive(pgtest.Password, scram.Salting{Salt: rand.Text()[:16], Iterations: iterations})
		if err != nil {
			return err
		}
		s.addUser(role, keys.Verifier().String())
		statements = append(statements, fmt.Sprintf("CREATE ROLE %s LOGIN SUPERUSER PASSWORD '%s'", role, keys.Verifier()))
	}
	s.url = url.URL{
		Scheme: "postgres", User: url.UserPassword(mainRole, pgtest.Password),
		Host: s.own.Addr(), Path: "/" + mainDatabase, RawQuery: "sslmode=disable",
	}
	return s.own.Exec(ctx, "postgres", append(statements, "CREATE DATABASE "+mainDatabase)...)
}

func (s *server) adopt(serverURL string) error {
	const expected = "expected the server as postgres://USER:PASSWORD@HOST:PORT/DATABASE"
	parsed, err := url.Parse(serverURL)
	if err != nil || parsed.Host == "" {
		return errors.New(expected)
	}
	// The driver fills in what the environment and the password file give.
	config, err := pgx.ParseConfig(serverURL)
	if err != nil {
		return err
	}
	if config.Password == "" || config.Database == "" {
		return errors.New(expected + ", since the proxies check passwords")
	}
	query := parsed.Query()
	if !query.Has("sslmode") {
		query.Set("sslmode", "prefer")
	}
	s.url = url.URL{
		Scheme: "postgres", User: url.UserPassword(config.User, config.Password),
		Host: net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))), Path: "/" + config.Database, RawQuery: query.Encode(),
	}
	s.addUser(config.User, config.Password)
	return nil
}

func (s *server) addUser(name, secret string) {
	quote := strings.NewReplacer(`"`, `""`).Replace
	s.usersFile += `"` + quote(name) + `" "` + quote(secret) + "\"\n"
}

// claim creates the harness's schema, unless the database already has tables
// that the harness would change and then drop.
func (s *server) claim(ctx context.Context) error {
	conn, err := pgx.Connect(ctx, s.url.String())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	s.version = conn.PgConn().ParameterStatus("server_version")

	var taken bool
	err = conn.QueryRow(ctx, `SELECT to_regnamespace('pgshunt_bench') IS NOT NULL
		OR EXISTS (SELECT FROM unnest(string_to_array($1, ', ')) AS name WHERE to_regclass(name) IS NOT NULL)`, pgbenchOwns).Scan(&taken)
	if err != nil {
		return err
	}
	if taken {
		return errors.New("the database already has pgbench's tables or the schema pgshunt_bench: drop them, or use another database")
	}
	if _, err := conn.Exec(ctx, "CREATE SCHEMA pgshunt_bench"); err != nil {
		return err
	}
	s.cleanUp = []string{"DROP SCHEMA pgshunt_bench CASCADE", "DROP TABLE IF EXISTS " + pgbenchOwns}
	return nil
}

func (s *server) exec(ctx context.Context, scripts ...string) error {
	conn, err := pgx.Connect(ctx, s.url.String())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, script := range scripts {
		if _, err := conn.Exec(ctx, script); err != nil {
			return err
		}
	}
	return nil
}

// cannotRun says why a row cannot run on this server, or returns "".
func (s *server) cannotRun(w workload) string {
	if s.own == nil && (w.tls || w.tenants) {
		return "the row needs a server that the harness starts"
	}
	return ""
}

// prepare loads what a row needs, if no earlier row has. No proxy may be
// running, since a database in use cannot be copied.
func (s *server) prepare(ctx context.Context, w workload) error {
	if w.data != "" && !slices.Contains(s.loaded, w.data) {
		s.loaded = append(s.loaded, w.data)
		if err := s.exec(ctx, embedded("sql/"+string(w.data)+".sql"), "VACUUM (ANALYZE) "+w.data.tables()); err != nil {
			return err
		}
	}
	if w.tenants && !s.hasTenants {
		s.hasTenants = true
		return s.own.Exec(ctx, "postgres", "CREATE DATABASE "+otherDatabase+" TEMPLATE "+mainDatabase)
	}
	return nil
}

func (d dataset) tables() string {
	if d == shopData {
		return "pgshunt_bench.customers, pgshunt_bench.orders"
	}
	return "pgshunt_bench.bulk, pgshunt_bench.locked"
}

// upstream returns the URL at which a proxy reaches the server on a row.
func (s *server) upstream(ctx context.Context, w workload) (_ url.URL, err error) {
	u := s.url
	if w.tls {
		u.RawQuery = url.Values{"sslmode": {"verify-ca"}, "sslrootcert": {s.certs.CA}}.Encode()
	}
	if w.delayed {
		if s.relay == nil {
			if s.relay, err = startDelayRelay(ctx, u.Host, networkDelay); err != nil {
				return u, err
			}
		}
		u.Host = s.relay.addr()
	}
	return u, nil
}

// logins returns front once for each user and database that a row's clients use.
func (s *server) logins(w workload, front url.URL) []url.URL {
	as := func(role, database string) url.URL {
		front.User, front.Path = url.UserPassword(role, pgtest.Password), "/"+database
		return front
	}
	switch {
	case w.tenants:
		return []url.URL{as(mainRole, mainDatabase), as(otherRole, mainDatabase), as(mainRole, otherDatabase), as(otherRole, otherDatabase)}
	case w.fullLogin && s.own != nil:
		return []url.URL{as(fullLoginRole, mainDatabase)}
	}
	return []url.URL{front}
}

func (s *server) close() error {
	if s.relay != nil {
		s.relay.close()
	}
	if s.own != nil {
		return s.own.Close()
	}
	if s.cleanUp == nil {
		return nil
	}
	// The run's own context has ended if the user interrupted it.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return s.exec(ctx, s.cleanUp...)
}
