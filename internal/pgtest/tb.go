package pgtest

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
)

// New starts a server that lasts as long as the test.
func New(tb testing.TB, opts Options) *Server {
	tb.Helper()
	s, err := Start(tb.Context(), opts)
	return keep(tb, s, err)
}

// NewReplica starts a streaming replica that lasts as long as the test.
func (s *Server) NewReplica(tb testing.TB) *Server {
	tb.Helper()
	replica, err := s.StartReplica(tb.Context())
	return keep(tb, replica, err)
}

func keep(tb testing.TB, s *Server, err error) *Server {
	tb.Helper()
	check(tb, err)
	tb.Cleanup(func() { check(tb, s.Close()) })
	return s
}

// Lazy returns a function that starts a server when first called and returns
// the same one afterwards. The server lasts as long as the process, so a
// package's tests can share it without a TestMain.
func Lazy(opts Options) func(testing.TB) *Server {
	start := sync.OnceValues(func() (*Server, error) { return Start(context.Background(), opts) })
	return func(tb testing.TB) *Server {
		tb.Helper()
		s, err := start()
		check(tb, err)
		return s
	}
}

var shared = Lazy(Options{Logical: true})

// Shared returns the server that a package's tests share, which has logical
// replication on. Tests keep apart with NewDatabase, and must not stop it.
func Shared(tb testing.TB) *Server {
	tb.Helper()
	return shared(tb)
}

var databaseCount atomic.Int64

// NewDatabase creates an empty database and returns its name. It goes when the
// server does: dropping it sooner would cost each test a checkpoint.
func (s *Server) NewDatabase(tb testing.TB) string {
	tb.Helper()
	name := fmt.Sprintf("test%d", databaseCount.Add(1))
	s.MustExec(tb, "postgres", "CREATE DATABASE "+name+" TEMPLATE template0")
	return name
}

// MustExec is Exec for a test.
func (s *Server) MustExec(tb testing.TB, database string, scripts ...string) {
	tb.Helper()
	check(tb, s.Exec(tb.Context(), database, scripts...))
}

// Connect opens a connection, to a server or a proxy, that lasts as long as the test.
func Connect(tb testing.TB, url string) *pgx.Conn {
	tb.Helper()
	conn, err := pgx.Connect(tb.Context(), url)
	check(tb, err)
	tb.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

// NewCerts is MakeCerts in a directory that lasts as long as the test.
func NewCerts(tb testing.TB) *Certs {
	tb.Helper()
	certs, err := MakeCerts(tb.TempDir())
	check(tb, err)
	return certs
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
