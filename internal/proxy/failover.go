package proxy

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/health"
	"github.com/pgshunt/pgshunt/internal/loop"
)

// lookupTimeout bounds one round of DNS look-ups for a node.
const lookupTimeout = 5 * time.Second

var errSuperseded = errors.New("another host has become the primary")

// watch starts the monitor if it is not running. The caller holds Proxy.mu.
func (s *server) watch(p *Proxy) {
	if s.monitor.Load() != nil || s.retired() || !s.isPostgres() {
		return
	}
	follower := &primaryFollower{proxy: p, server: s}
	options := health.Options{Primary: s.primary.connectMonitor, OnChange: follower.changed, Log: p.log.With("server", s.name)}
	for _, n := range s.replicas {
		options.Replicas = append(options.Replicas, n.connectMonitor)
	}
	s.monitor.Store(health.New(options))
}

func (n *node) connectMonitor(ctx context.Context) (*pgconn.PgConn, error) {
	conn, err := n.connectForLookup(ctx, "", n.server.latest.Load())
	if err == nil {
		n.monitored.Store(new(conn.Conn().RemoteAddr().String()))
	}
	return conn, err
}

// primaryFollower keeps a server's pools in step with what its monitor sees.
type primaryFollower struct {
	proxy  *Proxy
	server *server
	// state leaves out Unknown, and address is where the primary was last up.
	state   health.State
	address string
}

func (f *primaryFollower) changed(state health.State) {
	if state == health.Unknown || state == f.state {
		return
	}
	// What answers next may be another host, and a promoted one greets differently.
	if f.state == health.Up || f.state == health.Standby {
		f.proxy.eachPool(f.server, func(pool *connPool) {
			if !pool.node.isReplica() {
				pool.recycle()
			}
		})
	}
	if f.state = state; state != health.Up {
		return
	}
	address := *f.server.primary.monitored.Load()
	if f.address != "" && f.address != address {
		f.proxy.log.Warn("the primary has moved", "server", f.server.name, "from", f.address, "to", address)
		f.abandon(f.address)
	}
	f.address = address
}

// abandon closes the connections to a former primary. If it is frozen or cut
// off they would never end, and would keep their places in the pools.
func (f *primaryFollower) abandon(address string) {
	f.proxy.disconnectLookups(f.server)
	for _, w := range f.proxy.workers {
		w.loop.Post(loop.Func(func() {
			for b := range w.backends {
				if b.pool.node == f.server.primary && b.key.Address() == address {
					b.OnError(errSuperseded)
				}
			}
		}))
	}
}

func (p *Proxy) disconnectLookups(s *server) {
	p.background.Go(func() { p.current.Load().gate.Disconnect(s.primary.upstream) })
}

// followDNS moves pools off the addresses that their host names have lost,
// until the proxy stops. A new connection looks its host up in any case.
func (p *Proxy) followDNS() {
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-time.After(p.config().Pool.DNSInterval):
		}
		for _, s := range p.current.Load().servers {
			for _, n := range s.nodes() {
				if n.upstream.HasHostName() && (n.connections.Load() > 0 || n.monitored.Load() != nil) {
					p.checkAddresses(n)
				}
			}
		}
	}
}

func (p *Proxy) checkAddresses(n *node) {
	ctx, stop := context.WithTimeout(p.ctx, lookupTimeout)
	defer stop()
	addresses, err := n.upstream.Addresses(ctx)
	if err != nil {
		return // no answer is no reason to drop what works
	}
	stale := make(map[*connPool]bool)
	p.eachBackend(func(b *backend) {
		pooled := b.pool.node == n && !b.private && b.epoch == b.pool.epoch.Load()
		if address := b.key.Address(); pooled && address != "" && !slices.Contains(addresses, address) {
			stale[b.pool] = true
		}
	})
	if len(stale) > 0 {
		p.log.Info("a host name has moved; replacing its connections", "server", n.server.name, "addresses", addresses)
	}
	for pool := range stale {
		pool.recycle()
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if address := n.monitored.Load(); address != nil && !slices.Contains(addresses, *address) {
		n.monitored.Store(new(addresses[0]))
		p.disconnectLookups(n.server)
		n.server.unwatch(p)
		n.server.watch(p)
	}
}

// unwatch stops the monitor. The caller holds Proxy.mu.
func (s *server) unwatch(p *Proxy) {
	if m := s.monitor.Swap(nil); m != nil {
		p.background.Go(m.Close)
	}
}
