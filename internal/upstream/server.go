// Package upstream opens connections to servers: it dials, negotiates TLS,
// logs in and cancels. Its calls block, so they belong in goroutines of their
// own and never on an event loop.
package upstream

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"
)

// defaults holds the libpq parameters that a URL may set. Each is passed on
// even when empty, because pgconn would fill a gap from the PG* variables, and
// an operator's PGPORT may well point at the proxy itself.
var defaults = map[string]string{
	"host":                 "",
	"port":                 "",
	"dbname":               "",
	"user":                 "",
	"password":             "",
	"application_name":     "",
	"options":              "",
	"connect_timeout":      "10", // libpq waits for ever, and so never tries a second host
	"target_session_attrs": "any",
	"sslmode":              "prefer",
	"sslnegotiation":       "postgres",
	"sslrootcert":          "",
	"sslcert":              "",
	"sslkey":               "",
	"sslsni":               "1",
	"channel_binding":      "prefer",
	"require_auth":         "",
}

// Server is a parsed URL. It is safe for concurrent use.
type Server struct {
	url      string
	settings map[string]string // every key of defaults, but for an absent password
	base     *pgconn.Config
	// hosts is shared with copies, and replaced by AdoptCertificates.
	hosts *atomic.Pointer[[]host]
	// likely indexes the host to try first: the last that had the wanted
	// target_session_attrs.
	likely           *atomic.Int32
	reached, retired *atomic.Bool
}

// host is one entry of a host list.
type host struct {
	name             string
	network, address string
	tls              *tls.Config // nil if TLS is never used
}

// Parse reads a postgres:// URL. Its errors never quote the password.
func Parse(rawURL string) (*Server, error) { return ParseIn(rawURL, "") }

// ParseIn is Parse with certificate files resolved against dir.
func ParseIn(rawURL, dir string) (*Server, error) {
	settings, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	for _, key := range []string{"sslrootcert", "sslcert", "sslkey"} {
		if file := settings[key]; file != "" && file != "system" && !filepath.IsAbs(file) {
			settings[key] = filepath.Join(dir, file)
		}
	}
	if settings["password"] == "" {
		delete(settings, "password") // PGPASSWORD or a password file may supply it
	}
	if settings["sslnegotiation"] != "postgres" && settings["sslnegotiation"] != "direct" {
		return nil, errors.New("expected postgres or direct for sslnegotiation")
	}
	if settings["sslnegotiation"] == "direct" && slices.Contains([]string{"disable", "allow", "prefer"}, settings["sslmode"]) {
		return nil, errors.New("sslnegotiation=direct needs sslmode=require, verify-ca or verify-full")
	}
	s := &Server{
		url: rawURL, settings: settings, hosts: new(atomic.Pointer[[]host]), likely: new(atomic.Int32),
		reached: new(atomic.Bool), retired: new(atomic.Bool),
	}
	if s.base, err = pgconn.ParseConfig(connString(settings)); err != nil {
		// pgconn puts the whole string before the reason.
		text := err.Error()
		return nil, errors.New(text[strings.LastIndex(text, "`: ")+len("`: "):])
	}
	s.hosts.Store(new(listHosts(s.base)))
	return s, nil
}

// parseURL splits a URL into libpq's parameters. net/url cannot: it refuses
// host lists and socket directories, and reads + as a space.
func parseURL(rawURL string) (map[string]string, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(rawURL), "://")
	if !strings.EqualFold(scheme, "postgres") && !strings.EqualFold(scheme, "postgresql") {
		return nil, errors.New("expected a URL such as postgres://user@host:5432")
	}
	rest, query, _ := strings.Cut(rest, "?")
	authority, database, _ := strings.Cut(rest, "/")
	if strings.Contains(database, "@") || strings.Contains(strings.Split(query, "=")[0], "@") {
		return nil, errors.New("found @ after the host; in a password, write / as %2F and ? as %3F")
	}
	settings := maps.Clone(defaults)
	settings["dbname"] = database
	if i := strings.LastIndexByte(authority, '@'); i >= 0 {
		settings["user"], settings["password"], _ = strings.Cut(authority[:i], ":")
		authority = authority[i+1:]
	}
	var names, ports []string
	for entry := range strings.SplitSeq(authority, ",") {
		name, port, err := net.SplitHostPort(entry)
		if err != nil {
			name = strings.Trim(entry, "[]")
		}
		names, ports = append(names, name), append(ports, port)
	}
	settings["host"], settings["port"] = strings.Join(names, ","), strings.Join(ports, ",")

	for _, pair := range strings.FieldsFunc(query, func(r rune) bool { return r == '&' }) {
		key, value, _ := strings.Cut(pair, "=")
		if _, known := defaults[key]; !known {
			return nil, fmt.Errorf("unknown URL parameter %q; expected one of %s", key, strings.Join(slices.Sorted(maps.Keys(defaults)), ", "))
		}
		settings[key] = cmp.Or(value, defaults[key])
	}
	for key, value := range settings {
		var err error
		if settings[key], err = url.PathUnescape(value); err != nil {
			return nil, fmt.Errorf("bad escape in the URL's %s; write %% as %%25", key)
		}
	}
	return settings, nil
}

func connString(settings map[string]string) string {
	escape := strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	var b strings.Builder
	b.WriteString("sslcertmode=allow min_protocol_version=3.0 max_protocol_version=3.0")
	for key, value := range settings {
		fmt.Fprintf(&b, " %s='%s'", key, escape.Replace(value))
	}
	return b.String()
}

// listHosts merges the two attempts, with and without TLS, that pgconn lists
// for each host under sslmode=allow and prefer.
func listHosts(c *pgconn.Config) []host {
	var hosts []host
	first := &pgconn.FallbackConfig{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}
	for _, f := range append([]*pgconn.FallbackConfig{first}, c.Fallbacks...) {
		network, address := pgconn.NetworkAddress(f.Host, f.Port)
		if n := len(hosts); n > 0 && hosts[n-1].address == address {
			hosts[n-1].tls = cmp.Or(hosts[n-1].tls, f.TLSConfig)
		} else {
			hosts = append(hosts, host{name: f.Host, network: network, address: address, tls: f.TLSConfig})
		}
	}
	return hosts
}

// URL returns the text that s was parsed from, password and all.
func (s *Server) URL() string { return s.url }

// String returns the server's addresses, with nothing secret.
func (s *Server) String() string {
	var addresses []string
	for _, h := range *s.hosts.Load() {
		addresses = append(addresses, h.address)
	}
	return strings.Join(addresses, ",")
}

// AdoptCertificates makes new connections use the TLS files as they were when
// newer was parsed from the same URL.
func (s *Server) AdoptCertificates(newer *Server) { s.hosts.Store(newer.hosts.Load()) }

// Reached reports whether the server has ever answered a login, after which its
// being down is more likely a restart than a wrong address.
func (s *Server) Reached() bool { return s.reached.Load() }

// Retire notes that a reload has dropped the server, which is then not worth waiting for.
func (s *Server) Retire() { s.retired.Store(true) }

// Retired reports whether Retire has been called.
func (s *Server) Retired() bool { return s.retired.Load() }

// HasHostName reports whether any host is a name and not an address.
func (s *Server) HasHostName() bool {
	return slices.ContainsFunc(*s.hosts.Load(), func(h host) bool { return h.network != "unix" && net.ParseIP(h.name) == nil })
}

// HasUser reports whether the URL names a user for the proxy's own work.
func (s *Server) HasUser() bool { return s.settings["user"] != "" }

// Database returns the database that a client reaches by asking for the given
// one: the URL's, if it names one.
func (s *Server) Database(requested string) string { return cmp.Or(s.settings["dbname"], requested) }

// AnyDatabase returns the same server as if its URL named no database.
func (s *Server) AnyDatabase() *Server {
	c := *s
	c.settings = maps.Clone(s.settings)
	c.settings["dbname"] = ""
	return &c
}
