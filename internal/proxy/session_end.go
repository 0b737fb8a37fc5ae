package proxy

import (
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgerr"
)

// OnEOF implements loop.Handler.
func (s *session) OnEOF(error) { s.leave() }

// OnError implements loop.Handler.
func (s *session) OnError(error) { s.close() }

// leave handles the end of the client's input. What it has already sent still
// runs, as on a direct connection: the server is shown the same end, and its
// place in the pool is free at once.
func (s *session) leave() {
	b := s.active
	if s.phase >= leaving {
		return
	}
	if b == nil || b.requests.empty() || s.phase == settling || s.forwarding() {
		s.close()
		return
	}
	s.phase, b.spent = leaving, true
	b.conn.CloseWrite()
	b.leavePool()
}

// fatal ends the session with an error.
func (s *session) fatal(err *pgconn.PgError) {
	if s.phase != ended && s.writer == nil {
		if !isFatal(err) {
			err = pgerr.WithSeverity(err, "FATAL")
		}
		s.sendError(err)
	}
	s.close()
}

// backendLost handles the failure of a connection that the session had. Only
// one that held nothing of the client's can go unnoticed.
func (s *session) backendLost(b *backend, cause *pgconn.PgError) {
	s.held = without(s.held, b)
	switch {
	case s.phase == leaving && cause.Code == pgerr.ConnectionFailure:
		s.close()
	case b == s.active || b.pins != 0 || (b.private && b.pool == s.profile.home.primary):
		s.fatal(cause)
	}
}

// close ends the session, and the server connections that have its state.
func (s *session) close() {
	if s.phase == ended {
		return
	}
	s.phase = ended
	s.conn.Close()
	s.worker.remove(s)
	s.worker.proxy.forget(s)
	s.stopWaiting()
	if s.job != nil {
		s.job.cancel() // it needs the connections to undo its work, and then closes them
		return
	}
	s.closeBackends()
}

func (s *session) closeBackends() {
	if b := s.active; b != nil {
		b.spent = b.spent || s.forwarding()
		b.pool.node.addLoad(-1)
		b.close()
	}
	for _, b := range s.held {
		b.close()
	}
	s.active, s.held = nil, nil
}

// stopWaiting takes the session out of whatever queue it is in.
func (s *session) stopWaiting() {
	if s.claim != nil {
		s.claim.abandon()
		s.claim = nil
	}
	s.abandonRead()
}
