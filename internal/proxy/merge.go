package proxy

import (
	"bytes"
	"errors"
	"time"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/stats"
)

// A server spends as much on beginning and ending a transaction, and on sending
// its reply, as on a short read itself. So reads that can leave nothing behind
// are merged: sent as one extended-protocol batch, with one Sync.
//
// Each keeps its own text, snapshot and timeout, and the transaction begins
// after all were received, so no client can tell. Whatever is out of the
// ordinary, be it an error, a notice or a large reply, is not interpreted: the
// read is sent again by itself.

// unmergedTime is how long a shape or share that has upset a group stays out of them.
const unmergedTime = time.Second

var (
	// afterQuery follows the Parse that stands for a merged Query, and
	// beforeRows is what the server says to those before what it would say to the Query.
	afterQuery = codec.AppendExecute(codec.AppendDescribe(codec.AppendBind(nil, "", "", nil, nil, nil), codec.KindPortal, ""), "", 0)
	beforeRows = codec.AppendBindComplete(codec.AppendParseComplete(nil))
)

// sendMerged writes the reads that can be merged as one group, and returns the others.
func (f *flight) sendMerged(batch []*session, now time.Duration) (others []*session) {
	b := f.backend
	others = batch[:0]
	for _, s := range batch {
		r := &s.read
		var p *prepared
		ok := r.form == mergeable && r.shape.inert && now >= r.shape.unmergedUntil
		if ok && r.handle != nil {
			p = f.statement(s)
			ok = p != nil
		}
		if !ok {
			others = append(others, s)
			continue
		}
		if request := s.conn.Unread()[:r.size]; r.isQuery() {
			out := b.conn.Out()
			out.B = append(codec.AppendParse(out.B, "", request[codec.HeaderSize:r.size-1], nil), afterQuery...)
			b.unnamed = 0
		} else {
			f.write(s, throughExecute(&s.framer, request), p)
		}
		r.flight = f
		f.slots.push(slot{client: s, shape: r.shape, isQuery: r.isQuery()})
	}

	group := f.slots.all()
	if len(group) == 0 {
		return others
	}
	for i := range group {
		group[i].group = len(group)
	}
	b.pool.counters(b.worker).Add(stats.MergedReads, len(group))
	out := b.conn.Out()
	out.B = codec.AppendSync(out.B)
	f.slots.push(slot{})
	f.groupCost = 0
	return others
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
	b := f.backend
	for {
		rest := in[f.head.held:]
		h, err := b.framer.Peek(rest)
		if err != nil && !errors.Is(err, codec.ErrIncomplete) {
			b.OnError(err)
			return 0, 0
		}
		end := f.head.held + h.Size()
		if end > maxHeldReply {
			f.slots.first().shape.record(0, end)
			f.stall()
			return f.reply(in)
		}
		if err != nil || end > len(in) {
			return 0, end
		}
		f.head.held = end
		switch h.Type {
		case codec.TypeDataRow, codec.TypeParseComplete, codec.TypeBindComplete, codec.TypeRowDescription,
			codec.TypeParameterDescription:
		case codec.TypeCommandComplete, codec.TypePortalSuspended:
			f.finishMerged(in[:end])
			return end, 0
		case codec.TypeErrorResponse:
			if err := pgerr.Parse(rest[codec.HeaderSize:h.Size()]); isFatal(err) {
				b.lost(err)
				return 0, 0
			}
			f.failGroup()
			return end, 0
		default:
			f.head.failed = true
		}
	}
}

// finishMerged gives the head's client its reply, and a ready of the proxy's own.
func (f *flight) finishMerged(reply []byte) {
	done, progress, now := f.slots.pop(), f.head, clock.Now()
	if f.head = (head{since: now}); f.groupCost == 0 {
		// The server sends the group's replies together, so only their mean cost is known.
		f.groupCost = max(1, (now-progress.since-f.backend.pool.node.roundTrip())/time.Duration(done.group))
	}
	s := done.client
	if done.isQuery {
		reply = bytes.TrimPrefix(reply, beforeRows)
	}
	switch {
	case s == nil:
	case progress.failed:
		done.shape.unmergedUntil = now + unmergedTime
		f.share.requeue(s)
	default:
		s.relay(f.backend, reply)
		out := s.conn.Out()
		out.B = codec.AppendReadyForQuery(out.B, codec.TxIdle)
		done.shape.record(f.groupCost, len(reply))
		s.finishRead(true, now)
	}
}

// failGroup handles an error, after which the server skips the rest of the group.
func (f *flight) failGroup() {
	now := clock.Now()
	f.slots.first().shape.unmergedUntil = now + unmergedTime
	f.share.requeue(f.takeGroup()...)
	f.head = head{since: now}
}

// takeGroup removes what is left of the head's group, and returns its clients.
// The slot for its Sync then discards whatever comes before the ready.
func (f *flight) takeGroup() (clients []*session) {
	for f.slots.first().group > 0 {
		if s := f.slots.pop().client; s != nil {
			clients = append(clients, s)
		}
	}
	return clients
}
