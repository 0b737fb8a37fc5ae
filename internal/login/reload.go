package login

import "github.com/pgshunt/pgshunt/internal/upstream"

// Follow tells a new Gate which servers the old one has reached, so that logins
// still wait for one that is restarting, and the old Gate which are gone.
func (g *Gate) Follow(old *Gate) {
	kept := make(map[string]bool)
	for _, server := range g.cfg.Servers {
		kept[server.URL] = true
	}
	old.mu.Lock()
	defer old.mu.Unlock()
	for url, a := range old.authorities {
		if a.replaced.Store(!kept[url]); kept[url] {
			g.authority(a.server).reached.Store(a.reached.Load())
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
