package router

import (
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

func (r *Route) admits(user, database string) bool {
	return (len(r.Users) == 0 || slices.Contains(r.Users, user)) &&
		(len(r.Databases) == 0 || slices.Contains(r.Databases, database))
}

// A Table is a list of routes, of which the first to match wins. It is safe for
// concurrent use.
type Table struct {
	routes []Route

	mu sync.Mutex
	// resolved is keyed by outcome, so its size depends on the routes and not on
	// the names that clients send.
	resolved map[[NumCommands]string]*Routes
}

// NewTable returns a table of the routes, which must not change afterwards.
func NewTable(routes []Route) *Table {
	return &Table{routes: routes, resolved: make(map[[NumCommands]string]*Routes)}
}

// For returns the routes of one user in one database. Clients whose commands
// all go to the same servers get the same pointer.
func (t *Table) For(user, database string) *Routes {
	var to [NumCommands]string
	var routed CommandSet
	for i := range t.routes {
		route := &t.routes[i]
		if !route.admits(user, database) {
			continue
		}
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
	r := &Routes{to: *to}
	reach := func(server string) {
		if server != "" && slices.Contains(to[:], server) && !slices.Contains(r.servers, server) {
			r.servers = append(r.servers, server)
		}
	}
	reach(to[Select])
	for i := range t.routes {
		reach(t.routes[i].To)
	}
	r.servers = slices.Clip(r.servers)
	return r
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
