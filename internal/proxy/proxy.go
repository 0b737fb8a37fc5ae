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
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgshunt/pgshunt/internal/config"
)

// drainPoll is how often Shutdown looks for clients that have fallen idle.
const drainPoll = 10 * time.Millisecond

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
	listeners  []net.Listener
	workers    []*worker
	turn       atomic.Uint32

	lobby      lobby
	clients    atomic.Int32
	maxClients int
	draining   atomic.Bool
	keys       cancelKeys

	mu       sync.Mutex
	profiles map[profileKey]*profile
	pools    map[poolKey]*connPool
	retired  []retiredGeneration
	paused   pauses
	ledger   ledger
	refusals map[string]int64 // by SQLSTATE
}

// New starts a proxy, which is listening when it returns.
func New(cfg *config.Config, rules Rules, log *slog.Logger) (_ *Proxy, err error) {
	p := &Proxy{
		log: log, namePrefix: "pgshunt_" + strings.ToLower(rand.Text()[:6]),
		keys:     cancelKeys{sessions: make(map[cancelKey]*session)},
		profiles: make(map[profileKey]*profile), pools: make(map[poolKey]*connPool),
		ledger: make(ledger), refusals: make(map[string]int64),
	}
	if err := p.budgetDescriptors(cfg); err != nil {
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
	for _, address := range cfg.Listen {
		listener, err := Listen(p.ctx, address, false)
		if err != nil {
			return nil, err
		}
		p.listeners = append(p.listeners, listener)
	}
	for _, listener := range p.listeners {
		p.background.Go(func() { p.accept(listener) })
	}
	p.background.Go(p.keepHouse)
	return p, nil
}

// loopCount leaves half the processors to the kernel's networking and to logins.
func loopCount(cfg *config.Config) int {
	if cfg.Loops > 0 {
		return cfg.Loops
	}
	return max(1, runtime.GOMAXPROCS(0)/2)
}

// budgetDescriptors shares out the limit on open files, so that clients cannot
// take the descriptors that their server connections need.
func (p *Proxy) budgetDescriptors(cfg *config.Config) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return fmt.Errorf("read the limit on open files: %w", err)
	}
	files := int(min(limit.Cur, math.MaxInt32))
	p.lobby = make(lobby, min(max(files/8, 1), 8192))
	p.maxClients = files - files/4
	if cfg.Pool.Mode == config.Session {
		p.maxClients /= 2
	}
	return nil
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

// Draining reports whether Shutdown has been called.
func (p *Proxy) Draining() bool { return p.draining.Load() }

func (p *Proxy) nextWorker() *worker { return p.workers[int(p.turn.Add(1)%uint32(len(p.workers)))] }

// Addrs returns the addresses that the proxy is listening on.
func (p *Proxy) Addrs() []net.Addr {
	addrs := make([]net.Addr, len(p.listeners))
	for i, listener := range p.listeners {
		addrs[i] = listener.Addr()
	}
	return addrs
}

// Shutdown stops listening, and ends each client as soon as it is between
// transactions. When ctx ends it cuts off the rest, and says how many.
func (p *Proxy) Shutdown(ctx context.Context) (err error) {
	p.draining.Store(true)
	p.closeListeners()
	for p.clients.Load() > 0 && ctx.Err() == nil {
		p.eachSession(func(s *session) {
			if s.idle() && !s.inTransaction() {
				s.fatal(errShutdown)
			}
		})
		select {
		case <-ctx.Done():
		case <-time.After(drainPoll):
		}
	}
	if left := p.clients.Load(); left > 0 {
		err = errors.Join(fmt.Errorf("cut off %d clients", left), ctx.Err())
	}
	p.eachSession(func(s *session) { s.fatal(errShutdown) })
	p.halt()
	return err
}

func (p *Proxy) closeListeners() {
	for _, listener := range p.listeners {
		listener.Close()
	}
}

// halt stops everything that New has started.
func (p *Proxy) halt() {
	p.closeListeners()
	p.stop()
	for _, w := range p.workers {
		w.loop.Call(func() {
			for b := range w.backends {
				b.close()
			}
		})
		w.loop.Stop()
	}
	p.background.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	if g := p.current.Load(); g != nil {
		g.close()
		for _, s := range g.servers {
			s.close(p)
		}
	}
	for _, old := range p.retired {
		old.close()
	}
	p.retired = nil
	p.background.Wait()
}

// eachSession calls f with every session, on its loop, and waits for that.
func (p *Proxy) eachSession(f func(*session)) {
	for _, w := range p.workers {
		w.loop.Call(func() { w.eachSession(f) })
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

type pauses struct{}

func (pauses) covers(string) bool { return false }
