package tail

import (
	"context"
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgshunt/pgshunt/replication"
)

const timeLayout = "2006-01-02T15:04:05.000000Z07:00"

// printer is the handler that writes each event as a line.
type printer struct {
	replication.NopHandler
	out       *output
	opts      Options
	cancelled <-chan struct{}

	inTransaction bool
	// txFields and tables hold the JSON that many lines have in common.
	txFields []byte
	tables   map[uint32]*tableJSON
}

type tableJSON struct {
	fields []byte
	// keys are the quoted column names.
	keys [][]byte
}

func newPrinter(out *output, opts Options, cancelled <-chan struct{}) *printer {
	return &printer{out: out, opts: opts, cancelled: cancelled, tables: map[uint32]*tableJSON{}}
}

func (p *printer) Begin(_ context.Context, tx *replication.Transaction) error {
	if !tx.Snapshot && p.reached(tx.CommitLSN) {
		return p.stop()
	}
	b := appendLSN(p.txFields[:0], "lsn", tx.CommitLSN)
	if tx.Snapshot {
		b = appendBool(b, "snapshot", true)
	} else {
		b = appendInt(b, "xid", int64(tx.XID))
	}
	b = append(tx.CommitTime.AppendFormat(append(b, `,"time":"`...), timeLayout), '"')
	if tx.Origin != "" {
		b = appendName(b, "origin", tx.Origin)
	}
	p.txFields, p.inTransaction = b, true
	if !p.opts.Transactions {
		return nil
	}
	return p.out.endLine(p.startLine("begin"))
}

func (p *printer) Commit(_ context.Context, tx *replication.Transaction) error {
	if p.opts.Transactions {
		if err := p.out.endLine(appendLSN(p.startLine("commit"), "end_lsn", tx.End.LSN)); err != nil {
			return err
		}
	}
	p.out.committed, p.inTransaction = tx.End.LSN, false
	switch {
	case tx.Snapshot: // The subscriber must be let to keep the slot.
		return p.out.flush(true)
	case p.reached(tx.End.LSN) || p.isCancelled():
		return p.stop()
	default:
		return nil
	}
}

func (p *printer) Keepalive(_ context.Context, end replication.LSN) error {
	if p.reached(end) {
		return p.stop()
	}
	return nil
}

func (p *printer) Idle(context.Context) error {
	if !p.inTransaction && p.isCancelled() {
		return p.stop()
	}
	if len(p.out.lines) == 0 && p.out.abandoned() {
		return errStop
	}
	return p.out.flush(false)
}

func (p *printer) reached(lsn replication.LSN) bool { return p.opts.Until != 0 && lsn >= p.opts.Until }

func (p *printer) isCancelled() bool {
	select {
	case <-p.cancelled:
		return true
	default:
		return false
	}
}

func (p *printer) stop() error {
	if err := p.out.flush(true); err != nil {
		return err
	}
	return errStop
}

func (p *printer) Relation(_ context.Context, t *replication.Table) error {
	table := &tableJSON{fields: appendTable(nil, t.OID, t.Schema, t.Name)}
	for _, c := range t.Columns {
		table.keys = append(table.keys, appendValidString(nil, c.Name))
	}
	p.tables[t.OID] = table
	return nil
}

func (p *printer) Insert(_ context.Context, c *replication.Change) error { return p.change(c) }
func (p *printer) Update(_ context.Context, c *replication.Change) error { return p.change(c) }
func (p *printer) Delete(_ context.Context, c *replication.Change) error { return p.change(c) }

func (p *printer) change(c *replication.Change) error {
	table := p.tables[c.Table.OID]
	b := append(p.startEvent(c.Op, c.Seq), table.fields...)
	if c.Op != replication.OpInsert {
		b = table.appendRow(appendKey(b, "old"), c.Table.Columns, c.Key().Values, true)
	}
	if c.Op != replication.OpDelete {
		b = table.appendRow(appendKey(b, "new"), c.Table.Columns, c.New.Values, false)
		b = table.appendUnchanged(b, c.New.Values)
	}
	return p.out.endLine(b)
}

// appendRow leaves out the columns whose value is not known.
func (t *tableJSON) appendRow(b []byte, columns []replication.Column, values []replication.Value, keyOnly bool) []byte {
	b = append(b, '{')
	for i, v := range values {
		if (keyOnly && !columns[i].Key) || v.Kind == replication.Absent || v.Kind == replication.Unchanged {
			continue
		}
		b = append(append(separate(b), t.keys[i]...), ':')
		switch oid := columns[i].TypeOID; {
		case v.Kind == replication.Null:
			b = append(b, "null"...)
		case oid == pgtype.Int2OID, oid == pgtype.Int4OID, oid == pgtype.Int8OID:
			b = append(b, v.Data...)
		case oid == pgtype.BoolOID:
			b = strconv.AppendBool(b, string(v.Data) == "t")
		default:
			b = appendBytes(b, v.Data)
		}
	}
	return append(b, '}')
}

func (t *tableJSON) appendUnchanged(b []byte, values []replication.Value) []byte {
	start := len(b)
	for i := range values {
		if values[i].Kind != replication.Unchanged {
			continue
		}
		if len(b) == start {
			b = append(appendKey(b, "unchanged"), '[')
		}
		b = append(separate(b), t.keys[i]...)
	}
	if len(b) > start {
		b = append(b, ']')
	}
	return b
}

func (p *printer) Truncate(_ context.Context, t *replication.Truncate) error {
	b := append(appendKey(p.startEvent(replication.OpTruncate, t.Seq), "tables"), '[')
	for _, table := range t.Tables {
		b = append(appendTable(append(separate(b), '{'), table.OID, table.Schema, table.Name), '}')
	}
	b = appendBool(append(b, ']'), "cascade", t.Cascade)
	return p.out.endLine(appendBool(b, "restart_identity", t.RestartIdentity))
}

func (p *printer) Message(_ context.Context, m *replication.Message) error {
	var b []byte
	if m.Tx != nil {
		b = p.startEvent(replication.OpMessage, m.Seq)
	} else {
		b = appendLSN(append(p.out.lines, `{"op":"message"`...), "lsn", m.LSN)
	}
	b = appendBytes(appendKey(appendName(b, "prefix", m.Prefix), "content"), m.Content)
	if err := p.out.endLine(b); err != nil || m.Tx != nil {
		return err
	}
	return p.out.flush(false) // Outside a transaction, returning confirms it.
}

func (p *printer) SchemaChange(_ context.Context, c *replication.SchemaChange) error {
	b := appendTable(p.startEvent(replication.OpSchema, c.Seq), c.OID, c.Schema, c.Name)
	b = appendName(b, "command", c.Command)
	b = appendBool(appendBool(b, "dropped", c.Dropped), "rewritten", c.Rewritten)
	b = append(appendKey(b, "columns"), '[')
	for _, column := range c.Columns {
		b = appendInt(append(separate(b), '{'), "number", int64(column.Number))
		b = appendName(appendName(b, "name", column.Name), "type", column.TypeName)
		b = appendBool(appendBool(b, "key", column.Key), "not_null", column.NotNull)
		b = appendBool(b, "generated", column.Generated)
		if column.Missing != nil {
			b = appendBytes(appendKey(b, "missing"), column.Missing)
		}
		b = append(b, '}')
	}
	return p.out.endLine(append(b, ']'))
}

func (p *printer) startLine(op string) []byte {
	b := append(append(p.out.lines, `{"op":"`...), op...)
	return append(append(b, '"'), p.txFields...)
}

func (p *printer) startEvent(op replication.Operation, seq uint64) []byte {
	return appendInt(p.startLine(op.String()), "seq", int64(seq))
}

func appendTable(b []byte, oid uint32, schema, name string) []byte {
	return appendInt(appendName(appendName(b, "schema", schema), "table", name), "oid", int64(oid))
}
