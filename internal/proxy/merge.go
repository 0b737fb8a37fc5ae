package proxy

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/stats"
)

// A server spends as much on beginning and ending a transaction, and on sending
// its reply, as on a short read itself. So reads that can leave nothing behind
// are merged into groups: Queries as one Query of several statements, and the
// others as one batch with one Sync.
//
// Each keeps its own snapshot and timeout, and the transaction begins after all
// were received, so no client can tell. Whatever is out of the ordinary, be it
// an error, a notice or a large reply, is not interpreted: the group's reads
// are sent again, each by itself.

// unmergedTime is how long a shape or share that would upset a group stays out of them.
const unmergedTime = time.Second

// separator ends a statement, even one that ends in a line comment.
const separator = "\n;"

func (r *read) canMerge(now time.Duration) bool {
	return r.form == mergeable && r.shape.inert && now >= r.shape.unmergedUntil
}

// mergeQueries writes the Queries that can be merged as one, and returns the other reads.
func (f *flight) mergeQueries(batch []*session, now time.Duration) (others []*session) {
	b, first := f.backend, f.slots.len()
	out := b.conn.Out()
	start := len(out.B)
	out.B = codec.AppendHeader(out.B, codec.TypeQuery, 0)
	others = batch[:0]
	for _, s := range batch {
		// The lexer has found one whole statement, which holds only in its dialect.
		if r := &s.read; r.isQuery() && r.canMerge(now) && s.told.Dialect() == b.reported.Dialect() {
			out.B = append(append(out.B, s.conn.Unread()[codec.HeaderSize:r.size-1]...), separator...)
			f.board(s, nil)
		} else {
			others = append(others, s)
		}
	}
	if !f.closeGroup(first) {
		out.B = out.B[:start]
		return others
	}
	out.B = append(bytes.TrimSuffix(out.B, []byte(separator)), 0)
	binary.BigEndian.PutUint32(out.B[start+1:], uint32(len(out.B)-start-1))
	b.unnamed = 0
	return others
}

// mergeBatches is mergeQueries for the extended protocol.
func (f *flight) mergeBatches(batch []*session, now time.Duration) (others []*session) {
	first := f.slots.len()
	others = batch[:0]
	for _, s := range batch {
		r := &s.read
		var p *prepared
		ok := !r.isQuery() && r.canMerge(now)
		if ok && r.handle != nil {
			p = f.statement(s)
			ok = p != nil
		}
		if ok {
			f.write(s, throughExecute(&s.framer, s.conn.Unread()[:r.size]), p)
			f.board(s, nil)
		} else {
			others = append(others, s)
		}
	}
	if f.closeGroup(first) {
		out := f.backend.conn.Out()
		out.B = codec.AppendSync(out.B)
	}
	return others
}

// closeGroup makes a group of the slots from first on, if there are any.
func (f *flight) closeGroup(first int) bool {
	group := f.slots.all()[first:]
	if len(group) == 0 {
		return false
	}
	for i := range group {
		group[i].group = len(group)
	}
	f.backend.pool.counters(f.backend.worker).Add(stats.MergedReads, len(group))
	f.slots.push(slot{})
	return true
}

// throughExecute returns a read's messages without the Flush and Sync that end it.
func throughExecute(framer *codec.Framer, request []byte) []byte {
	for n := 0; ; {
		h, _ := framer.Peek(request[n:])
		if n += h.Size(); h.Type == codec.TypeExecute {
			return request[:n]
		}
	}
}

// mergedReply is reply for a head that is in a group. Its reply is always held
// until it is whole.
func (f *flight) mergedReply(in []byte) (used, want int) {
	for {
		h, ok := f.backend.peek(in[f.head.held:])
		if !ok {
			return 0, 0
		}
		end := f.head.held + h.Size()
		if end > maxHeldReply {
			f.slots.first().shape.record(0, 0, end)
			f.dissolveGroup()
			f.stall()
			return f.reply(in)
		}
		if end > len(in) {
			return 0, end
		}
		switch h.Type {
		case codec.TypeDataRow, codec.TypeParseComplete, codec.TypeBindComplete, codec.TypeRowDescription,
			codec.TypeParameterDescription:
			f.head.held = end
		case codec.TypeCommandComplete, codec.TypePortalSuspended:
			f.finishMerged(in[:end])
			return end, 0
		default:
			f.backend.pool.counters(f.backend.worker).Add(stats.Retries, f.dissolveGroup())
			return f.reply(in)
		}
	}
}

// finishMerged gives the head's client its reply, and a ready of the proxy's own.
func (f *flight) finishMerged(reply []byte) {
	done, progress, now := f.slots.pop(), f.head, clock.Now()
	if progress.groupCost == 0 {
		// The server sends the group's replies together, so only their mean cost is known.
		progress.groupCost = max(1, f.cost(progress, now)/time.Duration(done.group))
	}
	f.head = head{since: now, groupCost: progress.groupCost}
	if s := done.client; s != nil {
		s.relay(f.backend, reply)
		out := s.conn.Out()
		out.B = codec.AppendReadyForQuery(out.B, codec.TxIdle)
		done.shape.record(now, progress.groupCost, len(reply))
		s.finishRead(true, now)
	}
}

// dissolveGroup sends what is left of the head's group again, unmerged. The
// slot that ends the group then discards whatever comes before the ready. It
// returns how many reads that is.
func (f *flight) dissolveGroup() int {
	var clients []*session
	for f.slots.first().group > 0 {
		if s := f.slots.pop().client; s != nil {
			s.read.form = selfContained
			clients = append(clients, s)
		}
	}
	f.share.requeue(clients...)
	return len(clients)
}
