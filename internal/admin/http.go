// Package admin is what an operator sees of a running proxy: metrics, health
// and profiles over HTTP, and a console that speaks PostgreSQL's protocol.
package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pgshunt/pgshunt/internal/proxy"
)

// pingTimeout is how long an event loop may take to count as alive.
const pingTimeout = 5 * time.Second

// NewHandler serves the proxy's metrics with those of the other collectors,
// its health and readiness, and profiles while admin.pprof is set.
func NewHandler(p *proxy.Proxy, others ...prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{p}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(others...)

	alive := func(w http.ResponseWriter, r *http.Request) {
		ctx, stop := context.WithTimeout(r.Context(), pingTimeout)
		defer stop()
		if err := p.Ping(ctx); err != nil {
			http.Error(w, "an event loop does not answer: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", alive)
	// Readiness ignores the servers. Were it to follow them, a failover would
	// take every instance out of its load balancer just when clients should wait.
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if p.Draining() {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		alive(w, r)
	})
	// Not cmdline, which may hold a URL's password.
	for path, profile := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "symbol": pprof.Symbol, "trace": pprof.Trace} {
		mux.HandleFunc("/debug/pprof/"+path, func(w http.ResponseWriter, r *http.Request) {
			if !p.Config().Admin.Pprof {
				http.Error(w, "set admin.pprof to serve profiles", http.StatusNotFound)
				return
			}
			profile(w, r)
		})
	}
	return mux
}
