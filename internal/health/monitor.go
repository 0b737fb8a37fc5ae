// Package health watches a primary and its replicas in the background.
//
// It samples the primary's WAL position and each replica's replay position, and
// turns them into an instant: the replica has every write acknowledged before
// it. So read-your-writes costs a client one clock reading per write, and one
// comparison per read.
package health

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// Connect opens a connection to a server, as any role.
type Connect func(context.Context) (*pgconn.PgConn, error)

// Options configures a [Monitor]. Only Primary is required.
type Options struct {
	// Primary is called again whenever the primary is lost, so that it can find
	// the successor in a list of hosts.
	Primary  Connect
	Replicas []Connect
	// OnChange is called, from one goroutine, with each new state of the
	// primary, the first included. A primary that has restarted or been replaced
	// always passes through another state than Up. It must not block.
	OnChange func(State)
	Log      *slog.Logger
	// Interval is the time between polls: by default 50 ms, or 1 s if there are
	// no replicas.
	Interval time.Duration
	// Timeout is how long a server may take to answer: by default 3 s.
	Timeout time.Duration
}

const (
	replicaInterval = 50 * time.Millisecond
	plainInterval   = time.Second
	defaultTimeout  = 3 * time.Second
	// redialPause spares a server that is refusing connections.
	redialPause = 500 * time.Millisecond
)

// A Monitor watches one primary and its replicas, over one connection to each.
// Its methods are safe for concurrent use, and only Close blocks.
type Monitor struct {
	primary  *primary
	replicas []*Replica
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// New starts a monitor. Until the first polls are answered the primary is
// [Unknown] and no replica is healthy.
func New(opts Options) *Monitor {
	log := cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	timeout := cmp.Or(opts.Timeout, defaultTimeout)
	interval := cmp.Or(opts.Interval, plainInterval)
	var wal *history
	if len(opts.Replicas) > 0 {
		interval, wal = cmp.Or(opts.Interval, replicaInterval), new(history)
	}

	ctx, stop := context.WithCancel(context.Background())
	m := &Monitor{stop: stop, primary: &primary{
		probe: probe{connect: opts.Primary, timeout: timeout},
		wal:   wal, onChange: opts.OnChange, log: log,
	}}
	m.running.Go(func() { m.primary.probe.run(ctx, interval, m.primary.poll, m.primary.fail) })
	for i, connect := range opts.Replicas {
		r := &Replica{probe: probe{connect: connect, timeout: timeout}, wal: wal, log: log.With("replica", i)}
		m.replicas = append(m.replicas, r)
		m.running.Go(func() { r.probe.run(ctx, interval, r.poll, r.fail) })
	}
	return m
}

// Primary returns the state of the primary at the last poll.
func (m *Monitor) Primary() State { return State(m.primary.state.Load()) }

// Replica returns the replica at index i of [Options.Replicas].
func (m *Monitor) Replica(i int) *Replica { return m.replicas[i] }

// Close stops the monitor and closes its connections. Every replica is then
// unhealthy, and OnChange is not called again.
func (m *Monitor) Close() {
	m.stop()
	m.running.Wait()
	for _, r := range m.replicas {
		r.forget()
	}
}
