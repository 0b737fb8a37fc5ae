package source

import (
	"context"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/codec/pgoutput"
	"github.com/pgshunt/pgshunt/internal/source/apply"
	"github.com/pgshunt/pgshunt/internal/source/snapshot"
	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/internal/source/table"
	"github.com/pgshunt/pgshunt/replication"
)

// follower splits a stream by table and feeds an applier, whose lock guards it.
type follower struct {
	replication.NopHandler
	applier *apply.Applier
	// recorded says that schema changes go into the catalog too.
	recorded bool
	// tables is by upstream OID. An upstream table can have several copies.
	tables  map[uint32][]*followed
	joining *join
}

func newFollower(applier *apply.Applier, recorded bool) *follower {
	return &follower{applier: applier, recorded: recorded, tables: map[uint32][]*followed{}}
}

// followed is a table that takes changes.
type followed struct {
	record store.Table
	target *apply.Table
	// relation is the stream's definition of the table, once checked against
	// the record, and picks says where it has each of the target's columns.
	relation *replication.Table
	picks    []int
	old, row apply.Row
}

// follow starts a table taking changes. The connection must be the applier's, and idle.
func (f *follower) follow(ctx context.Context, conn *pgx.Conn, record store.Table) error {
	target, err := apply.Open(ctx, conn, record.ID, record.Name, *record.Shape)
	if err == nil {
		f.tables[record.Upstream.OID] = append(f.tables[record.Upstream.OID], &followed{record: record, target: target})
	}
	return err
}

func (f *follower) record(oid uint32, id int64) store.Table {
	copies := f.tables[oid]
	return copies[slices.IndexFunc(copies, func(t *followed) bool { return t.record.ID == id })].record
}

// locked calls do between two upstream transactions. If that fails the lock is
// kept, so that nothing more is committed.
func (f *follower) locked(ctx context.Context, do func() error) error {
	if err := f.applier.Lock(ctx); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	f.applier.Unlock()
	return nil
}

// admit has copies join when the stream reaches them. It must not have passed them.
func (f *follower) admit(ctx context.Context, j *join) error {
	f.joining = j
	return f.reach(ctx, apply.Position{})
}

func (f *follower) reach(ctx context.Context, p apply.Position) error {
	f.applier.Reach(p)
	j := f.joining
	if j == nil || f.applier.Position().LSN < j.at {
		return nil
	}
	f.joining = nil
	if err := f.applier.Do(ctx, func(conn *pgx.Conn) error { return f.install(ctx, conn, j) }); err != nil {
		return err
	}
	f.applier.Hold(false)
	if err := f.applier.Commit(ctx); err != nil {
		return err
	}
	close(j.done)
	return nil
}

func (f *follower) install(ctx context.Context, conn *pgx.Conn, j *join) error {
	for _, joined := range j.records {
		var same bool
		found, err := store.Store{Conn: conn}.ChangeTable(ctx, joined.ID, func(t *store.Table) {
			t.Rebase(joined.Upstream)
			same = t.State == joined.State && reflect.DeepEqual(t.Rules, joined.Rules)
			t.State, t.Reason, t.Shape = store.Live, "", joined.Shape
		})
		if err != nil {
			return err
		} else if !found || !same {
			return errOutdated
		}
	}
	if err := snapshot.Install(ctx, conn, j.copies); err != nil {
		return err
	}
	for _, joined := range j.records {
		if err := f.follow(ctx, conn, joined); err != nil {
			return err
		}
	}
	return nil
}

// Begin takes the lock, which Commit or withdraw releases.
func (f *follower) Begin(ctx context.Context, tx *replication.Transaction) error {
	switch err := f.applier.Lock(ctx); {
	case err != nil:
		return err
	case !tx.Tentative:
		return f.reach(ctx, apply.Position{LSN: tx.CommitLSN})
	case f.joining != nil: // only its commit can tell whether the copies hold it
		return replication.ErrAwaitCommit
	default:
		return f.applier.Speculate(ctx)
	}
}

func (f *follower) withdraw(ctx context.Context, _ *replication.Transaction) error {
	if err := f.applier.Withdraw(ctx); err != nil {
		return err
	}
	f.applier.Unlock()
	return nil
}

func (f *follower) Commit(ctx context.Context, tx *replication.Transaction) error {
	f.applier.Affirm()
	if err := f.reach(ctx, apply.Position{LSN: tx.End.LSN, Time: tx.CommitTime}); err != nil {
		return err
	}
	f.applier.Unlock()
	return nil
}

func (f *follower) Keepalive(ctx context.Context, lsn replication.LSN) error {
	return f.locked(ctx, func() error { return f.reach(ctx, apply.Position{LSN: lsn}) })
}

func (f *follower) Insert(ctx context.Context, c *replication.Change) error { return f.change(ctx, c) }
func (f *follower) Update(ctx context.Context, c *replication.Change) error { return f.change(ctx, c) }
func (f *follower) Delete(ctx context.Context, c *replication.Change) error { return f.change(ctx, c) }

func (f *follower) change(ctx context.Context, c *replication.Change) (err error) {
	for _, t := range f.tables[c.Table.OID] {
		if t.relation != c.Table && !t.bind(c.Table) {
			return t.cannotTake(c, "its columns or key changed")
		}
		t.old, t.row = t.pick(t.old[:0], c.Old), t.pick(t.row[:0], c.New)
		switch {
		case c.Op == replication.OpUpdate:
			err = f.applier.Update(ctx, t.target, t.old, t.row)
		case c.Op == replication.OpDelete:
			err = f.applier.Delete(ctx, t.target, t.old)
		case t.row.Partial():
			err = t.cannotTake(c, "a row entered the publication's filter without its large values")
		default:
			err = f.applier.Insert(ctx, t.target, t.row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *follower) Truncate(ctx context.Context, truncate *replication.Truncate) error {
	var targets []*apply.Table
	var names []table.Name
	for _, relation := range truncate.Tables {
		for _, t := range f.tables[relation.OID] {
			targets, names = append(targets, t.target), append(names, t.record.Name)
		}
	}
	if len(targets) == 0 {
		return nil
	}
	if err := f.lockAhead(ctx, names...); err != nil {
		return err
	}
	return f.applier.Truncate(ctx, targets)
}

// lockAhead precedes a statement that locks readers out of tables. Copies may join in
// the same transaction, so it takes their locks together with those, while it can
// still give way to a reader that wants both.
func (f *follower) lockAhead(ctx context.Context, names ...table.Name) error {
	j := f.joining
	if j == nil {
		return nil
	}
	return f.applier.Do(ctx, func(conn *pgx.Conn) error { return snapshot.Lock(ctx, conn, j.copies, names...) })
}

// cannotTake has the table copied again, but not for a change that may never commit.
func (t *followed) cannotTake(c *replication.Change, reason string) error {
	if c.Tx.Tentative {
		return replication.ErrAwaitCommit
	}
	return amendments{t.record.ID: recopy(reason)}
}

func (t *followed) pick(dst apply.Row, from replication.Row) apply.Row {
	if len(from.Values) > 0 {
		for _, i := range t.picks {
			dst = append(dst, from.Values[i])
		}
	}
	return dst
}

// bind reports whether the stream's definition of the table is the recorded one.
func (t *followed) bind(relation *replication.Table) bool {
	upstream, shape := t.record.Upstream, t.record.Shape
	expected := upstream.Published().Written()
	var key []int16
	t.relation, t.picks = nil, t.picks[:0]
	for i, sent := range relation.Columns {
		c, _ := upstream.Columns.ByName(sent.Name)
		if sent.Key {
			key = append(key, c.Number)
		}
		if c.Generated != "" {
			continue // the target computes it
		}
		if len(expected) == 0 || expected[0] != c || c.TypeOID != sent.TypeOID || c.TypeModifier != sent.TypeModifier {
			return false
		}
		expected = expected[1:]
		if _, wanted := shape.Columns.ByNumber(c.Number); wanted {
			t.picks = append(t.picks, i)
		}
	}
	// With no identity only inserts come, and with a full one any key will do.
	findable := len(key) == 0 || relation.Identity == pgoutput.IdentityFull || slices.Equal(key, slices.Sorted(slices.Values(shape.Key)))
	if len(expected) == 0 && findable {
		t.relation = relation
	}
	return t.relation != nil
}
