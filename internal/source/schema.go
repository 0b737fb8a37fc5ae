package source

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/source/apply"
	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/internal/source/table"
	"github.com/pgshunt/pgshunt/replication"
)

// SchemaChange alters the table's copies, in order with their rows.
func (f *follower) SchemaChange(ctx context.Context, change *replication.SchemaChange) error {
	for _, t := range f.tables[change.OID] {
		if change.Dropped {
			return amendments{t.record.ID: stopUnpublished}
		}
		now, fill, reason := evolve(t.record, change)
		if reason != "" {
			return amendments{t.record.ID: recopy(reason)}
		}
		if t.record.Upstream.Same(now) {
			continue
		}
		shape, err := now.Shape(t.record.Rules)
		if err != nil {
			return amendments{t.record.ID: recopy("its key changed")}
		}
		if err := f.lockAhead(ctx, t.record.Name); err != nil {
			return err
		}
		err = f.applier.Do(ctx, func(conn *pgx.Conn) error {
			return table.Blame(t.record.ID, f.reshape(ctx, conn, t, now, table.Alteration{Name: t.record.Name, From: *t.record.Shape, To: shape, Fill: fill}))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *follower) reshape(ctx context.Context, conn *pgx.Conn, t *followed, now table.Upstream, alteration table.Alteration) error {
	record := func(r *store.Table) { r.Upstream, r.Shape = now, &alteration.To }
	if f.recorded {
		if found, err := (store.Store{Conn: conn}).ChangeTable(ctx, t.record.ID, record); err != nil {
			return err
		} else if !found {
			return errOutdated
		}
	}
	if err := table.Exec(ctx, conn, alteration.Statements()...); err != nil {
		return err
	}
	record(&t.record)
	var err error
	t.relation = nil
	t.target, err = apply.Open(ctx, conn, t.record.ID, t.record.Name, alteration.To)
	return err
}

// evolve returns the upstream table after a change, and the values that its
// existing rows have in added columns. If altering the copy would not bring it
// into line, it returns the reason instead.
func evolve(t store.Table, change *replication.SchemaChange) (now table.Upstream, fill map[int16]string, reason string) {
	was := t.Upstream
	switch {
	case change.Rewritten:
		return now, nil, "it was rewritten"
	case change.Schema != was.Schema:
		return now, nil, "it moved to another schema, and may have gone unpublished"
	}
	now, fill = was, map[int16]string{}
	now.Table, now.Columns = change.Name, nil
	for _, c := range change.Columns {
		old, existed := was.Columns.ByNumber(c.Number)
		switch {
		case c.Generated != (old.Generated != ""):
			return now, nil, "a generated column changed"
		case existed && c.TypeOID != old.TypeOID && slices.Contains(t.Rules.Text, c.Number):
			return now, nil, "a column that is cast to text changed its type"
		case !existed && was.Partitioned:
			return now, nil, "it gained a column, whose values only its partitions know"
		case !existed && c.Missing != nil:
			fill[c.Number] = string(c.Missing)
		}
		now.Columns = append(now.Columns, table.Column{
			Number: c.Number, Name: c.Name, Type: c.TypeName, TypeOID: c.TypeOID, TypeModifier: c.TypeModifier, Generated: old.Generated,
		})
	}
	return now, fill, ""
}
