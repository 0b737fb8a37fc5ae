// Package app assembles the whole product from a configuration: the proxy,
// and the handlers of the statements that it runs itself.
package app

import (
	"context"
	"log/slog"
	"net"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/plan"
	"github.com/pgshunt/pgshunt/internal/proxy"
)

// App is a running pgshunt.
type App struct {
	log   *slog.Logger
	proxy *proxy.Proxy
	web   *web
}

// Start returns once the proxy is listening.
func Start(cfg *config.Config, log *slog.Logger) (*App, error) {
	a := &App{log: log}
	rules, err := a.rules(cfg)
	if err != nil {
		return nil, err
	}
	if a.proxy, err = proxy.New(cfg, rules, log); err != nil {
		return nil, err
	}
	if err := a.serveAdmin(cfg); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *App) rules(cfg *config.Config) (proxy.Rules, error) {
	plans, err := plan.New(cfg, a.log)
	if err != nil {
		return proxy.Rules{}, err
	}
	return proxy.Rules{Handlers: []intercept.Handler{plans}, Servers: cfg.StepServers(), Close: plans.Close}, nil
}

// Addrs returns the addresses that clients connect to.
func (a *App) Addrs() []net.Addr { return a.proxy.Addrs() }

// Reload puts a new configuration into effect, or else leaves the old one running.
func (a *App) Reload(cfg *config.Config) error {
	rules, err := a.rules(cfg)
	if err != nil {
		return err
	}
	return a.proxy.Reload(cfg, rules)
}

// Shutdown drains clients until ctx ends, and then stops everything.
func (a *App) Shutdown(ctx context.Context) error {
	defer a.web.close()
	return a.proxy.Shutdown(ctx)
}
