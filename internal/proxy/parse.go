package proxy

import (
	"bytes"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/router"
)

// parse handles a Parse, with the results of OnData.
func (s *session) parse(h codec.Header, in []byte) (used, want int) {
	if h.BodyLen > maxWholeQuery && !s.profile.tracked {
		// There is no other connection to prepare it on, so it need not be kept.
		if len(in) < commandPrefix {
			return 0, commandPrefix
		}
		name, sql, err := codec.DecodeParsePrefix(in[codec.HeaderSize:commandPrefix])
		if command := router.Scan(sql); err == nil && s.streamable(command) {
			if !s.enter(&bareShapes[command]) || !s.parseAsIs(name, nil, &bareShapes[command]) {
				return 0, 0
			}
			return s.pass(h, in), 0
		}
	}
	if h.Size() > len(in) {
		return 0, h.Size()
	}
	if s.wholeParse(in, h.Size()) {
		return h.Size(), 0
	}
	return 0, 0
}

// wholeParse handles the Parse in in[:size], and reports whether it is done with it.
func (s *session) wholeParse(in []byte, size int) bool {
	m, err := codec.DecodeParse(in[codec.HeaderSize:size])
	if err != nil {
		return s.refuse(errProtocol(err))
	}
	sh, body := s.inspectOnce(m.Query), in[codec.HeaderSize+len(m.Name)+1:size]
	var claimed intercept.Statement
	if len(sh.Statements) <= 1 { // of several the server says that they cannot be prepared
		var ok bool
		if claimed, ok = s.match(sh, m.Query); !ok {
			return false
		}
	}
	if claimed != nil || (s.canDefer(sh) && m.ParamOIDs.Len() == 0 && s.holder(state.SQLPrepared) == nil) {
		return s.parseLocally(m.Name, body, sh, claimed)
	}
	if len(m.Name) == 0 && s.active == nil &&
		!s.startBatch(read{shape: sh, size: int32(len(in)), parseSize: int32(size), form: formOf(&s.framer, in[size:], true)}) {
		return false
	}
	if !s.enter(sh) {
		return false
	}

	b := s.active
	if sh.command != router.Deallocate && sh.Effects&router.ListsPrepared == 0 && s.needsScript(sh) {
		s.expose(b, sh, hidden) // what EXECUTE returns depends on what it names
	}
	if len(m.Name) == 0 || !s.profile.tracked {
		if !s.profile.tracked {
			body = nil
		}
		if !s.parseAsIs(m.Name, body, sh) {
			return false
		}
		b.conn.Forward(in[:size])
		return true
	}
	if old := s.handle(m.Name); old != nil {
		// It is sure to fail, but the server may find another fault first.
		b.show(old, emptyBody, hidden)
		b.conn.Forward(in[:size])
		b.expect(request{kind: codec.TypeParse})
		return true
	}
	if (b.pins|b.lease.probe.Pins())&state.SQLPrepared != 0 { // PREPARE may have taken the name
		b.sendParse(string(m.Name), body, request{audience: hidden})
		b.sendClose(codec.KindStatement, string(m.Name), request{audience: hidden})
	}
	// Even if the connection has the statement, a Parse must see today's schema.
	h := s.newNamed(m.Name, body, sh)
	if h != nil {
		b.prepare(h, shown)
		b.batch.unsettled = true
	}
	return h != nil
}

// parseAsIs expects the answer to a Parse that goes to the server unchanged.
func (s *session) parseAsIs(name, body []byte, sh *shape) bool {
	b, r := s.active, request{kind: codec.TypeParse}
	switch old := s.handle(name); {
	case len(name) == 0:
		r.handle, r.unnamed = s.newUnnamed(sh, body), true
		s.replaceUnnamed(r.handle)
		b.unnamed, b.batch.parsedUnnamed = r.handle.id, true
	case old == nil:
		r.handle = &handle{name: string(significant(name)), shape: sh}
		s.name(r.handle)
		b.batch.unsettled = true
	case old.claimed != nil:
		return s.refuse(errDuplicateStatement(name))
	}
	b.expect(r)
	return true
}

// parseLocally prepares a statement that no server needs to see yet.
func (s *session) parseLocally(name, body []byte, sh *shape, claimed intercept.Statement) bool {
	if !s.drained() {
		return false
	}
	var h *handle
	if len(name) == 0 {
		h = s.newUnnamed(sh, body)
		s.setUnnamed(h)
	} else if h = s.newNamed(name, body, sh); h == nil {
		return false
	}
	h.claimed = claimed
	out := s.conn.Out()
	out.B = codec.AppendParseComplete(out.B)
	return true
}

// newNamed gives the client a statement, or refuses the message and returns nil.
func (s *session) newNamed(name, body []byte, sh *shape) *handle {
	if s.handle(name) != nil {
		s.refuse(errDuplicateStatement(name))
		return nil
	}
	if limit := s.worker.proxy.config().Limits.PreparedPerClient; len(s.handles) >= limit {
		s.refuse(errLimit("prepared statements for one client", limit, "limits.prepared_per_client"))
		return nil
	}
	st := s.worker.statementFor(body)
	h := &handle{
		id: s.worker.newID(), name: string(significant(name)), shape: sh,
		body: st.body, statement: st, settings: s.parseSettings(),
	}
	s.name(h)
	return h
}

// lookUp returns the statement that a message names, which is nil if the proxy
// knows of none. It reports false if the session must first wait for an earlier
// batch, whose outcome decides which the unnamed statement is.
func (s *session) lookUp(name []byte) (h *handle, ok bool) {
	if len(name) > 0 {
		return s.handle(name), true
	}
	if s.unnamed.pending > 0 && !s.active.batch.parsedUnnamed && !s.drained() {
		return nil, false
	}
	return s.unnamed.current(), true
}

// isLocal reports whether the proxy answers for a statement itself.
func (s *session) isLocal(h *handle) bool {
	return h != nil && (h.claimed != nil || (s.canDefer(h.shape) && bytes.HasSuffix(h.body, emptyBody)))
}

// place makes sure that the active connection can use a statement. It returns
// the statement's other name there, if it has one, and reports false if the
// session must wait or has refused the message.
func (s *session) place(h *handle, name []byte) (p *prepared, ok bool) {
	sh := &bareShapes[router.Empty]
	if h != nil {
		sh = h.shape
	}
	switch {
	case !s.enter(sh):
		return nil, false
	case len(name) == 0:
		return nil, s.ensureUnnamed(h)
	case h != nil && s.profile.tracked:
		p = s.resolve(h)
		return p, p != nil
	}
	return nil, true
}
