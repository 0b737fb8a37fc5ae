package proxy

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/login"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/internal/stats"
)

// consoleNames is the databases that lead admin.users and admin.stats_users to
// the console. For anyone else they are names like any other.
var consoleNames = []string{"pgshunt", "pgbouncer"}

var errNoServer = pgerr.New(pgerr.FeatureNotSupported, "the console takes only its own commands, one at a time", "SHOW HELP lists them.")

// consoleParameters is what drivers look for before they will use a connection.
var consoleParameters = state.NewReported([]codec.Parameter{
	{Name: "server_version", Value: "15.0 (pgshunt console)"},
	{Name: "server_encoding", Value: "UTF8"},
	{Name: "client_encoding", Value: "UTF8"},
	{Name: "DateStyle", Value: "ISO, MDY"},
	{Name: "TimeZone", Value: "UTC"},
	{Name: "integer_datetimes", Value: "on"},
	{Name: "standard_conforming_strings", Value: "on"},
	{Name: "default_transaction_read_only", Value: "off"},
	{Name: "in_hot_standby", Value: "off"},
})

func consoleGreeting(client *login.Client) *greeting {
	hello := &greeting{settings: state.NoSettings, reported: consoleParameters}
	for _, param := range client.Params {
		if param.Name == "application_name" { // for SHOW CLIENTS
			hello.reported = hello.reported.With(param.Name, param.Value)
		}
	}
	return hello
}

func wantsConsole(cfg *config.Config, client *login.Client) bool {
	return !client.Replication && slices.Contains(consoleNames, client.Database) && cfg.Admin.MayWatch(client.User)
}

// admitToConsole checks an administrator, whom no limit or pause holds up.
func (p *Proxy) admitToConsole(ctx context.Context, g *generation, client *login.Client) error {
	judge := cmp.Or(g.table.For(client.User, client.Database).Home(), g.config.ServerNames()[0])
	if err := g.gate.AuthenticateLocal(ctx, client, g.servers[judge].primary.upstream); err != nil {
		return err
	}
	p.clients.Add(1)
	s := p.newSession(p.consoleProfile(g, client))
	s.private = new(privateLogin)
	err := s.moveToLoop(client, nil, consoleGreeting(client))
	if err != nil {
		p.clients.Add(-1)
	}
	return err
}

// consoleProfile routes everything to a server with no address, which refuses
// whatever message the console's handler is not asked about.
func (p *Proxy) consoleProfile(g *generation, client *login.Client) *profile {
	nowhere := &server{name: "console"}
	nowhere.primary = &node{server: nowhere, replica: -1, latencies: make([]stats.ByCommand, len(p.workers))}
	id := identity{user: client.User, database: client.Database}
	home := &target{server: nowhere, primary: newConnPool(p, nowhere.primary, id, nil)}
	pr := &profile{profileKey: profileKey{generation: g, identity: id}, console: true, home: home, clients: 1}
	for i := range pr.routes {
		pr.routes[i] = home
	}
	return pr
}

// matchConsole is match for a client of the console.
func (s *session) matchConsole(sql []byte) (claimed intercept.Statement, ok bool) {
	claimed, err := s.worker.proxy.console.Match(intercept.Request{SQL: string(sql), User: s.profile.user, Database: s.profile.database})
	if err != nil {
		return nil, s.refuse(pgerr.From(err, pgerr.InternalError))
	}
	return claimed, true
}

// Reconnect replaces the pooled connections to a database, or to AllDatabases:
// the idle ones at once, and the others as their transactions end.
func (p *Proxy) Reconnect(database string) {
	p.eachPool(nil, func(pool *connPool) {
		if pool.serves(database) {
			pool.recycle()
		}
	})
}
