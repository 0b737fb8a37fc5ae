package proxy

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/state"
)

// ClientStatus describes one client.
type ClientStatus struct {
	ID                          uint64
	User, Database, Application string
	// Addr is not valid for a Unix socket.
	Addr          netip.AddrPort
	TLS           bool
	InTransaction bool
	// Age is the time since its login, and Quiet since it was last answered.
	Age, Quiet time.Duration
	// Waiting is how long it has waited for a server connection, if it is waiting.
	Waiting time.Duration
	// ServerPID is that of the server connection that it is using or keeping, if any.
	ServerPID uint32
	Prepared  int
	Pins      state.Pins
}

// ConnStatus describes one server connection.
type ConnStatus struct {
	PoolName
	Address, Application string
	PID                  uint32
	Age                  time.Duration
	// Idle says that it is in its pool, Shared that it carries a shared pipeline,
	// and Outdated that it will be closed after its present use.
	Idle, Shared, Outdated bool
	// Client is the ID of the client that has it to itself, or 0.
	Client uint64
	Pins   state.Pins
}

// Clients lists the clients that have logged in, oldest first.
func (p *Proxy) Clients() []ClientStatus {
	list, now := make([]ClientStatus, 0, p.clients.Load()), clock.Now()
	p.eachSession(func(s *session) { list = append(list, s.describe(now)) })
	slices.SortFunc(list, func(a, b ClientStatus) int { return cmp.Compare(b.Age, a.Age) })
	return list
}

func (s *session) describe(now time.Duration) ClientStatus {
	status := ClientStatus{
		ID: s.id, User: s.profile.user, Database: s.profile.database, Application: s.told.Get("application_name"),
		Addr: s.info.addr, TLS: s.info.tls, InTransaction: s.inTransaction(),
		Age: now - s.info.connected, Quiet: max(now-s.lastReady, 0),
		Prepared: len(s.handles), Pins: s.pins(),
	}
	switch {
	case s.claim != nil:
		status.Waiting = max(now-s.claim.waiter.Since, 1)
	case s.read.queued:
		status.Waiting = max(now-s.read.started, 1)
	case s.active != nil:
		status.ServerPID = s.active.key.PID
	case s.read.flight != nil:
		status.ServerPID = s.read.flight.backend.key.PID
	case len(s.held) > 0:
		status.ServerPID = s.held[0].key.PID
	}
	return status
}

// Connections lists the server connections of clients and pools, oldest first.
func (p *Proxy) Connections() (list []ConnStatus) {
	now := clock.Now()
	p.eachBackend(func(b *backend) {
		status := ConnStatus{
			PoolName: b.pool.name(), Address: b.key.Address(), Application: b.reported.Get("application_name"),
			PID: b.key.PID, Age: now - b.born, Idle: b.place == idle, Shared: b.flight != nil && b.flight.share != nil,
			Outdated: !b.private && b.epoch != b.pool.epoch.Load(), Pins: b.pins,
		}
		if b.client != nil {
			status.Client = b.client.id
		}
		list = append(list, status)
	})
	slices.SortFunc(list, func(a, b ConnStatus) int { return cmp.Compare(b.Age, a.Age) })
	return list
}
