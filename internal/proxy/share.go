package proxy

import (
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/internal/stats"
)

const (
	// maxBatch bounds the reads in one write, and so the work that a stall wastes.
	maxBatch = 32
	// maxBatchCost does the same for the server's time, so that a batch that is
	// going well is never taken for a stall.
	maxBatchCost = 2 * time.Millisecond
	// flightTime is how long a share keeps a connection before it goes back
	// through the pool, where others may be waiting.
	flightTime = 20 * time.Millisecond
)

type shareKey struct {
	pool     *connPool
	settings uint64
}

// share is the queue for one loop's shared pipelines on one pool, for clients
// with equal settings. Whenever a flight falls idle it takes all who wait.
type share struct {
	worker   *worker
	pool     *connPool
	settings *state.Settings

	queue fifo[*session]
	// flights counts those in service, and claim is the wait for one more.
	flights int
	claim   *claim
	width   width
	// batch is scratch space for load.
	batch []*session
	// unmergedUntil follows a stall in a merged group, whose cause is unknown.
	unmergedUntil time.Duration
	// used says that the share has had a read since the last sweep, and
	// forgotten that its worker has dropped it.
	used, forgotten bool
	dispatching     bool
}

// shareFor returns nil in the unlikely case that two settings have one hash.
func (w *worker) shareFor(p *connPool, settings *state.Settings) *share {
	key := shareKey{p, settings.Hash()}
	sh := w.shares[key]
	if sh == nil {
		sh = &share{worker: w, pool: p, settings: settings, width: newWidth(clock.Now())}
		w.shares[key] = sh
	}
	if !sh.settings.Equal(settings) {
		return nil
	}
	return sh
}

// idle reports whether the share can be dropped, and notes that it has been.
func (sh *share) idle() bool {
	sh.forgotten = !sh.used && sh.queue.empty() && sh.flights == 0 && sh.claim == nil
	sh.used = false
	return sh.forgotten
}

func (sh *share) submit(s *session) {
	s.read.queued, sh.used = true, true
	sh.queue.push(s)
	sh.Run()
}

// requeue puts clients whose reads must be sent again at the front.
func (sh *share) requeue(clients ...*session) {
	for _, s := range clients {
		s.read.queued, s.read.flight = true, nil
	}
	sh.queue.pushFront(clients...)
	sh.runSoon()
}

func (sh *share) withdraw(s *session) { sh.queue.remove(slices.Index(sh.queue.all(), s)) }

// Run launches flights while reads are waiting and the width allows.
func (sh *share) Run() {
	sh.dispatching = false
	for !sh.queue.empty() && sh.claim == nil && sh.flights < sh.width.limit {
		n := need{pool: sh.pool, settings: sh.settings, guarded: true, since: (*sh.queue.first()).read.started}
		var b *backend
		if b, sh.claim = sh.worker.acquire(n, sh); b != nil {
			sh.launch(b)
		}
	}
	if !sh.queue.empty() {
		sh.width.crowded = sh.width.crowded || sh.flights >= sh.width.limit
		sh.worker.watch.arm()
	}
}

// runSoon is Run once the running handler has returned, by when a connection
// that it released is back in the pool.
func (sh *share) runSoon() {
	if !sh.dispatching && !sh.queue.empty() {
		sh.dispatching = true
		sh.worker.loop.Defer(sh)
	}
}

func (sh *share) launch(b *backend) {
	f := sh.worker.newFlight(b, sh)
	sh.flights++
	sh.worker.watch.serving = append(sh.worker.watch.serving, f)
	if sh.load(f, f.launched); f.slots.empty() {
		f.land()
	}
}

// granted implements borrower.
func (sh *share) granted(b *backend) {
	sh.claim = nil
	sh.launch(b)
	sh.Run()
}

// denied implements borrower. The claim may be older than any read now
// waiting, so each is left to wait out its own time.
func (sh *share) denied(*pgconn.PgError) {
	sh.claim = nil
	for sh.flights == 0 && !sh.queue.empty() {
		s := sh.queue.pop()
		s.read.queued = false
		s.readAlone()
	}
}

// load gives an idle flight the reads that are waiting.
func (sh *share) load(f *flight, now time.Duration) {
	if f.stalled || f.backend.spent || sh.flights > sh.width.limit || now-f.launched > flightTime {
		return
	}
	batch, cost := sh.batch[:0], time.Duration(0)
	for !sh.queue.empty() && len(batch) < maxBatch && cost < maxBatchCost {
		s := sh.queue.pop()
		s.read.queued = false
		if s.read.shape.admitted(now) {
			batch, cost = append(batch, s), cost+s.read.shape.cost
		} else {
			s.readAlone()
		}
	}
	if sh.batch = batch; len(batch) == 0 {
		return
	}
	counters := sh.pool.counters(sh.worker)
	counters.Add(stats.SharedReads, len(batch))
	counters.Add(stats.SharedBatches, 1)
	if len(batch) > 1 && now >= sh.unmergedUntil {
		batch = f.mergeBatches(f.mergeQueries(batch, now), now)
	}
	for _, s := range batch {
		f.send(s)
	}
	clear(sh.batch)
	if f.slots.len() > 1 {
		sh.worker.watch.arm()
	}
}

// retire takes a flight out of service, which makes room for another.
func (sh *share) retire(f *flight) {
	sh.flights--
	sh.worker.watch.serving = without(sh.worker.watch.serving, f)
	sh.runSoon()
}
