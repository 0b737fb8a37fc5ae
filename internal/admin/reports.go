package admin

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/health"
	"github.com/pgshunt/pgshunt/internal/proxy"
)

// reports is by the word after SHOW. Where PgBouncer 1.25 has the report, all
// its columns come first, in its order, and then the proxy's own.
var reports = map[string]report{
	"POOLS": poolsReport, "NODE_POOLS": nodePoolsReport, "DATABASES": databasesReport, "USERS": usersReport,
	"CLIENTS": clientsReport, "SERVERS": serversReport, "LISTS": listsReport, "STATE": stateReport,
	"STATS": statsReport(), "STATS_TOTALS": statsTotalsReport, "STATS_AVERAGES": statsAveragesReport, "TOTALS": totalsReport,
	"HEALTH": healthReport, "ROUTES": routesReport, "CONFIG": configReport, "VERSION": versionReport,
}

// The list of reports cannot be a part of its own initial value.
func init() {
	reports["HELP"] = table[pair[string]]{"This list", listCommands, textPair("command", "description")}
}

func textPair(first, second string) []column[pair[string]] {
	return []column[pair[string]]{text(first, pair[string].first), text(second, pair[string].second)}
}

func listCommands(*Console) (lines []pair[string]) {
	for _, name := range slices.Sorted(maps.Keys(reports)) {
		lines = append(lines, pair[string]{"SHOW " + name, reports[name].help()})
	}
	for _, name := range slices.Sorted(maps.Keys(actions)) {
		lines = append(lines, pair[string]{strings.TrimSpace(name + " " + actions[name].argument), actions[name].help})
	}
	return lines
}

var stateReport = table[pair[string]]{
	"Whether every database is paused",
	func(c *Console) []pair[string] {
		paused := slices.Contains(c.Proxy.Snapshot().Paused, proxy.AllDatabases)
		return []pair[string]{{"active", yesNo(!paused)}, {"paused", yesNo(paused)}, {"suspended", "no"}}
	},
	textPair("key", "value"),
}

type node = proxy.NodeStatus

var healthReport = table[node]{
	"Each primary and replica, as its health check sees it",
	func(c *Console) []node { return c.Proxy.Snapshot().Nodes },
	[]column[node]{
		text("server", func(n node) string { return n.Server }),
		text("node", func(n node) string { return n.Node }),
		text("hosts", func(n node) string { return n.Hosts }),
		text("address", func(n node) string { return n.Address }),
		text("state", func(n node) string { return n.State }),
		bigint("lag_ms", func(n node) int64 { return n.Lag.Milliseconds() }).nullIf(func(n node) bool { return n.Lag == health.UnknownLag }),
	},
}

type routeRow struct {
	position int
	*config.RouteEntry
}

var routesReport = table[routeRow]{
	"The routes, in the order that they are tried",
	func(c *Console) (rows []routeRow) {
		cfg := c.Proxy.Config()
		if len(cfg.RouteEntries) == 0 {
			return []routeRow{{1, &config.RouteEntry{To: cfg.Routes[0].To}}}
		}
		for i := range cfg.RouteEntries {
			rows = append(rows, routeRow{i + 1, &cfg.RouteEntries[i]})
		}
		return rows
	},
	[]column[routeRow]{
		integer("position", func(r routeRow) int { return r.position }),
		text("commands", func(r routeRow) string { return strings.Join(r.Commands, ", ") }),
		text("users", func(r routeRow) string { return strings.Join(r.Users, ", ") }),
		text("databases", func(r routeRow) string { return strings.Join(r.Databases, ", ") }),
		text("server", func(r routeRow) string { return r.To }),
	},
}

// pgbouncerKeys is the settings that monitoring tools look up by PgBouncer's names.
var pgbouncerKeys = map[string]string{"pool.mode": "pool_mode", "pool.size": "default_pool_size", "limits.clients": "max_client_conn"}

func listSettings(c *Console) []config.Setting {
	settings := c.Proxy.Config().Settings()
	for _, s := range settings {
		if s.Key == "limits.clients" { // an alert must see the limit on open files too
			s.Value = strconv.Itoa(c.Proxy.ClientLimit())
		}
		if s.Key = pgbouncerKeys[s.Key]; s.Key != "" {
			settings = append(settings, s)
		}
	}
	return settings
}

var configReport = table[config.Setting]{
	"The settings in effect, apart from servers and rules",
	listSettings,
	[]column[config.Setting]{
		text("key", func(s config.Setting) string { return s.Key }),
		text("value", func(s config.Setting) string { return s.Value }),
		text("default", func(s config.Setting) string { return s.Default }),
		text("changeable", func(s config.Setting) string { return yesNo(!s.Fixed) }),
	},
}

var versionReport = table[string]{
	"The proxy's version",
	func(c *Console) []string { return []string{c.Version} },
	[]column[string]{text("version", func(version string) string { return "pgshunt " + version })},
}
