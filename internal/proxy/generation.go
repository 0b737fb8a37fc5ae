package proxy

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/catalog"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/login"
	"github.com/pgshunt/pgshunt/internal/upstream"
	"github.com/pgshunt/pgshunt/router"
)

// Rules is what a configuration adds to plain proxying: the statements that
// the proxy runs itself.
type Rules struct {
	// Handlers are asked in order.
	Handlers []intercept.Handler
	// Servers lists the servers that their statements may use besides the one
	// that they are routed to.
	Servers []string
	// Close, if set, is called once they are no longer in use.
	Close func()
}

// generation is one configuration, with all that is derived from it. A reload
// swaps in a new one whole.
type generation struct {
	config  *config.Config
	gate    *login.Gate
	table   *router.Table
	servers map[string]*server

	rules  Rules
	wanted router.CommandSet

	// users counts the logins and jobs that need the gate and the rules open.
	users atomic.Int32
}

// newGeneration keeps the servers of old, which may be nil, that have not changed.
func (p *Proxy) newGeneration(cfg *config.Config, rules Rules, old *generation) (*generation, error) {
	gate, err := login.NewGate(cfg, p.log)
	if err != nil {
		return nil, err
	}
	g := &generation{
		config: cfg, gate: gate, table: router.NewTable(cfg.Routes),
		servers: make(map[string]*server), rules: rules,
	}
	for name, entry := range cfg.Servers {
		if old != nil && old.servers[name] != nil && old.servers[name].matches(entry) {
			g.servers[name] = old.servers[name]
			g.servers[name].adoptCertificates(entry)
		} else {
			g.servers[name] = p.newServer(entry)
		}
		g.servers[name].maxLag.Store(int64(entry.MaxLag))
	}
	for c := range router.Command(router.NumCommands) {
		if slices.ContainsFunc(g.rules.Handlers, func(h intercept.Handler) bool { return h.Wants(c) }) {
			g.wanted.Add(c)
		}
	}
	return g, nil
}

func (g *generation) close() {
	g.gate.Close()
	if g.rules.Close != nil {
		g.rules.Close()
	}
}

// pools reports whether a client shares its server connections. Only PostgreSQL
// can be asked for a session's state, so the client's home server must be that.
func (g *generation) pools(client *login.Client) bool {
	if g.config.Pool.Mode != config.Transaction || client.Replication {
		return false
	}
	home := g.servers[g.table.For(client.User, client.Database).Home()]
	return home != nil && home.isPostgres()
}

// wants reports whether a handler may claim the text.
func (g *generation) wants(sh *shape) bool {
	if len(sh.Statements) <= 1 {
		return g.wanted.Has(sh.command)
	}
	return slices.ContainsFunc(sh.Statements, func(st router.Statement) bool { return g.wanted.Has(st.Command) })
}

// profileKey is what decides how a client is served.
type profileKey struct {
	generation *generation
	identity
	// pooled says that its server connections are shared with others.
	pooled      bool
	replication bool
}

// profile is a generation as it applies to some clients. It never changes.
type profile struct {
	profileKey
	// tracked says that the client's state has to follow it between connections.
	tracked bool
	// shared says that its reads may go in shared pipelines.
	shared bool
	// console says that its statements are all for the console's handler.
	console bool

	home    *target
	routes  [router.NumCommands]*target
	targets map[string]*target

	// clients is guarded by Proxy.mu.
	clients int
}

// target is a server as a profile's clients reach it.
type target struct {
	server   *server
	primary  *connPool
	replicas []*connPool
	// catalog is nil where no read is ever treated as plain.
	catalog *catalog.Catalog
}

// plan says which servers a client would use, home first, before it has logged in.
func (k profileKey) plan() (names []string, tracked bool, err error) {
	g := k.generation
	routes := g.table.For(k.user, k.database)
	if routes.Home() == "" {
		return nil, false, errNoRoutes(k.user, k.database)
	}
	if k.replication {
		return []string{routes.Home()}, false, nil
	}
	names = slices.Clone(routes.Servers())
	for _, name := range g.rules.Servers {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, k.pooled || len(names) > 1 || len(g.servers[names[0]].replicas) > 0, nil
}

// join counts a client in its profile, which it makes if need be. Unless the
// credential is fresh from a login, a pool that has one keeps its own.
func (p *Proxy) join(key profileKey, fixed []upstream.Param, credential upstream.Credential, fresh bool) (*profile, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pr := p.profiles[key]
	if pr == nil {
		names, tracked, err := key.plan()
		if err != nil {
			return nil, err
		}
		pr = &profile{
			profileKey: key, tracked: tracked, shared: key.pooled && key.generation.config.Pool.ShareReads,
			targets: make(map[string]*target),
		}
		for _, name := range names {
			pr.targets[name] = p.newTarget(pr, key.generation.servers[name], fixed)
		}
		pr.home = pr.targets[names[0]]
		routes := key.generation.table.For(key.user, key.database)
		for c := range router.Command(router.NumCommands) {
			if name, ok := routes.Server(c); key.replication {
				pr.routes[c] = pr.home
			} else if ok {
				pr.routes[c] = pr.targets[name]
			}
		}
		p.profiles[key] = pr
	}
	pr.clients++
	for _, t := range pr.targets {
		for _, pool := range t.pools() {
			if fresh || pool.credential.Load() == nil {
				pool.credential.Store(&credential)
			}
			pool.lastLogin = clock.Now()
		}
		t.server.latest.Store(t.primary)
		if pr.pooled || len(t.replicas) > 0 {
			t.server.watch(p)
		}
	}
	return pr, nil
}

func (t *target) pools() []*connPool { return append([]*connPool{t.primary}, t.replicas...) }

// newTarget shares pools and catalogs with other profiles. The caller holds Proxy.mu.
func (p *Proxy) newTarget(pr *profile, s *server, fixed []upstream.Param) *target {
	poolOn := func(n *node) *connPool {
		key := poolKey{n, identity{pr.user, n.upstream.Database(pr.database), pr.fixed}}
		if p.pools[key] == nil {
			p.pools[key] = newConnPool(p, n, key.identity, fixed)
			p.pools[key].SetPaused(p.paused.covers(key.database))
		}
		return p.pools[key]
	}
	t := &target{server: s, primary: poolOn(s.primary)}
	if !pr.tracked {
		return t
	}
	for _, n := range s.replicas {
		t.replicas = append(t.replicas, poolOn(n))
	}
	if database := t.primary.database; s.isPostgres() && !s.retired() && (pr.pooled || len(s.replicas) > 0) {
		if s.catalogs[database] == nil {
			s.catalogs[database] = catalog.New(func(ctx context.Context) (*pgconn.PgConn, error) {
				return s.primary.connectForLookup(ctx, database, t.primary)
			}, p.log.With("server", s.name, "database", database))
		}
		t.catalog = s.catalogs[database]
	}
	return t
}

type poolKey struct {
	node *node
	identity
}

// successor moves a client to the current generation. It fails, and leaves
// the client where it is, if that has no route for it.
func (p *Proxy) successor(old *profile) (*profile, error) {
	key, home := old.profileKey, old.home.primary
	key.generation = p.current.Load()
	next, err := p.join(key, home.fixedParams, *home.credential.Load(), false)
	if err == nil {
		p.leave(old)
	}
	return next, err
}

func (p *Proxy) leave(pr *profile) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pr.clients--
}
