package proxy

import (
	"errors"
	"fmt"
	"slices"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/router"
)

// maxBindNames bounds the two names that begin a Bind.
const maxBindNames = 16 << 10

// portal is one that needs more than forwarding when it is executed. The
// server alone knows of the others.
type portal struct {
	name  string
	shape *shape
	// local says that the server has not been sent its Bind.
	local bool

	// These are for a statement that the proxy runs itself.
	claimed intercept.Statement
	formats []codec.Format
	// result is what is left to send, once it has run.
	result *intercept.Result
}

func (s *session) findPortal(name []byte) *portal {
	for i := range s.portals {
		if s.portals[i].name == string(name) {
			return &s.portals[i]
		}
	}
	return nil
}

func (s *session) dropPortal(name []byte) {
	s.portals = slices.DeleteFunc(s.portals, func(p portal) bool { return p.name == string(name) })
}

// bind handles a Bind, with the results of OnData. Only its names are read:
// the parameters stream through.
func (s *session) bind(h codec.Header, in []byte) (used, want int) {
	prefix := in[codec.HeaderSize:min(len(in), h.Size())]
	portalName, name, rest, err := codec.DecodeBindPrefix(prefix)
	if err != nil {
		if len(prefix) < min(h.BodyLen, maxBindNames) {
			return 0, len(in) + 1
		}
		s.refuse(errProtocol(errors.New("invalid names in Bind message")))
		return 0, 0
	}
	statement, ok := s.lookUp(name)
	switch {
	case !ok:
		return 0, 0
	case s.isLocal(statement) && (statement.claimed != nil || len(portalName) == 0):
		if h.Size() > len(in) {
			return 0, h.Size()
		}
		if s.bindLocally(statement, prefix) {
			return h.Size(), 0
		}
		return 0, 0
	case statement != nil && len(name) > 0 && s.active == nil && statement.signature != 0 &&
		!s.startBatch(read{shape: statement.shape, handle: statement, size: int32(len(in)), form: formOf(&s.framer, in, false)}):
		return 0, 0
	}
	p, ok := s.place(statement, name)
	if !ok || (statement != nil && !s.noteBind(statement, portalName)) {
		return 0, 0
	}

	b := s.active
	if statement == nil { // it may come from PREPARE
		s.note(b, unseenWrite)
	}
	b.expect(request{kind: codec.TypeBind, handle: statement, prepared: p})
	if p == nil {
		return s.pass(h, in), 0
	}
	out := b.conn.Out()
	out.B = appendBindNames(out.B, h, portalName, name, p.name)
	names := codec.HeaderSize + len(prefix) - len(rest)
	s.framer.Begin(h)
	s.framer.Advance(names)
	s.dropping = false
	return names + s.stream(in[names:]), 0
}

// appendBindNames appends the start of a Bind, with another statement name.
func appendBindNames(dst []byte, h codec.Header, portal, oldName []byte, name string) []byte {
	dst = codec.AppendHeader(dst, codec.TypeBind, h.BodyLen-len(oldName)+len(name))
	return append(append(append(append(dst, portal...), 0), name...), 0)
}

// noteBind records what a statement that is being bound may do when it runs.
func (s *session) noteBind(h *handle, portalName []byte) bool {
	b, sh := s.active, h.shape
	if !s.note(b, sh) {
		return false
	}
	h.bound, b.lease.bound = true, sh.command
	b.batch.began = b.batch.began || sh.command == router.Begin
	b.batch.unsettled = b.batch.unsettled || sh.Effects&router.ChangesSettings != 0
	s.dropPortal(portalName)
	scripted := s.needsScript(sh)
	if scripted || sh.Effects&router.CopiesIn != 0 {
		s.portals = append(s.portals, portal{name: string(portalName), shape: sh})
	}
	if scripted && sh.Effects&router.ListsPrepared == 0 {
		s.expose(b, sh, hidden)
	}
	return true
}

func (s *session) bindLocally(h *handle, body []byte) bool {
	m, err := codec.DecodeBind(body)
	switch {
	case !s.drained():
		return false
	case err != nil:
		return s.refuse(errProtocol(err))
	case m.Params.Len() > 0:
		return s.refuse(errProtocol(fmt.Errorf(
			`bind message supplies %d parameters, but prepared statement "%s" requires 0`, m.Params.Len(), h.name)))
	}
	p := portal{name: string(m.Portal), shape: h.shape, local: true}
	if h.claimed != nil {
		// The rules may have been reloaded since the Parse.
		var ok bool
		if p.claimed, ok = s.match(h.shape, h.sql()); !ok {
			return false
		} else if p.claimed == nil {
			return s.refuse(errRulesChanged)
		}
		for i := range m.ResultFormats.Len() {
			p.formats = append(p.formats, m.ResultFormats.At(i))
		}
	}
	s.dropPortal(m.Portal)
	s.portals = append(s.portals, p)
	out := s.conn.Out()
	out.B = codec.AppendBindComplete(out.B)
	return true
}

// named handles a Describe, Execute or Close, and reports whether it is done with it.
func (s *session) named(m codec.Message) bool {
	if m.Type() == codec.TypeExecute {
		execute, err := codec.DecodeExecute(m.Body())
		if err != nil {
			return s.refuse(errProtocol(err))
		}
		return s.execute(m, execute)
	}
	object, err := codec.DecodeDescribe(m.Body()) // a Close has the same body
	switch {
	case err != nil:
		return s.refuse(errProtocol(err))
	case m.Type() == codec.TypeClose && object.Kind == codec.KindStatement:
		return s.closeStatement(m, object.Name)
	case m.Type() == codec.TypeClose:
		s.dropPortal(object.Name)
		s.beginPortal = s.beginPortal && len(object.Name) > 0
		if s.active == nil && s.holder(state.HeldCursors) == nil {
			out := s.conn.Out()
			out.B = codec.AppendCloseComplete(out.B)
			return true
		}
	case object.Kind == codec.KindStatement:
		return s.describeStatement(m, object.Name)
	default:
		if p := s.findPortal(object.Name); p != nil && p.local {
			return s.describeLocally(p.claimed, p.formats, codec.KindPortal)
		}
	}
	return s.toPortal(m, request{})
}

// toPortal forwards a message to the connection that has the client's portals.
func (s *session) toPortal(m codec.Message, r request) bool {
	if !s.enter(&bareShapes[router.Fetch]) {
		return false
	}
	if r.kind = m.Type(); r.kind == codec.TypeClose {
		s.active.lease.probe.Suspect(s.active.pins & (state.HeldCursors | state.SQLPrepared))
	}
	s.active.conn.Forward(m)
	s.active.expect(r)
	return true
}

func (s *session) describeStatement(m codec.Message, name []byte) bool {
	h, ok := s.lookUp(name)
	if !ok {
		return false
	}
	if s.isLocal(h) {
		return s.describeLocally(h.claimed, nil, codec.KindStatement)
	}
	p, ok := s.place(h, name)
	if p != nil {
		s.active.sendDescribe(codec.KindStatement, p.name, request{prepared: p, handle: h})
		return true
	}
	return ok && s.toPortal(m, request{handle: h})
}

// closeStatement leaves a shared statement on the server, for other clients.
func (s *session) closeStatement(m codec.Message, name []byte) bool {
	b, h := s.active, s.handle(name)
	if b == nil && h == nil && len(name) > 0 && s.holder(state.SQLPrepared) != nil {
		return s.enter(&bareShapes[router.Deallocate]) && s.toPortal(m, request{})
	}
	if h != nil {
		delete(s.handles, h.name)
		h.closed = true
	}
	if b == nil {
		if len(name) == 0 {
			s.dropUnnamed()
		}
		out := s.conn.Out()
		out.B = codec.AppendCloseComplete(out.B)
		return true
	}
	if len(name) == 0 {
		s.replaceUnnamed(nil)
		b.unnamed, b.batch.parsedUnnamed = 0, true
	}
	b.batch.unsettled = b.batch.unsettled || h != nil
	return s.toPortal(m, request{handle: h, unnamed: len(name) == 0})
}

func (s *session) execute(m codec.Message, execute codec.Execute) bool {
	p := s.findPortal(execute.Portal)
	switch {
	case p == nil:
		if !s.enter(&bareShapes[router.Fetch]) {
			return false
		}
		return s.toPortal(m, request{command: s.active.lease.bound, sent: clock.Now()})
	case p.claimed != nil:
		return s.executeClaimed(p, execute.MaxRows, len(m))
	case p.local && s.canDefer(p.shape):
		s.deferBegin(p.shape, true)
		s.dropPortal(execute.Portal)
		return true
	case !s.enter(p.shape):
		return false
	}

	b, sh := s.active, p.shape
	r := request{command: sh.command, sent: clock.Now()}
	if p.local { // a BEGIN, whose chance to be deferred has passed
		b.sendUnsynced("", string(sh.begin.sql()), request{audience: hidden})
		b.requests.last().audience, b.unnamed = shown, 0
		s.dropPortal(execute.Portal)
		return true
	}
	s.expose(b, sh, hidden)
	s.toPortal(m, r)
	s.followExecute(b, &sh.Statements[0], hidden)
	s.drained()
	return true
}
