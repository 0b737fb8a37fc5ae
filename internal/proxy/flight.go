package proxy

import (
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/pgerr"
)

// maxHeldReply is how much of a reply is held back in case it ends in an error
// that calls for another attempt.
const maxHeldReply = 64 << 10

// flight is a server connection carrying reads: one client's, or a share's
// written back to back. Replies come in the order sent, each ending in ready.
type flight struct {
	backend *backend
	// share is nil for a read that has the connection to itself.
	share *share
	// holder is the owner of a private connection.
	holder   *session
	launched time.Duration

	slots fifo[slot]
	// prepared is the clients whose statements are now ready to be bound.
	prepared []*session

	head head
	// stalled says that the flight has held up its reads, and takes no more.
	// culprit is the shape that it is waiting for, if that is known.
	stalled bool
	culprit *shape
}

// slot is one request on the wire.
type slot struct {
	// client is nil once the reply is no longer wanted.
	client *session
	shape  *shape
	// preparing is set if the request only prepares the client's statement.
	preparing *prepared
	// group is the number of reads merged with this one, itself included, or 0.
	// A group ends in a slot with no shape, for its ready.
	group int
}

// head is the progress of the first slot's reply.
type head struct {
	since time.Duration
	// first says that the server had nothing before it, so its time includes a round trip.
	first bool
	// held is how many bytes have been looked at and left unread.
	held int
	// sent is how many have gone to the client, after which there is no retry.
	sent   int
	parsed bool
	// failed says that the reply is no good, and the request must be sent again.
	failed bool
	// checks counts the times that the stall watch has found it unfinished.
	checks int
	// groupCost is the mean cost of its group's reads, once one has been answered.
	groupCost time.Duration
}

func (w *worker) newFlight(b *backend, sh *share) *flight {
	f := w.flights.get()
	*f = flight{backend: b, share: sh, slots: f.slots, prepared: f.prepared[:0], launched: clock.Now()}
	f.head = head{since: f.launched, first: true}
	b.flight = f
	return f
}

// statement returns the named statement of a client's read, if the connection
// has it. It is bound only once its signature is known to be the client's.
func (f *flight) statement(s *session) *prepared {
	p := f.backend.statements.findOrMove(s.read.handle, s.parseSettings())
	if p == nil || !p.serves(s.read.handle) {
		return nil
	}
	return p
}

// write sends a client's request, under p's name if that is not nil.
func (f *flight) write(s *session, request []byte, p *prepared) {
	b := f.backend
	if p == nil {
		b.unnamed = 0
	} else {
		h, _ := s.framer.Peek(request)
		portal, name, rest, _ := codec.DecodeBindPrefix(request[codec.HeaderSize:])
		out := b.conn.Out()
		out.B, request = appendBindNames(out.B, h, portal, name, p.name), rest
	}
	b.conn.Forward(request)
}

// send writes a client's read as it is, or else what prepares its statement.
func (f *flight) send(s *session) {
	b, r := f.backend, &s.read
	var p *prepared
	if r.handle != nil {
		p = f.statement(s)
	}
	if r.handle == nil || p != nil {
		f.write(s, s.conn.Unread()[:r.size], p)
		f.board(s, nil)
		return
	}
	p = s.file(b, r.handle)
	out, body := b.conn.Out(), r.handle.typedBody()
	for _, stale := range b.statements.stale {
		out.B = codec.AppendClose(out.B, codec.KindStatement, stale.name)
	}
	b.statements.stale = nil
	out.B = append(appendParseName(out.B, p.name, body), body...)
	out.B = codec.AppendSync(codec.AppendDescribe(out.B, codec.KindStatement, p.name))
	f.board(s, p)
}

func (f *flight) board(s *session, preparing *prepared) {
	s.read.flight = f
	f.slots.push(slot{client: s, shape: s.read.shape, preparing: preparing})
}

// cost is the server's time for a reply that has just ended.
func (f *flight) cost(progress head, now time.Duration) time.Duration {
	if progress.first {
		return now - progress.since - f.backend.pool.node.roundTrip()
	}
	return now - progress.since
}

// reader returns the client that the head's reply is for, or nil.
func (f *flight) reader() *session {
	if first := f.slots.first(); first.preparing == nil && !f.head.failed {
		return first.client
	}
	return nil
}

// reply handles the next bytes from the server, with the results of OnData.
func (f *flight) reply(in []byte) (used, want int) {
	b := f.backend
	if f.slots.empty() || !b.requests.empty() { // waiting for a cancel, or for a statement ahead of the reads
		return b.reply(in)
	}
	if f.slots.first().group > 0 {
		return f.mergedReply(in)
	}
	if s := f.reader(); s != nil && f.head.sent > 0 && !s.accepts(b) {
		return 0, 0
	}
	if b.framer.Remaining() > 0 {
		return f.pass(in[:b.framer.Advance(len(in))]), 0
	}
	for {
		rest := in[f.head.held:]
		h, ok := b.peek(rest)
		if !ok {
			return 0, 0
		}
		if h.Size() > len(rest) {
			return f.pause(in, h)
		}
		switch m := codec.Message(rest[:h.Size()]); h.Type {
		case codec.TypeDataRow:
		case codec.TypeReadyForQuery:
			return f.finish(in[:f.head.held+len(m)]), 0
		case codec.TypeParameterStatus:
			// A function has changed a setting, or the server has reloaded. Only
			// the ordinary path can follow that.
			b.spent = true
			f.head.failed = f.head.failed || f.head.sent == 0
			return f.pass(in[:f.head.held]) + len(m), 0
		default:
			if f.note(m); b.closed {
				return 0, 0
			}
		}
		f.head.held += h.Size()
	}
}

// pause deals with a reply that has not all come: it is held back while it may
// yet be replaced, and otherwise starts to flow. next is the message that has begun.
func (f *flight) pause(in []byte, next codec.Header) (used, want int) {
	b, need := f.backend, f.head.held+next.Size()
	retryable := b.guarded || b.pool.node.isReplica()
	if f.head.sent == 0 && f.reader() != nil {
		if need <= maxHeldReply && (retryable || f.head.held == 0) {
			return 0, need
		}
		f.stall()
	}
	used = f.head.held
	if isBulk(next.Type) {
		b.framer.Begin(next)
		used += b.framer.Advance(len(in) - used)
	}
	if used == 0 {
		return 0, need
	}
	return f.pass(in[:used]), 0
}

// pass sends on, or discards, the next part of the head's reply.
func (f *flight) pass(part []byte) int {
	if s := f.reader(); s != nil {
		s.relay(f.backend, part)
		f.head.sent += len(part)
	}
	f.head.held = 0
	return len(part)
}

// note looks at a message of the head's reply other than a row or its end.
func (f *flight) note(m codec.Message) {
	first := f.slots.first()
	if first.shape != nil && (m.Type() == codec.TypeErrorResponse || m.Type() == codec.TypeNoticeResponse) {
		first.shape.unmergedUntil = clock.Now() + unmergedTime
	}
	switch m.Type() {
	case codec.TypeParseComplete:
		f.head.parsed = true
	case codec.TypeParameterDescription, codec.TypeRowDescription, codec.TypeNoData:
		if first.preparing != nil {
			f.backend.describe(m, first.preparing, nil)
		}
	case codec.TypeErrorResponse:
		if err := pgerr.Parse(m.Body()); isFatal(err) {
			f.backend.lost(err)
		} else if f.worthRetrying(first, err.Code) {
			f.head.failed = true
		}
	}
}

// worthRetrying reports whether an error may come from how the read was sent.
func (f *flight) worthRetrying(first *slot, sqlstate string) bool {
	b, s := f.backend, first.client
	if first.preparing != nil {
		b.statements.retire(first.preparing)
		return true
	}
	if first.shape == nil {
		return false
	}
	if sqlstate == readOnlyTransaction {
		first.shape.safe = false // it is a write from now on, until the catalog changes
	}
	if s == nil || f.head.sent > 0 || sqlstate == pgerr.QueryCanceled {
		return false
	}
	if h := s.read.handle; h != nil && (isStale(sqlstate) || sqlstate == pgerr.ProtocolViolation) {
		// The ordinary path prepares again, and knows the statement's own name.
		if p := b.statements.find(h); p != nil && isStale(sqlstate) {
			b.statements.retire(p)
		}
		return true
	}
	return b.pool.node.isReplica() || (b.guarded && sqlstate == readOnlyTransaction)
}

// finish ends the head's reply, whose last part is given.
func (f *flight) finish(last []byte) int {
	b, now := f.backend, clock.Now()
	f.pass(last)
	done, progress := f.slots.pop(), f.head
	f.head = head{since: now}
	b.spent = b.spent || codec.TxStatus(last[len(last)-1]) != codec.TxIdle
	f.acquit(now, now-progress.since)

	switch s := done.client; {
	case s == nil:
	case progress.failed || (done.preparing != nil && (s.read.canceled || !done.preparing.serves(s.read.handle))):
		s.retryRead(ordinary)
	case done.preparing != nil && f.stalled && f.share != nil:
		f.share.requeue(s) // the replies still to come are unwanted, and may be cut off
	case done.preparing != nil:
		f.prepared = append(f.prepared, s)
	default:
		if cost := f.cost(progress, now); f.share == nil {
			done.shape.recordAlone(now, cost, progress.sent)
		} else {
			done.shape.record(now, cost, progress.sent)
		}
		s.finishRead(progress.parsed, now)
	}
	f.advance()
	return len(last)
}

// advance sends the next batch once the last has been answered, or lands.
func (f *flight) advance() {
	b := f.backend
	if !f.slots.empty() || b.cancels > 0 {
		return
	}
	now := clock.Now()
	f.head = head{since: now, first: true}
	if f.share != nil && b.spent {
		f.share.requeue(f.takePrepared()...)
	}
	// Newest first: in a small table, each would otherwise evict the next for ever.
	for _, s := range slices.Backward(f.takePrepared()) {
		f.send(s)
	}
	if f.share != nil {
		f.share.load(f, now)
	}
	if f.slots.empty() {
		f.land()
	} else {
		b.conn.Flush() // ahead of the clients' replies, so that the server is not left idle
	}
}

func (f *flight) takePrepared() []*session {
	taken := f.prepared
	f.prepared = f.prepared[:0]
	return taken
}

// land ends the flight.
func (f *flight) land() {
	b, sh := f.backend, f.share
	b.flight = nil
	if f.holder != nil {
		f.holder.putAway(b)
		f.holder.regain()
	} else if !b.closed {
		b.release()
	}
	switch {
	case f.stalled:
		f.endStall()
	case sh != nil:
		sh.retire(f)
	}
	b.worker.flights.put(f)
}

// cancel stops a client's read. The server cancels whatever it is running, so
// it is only asked to when nobody else's reply is wanted from it.
func (f *flight) cancel(s *session, done func()) {
	if !f.slots.empty() && f.slots.first().client == s && f.slots.first().group == 0 {
		f.stall()
		s.read.canceled = true
		f.backend.spent = f.backend.spent || f.slots.len() > 1
		f.backend.cancel(done)
		return
	}
	s.interrupt()
	done()
}

// abandon says that a client no longer wants its reply.
func (f *flight) abandon(s *session) {
	f.prepared = without(f.prepared, s)
	slots := f.slots.all()
	i := slices.IndexFunc(slots, func(sl slot) bool { return sl.client == s })
	if i >= 0 {
		slots[i].client = nil
	}
	if i == 0 && (f.share == nil || f.stalled) {
		f.abort()
	}
}

// abort closes a connection whose replies nobody wants.
func (f *flight) abort() {
	f.backend.spent = true
	f.backend.close()
	f.slots.truncate(0)
	f.land()
}

// crash handles the loss of the connection. Reads are safe to send again,
// unless the client has had part of its reply, or the connection was its own:
// then someone may have ended it on purpose, or a function may have written.
func (f *flight) crash(cause *pgconn.PgError) {
	waiting, b := slices.Clone(f.takePrepared()), f.backend
	if b.pool.node.isReplica() {
		b.pool.node.shun(clock.Now())
	}
	for first := true; !f.slots.empty(); first = false {
		s := f.slots.pop().client
		harmless := s != nil && cause.Code == pgerr.ConnectionFailure && (b.guarded || s.read.shape.inert)
		own := (f.stalled || f.share == nil) && !b.pool.node.isReplica() && !harmless
		switch {
		case s == nil:
		case first && (f.head.sent > 0 || own):
			s.endRead()
			s.fatal(cause)
		default:
			waiting = append(waiting, s)
		}
	}
	for _, s := range waiting {
		s.retryRead(ordinary)
	}
	f.land()
}
