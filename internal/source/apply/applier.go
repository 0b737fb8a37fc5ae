// Package apply writes a stream of row changes to a target.
//
// Many whole upstream transactions share one target transaction. Within it,
// changes to a key are merged, and each table takes one COPY, one UPDATE and one
// DELETE. A table on which that could be noticed takes its changes one by one.
package apply

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgshunt/pgshunt/internal/source/table"
	"github.com/pgshunt/pgshunt/replication"
)

const (
	// batchSize is the most bytes of changes that gather before they are sent. One
	// batch is built while another is written, which bounds the memory used.
	batchSize = 4 << 20
	// smallBatch is enough to send to a writer that would otherwise wait.
	smallBatch = 512 << 10
	// commitPause lets changes gather between commits. A change that arrives at
	// a quiet time does not wait for it.
	commitPause = 10 * time.Millisecond
	// idleCommit is how often a position is stored when no row came with it.
	idleCommit = time.Second
)

// Position is a place between two upstream transactions.
type Position struct {
	// LSN is past every transaction that has been applied, and no other.
	LSN replication.LSN
	// Time is when the last of them committed.
	Time time.Time
}

// CommitFunc stores a position and commits the connection's open transaction.
type CommitFunc func(context.Context, Position) error

// Applier applies changes over one connection. Every method but Run needs the
// lock, which is to be held for the whole of each upstream transaction: the
// Applier commits on its own only when it can take the lock itself.
type Applier struct {
	writer writer
	lock   chan struct{}
	wake   chan struct{}
	queue  chan *batch

	// The batch being built: statements, then the tables with changes to follow.
	steps    []step
	buffered []*Table
	// touched holds the tables that had changes, even if those cancelled out.
	touched []*Table
	size    int

	reached, sent Position
	// changed says that there is more than a position to commit.
	changed bool
	held    bool
	// tentative says that the open transaction may yet be withdrawn.
	tentative bool
}

// New returns an applier at the given position. The connection needs [Settings],
// and is the applier's alone until Run returns.
func New(conn *pgx.Conn, start Position, commit CommitFunc) *Applier {
	return &Applier{
		writer:  writer{conn: conn, commit: commit},
		lock:    make(chan struct{}, 1),
		wake:    make(chan struct{}, 1),
		queue:   make(chan *batch),
		reached: start,
		sent:    start,
	}
}

// Run writes until it fails or the context ends. Other calls learn of that only
// through their own contexts. An error that one table caused is a [table.Error].
func (a *Applier) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.writer.run(ctx, a.queue) })
	group.Go(func() error { return a.commitRegularly(ctx) })
	return group.Wait()
}

// Lock waits for the lock. Waiters get it in turn.
func (a *Applier) Lock(ctx context.Context) error {
	select {
	case a.lock <- struct{}{}: // far cheaper than the select below
		return nil
	default:
	}
	select {
	case a.lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Unlock releases the lock. It must not be called amid an upstream transaction.
func (a *Applier) Unlock() {
	if a.changed && len(a.wake) == 0 {
		a.wake <- struct{}{}
	}
	<-a.lock
}

// Position returns the last position reached, committed or not.
func (a *Applier) Position() Position { return a.reached }

// Reach notes that everything before a position has been passed in.
func (a *Applier) Reach(p Position) {
	a.reached.LSN = max(a.reached.LSN, p.LSN)
	if !p.Time.IsZero() {
		a.reached.Time = p.Time
	}
}

// Hold stops or resumes commits. Changes are written all the same.
func (a *Applier) Hold(held bool) { a.held = held }

// Do writes all earlier changes, then calls f within the same transaction.
func (a *Applier) Do(ctx context.Context, f func(*pgx.Conn) error) error {
	a.changed = true
	b := &batch{then: f}
	if err := a.send(ctx, b); err != nil {
		return err
	}
	return b.wait(ctx)
}

// Commit commits all that has been reached, and waits for that.
func (a *Applier) Commit(ctx context.Context) error {
	b, err := a.sendCommit(ctx)
	if err != nil {
		return err
	}
	return b.wait(ctx)
}

// Speculate commits all that has been reached, so that the changes which follow can
// be withdrawn by themselves. Commits must not be held. Until [Applier.Affirm] or
// [Applier.Withdraw], any failure to write is [ErrTentative].
func (a *Applier) Speculate(ctx context.Context) error {
	err := a.Commit(ctx)
	a.tentative = true
	return err
}

// Affirm says that the changes since Speculate have committed upstream.
func (a *Applier) Affirm() { a.tentative = false }

// Withdraw rolls back the changes since Speculate, if that was called.
func (a *Applier) Withdraw(ctx context.Context) error {
	if !a.tentative {
		return nil
	}
	a.seal()
	a.steps = nil
	err := a.Do(ctx, func(conn *pgx.Conn) error { return table.Exec(ctx, conn, "ROLLBACK") })
	a.tentative, a.changed = false, false
	return err
}

func (a *Applier) commitRegularly(ctx context.Context) error {
	idle := time.NewTicker(idleCommit)
	defer idle.Stop()
	for {
		select {
		case <-a.wake:
		case <-idle.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := a.commitIfDue(ctx); err != nil {
			return err
		}
		time.Sleep(commitPause)
	}
}

// commitIfDue waits for its commit without the lock, so that changes gather.
func (a *Applier) commitIfDue(ctx context.Context) error {
	if err := a.Lock(ctx); err != nil {
		return err
	}
	if a.held || !a.changed && a.reached.LSN == a.sent.LSN {
		<-a.lock
		return nil
	}
	b, err := a.sendCommit(ctx)
	<-a.lock
	if err != nil {
		return err
	}
	return b.wait(ctx)
}

func (a *Applier) sendCommit(ctx context.Context) (*batch, error) {
	b := &batch{commit: new(a.reached)}
	a.sent, a.changed = a.reached, false
	return b, a.send(ctx, b)
}

func (a *Applier) spillIfFull(ctx context.Context) error {
	if a.size < smallBatch || a.size < batchSize && a.writer.busy.Load() {
		return nil
	}
	return a.send(ctx, new(batch))
}

// send moves what has gathered into b, and waits until the writer takes it.
func (a *Applier) send(ctx context.Context, b *batch) error {
	a.seal()
	b.steps, b.touched, b.tentative, b.done = a.steps, a.touched, a.tentative, make(chan struct{})
	a.steps, a.touched, a.size = nil, nil, 0
	select {
	case a.queue <- b:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
