package proxy

import (
	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/loop"
)

// Reload puts a new configuration into effect, or else leaves the old one
// running and the rules to its caller. Clients that share connections move to
// it between transactions; the others keep their servers and routes.
func (p *Proxy) Reload(cfg *config.Config, rules Rules) error {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	old := p.current.Load()
	if p.Draining() {
		return errStopped
	}
	if err := old.config.CheckReload(cfg); err != nil {
		return err
	}
	g, err := p.newGeneration(cfg, rules, old)
	if err != nil {
		return err
	}
	if p.install(g, old) {
		for _, w := range p.workers {
			w.loop.Call(w.redirectWaiters)
		}
	}
	return nil
}

// install swaps the generations, and reports whether a server has gone or changed.
func (p *Proxy) install(g, old *generation) (replaced bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current.Store(g)
	p.retired = append(p.retired, retiredGeneration{generation: old})
	for name, s := range old.servers {
		if g.servers[name] != s {
			s.close(p)
			replaced = true
		}
	}
	for _, pool := range p.pools {
		pool.SetLimits(poolLimits(g.config))
		if credential, changed := g.gate.NewPassword(old.gate, pool.user); changed {
			pool.credential.Store(&credential)
		}
		if pool.node.server.retired() {
			pool.recycle()
		}
	}
	return replaced
}

// redirectWaiters has the clients that wait for a replaced server start again,
// as the old one may never answer. Nothing of theirs has been sent.
func (w *worker) redirectWaiters() {
	w.eachSession(func(s *session) {
		if s.awaitsConnection() && s.mayFollowReload() && s.read.pool.node.server.retired() {
			s.stopWaiting()
			s.resume()
		}
	})
	for _, sh := range w.shares {
		if sh.claim != nil && sh.queue.empty() && sh.pool.node.server.retired() {
			sh.claim.abandon()
			sh.claim = nil
		}
	}
}

// awaitsConnection reports whether the client is waiting for one from read.pool.
func (s *session) awaitsConnection() bool {
	return s.phase == acquiring || (s.phase == flying && s.read.flight == nil)
}

func (s *session) mayFollowReload() bool { return s.profile.pooled && len(s.held) == 0 && s.lent == 0 }

// catchUp moves idle clients to the current generation, so that old ones can be freed.
// It moves a few in each turn of the loop, as each may need a profile made.
func (w *worker) catchUp() {
	const perTurn = 64
	g, moved := w.proxy.current.Load(), 0
	w.eachSession(func(s *session) {
		if moved == perTurn || s.profile.generation == g || !s.mayFollowReload() || !s.idle() || s.inTransaction() || s.active != nil {
			return
		}
		s.followReload()
		moved++
	})
	if moved == perTurn {
		w.loop.Post(loop.Func(w.catchUp))
	}
}
