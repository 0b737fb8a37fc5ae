package source

import (
	"context"
	"fmt"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/source/command"
	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/router"
)

func (x *execution) hasConnection(ctx context.Context, name string) (bool, error) {
	if !x.installed {
		return false, nil
	}
	return x.admin.HasConnection(ctx, name)
}

func (x *execution) createConnection(ctx context.Context, c command.CreateConnection) error {
	name := router.QuoteIdent(c.Name)
	if _, configured := x.Connections[c.Name]; configured {
		return x.skipIf(c.IfNotExists, pgerr.New(pgerr.DuplicateObject, fmt.Sprintf("connection %s already exists in the proxy's configuration", name), ""))
	}
	if exists, err := x.hasConnection(ctx, c.Name); err != nil {
		return err
	} else if exists && !c.OrReplace {
		return x.skipIf(c.IfNotExists, pgerr.New(pgerr.DuplicateObject, fmt.Sprintf("connection %s already exists", name), "CREATE OR REPLACE CONNECTION changes it."))
	}
	connection := store.Connection{Name: c.Name, Endpoint: c.Endpoint, Password: c.Password}
	r, err := dialedRemote(connection)
	if err != nil {
		return err
	}
	conn, err := r.connect(ctx)
	if err != nil {
		return err
	}
	hangUp(conn)
	return x.admin.Atomically(ctx, func() error {
		if err := x.admin.Install(ctx); err != nil {
			return err
		}
		return x.admin.PutConnection(ctx, x.keys, connection)
	})
}

func (x *execution) dropConnection(ctx context.Context, c command.DropConnection) error {
	name := router.QuoteIdent(c.Name)
	exists, err := x.hasConnection(ctx, c.Name)
	switch _, configured := x.Connections[c.Name]; {
	case err != nil:
		return err
	case !exists && configured:
		return pgerr.New(pgerr.FeatureNotSupported, fmt.Sprintf("connection %s belongs to the proxy's configuration", name), "Remove it from sources.connections.")
	case !exists:
		return x.skipIf(c.IfExists, store.NoConnection(c.Name))
	}
	sources, err := x.sources(ctx)
	if err != nil {
		return err
	}
	for _, s := range sources {
		if s.Connection == c.Name && !s.Configured {
			return pgerr.New(pgerr.DependentObjects, fmt.Sprintf("cannot drop connection %s because source %s uses it", name, router.QuoteIdent(s.Name)), "Drop the source first.")
		}
	}
	return x.admin.DeleteConnection(ctx, c.Name)
}
