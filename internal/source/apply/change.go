package apply

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/replication"
)

// Row holds a value, in text form, for each of a Table's columns. It is borrowed
// only for the length of a call.
type Row []replication.Value

// Partial reports whether any value is Unchanged.
func (r Row) Partial() bool {
	return slices.ContainsFunc(r, func(v replication.Value) bool { return v.Kind == replication.Unchanged })
}

// Insert adds a row, which must not be partial.
func (a *Applier) Insert(ctx context.Context, t *Table, row Row) error {
	if t.ordered() {
		a.inOrder(t, t.sql.insertOne, a.appendParams(nil, row, t.everyColumn()))
	} else {
		a.merge(t, opInsert, row)
	}
	return a.spillIfFull(ctx)
}

// Delete removes one row. Only its key is read, if the table has one.
func (a *Applier) Delete(ctx context.Context, t *Table, old Row) error {
	if t.ordered() {
		a.inOrder(t, t.sql.deleteOne, a.appendParams(nil, old, t.identity()))
	} else {
		a.merge(t, opDelete, old)
	}
	return a.spillIfFull(ctx)
}

// Update changes one row. old is as for Delete, or empty if the table has a key
// and that has not changed. row must hold every value that old does.
func (a *Applier) Update(ctx context.Context, t *Table, old, row Row) error {
	moved := !t.keyed()
	if len(old) == 0 {
		old = row
	} else {
		for _, c := range t.identity() {
			moved = moved || !bytes.Equal(old[c].Data, row[c].Data)
		}
	}
	switch {
	case t.ordered() || moved && row.Partial():
		mask := make([]byte, len(row))
		for c, v := range row {
			mask[c] = maskByte(v.Kind == replication.Unchanged)
		}
		params := a.appendParams(a.appendParams(nil, old, t.identity()), row, t.everyColumn())
		a.inOrder(t, t.sql.updateOne, append(params, mask))
	case moved:
		a.merge(t, opDelete, old)
		a.merge(t, opInsert, row)
	default:
		a.merge(t, opUpdate, row)
	}
	return a.spillIfFull(ctx)
}

// Truncate empties tables together, as foreign keys between them require.
func (a *Applier) Truncate(ctx context.Context, tables []*Table) error {
	names := make([]string, len(tables))
	for i, t := range tables {
		names[i] = "ONLY " + t.name.String()
	}
	a.seal()
	a.steps = append(a.steps, step{table: tables[0], sql: "TRUNCATE " + strings.Join(names, ", ")})
	a.size += stepOverhead
	a.changed = true
	return a.spillIfFull(ctx)
}

func (a *Applier) merge(t *Table, op operation, row Row) {
	if t.pending == nil {
		t.pending = newBuffer(t)
		a.buffered = append(a.buffered, t)
	}
	if !t.pending.merge(op, row) {
		a.sealTable(t)
		a.size += stepOverhead
		t.pending = newBuffer(t)
		t.pending.merge(op, row)
	}
	a.size += rowOverhead
	for _, v := range row {
		a.size += len(v.Data) + 8
	}
	a.changed = true
}

// stepOverhead is roughly what a statement costs beyond its values, in memory
// here and in the replies that the server will owe.
const stepOverhead = 256

// inOrder queues a one-row statement behind all earlier changes to any table,
// since a trigger may read them.
func (a *Applier) inOrder(t *Table, sql string, params [][]byte) {
	a.seal()
	a.steps = append(a.steps, step{table: t, sql: sql, params: params, rows: 1})
	a.size += stepOverhead
	a.changed = true
}

func (a *Applier) appendParams(params [][]byte, row Row, columns []int) [][]byte {
	for _, c := range columns {
		var param []byte
		if row[c].Kind == replication.Text {
			param = append([]byte{}, row[c].Data...) // never nil, which would mean NULL
		}
		params = append(params, param)
		a.size += len(param) + rowOverhead
	}
	return params
}

// seal turns the buffered changes into statements.
func (a *Applier) seal() {
	for _, t := range a.buffered {
		a.sealTable(t)
	}
	a.touched = append(a.touched, a.buffered...)
	a.buffered = a.buffered[:0]
}

func (a *Applier) sealTable(t *Table) {
	a.steps = t.pending.appendSteps(a.steps)
	t.pending.release()
	t.pending = nil
}
