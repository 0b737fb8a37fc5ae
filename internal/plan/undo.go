package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/kafka"
	"github.com/pgshunt/pgshunt/rewrite"
)

// undoTimeout bounds each undo, which the client cannot cancel.
const undoTimeout = time.Minute

// A doneStep is a step that has changed something.
type doneStep struct {
	index int
	step  rewrite.Step
	// permanent reports that a rollback no longer takes it back, and unsure
	// that its connection was lost before that was known.
	permanent, unsure bool
	topic             *kafka.Outcome // nil for SQL
}

// takeBack leaves things as they were before the plan, and adds to its error
// whatever it had to leave.
func (r *run) takeBack(ctx context.Context, failure *pgconn.PgError) {
	ctx = context.WithoutCancel(ctx)
	r.rollBack(ctx)
	for _, done := range slices.Backward(r.done) {
		left := r.undo(ctx, done)
		if left == "" {
			continue
		}
		line := r.handler.rewriter.Redact(fmt.Sprintf("%s, on %s, %s.", stepName(done.index, done.step), placeOf(done.step), left))
		addLine(&failure.Detail, strings.ToUpper(line[:1])+line[1:])
		r.handler.log.WarnContext(ctx, "a failed plan left work behind", r.logAttrs("detail", line)...)
	}
	r.handler.log.DebugContext(ctx, "a plan failed", r.logAttrs("sqlstate", failure.Code)...)
}

// undo takes back one step, or says why it has not.
func (r *run) undo(ctx context.Context, done *doneStep) (left string) {
	ctx, cancel := context.WithTimeout(ctx, undoTimeout)
	defer cancel()
	var err error
	switch {
	case done.unsure:
		return "may have taken effect, as the connection was lost before the answer"
	case !done.permanent:
	case done.topic != nil:
		if err = done.topic.Undo(ctx); err == nil && done.topic.Deleted != nil {
			return "had already deleted " + strings.Join(done.topic.Deleted, ", ")
		}
	case done.step.Undo == "":
		return "had taken effect and has no undo"
	default:
		err = r.undoSQL(ctx, done.step)
	}
	if err != nil {
		return "could not be undone: " + r.clientError(err).Message
	}
	return ""
}

func (r *run) undoSQL(ctx context.Context, step rewrite.Step) error {
	conn, err := r.session.Conn(ctx, step.Server)
	if err != nil {
		return err
	}
	_, _, execErr := conn.Exec(ctx, step.Undo)
	_, syncErr := conn.Sync(ctx)
	return cmp.Or(execErr, syncErr)
}
