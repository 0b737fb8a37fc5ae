package login

import "github.com/pgshunt/pgshunt/internal/upstream"

// Disconnect closes the look-up connections to a server that may have moved.
// The next login opens others.
func (g *Gate) Disconnect(server *upstream.Server) {
	g.mu.Lock()
	a := g.authorities[server.URL()]
	delete(g.authorities, server.URL())
	g.mu.Unlock()
	if a != nil {
		a.close()
	}
}

// NewPassword returns a credential for a user whose password in the users file
// is not the one that old had, unless it is a verifier, which cannot log in.
func (g *Gate) NewPassword(old *Gate, user string) (upstream.Credential, bool) {
	secret := g.users[user]
	cred := upstream.Credential{Password: secret.Password, MD5: secret.MD5, Trust: upstream.TrustAny}
	return cred, cred.HasSecret() && secret != old.users[user]
}
