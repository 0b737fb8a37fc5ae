package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/kafka"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/rewrite"
	"github.com/pgshunt/pgshunt/router"
)

// A run is one execution of a plan.
type run struct {
	*part
	plan    *rewrite.Plan
	session intercept.Session
	// joined reports that the client has work of its own in a transaction on
	// the statement's server, which the plan must not end.
	joined bool

	// open lists the servers that have been sent something since their last Sync.
	open    []*link
	topics  *kafka.Session // nil until a step needs it
	done    []*doneStep
	results []rewrite.Result

	answer  intercept.Result
	notices []*pgconn.Notice
}

// Run implements [intercept.Statement].
func (p *part) Run(ctx context.Context, session intercept.Session) (intercept.Result, error) {
	if err := p.admit(session.Scope()); err != nil {
		return intercept.Result{}, err
	}
	return p.runPlan(ctx, session, session.Scope() != intercept.Alone)
}

// staysInTransaction reports whether the client's transaction can hold the
// plan. If it is a single statement, the server is the judge of that.
func (p *part) staysInTransaction() bool {
	home := p.request.Server
	return p.plan.RollsBackOn(home) || len(p.plan.Steps) == 1 && p.plan.StaysOn(home) && p.handler.isPostgres(home)
}

// admit refuses a plan that the client's transaction could not take back.
func (p *part) admit(scope intercept.Scope) error {
	home := p.request.Server
	usesHome := slices.ContainsFunc(p.plan.Steps, func(s rewrite.Step) bool { return s.Server == home })
	refuse := func(where, hint string) error {
		err := pgerr.New(pgerr.ActiveTransaction, fmt.Sprintf("%s cannot run inside %s", p.Command, where), hint)
		err.Detail = fmt.Sprintf("Its plan, from %s, has steps that a rollback would not take back.", p.plan.Origin)
		return err
	}
	switch {
	case p.staysInTransaction():
	case scope == intercept.Block:
		return refuse("a transaction block", "Send it after COMMIT.")
	case scope == intercept.Batch && usesHome && p.handler.isPostgres(home):
		return refuse("a pipeline", "Send a Sync before it.")
	}
	return nil
}

func (p *part) runPlan(ctx context.Context, session intercept.Session, joined bool) (intercept.Result, error) {
	r := &run{part: p, plan: p.plan, session: session, joined: joined && p.handler.isPostgres(p.request.Server)}
	r.answer.Tag = p.Command.String()
	defer func() {
		if r.topics != nil {
			r.topics.Close()
		}
	}()
	if err := r.execute(ctx); err != nil {
		r.takeBack(ctx, err)
		return intercept.Result{}, err
	}
	for _, notice := range r.notices {
		p.handler.redact((*pgconn.PgError)(notice))
		session.Notice(notice)
	}
	p.handler.log.DebugContext(ctx, "ran a plan", r.logAttrs()...)
	return r.answer, nil
}

func (r *run) logAttrs(more ...any) []any {
	return append([]any{"command", r.Command.String(), "plan", r.plan.Origin, "user", r.request.User}, more...)
}

func (r *run) execute(ctx context.Context) *pgconn.PgError {
	if err := r.findSchema(ctx); err != nil {
		return r.clientError(err)
	}
	for i, step := range r.plan.Steps {
		result, err := r.runStep(ctx, i, step)
		if err != nil {
			return r.stepError(i, step, err)
		}
		r.results = append(r.results, result)
		if step.Own && result.Skipped && strings.HasPrefix(r.Command.String(), "CREATE") && r.plan.RollsBackOn(r.request.Server) {
			break // whoever did create the object ran these steps with it
		}
	}
	if r.joined || r.plan.RollsBackOn(r.request.Server) {
		return nil // it commits with the client's batch
	}
	if err := r.commit(ctx); err != nil {
		return r.clientError(err)
	}
	return nil
}

// findSchema plans again if a topic was named for the wrong schema.
func (r *run) findSchema(ctx context.Context) error {
	if !r.plan.AssumesSchema {
		return nil
	}
	result, err := progress{ctx, r}.Lookup("SELECT current_schema()")
	if err != nil || len(result.Rows) == 0 {
		return err
	}
	if schema := string(result.Rows[0][0]); schema != "public" {
		plan, err := r.handler.rewriter.Plan(r.rewriteRequest(schema))
		if err != nil {
			return err
		}
		r.plan = plan
	}
	return nil
}

func (r *run) stepError(index int, step rewrite.Step, cause error) *pgconn.PgError {
	err := r.clientError(cause)
	if len(r.plan.Steps) > 1 {
		err.Message += fmt.Sprintf(" (%s of %d)", stepName(index, step), len(r.plan.Steps))
	}
	addLine(&err.Where, fmt.Sprintf("%s of %s, on %s", stepName(index, step), r.plan.Origin, placeOf(step)))
	return err
}

func stepName(index int, step rewrite.Step) string {
	if step.Name != "" {
		return fmt.Sprintf("step %d %q", index+1, step.Name)
	}
	return fmt.Sprintf("step %d", index+1)
}

func placeOf(step rewrite.Step) string {
	if step.Server == "" {
		return "Kafka"
	}
	return fmt.Sprintf("server %q", step.Server)
}

func (r *run) runStep(ctx context.Context, index int, step rewrite.Step) (result rewrite.Result, err error) {
	if err := ctx.Err(); err != nil {
		return result, err
	}
	if step.Resolve != nil {
		if step, err = step.Resolve(progress{ctx, r}); err != nil {
			return result, err
		}
		if err := r.handler.permit(r.request.User, step); err != nil {
			return result, err
		}
	}
	switch {
	case step.SQL == "":
		result.Skipped = true
	case step.Topic != nil:
		result, err = r.runTopic(ctx, index, step)
	default:
		result, err = r.runSQL(ctx, index, step)
	}
	if err != nil && step.Resumes != nil && step.Resumes(progress{ctx, r}, err) {
		r.notice(rewrite.Notice{Message: "an earlier run of this statement was interrupted; completing it"})
		return result, nil
	}
	for _, notice := range step.Notices {
		if !result.Skipped {
			r.notice(notice)
		}
	}
	if step.Own {
		r.answer.Rows = result.Rows
	}
	return result, err
}

func (r *run) notice(n rewrite.Notice) {
	r.notices = append(r.notices, &pgconn.Notice{Message: n.Message, Hint: n.Hint})
}

func (r *run) runTopic(ctx context.Context, index int, step rewrite.Step) (rewrite.Result, error) {
	if r.topics == nil {
		r.topics = r.handler.kafka.Open()
	}
	outcome, err := r.topics.Run(ctx, step.Topic, step.Conditional)
	r.done = append(r.done, &doneStep{index: index, step: step, permanent: true, topic: outcome})
	if step.Own {
		for _, message := range outcome.Notices {
			r.notice(rewrite.Notice{Message: message})
		}
	}
	return outcome.Result, err
}

func (r *run) runSQL(ctx context.Context, index int, step rewrite.Step) (rewrite.Result, error) {
	if step.Mode == rewrite.Standalone && !r.joined {
		// A subscription or a concurrent index waits for open transactions,
		// and would wait forever for this plan's own.
		if err := r.commit(ctx); err != nil {
			return rewrite.Result{}, err
		}
	}
	l, err := r.link(ctx, step.Server)
	if err != nil {
		return rewrite.Result{}, err
	}
	reply, err := l.exec(ctx, step, len(r.plan.Steps) > 1)
	done := &doneStep{index: index, step: step, permanent: step.Mode != rewrite.Transactional}
	if err != nil {
		if done.unsure = done.permanent && isLost(err); done.unsure {
			r.done = append(r.done, done)
		}
		return rewrite.Result{}, r.relocate(err, step.SQL)
	}

	if step.Own {
		r.answer.Tag = cmp.Or(reply.Tag, r.answer.Tag)
	}
	for _, notice := range reply.notices {
		if step.Own || notice.SeverityUnlocalized == "WARNING" {
			notice.Position = 0
			r.notices = append(r.notices, notice)
		}
	}
	if !reply.skipped && changesSomething(step) {
		if reply.maybeSkipped {
			done.step.Undo = ""
		}
		r.done, l.steps = append(r.done, done), append(l.steps, done)
	}
	if step.Mode == rewrite.Standalone && !r.joined {
		err = r.commit(ctx)
	}
	return rewrite.Result{Columns: reply.Columns, Rows: reply.Rows, Skipped: reply.skipped}, err
}

func changesSomething(step rewrite.Step) bool {
	command := router.Scan([]byte(step.SQL))
	return step.Undo != "" || step.Mode != rewrite.ReadOnly && command != router.Select && command != router.Show
}

// progress implements [rewrite.Progress] for the length of one call.
type progress struct {
	ctx context.Context
	run *run
}

func (p progress) Result(step int) rewrite.Result { return p.run.results[step] }

func (p progress) Lookup(sql string) (rewrite.Result, error) {
	l, err := p.run.link(p.ctx, p.run.request.Server)
	if err != nil {
		return rewrite.Result{}, err
	}
	reply, err := l.exec(p.ctx, rewrite.Step{SQL: sql, Mode: rewrite.ReadOnly}, false)
	return rewrite.Result{Columns: reply.Columns, Rows: reply.Rows}, err
}
