package proxy

import (
	"bytes"
	"time"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/stats"
)

// maxSharedRequest keeps a long statement from delaying those behind it.
const maxSharedRequest = 32 << 10

// fallback narrows where the next read may go, after a failed attempt.
type fallback uint8

const (
	anywhere fallback = iota
	primaryOnly
	// ordinary makes it a statement like any other, on the primary.
	ordinary
)

// read is a request that is whole, self-contained and only reads: one Query,
// or one statement from Parse or Bind to Sync. It stays unread in the client's
// ring until it has been answered, so it can be sent again, or elsewhere.
type read struct {
	// shape is nil when the session has no read under way.
	shape *shape
	// handle is set if it binds a named statement.
	handle *handle
	// size is that of the request, and parseSize of the Parse that begins it, if any.
	size, parseSize int32
	started         time.Duration
	pool            *connPool
	flight          *flight
	// share is the one that the client used last, and queued whether it is waiting there.
	share    *share
	queued   bool
	form     readForm
	fallback fallback
	// canceled keeps a read whose cancel has been sent from being tried again.
	canceled bool
}

func (r *read) isQuery() bool { return r.handle == nil && r.parseSize == 0 }

// readForm says how far a request's messages allow it to be shared.
type readForm uint8

const (
	notARead readForm = iota
	// selfContained needs a transaction of its own, as it names a portal.
	selfContained
	// mergeable touches nothing that an earlier read could have left.
	mergeable
)

// formOf looks at a request from its Bind on. A read is exactly one Bind,
// Execute and Sync, with no more than Describe and Flush between them. With
// unnamed it follows a Parse, whose statement must be the only one it refers to.
func formOf(framer *codec.Framer, in []byte, unnamed bool) readForm {
	order := [...]codec.Type{codec.TypeBind, codec.TypeExecute, codec.TypeSync}
	form, next := mergeable, 0
	for len(in) > 0 && next < len(order) {
		m, err := framer.Next(in)
		if err != nil {
			return notARead
		}
		var portal []byte
		switch m.Type() {
		case codec.TypeFlush:
		case codec.TypeDescribe:
			object, err := codec.DecodeDescribe(m.Body())
			if err != nil || (object.Kind == codec.KindStatement && (!unnamed || len(object.Name) > 0)) {
				return notARead
			}
			if portal = object.Name; next > 1 || (next == 0 && object.Kind == codec.KindPortal) {
				form = selfContained
			}
		case order[next]:
			if m.Type() != codec.TypeSync {
				var rest []byte
				portal, rest, _ = bytes.Cut(m.Body(), []byte{0})
				if m.Type() == codec.TypeBind && unnamed && !bytes.HasPrefix(rest, []byte{0}) {
					return notARead
				}
			}
			next++
		default:
			return notARead
		}
		if len(portal) > 0 {
			form = selfContained
		}
		in = in[len(m):]
	}
	if len(in) > 0 || next < len(order) {
		return notARead
	}
	return form
}

// startRead sends the request in a flight, if it is a plain read from a client
// that has nothing else going on. It reports whether it did.
func (s *session) startRead(r read) bool {
	if r.form == notARead || s.active != nil || s.begin != nil || len(s.portals) > 0 || s.read.fallback == ordinary || s.pinned() {
		return false
	}
	// Messages that the proxy has just answered itself are still ahead of it in the ring.
	if len(s.conn.Unread()) != int(r.size) {
		return false
	}
	t := s.profile.routes[r.shape.command]
	if t == nil || !r.shape.plainRead(t) {
		return false
	}
	r.started, r.share, r.fallback = clock.Now(), s.read.share, s.read.fallback
	r.pool = s.readPool(t, r.started)
	if !s.profile.pooled && r.pool == t.primary {
		return false
	}
	s.read, s.phase = r, flying
	r.pool.node.addLoad(1)
	if sh := s.shareForRead(r.started); sh != nil {
		sh.submit(s)
	} else {
		s.readAlone()
	}
	return true
}

// startBatch sends a batch off as a read if it is one, and otherwise gets it a
// connection. It reports whether the session can go on with its first message.
func (s *session) startBatch(r read) bool {
	return !s.startRead(r) && s.enterBatch(r.shape, r.form == mergeable)
}

func (s *session) usuallyShares() bool {
	return s.profile.shared && s.read.size <= maxSharedRequest && s.read.shape.credit > 0
}

// shareForRead returns the share that admits the read, or nil.
func (s *session) shareForRead(now time.Duration) *share {
	r := &s.read
	if !s.usuallyShares() || r.shape.suspect(now) {
		return nil
	}
	if r.share == nil || r.share.pool != r.pool || !r.share.settings.Equal(s.settings) || r.share.forgotten {
		r.share = s.worker.shareFor(r.pool, s.settings)
	}
	return r.share
}

// readAlone gives the read a connection to itself.
func (s *session) readAlone() {
	b, c := s.obtain(need{pool: s.read.pool, settings: s.settings, since: s.read.started}, s)
	if s.claim = c; b != nil {
		s.flyAlone(b)
	} else if s.read.shape.suspect(clock.Now()) {
		s.worker.watch.exile(s)
	}
}

func (s *session) flyAlone(b *backend) {
	f := s.worker.newFlight(b, nil)
	if b.private {
		f.holder = s.lend()
	}
	f.send(s)
	// A read that is usually shared is here because it has held up others, and
	// must not keep them out of the pool as well.
	if s.usuallyShares() {
		f.stalled = true
		b.pool.AddStalled(1)
	}
}

// finishRead consumes a read that has been answered. parsed says whether its
// Parse, if it had one, succeeded.
func (s *session) finishRead(parsed bool, now time.Duration) {
	r := &s.read
	switch {
	case parsed && r.parseSize > 0 && r.parseSize <= maxKeptUnnamed:
		s.setUnnamed(s.newUnnamed(r.shape, s.conn.Unread()[codec.HeaderSize+1:r.parseSize]))
	case r.handle == nil:
		s.dropUnnamed()
	}
	counters := r.pool.counters(s.worker)
	counters.Add(stats.Transactions, 1)
	counters.Add(stats.TransactionTime, int(now-r.started))
	counters.Add(stats.Received, int(r.size))
	r.pool.observe(s.worker, r.shape.command, now-r.started)

	if r.flight.share != nil {
		r.share.width.observe(now, now-r.started)
	}

	size := int(r.size)
	s.endRead()
	s.read.fallback, s.lastReady, s.inspected, s.phase = anywhere, now, nil, reading
	s.conn.Skip(size)
}

// retryRead handles the request again, with fewer choices.
func (s *session) retryRead(where fallback) {
	s.read.pool.counters(s.worker).Add(stats.Retries, 1)
	if s.read.canceled {
		s.refuse(errCanceled)
	}
	s.endRead()
	s.read.fallback = where
	s.resume()
}

func (s *session) endRead() {
	r := &s.read
	if r.shape != nil {
		r.pool.node.addLoad(-1)
	}
	r.shape, r.handle, r.flight, r.queued, r.canceled = nil, nil, nil, false, false
}

// abandonRead withdraws the read. If it has been sent, its reply is discarded.
func (s *session) abandonRead() {
	switch r := &s.read; {
	case r.queued:
		r.share.withdraw(s)
	case r.flight != nil:
		r.flight.abandon(s)
	}
	s.endRead()
}
