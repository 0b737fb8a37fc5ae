package proxy

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/loop"
	"github.com/pgshunt/pgshunt/internal/pool"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/internal/upstream"
)

// cancelTimeout bounds the delivery of one cancel request.
const cancelTimeout = 10 * time.Second

// place is how a backend's pool counts it.
type place uint8

const (
	// uncounted is private or pinned, or on its way to being closed.
	uncounted place = iota
	busy
	// idle lasts until the backend's own loop learns that it has been taken.
	idle
)

// backend is one server connection, and the state machine for its replies.
type backend struct {
	conn   *loop.Conn
	worker *worker
	pool   *connPool
	key    upstream.CancelKey
	framer codec.Framer
	born   time.Duration
	epoch  uint32
	place  place

	// private is a connection that was opened for one client and ends with it.
	private bool
	// spent is a connection that is not known to be clean, and is closed
	// rather than given to anyone else.
	spent  bool
	closed bool

	// client is the session that is using or holding the connection.
	client *session
	// flight takes the replies instead, while plain reads are under way.
	flight *flight

	// What the server is doing.
	requests fifo[request]
	status   codec.TxStatus
	mode     backendMode
	batch    batch
	// timedUntil is how far the open transaction's time has been counted, or 0.
	timedUntil time.Duration
	// dropping says that the message being streamed is not for the client.
	dropping bool
	// parameterTypes is a hash of the first half of the answer to a Describe.
	parameterTypes uint64
	// cancels counts requests on their way, which could hit the next statement.
	cancels int

	// The session state on the server.
	reported   *state.Reported
	settings   *state.Settings
	guarded    bool
	statements statementTable
	// unnamed is the id of the handle that the unnamed statement came from.
	unnamed uint64
	// reparsed is the unnamed statement that was last parsed again and checked.
	reparsed prepared
	// sequenceOwner is the client whose values currval could return.
	sequenceOwner uint64
	pins          state.Pins
	// pinCounted says that the pool's limit on pins includes this connection.
	pinCounted bool
	lease      lease
}

// backendMode is how the server treats the next message.
type backendMode uint8

const (
	serving backendMode = iota
	// skipping follows an error in the extended protocol, until Sync.
	skipping
	copyingIn
)

// batch describes the extended-protocol messages since the last Sync or Query.
type batch struct {
	open     bool
	executed bool
	// pipelined says that an Execute was the client's own.
	pipelined bool
	// began says that a BEGIN has been bound, which the status does not show yet.
	began bool
	// parsedUnnamed says that the unnamed statement comes from this batch.
	parsedUnnamed bool
	// unsettled says that the proxy's picture of the session counts on the
	// batch succeeding, so the next one must wait for its outcome.
	unsettled bool
}

// adopt puts a new connection on the worker's loop.
func (w *worker) adopt(p *connPool, conn *serverConn) *backend {
	b := &backend{
		conn: conn.conn, pool: p, key: conn.key, epoch: conn.epoch,
		framer: codec.NewBackendFramer(codec.MaxBody), born: clock.Now(),
		status: codec.TxIdle, reported: conn.reported, settings: state.NoSettings,
	}
	w.attach(b)
	return b
}

func (w *worker) attach(b *backend) {
	b.worker = w
	w.backends[b] = struct{}{}
	w.loop.Attach(b.conn, b)
}

// OnData implements loop.Handler.
func (b *backend) OnData(in []byte) (n, want int) {
	// What a spent connection sends after its last wanted reply may be out of step.
	for n < len(in) && !b.closed && (!b.spent || b.client != nil || b.flight != nil || !b.requests.empty()) {
		var used int
		if b.flight != nil {
			used, want = b.flight.reply(in[n:])
		} else {
			used, want = b.reply(in[n:])
		}
		if used == 0 {
			return n, want
		}
		n += used
	}
	return n, 0
}

// OnDrain implements loop.Handler.
func (b *backend) OnDrain() {
	if b.client != nil {
		b.client.conn.Resume()
	}
}

// OnEOF implements loop.Handler.
func (b *backend) OnEOF(err error) { b.OnError(err) }

// OnError implements loop.Handler.
func (b *backend) OnError(err error) { b.lost(errServerLost(b.pool.node.server.name, err)) }

// lost closes a connection that has failed, and tells whoever relied on it.
func (b *backend) lost(cause *pgconn.PgError) {
	if b.closed {
		return
	}
	b.spent = true
	client, flight, requests := b.client, b.flight, b.requests.all()
	b.close()
	if flight != nil {
		flight.crash(cause)
	}
	if client != nil {
		client.backendLost(b, cause)
	}
	for _, r := range requests {
		if r.capture != nil {
			r.capture.finish(cause)
		}
	}
}

// close ends the connection, whatever it is doing.
func (b *backend) close() {
	if b.closed {
		return
	}
	b.closed, b.client, b.flight = true, nil, nil
	if b.framer.Remaining() == 0 && b.requests.empty() && !b.spent {
		out := b.conn.Out()
		out.B = codec.AppendTerminate(out.B)
	}
	b.conn.Close()
	delete(b.worker.backends, b)
	b.pool.unreserve()
	b.leavePool()
}

// leavePool frees the connection's place in the pool and among the pinned.
func (b *backend) leavePool() {
	switch b.place {
	case busy:
		b.place = uncounted
		b.pool.Forget()
	case idle:
		b.pool.Remove(b) // if it has just been taken, handTo sees to its place
	case uncounted:
	}
	b.uncountPin()
}

func (b *backend) uncountPin() {
	if b.pinCounted {
		b.pinCounted = false
		b.pool.Unpin()
	}
}

func (b *backend) fit() pool.Fit { return b.worker.fit(b.settings, b.guarded) }

// release gives an idle connection back to its pool. That waits until the
// running handler has returned, as the connection may then leave the loop.
func (b *backend) release() {
	b.client, b.flight = nil, nil
	b.worker.loop.Defer((*releaseTask)(b))
}

type releaseTask backend

func (t *releaseTask) Run() {
	b, now := (*backend)(t), clock.Now()
	if b.closed {
		return
	}
	b.uncountPin()
	worn := b.spent || b.private || b.epoch != b.pool.epoch.Load() ||
		now-b.born > b.worker.proxy.config().Pool.Lifetime
	if worn || (b.place == uncounted && !b.pool.Adopt(now)) {
		b.close()
		return
	}
	b.place = idle
	if next, ok := b.pool.Release(b, b.fit(), now); ok {
		b.handTo(next)
	}
}

// cancel asks the server to cancel what the connection is running, and then
// calls done, if it is not nil, from another goroutine.
func (b *backend) cancel(done func()) {
	w := b.worker
	b.cancels++
	go func() {
		err := b.sendCancel()
		w.loop.Post(loop.Func(func() {
			b.cancels--
			b.spent = b.spent || err != nil // it may yet arrive
			switch {
			case b.flight != nil:
				b.flight.advance()
			case b.client != nil:
				b.client.settle()
			}
		}))
		if done != nil {
			done()
		}
	}()
}

// sendCancel blocks until the server has acted on a cancel request.
func (b *backend) sendCancel() error {
	ctx, stop := context.WithTimeout(b.pool.proxy.ctx, cancelTimeout)
	defer stop()
	return b.key.Cancel(ctx)
}
