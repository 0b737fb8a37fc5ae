// Package config reads and checks pgshunt's configuration.
//
// A Config that comes from this package is valid, has its defaults and
// resolved file names, and is not changed afterwards.
package config

import (
	"log/slog"
	"slices"
	"time"

	"github.com/pgshunt/pgshunt/internal/upstream"
	"github.com/pgshunt/pgshunt/rewrite"
	"github.com/pgshunt/pgshunt/router"
)

// Config is the whole configuration. docs/configuration.md explains each key.
type Config struct {
	Listen []Address `yaml:"listen"`
	// Loops is the number of event loops, or 0 for automatic.
	Loops   int                `yaml:"loops"`
	Servers map[string]*Server `yaml:"servers"`
	// RouteEntries is the routes as written, and Routes is what they mean.
	// Routes is never empty.
	RouteEntries []RouteEntry `yaml:"routes"`
	Routes       []router.Route

	Pool   Pool   `yaml:"pool"`
	TLS    TLS    `yaml:"tls"`
	Auth   Auth   `yaml:"auth"`
	Limits Limits `yaml:"limits"`
	Admin  Admin  `yaml:"admin"`
	Log    Log    `yaml:"log"`

	// Sources is nil if the file has no such section.
	Sources *Sources `yaml:"sources"`

	// Rewrites, and the four keys after it, are compiled into Rewriter.
	Rewrites   []Rewrite         `yaml:"rewrites"`
	Vars       map[string]string `yaml:"vars"`
	Secrets    map[string]string `yaml:"secrets"`
	Kafka      *Kafka            `yaml:"kafka"`
	RisingWave RisingWave        `yaml:"risingwave"`
	Rewriter   *rewrite.Rewriter

	// ProxyProtocolFrom lists the addresses that begin with a PROXY header.
	ProxyProtocolFrom []Network `yaml:"proxy_protocol_from"`
	// Instance is this process's id among its Peers, 1 to MaxInstance, or 0.
	Instance int `yaml:"instance"`
	// Peers says where to forward a cancel that another instance issued. It may
	// include this instance, so that all can share one file.
	Peers map[int]Address `yaml:"peers"`
}

// MaxInstance is the highest instance id: one byte of a cancel key holds it.
const MaxInstance = 255

// Server is a primary and its replicas.
type Server struct {
	URL         string   `yaml:"url"`
	ReplicaURLs []string `yaml:"replicas"`
	// MaxLag is how far behind a replica may be and still take reads.
	MaxLag time.Duration `yaml:"max_lag"`
	// Preset is empty for PostgreSQL.
	Preset Preset `yaml:"preset"`

	Name     string
	Primary  *upstream.Server
	Replicas []*upstream.Server
}

// RouteEntry is one route as written.
type RouteEntry struct {
	Commands  []string `yaml:"commands"`
	Users     []string `yaml:"users"`
	Databases []string `yaml:"databases"`
	To        string   `yaml:"to"`
}

// Pool says how clients share server connections. Size, Pinned and Reserve
// count connections per server, database and user.
type Pool struct {
	Mode        PoolMode      `yaml:"mode"`
	Size        int           `yaml:"size"`
	Pinned      int           `yaml:"pinned"`
	Reserve     int           `yaml:"reserve"`
	WaitTimeout time.Duration `yaml:"wait_timeout"`
	IdleTimeout time.Duration `yaml:"idle_timeout"`
	Lifetime    time.Duration `yaml:"lifetime"`
	// DNSInterval is how often servers' host names are looked up again.
	DNSInterval time.Duration `yaml:"dns_interval"`
	ShareReads  bool          `yaml:"share_reads"`
	// Prepared is the number of statements kept per server connection.
	Prepared int `yaml:"prepared"`
}

// TLS names the PEM files for clients' connections. With no Cert, TLS is off.
type TLS struct {
	Cert     string `yaml:"cert"`
	Key      string `yaml:"key"`
	ClientCA string `yaml:"client_ca"`
}

// Auth says how clients are checked.
type Auth struct {
	UsersFile string `yaml:"users_file"`
	HBAFile   string `yaml:"hba_file"`
	// Lookup lets a URL's user read passwords' verifiers from its server.
	Lookup bool `yaml:"lookup"`
	// Query, if set, replaces pg_authid in that look-up.
	Query string `yaml:"query"`
	// AllowPasswordless extends a server's trust of the proxy to every client.
	AllowPasswordless bool `yaml:"allow_passwordless"`
}

// DefaultClients is above what most limits on open files allow.
const DefaultClients = 50_000

// Limits holds the points at which the proxy refuses. A ServerConnections or
// IdleInTransaction of 0 is no limit.
type Limits struct {
	Clients           int           `yaml:"clients"`
	ServerConnections int           `yaml:"server_connections"`
	LoginTimeout      time.Duration `yaml:"login_timeout"`
	IdleInTransaction time.Duration `yaml:"idle_in_transaction"`
	PreparedPerClient int           `yaml:"prepared_per_client"`
	SettingsPerClient int           `yaml:"settings_per_client"`
	DrainTimeout      time.Duration `yaml:"drain_timeout"`
}

// Admin configures the HTTP endpoints and the proxy's own commands.
type Admin struct {
	// Listen is zero if there is no HTTP listener.
	Listen Address  `yaml:"listen"`
	Users  []string `yaml:"users"`
	// StatsUsers may use the console's SHOW commands, and no others.
	StatsUsers []string `yaml:"stats_users"`
	Pprof      bool     `yaml:"pprof"`
}

// MayWatch reports whether a user may open the console.
func (a *Admin) MayWatch(user string) bool {
	return slices.Contains(a.Users, user) || slices.Contains(a.StatsUsers, user)
}

// Log configures logging.
type Log struct {
	Level  LogLevel  `yaml:"level"`
	Format LogFormat `yaml:"format"`
}

func (c *Config) setDefaults() {
	c.Listen = []Address{{Network: "tcp", Address: "127.0.0.1:6432"}}
	c.Pool = Pool{
		Mode:        Session,
		Size:        20,
		Pinned:      100,
		Reserve:     4,
		WaitTimeout: 30 * time.Second,
		IdleTimeout: 10 * time.Minute,
		Lifetime:    time.Hour,
		DNSInterval: 15 * time.Second,
		ShareReads:  true,
		Prepared:    1000,
	}
	c.Auth = Auth{Lookup: true}
	c.Limits = Limits{
		Clients:           DefaultClients,
		LoginTimeout:      time.Minute,
		PreparedPerClient: 10_000,
		SettingsPerClient: 1000,
		DrainTimeout:      30 * time.Second,
	}
	c.Log = Log{Level: LogLevel(slog.LevelInfo), Format: LogText}
}

func (s *Server) setDefaults() { s.MaxLag = 5 * time.Second }
