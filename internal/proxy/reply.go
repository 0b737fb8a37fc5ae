package proxy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/stats"
)

// unasked stands in for the first request when there is none.
var unasked = request{}

func isBulk(t codec.Type) bool {
	return t == codec.TypeDataRow || t == codec.TypeCopyData || t == codec.TypeFunctionCallResponse
}

// reply handles the next bytes from the server, with the results of OnData.
func (b *backend) reply(in []byte) (used, want int) {
	s := b.client
	if s != nil && !s.accepts(b) {
		return 0, 0
	}
	if b.framer.Remaining() > 0 {
		return b.stream(in), 0
	}
	h, ok := b.peek(in)
	if !ok {
		return 0, 0
	}

	r := &unasked
	if !b.requests.empty() {
		r = b.requests.first()
	}
	visible := s != nil && r.visible()
	if isBulk(h.Type) && (visible || r.capture == nil) {
		return b.bulk(in, visible), 0
	}
	if h.Size() > len(in) {
		return 0, h.Size()
	}
	b.message(r, in[:h.Size()], visible)
	return h.Size(), 0
}

// peek returns the header at the front of in. Until that has all come it is the
// zero Header, whose Size is what to wait for. It reports false, and has closed
// the connection, if the header is malformed.
func (b *backend) peek(in []byte) (h codec.Header, ok bool) {
	h, err := b.framer.Peek(in)
	if err != nil && !errors.Is(err, codec.ErrIncomplete) {
		b.OnError(err)
		return h, false
	}
	return h, true
}

// visible reports whether the request's rows and notices are for the client.
func (r *request) visible() bool {
	if r.audience == captured {
		return r.capture.relay
	}
	return r.audience == shown && (r.script == nil || !r.script.injected())
}

// bulk passes on a run of rows as one write. The last may be only begun.
func (b *backend) bulk(in []byte, visible bool) (n int) {
	for {
		h, err := b.framer.Peek(in[n:])
		if err != nil || !isBulk(h.Type) {
			break
		}
		if h.Size() > len(in)-n {
			b.framer.Begin(h)
			n += b.framer.Advance(len(in) - n)
			break
		}
		n += h.Size()
	}
	if b.dropping = !visible; visible {
		b.client.relay(b, in[:n])
	}
	return n
}

// stream passes on more of a message that was too large to wait for.
func (b *backend) stream(in []byte) int {
	n := b.framer.Advance(len(in))
	if !b.dropping {
		b.client.relay(b, in[:n])
	}
	return n
}

// message handles one whole message that answers r.
func (b *backend) message(r *request, m codec.Message, visible bool) {
	s := b.client
	// An acknowledgement answers a message that a relayed capture's client never sent.
	acknowledge := visible && r.audience == shown && !r.joined

	switch m.Type() {
	case codec.TypeReadyForQuery:
		b.ready(r, m)
		return
	case codec.TypeErrorResponse:
		b.failure(r, m)
		return
	case codec.TypeParameterStatus:
		b.parameter(m, visible)
		return
	case codec.TypeNotificationResponse:
		visible = s != nil
	case codec.TypeParseComplete, codec.TypeBindComplete, codec.TypeCloseComplete, codec.TypeNoData,
		codec.TypeParameterDescription:
		visible = acknowledge
	}
	if visible {
		s.relay(b, m)
	} else if r.capture != nil {
		r.capture.collect(m)
	}

	switch m.Type() {
	case codec.TypeParameterDescription, codec.TypeRowDescription, codec.TypeNoData:
		if r.kind == codec.TypeDescribe && (r.prepared != nil || r.handle != nil) {
			b.describe(m, r.prepared, r.handle)
		}
		if r.kind != codec.TypeDescribe || m.Type() == codec.TypeParameterDescription {
			return
		}
		if r.joined {
			out := s.conn.Out()
			out.B = codec.AppendParseComplete(out.B)
		}
	case codec.TypeCommandComplete, codec.TypeEmptyQueryResponse, codec.TypePortalSuspended:
		if visible && m.Type() == codec.TypeCommandComplete {
			b.lease.noteCompletion(m)
		}
		if r.script != nil && m.Type() == codec.TypeCommandComplete {
			tag, _ := codec.DecodeCommandComplete(m.Body())
			s.completed(b, r.script.advance(), tag)
		}
		if r.kind != codec.TypeExecute {
			return
		}
	case codec.TypeCopyInResponse, codec.TypeCopyBothResponse:
		b.beginCopy()
		return
	case codec.TypeParseComplete, codec.TypeBindComplete, codec.TypeCloseComplete:
		if r == &unasked {
			b.OnError(fmt.Errorf("unexpected message %q", m.Type()))
			return
		}
	default:
		return
	}
	b.observe(b.answered())
	if s != nil && b.requests.empty() {
		s.settle()
	}
}

func (c *capture) collect(m codec.Message) {
	switch m.Type() {
	case codec.TypeDataRow:
		values, _ := codec.DecodeDataRow(bytes.Clone(m.Body()))
		c.Rows = append(c.Rows, values.AppendTo(nil))
	case codec.TypeRowDescription:
		description, _ := codec.DecodeRowDescription(m.Body())
		for _, column := range description.All() {
			c.Columns = append(c.Columns, string(column.Name))
		}
	case codec.TypeCommandComplete:
		tag, _ := codec.DecodeCommandComplete(m.Body())
		c.Tag = string(tag)
	case codec.TypeNoticeResponse:
		c.notices = append(c.notices, pgerr.ParseNotice(m.Body()))
	}
}

func (b *backend) observe(r request) {
	if r.sent == 0 {
		return
	}
	now := clock.Now()
	b.pool.observe(b.worker, r.command, now-r.sent)
	b.pool.counters(b.worker).Add(stats.TransactionTime, int(now-cmp.Or(b.timedUntil, r.sent)))
	b.timedUntil = now
}

func (b *backend) beginCopy() {
	if b.requests.empty() {
		b.OnError(errors.New("unexpected COPY"))
		return
	}
	b.mode = copyingIn
	// The server ignores a Sync that it reads while copying, so with requests
	// sent ahead there is no telling which will be answered.
	b.spent = b.spent || b.requests.len() > 1
	switch s := b.client; {
	case s == nil || b.requests.first().audience != shown:
		out := b.conn.Out()
		out.B = codec.AppendCopyFail(out.B, "a statement run by the proxy cannot copy from the client")
	case s.phase == draining:
		s.resume()
	}
}

func (b *backend) ready(r *request, m codec.Message) {
	status, err := codec.DecodeReadyForQuery(m.Body())
	if err != nil {
		b.OnError(err)
		return
	}
	s := b.client
	if b.status = status; b.mode == copyingIn {
		b.mode = serving // the client had ended the COPY before it was asked for data
	}
	if r.script != nil && r.script.followUp != "" {
		followUp := r.script.followUp
		b.observe(b.answered())
		b.sendQuery(followUp, request{audience: hidden})
		b.sendSync(request{})
		return
	}
	if r.audience == shown && s != nil {
		s.ready(b, m)
	}
	if s != nil && status == codec.TxIdle {
		s.committed(b)
	}
	if !r.endsWithReady() {
		b.spent = true
		return
	}
	if r.audience == shown && status == codec.TxIdle {
		b.pool.counters(b.worker).Add(stats.Transactions, 1)
	}
	if b.observe(b.answered()); status == codec.TxIdle {
		b.timedUntil = 0
	}
	if s != nil && b.requests.empty() {
		s.settle()
	}
}

func (b *backend) parameter(m codec.Message, visible bool) {
	p, err := codec.DecodeParameterStatus(m.Body())
	if err != nil {
		b.OnError(err)
		return
	}
	name, value := string(p.Name), string(p.Value)
	b.reported = b.reported.With(name, value)
	if s := b.client; visible && !s.mirrors(b) {
		s.tell(s.told.With(name, value))
	}
}

// failure handles an ErrorResponse.
func (b *backend) failure(r *request, m codec.Message) {
	s, err := b.client, pgerr.Parse(m.Body())
	if isFatal(err) || r.audience == vital {
		b.lost(err)
		return
	}
	if b.lease.doubtful = true; b.mode == copyingIn {
		b.mode = serving
	}
	switch {
	case r.audience == captured:
		r.capture.err = err
	case s == nil || r.audience == muted:
	case b.translate(r, err):
		s.sendError(err)
	default:
		s.relay(b, m)
	}
	if r != &unasked && !r.endsWithReady() {
		failed := *r
		b.observe(failed)
		if b.failBatch(); failed.audience == prelude {
			s.dropUnnamed()
			b.sendSync(request{})
		}
		if s != nil {
			s.settle()
		}
	}
}

// translate rewrites what an error says about things that the client never
// sent, and reports whether there were any.
func (b *backend) translate(r *request, err *pgconn.PgError) bool {
	if r.script != nil {
		return r.script.fail(err)
	}
	if r.prepared == nil || r.handle == nil || r.kind == codec.TypeParse {
		return false
	}
	if isStale(err.Code) {
		b.statements.retire(r.prepared)
	}
	renamed := strings.ReplaceAll(err.Message, r.prepared.name, r.handle.name)
	changed := renamed != err.Message
	err.Message = renamed
	return changed
}

// isStale reports whether an error may mean that a statement must be prepared again.
func isStale(sqlstate string) bool {
	return sqlstate == pgerr.FeatureNotSupported || sqlstate == invalidStatementName
}
