package source

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/source/apply"
	"github.com/pgshunt/pgshunt/internal/source/snapshot"
	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/internal/source/table"
	"github.com/pgshunt/pgshunt/replication"
)

const (
	// closeBehind is how quickly added tables must catch up before the others
	// pause for them, and longestPause is how long those may then be kept waiting.
	closeBehind  = 50 * time.Millisecond
	longestPause = time.Second
	catchUpPoll  = time.Millisecond
)

var errAltered = errors.New("a table was altered upstream just as its copy began")

// join is a set of finished copies, waiting for the stream to reach them.
type join struct {
	// at is past exactly the transactions that the copies hold.
	at     replication.LSN
	copies []*snapshot.Copy
	// records holds, for each copy, its table as it will be once it has joined.
	records []store.Table
	done    chan struct{}
}

// copyTables copies tables into staging, under the snapshot of a new slot, which
// it keeps if the copies are to catch up by themselves. It stops the tables that
// cannot be copied, and returns nil if that leaves none.
func (s *session) copyTables(ctx context.Context, records []store.Table, catchingUp bool) (*join, error) {
	catalog, err := s.remote.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer hangUp(catalog)
	// Looking first also means that the slot waits out any writer that began
	// before a table was published, whose rows the stream would not carry.
	before, err := table.Describe(ctx, catalog, s.source.Publication)
	if err != nil {
		return nil, err
	}
	j, err := s.planCopies(records, before)
	if err != nil || len(j.copies) == 0 {
		return nil, err
	}
	exporter, err := s.remote.connectReplication(ctx)
	if err != nil {
		return nil, err
	}
	defer exporter.Close()
	slot, err := exporter.CreateSlot(ctx, copySlot(s.source), !catchingUp)
	if err != nil {
		return nil, err
	}
	j.at = slot.ConsistentLSN
	job := snapshot.Job{
		Copies: j.copies, Snapshot: slot.SnapshotName, Workers: s.CopyWorkers, Keyed: catchingUp,
		Upstream: s.remote.connect,
		Target:   func(ctx context.Context) (*pgx.Conn, error) { return s.connectWriter(ctx, s.source, nil) },
		Verify: func(ctx context.Context) error {
			after, err := table.Describe(ctx, catalog, s.source.Publication)
			altered := func(c *snapshot.Copy) bool {
				now, ok := after.Find(c.Upstream)
				return !ok || !c.Upstream.Same(now.Upstream)
			}
			if err == nil && slices.ContainsFunc(j.copies, altered) {
				return errAltered
			}
			return err
		},
	}
	return j, job.Run(ctx)
}

func (s *session) planCopies(records []store.Table, published table.Publication) (*join, error) {
	j := &join{done: make(chan struct{})}
	refused := amendments{}
	for _, t := range records {
		now, ok := published.Find(t.Upstream)
		if !ok {
			refused[t.ID] = stopUnpublished
			continue
		}
		t.Rebase(now.Upstream)
		var shapes []table.Shape
		err := s.withControl(func(ctx context.Context, control store.Store) (err error) {
			// The applying role can edit the record, so that alone opens no schema to it.
			adopted := t.Shape == nil && t.Name.Schema == now.Schema && s.source.Adopts(now.Schema)
			if shapes, err = plan(ctx, control.Conn, t); err == nil && adopted {
				_, err = s.openSchema(ctx, control, t.Name.Schema)
			}
			return table.Blame(t.ID, err)
		})
		if _, blamed := errors.AsType[*table.Error](err); blamed {
			refused[t.ID] = stop(explain(err))
			continue
		} else if err != nil {
			return nil, err
		}
		c := &snapshot.Copy{ID: t.ID, Name: t.Name, Staging: snapshot.StagingName(s.id, t.ID), Upstream: t.Upstream, Shape: shapes[0], Old: t.Shape}
		t.Shape = &shapes[0]
		j.copies, j.records = append(j.copies, c), append(j.records, t)
		s.status.trackCopy(c, now.Rows)
	}
	return j, s.amend(refused)
}

// addTables copies added tables while main carries on. A failure here leaves
// main alone, and the watcher asks again.
func (s *session) addTables(ctx context.Context, main *follower) error {
	complaints := complainer{log: s.log}
	for {
		select {
		case <-s.added:
		case <-ctx.Done():
			return ctx.Err()
		}
		records, err := s.tables()
		if err != nil {
			return err
		}
		records = slices.DeleteFunc(records, func(t store.Table) bool { return t.State != store.Adding })
		if len(records) == 0 {
			continue
		}
		err = s.add(ctx, main, records)
		if blamed, ok := errors.AsType[*table.Error](err); ok {
			err = s.amend(amendments{blamed.ID: stop(explain(blamed))})
		}
		if _, altered := errors.AsType[amendments](err); altered {
			err = errAltered
		}
		complaints.note(ctx, "cannot add tables; retrying", err)
		s.status.noteAdding(err)
	}
}

func (s *session) add(ctx context.Context, main *follower, records []store.Table) error {
	defer s.status.forgetCopies()
	defer s.tidy(ctx)
	conn, err := s.connectWriter(ctx, s.source, apply.Settings)
	if err != nil {
		return err
	}
	defer hangUp(conn)
	if err := snapshot.DropStaging(ctx, conn, s.id); err != nil {
		return err
	}
	j, err := s.copyTables(ctx, records, true)
	if err != nil || j == nil {
		return err
	}
	if err := s.catchUp(ctx, main, conn, j); err != nil {
		return err
	}
	return s.awaitJoin(ctx, j)
}

// tidy drops what adding tables has left, if it can. Each session starts by
// trying again.
func (s *session) tidy(ctx context.Context) {
	if writer, err := s.connectWriter(ctx, s.source, nil); err == nil {
		_ = snapshot.DropStaging(ctx, writer, s.id) // they only take up room
		hangUp(writer)
	}
	// A slot retains WAL, so it goes even if the session is ending.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectTimeout)
	defer cancel()
	conn, err := s.remote.connect(ctx)
	if err == nil {
		defer hangUp(conn)
		err = dropSlots(ctx, conn, copySlot(s.source))
	}
	if err != nil {
		s.log.WarnContext(ctx, "cannot drop a slot yet", "slot", copySlot(s.source), "error", explain(err))
	}
}

// catchUp applies to the staging tables, from the copy's own slot, the changes
// that main has passed by, and then hands them to main.
func (s *session) catchUp(ctx context.Context, main *follower, conn *pgx.Conn, j *join) error {
	subscriber := replication.NewSubscriber(s.remote.config, s.subscription(copySlot(s.source), j.at))
	side := newFollower(apply.New(conn, apply.Position{LSN: j.at}, func(ctx context.Context, p apply.Position) error {
		subscriber.Confirm(p.LSN) // the slot is never read twice
		return table.Exec(ctx, conn, "COMMIT")
	}), false)
	for i, t := range j.records {
		t.Name = j.copies[i].Staging
		if err := side.follow(ctx, conn, t); err != nil {
			return err
		}
	}
	sideCtx, stopSide := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stopSide(nil)
	running.Go(func() { stopSide(side.applier.Run(sideCtx)) })
	running.Go(func() { stopSide(subscriber.Run(sideCtx, side)) })

	for sideCtx.Err() == nil {
		var goal replication.LSN
		if err := main.locked(ctx, func() error { goal = main.applier.Position().LSN; return nil }); err != nil {
			return err
		}
		began := time.Now()
		if side.pauseAt(sideCtx, goal) != nil {
			break
		}
		side.applier.Unlock()
		if time.Since(began) > closeBehind {
			continue
		}
		handed := false
		err := main.locked(ctx, func() error {
			pause, cancel := context.WithTimeout(sideCtx, longestPause)
			defer cancel()
			if handed = side.pauseAt(pause, main.applier.Position().LSN) == nil && side.applier.Commit(sideCtx) == nil; !handed {
				return nil
			}
			j.at = side.applier.Position().LSN
			for i, c := range j.copies { // they may have followed schema changes
				t := side.record(c.Upstream.OID, c.ID)
				j.records[i].Upstream, j.records[i].Shape, c.Shape = t.Upstream, t.Shape, *t.Shape
			}
			if err := main.applier.Commit(ctx); err != nil { // so that it holds no locks
				return err
			}
			return main.admit(ctx, j)
		})
		if handed || err != nil {
			return err
		}
	}
	return context.Cause(sideCtx)
}

// pauseAt returns with the lock held, once the follower has reached a position.
func (f *follower) pauseAt(ctx context.Context, goal replication.LSN) error {
	for {
		if err := f.applier.Lock(ctx); err != nil || f.applier.Position().LSN >= goal {
			return err
		}
		f.applier.Unlock()
		if err := sleep(ctx, catchUpPoll); err != nil {
			return err
		}
	}
}
