package admin_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

func (r rig) scrape(t *testing.T) proxytest.Metrics {
	t.Helper()
	return proxytest.Scrape(t, r.AdminAddr().String())
}

func TestMetrics(t *testing.T) {
	r := start(t, pooled)
	r.connect(t, "CREATE TABLE t (i int)", "INSERT INTO t VALUES (1)", "INSERT INTO t SELECT 2 FROM pg_sleep(0.01)", "SELECT pg_advisory_lock(1)")
	expect(t, pgerr.InvalidPassword, tryLogin(t, r.URLAs(pgtest.User, "wrong", r.database)))
	r.await(t, "HEALTH", map[string]string{"state": "up"})
	r.await(t, "POOLS", map[string]string{"sv_pinned": "1"})

	m := r.scrape(t)
	for _, c := range []struct {
		name, labels string
		want         float64
	}{
		{"pgshunt_queries_total", r.database, 4},
		{"pgshunt_query_duration_seconds_count", `command="INSERT",node="primary",server="main"`, 2},
		{"pgshunt_pins", `reason="advisory_lock"`, 1},
		{"pgshunt_pins", `reason="listen"`, 0},
		{"pgshunt_pool_connections", `state="pinned"`, 1},
		{"pgshunt_pool_clients", r.database, 1},
		{"pgshunt_refused_logins_total", `sqlstate="28P01"`, 1},
		{"pgshunt_server_up", `server="main"`, 1},
	} {
		if got := m.Sum(c.name, c.labels); got != c.want {
			t.Errorf("%s{%s} = %v, want %v", c.name, c.labels, got, c.want)
		}
	}
	if quick := m[`pgshunt_query_duration_seconds_bucket{command="INSERT",node="primary",server="main",le="0.0064"}`]; quick > 1 {
		t.Error("an INSERT of 10 ms is in the bucket for 6.4 ms")
	}
	if m["go_goroutines"] == 0 {
		t.Error("the Go runtime's metrics are missing")
	}
}

func TestCountersOutliveTheirPool(t *testing.T) {
	r := start(t, pooled)
	expect(t, "", r.connect(t, "SELECT 1", "SELECT 2").Close(t.Context()))
	r.await(t, "STATS", map[string]string{"total_query_count": "2"})
	before := r.scrape(t)

	expect(t, "", r.Reload(r.Config(serverConfig(r.pg.URL("")+"&connect_timeout=20")+adminConfig+pooled)))
	pgtest.Eventually(t, "the pool is dropped", func() bool { return r.find(t, "POOLS", nil) == nil })
	after := r.scrape(t)
	for series, value := range before {
		if counter := strings.Contains(series, "_total") || strings.Contains(series, "_duration_"); counter && after[series] < value && strings.HasPrefix(series, "pgshunt_") {
			t.Errorf("%s fell from %v to %v", series, value, after[series])
		}
	}
	r.connect(t, "SELECT 3")
	r.await(t, "STATS", map[string]string{"total_query_count": "3"})
}

func TestHealthAndProfiles(t *testing.T) {
	r := start(t, pooled)
	status := func(path string) int {
		status, _ := proxytest.Get(t, r.AdminAddr().String(), path)
		return status
	}
	check := func(want map[string]int) {
		t.Helper()
		for path, code := range want {
			if got := status(path); got != code {
				t.Errorf("%s: status %d, want %d", path, got, code)
			}
		}
	}
	check(map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusOK, "/debug/pprof/heap": http.StatusNotFound})
	expect(t, "", r.Reload(r.Config(serverConfig(r.pg.URL(""))+pooled+"admin: {listen: '127.0.0.1:0', pprof: true}")))
	check(map[string]int{"/debug/pprof/heap": http.StatusOK, "/debug/pprof/cmdline": http.StatusNotFound})

	busy := r.connect(t, "BEGIN")
	stopped := background(func() error { return r.Shutdown(t.Context()) })
	pgtest.Eventually(t, "it is not ready", func() bool { return status("/readyz") == http.StatusServiceUnavailable })
	check(map[string]int{"/healthz": http.StatusOK, "/metrics": http.StatusOK})
	expect(t, "", run(t, busy, "COMMIT"))
	expect(t, "", <-stopped)
}
