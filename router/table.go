package router

import (
	"cmp"
	"slices"
	"sync"
)

// A Route sends matching statements to a server. A condition left empty matches
// everything. Users and databases are compared exactly.
type Route struct {
	Commands  CommandSet
	Users     []string
	Databases []string
	To        string
}

// A Table is a list of routes, of which the first to match wins. It is safe for
// concurrent use.
type Table struct {
	routes []Route
	// These hold the indexes of routes, in order, so that a look-up costs nothing
	// for other clients' routes.
	byUser, byDatabase map[string][]int
	forAll             []int
	// firstRoute gives the servers their order.
	firstRoute map[string]int

	mu sync.Mutex
	// resolved is keyed by outcome, so its size depends on the routes and not on
	// the names that clients send.
	resolved map[[NumCommands]string]*Routes
}

// NewTable returns a table of the routes, which must not change afterwards.
func NewTable(routes []Route) *Table {
	t := &Table{
		routes: routes, byUser: make(map[string][]int), byDatabase: make(map[string][]int),
		firstRoute: make(map[string]int), resolved: make(map[[NumCommands]string]*Routes),
	}
	for i, route := range routes {
		if _, seen := t.firstRoute[route.To]; !seen {
			t.firstRoute[route.To] = i
		}
		// One index is enough for a route with both conditions: the less crowded.
		switch users, databases := route.Users, route.Databases; {
		case len(users) == 0 && len(databases) == 0:
			t.forAll = append(t.forAll, i)
		case len(databases) == 0, len(users) > 0 && len(t.byUser[users[0]]) < len(t.byDatabase[databases[0]]):
			file(t.byUser, users, i)
		default:
			file(t.byDatabase, databases, i)
		}
	}
	return t
}

func file(index map[string][]int, names []string, route int) {
	for _, name := range names {
		index[name] = append(index[name], route)
	}
}

// admitting returns, in order, the indexes of the routes that admit a client.
func (t *Table) admitting(user, database string) []int {
	allows := func(names []string, name string) bool { return len(names) == 0 || slices.Contains(names, name) }
	found := slices.Clone(t.forAll)
	for _, i := range t.byUser[user] {
		if allows(t.routes[i].Databases, database) {
			found = append(found, i)
		}
	}
	for _, i := range t.byDatabase[database] {
		if allows(t.routes[i].Users, user) {
			found = append(found, i)
		}
	}
	slices.Sort(found)
	return found
}

// For returns the routes of one user in one database. Clients whose commands
// all go to the same servers get the same pointer.
func (t *Table) For(user, database string) *Routes {
	var to [NumCommands]string
	var routed CommandSet
	for _, i := range t.admitting(user, database) {
		route := &t.routes[i]
		all, before := route.Commands.IsEmpty(), routed
		if routed.AddAll(route.Commands); !all && routed == before {
			continue // earlier routes have taken all its commands
		}
		for c := range Command(NumCommands) {
			if !before.Has(c) && (all || routed.Has(c)) {
				to[c] = route.To
			}
		}
		if all {
			break
		}
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	routes := t.resolved[to]
	if routes == nil {
		routes = t.newRoutes(&to)
		t.resolved[to] = routes
	}
	return routes
}

func (t *Table) newRoutes(to *[NumCommands]string) *Routes {
	var servers []string
	for _, server := range to {
		if server != "" && !slices.Contains(servers, server) {
			servers = append(servers, server)
		}
	}
	rank := func(server string) int {
		if server == to[Select] {
			return -1
		}
		return t.firstRoute[server]
	}
	slices.SortFunc(servers, func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
	return &Routes{to: *to, servers: slices.Clip(servers)}
}

// Routes is a [Table] resolved for one client. It never changes.
type Routes struct {
	to      [NumCommands]string
	servers []string
}

// Server returns where c goes, or false if no route matches it.
func (r *Routes) Server(c Command) (name string, ok bool) {
	return r.to[c], r.to[c] != ""
}

// Home returns the server for whatever is not routed: the one that takes
// SELECT, or else the first the client can reach, or else "".
func (r *Routes) Home() string {
	if len(r.servers) == 0 {
		return ""
	}
	return r.servers[0]
}

// Servers returns the servers the client can reach: Home, then the others in
// the table's order. The caller must not change the slice.
func (r *Routes) Servers() []string { return r.servers }
