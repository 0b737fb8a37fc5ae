package app

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/pgshunt/pgshunt/internal/admin"
	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/proxy"
)

// web is the HTTP server of admin.listen.
type web struct {
	server   *http.Server
	listener net.Listener
}

func (a *App) serveAdmin(cfg *config.Config) error {
	if cfg.Admin.Listen == (config.Address{}) {
		return nil
	}
	listener, err := proxy.Listen(context.Background(), cfg.Admin.Listen, false)
	if err != nil {
		return err
	}
	a.web = &web{&http.Server{Handler: admin.NewHandler(a.proxy), ReadHeaderTimeout: 10 * time.Second}, listener}
	go a.web.server.Serve(listener)
	return nil
}

func (w *web) close() {
	if w != nil {
		w.server.Close()
	}
}
