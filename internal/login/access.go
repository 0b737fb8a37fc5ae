package login

import (
	"fmt"
	"net/netip"
	"os/user"
	"slices"
	"strconv"

	"github.com/pgshunt/pgshunt/internal/peer"
	"github.com/pgshunt/pgshunt/internal/pgerr"
)

// admit applies the access rules to a client that is bound for a database. It
// returns the method that they ask for, having already applied cert and peer.
func (g *Gate) admit(c *Client, database string) (method, error) {
	if g.rules == nil {
		return methodAny, nil
	}
	i := slices.IndexFunc(g.rules, func(r rule) bool { return r.matches(c, database) })
	if i < 0 {
		return "", denied("no pg_hba.conf entry for "+c.describe(database), "The rules are pgshunt's, in its auth.hba_file.")
	}
	r := g.rules[i]
	if r.method == methodReject {
		return "", denied("pg_hba.conf rejects connection for "+c.describe(database), "The rules are pgshunt's, in its auth.hba_file.")
	}
	if r.clientCert != certIgnored {
		certs := c.tls.ConnectionState().PeerCertificates // the handshake verified them
		if len(certs) == 0 {
			return "", denied("connection requires a valid client certificate", "")
		}
		if r.clientCert == certNamed && certs[0].Subject.CommonName != c.User {
			return "", denied(fmt.Sprintf("certificate authentication failed for user %q", c.User), "The certificate's common name must be the user's.")
		}
	}
	if r.method == methodPeer {
		if name, err := c.systemUser(); err != nil || name != c.User {
			g.log.Info("peer authentication failed", "user", c.User, "system_user", name, "err", err)
			return "", denied(fmt.Sprintf("Peer authentication failed for user %q", c.User), "")
		}
	}
	return r.method, nil
}

func denied(message, hint string) error { return pgerr.New(pgerr.InvalidAuthorization, message, hint) }

func (r rule) matches(c *Client, database string) bool {
	ip := ipOf(c.Addr)
	switch {
	case (r.transport == transportLocal) != isUnix(c.Addr),
		r.transport == transportTLS && c.tls == nil,
		r.transport == transportNoTLS && c.tls != nil,
		r.transport == transportGSS,
		r.transport != transportLocal && !slices.ContainsFunc(r.networks, func(n netip.Prefix) bool { return n.Contains(ip) }):
		return false
	}
	matchesDatabase := func(p pattern) bool {
		if c.physical {
			return p.keyword == "replication"
		}
		return p.matches(database) || p.keyword == "sameuser" && database == c.User
	}
	return slices.ContainsFunc(r.databases, matchesDatabase) && slices.ContainsFunc(r.users, func(p pattern) bool { return p.matches(c.User) })
}

func (p pattern) matches(name string) bool {
	return p.keyword == "all" || p.name == name || p.regexp != nil && p.regexp.MatchString(name)
}

// describe names a connection as PostgreSQL does when it refuses one.
func (c *Client) describe(database string) string {
	host, encryption := "[local]", "no encryption"
	if !isUnix(c.Addr) {
		host = ipOf(c.Addr).String()
	}
	if c.tls != nil {
		encryption = "SSL encryption"
	}
	if c.physical {
		return fmt.Sprintf("replication connection from host %q, user %q, %s", host, c.User, encryption)
	}
	return fmt.Sprintf("host %q, user %q, database %q, %s", host, c.User, database, encryption)
}

// systemUser returns who owns the other end of the client's Unix socket.
func (c *Client) systemUser() (string, error) {
	uid, err := peer.UID(c.socket)
	if err != nil {
		return "", err
	}
	owner, err := user.LookupId(strconv.FormatUint(uint64(uid), 10))
	if err != nil {
		return "", err
	}
	return owner.Username, nil
}
