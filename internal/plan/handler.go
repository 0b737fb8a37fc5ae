// Package plan runs the plans that package rewrite makes, as an
// [intercept.Handler].
//
// Steps on PostgreSQL stay uncommitted until the last step has run, and the
// server that the statement routes to commits last. Work that cannot wait is
// undone in reverse if a later step fails.
package plan

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/kafka"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/rewrite"
	"github.com/pgshunt/pgshunt/router"
)

// Handler claims the statements that have a plan, and EXPLAIN REWRITE.
type Handler struct {
	config    *config.Config
	rewriter  *rewrite.Rewriter
	explainer *Explainer
	kafka     *kafka.Client // nil without Kafka
	log       *slog.Logger
}

// New returns the handler of a configuration. It connects to nothing.
func New(cfg *config.Config, log *slog.Logger) (*Handler, error) {
	h := &Handler{config: cfg, rewriter: cfg.Rewriter, explainer: NewExplainer(cfg), log: log}
	if cfg.Kafka != nil {
		var err error
		if h.kafka, err = kafka.New(cfg.Kafka); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// Close drops the connections to Kafka. No plan may still be running.
func (h *Handler) Close() {
	if h.kafka != nil {
		h.kafka.Close()
	}
}

// Wants implements [intercept.Handler].
func (h *Handler) Wants(c router.Command) bool {
	return c == router.ExplainRewrite || h.rewriter.Commands().Has(c)
}

// Match implements [intercept.Handler].
func (h *Handler) Match(req intercept.Request) (intercept.Statement, error) {
	statements := router.Analyze([]byte(req.SQL), req.Dialect).Statements
	if len(statements) == 1 && statements[0].Command == router.ExplainRewrite {
		return h.explain(req, statements[0])
	}
	parts := make([]*part, len(statements))
	for i, s := range statements {
		p := &part{handler: h, request: req, Statement: s}
		if err := p.prepare(); err != nil {
			return nil, err
		}
		parts[i] = p
	}
	switch {
	case !slices.ContainsFunc(parts, func(p *part) bool { return p.plan != nil || p.Command == router.ExplainRewrite }):
		return nil, nil
	case len(parts) == 1:
		return parts[0], nil
	}
	return newScript(parts)
}

func (h *Handler) isPostgres(server string) bool {
	s := h.config.Servers[server]
	return s != nil && s.Preset == ""
}

// permit refuses a step that needs Kafka to a user who may not use it.
func (h *Handler) permit(user string, step rewrite.Step) error {
	if !step.UsesKafka || slices.Contains(h.config.Kafka.Users, user) || slices.Contains(h.config.Admin.Users, user) {
		return nil
	}
	return pgerr.New(pgerr.InsufficientPrivilege, fmt.Sprintf("permission denied to use Kafka as user %q", user),
		"The proxy's configuration lists those who may, in kafka.users.")
}

// A part is one statement of a client's text.
type part struct {
	router.Statement
	handler *Handler
	request intercept.Request
	plan    *rewrite.Plan // nil if the statement runs as it is
}

func (p *part) sql() string { return p.request.SQL[p.Start:p.End] }

// rewriteRequest takes the schema in which a bare name is created.
func (p *part) rewriteRequest(schema string) rewrite.Request {
	r := p.request
	return rewrite.Request{SQL: p.sql(), Dialect: r.Dialect, User: r.User, Database: r.Database, Server: r.Server, Schema: schema}
}

func (p *part) prepare() (err error) {
	if !p.handler.rewriter.Commands().Has(p.Command) {
		return nil
	}
	if p.plan, err = p.handler.rewriter.Plan(p.rewriteRequest("")); err != nil {
		return p.clientError(err)
	}
	if p.plan == nil {
		return nil
	}
	for _, step := range p.plan.Steps {
		err = errors.Join(err, p.handler.permit(p.request.User, step))
	}
	return err
}

// Columns implements [intercept.Statement].
func (p *part) Columns() []string { return p.plan.Columns }
