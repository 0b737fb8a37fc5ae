package login

import "github.com/pgshunt/pgshunt/internal/upstream"

// Follow tells a new Gate which servers the one that it replaces has reached,
// so that logins still wait for one that is restarting.
func (g *Gate) Follow(old *Gate) {
	for _, server := range g.cfg.Servers {
		if old.authority(server.Primary).reached.Load() {
			g.authority(server.Primary).reached.Store(true)
		}
	}
}

// NewPassword returns a credential for a user whose password in the users file
// is not the one that old had, unless it is a verifier, which cannot log in.
func (g *Gate) NewPassword(old *Gate, user string) (upstream.Credential, bool) {
	secret := g.users[user]
	cred := upstream.Credential{Password: secret.Password, MD5: secret.MD5, Trust: upstream.TrustAny}
	return cred, cred.HasSecret() && secret != old.users[user]
}
