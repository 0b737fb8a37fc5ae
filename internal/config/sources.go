package config

import (
	"time"

	"github.com/pgshunt/pgshunt/internal/upstream"
)

// minSecretLength keeps out secrets that could be guessed from what they seal.
const minSecretLength = 16

// Sources turns on CREATE SOURCE. docs/sources.md explains each key.
type Sources struct {
	// Secret seals stored passwords. Every proxy of a target needs the same one.
	Secret string `yaml:"secret"`
	// ConnectionURLs is the named upstreams as written, and Connections is what
	// they mean.
	ConnectionURLs map[string]string `yaml:"connections"`
	Connections    map[string]*upstream.Server
	// Role is zero if the proxy is to make its own.
	Role         SourceRole    `yaml:"role"`
	MaxSources   int           `yaml:"max_sources"`
	CopyWorkers  int           `yaml:"copy_workers"`
	PollInterval time.Duration `yaml:"poll_interval"`
}

// SourceRole is the unprivileged login that owns and writes sources' tables.
type SourceRole struct {
	Name     string `yaml:"name"`
	Password string `yaml:"password"`
}

func (s *Sources) setDefaults() {
	s.MaxSources, s.CopyWorkers, s.PollInterval = 32, 4, time.Second
}

func (c *Config) validateSources(at place) {
	s := c.Sources
	if s == nil {
		return
	}
	if len(s.Secret) < minSecretLength {
		at.key("secret").errorf("expected at least %d random characters, such as from: openssl rand -hex 32", minSecretLength)
	}
	if s.Role.Name == "" && s.Role.Password != "" {
		at.key("role").key("name").errorf("expected the name of the role that has this password")
	}
	if s.CopyWorkers < 1 {
		at.key("copy_workers").errorf("expected at least 1")
	}
	// A proxy that is silent for 30 s loses its sources to another.
	if s.PollInterval < 10*time.Millisecond || s.PollInterval > 10*time.Second {
		at.key("poll_interval").errorf("expected from 10ms to 10s")
	}
	s.Connections = map[string]*upstream.Server{}
	for name, url := range s.ConnectionURLs {
		here := at.key("connections").key(name)
		server := here.server(url)
		if server != nil && (!server.HasUser() || server.Database("") == "") {
			here.errorf("expected a URL with a user and a database, such as postgres://repl:${PASSWORD}@db1/shop")
		}
		s.Connections[name] = server
	}
}
