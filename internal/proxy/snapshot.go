package proxy

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/health"
	"github.com/pgshunt/pgshunt/internal/loop"
	"github.com/pgshunt/pgshunt/internal/stats"
	"github.com/pgshunt/pgshunt/router"
)

// maxLedger bounds the names that dropped pools' counters are kept under, for
// sites that make a database or a user for every job.
const maxLedger = 1000

// Snapshot is the proxy's counters and gauges. Its parts are read one after
// another, so under load they need not add up exactly.
type Snapshot struct {
	// Clients includes those that are LoggingIn, and Strangers is the
	// connections that have yet to say who they are.
	Clients, LoggingIn, Strangers int
	ClientLimit                   int
	// Paused lists the paused databases, and may have AllDatabases.
	Paused []string
	// Refusals counts refused logins by SQLSTATE.
	Refusals map[string]int64
	// Pins counts pinned connections by reason. One can have several.
	Pins  map[string]int
	Pools []*PoolStatus
	Nodes []NodeStatus
}

// NodeName names a server's primary or one of its replicas.
type NodeName struct {
	// Node is "primary", or "replica1" and so on.
	Server, Node string
}

// PoolName names a pool. The counters of long-gone pools are under a name with
// no database and user.
type PoolName struct {
	NodeName
	Database, User string
}

// Totals is a reading of a pool's counters.
type Totals [stats.NumCounters]int64

// Add adds other to t.
func (t *Totals) Add(other *Totals) {
	for i := range t {
		t[i] += other[i]
	}
}

// PoolStatus sums up the pools of one name. Its Totals never go down.
type PoolStatus struct {
	PoolName
	Totals Totals
	// Open is false once nothing but the Totals is left.
	Open   bool
	Paused bool
	// Clients counts each client at its home server's primary. Waiting counts
	// clients wherever they wait.
	Clients, Waiting int
	LongestWait      time.Duration
	// These count server connections. Active includes Pinned.
	Active, Idle, Dialing, Pinned int
}

// Add adds another pool's counts to s, which keeps its name.
func (s *PoolStatus) Add(other *PoolStatus) {
	s.Totals.Add(&other.Totals)
	s.Open, s.Paused = s.Open || other.Open, s.Paused || other.Paused
	s.LongestWait = max(s.LongestWait, other.LongestWait)
	s.Clients += other.Clients
	s.Waiting += other.Waiting
	s.Active += other.Active
	s.Idle += other.Idle
	s.Dialing += other.Dialing
	s.Pinned += other.Pinned
}

// NodeStatus is a node's health and latencies.
type NodeStatus struct {
	NodeName
	// Hosts is the addresses in its URL, and Address the one that its health
	// check last reached, if it has one.
	Hosts, Address string
	// State is a health.State's name. A replica is up while it can take reads.
	State string
	// Lag is health.UnknownLag for a primary.
	Lag       time.Duration
	Latencies map[router.Command]*stats.Distribution
}

func (n *node) name() NodeName {
	if n.isReplica() {
		return NodeName{n.server.name, "replica" + strconv.Itoa(n.replica+1)}
	}
	return NodeName{n.server.name, "primary"}
}

func (p *connPool) name() PoolName {
	const unreadable = "\uFFFD" // a name is in its client's encoding, and a label in UTF-8
	return PoolName{p.node.name(), strings.ToValidUTF8(p.database, unreadable), strings.ToValidUTF8(p.user, unreadable)}
}

func (p *connPool) totals() *Totals {
	var sum Totals
	for i := range p.byWorker {
		for counter := range sum {
			sum[counter] += p.byWorker[i][counter].Load()
		}
	}
	return &sum
}

// ledger keeps the counters of pools that have been dropped.
type ledger map[PoolName]Totals

func (l ledger) keep(p *connPool) {
	name, totals := p.name(), p.totals()
	if *totals == (Totals{}) {
		return
	}
	if _, known := l[name]; !known && len(l) >= maxLedger {
		name.Database, name.User = "", ""
	}
	sum := l[name]
	sum.Add(totals)
	l[name] = sum
}

// poolStatuses gathers pools by name.
type poolStatuses map[PoolName]*PoolStatus

func (m poolStatuses) at(name PoolName) *PoolStatus {
	if m[name] == nil {
		m[name] = &PoolStatus{PoolName: name}
	}
	return m[name]
}

// Snapshot reads the counters and gauges. Its time on the event loops grows
// with the number of server connections, not of clients.
func (p *Proxy) Snapshot() *Snapshot {
	g := p.current.Load()
	snapshot := &Snapshot{Clients: int(p.clients.Load()), ClientLimit: p.ClientLimit(), Pins: make(map[string]int)}
	visitors, strangers := p.lobby.size()
	snapshot.LoggingIn, snapshot.Strangers = visitors-strangers, strangers
	for _, name := range g.config.ServerNames() {
		for _, n := range g.servers[name].nodes() {
			snapshot.Nodes = append(snapshot.Nodes, n.status())
		}
	}
	pools := p.readPools(snapshot)
	for _, w := range p.workers {
		w.survey(pools, snapshot.Pins)
	}
	snapshot.Pools = slices.SortedFunc(maps.Values(pools), func(a, b *PoolStatus) int {
		return cmp.Or(cmp.Compare(a.Database, b.Database), cmp.Compare(a.User, b.User),
			cmp.Compare(a.Server, b.Server), cmp.Compare(a.Node, b.Node))
	})
	return snapshot
}

// ClientLimit is limits.clients, or as many as the limit on open files allows.
func (p *Proxy) ClientLimit() int { return p.budget.clients(p.config()) }

// readPools returns the pools, and puts in the snapshot the rest of what
// Proxy.mu guards. It only copies under that lock, which a loop takes whenever
// a client leaves.
func (p *Proxy) readPools(snapshot *Snapshot) poolStatuses {
	type census struct {
		home    *connPool
		clients int
	}
	p.mu.Lock()
	snapshot.Refusals = maps.Clone(p.refusals)
	paused := pauses{databases: maps.Clone(p.paused.databases)}
	gone, open := maps.Clone(p.ledger), slices.Collect(maps.Values(p.pools))
	homes := make([]census, 0, len(p.profiles))
	for _, pr := range p.profiles {
		homes = append(homes, census{pr.home.primary, pr.clients})
	}
	p.mu.Unlock()

	snapshot.Paused = slices.Sorted(maps.Keys(paused.databases))
	pools := make(poolStatuses, len(open)+len(gone))
	for name, totals := range gone {
		pools.at(name).Totals = totals
	}
	for _, pool := range open {
		status := pools.at(pool.name())
		status.Open, status.Paused = true, paused.covers(pool.database)
		pool.report(status)
	}
	for _, c := range homes {
		pools.at(c.home.name()).Clients += c.clients
	}
	return pools
}

// survey counts what only the worker's loop can see.
func (w *worker) survey(pools poolStatuses, pins map[string]int) {
	w.inspectBackends(func(b *backend) {
		for reason := range b.pins.Names() {
			pins[reason]++
		}
	})
	w.loop.Call(func() {
		for _, sh := range w.shares {
			// Its one claim stands for all its clients. While it has a flight they
			// are only waiting for the next batch.
			if sh.claim != nil && sh.flights == 0 && !sh.queue.empty() {
				pools.at(sh.pool.name()).Waiting += sh.queue.len() - 1
			}
		}
	})
}

// report adds the pool's counts to a status.
func (p *connPool) report(status *PoolStatus) {
	counts := p.Counts()
	status.Totals.Add(p.totals())
	status.Active += max(int(p.connections.Load())-counts.Idle-counts.Dialing, counts.Busy)
	status.Idle += counts.Idle
	status.Dialing += counts.Dialing
	status.Pinned += counts.Pinned
	status.Waiting += counts.Waiting
	if counts.Waiting > 0 {
		status.LongestWait = max(status.LongestWait, clock.Now()-counts.WaitingSince)
	}
}

func (n *node) status() NodeStatus {
	status := NodeStatus{
		NodeName: n.name(), Hosts: n.upstream.String(),
		State: health.Unknown.String(), Lag: health.UnknownLag,
		Latencies: make(map[router.Command]*stats.Distribution),
	}
	if address := n.monitored.Load(); address != nil {
		status.Address = *address
	}
	switch m := n.server.monitor.Load(); {
	case m == nil:
	case !n.isReplica():
		status.State = m.Primary().String()
	case m.Replica(n.replica).Healthy():
		status.State, status.Lag = health.Up.String(), m.Replica(n.replica).Lag()
	default:
		status.State = health.Down.String()
	}
	for i := range n.latencies {
		for command := range router.Command(router.NumCommands) {
			if h := n.latencies[i][command].Load(); h != nil {
				if status.Latencies[command] == nil {
					status.Latencies[command] = new(stats.Distribution)
				}
				status.Latencies[command].Add(h)
			}
		}
	}
	return status
}

// Ping waits until every event loop has shown that it is running.
func (p *Proxy) Ping(ctx context.Context) error {
	answers := make(chan struct{}, len(p.workers))
	for _, w := range p.workers {
		if !w.loop.Post(loop.Func(func() { answers <- struct{}{} })) {
			return errStopped
		}
	}
	for range p.workers {
		select {
		case <-answers:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
