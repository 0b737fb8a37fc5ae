package proxy

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/catalog"
	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/health"
	"github.com/pgshunt/pgshunt/internal/stats"
	"github.com/pgshunt/pgshunt/internal/upstream"
)

// shunTime keeps reads off a replica that has failed one, until its monitor
// has had time to notice.
const shunTime = time.Second

// server is a configured server. It outlives a reload that leaves its URLs alone.
type server struct {
	name     string
	preset   bool
	primary  *node
	replicas []*node
	maxLag   atomic.Int64

	// monitor starts with the first client that needs it.
	monitor atomic.Pointer[health.Monitor]
	// latest is the pool of the latest login, whose user the proxy borrows for
	// its own look-ups when the URL names none.
	latest atomic.Pointer[connPool]
	// catalogs is by database, and guarded by Proxy.mu.
	catalogs map[string]*catalog.Catalog
}

// node is one PostgreSQL instance: a server's primary, or one of its replicas.
type node struct {
	server   *server
	upstream *upstream.Server
	// replica is the index among the replicas, or -1.
	replica     int
	connections atomic.Int32
	// load is the requests and transactions under way on a replica.
	load         atomic.Int32
	shunnedUntil atomic.Int64
	fastestTrip  atomic.Int64
	latencies    []stats.ByCommand // by worker
	// monitored is the address that the monitor last connected to.
	monitored atomic.Pointer[string]
}

func (p *Proxy) newServer(cfg *config.Server) *server {
	s := &server{name: cfg.Name, preset: cfg.Preset != "", catalogs: make(map[string]*catalog.Catalog)}
	newNode := func(u *upstream.Server, replica int) *node {
		n := &node{server: s, upstream: u, replica: replica}
		if n.latencies = p.latencies[n.name()]; n.latencies == nil {
			n.latencies = make([]stats.ByCommand, len(p.workers))
			p.latencies[n.name()] = n.latencies
		}
		return n
	}
	s.primary = newNode(cfg.Primary, -1)
	for i, u := range cfg.Replicas {
		s.replicas = append(s.replicas, newNode(u, i))
	}
	return s
}

// matches reports whether the server's connections are good under cfg.
func (s *server) matches(cfg *config.Server) bool {
	return s.primary.upstream.URL() == cfg.URL && s.preset == (cfg.Preset != "") &&
		slices.EqualFunc(s.replicas, cfg.ReplicaURLs, func(n *node, url string) bool { return n.upstream.URL() == url })
}

// adoptCertificates gives new connections the files that a matching cfg has read.
func (s *server) adoptCertificates(cfg *config.Server) {
	s.primary.upstream.AdoptCertificates(cfg.Primary)
	for i, n := range s.replicas {
		n.upstream.AdoptCertificates(cfg.Replicas[i])
	}
}

func (s *server) nodes() []*node { return append([]*node{s.primary}, s.replicas...) }

// retired reports whether a reload has replaced or removed the server.
func (s *server) retired() bool { return s.primary.upstream.Retired() }

// isPostgres reports whether the server has PostgreSQL's catalog and commands.
func (s *server) isPostgres() bool { return !s.preset }

// close stops the server's background work. The caller holds Proxy.mu.
func (s *server) close(p *Proxy) {
	s.primary.upstream.Retire()
	s.unwatch(p)
	for _, c := range s.catalogs {
		p.background.Go(c.Close)
	}
	clear(s.catalogs)
}

// connectForLookup opens a connection for the proxy's own queries, which any
// role may run: as the URL's user, or else as the user of a client's pool.
func (n *node) connectForLookup(ctx context.Context, database string, borrowed *connPool) (*pgconn.PgConn, error) {
	conn, err := n.upstream.ConnectOwn(ctx, database)
	if err == nil || upstream.Transient(err) {
		return conn, err
	}
	conn, borrowedErr := n.upstream.ConnectAs(ctx, borrowed.user, borrowed.database, *borrowed.credential.Load())
	if borrowedErr != nil && !errors.Is(err, upstream.ErrNoUser) {
		return nil, errors.Join(err, borrowedErr)
	}
	return conn, borrowedErr
}

func (n *node) isReplica() bool { return n.replica >= 0 }

func (n *node) addLoad(delta int32) {
	if n.isReplica() {
		n.load.Add(delta)
	}
}

func (n *node) shun(now time.Duration) { n.shunnedUntil.Store(int64(now + shunTime)) }

// hasWritesUpTo reports whether a replica may serve a client that last wrote at the given time.
func (n *node) hasWritesUpTo(lastWrite, now time.Duration) bool {
	m := n.server.monitor.Load()
	if m == nil || int64(now) < n.shunnedUntil.Load() {
		return false
	}
	r := m.Replica(n.replica)
	return r.Healthy() && r.CaughtUpTo() > lastWrite && int64(r.Lag()) <= n.server.maxLag.Load()
}

// roundTrip is the network's share of a request's time.
func (n *node) roundTrip() time.Duration { return time.Duration(n.fastestTrip.Load()) }

func (n *node) observeRoundTrip(d time.Duration) {
	if known := n.roundTrip(); known == 0 || d < known {
		n.fastestTrip.Store(int64(d))
	}
}
