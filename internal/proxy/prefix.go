package proxy

import (
	"github.com/cespare/xxhash/v2"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/state"
)

// A prefix is a statement of the proxy's that goes ahead of a client's with no
// Sync between. So it costs no reply of its own, and nothing after it can run
// if it fails. Connections keep it prepared, as they do a client's.
type prefix struct{ handle }

var (
	// The session's default might make the next statement wait for a safe snapshot.
	beginPrefix   = newPrefix("BEGIN ISOLATION LEVEL READ COMMITTED")
	commitPrefix  = newPrefix("COMMIT")
	discardPrefix = newPrefix("DISCARD SEQUENCES")
)

// newPrefix returns one that never changes, and that any loop may send.
func newPrefix(sql string) *prefix {
	body := append([]byte(sql), emptyBody...)
	return &prefix{handle{body: body, statement: &statement{body, xxhash.Sum64(body)}, settings: state.NoSettings}}
}

func (b *backend) sendPrefix(pre *prefix) {
	p := b.statements.find(&pre.handle)
	if p == nil {
		p = b.addStatement(&pre.handle)
		b.closeStale()
		b.sendParse(p.name, pre.body, request{audience: vital})
	}
	out := b.conn.Out()
	out.B = codec.AppendExecute(codec.AppendBind(out.B, "", p.name, nil, nil, nil), "", 0)
	b.expect(request{kind: codec.TypeBind, audience: vital})
	b.expect(request{kind: codec.TypeExecute, audience: vital})
}
