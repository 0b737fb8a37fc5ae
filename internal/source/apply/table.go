package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/source/table"
)

// Table is a table on the target, ready to take changes. Rows hold the written
// columns of its shape, in order.
type Table struct {
	id      int64
	oid     uint32
	name    table.Name
	columns table.Columns
	// key holds the positions of the key's columns, and operators those that
	// the key's index has for each: an extension's type keeps its own in its schema.
	key       []int
	operators [][]string
	observers observers

	sql     statements
	pending *buffer
}

// observers counts what could tell if a table's changes were merged or reordered.
type observers struct {
	// indexes are the unique and exclusion ones, and triggers include rules and foreign keys.
	indexes, triggers int
}

// countObservers is a select list over pg_class c.
const countObservers = `
	(SELECT count(*) FROM pg_index WHERE indrelid = c.oid AND (indisunique OR indisexclusion)),
	(SELECT count(*) FROM pg_trigger WHERE tgrelid = c.oid AND tgname <> '` + table.Guard + `') +
	(SELECT count(*) FROM pg_rewrite WHERE ev_class = c.oid)`

const openSQL = `
	SELECT c.oid, ` + countObservers + `, ARRAY(
		SELECT array_agg(format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname) ORDER BY m.amopstrategy)
		FROM pg_index i, unnest(i.indclass::oid[]) WITH ORDINALITY AS k (class, position)
		JOIN pg_opclass class ON class.oid = k.class
		JOIN pg_amop m ON m.amopfamily = class.opcfamily AND m.amopstrategy BETWEEN 2 AND 4
			AND m.amoplefttype = class.opcintype AND m.amoprighttype = class.opcintype
		JOIN pg_operator o ON o.oid = m.amopopr
		WHERE i.indrelid = c.oid AND i.indisprimary GROUP BY k.position ORDER BY k.position)
	FROM pg_class c WHERE c.oid = to_regclass($1)`

// The operators that an index has for a column, in the order of their strategies.
const (
	atMost = iota
	equal
	atLeast
)

// Open prepares to apply changes to a table. The id is for a [table.Error].
func Open(ctx context.Context, conn *pgx.Conn, id int64, name table.Name, shape table.Shape) (*Table, error) {
	t := &Table{id: id, name: name, columns: shape.Columns.Written()}
	for _, number := range shape.Key {
		t.key = append(t.key, slices.IndexFunc(t.columns, func(c table.Column) bool { return c.Number == number }))
	}
	err := conn.QueryRow(ctx, openSQL, name.String()).Scan(&t.oid, &t.observers.indexes, &t.observers.triggers, &t.operators)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, table.Blame(id, fmt.Errorf("table %s was dropped or renamed on the target: %w", name, table.ErrDiverged))
	case err != nil:
		return nil, err
	case t.keyed() && len(t.operators) != len(t.key):
		return nil, table.Blame(id, fmt.Errorf("the primary key of %s was changed on the target: %w", name, table.ErrDiverged))
	}
	t.sql = t.statements()
	return t, nil
}

func (t *Table) keyed() bool { return len(t.key) > 0 }

// ordered reports whether the table must take its changes one by one.
func (t *Table) ordered() bool {
	return t.observers.triggers > 0 || !t.keyed() && t.observers.indexes > 0
}

// constrained reports whether a unique index besides the key could refuse updates
// that were merged. Deletes may still go first and inserts last: every state on the
// way then has only rows that the upstream had together.
func (t *Table) constrained() bool { return t.observers.indexes > 1 }

// identity returns the positions of the columns that find a row.
func (t *Table) identity() []int {
	if t.keyed() {
		return t.key
	}
	return t.everyColumn()
}

func (t *Table) everyColumn() []int {
	positions := make([]int, len(t.columns))
	for i := range positions {
		positions[i] = i
	}
	return positions
}
