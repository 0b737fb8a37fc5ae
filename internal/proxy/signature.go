package proxy

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/router"
)

// signature is a hash of a statement's parameter and result types, or 0 if they
// are not known. A server refuses to run a statement whose result type has
// changed, but one that the proxy parses again would just take the new type, and
// the client would misread its rows.
type signature uint64

// describe takes in the answer to a Describe of a statement. It is p's signature,
// and the one that h's client expects if it expects none yet. Either may be nil.
func (b *backend) describe(m codec.Message, p *prepared, h *handle) {
	if m.Type() == codec.TypeParameterDescription {
		if b.parameterTypes = xxhash.Sum64(m); h != nil && h.signature == 0 {
			h.parameterTypes = append(h.parameterTypes[:0], m.Body()...)
		}
		return
	}
	var digest xxhash.Digest
	digest.ResetWithSeed(b.parameterTypes)
	if description, err := codec.DecodeRowDescription(m.Body()); err == nil {
		for _, column := range description.All() {
			var rest [1 + 4 + 4]byte // the name's NUL, the type and its modifier
			binary.BigEndian.PutUint32(rest[1:], column.TypeOID)
			binary.BigEndian.PutUint32(rest[5:], uint32(column.TypeModifier))
			_, _ = digest.Write(column.Name)
			_, _ = digest.Write(rest[:])
		}
	}
	found := signature(digest.Sum64() | 1)
	if p != nil {
		p.signature = found
	}
	if h != nil && h.signature == 0 {
		h.signature = found
	}
}

// serves reports whether p gives what the handle's client expects.
func (p *prepared) serves(h *handle) bool {
	if h.signature == 0 {
		return p.madeFor == h.id // its Parse is on its way
	}
	return p.signature == h.signature
}

// verdict is what becomes of a statement that has just been parsed again.
type verdict uint8

const (
	usable verdict = iota
	// retyped must be parsed once more.
	retyped
	refused
)

// judge decides whether the client may use p, which has been parsed from the
// handle's text. If not, it has either mended the handle or refused the message.
func (s *session) judge(h *handle, p *prepared) verdict {
	if c := h.shape.command; c == router.Fetch || c == router.Execute { // these promise no result type
		h.signature = p.signature
	}
	text := h.body[:len(h.sql())+1]
	switch {
	case p.serves(h):
		return usable
	case bytes.Equal(h.body[len(text):], h.parameterTypes):
		s.refuse(errResultChanged)
		return refused
	}
	// A server keeps the parameter types that it first inferred.
	if h.body = slices.Concat(text, h.parameterTypes); h.statement != nil {
		h.statement = s.worker.statementFor(h.body)
	}
	return retyped
}
