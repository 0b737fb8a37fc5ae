package source

import (
	"context"
	"strconv"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgshunt/pgshunt/internal/source/apply"
	"github.com/pgshunt/pgshunt/internal/source/snapshot"
	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/replication"
)

// session is one attempt at running a source, from its stored checkpoint.
type session struct {
	*runner
	source store.Source
	remote remote
	// history is the upstream's identity and present timeline.
	history replication.Position
	// committed is the last checkpoint stored, which may not yet be durable.
	committed atomic.Pointer[apply.Position]
	// added wakes the goroutine that copies added tables.
	added chan struct{}
}

// runSession returns the cause of the session's end, which is never nil.
func (r *runner) runSession(ctx context.Context, source store.Source) error {
	s := &session{runner: r, added: make(chan struct{}, 1)}
	defer r.status.forgetCopies()
	err := r.withControl(func(ctx context.Context, control store.Store) (err error) {
		if s.remote, err = r.remote(ctx, control, source); err != nil {
			return err
		}
		return r.evict(ctx, control, source)
	})
	if err != nil {
		return err
	}
	writer, err := r.connectWriter(ctx, source, apply.Settings)
	if err != nil {
		return err
	}
	defer hangUp(writer)
	if err := (store.Store{Conn: writer}).UseOrigin(ctx, r.id); err != nil {
		return err
	}
	// Only now can no earlier writer move the checkpoint.
	if s.source, err = r.source(); err != nil {
		return err
	}
	s.committed.Store(&apply.Position{LSN: s.source.Checkpoint, Time: s.source.CommittedAt})
	if err := snapshot.DropStaging(ctx, writer, r.id); err != nil {
		return err
	}
	if err := s.checkUpstream(ctx); err != nil {
		return err
	}
	catalog, err := s.remote.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp(catalog)
	if err := dropSlots(ctx, catalog, copySlot(s.source)); err != nil {
		return err
	}
	if err := evictSender(ctx, catalog, s.source.Slot); err != nil {
		return err
	}
	if err := s.tuneDecoding(ctx, catalog); err != nil {
		return err
	}
	return s.run(ctx, writer, &watcher{session: s, catalog: catalog})
}

// tuneDecoding lets the upstream hold a transaction of about a million rows in
// memory, unless someone has chosen a limit. One that spills to disk, at three
// system calls a row, takes twice as long to send.
func (s *session) tuneDecoding(ctx context.Context, catalog *pgx.Conn) error {
	const setting = "logical_decoding_work_mem"
	var unset bool
	err := catalog.QueryRow(ctx, "SELECT source = 'default' FROM pg_settings WHERE name = $1", setting).Scan(&unset)
	if unset {
		s.remote.config.RuntimeParams[setting] = "256MB"
	}
	return err
}

// checkUpstream fails unless the slot can still supply everything after the checkpoint.
func (s *session) checkUpstream(ctx context.Context) error {
	systemID, err := strconv.ParseUint(s.source.SystemID, 10, 64)
	if err != nil {
		return err
	}
	conn, err := s.remote.connectReplication(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.CheckHistory(ctx, replication.Position{SystemID: systemID, Timeline: s.source.Timeline, LSN: s.source.Checkpoint}); err != nil {
		return err
	}
	if _, err := conn.SlotPosition(ctx, s.source.Slot); err != nil {
		return err
	}
	if s.history, err = conn.IdentifySystem(ctx); err != nil {
		return err
	}
	return s.withControl(func(ctx context.Context, control store.Store) error {
		return control.SetTimeline(ctx, s.id, s.history.Timeline)
	})
}

func (s *session) run(ctx context.Context, writer *pgx.Conn, w *watcher) error {
	records, err := s.tables()
	if err != nil {
		return err
	}
	var live, copying []store.Table
	for _, t := range records {
		switch t.State {
		case store.Live:
			live = append(live, t)
		case store.Copying:
			copying = append(copying, t)
		default:
		}
	}
	s.status.expectCopies(copying)
	// What happened while no proxy was watching must be known before any row is applied.
	if err := w.check(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.manager.poll(ctx, s.PollInterval, func() error { return w.check(ctx) }) })
	group.Go(func() error { return s.stream(ctx, writer, live, copying) })
	return group.Wait()
}

// stream copies the tables that the others must wait for, and follows the slot.
func (s *session) stream(ctx context.Context, writer *pgx.Conn, live, copying []store.Table) error {
	start := *s.committed.Load()
	var copied *join
	if len(copying) > 0 {
		s.status.enter(store.Snapshotting, "")
		var err error
		if copied, err = s.copyTables(ctx, copying, false); err != nil {
			return err
		}
		if copied != nil && len(live) == 0 {
			start.LSN = copied.at // nothing has a use for what came before
		}
	}
	main := newFollower(apply.New(writer, start, func(ctx context.Context, p apply.Position) error {
		if err := (store.Store{Conn: writer}).Commit(ctx, s.id, p.LSN, p.Time); err != nil {
			return err
		}
		s.committed.Store(&p)
		return nil
	}), true)
	options := s.subscription(s.source.Slot, start.LSN)
	if !s.cautious {
		options.Withdraw = main.withdraw
	}
	subscriber := replication.NewSubscriber(s.remote.config, options)
	for _, t := range live {
		if err := main.follow(ctx, writer, t); err != nil {
			return err
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return main.applier.Run(ctx) })
	group.Go(func() error { return s.confirm(ctx, subscriber) })
	group.Go(func() error {
		if copied != nil {
			// The tables being copied again are stale, so nothing is shown until they are not.
			err := main.locked(ctx, func() error {
				main.applier.Hold(true)
				return main.admit(ctx, copied)
			})
			if err != nil {
				return err
			}
		}
		return subscriber.Run(ctx, main)
	})
	group.Go(func() error {
		if err := s.awaitJoin(ctx, copied); err != nil {
			return err
		}
		s.status.enter(store.Streaming, "")
		return s.addTables(ctx, main)
	})
	return group.Wait()
}

// confirm lets the upstream forget what the target has made durable. The waiting
// is done here so that the applier need not.
func (s *session) confirm(ctx context.Context, subscriber *replication.Subscriber) error {
	var confirmed replication.LSN
	return s.manager.poll(ctx, s.PollInterval, func() error {
		committed := s.committed.Load().LSN
		if committed == confirmed {
			return nil
		}
		err := s.withControl(func(ctx context.Context, control store.Store) error { return control.Flush(ctx, s.id) })
		if err == nil {
			confirmed = committed
			subscriber.Confirm(confirmed)
		}
		return err
	})
}

func (s *session) subscription(slot string, from replication.LSN) replication.Options {
	start := s.history
	start.LSN = from
	return replication.Options{
		Publication: s.source.Publication, Slot: slot, Start: start, Format: replication.FormatText,
		StrictConfirm: true, NoReconnect: true, PartialInserts: true, Logger: s.log,
	}
}

// awaitJoin waits until copies, if there are any, have been committed in place.
func (s *session) awaitJoin(ctx context.Context, j *join) error {
	defer s.status.forgetCopies()
	if j == nil {
		return nil
	}
	select {
	case <-j.done:
		s.log.InfoContext(ctx, "tables copied", "tables", len(j.copies))
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
