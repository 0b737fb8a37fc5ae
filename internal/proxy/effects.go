package proxy

import (
	"slices"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/router"
)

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
