package proxy

import (
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/loop"
	"github.com/pgshunt/pgshunt/internal/pool"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/internal/stats"
)

// maxRestores is how many connections a claim tries its settings on. One that
// has been used may refuse what a new one would take, or may have just died.
const maxRestores = 3

// borrower is whoever a claim is for. One of its methods is called, once,
// unless the claim is abandoned.
type borrower interface {
	granted(*backend)
	denied(*pgconn.PgError)
}

// claim is a borrower's wait for a backend on its own loop, with its settings.
type claim struct {
	waiter   pool.Waiter[*backend, *claim]
	worker   *worker
	pool     *connPool
	settings *state.Settings
	borrower borrower
	// holder is the session that keeps the backend even if the claim fails.
	holder *session
	// backend is the one being passed between loops.
	backend  *backend
	restores int
}

// need is what a borrower asks of a pool.
type need struct {
	pool     *connPool
	settings *state.Settings
	guarded  bool
	prefer   *backend
	since    time.Duration
}

func (w *worker) newClaim(n need, to borrower) *claim {
	c := w.claims.get()
	c.worker, c.pool, c.settings, c.borrower = w, n.pool, n.settings, to
	c.waiter.Value, c.waiter.Prefer, c.waiter.Since = c, n.prefer, n.since
	c.waiter.Fit = w.fit(n.settings, n.guarded)
	return c
}

func (w *worker) fit(settings *state.Settings, guarded bool) pool.Fit {
	return pool.Fit{Loop: w.index, Settings: settings.Planning().Hash(), Label: settings.Hash(), Guarded: guarded}
}

func (c *claim) free() {
	if c.holder != nil {
		c.holder.regain()
	}
	w := c.worker
	*c = claim{}
	w.claims.put(c)
}

// acquire returns a pooled backend that is ready for use, or else a claim on one.
func (w *worker) acquire(n need, to borrower) (*backend, *claim) {
	c := w.newClaim(n, to)
	b, ok := c.pool.Acquire(&c.waiter)
	switch {
	case !ok:
	case b.worker != w:
		c.pool.Deliver(b, c)
	case c.adapt(b):
		b.place = busy
		c.free()
		return b, nil
	default:
		b.place = busy
		c.restore(b)
	}
	return nil, c
}

// adapt reports whether the backend can be used at once, if need be behind a
// statement that gives it the claim's settings and need not be waited for.
func (c *claim) adapt(b *backend) bool {
	var sql string
	switch guarded := c.waiter.Fit.Guarded; {
	case b.guarded == guarded && b.settings.Equal(c.settings):
		return true
	case !b.pool.node.server.isPostgres():
		return false
	case b.settings.Planning().Equal(c.settings.Planning()):
		sql = c.settings.RelabelSQL(guarded)
	case guarded:
		// Failure leaves the transaction open and failed, so no read can run. They
		// are then sent again, on connections that are restored first.
		sql = "BEGIN; " + c.settings.RestoreSQL(true) + "; COMMIT"
	default:
		return false
	}
	b.settings, b.guarded = c.settings, c.waiter.Fit.Guarded
	b.query(sql, func(result *capture) {
		if result.err != nil {
			b.lost(result.err)
		}
		b.lease.reported = b.reported // the change is not the client's
	})
	return true
}

// abandon says that the borrower has stopped waiting.
func (c *claim) abandon() {
	if c.borrower = nil; c.pool.Withdraw(&c.waiter) {
		c.free()
	}
}

// fetchTask runs on the loop of a backend that a claim has been given.
type fetchTask claim

func (t *fetchTask) Run() { t.backend.handTo((*claim)(t)) }

// handTo sends a backend that has been taken from the pool to a claim's loop.
func (b *backend) handTo(c *claim) {
	b.place = busy
	switch {
	case b.closed:
		b.leavePool()
		c.worker.loop.Post(loop.Func(c.retry))
	case b.worker == c.worker:
		c.arrive(b)
	default:
		b.conn.Detach()
		delete(b.worker.backends, b)
		c.backend = b
		if !c.worker.loop.Post((*arriveTask)(c)) {
			b.conn.Close()
		}
	}
}

type arriveTask claim

func (t *arriveTask) Run() {
	t.worker.attach(t.backend)
	(*claim)(t).arrive(t.backend)
}

func (c *claim) retry() {
	if c.borrower == nil {
		c.free()
	} else if b, ok := c.pool.Acquire(&c.waiter); ok {
		c.pool.Deliver(b, c)
	}
}

func (c *claim) arrive(b *backend) {
	to, holder := c.borrower, c.holder
	if to != nil && !c.adapt(b) {
		c.restore(b)
		return
	}
	counters := c.pool.counters(c.worker)
	counters.Add(stats.Waits, 1)
	counters.Add(stats.WaitTime, int(clock.Now()-c.waiter.Since))
	c.free()
	switch {
	case to != nil:
		to.granted(b)
	case holder != nil:
		holder.putAway(b)
	default:
		b.release()
	}
}

// restore gives the backend the claim's settings. Nothing is sent behind it,
// since a statement must not run if it fails.
func (c *claim) restore(b *backend) {
	c.restores++
	var sql string
	switch {
	case !b.pool.node.server.isPostgres():
		sql = c.settings.PortableSQL(b.settings)
	case c.holder != nil:
		sql = c.settings.ChangeSQL(b.settings)
	default:
		sql = c.settings.RestoreSQL(false)
	}
	b.query(sql, func(result *capture) {
		if result.err == nil {
			b.settings, b.guarded = c.settings, false
			c.arrive(b)
			return
		}
		if c.holder != nil {
			c.holder.putAway(b)
		} else if b.close(); c.restores < maxRestores {
			c.retry()
			return
		}
		c.deny(errRestore(c.pool.node.server.name, result.err))
	})
}

func (c *claim) deny(err *pgconn.PgError) {
	to := c.borrower
	c.free()
	if to != nil {
		to.denied(err)
	}
}
