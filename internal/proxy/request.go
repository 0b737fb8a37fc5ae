package proxy

import (
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/router"
)

// audience says who gets the replies to a request.
type audience uint8

const (
	// shown is the client's own request.
	shown audience = iota
	// hidden is the proxy's, on the client's behalf: only its error is shown.
	hidden
	// prelude is hidden, ahead of a Query: if it fails, so has that Query.
	prelude
	// muted is the proxy's, and may fail.
	muted
	// vital is the proxy's, and the session cannot go on without it.
	vital
	// captured replies go to the request's capture.
	captured
)

// request is a message that the server has yet to answer.
type request struct {
	kind     codec.Type
	audience audience
	// command and sent time a statement that is shown.
	command router.Command
	sent    time.Duration

	// unnamed marks a message that replaces the client's unnamed statement.
	unnamed bool
	// joined marks a client's Parse, and the Describe whose answer it waits for.
	joined bool
	// handle and prepared are what a Parse makes, a Describe describes, a Bind
	// uses or a Close ends.
	handle   *handle
	prepared *prepared
	script   *script
	capture  *capture
}

// endsWithReady reports whether the answer ends in ReadyForQuery, error or not.
func (r *request) endsWithReady() bool {
	return r.kind == codec.TypeSync || r.kind == codec.TypeQuery || r.kind == codec.TypeFunctionCall
}

// capture collects the replies to the proxy's own requests.
type capture struct {
	intercept.Result
	notices []*pgconn.Notice
	err     *pgconn.PgError
	// relay sends rows, notices and completion to the client instead.
	relay bool
	// last is the kind of request whose answer ends the capture.
	last codec.Type
	done func(*capture)
}

// finish calls done, once.
func (c *capture) finish(err *pgconn.PgError) {
	if c.err == nil {
		c.err = err
	}
	if done := c.done; done != nil {
		c.done = nil
		done(c)
	}
}

// expect notes a message that is being sent.
func (b *backend) expect(r request) {
	b.requests.push(r)
	if r.kind == codec.TypeExecute && r.audience == shown {
		b.batch.pipelined = true
	} else if b.batch.pipelined && r.endsWithReady() && r.kind != codec.TypeSync {
		// PostgreSQL 18 can come out of this saying that it is idle, and then
		// fail the next statement with an internal error.
		b.spent = true
	}
	switch r.kind {
	case codec.TypeSync:
		b.batch, b.mode = batch{}, serving
	case codec.TypeQuery:
		b.batch, b.unnamed = batch{}, 0
	case codec.TypeFunctionCall:
		b.batch = batch{}
	default:
		b.batch.open = true
		b.batch.executed = b.batch.executed || r.kind == codec.TypeExecute
	}
}

// atRest reports whether the server is waiting for a new transaction.
func (b *backend) atRest() bool {
	return b.requests.empty() && !b.batch.open && b.mode == serving && b.status == codec.TxIdle
}

// owesClient reports whether any request of the client's own is unanswered.
func (b *backend) owesClient() bool {
	return slices.ContainsFunc(b.requests.all(), func(r request) bool { return r.audience == shown })
}

func (b *backend) sendQuery(sql string, r request) {
	out := b.conn.Out()
	out.B = codec.AppendQuery(out.B, sql)
	r.kind = codec.TypeQuery
	b.expect(r)
}

func (b *backend) sendSync(r request) {
	out := b.conn.Out()
	out.B = codec.AppendSync(out.B)
	r.kind = codec.TypeSync
	b.expect(r)
}

func (b *backend) sendFlush() {
	out := b.conn.Out()
	out.B = codec.AppendFlush(out.B)
}

// sendParse takes a body as a statement keeps it: the text and the parameter types.
func (b *backend) sendParse(name string, body []byte, r request) {
	out := b.conn.Out()
	out.B = appendParseName(out.B, name, body)
	b.conn.Forward(body)
	r.kind = codec.TypeParse
	b.expect(r)
}

// appendParseName appends what comes before the body in a Parse.
func appendParseName(dst []byte, name string, body []byte) []byte {
	return append(append(codec.AppendHeader(dst, codec.TypeParse, len(name)+1+len(body)), name...), 0)
}

func (b *backend) sendDescribe(kind codec.ObjectKind, name string, r request) {
	out := b.conn.Out()
	out.B = codec.AppendDescribe(out.B, kind, name)
	r.kind = codec.TypeDescribe
	b.expect(r)
}

func (b *backend) sendClose(kind codec.ObjectKind, name string, r request) {
	out := b.conn.Out()
	out.B = codec.AppendClose(out.B, kind, name)
	r.kind = codec.TypeClose
	b.expect(r)
}

// sendStatement runs sql with no Sync, under a name that leaves the client's
// unnamed statement and portal alone. A failed run leaves that name in use, so
// each run begins by closing it.
func (b *backend) sendStatement(sql string, r request) {
	name := b.pool.proxy.namePrefix
	b.sendClose(codec.KindPortal, name, r)
	b.sendClose(codec.KindStatement, name, r)
	b.sendUnsynced(name, sql, r)
	b.sendClose(codec.KindStatement, name, r)
	b.sendClose(codec.KindPortal, name, r)
}

func (b *backend) sendUnsynced(name, sql string, r request) {
	out := b.conn.Out()
	out.B = codec.AppendParse(out.B, name, sql, nil)
	out.B = codec.AppendBind(out.B, name, name, nil, nil, nil)
	r.kind = codec.TypeParse
	b.expect(r)
	r.kind = codec.TypeBind
	b.expect(r)
	if r.capture != nil {
		b.sendDescribe(codec.KindPortal, name, r)
	}
	out.B = codec.AppendExecute(out.B, name, 0)
	r.kind = codec.TypeExecute
	b.expect(r)
}

// sendAbort fails the server's transaction, as an error of its own would.
func (b *backend) sendAbort() {
	const invalidSQL = "/* pgshunt refused a statement, and so fails its transaction */ fail\x00\x00\x00"
	b.sendParse(b.pool.proxy.namePrefix, []byte(invalidSQL), request{audience: muted})
}

// query runs one of the proxy's own, and calls done with the outcome.
func (b *backend) query(sql string, done func(*capture)) {
	b.sendQuery(sql, request{audience: captured, capture: &capture{last: codec.TypeQuery, done: done}})
}

// sync sends a Sync of the proxy's own, and calls done with the outcome.
func (b *backend) sync(done func(*capture)) {
	b.sendSync(request{audience: captured, capture: &capture{last: codec.TypeSync, done: done}})
}

// answered ends the first request, which has succeeded or ends with ready.
func (b *backend) answered() request {
	r := b.requests.pop()
	if r.unnamed {
		b.client.confirmUnnamed(r.handle)
	}
	if r.capture != nil && r.capture.last == r.kind {
		r.capture.finish(nil)
	}
	return r
}

// failBatch ends the first request, which has failed, and those that the
// server will now skip. It takes back what they were counted on to do.
func (b *backend) failBatch() {
	pending := b.requests.all()
	count := slices.IndexFunc(pending, func(r request) bool { return r.kind == codec.TypeSync })
	if count < 0 {
		count, b.mode = len(pending), skipping
	}
	for i := count - 1; i >= 0; i-- {
		b.undo(&pending[i], i == 0)
	}
	for range count {
		if r := b.requests.pop(); r.capture != nil {
			r.capture.finish(errAborted)
		}
	}
}

// undo takes back one request, which the server has attempted or has skipped.
func (b *backend) undo(r *request, attempted bool) {
	if r.kind == codec.TypeParse || r.kind == codec.TypeQuery || r.prepared == &b.reparsed {
		b.unnamed = 0
	}
	if r.unnamed {
		b.client.abandonUnnamed(r.handle, attempted)
		return
	}
	switch r.kind {
	case codec.TypeParse:
		if r.prepared != nil {
			b.statements.remove(r.prepared)
		}
		if r.handle != nil {
			delete(b.client.handles, r.handle.name)
		}
	case codec.TypeDescribe:
		if r.joined {
			delete(b.client.handles, r.handle.name)
		}
	case codec.TypeClose:
		if r.prepared != nil {
			b.statements.stale = append(b.statements.stale, r.prepared)
		}
		if r.handle != nil {
			b.client.name(r.handle)
		}
	}
}
