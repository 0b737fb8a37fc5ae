package source

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/internal/source/table"
	"github.com/pgshunt/pgshunt/replication"
)

// watcher compares the upstream's catalog with the source's, for the changes
// that put nothing in the stream, and measures the lag.
type watcher struct {
	*session
	catalog *pgx.Conn
	// The upstream's position at the last check, and when that was.
	lastLSN  replication.LSN
	lastTime time.Time
	// caughtUp is the latest time, by the upstream's clock, up to which all is applied.
	caughtUp time.Time
}

func stopUnpublished(t *store.Table) {
	t.State, t.Reason = store.Stopped, "the upstream table was dropped, or is no longer published"
	t.Upstream.Membership = "" // so that its return counts as a change
}

func (w *watcher) check(ctx context.Context) error {
	if err := w.measure(ctx); err != nil {
		return err
	}
	if err := table.CheckPublication(ctx, w.catalog, w.source.Publication); err != nil {
		return err
	}
	// Each of these three may only be newer than the one before.
	copying := w.status.copying()
	records, err := w.tables()
	if err != nil {
		return err
	}
	w.status.noteTables(records)
	published, err := table.Describe(ctx, w.catalog, w.source.Publication)
	if err != nil {
		return err
	}

	interrupting, retried := amendments{}, amendments{}
	known, adding := map[uint32]bool{}, false
	for _, t := range records {
		now, ok := published.Find(t.Upstream)
		known[now.OID] = true
		switch t.State {
		case store.Live:
			if change := reconcile(t.Upstream, now.Upstream, ok); change != nil {
				interrupting[t.ID] = change
			}
		case store.Stopped:
			if ok && !t.Upstream.Same(now.Upstream) {
				retried[t.ID] = func(t *store.Table) {
					t.State, t.Reason = store.Adding, "it has changed upstream since it stopped"
					t.Rebase(now.Upstream)
				}
			}
		case store.Copying:
			if !slices.Contains(copying, t.ID) {
				return errOutdated
			}
		case store.Adding:
			adding = true
		case store.Dropped:
		}
	}
	if len(interrupting) > 0 {
		return interrupting
	}
	if len(retried) > 0 {
		if err := w.amend(retried); err != nil {
			return err
		}
	}
	adopted, err := w.adopt(published, known)
	if adding || adopted || len(retried) > 0 {
		select {
		case w.added <- struct{}{}:
		default:
		}
	}
	return err
}

// reconcile returns what a live table's record needs, if anything.
func reconcile(was, now table.Upstream, published bool) func(*store.Table) {
	if !published {
		return stopUnpublished
	}
	if reason := was.Stale(now); reason != "" {
		return recopy(reason)
	}
	if was.Capture == now.Capture && maps.Equal(was.Labels, now.Labels) {
		return nil
	}
	return func(t *store.Table) { t.Upstream.Capture, t.Upstream.Labels = now.Capture, now.Labels }
}

func (w *watcher) adopt(published table.Publication, known map[uint32]bool) (adopted bool, err error) {
	for _, t := range published.Tables {
		if known[t.OID] || !w.source.Adopts(t.Schema) {
			continue
		}
		err := w.withControl(func(ctx context.Context, control store.Store) error {
			w.log.InfoContext(ctx, "adopting a table", "table", t.Name().String())
			return control.AddTable(ctx, w.id, store.Table{Name: t.Name(), State: store.Adding, Upstream: t.Upstream})
		})
		if err != nil {
			return adopted, err
		}
		adopted = true
	}
	return adopted, nil
}

func (w *watcher) measure(ctx context.Context) error {
	var lsn replication.LSN
	var now time.Time
	var wal store.WAL
	err := w.catalog.QueryRow(ctx, `
		SELECT lsn - '0/0', clock_timestamp(), coalesce((SELECT lsn - restart_lsn FROM pg_replication_slots WHERE slot_name = $1), 0)
		FROM coalesce(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END) AS lsn`,
		w.source.Slot).Scan(&lsn, &now, &wal.RetainedBytes)
	if err != nil {
		return err
	}
	applied := w.committed.Load()
	if w.lastLSN != 0 && applied.LSN >= w.lastLSN {
		w.caughtUp = w.lastTime
	}
	if applied.Time.After(w.caughtUp) {
		w.caughtUp = applied.Time
	}
	if applied.LSN < lsn {
		wal.LagBytes, wal.LagSeconds = int64(lsn-applied.LSN), max(now.Sub(w.caughtUp), 0).Seconds()
	}
	w.lastLSN, w.lastTime = lsn, now
	w.status.noteWAL(wal)
	return nil
}
