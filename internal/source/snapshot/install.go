package snapshot

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/source/table"
	"github.com/pgshunt/pgshunt/router"
)

// Install puts copies in place, within the connection's open transaction.
//
// A staging table takes the place of a table that nobody has yet touched.
// Otherwise its rows are moved, so that indexes, views and grants stay.
func Install(ctx context.Context, target *pgx.Conn, copies []*Copy) error {
	if err := Lock(ctx, target, copies); err != nil {
		return err
	}
	for _, c := range copies {
		if err := c.install(ctx, target); err != nil {
			return table.Blame(c.ID, err)
		}
	}
	return nil
}

// Lock takes all the exclusive locks that Install needs, and those of other tables,
// or lets go and starts again. It gives way well within deadlock_timeout's default,
// so that neither a reader nor hours of copying are lost to a deadlock.
//
// It cannot let go of locks that the transaction had before. If a session is waiting
// for one of those, giving way would only hide a deadlock from the server.
func Lock(ctx context.Context, target *pgx.Conn, copies []*Copy, others ...table.Name) error {
	var names []string
	for _, c := range copies {
		if c.Old != nil && (c.swappable || !slices.Equal(c.Old.Columns, c.Shape.Columns) || c.rekeyed()) {
			names = append(names, c.Name.String())
		}
	}
	for _, name := range others {
		names = append(names, name.String())
	}
	if len(names) == 0 {
		return nil
	}
	lock := "LOCK TABLE " + strings.Join(names, ", ")
	for blocking := false; !blocking; {
		err := table.Exec(ctx, target, "SAVEPOINT locking", "SET LOCAL lock_timeout = '300ms'", lock, "SET LOCAL lock_timeout = 0", "RELEASE locking")
		if pgerr.Code(err) != pgerr.LockNotAvailable {
			return err
		}
		if err := table.Exec(ctx, target, "ROLLBACK TO locking", "RELEASE locking", "SELECT pg_sleep(0.1)"); err != nil {
			return err
		}
		err = target.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))").Scan(&blocking)
		if err != nil {
			return err
		}
	}
	return table.Exec(ctx, target, lock)
}

func (c *Copy) rekeyed() bool { return !slices.Equal(c.Old.Key, c.Shape.Key) }

// replaceable reports whether nobody could tell if the table were dropped and
// another renamed to its name. That is so if all that the catalog says of it is
// from the transaction that created it, and nothing decodes this database's WAL.
func (c *Copy) replaceable(ctx context.Context, target *pgx.Conn) (bool, error) {
	var decoded bool
	var untouched *bool
	err := target.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_publication) OR EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database()), (
			SELECT c.xmin = t.xmin AND c.relacl IS NULL
				AND NOT EXISTS (SELECT FROM pg_attribute a WHERE attrelid = c.oid AND a.xmin <> t.xmin)
				AND NOT EXISTS (SELECT FROM pg_description WHERE objoid = c.oid AND classoid = c.tableoid)
				AND NOT EXISTS (SELECT FROM pg_depend d WHERE refclassid IN (c.tableoid, t.tableoid)
					AND refobjid IN (c.oid, t.oid, t.typarray) AND d.xmin <> t.xmin)
				AND pg_relation_size(c.oid) = 0
			FROM pg_class c JOIN pg_type t ON t.oid = c.reltype WHERE c.oid = to_regclass($1))`, c.Name.String()).Scan(&decoded, &untouched)
	switch {
	case err != nil:
		return false, err
	case c.Old == nil && untouched != nil:
		return false, pgerr.New(pgerr.DuplicateTable, fmt.Sprintf("the target already has a table %s", c.Name),
			fmt.Sprintf("Give it another name with ALTER SOURCE … ADD TABLE %s AS …", c.Upstream.Name()))
	case c.Old != nil && untouched == nil:
		return false, fmt.Errorf("table %s was dropped or renamed on the target: %w", c.Name, table.ErrDiverged)
	}
	return !decoded && (c.Old == nil || *untouched), nil
}

func (c *Copy) install(ctx context.Context, target *pgx.Conn) error {
	if c.Old == nil {
		if err := table.Create(ctx, target, c.Name, c.Shape); err != nil {
			return err
		}
		c.Old = &c.Shape
	}
	replaceable, err := c.replaceable(ctx, target)
	if err != nil {
		return err
	}
	var primaryKey, referrer string
	err = target.QueryRow(ctx, `SELECT coalesce(min(conname) FILTER (WHERE contype = 'p'), ''), coalesce(min(conname) FILTER (WHERE contype = 'f'), '')
		FROM pg_depend d JOIN pg_constraint c ON (c.tableoid, c.oid) = (d.classid, d.objid) -- confrelid has no index
		WHERE (d.refclassid, d.refobjid) = ('pg_class'::regclass, $1::text::regclass)
			AND CASE contype WHEN 'p' THEN conrelid WHEN 'f' THEN nullif(confrelid, conrelid) END = d.refobjid`,
		c.Name.String()).Scan(&primaryKey, &referrer)
	if err != nil {
		return err
	}
	if c.swappable && replaceable && !c.rekeyed() {
		return table.Exec(ctx, target, c.swap(primaryKey, target.Config().User)...)
	}
	if referrer != "" {
		if err := c.checkEmpty(ctx, target, referrer); err != nil {
			return err
		}
	}
	return table.Exec(ctx, target, c.move(primaryKey)...)
}

// checkEmpty refuses to delete rows from under a foreign key, which might
// cascade to a table that is not being copied.
func (c *Copy) checkEmpty(ctx context.Context, target *pgx.Conn, foreignKey string) error {
	var filled bool
	if err := target.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+c.Name.String()+")").Scan(&filled); err != nil || !filled {
		return err
	}
	return pgerr.New(pgerr.DependentObjects, fmt.Sprintf("%s must be copied again, but foreign key %s refers to it", c.Name, router.QuoteIdent(foreignKey)),
		"Drop the foreign key, and run ALTER SOURCE … REFRESH TABLE.")
}

func (c *Copy) swap(primaryKey, owner string) []string {
	moved := table.Name{Schema: c.Name.Schema, Table: c.Staging.Table}
	statements := []string{
		"DROP TABLE " + c.Name.String(),
		fmt.Sprintf("ALTER TABLE %s SET SCHEMA %s", c.Staging, router.QuoteIdent(c.Name.Schema)),
		fmt.Sprintf("ALTER TABLE %s RENAME TO %s", moved, router.QuoteIdent(c.Name.Table)),
	}
	if primaryKey != "" {
		statements = append(statements, fmt.Sprintf("ALTER TABLE %s RENAME CONSTRAINT %s_pkey TO %s", c.Name, c.Staging.Table, router.QuoteIdent(primaryKey)))
	}
	return append(statements, table.AddGuard(c.Name, owner)...)
}

// move deletes rather than truncates, so that readers go on seeing the old rows
// until the commit.
func (c *Copy) move(primaryKey string) []string {
	statements := []string{"DELETE FROM ONLY " + c.Name.String()}
	if c.rekeyed() && primaryKey != "" {
		statements = append(statements, fmt.Sprintf("ALTER TABLE %s DROP CONSTRAINT %s", c.Name, router.QuoteIdent(primaryKey)))
		for _, column := range c.Old.KeyColumns() {
			statements = append(statements, fmt.Sprintf("ALTER TABLE %s ALTER COLUMN %s DROP NOT NULL", c.Name, router.QuoteIdent(column.Name)))
		}
	}
	statements = append(statements, table.Alteration{Name: c.Name, From: *c.Old, To: c.Shape, Empty: true}.Statements()...)
	if c.rekeyed() {
		statements = append(statements, c.Shape.AddKey(c.Name))
	}
	columns := c.Shape.Columns.Written().Names()
	return append(statements,
		fmt.Sprintf("INSERT INTO %s (%s) SELECT %[2]s FROM %s", c.Name, columns, c.Staging),
		"DROP TABLE "+c.Staging.String())
}
