package proxy

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/router"
)

var errStopped = errors.New("the proxy is stopping")

// job is a claimed statement that is running, and its intercept.Session. Its
// goroutine reaches the session and the connections only through the loop.
type job struct {
	session *session
	target  *target
	scope   intercept.Scope
	cancel  context.CancelFunc
	conns   map[string]*jobConn
}

// run is the job's goroutine.
func (j *job) run(ctx context.Context, claimed intercept.Statement, isQuery bool) (result intercept.Result, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v", cause)
			j.session.worker.proxy.log.Error("recovered from a panic", "error", err, "stack", string(debug.Stack()))
		}
	}()
	result, err = claimed.Run(ctx, j)
	// A Query's completion promises that it has committed.
	if c := j.conns[j.target.server.name]; err == nil && isQuery && c != nil {
		_, err = c.Sync(context.WithoutCancel(ctx))
	}
	return result, err
}

// end takes back the job's connections, and reports whether the client is still there.
func (j *job) end() bool {
	s := j.session
	s.job = nil
	for _, c := range j.conns {
		switch b := c.backend; {
		case b == nil || b == s.active || b.closed:
		case b.atRest() && !b.lease.probe.Due():
			s.putAway(b)
		default:
			b.lost(pgerr.New(pgerr.ConnectionFailure, "a rewritten statement left a server connection unusable", ""))
		}
	}
	if s.phase == ended {
		s.closeBackends()
	}
	return s.phase != ended
}

func (j *job) eachBackend(f func(*backend)) {
	for _, c := range j.conns {
		if c.backend != nil {
			f(c.backend)
		}
	}
}

// Scope implements intercept.Session.
func (j *job) Scope() intercept.Scope { return j.scope }

// Notice implements intercept.Session.
func (j *job) Notice(notice *pgconn.Notice) { j.send(pgerr.AppendNotice(nil, notice)) }

// Complete implements intercept.Session.
func (j *job) Complete(tag string) { j.send(codec.AppendCommandComplete(nil, tag)) }

func (j *job) send(message []byte) {
	j.session.worker.loop.Call(func() { j.session.conn.Forward(message) })
}

// Conn implements intercept.Session.
func (j *job) Conn(ctx context.Context, server string) (intercept.Conn, error) {
	if c := j.conns[server]; c != nil {
		return c, nil
	}
	l := j.session.worker.loop
	c := &jobConn{job: j, outcome: make(chan *pgconn.PgError, 1)}
	if !l.Call(func() { c.obtain(server) }) {
		return nil, errStopped
	}
	select {
	case err := <-c.outcome:
		if err != nil {
			return nil, err
		}
		return c, nil
	case <-ctx.Done():
		l.Call(func() {
			if c.claim != nil {
				c.claim.abandon()
			}
		})
		return nil, ctx.Err()
	}
}

// jobConn is a backend as a job uses it.
type jobConn struct {
	job     *job
	backend *backend
	claim   *claim
	outcome chan *pgconn.PgError
}

func (c *jobConn) obtain(server string) {
	s := c.job.session
	t := s.profile.targets[server]
	switch {
	case t == nil:
		c.denied(pgerr.New(objectNotInState,
			fmt.Sprintf("server %q was not in use when this client connected", server), "Connect again."))
	case t == c.job.target && s.active != nil:
		c.granted(s.active)
	default:
		var b *backend
		if b, c.claim = s.obtain(need{pool: t.primary, settings: s.settings, since: clock.Now()}, c); b != nil {
			c.granted(b)
		}
	}
}

// granted implements borrower.
func (c *jobConn) granted(b *backend) {
	s := c.job.session
	c.backend, c.claim = b, nil
	c.job.conns[b.pool.node.server.name] = c
	if b.pool.node.server != c.job.target.server {
		s.beginLease(b, nil, false)
	} else if s.active == nil {
		s.activate(b, false)
	}
	c.outcome <- nil
}

// denied implements borrower.
func (c *jobConn) denied(err *pgconn.PgError) {
	c.claim = nil
	c.outcome <- err
}

// Exec implements intercept.Conn.
func (c *jobConn) Exec(ctx context.Context, sql string) (intercept.Result, []*pgconn.Notice, error) {
	outcome := &capture{}
	err := c.execute(ctx, sql, outcome)
	return outcome.Result, outcome.notices, err
}

// Forward implements intercept.Conn.
func (c *jobConn) Forward(ctx context.Context, sql string) error {
	return c.execute(ctx, sql, &capture{relay: true})
}

func (c *jobConn) execute(ctx context.Context, sql string, outcome *capture) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s, b := c.job.session, c.backend
	outcome.last = codec.TypeExecute
	return c.await(ctx, outcome, func() {
		sh := newShape(router.Analyze([]byte(sql), s.told.Dialect()))
		switch {
		case b.mode == skipping:
			outcome.finish(errAborted)
			return
		case !s.note(b, sh):
			outcome.finish(s.refusal)
			s.refusal = nil
			return
		}
		r := request{audience: captured, capture: outcome}
		scripted := len(sh.Statements) == 1 && s.needsScript(sh)
		if scripted {
			s.expose(b, sh, muted)
		}
		b.sendUnsynced("", sql, r)
		b.unnamed, b.batch.parsedUnnamed = 0, false
		if scripted {
			s.followExecute(b, &sh.Statements[0], muted)
		}
		b.sendFlush()
	})
}

// Sync implements intercept.Conn.
func (c *jobConn) Sync(ctx context.Context) (status byte, err error) {
	s, b := c.job.session, c.backend
	outcome := &capture{last: codec.TypeSync}
	err = c.await(ctx, outcome, func() { b.sendSync(request{audience: captured, capture: outcome}) })
	s.worker.loop.Call(func() { status = byte(b.status) })
	return status, err
}

// await has the loop send requests, and waits for their outcome.
func (c *jobConn) await(ctx context.Context, outcome *capture, send func()) error {
	s, b, done := c.job.session, c.backend, make(chan struct{})
	outcome.done = func(*capture) { close(done) }
	s.worker.loop.Call(func() {
		if b.closed {
			outcome.finish(errServerLost(b.pool.node.server.name, errors.New("it has been closed")))
		} else {
			send()
		}
	})
	select {
	case <-done:
	case <-ctx.Done():
		if b.sendCancel() != nil { // it may yet arrive
			s.worker.loop.Call(func() { b.spent = true })
		}
		select {
		case <-done:
		case <-s.worker.stopped:
			return errStopped
		}
	}
	if outcome.err != nil {
		return outcome.err
	}
	return nil
}
