// Package pool decides who gets which server connection. It does no I/O: its
// owner dials, delivers and closes.
//
// One Pool serves all event loops, so that its size is a true limit.
package pool

import (
	"slices"
	"sync"
	"time"
)

const (
	// maxDials keeps a cold pool from hitting a server with all its logins at once.
	maxDials = 16
	// localHeadStart lets a waiter on a connection's own loop pass one that has
	// waited this much longer elsewhere, since moving costs system calls.
	localHeadStart = 2 * time.Millisecond
	// surplusTime is how long after a pin has ended the pool may hold more than
	// its size. Otherwise each short pin would cost a new connection.
	surplusTime = time.Second
)

// Limits bounds a pool.
type Limits struct {
	// Size is how many connections may be in use.
	Size int
	// Reserve is how many stalled connections may be replaced beyond Size, for
	// guarded use only.
	Reserve int
	// Pinned is how many connections clients may keep to themselves.
	Pinned int
}

// Fit is what makes one connection cheaper to take than another.
type Fit struct {
	Loop int
	// Settings take a round trip to change, and Label only a statement.
	Settings, Label uint64
	// Guarded marks the read-only connections of shared pipelines.
	Guarded bool
}

// Owner acts for a Pool. Its methods are called with no lock held, from any
// goroutine, and must not block.
type Owner[C, W comparable] interface {
	// Dial opens one connection, and then calls Dialed or DialFailed.
	Dial()
	// Deliver hands a connection that was idle to a waiter.
	Deliver(C, W)
}

type idleConn[C comparable] struct {
	conn  C
	fit   Fit
	since time.Duration
}

// Pool holds connections of type C for waiters of type W. It is safe for
// concurrent use. Times are readings of one monotonic clock.
type Pool[C, W comparable] struct {
	owner Owner[C, W]

	mu     sync.Mutex
	limits Limits
	idle   []idleConn[C] // oldest first
	queues []queue[W]    // for each loop, ordinary and then guarded
	counts Counts
	paused bool
	// surplusUntil follows the latest Adopt.
	surplusUntil time.Duration
}

// Counts is what a pool holds.
type Counts struct {
	Busy, Idle, Dialing, Stalled, Pinned int
	Waiting                              int
	// WaitingSince is when the longest wait began.
	WaitingSince time.Duration
}

// New returns an empty pool for the given number of loops.
func New[C, W comparable](owner Owner[C, W], limits Limits, loops int) *Pool[C, W] {
	return &Pool[C, W]{owner: owner, limits: limits, queues: make([]queue[W], 2*loops)}
}

// Acquire takes an idle connection, which may be on another loop. If there is
// none it queues the waiter, which Release returns or Deliver is given later.
func (p *Pool[C, W]) Acquire(w *Waiter[C, W]) (conn C, ok bool) {
	p.mu.Lock()
	if len(p.idle) == 0 || !p.admits(w.Fit.Guarded) {
		p.queueFor(w.Fit).push(&w.link, w.Value, w.Since)
		p.counts.Waiting++
		p.unlockAndAct()
		return conn, false
	}
	taken := p.take(w.Fit, w.Prefer)
	// Switching the guard costs a statement, so a pool with room keeps both kinds.
	dial := taken.fit.Guarded != w.Fit.Guarded && p.counts.Dialing == 0 && p.open() < p.limits.Size
	if dial {
		p.counts.Dialing++
	}
	p.mu.Unlock()
	if dial {
		p.owner.Dial()
	}
	return taken.conn, true
}

// Release takes back a busy connection. If someone is waiting it stays busy,
// and the caller hands it to them.
func (p *Pool[C, W]) Release(conn C, fit Fit, now time.Duration) (next W, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts.Busy--
	if q := p.nextQueue(fit.Loop); q != nil {
		p.counts.Busy++
		p.counts.Waiting--
		return q.pop(), true
	}
	p.idle = append(p.idle, idleConn[C]{conn, fit, now})
	return next, false
}

// Withdraw takes a waiter out of the queue. It reports false if a connection
// is already on its way to it.
func (p *Pool[C, W]) Withdraw(w *Waiter[C, W]) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !w.link.queued {
		return false
	}
	p.queueFor(w.Fit).remove(&w.link)
	p.counts.Waiting--
	return true
}

// Dialed ends a Dial with a connection, which is now idle.
func (p *Pool[C, W]) Dialed(conn C, fit Fit, now time.Duration) {
	p.update(func() {
		p.counts.Dialing--
		p.idle = append(p.idle, idleConn[C]{conn, fit, now})
	})
}

// DialFailed ends a Dial with none.
func (p *Pool[C, W]) DialFailed() { p.update(func() { p.counts.Dialing-- }) }

// Forget frees the place of a busy connection that has been closed or pinned.
func (p *Pool[C, W]) Forget() { p.update(func() { p.counts.Busy-- }) }

// Adopt makes a connection busy again after Forget, for Release. Beyond the
// size it takes the room that pinned connections have left.
func (p *Pool[C, W]) Adopt(now time.Duration) (ok bool) {
	p.update(func() {
		if ok = p.open()+p.counts.Pinned < p.limits.Size+p.limits.Pinned; ok {
			p.counts.Busy++
			p.surplusUntil = now + surplusTime
		}
	})
	return ok
}

// Remove takes out an idle connection. It reports false if the connection has
// just been acquired.
func (p *Pool[C, W]) Remove(conn C) (ok bool) {
	p.update(func() {
		before := len(p.idle)
		p.idle = slices.DeleteFunc(p.idle, func(c idleConn[C]) bool { return c.conn == conn })
		ok = len(p.idle) < before
	})
	return ok
}

// Pin counts one more pinned connection, unless that would pass the limit.
func (p *Pool[C, W]) Pin() (ok bool) {
	p.update(func() {
		if ok = p.counts.Pinned < p.limits.Pinned; ok {
			p.counts.Pinned++
		}
	})
	return ok
}

// Unpin undoes Pin.
func (p *Pool[C, W]) Unpin() { p.update(func() { p.counts.Pinned-- }) }

// AddStalled changes the count of busy connections that have stalled.
func (p *Pool[C, W]) AddStalled(delta int) { p.update(func() { p.counts.Stalled += delta }) }

// SetLimits changes the limits. Connections beyond them go as they fall idle.
func (p *Pool[C, W]) SetLimits(limits Limits) { p.update(func() { p.limits = limits }) }

// SetPaused stops or resumes the handing out of connections.
func (p *Pool[C, W]) SetPaused(paused bool) { p.update(func() { p.paused = paused }) }

// Expire takes out and returns those that have waited since before the given
// time. No one expires while the pool is paused.
func (p *Pool[C, W]) Expire(before time.Duration) (expired []W) {
	p.update(func() {
		for i := range p.queues {
			for q := &p.queues[i]; !p.paused && q.first != nil && q.first.since < before; {
				expired = append(expired, q.pop())
				p.counts.Waiting--
			}
		}
	})
	return expired
}

// Reap takes out and returns the connections that have been idle since before
// the given time, and those beyond the limits.
func (p *Pool[C, W]) Reap(before, now time.Duration) (reaped []C) {
	p.update(func() {
		for len(p.idle) > 0 && (p.idle[0].since < before || (p.open() > p.limit(true) && now >= p.surplusUntil)) {
			reaped = append(reaped, p.idle[0].conn)
			p.idle = slices.Delete(p.idle, 0, 1)
		}
	})
	return reaped
}

// Counts returns what the pool holds now.
func (p *Pool[C, W]) Counts() Counts {
	p.mu.Lock()
	defer p.mu.Unlock()
	counts := p.counts
	counts.Idle = len(p.idle)
	for _, q := range p.queues {
		if q.first != nil && (counts.WaitingSince == 0 || q.first.since < counts.WaitingSince) {
			counts.WaitingSince = q.first.since
		}
	}
	return counts
}

func (p *Pool[C, W]) update(change func()) {
	p.mu.Lock()
	change()
	p.unlockAndAct()
}

// unlockAndAct serves the waiters that it can, and dials for the rest.
func (p *Pool[C, W]) unlockAndAct() {
	type match struct {
		conn   C
		waiter W
	}
	var matches []match
	for len(p.idle) > 0 {
		fit := p.idle[len(p.idle)-1].fit
		q := p.nextQueue(fit.Loop)
		if q == nil {
			break
		}
		var none C
		p.counts.Waiting--
		matches = append(matches, match{p.take(fit, none).conn, q.pop()})
	}
	dials := p.dialsWanted()
	p.counts.Dialing += dials
	p.mu.Unlock()

	for _, m := range matches {
		p.owner.Deliver(m.conn, m.waiter)
	}
	for range dials {
		p.owner.Dial()
	}
}

func (p *Pool[C, W]) dialsWanted() int {
	guarded := 0
	for i := 1; i < len(p.queues); i += 2 {
		guarded += p.queues[i].length
	}
	wanted := max(
		min(p.counts.Waiting-p.counts.Dialing, p.limit(false)-p.open()),
		min(guarded-p.counts.Dialing, p.limit(true)-p.open()),
	)
	return max(0, min(wanted, maxDials-p.counts.Dialing))
}

func (p *Pool[C, W]) open() int { return p.counts.Busy + len(p.idle) + p.counts.Dialing }

func (p *Pool[C, W]) limit(guarded bool) int {
	switch {
	case p.paused:
		return 0
	case guarded:
		return p.limits.Size + min(p.counts.Stalled, p.limits.Reserve)
	}
	return p.limits.Size
}

func (p *Pool[C, W]) admits(guarded bool) bool { return p.counts.Busy < p.limit(guarded) }

func (p *Pool[C, W]) queueFor(fit Fit) *queue[W] {
	if fit.Guarded {
		return &p.queues[2*fit.Loop+1]
	}
	return &p.queues[2*fit.Loop]
}

// nextQueue finds whose turn it is for a connection on the given loop.
func (p *Pool[C, W]) nextQueue(loop int) (best *queue[W]) {
	if p.counts.Waiting == 0 {
		return nil
	}
	var bestSince time.Duration
	for i := range p.queues {
		q := &p.queues[i]
		if q.first == nil || !p.admits(i%2 == 1) {
			continue
		}
		since := q.first.since
		if i/2 == loop {
			since -= localHeadStart
		}
		if best == nil || since < bestSince {
			best, bestSince = q, since
		}
	}
	return best
}

// take removes the idle connection that fits best. Among equals that is the
// one used last, whose server process is warm, unless its settings must be
// changed: then the one that has gone unwanted for longest.
func (p *Pool[C, W]) take(want Fit, prefer C) idleConn[C] {
	const sameLoop, sameLabel, sameGuard, sameSettings = 1, 2, 4, 8
	var none C
	best, bestScore := 0, -1
	for i := len(p.idle) - 1; i >= 0; i-- {
		c := &p.idle[i]
		if c.conn == prefer || (prefer == none && c.fit == want) {
			best = i
			break
		}
		score := 0
		if c.fit.Loop == want.Loop {
			score |= sameLoop
		}
		if c.fit.Settings == want.Settings {
			score |= sameSettings
		}
		if c.fit.Label == want.Label {
			score |= sameLabel
		}
		if c.fit.Guarded == want.Guarded {
			score |= sameGuard
		}
		if score > bestScore || (score == bestScore && score&sameLabel == 0) {
			best, bestScore = i, score
		}
	}
	taken := p.idle[best]
	p.idle = slices.Delete(p.idle, best, best+1)
	p.counts.Busy++
	return taken
}
