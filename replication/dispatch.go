package replication

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

// handlerError keeps a handler's failure from being taken for the connection's.
// It deliberately does not unwrap.
type handlerError struct{ error }

func fromHandler(err error) error {
	if err != nil {
		return handlerError{err}
	}
	return nil
}

// txState is how far the current transaction has got.
type txState uint8

const (
	txNone    txState = iota
	txHeld            // its Begin is held back until there is something to deliver
	txSkipped         // its origin is filtered out
	txBegun           // the handler has seen its Begin
)

// dispatcher turns pgoutput messages into handler calls. It knows no sockets, and
// keeps its place across connections.
type dispatcher struct {
	handler     Handler
	opts        *Options
	progress    *progress
	refreshKeys func(context.Context) error

	server    Position
	binary    bool
	selected  tableSet
	published map[uint32]bool
	keys      keyring
	relations map[uint32]*relation
	types     map[uint32]*Type

	state txState
	tx    Transaction
	// seq counts the transaction's events on this connection. Those up to
	// resumeAfter were dealt with on an earlier one.
	seq, resumeAfter uint64
	change           Change
	blocks           blocks
}

type relation struct {
	table     *Table
	selected  bool
	announced bool
}

func newDispatcher(h Handler, opts *Options, p *progress, refreshKeys func(context.Context) error) dispatcher {
	return dispatcher{
		handler: h, opts: opts, progress: p, refreshKeys: refreshKeys,
		binary:    opts.Format != FormatText,
		blocks:    blocks{wanted: opts.Withdraw != nil},
		published: map[uint32]bool{},
		relations: map[uint32]*relation{},
		types:     map[uint32]*Type{},
		change:    Change{Old: Row{types: opts.Types}, New: Row{types: opts.Types}},
	}
}

// position returns the furthest point that the handler has seen anything of.
func (d *dispatcher) position() Position {
	p := d.server
	p.LSN, _ = d.progress.positions()
	return p
}

// fallBackToText gives up binary transfer if t calls for that, and says whether it did.
func (d *dispatcher) fallBackToText(t *Table) bool {
	if !d.binary || d.opts.Format != FormatAuto {
		return false
	}
	d.binary = !slices.ContainsFunc(t.Columns, func(c Column) bool {
		known, ok := d.opts.Types.TypeForOID(c.TypeOID)
		return !ok || !known.Codec.FormatSupported(int16(codec.FormatBinary))
	})
	return !d.binary
}

func (d *dispatcher) dispatch(ctx context.Context, data []byte) error {
	if d.blocks.wanted {
		return d.dispatchBlocks(ctx, data)
	}
	return d.dispatchEvent(ctx, data)
}

func (d *dispatcher) dispatchEvent(ctx context.Context, data []byte) error {
	switch kind := pgoutput.KindOf(data); kind {
	case pgoutput.KindBegin:
		return d.onBegin(data)
	case pgoutput.KindRelation:
		return d.onRelation(data)
	case pgoutput.KindType:
		return d.onType(data)
	case pgoutput.KindMessage:
		return d.onMessage(ctx, data)
	case pgoutput.KindStreamAbort:
		// PostgreSQL 18 can send one though streaming is off. Nothing of it was sent.
		return nil
	default:
		if d.state == txNone {
			return unexpected(kind)
		}
		return d.dispatchInTransaction(ctx, kind, data)
	}
}

func (d *dispatcher) dispatchInTransaction(ctx context.Context, kind pgoutput.Kind, data []byte) error {
	switch kind {
	case pgoutput.KindInsert:
		return d.onInsert(ctx, data)
	case pgoutput.KindUpdate:
		return d.onUpdate(ctx, data)
	case pgoutput.KindDelete:
		return d.onDelete(ctx, data)
	case pgoutput.KindTruncate:
		return d.onTruncate(ctx, data)
	case pgoutput.KindOrigin:
		return d.onOrigin(data)
	case pgoutput.KindCommit:
		m, err := pgoutput.DecodeCommit(data)
		if err != nil {
			return err
		}
		return d.commit(ctx, m.EndLSN)
	default:
		return unexpected(kind)
	}
}

func unexpected(kind pgoutput.Kind) error {
	return fmt.Errorf("%w: unexpected replication message %q", codec.ErrMalformed, kind)
}

func (d *dispatcher) onBegin(data []byte) error {
	m, err := pgoutput.DecodeBegin(data)
	switch {
	case err != nil:
		return err
	case d.state != txBegun:
		d.start(Transaction{XID: m.XID, CommitLSN: m.CommitLSN, CommitTime: m.CommitTime.Time()})
		d.progress.advance(m.CommitLSN) // A stream that starts there begins with this transaction.
	case m.CommitLSN == d.tx.CommitLSN && m.XID == d.tx.XID:
		// The server starts an interrupted transaction again, and decodes it the same way.
		d.seq, d.resumeAfter = 0, max(d.seq, d.resumeAfter)
	default:
		return diverged("it did not resume the transaction that committed at %v", d.tx.CommitLSN)
	}
	return nil
}

func (d *dispatcher) start(tx Transaction) {
	d.tx, d.state, d.seq, d.resumeAfter = tx, txHeld, 0, 0
	d.tx.End = Position{SystemID: d.server.SystemID, Timeline: d.server.Timeline}
}

func (d *dispatcher) onOrigin(data []byte) error {
	m, err := pgoutput.DecodeOrigin(data)
	if err != nil || d.state != txHeld {
		return err
	}
	d.tx.Origin, d.tx.OriginLSN = string(m.Name), m.CommitLSN
	if !d.opts.Filter.passesOrigin(d.tx.Origin) {
		d.state = txSkipped
	}
	return nil
}

// begin tells the handler of the transaction, unless it knows already.
func (d *dispatcher) begin(ctx context.Context) error {
	if d.state == txBegun {
		return nil
	}
	d.state = txBegun
	err := d.handler.Begin(ctx, &d.tx)
	if err == nil && d.tx.Origin != "" {
		err = d.handler.Origin(ctx, &d.tx)
	}
	return fromHandler(err)
}

func (d *dispatcher) commit(ctx context.Context, end LSN) error {
	if d.state == txBegun {
		d.tx.End.LSN = end
		d.progress.deliver(end)
		if err := d.handler.Commit(ctx, &d.tx); err != nil {
			return handlerError{err}
		}
		if !d.opts.ManualConfirm {
			d.progress.confirm(end)
		}
	}
	d.state = txNone
	d.progress.advance(end)
	return nil
}

func (d *dispatcher) keepalive(ctx context.Context, end LSN) error {
	if read, _ := d.progress.positions(); d.state != txNone || end < read {
		return nil
	}
	d.progress.advance(end)
	return fromHandler(d.handler.Keepalive(ctx, end))
}

func (d *dispatcher) idle(ctx context.Context) error {
	if d.opts.Withdraw != nil {
		if err := d.checkQuiet(time.Now()); err != nil {
			return err
		}
	}
	return fromHandler(d.handler.Idle(ctx))
}

// next numbers an event and reports whether it is to be delivered.
func (d *dispatcher) next(op Operation) bool {
	d.seq++
	return d.seq > d.resumeAfter && d.state != txSkipped && d.opts.Filter.passesOperation(op)
}

func (d *dispatcher) onType(data []byte) error {
	m, err := pgoutput.DecodeType(data, d.inBlock())
	if err == nil {
		d.types[m.OID] = &Type{OID: m.OID, Schema: schemaName(m.Namespace), Name: string(m.Name)}
	}
	return err
}

func schemaName(namespace []byte) string { return cmp.Or(string(namespace), "pg_catalog") }

func (d *dispatcher) onRelation(data []byte) error {
	m, err := pgoutput.DecodeRelation(data, d.inBlock())
	if err != nil {
		return err
	}
	t := &Table{OID: m.OID, Schema: schemaName(m.Namespace), Name: string(m.Name), Identity: m.Identity}
	for _, c := range m.Columns {
		t.Columns = append(t.Columns, Column{Name: string(c.Name), TypeOID: c.TypeOID, TypeModifier: c.TypeModifier, Key: c.Key})
	}
	d.define(t)
	if d.fallBackToText(t) {
		return errRestart
	}
	return nil
}

// define records a table's definition. The server repeats those that have not changed.
func (d *dispatcher) define(t *Table) *relation {
	rel := d.relations[t.OID]
	if rel == nil || !rel.table.equal(t) {
		rel = &relation{table: t, selected: d.selected.contains(t.OID, t.Schema, t.Name)}
		d.relations[t.OID], d.published[t.OID] = rel, true
	}
	return rel
}

// announce makes the calls that must precede a change to rel.
func (d *dispatcher) announce(ctx context.Context, rel *relation) error {
	if err := d.begin(ctx); err != nil || rel.announced {
		return err
	}
	rel.announced = true
	for _, c := range rel.table.Columns {
		if t := d.types[c.TypeOID]; t != nil {
			if err := d.handler.Type(ctx, t); err != nil {
				return handlerError{err}
			}
		}
	}
	return fromHandler(d.handler.Relation(ctx, rel.table))
}

func (d *dispatcher) onMessage(ctx context.Context, data []byte) error {
	m, err := pgoutput.DecodeMessage(data, false)
	if err != nil {
		return err
	}
	message := Message{LSN: m.LSN, Prefix: string(m.Prefix), Content: m.Content}
	switch {
	case !m.Transactional:
		if d.opts.Filter.passesOperation(OpMessage) {
			if err := d.handler.Message(ctx, &message); err != nil {
				return handlerError{err}
			}
		}
		d.progress.advance(m.LSN)
		return nil
	case d.state == txNone:
		return unexpected(pgoutput.KindMessage)
	case message.Prefix == capturePrefix:
		return d.onCapture(ctx, m.Content)
	case !d.next(OpMessage):
		return nil
	}
	if err := d.begin(ctx); err != nil {
		return err
	}
	message.Tx, message.Seq = &d.tx, d.seq
	return fromHandler(d.handler.Message(ctx, &message))
}

func (d *dispatcher) onCapture(ctx context.Context, content []byte) error {
	if !d.next(OpSchema) {
		return nil
	}
	record := d.keys.open(content, d.tx.XID)
	if record == nil && d.tx.CommitLSN >= d.keys.asOf {
		// The trigger may have been installed since we last looked.
		if err := d.refreshKeys(ctx); err != nil {
			d.seq-- // The next connection must deliver this event.
			return err
		}
		record = d.keys.open(content, d.tx.XID)
	}
	if record == nil {
		d.opts.Logger.WarnContext(ctx, "ignoring a schema change that the installed capture trigger did not sign",
			"xid", d.tx.XID, "commit_lsn", d.tx.CommitLSN)
		return nil
	}
	c := &record.SchemaChange
	c.Tx, c.Seq, c.Published = &d.tx, d.seq, slices.Contains(record.Publications, d.opts.Publication)
	relevant := c.Published || c.Dropped || d.published[c.OID]
	d.published[c.OID] = c.Published
	if c.Dropped {
		delete(d.published, c.OID)
		delete(d.relations, c.OID)
	}
	if !relevant || !d.selected.contains(c.OID, c.Schema, c.Name) {
		return nil
	}
	if err := d.begin(ctx); err != nil {
		return err
	}
	return fromHandler(d.handler.SchemaChange(ctx, c))
}
