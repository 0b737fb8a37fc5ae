package proxy

import (
	"slices"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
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

// tracked is the effects that outlast a statement.
const tracked = router.ChangesSettings | router.Listens | router.CreatesTemp | router.TakesAdvisoryLock |
	router.HoldsCursor | router.Prepares | router.Releases | router.Taints | router.ReadsSequence

// note records what a text that is about to run on b may do to the session.
// It reports false, and has refused the message, if that would pass a limit.
func (s *session) note(b *backend, sh *shape) bool {
	if !s.profile.tracked {
		return true
	}
	b.lease.statements += len(sh.Statements)
	if sh.Effects&tracked != 0 && !s.noteState(b, sh) {
		return false
	}
	if sh.mayWrite(s.targetOf(b)) {
		s.noteWrite(b)
	}
	for i := range sh.Statements {
		st := &sh.Statements[i]
		b.lease.created = b.lease.created || st.Command.IsDDL() || st.Effects&router.MakesTable != 0
		if st.Command.IsDDL() {
			s.noteDDL(b, st)
		}
		if executes(st) && s.handles[st.Prepared] != nil && !s.noteState(b, s.handles[st.Prepared].shape) {
			return false
		}
	}
	return true
}

func (s *session) noteWrite(b *backend) {
	b.lease.wrote = true
	if !b.private && b.pool.node.server.isPostgres() {
		b.sequenceOwner, s.lastWriter = s.id, b
	}
}

func (s *session) noteDDL(b *backend, st *router.Statement) {
	if st.Effects&router.CreatesTemp == 0 {
		b.lease.changedCatalog = true
	}
	switch st.Command {
	case router.CreateDatabase, router.DropDatabase:
		// Idle pooled connections would make either fail, and clients cannot see them.
		s.worker.proxy.eachPool(b.pool.node.server, func(p *connPool) { p.reap(forever) })
	case router.AlterDatabase, router.AlterRole, router.DropRole:
		if st.Effects&router.SetsPassword != 0 {
			return // the connections are as good as before, and no others can be opened yet
		}
		s.worker.proxy.eachPool(b.pool.node.server, func(p *connPool) { p.reap(forever) })
		b.lease.changedDefaults = true
	}
}

func (s *session) noteState(b *backend, sh *shape) bool {
	cfg := s.worker.proxy.config()
	pins := state.PinsOf(sh.Effects)
	if pins != 0 && !b.countPin() {
		return s.refuse(errPinLimit(pins, cfg.Pool.Pinned))
	}
	changes := sh.Effects&router.ChangesSettings != 0
	if limit := cfg.Limits.SettingsPerClient; changes && s.settings.Len()+b.lease.probe.Settings() >= limit && s.addsSetting(sh) {
		return s.refuse(errLimit("settings for one client", limit, "limits.settings_per_client"))
	}
	// The value was drawn in an earlier transaction, so the next may be too.
	if sh.Effects&router.ReadsSequence != 0 && !b.lease.wrote && !b.private && b.countPin() {
		b.pins |= state.Sequences
	}
	b.pins |= pins & state.Untracked
	b.lease.strayed = b.lease.strayed || changes || pins&state.Untracked != 0
	for i := range sh.Statements {
		b.lease.probe.Note(&sh.Statements[i], s.settings, b.pins)
	}
	return true
}

func (s *session) addsSetting(sh *shape) bool {
	return slices.ContainsFunc(sh.Statements, func(st router.Statement) bool {
		return slices.ContainsFunc(st.Settings, func(c router.SettingChange) bool {
			return !c.Reset && !c.Local && !s.settings.Has(c.Name)
		})
	})
}

// countPin reports whether the connection may become pinned.
func (b *backend) countPin() bool {
	if !b.private && !b.pinCounted {
		b.pinCounted = b.pool.Pin()
	}
	return b.private || b.pinCounted
}

// committed publishes what a transaction that has just ended may have done.
func (s *session) committed(b *backend) {
	if b.lease.wrote {
		s.lastWrite = clock.Now()
	}
	if t := s.targetOf(b); b.lease.changedCatalog && t.catalog != nil {
		t.catalog.Invalidate()
	}
	if b.lease.changedDefaults {
		s.worker.proxy.eachPool(b.pool.node.server, (*connPool).recycle)
	}
	if b.requests.len() <= 1 && !b.batch.open {
		b.lease.changedCatalog, b.lease.changedDefaults = false, false
	}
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

// noteCompletion is for a CommandComplete that the client is shown.
func (l *lease) noteCompletion(m codec.Message) {
	if l.statements == 1 && l.probe.Due() {
		tag, _ := codec.DecodeCommandComplete(m.Body())
		l.set = string(tag) == "SET" || string(tag) == "RESET" || string(tag) == "DISCARD ALL"
	}
}

// completed follows a statement's completion with the same change to the
// proxy's own picture. st is nil for a statement that the proxy injected.
func (s *session) completed(b *backend, st *router.Statement, tag []byte) {
	switch {
	case st == nil:
	case string(tag) == "DEALLOCATE":
		delete(s.handles, st.Prepared)
	case string(tag) == "DISCARD SEQUENCES":
		b.pins &^= state.Sequences
	case string(tag) == "DISCARD ALL":
		b.pins &^= state.Sequences
		for _, other := range s.held {
			other.close()
		}
		s.held = nil
		fallthrough
	case string(tag) == "DEALLOCATE ALL":
		s.handles, b.statements = nil, statementTable{serial: b.statements.serial}
	}
}
