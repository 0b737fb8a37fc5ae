package proxy

import (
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

// typedBody is the body of a Parse that keeps the parameter types that were
// first inferred, as a server does whatever becomes of the schema.
func (h *handle) typedBody() []byte {
	if h.signature == 0 {
		return h.body
	}
	return slices.Concat(h.body[:len(h.sql())+1], h.parameterTypes)
}

// accept reports whether the client may use p, which has been parsed from the
// handle's text. If not, it has refused the message.
func (s *session) accept(h *handle, p *prepared) bool {
	if c := h.shape.command; !p.serves(h) && (c == router.Fetch || c == router.Execute) { // these promise no result type
		h.signature = p.signature
	}
	return p.serves(h) || s.refuse(errResultChanged)
}
