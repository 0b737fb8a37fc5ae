package login

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/scram"
	"github.com/pgshunt/pgshunt/internal/upstream"
)

// howToCheck ends the hint wherever a relayed login cannot serve.
const howToCheck = "Add auth.users_file, or put a user that can read pg_authid, and its password, in the server's URL."

const reasonExpired = "the password has expired"

// Target is the server that a client is bound for.
type Target struct {
	Server *upstream.Server
	// NeedsCredential says that one relayed connection cannot serve the client,
	// as under transaction pooling, or with replicas or several servers.
	NeedsCredential bool
	// Wrap is upstream.Request's, for a relayed connection.
	Wrap func(net.Conn) net.Conn
}

// Grant is a client's right to use servers.
type Grant struct {
	Credential upstream.Credential
	// Relayed is the connection on which the server checked the client, if it
	// did. It has the client's Params, and must serve no other client.
	Relayed *upstream.Conn
}

// Authenticate checks a greeted client, and stops short of AuthenticationOk.
// Its errors are as Greet's.
func (g *Gate) Authenticate(ctx context.Context, c *Client, t Target) (Grant, error) {
	m, err := g.admit(c, t.Server.Database(c.Database))
	if err != nil {
		return Grant{}, err
	}
	a := attempt{gate: g, client: c, target: t, method: m, authority: g.authority(t.Server)}
	a.pooled = t.NeedsCredential && g.cfg.Pool.Mode == config.Transaction
	return a.run(ctx)
}

// attempt is one client's login, once the access rules have chosen a method.
type attempt struct {
	gate      *Gate
	client    *Client
	target    Target
	method    method
	authority *authority
	// pooled says that the client may get a connection that is already open, so
	// no server would see this login unless it is asked.
	pooled bool
	// role is nil unless it has been looked up.
	role *role
}

func (a *attempt) run(ctx context.Context) (Grant, error) {
	g, user := a.gate, a.client.User
	secret, listed := g.users[user]
	if a.method.vouches() {
		cred := upstream.Credential{Password: secret.Password, MD5: secret.MD5, Trust: upstream.TrustAny}
		if !cred.HasSecret() {
			return a.leaveToServer(ctx, cred.Trust, true)
		}
		return a.confirm(ctx, cred)
	}

	fromFile := secret != Secret{}
	if !fromFile {
		if err := a.lookUp(ctx); err != nil {
			return Grant{}, err
		}
		if a.role != nil {
			secret = a.role.secret
		}
	}
	if secret != (Secret{}) {
		return a.checkPassword(ctx, secret, fromFile)
	}

	trust := a.uncheckedTrust(listed)
	if a.role == nil && g.users == nil {
		return a.leaveToServer(ctx, trust, true)
	}
	// The proxy is the judge of passwords, and knows none for this user. That
	// leaves a server that asks for none.
	if trust != upstream.TrustNone {
		if grant, err := a.leaveToServer(ctx, trust, false); !errors.Is(err, upstream.ErrNoPassword) {
			return grant, err
		}
	}
	return a.checkPassword(ctx, Secret{}, false)
}

// uncheckedTrust says which servers may take the client with no password.
func (a *attempt) uncheckedTrust(listed bool) upstream.Trust {
	switch {
	case a.method != methodAny: // a rule asks for a password
		return upstream.TrustNone
	case a.gate.cfg.Auth.AllowPasswordless:
		return upstream.TrustAny
	case a.client.local() && (listed || a.gate.users == nil):
		return upstream.TrustLoopback
	default:
		return upstream.TrustNone
	}
}

// lookUp sets the role, if the URL's user can read it.
func (a *attempt) lookUp(ctx context.Context) (err error) {
	if a.role == nil {
		a.role, err = a.authority.lookUp(ctx, a.client, a.pooled)
	}
	return serverError(err)
}

func (a *attempt) checkPassword(ctx context.Context, secret Secret, fromFile bool) (Grant, error) {
	var reason string
	switch {
	case secret == Secret{}:
		reason = "no password is known for this user"
	case a.role != nil && a.role.expired:
		// Without its key the exchange ends as for a wrong password.
		reason, secret.Verifier.StoredKey = reasonExpired, scram.Key{}
	case a.method == methodSCRAM && secret.MD5 != "":
		reason = "the rule asks for scram-sha-256, and the stored password is an MD5 hash"
	}
	cred, err := a.gate.checkPassword(a.client, a.method, secret)
	switch {
	case err != nil && !errors.Is(err, errWrongPassword):
		return Grant{}, err
	case reason != "":
		return Grant{}, a.wrongPassword(reason)
	case err != nil:
		return Grant{}, a.wrongPassword(err.Error())
	case !fromFile && a.role.mayConnect: // the server has just said all that matters
		return Grant{Credential: cred}, nil
	default:
		return a.confirm(ctx, cred)
	}
}

// wrongPassword logs why a password failed, and keeps that from the client.
func (a *attempt) wrongPassword(reason string) error {
	a.gate.log.Info("password refused", "user", a.client.User, "client", a.client.Addr.String(), "reason", reason)
	return pgerr.New(pgerr.InvalidPassword, fmt.Sprintf("password authentication failed for user %q", a.client.User), "")
}

// confirm grants a credential that the proxy is content with, if the server
// would be too.
func (a *attempt) confirm(ctx context.Context, cred upstream.Credential) (Grant, error) {
	if a.pooled {
		if err := a.askServer(ctx, cred); err != nil {
			return Grant{}, serverError(err)
		}
	}
	return Grant{Credential: cred}, nil
}

// askServer finds out whether the server would accept cred now.
func (a *attempt) askServer(ctx context.Context, cred upstream.Credential) error {
	if err := a.lookUp(ctx); err != nil {
		return err
	}
	if a.role == nil && (cred.HasSecret() || cred.Trust != upstream.TrustNone) {
		a.role = a.authority.standing(ctx, a.client, cred)
	}
	if cred.HasSecret() && !a.method.vouches() && a.role != nil && a.role.expired {
		return a.wrongPassword(reasonExpired)
	}
	return a.authority.prove(ctx, a.client, cred, a.role, a.pooled)
}

// leaveToServer logs in with no secret of the proxy's. If the server wants a
// password, either the exchange is relayed, or the error wraps
// upstream.ErrNoPassword.
func (a *attempt) leaveToServer(ctx context.Context, trust upstream.Trust, mayRelay bool) (Grant, error) {
	c, grant := a.client, Grant{Credential: upstream.Credential{Trust: trust}}
	var err error
	if a.target.NeedsCredential {
		err = a.askServer(ctx, grant.Credential)
	} else {
		r := relay{client: c, method: a.method}
		req := upstream.Request{User: c.User, Database: c.Database, Params: c.Params, Credential: grant.Credential, Wrap: a.target.Wrap}
		if mayRelay {
			req.Relay = r.pass
		}
		if grant.Relayed, err = a.target.Server.Connect(ctx, req); r.err != nil {
			return Grant{}, r.err
		}
	}
	switch {
	case err == nil:
		return grant, nil
	case !errors.Is(err, upstream.ErrNoPassword), a.method.vouches():
		return Grant{}, serverError(err)
	case !mayRelay:
		return Grant{}, err
	default:
		return Grant{}, denied(fmt.Sprintf("pgshunt cannot check the password of user %q, as it must for transaction pooling, replicas or several servers", c.User), howToCheck)
	}
}

// serverError returns a failure to reach or log in to a server as the
// *pgconn.PgError that the client is to see.
func serverError(err error) error {
	if err == nil {
		return nil
	}
	return pgerr.From(err, pgerr.ConnectionFailure)
}
