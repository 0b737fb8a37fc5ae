// Package pgtest runs throwaway PostgreSQL servers for tests, the demo and the
// benchmark harness.
//
// A server listens on a free loopback port, keeps its files in a temporary
// directory, and is removed when the process that started it ends, however it
// ends. Servers trade durability for speed: they do not call fsync.
//
// Functions that take a context return errors; those that take a testing.TB
// fail the test and clean up after it.
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// Every server has this superuser. Its SCRAM verifier may or may not be the
// same on two servers.
const (
	User     = "postgres"
	Password = "pgshunt-secret"
)

// Host is the address that servers listen on.
const Host = "127.0.0.1"

// Options configures a server. The zero value gives SCRAM logins without TLS.
type Options struct {
	// Bin is the directory of PostgreSQL's programs. The default is BinDir's.
	Bin string
	// Settings are postgresql.conf values, unquoted. They override the defaults.
	Settings map[string]string
	// HBA replaces the default pg_hba.conf rules. The superuser can always log
	// in on the Unix socket.
	HBA []string
	// TLS turns TLS on, and trusts client certificates from the same authority.
	TLS *Certs
	// Logical sets wal_level to logical.
	Logical bool
}

// Server is a PostgreSQL server. Its address survives Stop and Restart.
type Server struct {
	// Port is the TCP port on Host, and the number in the Unix socket's name.
	Port int
	// Dir holds the Unix socket, the log and the data directory.
	Dir string

	opts    Options
	owner   account
	janitor *janitor

	mu         sync.Mutex
	postmaster *postmaster // nil while stopped
}

// Start creates a server and waits until it accepts connections. The context
// bounds only the start.
func Start(ctx context.Context, opts Options) (*Server, error) {
	return start(ctx, opts, (*Server).initData)
}

// StartReplica creates a streaming replica of s, with the same options.
func (s *Server) StartReplica(ctx context.Context) (*Server, error) {
	return start(ctx, s.opts, func(replica *Server, ctx context.Context) error {
		return replica.run(ctx, "pg_basebackup", "--pgdata", replica.DataDir(),
			"--host", s.Dir, "--port", strconv.Itoa(s.Port), "--username", User,
			"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
	})
}

func start(ctx context.Context, opts Options, fill func(*Server, context.Context) error) (_ *Server, err error) {
	if opts.Bin == "" {
		if opts.Bin, err = BinDir(); err != nil {
			return nil, err
		}
	}
	s := &Server{opts: opts}
	if s.owner, err = serverAccount(); err != nil {
		return nil, err
	}
	if s.janitor, err = startJanitor(syscall.SIGQUIT); err != nil {
		return nil, err
	}
	s.Dir = s.janitor.dir
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("starting PostgreSQL: %w", err), s.Close())
		}
	}()
	if err := s.owner.own(s.Dir); err != nil {
		return nil, err
	}
	if err := fill(s, ctx); err != nil {
		return nil, err
	}
	if s.Port, err = FreePort(); err != nil {
		return nil, err
	}
	if err := s.configure(); err != nil {
		return nil, err
	}
	if err := s.Restart(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Server) configure() error {
	settings := map[string]string{
		"listen_addresses":        Host,
		"port":                    strconv.Itoa(s.Port),
		"unix_socket_directories": s.Dir,
		"max_connections":         "200",
		"shared_buffers":          "32MB",
		"fsync":                   "off",
		"full_page_writes":        "off",
		"timezone":                "UTC",
		"log_timezone":            "UTC",
		// Files in the data directory go with it; POSIX segments could be orphaned.
		"dynamic_shared_memory_type": "mmap",
		// Replicas have no slot, so the primary must keep what they still need.
		"wal_keep_size":               "128MB",
		"wal_retrieve_retry_interval": "100ms",
	}
	if s.opts.Logical {
		settings["wal_level"] = "logical"
		settings["max_replication_slots"] = "64"
		settings["max_wal_senders"] = "64"
	}
	rules := s.opts.HBA
	if rules == nil {
		rules = []string{
			"local all all scram-sha-256",
			"host all all 127.0.0.1/32 scram-sha-256",
			"host replication all 127.0.0.1/32 scram-sha-256",
		}
	}
	files := map[string]string{
		"pg_hba.conf": "local all,replication " + User + " trust\n" + strings.Join(rules, "\n") + "\n",
	}
	if certs := s.opts.TLS; certs != nil {
		settings["ssl"], settings["ssl_ca_file"] = "on", "root.crt"
		// The server may run as a user who cannot read the originals.
		for name, path := range map[string]string{"root.crt": certs.CA, "server.crt": certs.Server.Cert, "server.key": certs.Server.Key} {
			content, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			files[name] = string(content)
		}
	}
	maps.Copy(settings, s.opts.Settings)
	var conf strings.Builder
	escape := strings.NewReplacer(`'`, `''`, `\`, `\\`)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&conf, "%s = '%s'\n", name, escape.Replace(settings[name]))
	}
	files["postgresql.conf"] = conf.String()

	for name, content := range files {
		if err := s.owner.writeFile(filepath.Join(s.DataDir(), name), content); err != nil {
			return err
		}
	}
	return nil
}

// Close ends the server at once and removes its files. It may be called twice.
func (s *Server) Close() error {
	return errors.Join(s.Kill(), s.janitor.finish())
}

// Addr returns the server's TCP address as host:port.
func (s *Server) Addr() string { return net.JoinHostPort(Host, strconv.Itoa(s.Port)) }

// DataDir returns the server's data directory.
func (s *Server) DataDir() string { return filepath.Join(s.Dir, "data") }

// Program returns the path of one of the server's programs, such as psql.
func (s *Server) Program(name string) string { return filepath.Join(s.opts.Bin, name) }

// URL returns the superuser's URL for a database. It always has a query
// string, so that "&name=value" can be appended.
func (s *Server) URL(database string) string { return s.URLAs(User, Password, database) }

// URLAs is URL for another user.
func (s *Server) URLAs(user, password, database string) string {
	query := url.Values{"sslmode": {"disable"}}
	if s.opts.TLS != nil {
		query = url.Values{"sslmode": {"verify-full"}, "sslrootcert": {s.opts.TLS.CA}}
	}
	u := url.URL{Scheme: "postgres", User: url.UserPassword(user, password), Host: s.Addr(), Path: "/" + database, RawQuery: query.Encode()}
	return u.String()
}

// socketURL reaches the server whatever its TCP access rules are.
func (s *Server) socketURL(database string) string {
	query := url.Values{"host": {s.Dir}, "port": {strconv.Itoa(s.Port)}, "user": {User}, "dbname": {database}}
	return "postgres://?" + query.Encode()
}

// Exec runs each script as the superuser, in order, on one new connection.
func (s *Server) Exec(ctx context.Context, database string, scripts ...string) error {
	conn, err := pgconn.Connect(ctx, s.socketURL(database))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, script := range scripts {
		if err := conn.Exec(ctx, script).Close(); err != nil {
			return fmt.Errorf("%s: %w", script, err)
		}
	}
	return nil
}

// Promote turns a replica into a primary and waits until it accepts writes.
func (s *Server) Promote(ctx context.Context) error {
	return s.run(ctx, "pg_ctl", "promote", "--wait", "--pgdata", s.DataDir())
}

// Log returns what the server has logged so far.
func (s *Server) Log() string { return readLog(s.Dir) }

const logName = "log"

func openLog(dir string) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, logName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

func readLog(dir string) string {
	log, err := os.ReadFile(filepath.Join(dir, logName))
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// run runs one of PostgreSQL's programs as the server's owner.
func (s *Server) run(ctx context.Context, program string, args ...string) error {
	if out, err := s.command(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, out)
	}
	return nil
}
