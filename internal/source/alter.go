package source

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/source/command"
	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/internal/source/table"
	"github.com/pgshunt/pgshunt/router"
)

// alterable returns a source that is fit to be altered, and its tables.
func (x *execution) alterable(ctx context.Context, name string) (store.Source, []store.Table, error) {
	source, err := x.findSource(ctx, name)
	if err != nil {
		return source, nil, err
	}
	if source.Dropping || source.Checkpoint == 0 {
		return source, nil, pgerr.New(pgerr.NotInPrerequisiteState, fmt.Sprintf("source %s is being removed", router.QuoteIdent(name)), "")
	}
	tables, err := x.admin.Tables(ctx, source.ID)
	return source, tables, err
}

// asOwner runs f in a transaction of the applying role.
func (x *execution) asOwner(ctx context.Context, f func(owner store.Store) error) error {
	conn, err := x.connectRole(ctx, "pgshunt", nil)
	if err != nil {
		return err
	}
	defer hangUp(conn)
	owner := store.Store{Conn: conn}
	return owner.Atomically(ctx, func() error { return f(owner) })
}

func (x *execution) addTables(ctx context.Context, c command.AddTables) error {
	source, existing, err := x.alterable(ctx, c.Source)
	if err != nil {
		return err
	}
	r, err := x.remote(ctx, x.admin, source)
	if err != nil {
		return err
	}
	tables, err := x.planTables(ctx, r, source, c.Selection)
	if err != nil {
		return err
	}
	if err = x.prepare(ctx, tables); err == nil {
		err = x.asOwner(ctx, func(owner store.Store) error {
			// These take the place of any that were dropped, or could not be adopted.
			for _, old := range existing {
				if old.Shape == nil && slices.ContainsFunc(tables, func(t store.Table) bool { return t.Upstream.OID == old.Upstream.OID }) {
					if err := owner.DeleteTable(ctx, old.ID); err != nil {
						return err
					}
				}
			}
			return createTables(ctx, owner, source.ID, tables, store.Adding)
		})
	}
	if err != nil {
		x.rollBack(ctx, store.Source{})
		return err
	}
	return x.share(ctx, x.admin, x.user)
}

// pickTables finds some of a source's tables by their names on the target.
func pickTables(source store.Source, tables []store.Table, names []table.Name) (picked []store.Table, err error) {
	tables = slices.DeleteFunc(tables, func(t store.Table) bool { return t.State == store.Dropped })
	for _, name := range names {
		t, err := lookUp(tables, name, func(t store.Table) table.Name { return t.Name },
			"source "+router.QuoteIdent(source.Name), "Use the table's name on the target, as SHOW SUBSOURCES lists it.")
		if err != nil {
			return nil, err
		}
		picked = append(picked, t)
	}
	return picked, nil
}

func (x *execution) dropSomeTables(ctx context.Context, c command.DropTables) error {
	source, tables, err := x.alterable(ctx, c.Source)
	if err != nil {
		return err
	}
	if tables, err = pickTables(source, tables, c.Tables); err != nil {
		return err
	}
	return x.asOwner(ctx, func(owner store.Store) error {
		var names []table.Name
		for _, t := range tables {
			_, err := owner.ChangeTable(ctx, t.ID, func(t *store.Table) {
				names = append(names, createdNames([]store.Table{*t})...)
				t.State, t.Reason, t.Shape = store.Dropped, "", nil
			})
			if err == nil && !source.Adopts(t.Upstream.Schema) {
				err = owner.DeleteTable(ctx, t.ID)
			}
			if err != nil {
				return err
			}
		}
		return table.Drop(ctx, owner.Conn, names, c.Cascade)
	})
}

func (x *execution) refreshTables(ctx context.Context, c command.RefreshTables) error {
	source, tables, err := x.alterable(ctx, c.Source)
	if err != nil {
		return err
	}
	if tables, err = pickTables(source, tables, c.Tables); err != nil {
		return err
	}
	r, err := x.remote(ctx, x.admin, source)
	if err != nil {
		return err
	}
	published, err := describe(ctx, r, source)
	if err != nil {
		return err
	}
	for i := range tables {
		now, ok := published.Find(tables[i].Upstream)
		if !ok {
			return pgerr.New(pgerr.UndefinedTable, fmt.Sprintf("the publication has no table %s", tables[i].Upstream.Name()), "")
		}
		tables[i].Rebase(now.Upstream)
	}
	if err := addRules(tables, c.ColumnRules); err != nil {
		return err
	}
	if _, err := plan(ctx, x.admin.Conn, tables...); err != nil {
		return err
	}
	return x.admin.Atomically(ctx, func() error {
		for _, refreshed := range tables {
			_, err := x.admin.ChangeTable(ctx, refreshed.ID, func(t *store.Table) {
				t.Rebase(refreshed.Upstream)
				t.Rules, t.Reason = refreshed.Rules, "it was refreshed"
				switch t.State {
				case store.Live:
					t.State = store.Copying
				case store.Stopped:
					t.State = store.Adding
				default: // it is being copied already
				}
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (x *execution) dropSource(ctx context.Context, c command.DropSource) error {
	source, err := x.findSource(ctx, c.Name)
	if err != nil {
		return x.skipIf(c.IfExists && pgerr.Code(err) == pgerr.UndefinedObject, err)
	}
	tables, err := x.admin.Tables(ctx, source.ID)
	if err != nil {
		return err
	}
	if names := createdNames(tables); len(names) > 0 && !c.Cascade {
		refusal := pgerr.New(pgerr.DependentObjects, fmt.Sprintf("cannot drop source %s because it still has tables", router.QuoteIdent(c.Name)),
			"Use DROP SOURCE ... CASCADE to drop them too, with the views that depend on them.")
		refusal.Detail = "Its tables are " + list(names, ", ") + "."
		return refusal
	}
	// From here on, any proxy finishes the job if this one does not.
	if err := x.admin.MarkDropping(ctx, source.ID); err != nil {
		return err
	}
	x.announce()
	if err := x.admin.Lock(ctx, source.ID); err != nil {
		return err
	}
	if err := x.dropTables(ctx, x.admin, source); err != nil {
		return err
	}
	if !source.Attached {
		x.warnOfSlot(source, "This database is a copy, and the slot may still be feeding the original.")
	} else if err := x.releaseUpstream(ctx, x.admin, source); err != nil {
		if ctx.Err() != nil {
			return err
		}
		x.warnOfSlot(source, explain(err))
	}
	return x.admin.DeleteSource(ctx, source)
}

func (x *execution) warnOfSlot(source store.Source, why string) {
	x.client.Notice(&pgconn.Notice{
		Severity: "WARNING", Code: "01000",
		Message: fmt.Sprintf("replication slot %s is left on the upstream of connection %s, where it retains WAL", source.Slot, router.QuoteIdent(source.Connection)),
		Detail:  why,
		Hint: fmt.Sprintf("To drop it, run there: SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name IN ('%s', '%s')",
			source.Slot, copySlot(source)),
	})
}
