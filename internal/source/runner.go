package source

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgshunt/pgshunt/internal/source/apply"
	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/internal/source/table"
	"github.com/pgshunt/pgshunt/replication"
)

const (
	minBackoff = 50 * time.Millisecond
	maxBackoff = 5 * time.Second
)

// lease is how long a target waits for a silent proxy before it ends the session
// that holds the source's lock. A test's build shortens it.
var lease = "30s"

var (
	errDropped = errors.New("the source is being dropped")
	// errOutdated ends a session whose tables a statement has changed.
	errOutdated = errors.New("the source's tables have changed")
)

// amendments ends a session so that its tables' records can be changed, which
// must wait until the session's transaction is out of the way. It is by table id.
type amendments map[int64]func(*store.Table)

func (amendments) Error() string { return "tables need amending" }

func recopy(reason string) func(*store.Table) {
	return func(t *store.Table) { t.State, t.Reason = store.Copying, reason }
}

func stop(reason string) func(*store.Table) {
	return func(t *store.Table) { t.State, t.Reason = store.Stopped, reason }
}

// runner runs one source for as long as it holds the source's lock.
type runner struct {
	target
	manager *Manager
	id      int32
	log     *slog.Logger
	status  status
	// cautious keeps a session from applying transactions before they commit.
	cautious bool

	// The connection that holds the lock is shared by the runner's goroutines.
	// It is used under the runner's context, as a session's end would close it.
	controlMu  sync.Mutex
	control    store.Store
	controlCtx context.Context
}

func newRunner(m *Manager, t target, id int32) *runner {
	return &runner{target: t, manager: m, id: id, log: m.log.With("server", t.server.Name, "database", t.database)}
}

func (r *runner) withControl(f func(context.Context, store.Store) error) error {
	r.controlMu.Lock()
	defer r.controlMu.Unlock()
	return f(r.controlCtx, r.control)
}

func (r *runner) source() (source store.Source, err error) {
	err = r.withControl(func(ctx context.Context, s store.Store) error {
		source, err = s.Source(ctx, r.id)
		return err
	})
	return source, err
}

func (r *runner) tables() (tables []store.Table, err error) {
	err = r.withControl(func(ctx context.Context, s store.Store) error {
		tables, err = s.Tables(ctx, r.id)
		return err
	})
	return tables, err
}

func (r *runner) amend(changes amendments) error {
	return r.withControl(func(ctx context.Context, s store.Store) error {
		return s.Atomically(ctx, func() error {
			for id, change := range changes {
				_, err := s.ChangeTable(ctx, id, func(t *store.Table) {
					was := t.State
					if change(t); t.State == store.Stopped {
						r.log.WarnContext(ctx, "table stopped", "table", t.Name.String(), "reason", t.Reason)
					} else if t.State != was {
						r.log.InfoContext(ctx, "copying a table again", "table", t.Name.String(), "reason", t.Reason)
					}
				})
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// run returns when another proxy has the source, or it is gone, or the target
// is. The supervisor then decides afresh.
func (r *runner) run(ctx context.Context) {
	err := r.lead(ctx)
	if err != nil && !errors.Is(err, errDropped) && !errors.Is(err, pgx.ErrNoRows) && ctx.Err() == nil {
		r.log.WarnContext(ctx, "cannot run a source", "error", explain(err))
		_ = sleep(ctx, r.PollInterval) // or the supervisor may start it again at once
	}
}

func (r *runner) lead(ctx context.Context) error {
	conn, err := r.connectAdmin(ctx)
	if err != nil {
		return err
	}
	defer hangUp(conn)
	r.control, r.controlCtx = store.Store{Conn: conn}, ctx
	if installed, err := r.control.Installed(ctx); !installed {
		return err
	}
	if locked, err := r.control.TryLock(ctx, r.id); !locked {
		return err
	}
	source, err := r.source()
	if err != nil {
		return err
	}
	r.log = r.log.With("source", source.Name)
	if source.Dropping || source.Checkpoint == 0 {
		r.log.InfoContext(ctx, "removing a source whose CREATE or DROP was cut short")
		return r.dismantle(ctx, r.control, source)
	}
	// A proxy can fall silent between statements, in a transaction, or amid a reply.
	_, err = conn.Exec(ctx, `SELECT set_config(name, $1, false)
		FROM unnest('{idle_session_timeout, idle_in_transaction_session_timeout, tcp_user_timeout}'::text[]) AS name`, lease)
	if err != nil {
		return err
	}
	r.log.InfoContext(ctx, "running a source")
	r.status.name = source.Name
	r.status.enter(store.Waiting, "")
	r.manager.runners.Store(r, nil)
	defer r.manager.runners.Delete(r)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.manager.poll(ctx, r.PollInterval, r.heartbeat) })
	group.Go(func() error { return r.runSessions(ctx) })
	return group.Wait()
}

// heartbeat renews the lease, and publishes the source's status.
func (r *runner) heartbeat() error {
	source, err := r.source()
	if err != nil {
		return err
	} else if source.Dropping {
		return errDropped
	}
	return r.withControl(func(ctx context.Context, s store.Store) error { return s.PutReport(ctx, r.id, r.status.report()) })
}

func (r *runner) runSessions(ctx context.Context) error {
	complaints := complainer{log: r.log}
	for backoff := minBackoff; ; {
		source, err := r.source()
		if err != nil {
			return err
		}
		if source.Failure != "" {
			r.status.enter(store.Failed, source.Failure)
			<-ctx.Done()
			return ctx.Err()
		}
		cause := r.runSession(ctx, source)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		err = r.withControl(func(ctx context.Context, s store.Store) error { return r.evict(ctx, s, source) })
		if err != nil {
			return err
		}
		if now, err := r.source(); err == nil && now.Checkpoint > source.Checkpoint {
			backoff = minBackoff
			complaints.note(ctx, "", nil)
		}
		dealt, err := r.dealWith(ctx, cause)
		if err != nil {
			return err
		}
		if !dealt {
			complaints.note(ctx, "source interrupted; retrying", cause)
			r.status.enter(store.Retrying, explain(cause))
		}
		if !dealt || backoff > minBackoff {
			if err := sleep(ctx, backoff); err != nil {
				return err
			}
		}
		backoff = min(backoff+backoff/2, maxBackoff)
	}
}

// dealWith acts on the cause of a session's end, and reports whether the next
// session will fare differently for it.
func (r *runner) dealWith(ctx context.Context, cause error) (bool, error) {
	if r.cautious = errors.Is(cause, apply.ErrTentative); r.cautious {
		return true, nil
	}
	if changes, ok := errors.AsType[amendments](cause); ok {
		return true, r.amend(changes)
	}
	if blamed, ok := errors.AsType[*table.Error](cause); ok {
		return true, r.amend(amendments{blamed.ID: stop(explain(blamed))})
	}
	for _, fatal := range []error{replication.ErrDiverged, replication.ErrSlotLost, replication.ErrSlotMissing, replication.ErrSlotUnsuitable} {
		if known, ok := errors.AsType[*replication.Error](cause); ok && errors.Is(known.Kind, fatal) {
			// It is stored, since a restored upstream may later pass our position again.
			failure := fmt.Sprintf("%v: %s. Changes have been missed, so drop the source and create it again.", known.Kind, known.Detail)
			r.log.ErrorContext(ctx, "source failed", "error", failure)
			return true, r.withControl(func(ctx context.Context, s store.Store) error { return s.Fail(ctx, r.id, failure) })
		}
	}
	return errors.Is(cause, errOutdated) || errors.Is(cause, apply.ErrTargetChanged), nil
}
