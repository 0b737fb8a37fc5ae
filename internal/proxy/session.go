package proxy

import (
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/loop"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/internal/stats"
)

// phase says whether a session takes input, or what it is waiting for. A
// message that cannot be handled yet stays unread in the ring, and is looked
// at again from the start when the session resumes.
type phase uint8

const (
	reading phase = iota
	// draining waits for the server to answer all that it has been sent.
	draining
	// acquiring waits for a server connection.
	acquiring
	// regaining waits for a connection of the client's own that a cancelled
	// request has left busy. Any other would lack the client's state.
	regaining
	// flying waits for a plain read, queued or sent in a flight.
	flying
	// intercepting waits for a statement that the proxy runs itself.
	intercepting
	// settling waits for a probe or a cancel before letting a connection go.
	settling
	// leaving has seen the last input, and relays the last replies.
	leaving
	ended
)

// session is one client, and the state machine for its messages. There can be
// tens of thousands, so what only some need is behind a pointer.
type session struct {
	conn    *loop.Conn
	worker  *worker
	profile *profile
	id      uint64
	index   int32 // in worker.sessions
	framer  codec.Framer
	info    clientInfo

	phase phase
	// status is what the client was last told.
	status codec.TxStatus
	// skipping follows an error of the proxy's own in the extended protocol, until Sync.
	skipping bool
	// inlineDiscard says that the statement which a connection is sought for can
	// follow DISCARD SEQUENCES in the same transaction.
	inlineDiscard bool
	// dropping says that the message being streamed is not for the server.
	dropping bool
	// beginPortal says that the deferred BEGIN is the client's unnamed portal.
	beginPortal bool
	// lent counts the client's own connections that a claim or a flight has.
	lent uint16

	// refusal is the error that the next message gets.
	refusal *pgconn.PgError
	// inspected saves reading the next message's text again after a wait.
	inspected *shape
	// writer is the backend that is part way through a message to the client.
	writer *backend

	// active is the connection that messages go to, and held the others that
	// the client keeps: private or pinned.
	active *backend
	held   []*backend
	claim  *claim
	// lastWriter is the connection that may still have the client's currval.
	lastWriter *backend
	// begin is a BEGIN that has been answered and not yet sent.
	begin *shape

	// startup is what RESET returns to, settings what the client has now, and
	// told the parameters that it has been sent.
	startup, settings *state.Settings
	told              *state.Reported
	handles           map[string]*handle
	unnamed           unnamedStatement
	portals           []portal

	lastReady, lastWrite time.Duration

	read    read
	job     *job
	large   *largeQuery
	private *privateLogin
}

// OnData implements loop.Handler.
func (s *session) OnData(in []byte) (n, want int) {
	for n < len(in) && s.phase == reading && !s.backedUp() {
		var used int
		if s.framer.Remaining() > 0 {
			used = s.stream(in[n:])
		} else if used, want = s.message(in[n:]); used > 0 {
			s.inspected = nil
		} else if want > 0 || s.refusal == nil {
			break
		}
		n += used
	}
	if n > 0 && s.active != nil {
		s.active.pool.counters(s.worker).Add(stats.Received, n)
	}
	return n, want
}

// backedUp reports whether more input would only pile up in the proxy.
func (s *session) backedUp() bool {
	b := s.active
	if b != nil && b.conn.Congested() {
		return true
	}
	return s.conn.Congested() && (b == nil || b.requests.empty())
}

// message handles the message at the front of in, with the results of OnData.
func (s *session) message(in []byte) (used, want int) {
	h, err := s.framer.Peek(in)
	if errors.Is(err, codec.ErrIncomplete) {
		return 0, codec.HeaderSize
	} else if err != nil {
		s.fatal(errProtocol(err))
		return 0, 0
	}

	b := s.active
	switch {
	case h.Type == codec.TypeTerminate:
		s.leave()
		return 0, 0
	case (h.Type == codec.TypeCopyDone || h.Type == codec.TypeCopyFail) && h.Size() > len(in):
		return 0, h.Size()
	case h.Type == codec.TypeCopyData || h.Type == codec.TypeCopyDone || h.Type == codec.TypeCopyFail:
		return s.copyData(h, in), 0
	case b != nil && b.mode == copyingIn:
		return s.duringCopy(h, in), 0
	case h.Type == codec.TypeSync:
		s.refusal = nil
		s.sync()
		return s.drop(h, in), 0
	case s.skipping || (b != nil && b.mode == skipping):
		s.refusal = nil
		return s.drop(h, in), 0
	case s.refusal != nil:
		return s.reject(h, in), 0
	case b == nil && s.lent > 0:
		s.phase = regaining
		return 0, 0
	case b == nil:
		if !s.followReload() {
			return 0, 0
		}
	case !b.batch.open:
		b.conceal(s)
	}

	switch h.Type {
	case codec.TypeQuery:
		return s.query(h, in)
	case codec.TypeParse:
		return s.parse(h, in)
	case codec.TypeBind:
		return s.bind(h, in)
	case codec.TypeFunctionCall:
		return s.functionCall(h, in)
	case codec.TypeFlush:
		return s.flush(h, in), 0
	case codec.TypeDescribe, codec.TypeExecute, codec.TypeClose:
		if h.Size() > len(in) {
			return 0, h.Size()
		}
		if s.named(in[:h.Size()]) {
			return h.Size(), 0
		}
		return 0, 0
	}
	s.fatal(errProtocol(errors.New("unexpected password message")))
	return 0, 0
}

// pass forwards a message to the active backend, as much of it as has come.
func (s *session) pass(h codec.Header, in []byte) int {
	if h.Size() <= len(in) {
		s.active.conn.Forward(in[:h.Size()])
		return h.Size()
	}
	s.framer.Begin(h)
	s.dropping = false
	return s.stream(in)
}

// drop discards a message, as much of it as has come.
func (s *session) drop(h codec.Header, in []byte) int {
	s.framer.Begin(h)
	s.dropping = true
	return s.stream(in)
}

// stream takes more of the message that pass or drop began.
func (s *session) stream(in []byte) int {
	n := s.framer.Advance(len(in))
	switch {
	case s.dropping:
	case s.large != nil:
		s.streamLarge(in[:n])
	default:
		s.active.conn.Forward(in[:n])
		if s.framer.Remaining() == 0 {
			s.settle() // the server may have answered already
		}
	}
	return n
}

// forwarding reports whether the active backend has been sent part of a message.
func (s *session) forwarding() bool { return s.framer.Remaining() > 0 && !s.dropping }

// copyData handles the messages of a COPY. Outside one a server ignores them.
func (s *session) copyData(h codec.Header, in []byte) (n int) {
	b := s.active
	if b == nil {
		return s.drop(h, in)
	}
	if h.Type != codec.TypeCopyData && b.mode == copyingIn {
		b.mode = serving
		if b.requests.first().kind == codec.TypeQuery {
			s.phase = draining // its next statement may be another COPY
		}
	}
	for h.Type == codec.TypeCopyData && h.Size() <= len(in)-n {
		n += h.Size()
		h, _ = s.framer.Peek(in[n:]) // an error shows when it is peeked again
	}
	if n == 0 {
		return s.pass(h, in)
	}
	b.conn.Forward(in[:n])
	return n
}

// duringCopy handles a message that has no place in a COPY. The server would
// ignore Sync and Flush, and ends the connection for anything else.
func (s *session) duringCopy(h codec.Header, in []byte) int {
	if h.Type == codec.TypeSync || h.Type == codec.TypeFlush {
		return s.drop(h, in)
	}
	s.active.spent = true
	return s.pass(h, in)
}

func (s *session) flush(h codec.Header, in []byte) int {
	switch {
	case h.BodyLen > 0: // the server's error would answer no request
		s.refuse(errProtocol(errors.New("invalid message format")))
		return 0
	case s.active == nil:
		return s.drop(h, in)
	}
	return s.pass(h, in)
}

// sync ends a batch.
func (s *session) sync() {
	s.skipping = false
	b := s.active
	if b == nil {
		s.sendReady()
		return
	}
	unsettled := b.batch.unsettled
	b.sendSync(request{})
	if unsettled {
		s.phase = draining
	}
}

// drained reports whether the server has answered everything, so that a reply
// of the proxy's own would be in order. If not, the session waits for that, and
// may have let the connection go by the time that the message is handled again.
func (s *session) drained() bool {
	b := s.active
	if b == nil || b.requests.empty() {
		return true
	}
	if b.batch.open {
		b.sendFlush()
	}
	s.phase = draining
	return false
}

func (s *session) resume() {
	if s.phase < leaving {
		s.phase = reading
		s.conn.Resume()
	}
}

// refuse makes the message being handled fail, in its turn. It returns false
// for the convenience of handlers that report whether they are done.
func (s *session) refuse(err *pgconn.PgError) bool {
	s.refusal = err
	return false
}

func (s *session) reject(h codec.Header, in []byte) int {
	if !s.drained() {
		return 0
	}
	s.fail(s.refusal)
	s.refusal = nil
	if h.Type == codec.TypeQuery {
		s.dropUnnamed()
	}
	if h.Type == codec.TypeQuery || h.Type == codec.TypeFunctionCall {
		s.sync()
	}
	return s.drop(h, in)
}

// fail reports an error as a server would: the transaction fails, and input is
// skipped until Sync. The session must be drained.
func (s *session) fail(err *pgconn.PgError) {
	s.sendError(err)
	s.skipping = true
	switch b := s.active; {
	case b != nil && b.mode != skipping:
		b.sendAbort()
	case b == nil && s.begin != nil:
		s.status = codec.TxFailed
	}
}

func (s *session) sendError(err *pgconn.PgError) {
	out := s.conn.Out()
	out.B = pgerr.Append(out.B, err)
}

// sendReady answers for the server when no connection is involved.
func (s *session) sendReady() {
	out := s.conn.Out()
	out.B = codec.AppendReadyForQuery(out.B, s.status)
	s.becameReady(s.status, clock.Now())
}

// ready passes on a server's ReadyForQuery.
func (s *session) ready(b *backend, m codec.Message) {
	if s.mirrors(b) {
		s.tell(b.reported)
	}
	s.relay(b, m)
	s.becameReady(b.status, clock.Now())
	if b.status == codec.TxIdle && b.requests.len() == 1 && !b.batch.open {
		s.portals = slices.Delete(s.portals, 0, len(s.portals))
	}
}

func (s *session) becameReady(status codec.TxStatus, now time.Duration) {
	s.status, s.lastReady = status, now
	if s.active == nil && status == codec.TxIdle {
		s.portals = slices.Delete(s.portals, 0, len(s.portals))
	}
}

// mirrors reports whether the client should have all of b's parameters. Those
// of a replica or a second server, such as its version, are not the client's.
func (s *session) mirrors(b *backend) bool {
	return s.profile.pooled && b.pool == s.profile.home.primary
}

// tell sends the client the parameters that have changed.
func (s *session) tell(now *state.Reported) {
	if !now.Equal(s.told) {
		out := s.conn.Out()
		for p := range now.Since(s.told) {
			out.B = codec.AppendParameterStatus(out.B, p.Name, p.Value)
		}
		s.told = now
	}
}

// accepts reports whether b may write to the client now.
func (s *session) accepts(b *backend) bool {
	return !s.conn.Congested() && (s.writer == nil || s.writer == b)
}

// relay sends the client bytes from b, which may end inside a message.
func (s *session) relay(b *backend, bytes []byte) {
	s.conn.Forward(bytes)
	b.pool.counters(s.worker).Add(stats.Sent, len(bytes))
	if b.framer.Remaining() > 0 {
		s.writer = b
	} else if s.writer != nil {
		s.writer = nil
		s.eachBackend(func(other *backend) { other.conn.Resume() })
	}
}

// eachBackend calls f with every connection that may have bytes for the client.
func (s *session) eachBackend(f func(*backend)) {
	if s.active != nil {
		f(s.active)
	}
	if s.read.flight != nil {
		f(s.read.flight.backend)
	}
	if s.claim != nil && s.claim.holder != nil && s.claim.backend != nil {
		f(s.claim.backend)
	}
	if s.job != nil {
		s.job.eachBackend(f)
	}
	for _, b := range s.held {
		f(b)
	}
}

// OnDrain implements loop.Handler.
func (s *session) OnDrain() {
	s.conn.Resume()
	s.eachBackend(func(b *backend) { b.conn.Resume() })
}

// idle reports whether the client has been answered and has sent nothing more.
func (s *session) idle() bool {
	b := s.active
	return s.phase == reading && s.framer.Remaining() == 0 && len(s.conn.Unread()) == 0 &&
		(b == nil || (b.requests.empty() && !b.batch.open))
}

func (s *session) inTransaction() bool { return s.status != codec.TxIdle }
