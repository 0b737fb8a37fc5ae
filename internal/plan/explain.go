package plan

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/rewrite"
	"github.com/pgshunt/pgshunt/router"
)

// Explanation is what would become of one statement. It holds no secret.
type Explanation struct {
	Command router.Command
	// Server is the one that the statement routes to.
	Server string
	// Origin names the rule or preset. It is empty if there is none, and the
	// one step is then the statement itself.
	Origin string
	Steps  []ExplainedStep
}

// ExplainedStep is one step of an [Explanation].
type ExplainedStep struct {
	// Place is a server's name, or "kafka".
	Place     string
	SQL, Undo string
}

// An Explainer says what a configuration does with statements.
type Explainer struct {
	routes   *router.Table
	rewriter *rewrite.Rewriter
}

// NewExplainer indexes the configuration's routes.
func NewExplainer(cfg *config.Config) *Explainer {
	return &Explainer{routes: router.NewTable(cfg.Routes), rewriter: cfg.Rewriter}
}

// Explain routes and plans one statement, whatever req.Server says. An error is
// a *pgconn.PgError or a *rewrite.Error.
func (x *Explainer) Explain(req rewrite.Request) (*Explanation, error) {
	e := &Explanation{Command: router.Empty}
	// Unlike Scan, this looks through a WITH list, as the proxy does.
	if statements := router.Analyze([]byte(req.SQL), req.Dialect).Statements; len(statements) > 0 {
		e.Command = statements[0].Command
	}
	routes := x.routes.For(req.User, req.Database)
	routed, _ := routes.Server(e.Command)
	if e.Server = routed; e.Command.FollowsClient() {
		e.Server = routes.Home()
	}
	if e.Server == "" {
		return nil, pgerr.New(pgerr.NotInPrerequisiteState,
			fmt.Sprintf("no route takes %s for user %q in database %q", e.Command, req.User, req.Database), "")
	}
	req.Server = e.Server
	plan, err := x.rewriter.Explain(req)
	if err != nil {
		return nil, err
	}
	if plan == nil {
		e.Steps = []ExplainedStep{{Place: e.Server, SQL: req.SQL}}
		return e, nil
	}
	e.Origin = plan.Origin
	for _, step := range plan.Steps {
		e.Steps = append(e.Steps, ExplainedStep{
			Place: cmp.Or(step.Server, "kafka"), SQL: cmp.Or(step.SQL, "-- nothing"), Undo: undoOf(step, plan, e.Server),
		})
	}
	return e, nil
}

func undoOf(step rewrite.Step, plan *rewrite.Plan, home string) string {
	switch {
	case step.Mode == rewrite.ReadOnly:
		return ""
	case plan.RollsBackOn(home):
		return "ROLLBACK"
	case step.Server == "" && (step.Topic == nil || step.Topic.Command != router.DropTopic):
		return "remove what the step added"
	case step.Mode == rewrite.Transactional && step.Undo != "":
		return "ROLLBACK, or once committed " + step.Undo
	case step.Mode == rewrite.Transactional:
		return "ROLLBACK"
	}
	return step.Undo
}

// explain claims EXPLAIN REWRITE.
func (h *Handler) explain(req intercept.Request, s router.Statement) (intercept.Statement, error) {
	lexer := router.NewLexer([]byte(req.SQL[s.Start:s.End]), req.Dialect)
	lexer.Next()
	lexer.Next()
	first, ok := lexer.Next()
	if !ok {
		return nil, pgerr.New(pgerr.SyntaxError, "EXPLAIN REWRITE needs a statement", "")
	}
	s.Start += first.Start
	p := &part{handler: h, request: req, Statement: s}
	e, err := h.explainer.Explain(p.rewriteRequest(""))
	if err != nil {
		return nil, p.clientError(err)
	}
	return e, nil
}

// Columns implements [intercept.Statement].
func (*Explanation) Columns() []string {
	return []string{"step", "server", "statement", "undo", "rule"}
}

// Run implements [intercept.Statement].
func (e *Explanation) Run(context.Context, intercept.Session) (intercept.Result, error) {
	nullIfEmpty := func(text string) []byte {
		if text == "" {
			return nil
		}
		return []byte(text)
	}
	result := intercept.Result{Tag: "EXPLAIN"}
	for i, step := range e.Steps {
		result.Rows = append(result.Rows, [][]byte{
			[]byte(strconv.Itoa(i + 1)), []byte(step.Place), []byte(step.SQL), nullIfEmpty(step.Undo), nullIfEmpty(e.Origin),
		})
	}
	return result, nil
}
