package health

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/pgtest"
)

const (
	quickly = 5 * time.Millisecond
	// patience is a timeout that a loaded machine does not reach.
	patience = time.Minute
)

func dial(url string) Connect {
	return func(ctx context.Context) (*pgconn.PgConn, error) { return pgconn.Connect(ctx, url) }
}

// newPrimary starts a server that has a role with no rights, for the monitor.
func newPrimary(t *testing.T) *pgtest.Server {
	t.Helper()
	s := pgtest.New(t, pgtest.Options{Settings: map[string]string{"autovacuum": "off"}})
	s.MustExec(t, "postgres", "CREATE ROLE watcher LOGIN PASSWORD 'x'; CREATE TABLE t (n int)")
	return s
}

func watcherURL(s *pgtest.Server) string { return s.URLAs("watcher", "x", "postgres") }

// firstPrimary is the URL of whichever of two servers takes writes.
func firstPrimary(a, b *pgtest.Server) string {
	return strings.Replace(watcherURL(a), a.Addr(), a.Addr()+","+b.Addr(), 1) + "&target_session_attrs=primary"
}

func watch(t *testing.T, opts Options) *Monitor {
	t.Helper()
	m := New(opts)
	t.Cleanup(m.Close)
	return m
}

func awaitCaughtUp(t *testing.T, r *Replica) {
	t.Helper()
	now := clock.Now()
	pgtest.Eventually(t, "the replica has caught up", func() bool { return r.CaughtUpTo() > now })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func query[T any](t *testing.T, conn *pgx.Conn, sql string) (value T) {
	t.Helper()
	must(t, conn.QueryRow(t.Context(), sql).Scan(&value))
	return value
}

func execute(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	must(t, conn.PgConn().Exec(t.Context(), sql).Close())
}

func TestReplicaProgress(t *testing.T) {
	t.Parallel()
	primary := newPrimary(t)
	replica := primary.NewReplica(t)
	m := watch(t, Options{Primary: dial(watcherURL(primary)), Replicas: []Connect{dial(watcherURL(replica))}, Interval: quickly, Timeout: patience})
	r := m.Replica(0)
	writer, reader := pgtest.Connect(t, primary.URL("postgres")), pgtest.Connect(t, replica.URL("postgres"))

	t.Run("has every acknowledged write", func(t *testing.T) {
		for n := 1; n <= 30; n++ {
			execute(t, writer, fmt.Sprintf("SET synchronous_commit = %t; INSERT INTO t VALUES (1)", n%10 != 5))
			awaitCaughtUp(t, r)
			if got := query[int](t, reader, "SELECT count(*) FROM t"); got != n {
				t.Fatalf("the replica has %d of %d rows", got, n)
			}
		}
	})
	t.Run("stands still while replay is paused", func(t *testing.T) {
		execute(t, reader, "SELECT pg_wal_replay_pause()")
		pgtest.Eventually(t, "replay has paused", func() bool {
			return query[string](t, reader, "SELECT pg_get_wal_replay_pause_state()") == "paused"
		})
		execute(t, writer, "INSERT INTO t VALUES (1)")
		wrote := clock.Now()
		pgtest.Eventually(t, "the lag shows", func() bool { return r.Lag() > 300*time.Millisecond })
		if r.CaughtUpTo() > wrote || !r.Healthy() {
			t.Errorf("caught up to %v after a write at %v; healthy %t", r.CaughtUpTo(), wrote, r.Healthy())
		}
		execute(t, reader, "SELECT pg_wal_replay_resume()")
		awaitCaughtUp(t, r)
		pgtest.Eventually(t, "the lag is gone", func() bool { return r.Lag() < 300*time.Millisecond })
	})
	t.Run("gets past WAL that nothing commits", func(t *testing.T) {
		// Left alone the primary would flush this within 15 s, so look for the nudge.
		execute(t, writer, "BEGIN; INSERT INTO t VALUES (1)")
		defer execute(t, writer, "ROLLBACK")
		const nextXID = "SELECT txid_snapshot_xmax(txid_current_snapshot())"
		for before := query[int64](t, writer, nextXID); query[int64](t, writer, nextXID) == before; {
			execute(t, writer, "INSERT INTO t VALUES (1)")
			began := clock.Now()
			awaitCaughtUp(t, r)
			if clock.Now()-began > 10*time.Second && query[int64](t, writer, nextXID) == before {
				t.Fatal("the monitor waited for the primary to flush by itself")
			}
		}
		awaitCaughtUp(t, r)
	})
	t.Run("gets past a segment header", func(t *testing.T) {
		// Any later record would mask the fault, so look at the position itself.
		pgtest.Eventually(t, "a switch is sampled as the segment's end", func() bool {
			execute(t, writer, "INSERT INTO t VALUES (1)")
			execute(t, writer, "SELECT pg_switch_wal()")
			awaitCaughtUp(t, r)
			return r.wal.standing(0).latest.inserted%(1<<20) == 0
		})
	})
	t.Run("is forgotten while the replica is down", func(t *testing.T) {
		must(t, replica.Stop())
		pgtest.Eventually(t, "the replica is unhealthy", func() bool { return !r.Healthy() && r.CaughtUpTo() == 0 && r.Lag() == UnknownLag })
		must(t, replica.Restart(t.Context()))
		awaitCaughtUp(t, r)
		pgtest.Eventually(t, "the replica is healthy", r.Healthy)
	})
}

func TestFailover(t *testing.T) {
	t.Parallel()
	old := newPrimary(t)
	heir, forked := old.NewReplica(t), old.NewReplica(t)
	m := watch(t, Options{
		Primary:  dial(firstPrimary(old, heir)),
		Replicas: []Connect{dial(watcherURL(heir)), dial(watcherURL(forked))},
		Interval: quickly, Timeout: patience,
	})
	awaitCaughtUp(t, m.Replica(0))

	must(t, heir.Promote(t.Context()))
	pgtest.Eventually(t, "the promoted replica is unhealthy", func() bool { return !m.Replica(0).Healthy() })
	old.MustExec(t, "postgres", "INSERT INTO t SELECT generate_series(1, 20000)")
	awaitCaughtUp(t, m.Replica(1))

	must(t, old.Kill())
	killed := clock.Now()
	pgtest.Eventually(t, "the fork is noticed", func() bool {
		if at := m.Replica(1).CaughtUpTo(); at > killed {
			t.Fatalf("a replica of the old primary is caught up to %v, after the failover at %v", at, killed)
		}
		return !m.Replica(1).Healthy()
	})
	pgtest.Eventually(t, "the new primary is up", func() bool { return m.Primary() == Up })
}

func TestReplicaOfAnotherSystem(t *testing.T) {
	t.Parallel()
	r := &Replica{wal: new(history), log: discard, system: "2"}
	r.wal.add(lineage{system: "1", timeline: "1"}, sample{at: 1, inserted: 100, flushed: 100})
	if r.judge(100, 2); r.Healthy() || r.CaughtUpTo() != 0 {
		t.Error("a replica of another system counts")
	}

	p := probe{connect: dial(watcherURL(newPrimary(t))), timeout: patience}
	defer p.hangUp()
	must(t, p.try(t.Context(), func(ctx context.Context, _ bool) error {
		id, err := p.systemID(ctx)
		if id == "" {
			t.Error("an ordinary role cannot read the system identifier")
		}
		return err
	}))
}

// changes records what OnChange is told.
type changes struct {
	mu     sync.Mutex
	states []State
}

func (c *changes) add(s State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.states = append(c.states, s)
}

// through waits for a state, and returns the changes up to and including it.
func (c *changes) through(t *testing.T, want State) (states []State) {
	t.Helper()
	pgtest.Eventually(t, "the primary is "+want.String(), func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		i := slices.Index(c.states, want)
		states, c.states = c.states[:i+1], c.states[i+1:]
		return i >= 0
	})
	return states
}

func TestPrimaryStates(t *testing.T) {
	t.Parallel()
	server := newPrimary(t)
	var seen changes
	watch(t, Options{Primary: dial(watcherURL(server)), OnChange: seen.add, Interval: quickly, Timeout: patience})
	seen.through(t, Up)

	const hangUp = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'watcher'"
	admin := pgtest.Connect(t, server.URL("postgres"))
	first := query[int](t, admin, "SELECT pid FROM pg_stat_activity WHERE usename = 'watcher'")
	execute(t, admin, hangUp)
	pgtest.Eventually(t, "the monitor is polling again", func() bool {
		return query[bool](t, admin, fmt.Sprintf("SELECT count(*) > 0 FROM pg_stat_activity WHERE usename = 'watcher' AND query LIKE '%%recovery%%' AND pid <> %d", first))
	})
	execute(t, admin, "ALTER ROLE watcher NOLOGIN")
	execute(t, admin, hangUp)
	if got := seen.through(t, Unknown); len(got) != 1 {
		t.Errorf("a lost connection and a refused login gave %v", got)
	}
	execute(t, admin, "ALTER ROLE watcher LOGIN")
	seen.through(t, Up)

	must(t, server.Restart(t.Context()))
	seen.through(t, Down)
	seen.through(t, Up)
}

func TestStandbyAndFrozenServers(t *testing.T) {
	t.Parallel()
	primary := newPrimary(t)
	replica := primary.NewReplica(t)
	var seen changes
	m := watch(t, Options{
		Primary: dial(watcherURL(replica)), Replicas: []Connect{dial(watcherURL(replica))},
		OnChange: seen.add, Interval: quickly, Timeout: time.Second,
	})
	seen.through(t, Standby)
	pgtest.Eventually(t, "the replica is healthy", m.Replica(0).Healthy)

	must(t, replica.Freeze())
	pgtest.Eventually(t, "the freeze is noticed", func() bool { return m.Primary() == Down && !m.Replica(0).Healthy() })
	must(t, replica.Thaw())
	must(t, replica.Promote(t.Context()))
	seen.through(t, Up)
}
