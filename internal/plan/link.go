package plan

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/rewrite"
)

// A link is a plan's connection to one server, from one Sync to the next.
type link struct {
	server   string
	conn     intercept.Conn
	postgres bool
	// failed reports that the server is ignoring everything until Sync.
	failed bool
	// steps are those that have changed something.
	steps []*doneStep
}

// reply is a server's answer to a step.
type reply struct {
	intercept.Result
	notices []*pgconn.Notice
	// skipped reports that there was nothing to do, and maybeSkipped that the
	// server would not have said so.
	skipped, maybeSkipped bool
}

func (r *run) link(ctx context.Context, server string) (*link, error) {
	if i := slices.IndexFunc(r.open, func(l *link) bool { return l.server == server }); i >= 0 {
		return r.open[i], nil
	}
	conn, err := r.session.Conn(ctx, server)
	if err != nil {
		return nil, err
	}
	l := &link{server: server, conn: conn, postgres: r.handler.isPostgres(server)}
	r.open = append(r.open, l)
	return l, nil
}

func (l *link) send(ctx context.Context, sql string) (reply, error) {
	if err := ctx.Err(); err != nil {
		return reply{}, err
	}
	result, notices, err := l.conn.Exec(ctx, sql)
	if l.failed = pgerr.Code(err) != ""; l.failed && !l.postgres {
		_ = l.sync(ctx) // with no transaction to lose, be ready for the next statement; err says more
	}
	return reply{Result: result, notices: notices}, err
}

// exec runs a step. If the plan must know whether the step was skipped, that
// takes the server's notices, which the client may have turned off.
func (l *link) exec(ctx context.Context, step rewrite.Step, mustKnow bool) (reply, error) {
	level := "notice"
	if mustKnow && step.Conditional && l.postgres && step.Mode == rewrite.Transactional {
		shown, err := l.send(ctx, "SHOW client_min_messages")
		if err != nil {
			return reply{}, err
		}
		level = string(shown.Rows[0][0])
	}
	hidden := level == "warning" || level == "error"
	if hidden {
		if _, err := l.send(ctx, "SET LOCAL client_min_messages = notice"); err != nil {
			return reply{}, err
		}
	}
	answer, err := l.send(ctx, step.SQL)
	answer.skipped = step.Conditional && slices.ContainsFunc(answer.notices, saysSkipped)
	switch {
	case err != nil:
	case hidden:
		answer.notices = slices.DeleteFunc(answer.notices, func(n *pgconn.Notice) bool {
			return level == "error" || n.SeverityUnlocalized == "NOTICE"
		})
		_, err = l.send(ctx, "SET LOCAL client_min_messages = "+level)
	case mustKnow && step.Conditional && step.Mode == rewrite.Standalone && !answer.skipped:
		// Nothing may come before such a statement, so ask after it.
		shown, err := l.send(context.WithoutCancel(ctx), "SHOW client_min_messages")
		answer.maybeSkipped = err != nil || slices.Contains([]string{"warning", "error"}, string(shown.Rows[0][0]))
	}
	return answer, err
}

// saysSkipped recognises "already exists, skipping" in any language. RisingWave
// gives it no SQLSTATE, and neither does PostgreSQL for "does not exist".
func saysSkipped(n *pgconn.Notice) bool {
	duplicates := []string{pgerr.DuplicateTable, pgerr.DuplicateObject, "42P06", "42701"} // and of a schema, a column
	return slices.Contains(duplicates, n.Code) || strings.HasSuffix(n.Message, ", skipping")
}

// isLost reports whether a statement's connection ended before its answer.
func isLost(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return !errors.Is(err, context.Canceled)
	}
	return e.Code == pgerr.ConnectionFailure && e.Routine == "" || e.SeverityUnlocalized == "FATAL"
}

// sync ends the implicit transaction. It is not for a cancel to cut short.
func (l *link) sync(ctx context.Context) error {
	_, err := l.conn.Sync(context.WithoutCancel(ctx))
	l.failed = false
	return err
}

// commit makes the work on every server permanent. The statement's own server
// goes last: until it has committed, sending the statement again runs the plan.
func (r *run) commit(ctx context.Context) error {
	for len(r.open) > 0 {
		i := max(0, slices.IndexFunc(r.open, func(l *link) bool { return l.server != r.request.Server }))
		l := r.open[i]
		r.open = slices.Delete(r.open, i, i+1)
		err := l.sync(ctx)
		for _, done := range l.steps {
			done.unsure = !done.permanent && err != nil && isLost(err)
			done.permanent = done.permanent || err == nil
		}
		if err != nil && l.postgres {
			return err
		}
	}
	return nil
}

// rollBack ends every open transaction but the client's own, which the proxy
// fails. If it cannot, the connection is lost, and the transaction with it.
func (r *run) rollBack(ctx context.Context) {
	for _, l := range r.open {
		if r.joined && l.server == r.request.Server {
			continue
		}
		if l.postgres && !l.failed {
			_, _ = l.send(ctx, "ROLLBACK")
		}
		_ = l.sync(ctx)
	}
	r.open = nil
}
