package proxy

import (
	"slices"
	"time"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/stats"
)

const (
	// A read has stalled when stallChecks checks in a row, and more on a slow
	// network, find it unanswered. That is longer than the time slice that a
	// busy machine may keep a server process waiting for. Counting checks, not
	// time, keeps a pause of the proxy itself from looking like a stall.
	stallCheck  = 3 * time.Millisecond
	stallChecks = 3

	// A stall of longStall or more is real: it bars its shape for barFactor
	// times as long, up to maxBar, and is cancelled if nobody wants the reply.
	longStall = 50 * time.Millisecond
	barFactor = 10
	maxBar    = 10 * time.Second
)

// stall takes the flight out of its share's service and sends its reads
// elsewhere, all but the one that is running if that is known. Their replies
// here will be discarded.
func (f *flight) stall() {
	if f.share == nil || f.stalled {
		return
	}
	b := f.backend
	if f.slots.first().group > 0 {
		f.dissolveGroup() // until it ends the server keeps its replies, and its locks
	}
	waiting := slices.Clone(f.takePrepared())
	followers := f.slots.all()[1:]
	for i := range followers {
		if s := followers[i].client; s != nil {
			waiting, followers[i].client = append(waiting, s), nil
		}
	}
	if f.stalled, f.culprit = true, f.slots.first().shape; f.culprit != nil {
		f.culprit.stalls++
	}
	b.pool.AddStalled(1)
	b.pool.counters(b.worker).Add(stats.Stalls, 1)
	b.worker.watch.stalled = append(b.worker.watch.stalled, f)
	b.worker.watch.arm()
	f.share.retire(f)
	f.share.requeue(waiting...)
}

// yieldReserve gives up a connection that has just stalled if it is the last
// that a share could have. Its read waits for an ordinary one.
func (f *flight) yieldReserve() {
	p, s := f.backend.pool, f.slots.first().client
	if limits := p.proxy.config().Pool; s == nil || p.Counts().Busy < limits.Size+limits.Reserve {
		return
	}
	f.backend.cancel(nil)
	f.abort()
	s.read.flight = nil
	s.read.shape.bar(clock.Now() + probation)
	s.readAlone()
}

// acquit is for the end of a reply that took the given time.
func (f *flight) acquit(now, took time.Duration) {
	if f.culprit == nil {
		return
	}
	if took >= longStall {
		f.culprit.bar(now + min(barFactor*took, maxBar))
	}
	f.culprit.stalls--
	f.culprit = nil
	f.backend.worker.watch.arm() // a discarded read may stall in its turn
}

func (f *flight) endStall() {
	b, now := f.backend, clock.Now()
	f.acquit(now, now-f.head.since)
	b.pool.AddStalled(-1)
	b.worker.watch.stalled = without(b.worker.watch.stalled, f)
}

// stallWatch is a loop's one timer for stalls. It runs only while some read is
// waiting behind another, or a stall has left something to see to.
type stallWatch struct {
	worker *worker
	timer  *time.Timer
	armed  bool
	// serving is the flights in the service of a share, and stalled those taken out of it.
	serving, stalled []*flight
	// exiles is the clients that are waiting for a connection of their own
	// because their shape is suspect.
	exiles []*session
}

func (w *stallWatch) exile(s *session) {
	w.exiles = append(w.exiles, s)
	w.arm()
}

// recall sends an exile back to its share if its shape has been cleared, as the
// pool may be full of reads that are really blocked. It reports whether the
// client has stopped being an exile.
func (s *session) recall(now time.Duration) bool {
	if s.claim == nil || s.read.shape == nil {
		return true
	}
	if s.read.shape.suspect(now) {
		return false
	}
	if sh := s.shareForRead(now); sh != nil {
		s.claim.abandon()
		s.claim = nil
		sh.submit(s)
	}
	return true
}

func (w *stallWatch) arm() {
	switch {
	case w.armed:
	case w.timer == nil:
		w.timer = w.worker.loop.After(stallCheck, w)
	default:
		w.timer.Reset(stallCheck)
	}
	w.armed = true
}

// Run implements loop.Task.
func (w *stallWatch) Run() {
	w.armed = false
	for _, f := range slices.Backward(w.serving) {
		alone := f.slots.len() == 1 && len(f.prepared) == 0 && f.share.queue.empty()
		if f.slots.empty() || (alone && f.slots.first().client != nil) {
			continue
		}
		if f.head.checks++; f.head.checks >= stallChecks+int(2*f.share.pool.node.roundTrip()/stallCheck) {
			f.stall()
			f.yieldReserve()
		}
		w.arm()
	}

	now, exiles := clock.Now(), w.exiles
	w.exiles = nil
	for _, s := range exiles {
		if !s.recall(now) {
			w.exile(s)
		}
	}
	for _, f := range slices.Backward(w.stalled) {
		switch {
		case f.slots.empty() || f.slots.first().client != nil:
		case now-f.head.since < longStall+2*f.backend.pool.node.roundTrip():
			w.arm()
		default:
			if f.slots.first().shape == nil {
				f.share.unmergedUntil = now + unmergedTime
			}
			f.backend.cancel(nil)
			f.abort()
		}
	}
}
