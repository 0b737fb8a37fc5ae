package apply

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/source/table"
)

// ErrTargetChanged means that a table was dropped, or gained or lost a unique
// index or trigger, since it was opened. Nothing is wrong with the changes: they
// are to be applied again, to tables opened anew.
var ErrTargetChanged = errors.New("a table was altered on the target")

// ErrTentative means that writing failed on changes which the upstream may never
// commit. They are to be applied again only if it does.
var ErrTentative = errors.New("an uncommitted change could not be applied")

// step is one statement.
type step struct {
	table    *Table
	sql      string
	params   [][]byte
	copyData []byte
	// rows is how many rows the statement must affect.
	rows int
}

// batch is steps, then perhaps a call or a commit.
type batch struct {
	steps   []step
	touched []*Table
	then    func(*pgx.Conn) error
	commit  *Position
	// tentative says that the steps are not known to have committed upstream.
	tentative bool
	// done is closed on success only.
	done chan struct{}
}

func (b *batch) wait(ctx context.Context) error {
	select {
	case <-b.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

type writer struct {
	conn   *pgx.Conn
	commit CommitFunc
	busy   atomic.Bool
	// written holds the tables that the open transaction has changed, by OID.
	written map[uint32]*Table
}

func (w *writer) run(ctx context.Context, queue <-chan *batch) error {
	w.written = map[uint32]*Table{}
	for {
		select {
		case b := <-queue:
			w.busy.Store(true)
			if err := w.write(ctx, b); err != nil {
				return w.explain(ctx, b, err)
			}
			w.busy.Store(false)
			close(b.done)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (w *writer) write(ctx context.Context, b *batch) error {
	if w.conn.PgConn().TxStatus() == 'I' {
		if _, err := w.conn.Exec(ctx, "BEGIN"); err != nil {
			return err
		}
	}
	for _, s := range b.steps {
		w.written[s.table.oid] = s.table
	}
	for _, t := range b.touched {
		w.written[t.oid] = t
	}
	if err := w.runSteps(ctx, b.steps); err != nil {
		return err
	}
	if b.then == nil && b.commit == nil {
		return nil
	}
	// The statements' locks now keep the tables as they are until the commit.
	if err := w.checkTables(ctx); err != nil {
		return err
	}
	if b.commit != nil {
		err := w.commit(ctx, *b.commit)
		if err == nil {
			clear(w.written)
		}
		return w.blameDeferred(err)
	}
	clear(w.written)
	// The call may alter tables, and leave their statements of no further use.
	if err := w.conn.DeallocateAll(ctx); err != nil {
		return err
	}
	return b.then(w.conn)
}

// runSteps sends each run of ordinary statements in one round trip.
func (w *writer) runSteps(ctx context.Context, steps []step) error {
	for len(steps) > 0 {
		n := slices.IndexFunc(steps, func(s step) bool { return s.copyData != nil })
		if n < 0 {
			return w.pipeline(ctx, steps)
		}
		if err := w.pipeline(ctx, steps[:n]); err != nil {
			return err
		}
		if err := steps[n].check(w.conn.PgConn().CopyFrom(ctx, bytes.NewReader(steps[n].copyData), steps[n].sql)); err != nil {
			return err
		}
		steps = steps[n+1:]
	}
	return nil
}

var binaryParams = []int16{pgx.BinaryFormatCode}

func (w *writer) pipeline(ctx context.Context, steps []step) error {
	if len(steps) == 0 {
		return nil
	}
	var requests pgconn.Batch
	for _, s := range steps {
		prepared, err := w.conn.Prepare(ctx, s.sql, s.sql) // cached
		if err != nil {
			return table.Blame(s.table.id, err)
		}
		requests.ExecPrepared(prepared.Name, s.params, binaryParams, nil)
	}
	// ExecBatch reads replies while a write is blocked, so it cannot deadlock.
	results := w.conn.PgConn().ExecBatch(ctx, &requests)
	defer results.Close()
	for _, s := range steps {
		if !results.NextResult() {
			return table.Blame(s.table.id, results.Close())
		}
		if err := s.check(results.ResultReader().Close()); err != nil {
			return err
		}
	}
	return results.Close()
}

func (s step) check(tag pgconn.CommandTag, err error) error {
	if err == nil && tag.RowsAffected() != int64(s.rows) {
		err = fmt.Errorf("%d rows changed upstream but %d here: %w", s.rows, tag.RowsAffected(), table.ErrDiverged)
	}
	return table.Blame(s.table.id, err)
}

func (w *writer) checkTables(ctx context.Context) error {
	if len(w.written) == 0 {
		return nil
	}
	var oid uint32
	var now observers
	var same int
	rows, _ := w.conn.Query(ctx, "SELECT c.oid, "+countObservers+" FROM pg_class c WHERE c.oid = ANY ($1)",
		slices.Collect(maps.Keys(w.written)))
	_, err := pgx.ForEachRow(rows, []any{&oid, &now.indexes, &now.triggers}, func() error {
		if w.written[oid].observers == now {
			same++
		}
		return nil
	})
	if err == nil && same < len(w.written) {
		return ErrTargetChanged
	}
	return err
}

// blameDeferred finds the table whose deferred constraint failed a commit.
func (w *writer) blameDeferred(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		for _, t := range w.written {
			if t.name == (table.Name{Schema: e.SchemaName, Table: e.TableName}) {
				return table.Blame(t.id, err)
			}
		}
	}
	return err
}

// explain clears a table of blame if the fault may lie in a tentative change, or in
// having merged its changes just as that became unsafe.
func (w *writer) explain(ctx context.Context, b *batch, err error) error {
	if b.tentative {
		return ErrTentative
	}
	if _, blamed := errors.AsType[*table.Error](err); !blamed {
		return err
	}
	if _, failure := w.conn.Exec(ctx, "ROLLBACK"); failure != nil {
		return failure
	}
	if failure := w.checkTables(ctx); failure != nil {
		return failure
	}
	return err
}
