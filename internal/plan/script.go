package plan

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/router"
)

// A script is a Query of several statements, at least one of which has a plan.
type script []*part

// newScript refuses what could not run as one Query on one server.
func newScript(parts []*part) (intercept.Statement, error) {
	for _, p := range parts {
		var reason string
		switch home := p.request.Server; {
		case p.Effects&router.CopiesIn != 0:
			reason = "Another statement in the query is rewritten."
		case p.Command == router.ExplainRewrite:
			reason = "The proxy answers it itself."
		case p.plan == nil:
		case !p.plan.StaysOn(home):
			reason = fmt.Sprintf("Its plan, from %s, does not stay on server %q.", p.plan.Origin, home)
		case p.handler.isPostgres(home) && !p.staysInTransaction():
			reason = fmt.Sprintf("Its plan, from %s, cannot run in a transaction.", p.plan.Origin)
		}
		if reason != "" {
			err := pgerr.New(pgerr.FeatureNotSupported, fmt.Sprintf("%s cannot be part of a multi-statement query", p.Command),
				"Send it as a query of its own, as psql does with a file.")
			err.Detail, err.Position = reason, p.charactersBefore(p.Start)+1
			return nil, err
		}
	}
	return script(parts), nil
}

// Columns implements [intercept.Statement]. Each part describes its own rows.
func (script) Columns() []string { return nil }

// Run implements [intercept.Statement].
func (s script) Run(ctx context.Context, session intercept.Session) (intercept.Result, error) {
	home := s[0].request.Server
	conn, err := session.Conn(ctx, home)
	if err != nil {
		return intercept.Result{}, err
	}
	// A Query is a transaction block, in which LOCK and SET LOCAL work and
	// VACUUM does not. Statements sent one by one are less than that.
	wrapped := s[0].handler.isPostgres(home) && session.Scope() == intercept.Alone && !slices.ContainsFunc(s, controlsTransaction)
	if wrapped {
		_, _, err = conn.Exec(ctx, "BEGIN")
	}
	for i := 0; i < len(s) && err == nil; i++ {
		err = s[i].runInScript(ctx, session, conn)
	}
	if wrapped && err == nil {
		_, _, err = conn.Exec(ctx, "COMMIT")
	}
	if wrapped && err != nil {
		// These fail only with the connection, which ends the block as well.
		ctx := context.WithoutCancel(ctx)
		_, _ = conn.Sync(ctx)
		_, _, _ = conn.Exec(ctx, "ROLLBACK")
		_, _ = conn.Sync(ctx)
	}
	return intercept.Result{}, err
}

func controlsTransaction(p *part) bool {
	return slices.Contains([]router.Command{
		router.Begin, router.Commit, router.Rollback, router.Savepoint, router.Release, router.RollbackTo, router.PrepareTransaction,
	}, p.Command)
}

func (p *part) runInScript(ctx context.Context, session intercept.Session, conn intercept.Conn) error {
	switch {
	case p.plan == nil:
		return p.relocate(conn.Forward(ctx, p.sql()), p.sql())
	case p.plan.Columns != nil: // one step, into which nothing is injected
		return p.relocate(conn.Forward(ctx, p.plan.Steps[0].SQL), p.plan.Steps[0].SQL)
	}
	result, err := p.runPlan(ctx, session, true)
	if err == nil {
		session.Complete(result.Tag)
	}
	return err
}
