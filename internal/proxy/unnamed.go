package proxy

import "github.com/pgshunt/pgshunt/codec"

// maxKeptUnnamed is the largest unnamed statement that is kept after it has
// run. Keeping every size would let each idle client hold its largest INSERT.
const maxKeptUnnamed = 64 << 10

// unnamedStatement follows the client's unnamed statement through a pipeline,
// where the Parse or Query that replaces it may yet be skipped.
type unnamedStatement struct {
	// confirmed is what the answers so far have left, and latest what the
	// messages so far will leave if none fails. Either may be nil.
	confirmed, latest *handle
	pending           int32
}

// current returns the statement that a Bind sent now would mean.
func (u *unnamedStatement) current() *handle {
	if u.pending > 0 {
		return u.latest
	}
	return u.confirmed
}

// newUnnamed returns a recycled handle, so that the extended protocol does not allocate.
func (s *session) newUnnamed(sh *shape, body []byte) *handle {
	h := s.worker.handles.get()
	*h = handle{id: s.worker.newID(), shape: sh, body: append(h.body[:0], body...), parameterTypes: h.parameterTypes[:0]}
	return h
}

func (s *session) freeUnnamed(h *handle) {
	if h != nil && cap(h.body) <= maxKeptUnnamed {
		s.worker.handles.put(h)
	}
}

// replaceUnnamed notes a message on its way that makes h, or nothing, the unnamed statement.
func (s *session) replaceUnnamed(h *handle) {
	s.unnamed.latest = h
	s.unnamed.pending++
}

// confirmUnnamed notes that such a message has been answered.
func (s *session) confirmUnnamed(h *handle) {
	s.unnamed.pending--
	s.setUnnamed(h)
}

// abandonUnnamed notes that such a message has failed, which still destroys
// the old statement, or has been skipped.
func (s *session) abandonUnnamed(h *handle, attempted bool) {
	s.unnamed.pending--
	s.freeUnnamed(h)
	if attempted {
		s.dropUnnamed()
	}
}

func (s *session) setUnnamed(h *handle) {
	s.freeUnnamed(s.unnamed.confirmed)
	s.unnamed.confirmed = h
}

func (s *session) dropUnnamed() { s.setUnnamed(nil) }

// forgetLargeUnnamed is for the end of a transaction.
func (s *session) forgetLargeUnnamed() {
	if h := s.unnamed.confirmed; h != nil && h.bound && len(h.body) > maxKeptUnnamed {
		s.unnamed = unnamedStatement{}
	}
}

// ensureUnnamed makes the active connection's unnamed statement the client's.
// If the client has none, that means removing another client's. It reports
// false if the session must wait, or has refused the message.
func (s *session) ensureUnnamed(h *handle) bool {
	switch b := s.active; {
	case !s.profile.tracked:
	case h == nil:
		b.sendClose(codec.KindStatement, "", request{audience: hidden})
		b.unnamed = 0
	case b.unnamed != h.id:
		b.sendParse("", h.typedBody(), request{audience: hidden})
		b.unnamed, b.batch.unsettled = h.id, true
		if h.signature != 0 {
			b.reparsed = prepared{madeFor: h.id}
			b.sendDescribe(codec.KindStatement, "", request{audience: hidden, prepared: &b.reparsed})
			return s.drained()
		}
	case b.reparsed.madeFor == h.id && !s.accept(h, &b.reparsed):
		b.unnamed = 0 // the schema may change back
		return false
	}
	return true
}
