package proxy

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/loop"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pool"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/internal/stats"
	"github.com/pgshunt/pgshunt/internal/upstream"
	"github.com/pgshunt/pgshunt/router"
)

// A failed dial is tried again after a pause that doubles between these bounds.
const (
	minRedial = 20 * time.Millisecond
	maxRedial = 500 * time.Millisecond
)

// forever is later than any reading of the clock.
const forever = time.Duration(1<<63 - 1)

// identity is what a server connection is opened with and can never change.
type identity struct {
	user, database string
	// fixed is the key of the parameters that only start-up can set.
	fixed string
}

// connPool is the connections to one node under one identity. Private ones
// are counted here too, but never enter the Pool.
type connPool struct {
	*pool.Pool[*backend, *claim]
	identity
	proxy *Proxy
	node  *node
	// id is random, to keep the shapes of different pools apart in a cache.
	id          uint64
	fixedParams []upstream.Param

	// credential is from the latest login.
	credential atomic.Pointer[upstream.Credential]
	// epoch changes when the connections opened so far must not be used again.
	epoch       atomic.Uint32
	connections atomic.Int32
	// dropped says that no profile uses the pool or will again.
	dropped atomic.Bool
	// dialError is why the latest dial failed, if it did.
	dialError atomic.Pointer[error]
	// lastLogin, and when the latest pause ended, are guarded by Proxy.mu.
	lastLogin, resumed time.Duration
	greetings          greetings
	byWorker           []stats.Counters
}

func newConnPool(p *Proxy, n *node, id identity, fixed []upstream.Param) *connPool {
	cp := &connPool{
		identity: id, proxy: p, node: n, id: rand.Uint64(), fixedParams: fixed,
		byWorker: make([]stats.Counters, len(p.workers)),
	}
	cp.Pool = pool.New[*backend, *claim](cp, poolLimits(p.config()), len(p.workers))
	return cp
}

func poolLimits(cfg *config.Config) pool.Limits {
	return pool.Limits{Size: cfg.Pool.Size, Reserve: cfg.Pool.Reserve, Pinned: cfg.Pool.Pinned}
}

func (p *connPool) counters(w *worker) *stats.Counters { return &p.byWorker[w.index] }

func (p *connPool) observe(w *worker, command router.Command, elapsed time.Duration) {
	counters := p.counters(w)
	counters.Add(stats.Queries, 1)
	counters.Add(stats.QueryTime, int(elapsed))
	p.node.latencies[w.index].Observe(command, elapsed)
}

// Deliver implements pool.Owner.
func (p *connPool) Deliver(b *backend, c *claim) {
	c.backend = b
	b.worker.loop.Post((*fetchTask)(c))
}

// Dial implements pool.Owner.
func (p *connPool) Dial() { go p.dial() }

// dial adds a connection to the pool, and keeps trying while that may help
// someone who is waiting.
func (p *connPool) dial() {
	for pause := minRedial; ; pause = min(2*pause, maxRedial) {
		conn, err := p.connect(p.fixedParams, *p.credential.Load())
		if err == nil {
			p.dialError.Store(nil)
			w := p.proxy.nextWorker()
			if !w.loop.Post(loop.Func(func() { p.admit(w, conn) })) {
				conn.conn.Close()
			}
			return
		}
		if p.dialError.Swap(&err) == nil && p.proxy.ctx.Err() == nil {
			p.proxy.log.Warn("cannot connect to server", "server", p.node.server.name, "address", p.node.upstream,
				"user", p.user, "database", p.database, "error", err)
		}
		full := pgerr.Code(err) == pgerr.TooManyConnections
		if full {
			p.proxy.makeRoom(p)
		}
		// Connections from before a password changed still work, and the next login brings the new one.
		outdated := pgerr.Code(err) == pgerr.InvalidPassword && p.Counts().Busy > 0
		// A replica's clients have the primary to turn to.
		if p.node.isReplica() || (!full && !outdated && !upstream.Transient(err)) {
			p.expire(forever, errConnect(p.node.server.name, err))
		}
		select {
		case <-time.After(pause):
		case <-p.proxy.ctx.Done():
			return
		}
		if p.Counts().Waiting == 0 {
			p.DialFailed()
			return
		}
	}
}

// admit times a round trip on a new connection, and puts it in the pool.
func (p *connPool) admit(w *worker, conn *serverConn) {
	b := w.adopt(p, conn)
	sent := clock.Now()
	b.sync(func(*capture) {
		if b.closed || b.epoch != p.epoch.Load() {
			b.close()
			p.DialFailed()
			return
		}
		now := clock.Now()
		p.node.observeRoundTrip(now - sent)
		b.place = idle
		p.Dialed(b, b.fit(), now)
	})
}

// serverConn is a connection that has logged in and is not yet on a loop.
type serverConn struct {
	conn     *loop.Conn
	key      upstream.CancelKey
	reported *state.Reported
	notices  [][]byte
	epoch    uint32
}

// connect opens a connection. It blocks.
func (p *connPool) connect(params []upstream.Param, credential upstream.Credential) (*serverConn, error) {
	if err := p.reserve(); err != nil {
		return nil, err
	}
	epoch := p.epoch.Load()
	conn, err := p.login(params, credential)
	if err != nil {
		p.unreserve()
		return nil, err
	}
	return p.takeOver(conn, epoch)
}

func (p *connPool) login(params []upstream.Param, credential upstream.Credential) (*upstream.Conn, error) {
	if p.node.upstream == nil {
		return nil, errNoServer
	}
	ctx, stop := context.WithTimeout(p.proxy.ctx, p.proxy.config().Limits.LoginTimeout)
	defer stop()
	return p.node.upstream.Connect(ctx, upstream.Request{
		User: p.user, Database: p.database, Params: params, Credential: credential, Wrap: loop.Wrap,
	})
}

// reserve counts a connection that is about to be opened, if the limit allows.
func (p *connPool) reserve() error {
	limit := p.proxy.config().Limits.ServerConnections
	p.connections.Add(1)
	if open := p.node.connections.Add(1); limit > 0 && int(open) > limit {
		p.unreserve()
		return errTooMany("connections to server "+p.node.server.name, limit, "limits.server_connections")
	}
	return nil
}

func (p *connPool) unreserve() {
	p.connections.Add(-1)
	p.node.connections.Add(-1)
}

// takeOver readies a reserved connection for a loop.
func (p *connPool) takeOver(conn *upstream.Conn, epoch uint32) (*serverConn, error) {
	adopted, err := loop.Adopt(conn.Net, conn.Rest)
	if err != nil {
		p.unreserve()
		return nil, err
	}
	return &serverConn{adopted, conn.Key, state.NewReported(conn.Params), conn.Notices, epoch}, nil
}

// expire fails the claims that have waited since before the given time.
func (p *connPool) expire(before time.Duration, err *pgconn.PgError) {
	for _, c := range p.Expire(before) {
		w := c.worker
		p.counters(w).Add(stats.WaitTimeouts, 1)
		w.loop.Post(loop.Func(func() { c.deny(err) }))
	}
}

// reap closes the connections that have been idle since before the given time.
func (p *connPool) reap(before time.Duration) {
	for _, b := range p.Reap(before, clock.Now()) {
		b.worker.loop.Post(loop.Func(b.close))
	}
}

// recycle closes the idle connections, and the others as they fall idle.
func (p *connPool) recycle() {
	p.epoch.Add(1)
	p.greetings.clear()
	p.reap(forever)
}

// tend ends the waits and the idle connections that have lasted too long.
func (p *connPool) tend(cfg *config.Config, now time.Duration) {
	counts := p.Counts()
	if deadline := now - cfg.Pool.WaitTimeout; counts.Waiting > 0 && max(counts.WaitingSince, p.resumed) < deadline {
		var cause error
		if last := p.dialError.Load(); last != nil {
			cause = *last
		}
		p.expire(deadline, errWaitTimeout(p.node.server.name, cfg.Pool.WaitTimeout, cause))
	}
	if counts.Idle > 0 {
		p.reap(now - cfg.Pool.IdleTimeout)
	}
}
