package login_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/login"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/upstream"
)

// server picks a login method by the group that a user is in.
var server = pgtest.Lazy(pgtest.Options{HBA: []string{
	"host all +trusted all trust",
	"local all +trusted trust",
	"host all +cleartext all password",
	"host all all all md5",
}})

var (
	groups sync.Once
	serial struct {
		sync.Mutex
		n int
	}
)

// newUser creates a role with the given options, and returns its name.
func newUser(tb testing.TB, options string) string {
	tb.Helper()
	groups.Do(func() { server(tb).MustExec(tb, "postgres", "CREATE ROLE trusted; CREATE ROLE cleartext") })
	serial.Lock()
	defer serial.Unlock()
	serial.n++
	name := fmt.Sprint("user", serial.n)
	if rest, ok := strings.CutPrefix(options, "MD5 "); ok {
		options = fmt.Sprintf("PASSWORD '%s'", upstream.HashMD5(rest, name))
	}
	server(tb).MustExec(tb, "postgres", "CREATE USER "+name+" "+options)
	return name
}

// setup describes a Gate.
type setup struct {
	url        string // the default has no user
	yaml       string // further keys
	auth       string // further keys of auth
	users, hba string
	certs      *pgtest.Certs
	pooled     bool
}

func lookupURL(tb testing.TB) string {
	tb.Helper()
	return server(tb).URL("")
}

// standIn plays the proxy's part around a Gate. It gives each client a server
// connection of its own, except that when pooled it opens none, just as a pool
// with an idle connection would not, so that the Gate alone decides.
type standIn struct {
	gate      *login.Gate
	target    login.Target
	addr, dir string
	// remote, if set, is a PROXY header that the test's clients send.
	remote string
}

func newGate(tb testing.TB, s setup) (*login.Gate, *config.Config) {
	tb.Helper()
	dir := tb.TempDir()
	if s.url == "" {
		s.url = "postgres://" + server(tb).Addr()
	}
	auth := []string{}
	for key, text := range map[string]string{"users_file": s.users, "hba_file": s.hba} {
		if text != "" {
			must(tb, os.WriteFile(filepath.Join(dir, key), []byte(text), 0o600))
			auth = append(auth, key+": "+key)
		}
	}
	yaml := fmt.Sprintf("servers: {main: {url: %q}}\nauth: {%s}\n%s\n", s.url, strings.Join(append(auth, s.auth), ", "), s.yaml)
	if s.certs != nil {
		yaml += fmt.Sprintf("tls: {cert: %q, key: %q, client_ca: %q}\n", s.certs.Server.Cert, s.certs.Server.Key, s.certs.CA)
	}
	if s.pooled {
		yaml += "pool: {mode: transaction}\n"
	}
	cfg, err := config.Parse([]byte(yaml), dir)
	must(tb, err)
	gate, err := login.NewGate(cfg, slog.New(slog.DiscardHandler))
	must(tb, err)
	tb.Cleanup(gate.Close)
	return gate, cfg
}

func start(tb testing.TB, s setup) *standIn {
	tb.Helper()
	gate, cfg := newGate(tb, s)
	// A test's own directory can be too long for a socket's name.
	dir, err := os.MkdirTemp("", "login") //nolint:usetesting // see above
	must(tb, err)
	p := &standIn{gate: gate, dir: dir, target: login.Target{Server: cfg.Servers["main"].Primary, NeedsCredential: s.pooled}}
	for network, address := range map[string]string{"tcp": pgtest.Host + ":0", "unix": dir + "/.s.PGSQL.5432"} {
		l, err := net.Listen(network, address)
		must(tb, err)
		tb.Cleanup(func() { l.Close(); os.Remove(dir) })
		if network == "tcp" {
			p.addr = l.Addr().String()
		}
		go func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				go p.serve(tb.Context(), conn)
			}
		}()
	}
	return p
}

func (p *standIn) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	c, err := p.gate.Greet(conn)
	var grant login.Grant
	if err == nil {
		grant, err = p.gate.Authenticate(ctx, c, p.target)
	}
	up, how := grant.Relayed, "relayed"
	if err == nil && up == nil {
		if how = "checked"; !p.target.NeedsCredential {
			up, err = p.target.Server.Connect(ctx, upstream.Request{User: c.User, Database: c.Database, Params: c.Params, Credential: grant.Credential})
		}
	}
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		_, _ = c.Net.Write(pgerr.Append(nil, pgerr.WithSeverity(e, "FATAL")))
	}
	if err != nil {
		return
	}
	out := codec.AppendParameterStatus(codec.AppendAuthenticationOK(nil), "login", how)
	_, _ = c.Net.Write(codec.AppendReadyForQuery(out, codec.TxIdle))
	if up != nil {
		defer up.Net.Close()
		go func() { _, _ = io.Copy(c.Net, up.Net) }()
		_, _ = io.Copy(up.Net, c.Net)
	}
}

// try logs in, with further libpq parameters, and returns "checked", "relayed"
// or the error in full.
func (p *standIn) try(tb testing.TB, user, password string, params ...string) string {
	tb.Helper()
	host, port, _ := net.SplitHostPort(p.addr)
	cfg, err := pgconn.ParseConfig(fmt.Sprintf("host=%s port=%s dbname=postgres sslmode=disable %s", host, port, strings.Join(params, " ")))
	must(tb, err)
	cfg.User, cfg.Password = user, password
	cfg.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil && p.remote != "" {
			_, err = io.WriteString(conn, p.remote)
		}
		return conn, err
	}
	conn, err := pgconn.ConnectConfig(tb.Context(), cfg)
	if err != nil {
		return err.Error() + " " + pgerr.From(err, "").Hint
	}
	defer conn.Close(tb.Context())
	if !p.target.NeedsCredential {
		result := conn.ExecParams(tb.Context(), "SELECT session_user", nil, nil, nil, nil).Read()
		if result.Err != nil || !strings.HasPrefix(user, string(result.Rows[0][0])) {
			tb.Errorf("%s is logged in as %q, %v", user, result.Rows, result.Err)
		}
	}
	return conn.ParameterStatus("login")
}

// expect is try, with a check of its outcome.
func (p *standIn) expect(tb testing.TB, want, user, password string, params ...string) {
	tb.Helper()
	got := p.try(tb, user, password, params...)
	if got != want && (want == checked || want == relayed || !strings.Contains(got, want)) {
		tb.Errorf("%s with %q %v: got %q, want %q", user, password, params, got, want)
	}
}

// dial opens a raw connection.
func (p *standIn) dial(tb testing.TB, config *tls.Config) net.Conn {
	tb.Helper()
	conn, err := net.Dial("tcp", p.addr)
	must(tb, err)
	tb.Cleanup(func() { conn.Close() })
	if config != nil {
		return tls.Client(conn, config)
	}
	return conn
}

// The outcomes of try.
const (
	checked       = "checked"
	relayed       = "relayed"
	wrongPassword = "password authentication failed"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func storedPassword(tb testing.TB, user string) (stored string) {
	tb.Helper()
	must(tb, pgtest.Connect(tb, server(tb).URL("postgres")).QueryRow(tb.Context(), "SELECT rolpassword FROM pg_authid WHERE rolname = $1", user).Scan(&stored))
	return stored
}

func usersFile(pairs ...string) string {
	var b strings.Builder
	for i := 0; i < len(pairs); i += 2 {
		fmt.Fprintf(&b, "\"%s\" \"%s\"\n", pairs[i], pairs[i+1])
	}
	return b.String()
}
