package source

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/source/command"
	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/internal/source/table"
	"github.com/pgshunt/pgshunt/router"
)

// choose returns a record, with no shape yet, for each selected table. schema
// is for new names that are given without one.
func choose(published []table.Published, selection command.Selection, schema string) ([]store.Table, error) {
	var chosen []store.Table
	for _, t := range published {
		if selection.All || slices.Contains(selection.Schemas, t.Schema) {
			chosen = append(chosen, store.Table{Name: t.Name(), Upstream: t.Upstream})
		}
	}
	for _, wanted := range selection.Schemas {
		if !slices.ContainsFunc(published, func(t table.Published) bool { return t.Schema == wanted }) {
			return nil, pgerr.New(pgerr.UndefinedObject, "the publication has no table in schema "+router.QuoteIdent(wanted), "")
		}
	}
	for _, wanted := range selection.Tables {
		found, err := lookUp(published, wanted.Name, table.Published.Name, "the publication",
			"Add it upstream with ALTER PUBLICATION. A partitioned table is published as its partitions, unless publish_via_partition_root is on.")
		if err != nil {
			return nil, err
		}
		t := store.Table{Name: found.Name(), Upstream: found.Upstream}
		if wanted.As.Table != "" {
			t.Name = table.Name{Schema: cmp.Or(wanted.As.Schema, schema), Table: wanted.As.Table}
		}
		chosen = append(chosen, t)
	}
	return chosen, addRules(chosen, selection.ColumnRules)
}

// lookUp finds the first item that a name stands for. A name without a schema
// must fit in only one.
func lookUp[T any](items []T, name table.Name, nameOf func(T) table.Name, where, hint string) (found T, err error) {
	var matches []table.Name
	for _, item := range slices.Backward(items) {
		if full := nameOf(item); name.Matches(full) {
			found, matches = item, append(matches, full)
		}
	}
	switch matches = slices.Compact(matches); len(matches) {
	case 0:
		err = pgerr.New(pgerr.UndefinedTable, fmt.Sprintf("%s has no table %s", where, name), hint)
	case 1:
	default:
		err = pgerr.New(pgerr.AmbiguousAlias, fmt.Sprintf("%s could mean %s", name, list(matches, " or ")), "Give the schema too.")
	}
	return found, err
}

func list[T fmt.Stringer](items []T, separator string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, separator)
}

// addRules gives each rule to the copies of the upstream table that it names.
func addRules(tables []store.Table, rules command.ColumnRules) error {
	for i, named := range slices.Concat(rules.Text, rules.Exclude) {
		found, err := lookUp(tables, named.Table, func(t store.Table) table.Name { return t.Upstream.Name() },
			"the statement", "Name a column by its upstream table, not by the name after AS.")
		if err != nil {
			return err
		}
		column, ok := found.Upstream.Published().ByName(named.Name)
		if !ok {
			return pgerr.New(pgerr.UndefinedColumn, fmt.Sprintf("the publication has no column %s", named), "")
		}
		for j := range tables {
			switch t := &tables[j]; {
			case t.Upstream.OID != found.Upstream.OID:
			case i < len(rules.Text):
				t.Rules.Text = append(t.Rules.Text, column.Number)
			default:
				t.Rules.Exclude = append(t.Rules.Exclude, column.Number)
			}
		}
	}
	return nil
}

// plan returns the shape of each table's copy, or says why there can be none.
func plan(ctx context.Context, target *pgx.Conn, tables ...store.Table) ([]table.Shape, error) {
	shapes := make([]table.Shape, len(tables))
	var types []string
	var unreadable []table.Name
	for i, t := range tables {
		var err error
		if shapes[i], err = t.Upstream.Shape(t.Rules); err != nil {
			return nil, pgerr.From(err, pgerr.FeatureNotSupported)
		}
		for _, c := range shapes[i].Columns {
			types = append(types, c.Type)
		}
		if !t.Upstream.Readable {
			unreadable = append(unreadable, t.Upstream.Name())
		}
	}
	if len(unreadable) > 0 {
		return nil, pgerr.New(pgerr.InsufficientPrivilege, "the connection's user cannot read every row of "+list(unreadable, ", "),
			"Upstream, grant it USAGE on the schema and SELECT on the table, and BYPASSRLS if there is row security.")
	}
	missing, err := table.MissingTypes(ctx, target, types)
	if err != nil || len(missing) == 0 {
		return shapes, err
	}
	var columns, casts []string
	for i, t := range tables {
		for _, c := range shapes[i].Columns {
			if named := (command.Column{Table: t.Upstream.Name(), Name: c.Name}); slices.Contains(missing, c.Type) {
				columns, casts = append(columns, fmt.Sprintf("%s (%s)", named, c.Type)), append(casts, named.String()+" AS text")
			}
		}
	}
	return nil, pgerr.New(pgerr.UndefinedObject, "the target lacks the types of these columns: "+strings.Join(columns, ", "),
		"Create the types on the target, or end the statement with: CAST "+strings.Join(casts, ", "))
}

// checkNew fails if tables are unfit to be added by a statement.
func checkNew(ctx context.Context, target *pgx.Conn, tables []store.Table) error {
	var unidentified, taken []table.Name
	var fixes, names []string
	seen := map[table.Name]bool{}
	for _, t := range tables {
		if !t.Upstream.Identified() {
			unidentified = append(unidentified, t.Upstream.Name())
			fixes = append(fixes, fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY FULL;", t.Upstream.Name()))
		}
		if seen[t.Name] {
			return pgerr.New(pgerr.DuplicateTable, fmt.Sprintf("the statement makes table %s twice", t.Name), "")
		}
		seen[t.Name], names = true, append(names, t.Name.String())
	}
	if len(unidentified) > 0 {
		return pgerr.New(pgerr.NotInPrerequisiteState,
			"these tables have no replica identity, so the upstream refuses to update or delete their rows: "+list(unidentified, ", "),
			"Give each a primary key, or run upstream: "+strings.Join(fixes, " "))
	}
	var position int
	rows, _ := target.Query(ctx, "SELECT n FROM unnest($1::text[]) WITH ORDINALITY AS t (name, n) WHERE to_regclass(name) IS NOT NULL", names)
	_, err := pgx.ForEachRow(rows, []any{&position}, func() error {
		taken = append(taken, tables[position-1].Name)
		return nil
	})
	if err == nil && len(taken) > 0 {
		return pgerr.New(pgerr.DuplicateTable, "the target already has "+list(taken, ", "), "Choose other names with AS.")
	}
	return err
}
