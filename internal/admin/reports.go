package admin

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/health"
	"github.com/pgshunt/pgshunt/internal/proxy"
)

// reports is by the word after SHOW. PgBouncer's columns come first, under its
// names, and then the proxy's own.
func reports() map[string]report {
	return map[string]report{
		"POOLS": poolsReport, "CLIENTS": clientsReport, "SERVERS": serversReport, "STATS": statsReport,
		"HEALTH": healthReport, "ROUTES": routesReport, "CONFIG": configReport, "VERSION": versionReport,
		"HELP": table[[2]string]{"This list", listCommands, []column[[2]string]{
			col("command", func(line [2]string) string { return line[0] }),
			col("description", func(line [2]string) string { return line[1] }),
		}},
	}
}

func listCommands(*Console) (lines [][2]string) {
	shown := reports()
	for _, name := range slices.Sorted(maps.Keys(shown)) {
		lines = append(lines, [2]string{"SHOW " + name, shown[name].help()})
	}
	for _, name := range slices.Sorted(maps.Keys(actions)) {
		lines = append(lines, [2]string{strings.TrimSpace(name + " " + actions[name].argument), actions[name].help})
	}
	return lines
}

type poolRow struct {
	*proxy.PoolStatus
	mode config.PoolMode
}

var poolsReport = table[poolRow]{
	"Clients and server connections, by database, user and server",
	func(c *Console) (rows []poolRow) {
		for _, pool := range c.Proxy.Snapshot().Pools {
			if pool.Open {
				rows = append(rows, poolRow{pool, c.Proxy.Config().Pool.Mode})
			}
		}
		return rows
	},
	[]column[poolRow]{
		col("database", func(p poolRow) string { return p.Database }),
		col("user", func(p poolRow) string { return p.User }),
		col("cl_active", func(p poolRow) int { return max(p.Clients-p.Waiting, 0) }),
		col("cl_waiting", func(p poolRow) int { return p.Waiting }),
		col("sv_active", func(p poolRow) int { return p.Active }),
		col("sv_idle", func(p poolRow) int { return p.Idle }),
		col("sv_login", func(p poolRow) int { return p.Dialing }),
		col("maxwait", func(p poolRow) int64 { return seconds(p.LongestWait) }),
		col("maxwait_us", func(p poolRow) int64 { return microseconds(p.LongestWait) }),
		col("pool_mode", func(p poolRow) config.PoolMode { return p.mode }),
		col("server", func(p poolRow) string { return p.Server }),
		col("node", func(p poolRow) string { return p.Node }),
		col("sv_pinned", func(p poolRow) int { return p.Pinned }),
		col("paused", func(p poolRow) float64 { return oneIf(p.Paused) }),
	},
}

type client = proxy.ClientStatus

var clientsReport = table[client]{
	"Each client, and why it is pinned",
	func(c *Console) []client { return c.Proxy.Clients() },
	[]column[client]{
		col("type", func(client) string { return "C" }),
		col("user", func(c client) string { return c.User }),
		col("database", func(c client) string { return c.Database }),
		col("state", clientState),
		col("addr", func(c client) string { return cmp.Or(unlessZero(c.Addr.Addr().Unmap()), "unix") }),
		col("port", func(c client) uint16 { return c.Addr.Port() }),
		col("connect_time", func(c client) string { return ago(c.Age) }),
		col("request_time", func(c client) string { return ago(c.Quiet) }),
		col("wait", func(c client) int64 { return seconds(c.Waiting) }),
		col("wait_us", func(c client) int64 { return microseconds(c.Waiting) }),
		col("tls", func(c client) string { return map[bool]string{true: "on"}[c.TLS] }),
		col("application_name", func(c client) string { return c.Application }),
		col("prepared_statements", func(c client) int { return c.Prepared }),
		col("id", func(c client) uint64 { return c.ID }),
		col("server_pid", func(c client) string { return unlessZero(c.ServerPID) }),
		col("in_transaction", func(c client) float64 { return oneIf(c.InTransaction) }),
		col("pinned", func(c client) string { return c.Pins.String() }),
	},
}

func clientState(c client) string {
	switch {
	case c.Waiting > 0:
		return "waiting"
	case c.ServerPID != 0:
		return "active"
	}
	return "idle"
}

type connection = proxy.ConnStatus

var serversReport = table[connection]{
	"Each server connection",
	func(c *Console) []connection { return c.Proxy.Connections() },
	[]column[connection]{
		col("type", func(connection) string { return "S" }),
		col("user", func(c connection) string { return c.User }),
		col("database", func(c connection) string { return c.Database }),
		col("state", connectionState),
		col("addr", func(c connection) string {
			host, _, _ := net.SplitHostPort(c.Address)
			return cmp.Or(host, c.Address)
		}),
		col("port", func(c connection) string {
			_, port, _ := net.SplitHostPort(c.Address)
			return port
		}),
		col("connect_time", func(c connection) string { return ago(c.Age) }),
		col("close_needed", func(c connection) float64 { return oneIf(c.Outdated) }),
		col("remote_pid", func(c connection) uint32 { return c.PID }),
		col("application_name", func(c connection) string { return c.Application }),
		col("server", func(c connection) string { return c.Server }),
		col("node", func(c connection) string { return c.Node }),
		col("client_id", func(c connection) string { return unlessZero(c.Client) }),
		col("pinned", func(c connection) string { return c.Pins.String() }),
	},
}

func connectionState(c connection) string {
	switch {
	case c.Idle:
		return "idle"
	case c.Shared:
		return "shared"
	}
	return "active"
}

type node = proxy.NodeStatus

var healthReport = table[node]{
	"Each primary and replica, as its health check sees it",
	func(c *Console) []node { return c.Proxy.Snapshot().Nodes },
	[]column[node]{
		col("server", func(n node) string { return n.Server }),
		col("node", func(n node) string { return n.Node }),
		col("hosts", func(n node) string { return n.Address }),
		col("state", func(n node) string { return n.State }),
		col("lag_ms", func(n node) string {
			if n.Lag == health.UnknownLag {
				return ""
			}
			return cmp.Or(unlessZero(n.Lag.Milliseconds()), "0")
		}),
	},
}

type routeRow struct {
	position int
	config.RouteEntry
}

var routesReport = table[routeRow]{
	"The routes, in the order that they are tried",
	func(c *Console) (rows []routeRow) {
		cfg := c.Proxy.Config()
		if len(cfg.RouteEntries) == 0 {
			return []routeRow{{1, config.RouteEntry{To: cfg.Routes[0].To}}}
		}
		for i, entry := range cfg.RouteEntries {
			rows = append(rows, routeRow{i + 1, entry})
		}
		return rows
	},
	[]column[routeRow]{
		col("position", func(r routeRow) int { return r.position }),
		col("commands", func(r routeRow) string { return strings.Join(r.Commands, ", ") }),
		col("users", func(r routeRow) string { return strings.Join(r.Users, ", ") }),
		col("databases", func(r routeRow) string { return strings.Join(r.Databases, ", ") }),
		col("server", func(r routeRow) string { return r.To }),
	},
}

var configReport = table[config.Setting]{
	"The settings in effect, apart from servers and rules",
	func(c *Console) []config.Setting { return c.Proxy.Config().Settings() },
	[]column[config.Setting]{
		col("key", func(s config.Setting) string { return s.Key }),
		col("value", func(s config.Setting) string { return s.Value }),
		col("default", func(s config.Setting) string { return s.Default }),
		col("changeable", func(s config.Setting) string { return map[bool]string{true: "no", false: "yes"}[s.Fixed] }),
	},
}

var versionReport = table[string]{
	"The proxy's version",
	func(c *Console) []string { return []string{c.Version} },
	[]column[string]{col("version", func(version string) string { return "pgshunt " + version })},
}
