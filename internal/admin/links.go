package admin

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/pgshunt/pgshunt/internal/proxy"
)

// link is a row of SHOW CLIENTS or SHOW SERVERS, which have the same columns.
type link struct {
	*proxy.Link
	kind, state string
	host        string
	port        int
	// self and other are the two ends' names, by which the reports are joined.
	self, other       string
	connected, served time.Time
	waiting           time.Duration
	remotePID         uint32
	outdated          bool
	inTransaction     bool
}

var linkColumns = []column[*link]{
	text("type", func(l *link) string { return l.kind }),
	text("user", func(l *link) string { return l.User }),
	text("database", func(l *link) string { return l.Database }),
	text("replication", func(l *link) string { return l.Replication }),
	text("state", func(l *link) string { return l.state }),
	text("addr", func(l *link) string { return l.host }),
	integer("port", func(l *link) int { return l.port }),
	blank[*link]("local_addr"),
	zero[*link]("local_port"),
	text("connect_time", func(l *link) string { return timestamp(l.connected) }),
	text("request_time", func(l *link) string { return timestamp(l.served) }),
	integer("wait", func(l *link) int { return seconds(l.waiting) }),
	integer("wait_us", func(l *link) int { return microseconds(l.waiting) }),
	flag("close_needed", func(l *link) bool { return l.outdated }),
	text("ptr", func(l *link) string { return l.self }),
	text("link", func(l *link) string { return l.other }),
	integer("remote_pid", func(l *link) int { return int(l.remotePID) }),
	text("tls", func(l *link) string {
		if l.TLS {
			return "on"
		}
		return ""
	}),
	text("application_name", func(l *link) string { return l.Application }),
	integer("prepared_statements", func(l *link) int { return l.Prepared }),
	bigint("id", func(l *link) int64 { return int64(l.Client) }).nullIf(func(l *link) bool { return l.Client == 0 }),
	text("server", func(l *link) string { return l.Backend.Server }),
	text("node", func(l *link) string { return l.Backend.Node }),
	text("pinned", func(l *link) string { return l.Pins.String() }),
}

var clientsReport = table[*link]{"Each client, and why it is pinned", listClients, append(slices.Clip(linkColumns),
	integer("server_pid", func(l *link) int { return int(l.Backend.PID) }).nullIf(func(l *link) bool { return l.other == "" }),
	flag("in_transaction", func(l *link) bool { return l.inTransaction }),
)}

func listClients(console *Console) (rows []*link) {
	now := time.Now()
	for _, c := range console.Proxy.Clients() {
		l := &link{
			Link: &c.Link, kind: "C", state: "idle", host: "unix", port: int(c.Addr.Port()),
			self: clientName(c.Client), other: backendName(c.Backend),
			connected: now.Add(-c.Age), served: now.Add(-c.Quiet), waiting: c.Waiting, inTransaction: c.InTransaction,
		}
		if c.Addr.IsValid() {
			l.host = c.Addr.Addr().Unmap().String()
		}
		if c.Waiting > 0 {
			l.state = "waiting"
		} else if l.other != "" {
			l.state = "active"
		}
		rows = append(rows, l)
	}
	return rows
}

var serversReport = table[*link]{"Each server connection", listServers, linkColumns}

func listServers(console *Console) (rows []*link) {
	now := time.Now()
	for _, c := range console.Proxy.Connections() {
		l := &link{
			Link: &c.Link, kind: "S", state: "active", self: backendName(c.Backend), other: clientName(c.Client),
			connected: now.Add(-c.Age), remotePID: c.Backend.PID, outdated: c.Outdated,
		}
		l.host, l.port = splitAddress(c.Address)
		if c.Idle {
			l.state = "idle"
		} else if c.Shared {
			l.state = "shared"
		}
		rows = append(rows, l)
	}
	return rows
}

func clientName(id uint64) string {
	if id == 0 {
		return ""
	}
	return strconv.FormatUint(id, 10)
}

func backendName(id proxy.BackendID) string {
	if id == (proxy.BackendID{}) {
		return ""
	}
	return id.Server + "/" + id.Node + "/" + strconv.FormatUint(uint64(id.PID), 10)
}

// splitAddress takes a Unix socket's path for a host with port 0.
func splitAddress(address string) (host string, port int) {
	host, digits, _ := net.SplitHostPort(address)
	port, _ = strconv.Atoi(digits)
	return cmp.Or(host, address), port
}

func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02 15:04:05 MST")
}
