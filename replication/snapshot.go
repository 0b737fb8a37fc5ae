package replication

import (
	"context"
	"errors"
	"slices"
	"time"
)

// snapshot delivers the existing rows and leaves a slot that continues from them.
//
// It reads under a temporary slot and gives that its name only at the end.
// Otherwise a crash would leave a slot that looks ready to resume, with rows missing.
func (s *session) snapshot(ctx context.Context, conn *Conn) error {
	if _, err := query(ctx, conn.pg, "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"); err != nil {
		return err
	}
	temporary := s.slot
	if s.opts.Slot != "" {
		temporary = temporarySlotName()
	}
	slot, err := conn.createSlot(ctx, temporary, true, "use")
	if err != nil {
		return err
	}
	err = s.copyTables(ctx, conn, slot.ConsistentLSN)
	if sqlState(err) == stateInsufficientPrivilege {
		return causedBy(ErrPrivilege, err, "a snapshot needs SELECT on each table, and BYPASSRLS where there is row security")
	}
	if _, handler := errors.AsType[handlerError](err); !handler && transient(err) {
		return causedBy(ErrSnapshotIncomplete, err, "discard its rows and subscribe again")
	}
	if err != nil {
		return err
	}
	for s.Confirmed() < slot.ConsistentLSN {
		if err := s.events.idle(ctx); err != nil {
			return err
		}
		if s.Confirmed() < slot.ConsistentLSN && sleep(ctx, idleInterval) != nil {
			return ctx.Err()
		}
	}
	if s.opts.Slot == "" {
		return nil
	}
	// The handler has the snapshot now, so a cancellation must not make it take another.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	if err := conn.copySlot(ctx, temporary, s.slot, false); err != nil {
		return causedBy(ErrSnapshotIncomplete, err, "its slot could not be kept, so discard its rows and subscribe again")
	}
	return conn.DropSlot(ctx, temporary)
}

func (s *session) copyTables(ctx context.Context, conn *Conn, end LSN) error {
	tables, err := PublishedTables(ctx, conn.pg, s.opts.Publication)
	if err != nil {
		return err
	}
	tables = slices.DeleteFunc(tables, s.unselected)
	if err := checkReadable(ctx, conn, tables); err != nil {
		return err
	}
	// The stream's first commit can lie exactly at end, and must sort after this.
	s.events.start(Transaction{CommitLSN: end - 1, CommitTime: time.Now().UTC(), Snapshot: true})
	if err := s.events.begin(ctx); err != nil {
		return err
	}
	for i := range tables {
		if err := s.copyTable(ctx, conn, &tables[i]); err != nil {
			return err
		}
	}
	if _, err := query(ctx, conn.pg, "COMMIT"); err != nil {
		return err
	}
	return s.events.commit(ctx, end)
}

// checkReadable finds a missing privilege before any row is delivered, and takes
// the locks that keep the tables as they are. A table that was rewritten in the
// moment before its lock would look empty to the snapshot, so that is an error.
func checkReadable(ctx context.Context, conn *Conn, tables []PublishedTable) error {
	for _, t := range tables {
		rewritten, err := query(ctx, conn.pg, t.Select()+` LIMIT 0;
			WITH copied (oid) AS (SELECT `+quoteLiteral(quoteIdentifier(t.Schema)+"."+quoteIdentifier(t.Name))+`::regclass)
			SELECT FROM pg_class
			WHERE oid IN (SELECT oid FROM copied UNION SELECT relid FROM copied, pg_partition_tree(copied.oid))
				AND relfilenode <> pg_relation_filenode(oid)`)
		if err != nil {
			return err
		}
		if len(rewritten) > 0 {
			return &Error{Kind: ErrSnapshotIncomplete, Detail: t.String() + " was rewritten as it began", Hint: "subscribe again"}
		}
	}
	return nil
}

func (s *session) copyTable(ctx context.Context, conn *Conn, t *PublishedTable) error {
	rel := s.events.define(&t.Table)
	if err := s.events.announce(ctx, rel); err != nil {
		return err
	}
	results := conn.pg.Exec(ctx, t.Select())
	for results.NextResult() {
		for rows := results.ResultReader(); rows.NextRow(); {
			// On failure the caller closes the connection, which beats reading to the end.
			if err := s.events.existingRow(ctx, rel, rows.Values()); err != nil {
				return err
			}
		}
	}
	return results.Close()
}
