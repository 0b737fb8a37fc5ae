package proxy

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/loop"
	"github.com/pgshunt/pgshunt/internal/pool"
	"github.com/pgshunt/pgshunt/internal/stats"
	"github.com/pgshunt/pgshunt/internal/upstream"
	"github.com/pgshunt/pgshunt/router"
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

// expire fails the claims that have waited since before the given time.
func (p *connPool) expire(before time.Duration, err *pgconn.PgError) {
	for _, c := range p.Expire(before) {
		w := c.worker
		p.counters(w).Add(stats.WaitTimeouts, 1)
		w.loop.Post(loop.Func(func() { c.deny(err) }))
	}
}

// reap closes the connections that have been idle since before the given time.
// It reports whether there were any.
func (p *connPool) reap(before time.Duration) bool {
	reaped := p.Reap(before, clock.Now())
	for _, b := range reaped {
		b.worker.loop.Post(loop.Func(b.close))
	}
	return len(reaped) > 0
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
