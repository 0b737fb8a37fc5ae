package admin

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/proxy"
)

// group is the sum of the open pools that share a part of their name.
type group struct {
	proxy.PoolStatus
	config *config.Config
	// hosts is where a database's primary is, or else where it may be.
	hosts string
}

func (g *group) mode() string     { return string(g.config.Pool.Mode) }
func (g *group) connections() int { return g.Active + g.Idle + g.Dialing }

// A grouping keeps the part of a pool's name that a report has a row for.
type grouping func(proxy.PoolName) proxy.PoolName

var (
	byNode     grouping = func(n proxy.PoolName) proxy.PoolName { return n }
	byPool     grouping = func(n proxy.PoolName) proxy.PoolName { return proxy.PoolName{Database: n.Database, User: n.User} }
	byDatabase grouping = func(n proxy.PoolName) proxy.PoolName { return proxy.PoolName{Database: n.Database} }
	byUser     grouping = func(n proxy.PoolName) proxy.PoolName { return proxy.PoolName{User: n.User} }
)

// sum keeps the snapshot's order.
func (by grouping) sum(cfg *config.Config, snapshot *proxy.Snapshot) (rows []*group) {
	groups := make(map[proxy.PoolName]*group)
	for _, pool := range snapshot.Pools {
		if !pool.Open {
			continue
		}
		name := by(pool.PoolName)
		if groups[name] == nil {
			groups[name] = &group{PoolStatus: proxy.PoolStatus{PoolName: name}, config: cfg}
			rows = append(rows, groups[name])
		}
		groups[name].Add(pool)
	}
	return rows
}

func (by grouping) list(c *Console) []*group { return by.sum(c.Proxy.Config(), c.Proxy.Snapshot()) }

var poolColumns = []column[*group]{
	text("database", func(g *group) string { return g.Database }),
	text("user", func(g *group) string { return g.User }),
	integer("cl_active", func(g *group) int { return max(g.Clients-g.Waiting, 0) }),
	integer("cl_waiting", func(g *group) int { return g.Waiting }),
	zero[*group]("cl_active_cancel_req"),
	zero[*group]("cl_waiting_cancel_req"),
	integer("sv_active", func(g *group) int { return g.Active }),
	zero[*group]("sv_active_cancel"),
	zero[*group]("sv_being_canceled"),
	integer("sv_idle", func(g *group) int { return g.Idle }),
	zero[*group]("sv_used"),
	zero[*group]("sv_tested"),
	integer("sv_login", func(g *group) int { return g.Dialing }),
	integer("maxwait", func(g *group) int { return seconds(g.LongestWait) }),
	integer("maxwait_us", func(g *group) int { return microseconds(g.LongestWait) }),
	text("pool_mode", (*group).mode),
	blank[*group]("load_balance_hosts"),
	integer("sv_pinned", func(g *group) int { return g.Pinned }),
	flag("paused", func(g *group) bool { return g.Paused }),
}

// Exporters take the database and user for a row's key, so SHOW POOLS cannot
// have a row for each replica.
var poolsReport = table[*group]{"Clients and server connections, by database and user", byPool.list, poolColumns}

var nodePoolsReport = table[*group]{"The same for each primary and replica", byNode.list, append(slices.Clip(poolColumns),
	text("server", func(g *group) string { return g.Server }),
	text("node", func(g *group) string { return g.Node }),
)}

var databasesReport = table[*group]{
	"The databases that are in use or paused",
	func(c *Console) []*group { return listDatabases(c.Proxy.Config(), c.Proxy.Snapshot()) },
	[]column[*group]{
		text("name", func(g *group) string { return g.Database }),
		text("host", func(g *group) string { host, _ := splitAddresses(g.hosts); return host }),
		integer("port", func(g *group) int { _, port := splitAddresses(g.hosts); return port }),
		text("database", func(g *group) string { return g.Database }),
		blank[*group]("force_user").nullIf(func(*group) bool { return true }),
		integer("pool_size", func(g *group) int { return g.config.Pool.Size }),
		zero[*group]("min_pool_size"),
		integer("reserve_pool_size", func(g *group) int { return g.config.Pool.Reserve }),
		integer("server_lifetime", func(g *group) int { return seconds(g.config.Pool.Lifetime) }),
		text("pool_mode", (*group).mode),
		blank[*group]("load_balance_hosts"),
		integer("max_connections", func(g *group) int { return g.config.Limits.ServerConnections }),
		integer("current_connections", (*group).connections),
		zero[*group]("max_client_connections"),
		integer("current_client_connections", func(g *group) int { return g.Clients }),
		flag("paused", func(g *group) bool { return g.Paused }),
		zero[*group]("disabled"),
	},
}

func listDatabases(cfg *config.Config, snapshot *proxy.Snapshot) []*group {
	databases := make(map[string]*group)
	for _, name := range snapshot.Paused {
		if name != proxy.AllDatabases {
			databases[name] = &group{PoolStatus: proxy.PoolStatus{PoolName: proxy.PoolName{Database: name}, Paused: true}, config: cfg}
		}
	}
	for _, g := range byDatabase.sum(cfg, snapshot) {
		databases[g.Database] = g
	}
	hosts := make(map[proxy.NodeName]string)
	for _, n := range snapshot.Nodes {
		hosts[n.NodeName] = cmp.Or(n.Address, n.Hosts)
	}
	// Of the servers that a database's statements go to, show its clients' home.
	for _, pool := range snapshot.Pools {
		if g := databases[pool.Database]; pool.Open && (g.hosts == "" || pool.Clients > 0) {
			g.hosts = hosts[pool.NodeName]
		}
	}
	return slices.SortedFunc(maps.Values(databases), func(a, b *group) int { return cmp.Compare(a.Database, b.Database) })
}

// splitAddresses gives a host list in PgBouncer's form, which has one port.
func splitAddresses(list string) (hosts string, firstPort int) {
	names := strings.Split(list, ",")
	for i, address := range slices.Backward(names) {
		names[i], firstPort = splitAddress(address)
	}
	return strings.Join(names, ","), firstPort
}

var usersReport = table[*group]{
	"The users that have pools",
	func(c *Console) []*group {
		return slices.SortedFunc(slices.Values(byUser.list(c)), func(a, b *group) int { return cmp.Compare(a.User, b.User) })
	},
	[]column[*group]{
		text("name", func(g *group) string { return g.User }),
		text("pool_size", func(g *group) string { return strconv.Itoa(g.config.Pool.Size) }),
		text("reserve_pool_size", func(g *group) string { return strconv.Itoa(g.config.Pool.Reserve) }),
		text("pool_mode", (*group).mode),
		zero[*group]("max_user_connections"),
		integer("current_connections", (*group).connections),
		zero[*group]("max_user_client_connections"),
		integer("current_client_connections", func(g *group) int { return g.Clients }),
	},
}

var listsReport = table[pair[int]]{
	"How many there are of each thing",
	func(c *Console) []pair[int] {
		cfg, snapshot := c.Proxy.Config(), c.Proxy.Snapshot()
		pools, connections := byPool.sum(cfg, snapshot), 0
		for _, pool := range pools {
			connections += pool.connections()
		}
		return []pair[int]{
			{"databases", len(listDatabases(cfg, snapshot))},
			{"users", len(byUser.sum(cfg, snapshot))},
			{"peers", len(cfg.Peers)},
			{"pools", len(pools)},
			{"peer_pools", 0},
			{"free_clients", max(snapshot.ClientLimit-snapshot.Clients, 0)},
			{"used_clients", snapshot.Clients},
			{"login_clients", snapshot.LoggingIn + snapshot.Strangers},
			{"free_servers", 0},
			{"used_servers", connections},
			{"dns_names", 0}, {"dns_zones", 0}, {"dns_queries", 0}, {"dns_pending", 0},
		}
	},
	[]column[pair[int]]{text("list", pair[int].first), integer("items", pair[int].second)},
}
