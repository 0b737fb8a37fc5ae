package proxy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/state"
)

// inspectionBatch is how many clients, connections or rows a report may put
// through a loop before that serves its clients again.
const inspectionBatch = 256

// Link is what is shown of any connection, from a client or to a server.
type Link struct {
	User, Database, Application string
	// Replication is "none", "logical" or "physical".
	Replication string
	TLS         bool
	// Age is the time since its login.
	Age time.Duration
	// Prepared counts its named prepared statements.
	Prepared int
	Pins     state.Pins
	// Client is a client's ID, and Backend a server connection's. Each has the
	// other's too while they are joined; a shared pipeline has no one client.
	Client  uint64
	Backend BackendID
}

// BackendID names a server connection. It is zero for none.
type BackendID struct {
	NodeName
	PID uint32
}

// ClientStatus describes one client.
type ClientStatus struct {
	Link
	// Addr is not valid for a Unix socket.
	Addr          netip.AddrPort
	InTransaction bool
	// Quiet is the time since it was last answered.
	Quiet time.Duration
	// Waiting is how long it has waited for a server connection, if it is waiting.
	Waiting time.Duration
}

// ConnStatus describes one server connection.
type ConnStatus struct {
	Link
	Address string
	// Idle says that it is in its pool, Shared that it carries a shared pipeline,
	// and Outdated that it will be closed after its present use.
	Idle, Shared, Outdated bool
}

// Clients lists the clients that have logged in, oldest first.
func (p *Proxy) Clients() []*ClientStatus {
	list, now := make([]*ClientStatus, 0, p.clients.Load()), clock.Now()
	for _, w := range p.workers {
		inspect(w, func() []*session { return slices.Clone(w.sessions) }, func(s *session) {
			if s.phase != ended {
				list = append(list, s.clientStatus(now))
			}
		})
	}
	slices.SortFunc(list, func(a, b *ClientStatus) int { return cmp.Compare(b.Age, a.Age) })
	return list
}

func (s *session) clientStatus(now time.Duration) *ClientStatus {
	status := &ClientStatus{
		Link: Link{
			User: s.profile.user, Database: s.profile.database, Application: s.told.Get("application_name"),
			Replication: s.profile.home.primary.replicationKind(), TLS: s.info.tls, Age: now - s.info.connected,
			Prepared: len(s.handles), Pins: s.pins(), Client: s.id,
		},
		Addr: s.info.addr, InTransaction: s.inTransaction(), Quiet: max(now-s.lastReady, 0),
	}
	switch {
	case s.claim != nil:
		status.Waiting = max(now-s.claim.waiter.Since, 1)
	case s.read.queued:
		status.Waiting = max(now-s.read.started, 1)
	case s.active != nil:
		status.Backend = s.active.identify()
	case s.read.flight != nil:
		status.Backend = s.read.flight.backend.identify()
	case len(s.held) > 0:
		status.Backend = s.held[0].identify()
	}
	return status
}

// Connections lists the server connections of clients and pools, oldest first.
func (p *Proxy) Connections() (list []*ConnStatus) {
	now, seen := clock.Now(), make(map[*backend]bool)
	for _, w := range p.workers {
		w.inspectBackends(func(b *backend) {
			if !seen[b] { // it may have come from a loop that has had its turn
				seen[b], list = true, append(list, b.connStatus(now))
			}
		})
	}
	slices.SortFunc(list, func(a, b *ConnStatus) int { return cmp.Compare(b.Age, a.Age) })
	return list
}

func (b *backend) connStatus(now time.Duration) *ConnStatus {
	status := &ConnStatus{
		Link: Link{
			User: b.pool.user, Database: b.pool.database, Application: b.reported.Get("application_name"),
			Replication: b.pool.replicationKind(), TLS: b.conn.Encrypted(), Age: now - b.born,
			Prepared: len(b.statements.byKey), Pins: b.pins, Backend: b.identify(),
		},
		Address: b.key.Address(), Idle: b.place == idle, Shared: b.flight != nil && b.flight.share != nil,
		Outdated: !b.private && b.epoch != b.pool.epoch.Load(),
	}
	if b.client != nil {
		status.Client = b.client.id
	}
	return status
}

func (b *backend) identify() BackendID { return BackendID{b.pool.node.name(), b.key.PID} }

func (p *connPool) replicationKind() string {
	for _, param := range p.fixedParams {
		if param.Name == "replication" && strings.EqualFold(param.Value, "database") {
			return "logical"
		} else if param.Name == "replication" {
			return "physical"
		}
	}
	return "none"
}

// inspect calls list and then visit on the worker's loop, a batch at a time, and
// waits for that. Between batches an item may close, or leave for another loop.
func inspect[T any](w *worker, list func() []T, visit func(T)) {
	var items []T
	w.loop.Call(func() { items = list() })
	for batch := range slices.Chunk(items, inspectionBatch) {
		w.loop.Call(func() {
			for _, item := range batch {
				visit(item)
			}
		})
	}
}

func (w *worker) inspectBackends(visit func(*backend)) {
	list := func() []*backend {
		return slices.AppendSeq(make([]*backend, 0, len(w.backends)), maps.Keys(w.backends))
	}
	inspect(w, list, func(b *backend) {
		if _, here := w.backends[b]; here {
			visit(b)
		}
	})
}
