package proxy

import (
	"context"
	"time"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/loop"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/internal/upstream"
)

// A failed dial is tried again after a pause that doubles between these bounds.
const (
	minRedial = 20 * time.Millisecond
	maxRedial = 500 * time.Millisecond
)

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
			p.makeRoom(false)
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

// makeRoom closes the idle connections of the other pools on the node, and with
// own of this one too. It reports whether there were any.
func (p *connPool) makeRoom(own bool) (made bool) {
	p.proxy.eachPool(p.node.server, func(other *connPool) {
		if other.node == p.node && (own || other != p) && other.reap(forever) {
			made = true
		}
	})
	return made
}

// withRoom opens a connection that is not for the pool. If the proxy's limit or
// the server's stands in the way, idle pooled connections give up their places.
func (p *connPool) withRoom(open func() error) error {
	err := open()
	if pgerr.Code(err) != pgerr.TooManyConnections || !p.makeRoom(true) {
		return err
	}
	// A server frees a place only once its process has gone.
	for pause := minRedial; pause < maxRedial && pgerr.Code(err) == pgerr.TooManyConnections; pause *= 2 {
		time.Sleep(pause)
		err = open()
	}
	return err
}

// connectOwn opens a connection for one client to keep.
func (p *connPool) connectOwn(params []upstream.Param, credential upstream.Credential) (conn *serverConn, err error) {
	err = p.withRoom(func() error {
		conn, err = p.connect(params, credential)
		return err
	})
	return conn, err
}
