package source

import (
	"context"

	"github.com/pgshunt/pgshunt/internal/source/snapshot"
	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/internal/source/table"
)

// evict ends the sessions that an earlier run of a source has left, which a
// server may keep for as long as their statements take.
func (t target) evict(ctx context.Context, admin store.Store, source store.Source) error {
	for {
		tag, err := admin.Exec(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
			WHERE application_name = $1 AND usename = $2 AND datname = current_database()`, source.Origin, t.role())
		if err != nil || tag.RowsAffected() == 0 {
			return err
		}
		if err := sleep(ctx, exitPoll); err != nil {
			return err
		}
	}
}

// dropTables drops all of a source's tables. The caller holds its lock.
func (t target) dropTables(ctx context.Context, admin store.Store, source store.Source) error {
	if err := t.evict(ctx, admin, source); err != nil {
		return err
	}
	tables, err := admin.Tables(ctx, source.ID)
	if err != nil || len(tables) == 0 {
		return err
	}
	conn, err := t.connectRole(ctx, "pgshunt", nil)
	if err != nil {
		return err
	}
	defer hangUp(conn)
	if err := snapshot.DropStaging(ctx, conn, source.ID); err != nil {
		return err
	}
	return table.Drop(ctx, conn, createdNames(tables), true)
}

// createdNames returns the names of those tables that exist on the target.
func createdNames(tables []store.Table) (names []table.Name) {
	for _, t := range tables {
		if t.Shape != nil {
			names = append(names, t.Name)
		}
	}
	return names
}

// releaseUpstream drops a source's slots.
func (t target) releaseUpstream(ctx context.Context, admin store.Store, source store.Source) error {
	r, err := t.remote(ctx, admin, source)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	conn, err := r.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp(conn)
	return dropSlots(ctx, conn, source.Slot, copySlot(source))
}

// dismantle removes every trace of a source, or stops where it can be called
// again. The caller holds the source's lock.
func (t target) dismantle(ctx context.Context, admin store.Store, source store.Source) error {
	if err := t.dropTables(ctx, admin, source); err != nil {
		return err
	}
	if err := t.releaseUpstream(ctx, admin, source); err != nil {
		return err
	}
	return admin.DeleteSource(ctx, source)
}
