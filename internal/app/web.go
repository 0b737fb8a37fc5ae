package app

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/pgshunt/pgshunt/internal/admin"
)

// These keep idle HTTP connections from holding descriptors.
const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
)

// lastRequestTime is how long requests under way get to finish.
const lastRequestTime = time.Second

// serveWeb starts the HTTP server of admin.listen.
func (a *App) serveWeb(listener net.Listener) {
	a.webAddr = listener.Addr()
	a.web = &http.Server{
		Handler:           admin.NewHandler(a.proxy, a.sources),
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(a.log.Handler(), slog.LevelDebug),
	}
	go a.web.Serve(listener) //nolint:errcheck // it returns only once it has been closed
}

func (a *App) closeWeb() {
	if a.web == nil {
		return
	}
	ctx, stop := context.WithTimeout(context.Background(), lastRequestTime)
	defer stop()
	if a.web.Shutdown(ctx) != nil {
		a.web.Close()
	}
}

// AdminAddr returns the address of admin.listen, or nil.
func (a *App) AdminAddr() net.Addr { return a.webAddr }
