package proxy

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pgshunt/pgshunt/internal/clock"
)

const (
	// pollInterval is how often a drain, a pause or a full lobby looks again.
	pollInterval = 10 * time.Millisecond
	// drainGrace lets a client that connected just before a drain do what it came for.
	drainGrace = 2 * time.Second
	// undoTime is how long interrupted jobs get to undo their work.
	undoTime = 3 * time.Second
)

// poll calls done until it reports true, or returns why ctx ended first.
func poll(ctx context.Context, done func() bool) error {
	for !done() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
	return nil
}

// Draining reports whether Shutdown has been called.
func (p *Proxy) Draining() bool { return p.draining.Load() }

// Shutdown stops listening, and ends each client as soon as it is between
// transactions. When ctx ends it cuts off the rest, and says how many.
func (p *Proxy) Shutdown(ctx context.Context) error {
	p.draining.Store(true)
	for _, listener := range p.listeners {
		listener.Close()
	}
	defer p.halted.Do(p.halt)
	err := poll(ctx, p.drain)
	if left := p.clients.Load(); err != nil && left > 0 {
		return fmt.Errorf("cut off %d clients: %w", left, ctx.Err())
	}
	return nil
}

// drain ends the clients that would lose nothing, and reports whether none is left.
func (p *Proxy) drain() bool {
	recent := clock.Now() - drainGrace
	p.mu.Lock()
	paused := pauses{databases: maps.Clone(p.paused.databases)} // no console is left to resume them
	p.mu.Unlock()
	p.eachSession(func(s *session) {
		stuck := s.awaitsConnection() && paused.covers(s.read.pool.database)
		if stuck || (s.idle() && !s.inTransaction() && s.info.connected < recent) {
			s.fatal(errShutdown)
		}
	})
	for evicted := true; evicted; {
		evicted = p.lobby.evict(false, errShuttingDown) || p.lobby.evict(true, errShuttingDown)
	}
	// In the order that a connection passes through them.
	if p.accepting.Load() > 0 {
		return false
	}
	visitors, _ := p.lobby.size()
	return visitors == 0 && p.clients.Load() == 0
}

// halt stops everything that New and Serve have started.
func (p *Proxy) halt() {
	p.lobby.close()
	p.eachSession(func(s *session) { s.fatal(errShutdown) })
	p.awaitJobs()

	p.stop()
	for _, w := range p.workers {
		w.loop.Call(func() {
			w.eachSession(func(s *session) { s.fatal(errShutdown) })
			for b := range w.backends {
				if b.requests.empty() {
					b.close()
				} else {
					b.lost(errShutdown) // which releases a job that is still waiting for it
				}
			}
		})
		w.loop.Stop()
	}
	p.awaitJobs()

	p.reloading.Lock()
	defer p.reloading.Unlock()
	p.mu.Lock()
	if g := p.current.Load(); g != nil {
		p.retired = append(p.retired, retiredGeneration{generation: g})
		for _, s := range g.servers {
			s.close(p)
		}
	}
	for _, old := range p.retired {
		p.background.Go(old.close)
	}
	p.retired = nil
	p.mu.Unlock()
	p.background.Wait()
}

// awaitJobs waits, for undoTime at most, until no job or login is running.
func (p *Proxy) awaitJobs() {
	ctx, stop := context.WithTimeout(context.Background(), undoTime)
	defer stop()
	_ = poll(ctx, func() bool { // the caller goes on to harsher means
		p.mu.Lock()
		defer p.mu.Unlock()
		g := p.current.Load()
		return g == nil || g.users.Load() == 0 &&
			!slices.ContainsFunc(p.retired, func(old retiredGeneration) bool { return old.users.Load() > 0 })
	})
}
