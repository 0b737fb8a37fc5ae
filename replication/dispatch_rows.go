package replication

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

func (d *dispatcher) onInsert(ctx context.Context, data []byte) error {
	m, err := pgoutput.DecodeInsert(data, d.inBlock())
	if err != nil {
		return err
	}
	c, err := d.startChange(ctx, OpInsert, m.XID, m.RelationOID)
	if c == nil {
		return err
	}
	if err := c.New.load(m.New); err != nil {
		return err
	}
	for i := range c.New.Values {
		if c.New.Values[i].Kind == Unchanged && !d.opts.PartialInserts {
			return &Error{
				Kind: ErrPartialInsert,
				Detail: fmt.Sprintf("an update committed at %v brought a row of %v into the row filter without its column %q",
					d.tx.CommitLSN, c.Table, c.Table.Columns[i].Name),
				Hint: "allow partial inserts and fetch the value yourself, or set REPLICA IDENTITY FULL and start again from a snapshot",
			}
		}
	}
	return fromHandler(d.handler.Insert(ctx, c))
}

func (d *dispatcher) onUpdate(ctx context.Context, data []byte) error {
	m, err := pgoutput.DecodeUpdate(data, d.inBlock())
	if err != nil {
		return err
	}
	c, err := d.startChange(ctx, OpUpdate, m.XID, m.RelationOID)
	if c == nil {
		return err
	}
	if err := c.New.load(m.New); err != nil {
		return err
	}
	if err := c.Old.loadOld(m.OldKind, m.Old); err != nil {
		return err
	}
	for i, old := range c.Old.Values {
		if c.New.Values[i].Kind == Unchanged && old.HasData() {
			c.New.Values[i] = old
		}
	}
	return fromHandler(d.handler.Update(ctx, c))
}

func (d *dispatcher) onDelete(ctx context.Context, data []byte) error {
	m, err := pgoutput.DecodeDelete(data, d.inBlock())
	if err != nil {
		return err
	}
	c, err := d.startChange(ctx, OpDelete, m.XID, m.RelationOID)
	if c == nil {
		return err
	}
	if err := c.Old.loadOld(m.OldKind, m.Old); err != nil {
		return err
	}
	return fromHandler(d.handler.Delete(ctx, c))
}

func (d *dispatcher) onTruncate(ctx context.Context, data []byte) error {
	m, err := pgoutput.DecodeTruncate(data, false)
	if err != nil || !d.next(OpTruncate) {
		return err
	}
	truncate := Truncate{Tx: &d.tx, Seq: d.seq, Cascade: m.Cascade, RestartIdentity: m.RestartIdentity}
	for _, oid := range m.RelationOIDs {
		table, err := d.selectedTable(ctx, oid)
		if err != nil {
			return err
		}
		if table != nil {
			truncate.Tables = append(truncate.Tables, table)
		}
	}
	if len(truncate.Tables) == 0 {
		return nil
	}
	return fromHandler(d.handler.Truncate(ctx, &truncate))
}

// existingRow delivers a row of the snapshot.
func (d *dispatcher) existingRow(ctx context.Context, rel *relation, values [][]byte) error {
	d.seq++
	c := d.resetChange(OpInsert, rel.table)
	for _, data := range values {
		v := Value{Kind: Text, Data: slices.Clip(data)}
		if data == nil {
			v.Kind = Null
		}
		c.New.Values = append(c.New.Values, v)
	}
	return fromHandler(d.handler.Insert(ctx, c))
}

// startChange returns a Change with empty rows, or nil if it is not to be delivered.
func (d *dispatcher) startChange(ctx context.Context, op Operation, xid, oid uint32) (*Change, error) {
	if d.tx.Tentative && xid != d.tx.XID {
		// The row is a savepoint's, and the server does not report the rollback of one
		// that it has read back from disk.
		return nil, ErrAwaitCommit
	}
	if !d.next(op) {
		return nil, nil
	}
	table, err := d.selectedTable(ctx, oid)
	if table == nil {
		return nil, err
	}
	return d.resetChange(op, table), nil
}

// selectedTable returns a table once the handler knows of it, or nil if it is filtered out.
func (d *dispatcher) selectedTable(ctx context.Context, oid uint32) (*Table, error) {
	rel := d.relations[oid]
	if rel == nil {
		return nil, fmt.Errorf("%w: a change to relation %d, which the server has not described", codec.ErrMalformed, oid)
	}
	if !rel.selected {
		return nil, nil
	}
	if err := d.announce(ctx, rel); err != nil {
		return nil, err
	}
	return rel.table, nil
}

func (d *dispatcher) resetChange(op Operation, t *Table) *Change {
	c := &d.change
	c.Tx, c.Seq, c.Table, c.Op = &d.tx, d.seq, t, op
	c.Old.table, c.Old.Values = t, c.Old.Values[:0]
	c.New.table, c.New.Values = t, c.New.Values[:0]
	return c
}

func (r *Row) load(tuple pgoutput.Tuple) error {
	if tuple.Len() != len(r.table.Columns) {
		return fmt.Errorf("%w: %d values for the %d columns of %v", codec.ErrMalformed, tuple.Len(), len(r.table.Columns), r.table)
	}
	r.Values = tuple.AppendTo(r.Values)
	return nil
}

func (r *Row) loadOld(kind pgoutput.OldKind, tuple pgoutput.Tuple) error {
	if kind == pgoutput.OldNone {
		return nil
	}
	if err := r.load(tuple); err != nil {
		return err
	}
	// The wire has NULL for what lies outside the key, whatever its value was.
	for i := range r.Values {
		if kind == pgoutput.OldKey && r.Values[i].Kind == Null && !r.table.Columns[i].Key {
			r.Values[i].Kind = Absent
		}
	}
	return nil
}
