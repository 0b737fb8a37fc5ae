package proxy

import (
	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/router"
)

// lease is what a client has done to a connection since it became active.
type lease struct {
	probe state.Probe
	// reported is the connection's parameters when the lease began.
	reported *state.Reported
	// exposed is the client's statements that exist under their own names.
	exposed []*handle
	// fresh is the statement that the next message has waited for.
	fresh *prepared
	// bound is the command of the latest Bind, to time its Execute by.
	bound router.Command

	// statements counts those that have been noted. set says that a SET, RESET or
	// DISCARD ALL has completed, and doubtful that something may have undone it.
	statements    int
	set, doubtful bool

	// strayed says that the settings may differ from the client's tracked ones.
	strayed bool
	// created says that an object may have been made.
	wrote, created bool
	// changedCatalog and changedDefaults last until the change is committed.
	changedCatalog, changedDefaults bool
}

// beginLease gives the client a connection, and opens its deferred transaction
// there if begin is not nil. If sequences must be discarded, inline allows that
// in the transaction of the client's statement.
func (s *session) beginLease(b *backend, begin *shape, inline bool) {
	b.client, b.lease = s, lease{reported: b.reported}
	discard := s.disownsSequences(b)
	if discard && !inline {
		b.sendPrefix(beginPrefix)
		b.sendPrefix(discardPrefix)
		b.sendPrefix(commitPrefix)
		b.batch.executed = false // the client's statement begins a transaction
	}
	if begin != nil {
		b.sendPrefix(begin.begin)
	}
	if discard && inline {
		b.sendPrefix(discardPrefix)
	}
	if begin == nil {
		return
	}
	if !s.beginPortal {
		b.sendClose(codec.KindPortal, "", request{audience: vital})
	}
	if s.status == codec.TxFailed {
		b.sendAbort()
		b.sendSync(request{audience: hidden})
	}
}

// disownsSequences reports whether the caller must now discard what currval would return.
func (s *session) disownsSequences(b *backend) bool {
	// The client's own values are out of date too, if it has written elsewhere since.
	stale := b.sequenceOwner != 0 && b.pins == 0 && (b.sequenceOwner != s.id || s.lastWriter != b)
	if stale {
		b.sequenceOwner = 0
	}
	return stale
}

// settle moves the session on when the server has nothing left to answer. It
// is the only place where a lease ends, which takes a connection at rest.
func (s *session) settle() {
	b := s.active
	if b == nil || !b.requests.empty() || s.phase == intercepting || s.phase >= leaving {
		return
	}
	if !s.profile.tracked || !b.atRest() || s.forwarding() {
		if s.phase == draining {
			s.resume()
		}
		return
	}
	s.phase = settling
	if b.cancels > 0 || b.conceal(s) || s.probe(b) {
		return
	}
	s.active = nil
	s.forgetLargeUnnamed()
	b.pool.node.addLoad(-1)
	s.putAway(b)
	s.resume()
}

// probe asks b what the lease has left behind, if it may have left anything.
// It reports whether an answer is now awaited.
func (s *session) probe(b *backend) bool {
	if b.reported != b.lease.reported {
		// A function may have changed a setting that the server reports.
		for p := range b.reported.Since(b.lease.reported) {
			b.lease.probe.Touch(p.Name)
		}
		b.lease.reported = b.reported
	}
	if b.lease.created && b.pool.node.server.isPostgres() {
		// The search path may have put it in the temporary schema.
		b.lease.probe.Suspect(state.TempObjects &^ b.pins)
		b.lease.created = false
	}
	if !b.lease.probe.Due() {
		return false
	}
	probe := b.lease.probe
	b.lease.probe = state.Probe{}
	if b.lease.statements == 1 && b.lease.set && !b.lease.doubtful {
		probe.Confirm()
	}
	inquiry := probe.Inquire(state.Session{User: s.profile.user, Startup: s.startup, Current: s.settings, Pins: b.pins})
	sql := inquiry.SQL()
	if sql == "" {
		s.learn(b, inquiry, &capture{})
		return false
	}
	b.query(sql, func(result *capture) { s.learn(b, inquiry, result) })
	return true
}

// learn takes in the answer to a probe.
func (s *session) learn(b *backend, inquiry *state.Inquiry, result *capture) {
	if found, err := inquiry.Read(result.Rows); err == nil && result.err == nil {
		b.settings, s.settings, b.pins = s.worker.intern(found.Actual), s.worker.intern(found.Wanted), found.Pins
	} else {
		b.pins |= state.Untracked
	}
	if b.pins != 0 && !b.closed {
		b.countPin() // past the limit too it must be kept
	}
}
