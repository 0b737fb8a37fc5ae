// Package app assembles the whole product from a configuration: the proxy,
// and the handlers of the statements that it runs itself.
package app

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/pgshunt/pgshunt/internal/admin"
	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/listen"
	"github.com/pgshunt/pgshunt/internal/plan"
	"github.com/pgshunt/pgshunt/internal/proxy"
	"github.com/pgshunt/pgshunt/internal/source"
)

// Options is what an App has from its command line. The zero value will do.
type Options struct {
	// Load reads the configuration again, for Refresh.
	Load func() (*config.Config, error)
	// TakeOver asks for the sockets of the process that is listening already.
	TakeOver bool
	Version  string
	// Level, if set, follows log.level.
	Level *slog.LevelVar
}

// App is a running pgshunt.
type App struct {
	log     *slog.Logger
	options Options
	sockets *listen.Set
	proxy   *proxy.Proxy
	sources *source.Manager
	addrs   []net.Addr
	web     *http.Server
	webAddr net.Addr

	// refreshing keeps an earlier reading of the file from replacing a later one.
	refreshing sync.Mutex
	superseded chan struct{}
	stop       context.CancelFunc
}

// Start returns once the proxy is listening. If it fails, a process that it was
// to take over from carries on.
func Start(cfg *config.Config, log *slog.Logger, options Options) (_ *App, err error) {
	a := &App{log: log, options: options, superseded: make(chan struct{})}
	if a.sources, err = source.New(cfg, log); err != nil {
		return nil, err
	}
	addresses := slices.Clone(cfg.Listen)
	if cfg.Admin.Listen != (config.Address{}) {
		addresses = append(addresses, cfg.Admin.Listen)
	}
	if a.sockets, err = listen.Open(addresses, options.TakeOver, log); err != nil {
		return nil, err
	}
	err = a.install(cfg, func(rules proxy.Rules) (err error) {
		a.proxy, err = proxy.New(cfg, rules, log)
		return err
	})
	if err != nil {
		a.sockets.Abandon()
		return nil, err
	}
	a.serve(len(cfg.Listen))
	a.sources.Start()
	return a, nil
}

// serve puts the sockets to use: so many for clients, and then any for HTTP.
func (a *App) serve(forClients int) {
	listeners := a.sockets.Listeners
	for _, listener := range listeners[:forClients] {
		a.addrs = append(a.addrs, listener.Addr())
	}
	if len(listeners) > forClients {
		a.serveWeb(listeners[forClients])
	}
	a.proxy.Serve(listeners[:forClients], &admin.Console{Proxy: a.proxy, Log: a.log, Version: a.options.Version, Reload: a.Refresh})
	a.sockets.Commit()
	if old := a.sockets.Predecessor; old != nil {
		a.log.Info("took over from a running process")
		a.proxy.Succeed(old)
	}

	var running context.Context
	running, a.stop = context.WithCancel(context.Background())
	go func() {
		select {
		case successor := <-a.sockets.Successor():
			a.closeWeb() // or its "draining" would speak for the successor too
			close(a.superseded)
			a.proxy.Precede(successor)
		case <-running.Done():
		}
	}()
}

// install builds a configuration's rules for use, which must own them unless it fails.
func (a *App) install(cfg *config.Config, use func(proxy.Rules) error) error {
	rules, err := a.rules(cfg)
	if err != nil {
		return err
	}
	if err := use(rules); err != nil {
		rules.Close()
		return err
	}
	if a.options.Level != nil {
		a.options.Level.Set(cfg.Log.Level.Level())
	}
	if asked := cfg.Limits.Clients; asked != config.DefaultClients && a.ClientLimit() < asked {
		a.log.Warn("the limit on open files allows fewer clients than limits.clients; raise it with ulimit -n or LimitNOFILE",
			"asked", asked, "max_clients", a.ClientLimit())
	}
	return nil
}

func (a *App) rules(cfg *config.Config) (proxy.Rules, error) {
	plans, err := plan.New(cfg, a.log)
	if err != nil {
		return proxy.Rules{}, err
	}
	return proxy.Rules{Handlers: []intercept.Handler{a.sources.Handler(cfg), plans}, Servers: cfg.StepServers(), Close: plans.Close}, nil
}

// Addrs returns the addresses that clients connect to.
func (a *App) Addrs() []net.Addr { return a.addrs }

// ClientLimit is limits.clients, or as many as the limit on open files allows.
func (a *App) ClientLimit() int { return a.proxy.ClientLimit() }

// Config returns the configuration in effect.
func (a *App) Config() *config.Config { return a.proxy.Config() }

// Reload puts a new configuration into effect, or else leaves the old one running.
func (a *App) Reload(cfg *config.Config) error {
	return a.install(cfg, func(rules proxy.Rules) error {
		err := a.proxy.Reload(cfg, rules)
		if err == nil {
			a.sources.Reload(cfg)
		}
		return err
	})
}

// Refresh reads the configuration again, reloads it, and logs the outcome.
func (a *App) Refresh() (err error) {
	a.refreshing.Lock()
	defer a.refreshing.Unlock()
	cfg := a.Config() // with nothing to load, the files that it names may still have changed
	if a.options.Load != nil {
		cfg, err = a.options.Load()
	}
	if err == nil {
		err = a.Reload(cfg)
	}
	if err != nil {
		a.log.Error("reload failed; the old configuration stays", "error", err)
		return err
	}
	a.log.Info("reloaded")
	return nil
}

// Superseded is closed when another process has taken over the sockets, after
// which the caller should call Shutdown.
func (a *App) Superseded() <-chan struct{} { return a.superseded }

// Shutdown drains clients until ctx ends, and then stops everything.
func (a *App) Shutdown(ctx context.Context) error {
	defer a.stop()
	defer a.sources.Close()
	defer a.closeWeb()
	a.sockets.Withdraw()
	return a.proxy.Shutdown(ctx)
}

// Snapshot returns the proxy's counters and gauges.
func (a *App) Snapshot() *proxy.Snapshot { return a.proxy.Snapshot() }
