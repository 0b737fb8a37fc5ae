package login

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/upstream"
)

const (
	// proofLife is how long one real login speaks for others like it. It bounds
	// the delay in noticing what the catalog does not show, such as a change to
	// the server's pg_hba.conf.
	proofLife = time.Second
	// retryPause is the pause between tries at a server that is restarting.
	retryPause = 100 * time.Millisecond
)

// authority asks one server about logins.
type authority struct {
	server *upstream.Server
	cfg    *config.Config
	// secrets reads roles with their passwords, and standings without.
	secrets, standings *directory
	proofs             answers[claim, struct{}]
}

// claim is a login that a server may accept. With the stored secret in it, a
// changed password makes a new claim.
type claim struct {
	user, database string
	cred           upstream.Credential
	stored         Secret
}

func newAuthority(server *upstream.Server, cfg *config.Config, log *slog.Logger) *authority {
	log = log.With("server", server.String())
	return &authority{
		server: server,
		cfg:    cfg,
		secrets: newDirectory(roleQuery(cmp.Or(cfg.Auth.Query, defaultSecretQuery)), func(err error) {
			log.Warn("the URL's user cannot look up passwords; logins use auth.users_file or are relayed", "err", err)
		}),
		standings: newDirectory(roleQuery(noSecretQuery), func(err error) {
			log.Info("cannot keep a connection for checking roles; each login opens one", "err", err)
		}),
	}
}

func (a *authority) close() {
	a.secrets.close()
	a.standings.close()
}

// lookUp reads the client's role and secret as the URL's user. It returns nil
// if there is no such user, or it may not.
func (a *authority) lookUp(ctx context.Context, c *Client, patient bool) (r *role, err error) {
	if !a.server.HasUser() || !a.cfg.Auth.Lookup {
		return nil, nil
	}
	// Never the database that the client names: its owner could have put
	// anything there for auth.query to call.
	doors := []door{
		{open: a.asOwn("postgres"), life: lookupLife},
		{open: a.asOwn(a.server.Database("template1")), life: guestLife},
	}
	err = a.persist(ctx, patient, func() error {
		r, err = a.secrets.find(ctx, doors, subject{c.User, a.server.Database(c.Database)}, c.arrived)
		return err
	})
	if errors.Is(err, errUnable) {
		return nil, nil
	}
	return r, err
}

func (a *authority) asOwn(database string) func(context.Context) (*pgconn.PgConn, error) {
	return func(ctx context.Context) (*pgconn.PgConn, error) {
		return a.server.AnyDatabase().ConnectOwn(ctx, database)
	}
}

// asClient borrows a client's login, unless that would use up one of a limited
// number of connections, which its pool may need.
func (a *authority) asClient(user string, cred upstream.Credential) func(context.Context) (*pgconn.PgConn, error) {
	const unlimited = `SELECT FROM pg_catalog.pg_roles WHERE rolname OPERATOR(pg_catalog.=) SESSION_USER AND rolconnlimit OPERATOR(pg_catalog.<) 0`
	return func(ctx context.Context) (*pgconn.PgConn, error) {
		conn, err := a.server.AnyDatabase().ConnectAs(ctx, user, "postgres", cred)
		if err != nil {
			return nil, err
		}
		result := conn.ExecParams(ctx, unlimited, nil, nil, nil, nil).Read()
		if result.Err == nil && result.CommandTag.RowsAffected() == 1 {
			return conn, nil
		}
		// Unlike pgconn's Close, this waits until the server has the slot back.
		(&upstream.Conn{Net: conn.Conn()}).Close(ctx)
		return nil, cmp.Or(result.Err, fmt.Errorf("user %q has a connection limit", user))
	}
}

// standing reads the client's role without its secret, which any user may do
// for any other. It returns nil on failure, which leaves the matter to prove.
func (a *authority) standing(ctx context.Context, c *Client, cred upstream.Credential) *role {
	doors := []door{{open: a.asOwn("postgres"), life: lookupLife}, {open: a.asClient(c.User, cred), life: lookupLife}}
	r, _ := a.standings.find(ctx, doors, subject{c.User, a.server.Database(c.Database)}, c.arrived)
	return r
}

// prove returns what the server says to a real login with cred. While the role
// is known to be in good standing, one such login serves for proofLife.
func (a *authority) prove(ctx context.Context, c *Client, cred upstream.Credential, r *role, patient bool) error {
	login := func() error {
		conn, err := a.server.Connect(ctx, upstream.Request{User: c.User, Database: c.Database, Credential: cred})
		if err == nil {
			conn.Close(ctx)
		}
		return err
	}
	if r == nil || !r.mayConnect {
		err := a.persist(ctx, patient, login)
		if r == nil && pgerr.Code(err) == pgerr.TooManyConnections {
			pgerr.From(err, "").Hint = "pgshunt opens a connection to check each login. With a user in the server's URL it would not need to."
		}
		return err
	}

	asked := claim{user: c.User, database: c.Database, cred: cred, stored: r.secret}
	_, err := a.proofs.get(ctx, asked, time.Now().Add(-proofLife), func(accepted bool) (struct{}, error) {
		err := a.persist(ctx, patient, login)
		// The pool may hold every connection that the server allows. That is no
		// reason to refuse a client that has been checked, or accepted before.
		if pgerr.Code(err) == pgerr.TooManyConnections && (accepted || cred.HasSecret()) {
			err = nil
		}
		return struct{}{}, err
	})
	return err
}

// persist calls try. If patient, it goes on through a restart or switchover for
// as long as the pool's clients would wait.
func (a *authority) persist(ctx context.Context, patient bool, try func() error) error {
	deadline := time.Now().Add(a.cfg.Pool.WaitTimeout)
	for {
		err := try()
		if !upstream.Transient(err) {
			return err
		}
		passing := a.server.Reached() || pgerr.Code(err) == pgerr.CannotConnectNow
		if !patient || !passing || a.server.Retired() || time.Now().After(deadline) {
			return err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return err
		}
	}
}
