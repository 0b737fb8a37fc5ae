package replication

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// Format chooses how a stream's values are transferred.
type Format uint8

// The formats. Whichever is chosen, a snapshot is text, and so is any type that
// has no binary form: each [Value] says which it is.
const (
	// FormatAuto is binary while [Options.Types] can decode every published column
	// that way, and text from the first table for which it cannot.
	FormatAuto Format = iota
	FormatText
	FormatBinary
)

// Options configures a subscription. Only Publication is required.
type Options struct {
	// Publication is the publication's name, exactly as pg_publication has it.
	Publication string
	// Slot is the replication slot, which is created unless it exists or Start is
	// set. It makes the server keep WAL until you drop it. Without a name the slot
	// is temporary: nothing is left behind, and a lost connection is final.
	Slot string
	// Start skips the transactions before a position, such as a stored
	// [Transaction.End]. A slot cannot go back past what it has confirmed.
	Start Position
	// Snapshot first delivers the existing rows, as the inserts of one transaction.
	// A named slot comes into being only once that is confirmed, so if the slot
	// exists the snapshot is skipped, and after a crash it is taken again.
	Snapshot bool
	Filter   Filter
	Format   Format
	// Types decodes values for [Row.Scan] and [Row.Map]. The default knows the built-in types.
	Types *pgtype.Map
	// ManualConfirm leaves confirming to [Subscriber.Confirm]. After a snapshot the
	// stream waits, calling [Handler.Idle], until the snapshot is confirmed.
	ManualConfirm bool
	// StrictConfirm is ManualConfirm for a handler that stores its own checkpoint.
	// The slot moves only to positions that it confirms, so it must also store and
	// confirm those from [Handler.Keepalive], or WAL piles up and the server cannot
	// shut down. In return a slot found beyond Start fails with [ErrSlotLost].
	StrictConfirm bool
	// PartialInserts delivers an insert that holds an Unchanged value, which would
	// otherwise fail with [ErrPartialInsert]. The server sends one when an update
	// brings a row into the publication's row filter.
	PartialInserts bool
	// Withdraw, if set, lets a large transaction be delivered as the server reads it,
	// before it is known to commit. It is then [Transaction.Tentative], has only rows,
	// and ends in either Commit or Withdraw, which must undo all since its Begin. It
	// is withdrawn if it rolls back, writes under a savepoint, stalls, or another
	// transaction comes first, and is delivered again in the ordinary way if it commits.
	Withdraw func(context.Context, *Transaction) error
	// NoReconnect returns the error when the connection is lost.
	NoReconnect bool
	// Timeout is how long the server may stay silent before the connection counts
	// as lost. The default is a minute, or its wal_sender_timeout if that is longer.
	Timeout time.Duration
	// Logger receives reconnections and warnings. The default is [slog.Default].
	Logger *slog.Logger
}

const (
	defaultTimeout = time.Minute
	minBackoff     = 50 * time.Millisecond
	maxBackoff     = 5 * time.Second
	// slotPatience covers the moment that a server takes to notice that a slot's
	// last reader has gone.
	slotPatience = 2 * time.Second
)

// Subscribe delivers a database's changes to h. It is [Subscriber.Run] for a URL
// or any other libpq connection string.
func Subscribe(ctx context.Context, url string, opts Options, h Handler) error {
	config, err := pgconn.ParseConfig(url)
	if err != nil {
		return err
	}
	return NewSubscriber(config, opts).Run(ctx, h)
}

// Subscriber is one subscription.
type Subscriber struct {
	config   *pgconn.Config
	opts     Options
	progress progress
	ran      atomic.Bool
}

// NewSubscriber returns a Subscriber. It does not connect.
func NewSubscriber(config *pgconn.Config, opts Options) *Subscriber {
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	if opts.Types == nil {
		opts.Types = pgtype.NewMap()
	}
	opts.ManualConfirm = opts.ManualConfirm || opts.StrictConfirm
	return &Subscriber{config: config, opts: opts, progress: progress{strict: opts.StrictConfirm}}
}

// Confirm says that the handler has finished for good with every transaction
// whose End.LSN is at most lsn. It may be called from any goroutine, from that
// transaction's Commit onward, and never confirms what has not been delivered.
func (s *Subscriber) Confirm(lsn LSN) { s.progress.confirm(lsn) }

// Confirmed returns the position that is being reported to the server.
func (s *Subscriber) Confirmed() LSN {
	_, confirmed := s.progress.positions()
	return confirmed
}

// Run delivers changes to h until ctx ends, h fails, or something goes wrong that
// reconnecting cannot cure, and returns that error. It may stop inside a
// transaction. A failure to connect in the first place is not retried. Run may be
// called once.
func (s *Subscriber) Run(ctx context.Context, h Handler) error {
	if err := s.check(); err != nil {
		return err
	}
	run := newSession(s, h)
	defer run.close()
	err := run.establish(ctx)
	if err == nil {
		err = run.follow(ctx)
	}
	if failed, ok := errors.AsType[handlerError](err); ok {
		return failed.error
	}
	return cmp.Or(ctx.Err(), err)
}

// follow streams, and reconnects for as long as that may help.
func (s *session) follow(ctx context.Context) error {
	backoff, reachedAt := minBackoff, time.Now()
	for {
		useful, err := s.attempt(ctx)
		inUse := errors.Is(err, ErrSlotInUse)
		if useful {
			backoff = minBackoff
		}
		if !inUse {
			reachedAt = time.Now()
		}
		switch {
		case ctx.Err() != nil:
			return err
		case errors.Is(err, errRestart):
			continue
		case inUse && time.Since(reachedAt) < slotPatience+s.senderTimeout:
			// After a lost connection the holder may be our own former server process.
		case !transient(err) || s.opts.NoReconnect:
			return err
		case s.opts.Slot == "":
			return causedBy(ErrSlotLost, err, hintNameSlot)
		default:
			s.opts.Logger.WarnContext(ctx, "replication connection lost; reconnecting", "slot", s.opts.Slot, "error", err)
		}
		if err := sleep(ctx, backoff/2+rand.N(backoff/2)); err != nil {
			return err
		}
		backoff = min(2*backoff, maxBackoff)
	}
}

func (s *Subscriber) check() error {
	switch opts := &s.opts; {
	case s.ran.Swap(true):
		return errors.New("a Subscriber can run only once")
	case opts.Publication == "":
		return errors.New("a publication is required")
	case opts.Start.LSN != 0 && opts.Snapshot:
		return errors.New("a snapshot and a start position exclude each other")
	case opts.Start.LSN != 0 && opts.Slot == "":
		return errors.New("a start position needs the name of an existing slot, since a new slot has no past")
	case opts.Slot != "":
		return checkSlotName(opts.Slot)
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
