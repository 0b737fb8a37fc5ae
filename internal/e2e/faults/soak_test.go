package faults

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

var soakTime = flag.Duration("soak", 0, "how long TestSoak mixes faults; by default it runs each once")

// resources is what must stay flat. The margins cover what varies between
// samples under a steady load, such as the connections that happen to be open.
var resources = []struct {
	metric string
	margin float64
}{
	{"go_goroutines", 6},
	{"process_open_fds", 8},
	{"go_memstats_heap_alloc_bytes", 1 << 20},
	{"process_resident_memory_bytes", 16 << 20},
}

// soak is a proxy in its own process, with a primary, a replica and a load.
type soak struct {
	t *testing.T
	site
	proxy            process
	primary, replica *pgtest.Server
	console          *pgx.Conn
	load             *load
	random           *rand.Rand
	revision         int
}

var faults = []struct {
	name string
	// failures is how many operations it may cost each client.
	failures int
	inflict  func(*soak)
}{
	{"restart", 1, func(s *soak) { check(s.t, s.primary.Restart(s.t.Context())) }},
	{"crash", 1, func(s *soak) { check(s.t, errors.Join(s.primary.Kill(), s.primary.Restart(s.t.Context()))) }},
	{"replica crash", 0, func(s *soak) { check(s.t, errors.Join(s.replica.Kill(), s.replica.Restart(s.t.Context()))) }},
	{"freeze", 0, func(s *soak) {
		check(s.t, s.primary.Freeze())
		time.Sleep(time.Duration(s.random.IntN(500)) * time.Millisecond)
		check(s.t, s.primary.Thaw())
	}},
	{"switchover", 0, (*soak).switchOver},
	{"reloads", 0, func(s *soak) {
		for range 10 {
			s.configure(s.t, s.nextConfig())
			check(s.t, errors.Join(syscall.Kill(s.proxy.PID, syscall.SIGHUP), run(s.t, s.console, "RELOAD")))
		}
	}},
	{"silent crowd", 0, func(s *soak) {
		defer gather(s.t, s.addr, 1000, nil).disperse()
		check(s.t, visit(s.t, s.load.url))
	}},
	{"garbage", 0, func(s *soak) { sendGarbage(s.t, s.addr, s.random, 50) }},
	{"vanishing clients", 0, func(s *soak) {
		for _, statement := range []string{"LISTEN news", "BEGIN; SELECT 1", "CREATE TEMP TABLE t ()", fmt.Sprintf("SET a.b = %d", s.random.Int())} {
			conn, err := pgx.Connect(s.t.Context(), s.load.url)
			check(s.t, err)
			check(s.t, errors.Join(run(s.t, conn, statement), conn.PgConn().Conn().Close()))
		}
	}},
}

// nextConfig changes the pool each time, and the server's URL every fifth.
func (s *soak) nextConfig() string {
	s.revision++
	return fmt.Sprintf("servers: {main: {url: '%s&connect_timeout=%d', replicas: [%q]}}\npool: {mode: transaction, size: %d}",
		s.primary.URL(""), 20+s.revision/5, s.replica.URL(""), 3+s.revision%2)
}

func (s *soak) switchOver() {
	t := s.t
	check(t, run(t, s.console, "PAUSE"))
	switchOver(t, s.primary, s.replica)
	check(t, s.primary.Close())
	s.primary, s.replica = s.replica, s.replica.NewReplica(t)
	s.configure(t, s.nextConfig())
	check(t, run(t, s.console, "RELOAD", "RESUME"))
}

// sample reads the proxy's resources, once what the faults left has had time to go.
func (s *soak) sample() proxytest.Metrics {
	time.Sleep(7 * time.Second)
	for range 2 { // a sync.Pool survives one collection
		proxytest.Get(s.t, s.web, "/debug/pprof/heap?gc=1")
	}
	return proxytest.Scrape(s.t, s.web)
}

func TestSoak(t *testing.T) {
	t.Parallel()
	s := &soak{t: t, primary: pgtest.New(t, pgtest.Options{Settings: map[string]string{"wal_keep_size": "48MB", "min_wal_size": "32MB"}}), random: rand.New(rand.NewPCG(8, 8))}
	s.replica = s.primary.NewReplica(t)
	s.site = newSite(t, s.nextConfig())
	s.proxy = s.start(t, 512)
	s.console = pgtest.Connect(t, urlAt(s.addr, "pgshunt"))
	s.load = startLoad(t, urlAt(s.addr, "postgres"))

	var samples []proxytest.Metrics
	for began := time.Now(); ; {
		for _, i := range s.random.Perm(len(faults)) {
			s.load.fault = faults[i].name
			faults[i].inflict(s)
			s.load.expectFailures(faults[i].failures)
		}
		if *soakTime == 0 {
			break
		}
		m := s.sample()
		samples = append(samples, m)
		t.Logf("%v: %d operations, %.0f goroutines, %.0f descriptors, %.1f MiB heap, %.1f MiB resident, %.1f s of CPU",
			time.Since(began).Round(time.Second), s.load.tickets.Load(), m["go_goroutines"], m["process_open_fds"],
			m["go_memstats_heap_alloc_bytes"]/(1<<20), m["process_resident_memory_bytes"]/(1<<20), m["process_cpu_seconds_total"])
		if time.Since(began) >= *soakTime && len(samples) >= minRounds {
			checkFlat(t, samples)
			break
		}
	}
	s.load.audit(s.primary.URL("postgres"))
}

// minRounds is a round to warm up, and enough for a median at each end.
const minRounds = 5

// checkFlat compares the medians of the first and last thirds of the samples.
func checkFlat(t *testing.T, samples []proxytest.Metrics) {
	t.Helper()
	samples = samples[1:]
	third := (len(samples) + 2) / 3
	for _, r := range resources {
		median := func(part []proxytest.Metrics) float64 {
			var values []float64
			for _, m := range part {
				values = append(values, m[r.metric])
			}
			slices.Sort(values)
			return values[len(values)/2]
		}
		first, last := median(samples[:third]), median(samples[len(samples)-third:])
		if t.Logf("%s: from %.0f to %.0f", r.metric, first, last); first == 0 || last > first+r.margin {
			t.Errorf("%s is missing, or has grown by more than %.0f", r.metric, r.margin)
		}
	}
}
