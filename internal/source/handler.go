package source

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/source/command"
	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/replication"
	"github.com/pgshunt/pgshunt/router"
)

// Handler returns what answers the source statements under a configuration.
func (m *Manager) Handler(cfg *config.Config) intercept.Handler { return handler{m, cfg} }

type handler struct {
	manager *Manager
	config  *config.Config
}

func (h handler) Wants(c router.Command) bool {
	switch c {
	case router.CreateSource, router.CreateConnection:
		return true // if only to say how to turn sources on
	case router.AlterSource, router.DropSource, router.DropConnection, router.Show:
		return h.config.Sources != nil
	default:
		return false
	}
}

func (h handler) Match(request intercept.Request) (intercept.Statement, error) {
	if server := h.config.Servers[request.Server]; server == nil || hasOwnSources(server) {
		return nil, nil
	}
	parsed, err := command.Parse(request.SQL, request.Dialect)
	if parsed == nil {
		return nil, err
	}
	request.SQL = "" // it may hold a password
	s := &statement{manager: h.manager, request: request, command: parsed}
	if err := s.permit(h.config); err != nil {
		return nil, err
	}
	return s, nil
}

type statement struct {
	manager *Manager
	request intercept.Request
	command command.Command
}

func (s *statement) permit(cfg *config.Config) error {
	switch {
	case cfg.Sources == nil || cfg.Servers[s.request.Server] == nil:
		return pgerr.New(pgerr.FeatureNotSupported, "sources are not turned on", "Add a sources section, with a secret, to the proxy's configuration.")
	case !slices.Contains(cfg.Admin.Users, s.request.User):
		return pgerr.New(pgerr.InsufficientPrivilege, fmt.Sprintf("user %s may not manage sources", router.QuoteIdent(s.request.User)),
			"Add it to admin.users in the proxy's configuration.")
	}
	return nil
}

func (s *statement) Columns() []string {
	switch s.command.(type) {
	case command.ShowSources:
		return sourceColumns
	case command.ShowSubsources:
		return subsourceColumns
	}
	return nil
}

func (s *statement) Run(ctx context.Context, client intercept.Session) (intercept.Result, error) {
	rows, err := s.run(ctx, client)
	if err != nil {
		return intercept.Result{}, forClient(ctx, err)
	}
	return intercept.Result{Tag: s.command.Tag(), Rows: rows}, nil
}

func (s *statement) run(ctx context.Context, client intercept.Session) ([][][]byte, error) {
	// A prepared statement may outlive the configuration that allowed it.
	cfg := s.manager.config.Load()
	if err := s.permit(cfg); err != nil {
		return nil, err
	}
	changes := s.Columns() == nil
	if changes && client.Scope() != intercept.Alone {
		return nil, pgerr.New(pgerr.ActiveTransaction, s.command.Tag()+" cannot run inside a transaction block", "")
	}
	t, err := newTarget(cfg, s.request.Server, s.request.Database)
	if err != nil {
		return nil, err
	}
	conn, err := t.connectAdmin(ctx)
	if err != nil {
		return nil, err
	}
	defer hangUp(conn)
	x := &execution{target: t, admin: store.Store{Conn: conn}, client: client, user: s.request.User}
	if changes {
		if err := x.admin.LockCatalog(ctx); err != nil {
			return nil, err
		}
		defer s.manager.announce()
		defer x.admin.Unlock(ctx)
	}
	if x.installed, err = x.admin.Installed(ctx); err != nil {
		return nil, err
	}
	x.announce = s.manager.announce
	return x.execute(ctx, s.command)
}

// execution is one run of a statement.
type execution struct {
	target
	admin store.Store
	// installed says that the database had a catalog when the statement began.
	installed bool
	client    intercept.Session
	user      string
	announce  func()
	// undo holds statements for the admin to run, last first, if this one fails.
	undo []string
}

func (x *execution) execute(ctx context.Context, parsed command.Command) (rows [][][]byte, err error) {
	switch c := parsed.(type) {
	case command.CreateConnection:
		err = x.createConnection(ctx, c)
	case command.DropConnection:
		err = x.dropConnection(ctx, c)
	case command.CreateSource:
		err = x.createSource(ctx, c)
	case command.AddTables:
		err = x.addTables(ctx, c)
	case command.DropTables:
		err = x.dropSomeTables(ctx, c)
	case command.RefreshTables:
		err = x.refreshTables(ctx, c)
	case command.DropSource:
		err = x.dropSource(ctx, c)
	case command.ShowSources:
		return x.showSources(ctx)
	case command.ShowSubsources:
		return x.showSubsources(ctx, c)
	}
	return nil, err
}

func (x *execution) sources(ctx context.Context) ([]store.Source, error) {
	if !x.installed {
		return nil, nil
	}
	return x.admin.Sources(ctx)
}

// findSource fails with pgerr.UndefinedObject if there is no such source.
func (x *execution) findSource(ctx context.Context, name string) (store.Source, error) {
	sources, err := x.sources(ctx)
	if err != nil {
		return store.Source{}, err
	}
	if i := slices.IndexFunc(sources, func(s store.Source) bool { return s.Name == name }); i >= 0 {
		return sources[i], nil
	}
	return store.Source{}, pgerr.New(pgerr.UndefinedObject, fmt.Sprintf("source %s does not exist", router.QuoteIdent(name)), "")
}

// skipIf turns an error into a notice, for IF EXISTS and IF NOT EXISTS.
func (x *execution) skipIf(skip bool, err error) error {
	if !skip {
		return err
	}
	x.client.Notice(&pgconn.Notice{Severity: "NOTICE", Code: "00000", Message: pgerr.From(err, pgerr.InternalError).Message + ", skipping"})
	return nil
}

// forClient makes an error fit to answer the client's own statement.
func forClient(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return pgerr.New(pgerr.QueryCanceled, "canceling statement due to user request", "")
	}
	if known, ok := errors.AsType[*replication.Error](err); ok {
		return pgerr.New(pgerr.NotInPrerequisiteState, fmt.Sprintf("upstream: %v: %s", known.Kind, known.Detail), known.Hint)
	}
	e := pgerr.WithSeverity(pgerr.From(err, pgerr.ConnectionFailure), "ERROR")
	e.Position = 0 // it is in some other text
	return e
}
