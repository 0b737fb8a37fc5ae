package login

import (
	"context"

	"github.com/pgshunt/pgshunt/internal/upstream"
)

// AuthenticateLocal checks a client of a database that exists only in the
// proxy. The access rules see that name. If they or the users file can vouch
// for the client, no server is asked; otherwise the given one must accept it
// in its maintenance database.
func (g *Gate) AuthenticateLocal(ctx context.Context, c *Client, server *upstream.Server) error {
	m, err := g.admit(c, c.Database)
	if err != nil || m.vouches() {
		return err
	}
	defer func(asked string) { c.Database = asked }(c.Database)
	c.Database = "postgres"
	a := attempt{gate: g, client: c, target: Target{Server: server}, method: m, authority: g.authority(server)}
	a.pooled = g.users[c.User] == Secret{} // in that no connection of its own will show the login to a server
	grant, err := a.run(ctx)
	if grant.Relayed != nil {
		grant.Relayed.Close(ctx)
	}
	return err
}
