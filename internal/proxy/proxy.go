// Package proxy is the core: it takes clients from its listeners, through
// login, onto event loops, and passes their messages to servers.
//
// A session is the state machine for one client's messages, and a backend for
// one server connection's replies. Each backend keeps a queue of the requests
// that it has been sent, the client's and the proxy's own, and so knows whom
// every reply is for. A plain read skips all that and goes in a flight, alone
// or with the other reads of its share. docs/architecture.md has the picture.
//
// A worker's sessions, backends and caches belong to its loop's goroutine.
// Only pools, counters and the generation are shared between loops.
package proxy

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/stats"
)

// Proxy is a running proxy. Its methods are safe for concurrent use.
type Proxy struct {
	log     *slog.Logger
	current atomic.Pointer[generation]
	// namePrefix begins the proxy's own statement names. It is random, so that
	// no client names one by chance or by design.
	namePrefix string

	ctx        context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
	workers    []*worker
	turn       atomic.Uint32

	listeners []net.Listener
	console   intercept.Handler
	// accepting counts the listeners that may yet yield a connection.
	accepting atomic.Int32
	draining  atomic.Bool
	halted    sync.Once

	budget      budget
	lobby       lobby
	clients     atomic.Int32
	keys        cancelKeys
	predecessor predecessor

	// reloading is taken before mu, and held while files are read, as mu must never be.
	reloading sync.Mutex
	// latencies outlive a reload that changes a server's URL.
	latencies map[NodeName][]stats.ByCommand

	mu       sync.Mutex
	profiles map[profileKey]*profile
	pools    map[poolKey]*connPool
	retired  []retiredGeneration
	paused   pauses
	ledger   ledger
	refusals map[string]int64 // by SQLSTATE
}

// New starts a proxy that has no listeners yet. It closes the rules when it is
// done with them, unless it fails.
func New(cfg *config.Config, rules Rules, log *slog.Logger) (_ *Proxy, err error) {
	p := &Proxy{
		log: log, namePrefix: "pgshunt_" + strings.ToLower(rand.Text()[:6]),
		keys:     cancelKeys{sessions: make(map[cancelKey]*session)},
		profiles: make(map[profileKey]*profile), pools: make(map[poolKey]*connPool),
		ledger: make(ledger), refusals: make(map[string]int64), latencies: make(map[NodeName][]stats.ByCommand),
		paused: pauses{make(map[string]bool), make(chan struct{})},
	}
	if p.budget, err = readBudget(loopCount(cfg)); err != nil {
		return nil, err
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			p.halt()
		}
	}()

	for i := range loopCount(cfg) {
		w, err := newWorker(p, i)
		if err != nil {
			return nil, err
		}
		p.workers = append(p.workers, w)
		p.background.Go(w.run)
	}
	g, err := p.newGeneration(cfg, rules, nil)
	if err != nil {
		return nil, err
	}
	p.current.Store(g)
	p.background.Go(p.keepHouse)
	p.background.Go(p.followDNS)
	return p, nil
}

// Serve starts to take clients from the listeners, which Shutdown closes. The
// console is asked about every statement of the console's clients, and must
// claim or refuse each. Serve is called once, before Shutdown.
func (p *Proxy) Serve(listeners []net.Listener, console intercept.Handler) {
	p.listeners, p.console = listeners, console
	p.accepting.Store(int32(len(listeners)))
	for _, listener := range listeners {
		p.background.Go(func() { p.accept(listener) })
	}
}

// loopCount leaves half the processors to the kernel's networking and to logins.
func loopCount(cfg *config.Config) int {
	if cfg.Loops > 0 {
		return cfg.Loops
	}
	return max(1, runtime.GOMAXPROCS(0)/2)
}

func (w *worker) run() {
	defer close(w.stopped)
	if err := w.loop.Run(); err != nil {
		w.proxy.log.Error("an event loop has failed", "error", err)
	}
}

func (p *Proxy) config() *config.Config { return p.current.Load().config }

// Config returns the configuration in effect.
func (p *Proxy) Config() *config.Config { return p.config() }

func (p *Proxy) nextWorker() *worker { return p.workers[int(p.turn.Add(1)%uint32(len(p.workers)))] }

// eachSession calls f with every session, on its loop, and waits for that.
func (p *Proxy) eachSession(f func(*session)) {
	for _, w := range p.workers {
		w.loop.Call(func() { w.eachSession(f) })
	}
}

// eachBackend calls f with every server connection, on its loop, and waits for that.
func (p *Proxy) eachBackend(f func(*backend)) {
	for _, w := range p.workers {
		w.loop.Call(func() {
			for b := range w.backends {
				f(b)
			}
		})
	}
}

// eachPool calls f with every pool of a server, or of all if that is nil.
func (p *Proxy) eachPool(s *server, f func(*connPool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, pool := range p.pools {
		if s == nil || key.node.server == s {
			f(pool)
		}
	}
}
