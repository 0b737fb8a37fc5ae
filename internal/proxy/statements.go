package proxy

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/state"
)

// statement is the content of a Parse, which clients share. It never changes.
type statement struct {
	// body is the text and the parameter types, as they are on the wire.
	body []byte
	hash uint64
}

func (w *worker) statementFor(body []byte) *statement {
	hash := xxhash.Sum64(body)
	st := w.statements.get(hash)
	if st == nil || !bytes.Equal(st.body, body) {
		st = &statement{bytes.Clone(body), hash}
		w.statements.put(hash, st, len(body))
	}
	return st
}

// handle is a prepared statement as one client knows it.
type handle struct {
	id    uint64
	name  string
	shape *shape
	// body is that of the statement, or for the unnamed one a buffer of its own.
	body      []byte
	statement *statement
	// settings is what the text was parsed under, which fixes the meaning of
	// its literals. It is nil if they were not known at the time.
	settings *state.Settings
	// signature is what the client has been led to expect, and parameterTypes
	// that part of it as a ParameterDescription has it, and so the end of a Parse.
	signature      signature
	parameterTypes []byte
	// claimed is set for a statement that the proxy runs itself.
	claimed intercept.Statement
	// bound and closed say what the client has done with it.
	bound, closed bool
}

func (h *handle) sql() []byte { return h.body[:bytes.IndexByte(h.body, 0)] }

func (h *handle) exposedBody() []byte {
	if h.claimed != nil {
		return emptyBody
	}
	return h.body
}

func (h *handle) key() preparedKey {
	if h.settings == nil {
		return preparedKey{h.statement.hash, h.id}
	}
	return preparedKey{h.statement.hash, h.settings.Hash()}
}

// significant returns as much of a statement's name as a server goes by.
func significant(name []byte) []byte {
	const maxName = 63
	return name[:min(len(name), maxName)]
}

// handle returns the client's statement of this name, or nil.
func (s *session) handle(name []byte) *handle { return s.handles[string(significant(name))] }

func (s *session) name(h *handle) {
	if s.handles == nil {
		s.handles = make(map[string]*handle)
	}
	s.handles[h.name], h.closed = h, false
}

func (s *session) handlesInOrder() []*handle {
	return slices.SortedFunc(maps.Values(s.handles), func(a, b *handle) int { return cmp.Compare(a.id, b.id) })
}

// parseSettings returns what a Parse on the active connection would run under.
func (s *session) parseSettings() *state.Settings {
	if s.active != nil && s.active.lease.strayed {
		return nil
	}
	return s.settings.Planning()
}

// prepared is a statement as one server connection has it, under a name of the
// proxy's that is never used again.
type prepared struct {
	name      string
	key       preparedKey
	statement *statement
	settings  *state.Settings
	// madeFor is the handle that it was parsed for.
	madeFor   uint64
	signature signature
	lastUsed  uint64
}

type preparedKey struct{ statement, settings uint64 }

// statementTable is the prepared statements of one server connection.
type statementTable struct {
	byKey map[preparedKey]*prepared
	// stale is those to close when the next is prepared.
	stale  []*prepared
	serial uint64
}

// find returns the statement with the handle's content and settings, or nil.
func (t *statementTable) find(h *handle) *prepared {
	p := t.byKey[h.key()]
	if p == nil || (p.statement != h.statement && !bytes.Equal(p.statement.body, h.body)) {
		return nil
	}
	if p.settings != h.settings && (p.settings == nil || h.settings == nil || !p.settings.Equal(h.settings)) {
		return nil
	}
	t.serial++
	p.lastUsed = t.serial
	return p
}

// findOrMove is find, but failing that moves the handle to the client's current
// settings, under which it would be parsed again, and looks there.
func (t *statementTable) findOrMove(h *handle, current *state.Settings) *prepared {
	p := t.find(h)
	if p == nil && h.settings != current {
		h.settings = current
		p = t.find(h)
	}
	return p
}

// add makes room for the handle's statement, and returns it for the caller to send.
func (t *statementTable) add(h *handle, namePrefix string, limit int) *prepared {
	if t.byKey == nil {
		t.byKey = make(map[preparedKey]*prepared)
	}
	if old := t.byKey[h.key()]; old != nil {
		t.retire(old)
	}
	for len(t.byKey) >= max(limit, 1) {
		t.retire(t.victim())
	}
	t.serial++
	p := &prepared{
		name: namePrefix + "_" + strconv.FormatUint(t.serial, 36), key: h.key(),
		statement: h.statement, settings: h.settings, madeFor: h.id, lastUsed: t.serial,
	}
	t.byKey[p.key] = p
	return p
}

// victim picks the least recently used of a random few, which is nearly as
// good as a list in order of use and costs nothing on a hit.
func (t *statementTable) victim() (victim *prepared) {
	sample := 8
	for _, p := range t.byKey {
		if victim == nil || p.lastUsed < victim.lastUsed {
			victim = p
		}
		if sample--; sample == 0 {
			break
		}
	}
	return victim
}

// remove forgets a statement, and reports whether it was there.
func (t *statementTable) remove(p *prepared) bool {
	found := t.byKey[p.key] == p
	if found {
		delete(t.byKey, p.key)
	}
	return found
}

// retire forgets a statement that the server still has.
func (t *statementTable) retire(p *prepared) {
	if t.remove(p) {
		t.stale = append(t.stale, p)
	}
}

func (t *statementTable) retireAll() {
	t.stale = slices.AppendSeq(t.stale, maps.Values(t.byKey))
	clear(t.byKey)
}

// closeStale sends its Closes in the order of the stream, so they cannot
// overtake a Bind.
func (b *backend) closeStale() {
	for _, p := range b.statements.stale {
		b.sendClose(codec.KindStatement, p.name, request{audience: hidden, prepared: p})
	}
	b.statements.stale = nil
}

// addStatement notes that the handle's statement is about to be parsed.
func (b *backend) addStatement(h *handle) *prepared {
	proxy := b.pool.proxy
	return b.statements.add(h, proxy.namePrefix, proxy.config().Pool.Prepared)
}

// file is addStatement for one of the client's, under the settings that it has now.
func (s *session) file(b *backend, h *handle) *prepared {
	h.settings = s.parseSettings()
	return b.addStatement(h)
}

// prepare parses the handle's statement on b, and learns its signature. If the
// Parse is shown, it succeeds or fails with the Describe that is sent for that.
func (b *backend) prepare(h *handle, to audience) {
	p := b.client.file(b, h)
	parse := request{audience: to, prepared: p, joined: to == shown}
	if parse.joined {
		parse.handle = h
	}
	b.closeStale()
	b.sendParse(p.name, h.typedBody(), parse)
	b.sendDescribe(codec.KindStatement, p.name, request{audience: hidden, prepared: p, handle: h, joined: parse.joined})
}

// resolve returns the handle's statement on the active connection. If it is
// not there the session waits for it to be prepared: the schema may have
// changed, and then the client must get an error and not rows of another type.
func (s *session) resolve(h *handle) *prepared {
	b := s.active
	switch p := b.statements.findOrMove(h, s.parseSettings()); {
	case p != nil && (p.serves(h) || p == b.lease.fresh):
		if b.lease.fresh = nil; s.accept(h, p) {
			return p
		}
	default:
		b.prepare(h, hidden)
		b.lease.fresh = b.requests.last().prepared
		s.drained()
	}
	return nil
}
