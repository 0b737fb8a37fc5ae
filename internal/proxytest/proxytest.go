// Package proxytest runs pgshunt inside a test's own process.
package proxytest

import (
	"context"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/pgshunt/pgshunt/internal/app"
	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/pgtest"
)

// Proxy is a running pgshunt, which stops with its test.
type Proxy struct {
	*app.App
	tb  testing.TB
	log logBuffer
}

// Start runs the configuration in yaml. Unless that says otherwise, it listens
// on a free loopback port and has two loops, so that connections move between
// them. The test fails if the proxy recovers from a panic.
func Start(tb testing.TB, yaml string) *Proxy {
	tb.Helper()
	p := &Proxy{tb: tb}
	log := slog.New(slog.NewTextHandler(&p.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	var err error
	if p.App, err = app.Start(p.Config(yaml), log, app.Options{Version: "test"}); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		ctx, stop := context.WithCancel(context.Background())
		stop()
		_ = p.Shutdown(ctx) // it only says how many clients were still connected
		if strings.Contains(p.Log(), "recovered from a panic") {
			tb.Error("the proxy panicked")
		}
		if tb.Failed() {
			tb.Logf("the proxy's log:\n%s", p.Log())
		}
	})
	return p
}

// Config parses yaml as Start does, for Reload.
func (p *Proxy) Config(yaml string) *config.Config {
	p.tb.Helper()
	for key, value := range map[string]string{"listen": "127.0.0.1:0", "loops": "2"} {
		if !strings.Contains("\n"+yaml, "\n"+key+":") {
			yaml += "\n" + key + ": " + value
		}
	}
	cfg, err := config.Parse([]byte(yaml), p.tb.TempDir())
	if err != nil {
		p.tb.Fatal(err)
	}
	return cfg
}

// Addr is the first address that the proxy listens on.
func (p *Proxy) Addr() string { return p.Addrs()[0].String() }

// URL reaches a database through the proxy, as the superuser of a pgtest server.
func (p *Proxy) URL(database string) string { return p.URLAs(pgtest.User, pgtest.Password, database) }

// URLAs is URL for another user.
func (p *Proxy) URLAs(user, password, database string) string {
	u := url.URL{
		Scheme: "postgres", User: url.UserPassword(user, password), Host: p.Addr(),
		Path: "/" + database, RawQuery: "sslmode=disable",
	}
	return u.String()
}

// Log returns all that the proxy has logged.
func (p *Proxy) Log() string {
	p.log.mu.Lock()
	defer p.log.mu.Unlock()
	return p.log.text.String()
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}
