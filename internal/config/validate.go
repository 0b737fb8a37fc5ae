package config

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pgshunt/pgshunt/internal/upstream"
	"github.com/pgshunt/pgshunt/router"
)

// maxLoops is far beyond any machine's cores, and catches a misplaced number
// before each loop takes its descriptors.
const maxLoops = 1024

// validate checks what decoding cannot, and fills in the derived fields.
func (c *Config) validate(at place) {
	c.validateListen(at)
	c.validateServers(at.key("servers"))
	c.validateRoutes(at.key("routes"))
	c.validateNumbers(at)
	c.validateLogin(at)
	c.validatePeers(at)
	c.validateRewrites(at)
	c.validateSources(at.key("sources"))
}

func (c *Config) validateListen(at place) {
	if len(c.Listen) == 0 {
		at.key("listen").errorf("expected at least one address")
	}
	for i := range c.Listen {
		here := at.key("listen").index(i)
		c.Listen[i] = here.socket(c.Listen[i])
		if c.Listen[i].clashes(c.Listen[:i]) {
			here.errorf("%s is listed twice", c.Listen[i])
		}
	}
	web := at.key("admin").key("listen")
	if c.Admin.Listen = web.socket(c.Admin.Listen); c.Admin.Listen.clashes(c.Listen) {
		web.errorf("expected an address of its own for HTTP, as clients have %s", c.Admin.Listen)
	}
	if c.Admin.Pprof && c.Admin.Listen == (Address{}) {
		at.key("admin").key("pprof").errorf("expected admin.listen too, which is where profiles are served")
	}
}

// clashes reports whether a is among the others. Port 0 is a new one each time.
func (a Address) clashes(others []Address) bool {
	return a != Address{} && slices.Contains(others, a) && !strings.HasSuffix(a.Address, ":0")
}

// maxSocketPath leaves room for a final NUL.
const maxSocketPath = len(syscall.RawSockaddrUnix{}.Path) - 1

// socket resolves the path of a Unix socket.
func (p place) socket(a Address) Address {
	if a.Network != "unix" {
		return a
	}
	if a.Address = p.path(a.Address); len(a.Address) > maxSocketPath {
		p.errorf("expected a socket's path of at most %d bytes, found %q", maxSocketPath, a.Address)
	}
	return a
}

func (c *Config) validateServers(at place) {
	if len(c.Servers) == 0 {
		at.errorf("expected at least one server, such as servers: {main: {url: \"postgres://127.0.0.1:5432\"}}")
	}
	for _, name := range c.ServerNames() {
		if c.Servers[name] == nil {
			c.Servers[name] = new(Server)
		}
		s, at := c.Servers[name], at.key(name)
		s.Name, s.Primary = name, at.key("url").server(s.URL)
		for i, url := range s.ReplicaURLs {
			s.Replicas = append(s.Replicas, at.key("replicas").index(i).server(url))
		}
	}
}

// server parses a URL, or reports it and returns nil.
func (p place) server(url string) *upstream.Server {
	s, err := upstream.ParseIn(url, p.doc.dir)
	if err != nil {
		p.errorf("%v", err)
	}
	return s
}

// ServerNames returns the names of the servers, sorted.
func (c *Config) ServerNames() []string { return slices.Sorted(maps.Keys(c.Servers)) }

// checkServer reports a name that is no server's.
func (c *Config) checkServer(at place, name string) {
	const maxListed = 20
	switch _, ok := c.Servers[name]; {
	case ok || len(c.Servers) == 0:
	case len(c.Servers) > maxListed:
		at.errorf("expected the name of a server, found %q", name)
	default:
		at.errorf("expected the name of a server (%s), found %q", strings.Join(c.ServerNames(), ", "), name)
	}
}

func (c *Config) validateRoutes(at place) {
	if len(c.RouteEntries) == 0 {
		if names := c.ServerNames(); len(names) == 1 {
			c.Routes = []router.Route{{To: names[0]}}
		} else if len(names) > 1 {
			at.errorf("expected routes, as there are several servers; routes: [{to: %s}] sends everything to one", names[0])
		}
	}
	catchAll := -1
	for i, entry := range c.RouteEntries {
		here := at.index(i)
		c.checkServer(here.key("to"), entry.To)
		c.Routes = append(c.Routes, router.Route{
			Commands:  here.key("commands").commands(here.key("commands").condition(entry.Commands)),
			Users:     here.key("users").condition(entry.Users),
			Databases: here.key("databases").condition(entry.Databases),
			To:        entry.To,
		})
		if catchAll >= 0 {
			here.errorf("never used, as the route on line %d matches everything; expected that one last", at.index(catchAll).line)
		} else if here.node != nil && len(here.node.Content) == 2 && entry.To != "" { // "to" is its only key
			catchAll = i
		}
	}
}

// condition reports a list that is given but empty. It would match everything,
// which is the opposite of how it reads.
func (p place) condition(names []string) []string {
	if p.node != nil && len(names) == 0 {
		p.errorf("expected at least one name; leave the key out to match all")
	}
	return names
}

// commands parses a list of command names.
func (p place) commands(names []string) (set router.CommandSet) {
	for i, name := range names {
		commands, err := router.ParseCommands(name)
		if err != nil {
			p.index(i).errorf("%v", err)
		}
		set.AddAll(commands)
	}
	return set
}

func (c *Config) validateNumbers(at place) {
	if c.Loops > maxLoops {
		at.key("loops").errorf("expected at most %d, or 0 for automatic", maxLoops)
	}
	pool, limits := at.key("pool"), at.key("limits")
	positive(pool.key("size"), c.Pool.Size)
	positive(pool.key("pinned"), c.Pool.Pinned)
	positive(pool.key("prepared"), c.Pool.Prepared)
	positive(pool.key("wait_timeout"), c.Pool.WaitTimeout)
	positive(pool.key("idle_timeout"), c.Pool.IdleTimeout)
	positive(pool.key("lifetime"), c.Pool.Lifetime)
	positive(pool.key("dns_interval"), c.Pool.DNSInterval)
	positive(limits.key("clients"), c.Limits.Clients)
	positive(limits.key("login_timeout"), c.Limits.LoginTimeout)
	positive(limits.key("prepared_per_client"), c.Limits.PreparedPerClient)
	positive(limits.key("settings_per_client"), c.Limits.SettingsPerClient)
}

func positive[T int | time.Duration](at place, value T) {
	if value <= 0 {
		at.errorf("expected more than 0")
	}
}

func (c *Config) validateLogin(at place) {
	tls, auth := at.key("tls"), at.key("auth")
	c.TLS = TLS{Cert: tls.key("cert").file(c.TLS.Cert), Key: tls.key("key").file(c.TLS.Key), ClientCA: tls.key("client_ca").file(c.TLS.ClientCA)}
	c.Auth.UsersFile, c.Auth.HBAFile = auth.key("users_file").file(c.Auth.UsersFile), auth.key("hba_file").file(c.Auth.HBAFile)
	if c.TLS != (TLS{}) && (c.TLS.Cert == "" || c.TLS.Key == "") {
		tls.errorf("expected both cert and key")
	}
	if query := auth.key("query"); c.Auth.Query != "" && !c.Auth.Lookup {
		query.errorf("never used, as auth.lookup is false")
	} else if c.Auth.Query != "" && !strings.Contains(c.Auth.Query, "$1") {
		query.errorf("expected a query that takes the user's name as $1")
	}
}

// file resolves the name of a file that guards logins. An empty one, as a
// template with a blank variable leaves, must not quietly turn the guard off.
func (p place) file(name string) string {
	if p.node != nil && name == "" {
		p.errorf("expected the name of a file")
	}
	return p.path(name)
}

func (c *Config) validatePeers(at place) {
	if c.Instance > MaxInstance || c.Instance == 0 && len(c.Peers) > 0 {
		at.key("instance").errorf("expected this instance's id among its peers, from 1 to %d", MaxInstance)
	}
	for _, id := range slices.Sorted(maps.Keys(c.Peers)) {
		here := at.key("peers").key(strconv.Itoa(id))
		if id < 1 || id > MaxInstance {
			here.errorf("expected an id from 1 to %d", MaxInstance)
		}
		if c.Peers[id] = here.socket(c.Peers[id]); c.Peers[id] == (Address{}) {
			here.errorf("expected the address where that instance listens")
		}
	}
}
