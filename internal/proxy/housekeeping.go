package proxy

import (
	"maps"
	"slices"
	"time"

	"github.com/pgshunt/pgshunt/internal/catalog"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/loop"
)

const (
	// tendInterval is the precision of the wait and idle timeouts.
	tendInterval = 100 * time.Millisecond
	// sweepInterval is that of the idle-in-transaction timeout, and how often
	// what nobody uses any more is dropped.
	sweepInterval = time.Second
	// pruneInterval is longer, as a full cache holds up its loop.
	pruneInterval = 5 * time.Second
)

// retiredGeneration is one that a reload has replaced.
type retiredGeneration struct {
	*generation
	// unused says that it had no users at the last sweep either, which covers a
	// goroutine that had loaded it and not yet counted itself.
	unused bool
}

// keepHouse does the periodic work, until the proxy stops.
func (p *Proxy) keepHouse() {
	tend, sweep, prune := time.Tick(tendInterval), time.Tick(sweepInterval), time.Tick(pruneInterval)
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-tend:
			cfg, now := p.config(), clock.Now()
			p.eachPool(nil, func(pool *connPool) { pool.tend(cfg, now) })
		case <-prune:
			for _, w := range p.workers {
				w.loop.Post(loop.Func(w.prune))
			}
		case <-sweep:
			limit, behind := p.config().Limits.IdleInTransaction, p.sweep()
			for _, w := range p.workers {
				w.loop.Post(loop.Func(func() {
					if w.sweep(limit); behind {
						w.catchUp()
					}
				}))
			}
		}
	}
}

// sweep drops the profiles, pools, catalogs and generations that are out of use.
// It reports whether any client could move to a newer generation.
func (p *Proxy) sweep() (behind bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	current := p.current.Load()
	pools, catalogs := make(map[*connPool]bool), make(map[*catalog.Catalog]bool)
	for key, pr := range p.profiles {
		// A profile is kept while its connections last, so that a pool's
		// counters and catalog survive between short-lived clients.
		if pr.clients == 0 && (key.generation != current || pr.home.primary.connections.Load() == 0) {
			delete(p.profiles, key)
			continue
		}
		behind = behind || (pr.pooled && key.generation != current)
		for _, t := range pr.targets {
			catalogs[t.catalog] = true
			for _, pool := range t.pools() {
				pools[pool] = true
			}
		}
	}
	maps.DeleteFunc(p.pools, func(key poolKey, pool *connPool) bool {
		if pools[pool] || pool.connections.Load() > 0 || pool.Counts().Dialing > 0 {
			return false
		}
		if !key.node.server.retired() && clock.Now()-pool.lastLogin <= current.config.Pool.IdleTimeout {
			return false
		}
		p.ledger.keep(pool)
		pool.dropped.Store(true)
		return true
	})
	for _, s := range current.servers {
		for database, c := range s.catalogs {
			if !catalogs[c] {
				delete(s.catalogs, database)
				p.background.Go(c.Close)
			}
		}
	}
	for i := range p.retired {
		old := &p.retired[i]
		unused := old.users.Load() == 0
		if unused && old.unused {
			p.background.Go(old.close)
			old.generation = nil
		}
		old.unused = unused
	}
	p.retired = slices.DeleteFunc(p.retired, func(old retiredGeneration) bool { return old.generation == nil })
	return behind
}

// prune keeps what has fallen out of use from holding on to dropped pools and
// to old catalog snapshots, which are far larger.
func (w *worker) prune() {
	w.flights = nil // spare ones still point to their last connections and clients
	w.shapes.deleteFunc(func(sh *shape) bool {
		sh.snapshot, sh.safe = nil, false // its next use asks again
		return sh.owner.dropped.Load()
	})
}
