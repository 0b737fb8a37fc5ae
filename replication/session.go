package replication

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// session is the part of a Run that outlives each connection.
type session struct {
	*Subscriber
	events dispatcher
	slot   string
	// started is set once a stream has begun.
	started       bool
	senderTimeout time.Duration
	// previous is a connection kept open because it owns the temporary slot.
	previous *stream
	// lookups is an ordinary connection, opened on demand, to fetch a new signing key.
	lookups *pgconn.PgConn
}

func newSession(s *Subscriber, h Handler) *session {
	run := &session{Subscriber: s, slot: s.opts.Slot}
	run.events = newDispatcher(h, &s.opts, &s.progress, run.fetchSigningKey)
	return run
}

func (s *session) close() {
	s.closePrevious()
	if s.lookups != nil {
		closeConn(s.lookups) //nolint:errcheck // It has nothing to lose.
		s.lookups = nil
	}
}

func (s *session) closePrevious() {
	if s.previous != nil {
		s.previous.close()
		s.previous = nil
	}
}

// attempt connects and streams until something fails, and says whether it got as
// far as making progress.
func (s *session) attempt(ctx context.Context) (streamed bool, err error) {
	stream, err := s.open(ctx)
	s.close()
	if err != nil {
		return false, err
	}
	s.started = true
	before, _ := s.progress.positions()
	openedAt := time.Now()

	err = stream.run(ctx, &s.events)
	if sqlState(err) == stateUndefinedFunction && s.events.textOnDemand() {
		// An array or composite holds a type that has no binary form.
		s.events.binary, err = false, errNeedsText
	}
	if errors.Is(err, errNeedsText) && s.opts.Slot == "" {
		s.previous = stream
	} else {
		stream.close()
	}
	after, _ := s.progress.positions()
	return after > before || time.Since(openedAt) > maxBackoff, err
}

func (s *session) open(ctx context.Context) (_ *stream, err error) {
	connectCtx, cancel := context.WithTimeout(ctx, cmp.Or(s.opts.Timeout, defaultTimeout))
	defer cancel()
	conn, err := Connect(connectCtx, s.config)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			conn.Close()
		}
	}()
	senderTimeout, err := s.inspect(connectCtx, conn)
	if err != nil {
		return nil, err
	}
	if s.started {
		err = s.resumeSlot(connectCtx, conn)
	} else {
		err = s.openSlot(ctx, conn)
	}
	if err != nil {
		return nil, err
	}
	from, _ := s.progress.positions()
	stream, err := startStream(ctx, conn, &s.progress, streamOptions{
		command: fmt.Sprintf(
			"START_REPLICATION SLOT %s LOGICAL %v (proto_version '1', publication_names %s, messages 'true', binary '%t')",
			quoteIdentifier(s.slot), from, quoteOption(quoteIdentifier(s.opts.Publication)), s.events.binary),
		senderTimeout: senderTimeout,
		timeout:       cmp.Or(s.opts.Timeout, max(defaultTimeout, senderTimeout)),
	})
	if err == nil {
		s.senderTimeout = senderTimeout
	}
	return stream, err
}

// inspect checks that the server is the one we left, and learns what may have changed on it.
func (s *session) inspect(ctx context.Context, conn *Conn) (senderTimeout time.Duration, err error) {
	reached := s.opts.Start
	if s.started {
		reached = s.events.position()
	}
	if err := conn.CheckHistory(ctx, reached); err != nil {
		return 0, err
	}
	if s.events.server, err = conn.IdentifySystem(ctx); err != nil {
		return 0, err
	}
	key, err := signingKey(ctx, conn.pg)
	if err != nil {
		return 0, err
	}
	s.events.keys.add(key)
	row, err := queryRow(ctx, conn.pg, 1, "SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout'")
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(row[0] + "ms")
}

// openSlot checks the publication before it creates anything.
func (s *session) openSlot(ctx context.Context, conn *Conn) error {
	if err := s.readPublication(ctx, conn); err != nil {
		return err
	}
	if s.opts.Slot != "" {
		confirmed, err := conn.SlotPosition(ctx, s.slot)
		if err == nil {
			if s.opts.Snapshot {
				s.opts.Logger.InfoContext(ctx, "the slot exists, so resuming from it without a snapshot", "slot", s.slot)
			}
			s.progress.advance(max(confirmed, s.opts.Start.LSN))
		}
		if !errors.Is(err, ErrSlotMissing) || s.opts.Start.LSN != 0 {
			return err
		}
	}
	if s.opts.Snapshot {
		return s.snapshot(ctx, conn)
	}
	s.slot = cmp.Or(s.opts.Slot, temporarySlotName())
	slot, err := conn.createSlot(ctx, s.slot, s.opts.Slot == "", "nothing")
	s.progress.advance(slot.ConsistentLSN)
	return err
}

func (s *session) readPublication(ctx context.Context, conn *Conn) error {
	tables, err := PublishedTables(ctx, conn.pg, s.opts.Publication)
	if err != nil {
		return err
	}
	if s.events.selected, err = resolveTables(ctx, conn.pg, s.opts.Filter.Tables, tables); err != nil {
		return err
	}
	var keyless []string
	for _, t := range slices.DeleteFunc(tables, s.unselected) {
		s.events.published[t.OID] = true
		if s.events.textOnDemand() && !s.events.decodesBinary(&t.Table) {
			s.events.binary = false
		}
		if t.NeedsIdentity {
			keyless = append(keyless, t.String())
		}
	}
	if len(keyless) > 0 {
		s.opts.Logger.WarnContext(ctx, "the server refuses UPDATE and DELETE on published tables that have no replica identity",
			"tables", keyless, "hint", "add a primary key, or run ALTER TABLE ... REPLICA IDENTITY FULL")
	}
	return nil
}

func (s *session) unselected(t PublishedTable) bool {
	return !s.events.selected.contains(t.OID, t.Schema, t.Name)
}

func (s *session) resumeSlot(ctx context.Context, conn *Conn) error {
	if s.previous != nil {
		// A connection can stream only once, so changing format takes a new one.
		from := s.slot
		s.slot = temporarySlotName()
		return conn.copySlot(ctx, from, s.slot, true)
	}
	confirmed, err := conn.SlotPosition(ctx, s.slot)
	if read, _ := s.progress.positions(); err == nil && confirmed > read {
		return &Error{
			Kind: ErrSlotLost, Hint: hintStartOver,
			Detail: fmt.Sprintf("something else moved %q from %v to %v", s.slot, read, confirmed),
		}
	}
	return err
}

func (s *session) fetchSigningKey(ctx context.Context) (_ string, err error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(s.opts.Timeout, defaultTimeout))
	defer cancel()
	if s.lookups == nil || s.lookups.Ping(ctx) != nil {
		config := s.config.Copy()
		delete(config.RuntimeParams, "replication")
		if s.lookups, err = pgconn.ConnectConfig(ctx, config); err != nil {
			return "", err
		}
		if err := PinSettings(ctx, s.lookups); err != nil {
			return "", err
		}
	}
	return signingKey(ctx, s.lookups)
}
