package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/source/table"
)

// State is where a table stands in its source.
type State string

// The states of a table.
const (
	// Copying is for a table that readers expect to agree with the others. They
	// wait for its copy, and all then move on in one transaction.
	Copying State = "copying"
	// Adding is for a table that is copied while the others carry on.
	Adding State = "adding"
	Live   State = "live"
	// Stopped is for a table that cannot follow. It keeps its rows.
	Stopped State = "stopped"
	// Dropped remembers a table that was dropped by hand, lest it be adopted.
	Dropped State = "dropped"
)

// Table is one of a source's tables.
type Table struct {
	ID int64
	// Name is the table's on the target.
	Name  table.Name
	State State
	// Reason says why the table is stopped, or being copied again.
	Reason string
	// Upstream is the upstream table as of the source's checkpoint.
	Upstream table.Upstream
	Rules    table.Rules
	// Shape is that of the table on the target, or nil if there is none yet.
	Shape *table.Shape
}

// Rebase makes the table a copy of now, which may have replaced its upstream.
func (t *Table) Rebase(now table.Upstream) {
	if now.OID != t.Upstream.OID {
		t.Rules = t.Rules.Renumber(t.Upstream.Columns, now.Columns)
		if t.Shape != nil {
			t.Shape = new(t.Shape.Renumber(now.Columns))
		}
	}
	t.Upstream = now
}

const selectTables = "SELECT id, schema_name, table_name, state, reason, upstream, rules, shape FROM pgshunt_source.tables"

func scanTable(row pgx.CollectableRow) (t Table, err error) {
	err = row.Scan(&t.ID, &t.Name.Schema, &t.Name.Table, &t.State, &t.Reason, &t.Upstream, &t.Rules, &t.Shape)
	return t, err
}

// Tables returns a source's tables, by name. Of two that want the same name,
// the one that has it comes first.
func (s Store) Tables(ctx context.Context, source int32) ([]Table, error) {
	rows, _ := s.Query(ctx, selectTables+" WHERE source_id = $1 ORDER BY schema_name, table_name, shape IS NULL, id", source)
	return pgx.CollectRows(rows, scanTable)
}

// AddTable stores a new table.
func (s Store) AddTable(ctx context.Context, source int32, t Table) error {
	_, err := s.Exec(ctx, `INSERT INTO pgshunt_source.tables (source_id, schema_name, table_name, state, reason, upstream, rules, shape)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`, source, t.Name.Schema, t.Name.Table, t.State, t.Reason, t.Upstream, t.Rules, t.Shape)
	return err
}

// ChangeTable locks a table's row and lets change edit it, which needs an open
// transaction. It reports false if the table has been dropped.
func (s Store) ChangeTable(ctx context.Context, id int64, change func(*Table)) (bool, error) {
	rows, _ := s.Query(ctx, selectTables+" WHERE id = $1 AND state <> 'dropped' FOR UPDATE", id)
	found, err := pgx.CollectRows(rows, scanTable)
	if err != nil || len(found) == 0 {
		return false, err
	}
	t := &found[0]
	change(t)
	_, err = s.Exec(ctx, "UPDATE pgshunt_source.tables SET (state, reason, upstream, rules, shape) = ($2, $3, $4, $5, $6) WHERE id = $1",
		id, t.State, t.Reason, t.Upstream, t.Rules, t.Shape)
	return true, err
}

// DeleteTable forgets a table.
func (s Store) DeleteTable(ctx context.Context, id int64) error {
	_, err := s.Exec(ctx, "DELETE FROM pgshunt_source.tables WHERE id = $1", id)
	return err
}
