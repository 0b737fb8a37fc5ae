package replication

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// session is the part of a Run that outlives each connection.
//
// A connection that is to stream never queries tables or publications first. The
// server would keep their present definitions in its caches and decode older
// changes with them.
type session struct {
	*Subscriber
	events dispatcher
	slot   string
	// streamed is set once a stream has begun, and senderTimeout with it.
	streamed      bool
	senderTimeout time.Duration
	// releaseSlot closes the connection that owns the temporary slot, which stays
	// open until the next one has made its own copy.
	releaseSlot func()
}

func newSession(s *Subscriber, h Handler) *session {
	run := &session{Subscriber: s, slot: s.opts.Slot}
	run.events = newDispatcher(h, &s.opts, &s.progress, run.refreshKeys)
	return run
}

func (s *session) close() {
	if s.releaseSlot != nil {
		s.releaseSlot()
		s.releaseSlot = nil
	}
}

func (s *session) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, cmp.Or(s.opts.Timeout, defaultTimeout))
}

// connect returns a connection to a server that has been through reached.
func (s *session) connect(ctx context.Context, reached Position) (*Conn, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	conn, err := Connect(ctx, s.config)
	if err != nil {
		return nil, err
	}
	server, err := conn.checkHistory(ctx, reached)
	if err != nil {
		conn.Close()
		return nil, err
	}
	s.events.server = server
	return conn, nil
}

// establish checks the options against the server, and then leaves a slot to stream from.
func (s *session) establish(ctx context.Context) error {
	conn, err := s.connect(ctx, s.opts.Start)
	if err != nil {
		return err
	}
	if s.opts.Slot == "" {
		s.slot = temporarySlotName()
		owned := s.slot
		s.releaseSlot = func() {
			// Closing would drop it too, but not by the time Run returns.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
			defer cancel()
			_ = conn.DropSlot(ctx, owned)
			conn.Close()
		}
	} else {
		defer conn.Close()
	}
	if err := s.readPublication(ctx, conn); err != nil {
		return err
	}
	if err := s.events.keys.refresh(ctx, conn); err != nil {
		return err
	}
	if s.opts.Slot != "" {
		confirmed, err := conn.SlotPosition(ctx, s.slot)
		if err == nil && s.opts.Snapshot {
			s.opts.Logger.InfoContext(ctx, "the slot exists, so resuming from it without a snapshot", "slot", s.slot)
		}
		if !errors.Is(err, ErrSlotMissing) || s.opts.Start.LSN != 0 {
			s.progress.advance(cmp.Or(s.opts.Start.LSN, confirmed))
			return err
		}
	}
	if s.opts.Snapshot {
		return s.snapshot(ctx, conn)
	}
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
	for _, t := range tables {
		s.events.published[t.OID] = true
		s.events.fallBackToText(&t.Table)
		if t.NeedsIdentity && !s.unselected(t) {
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

func (s *session) refreshKeys(ctx context.Context) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	conn, err := Connect(ctx, s.config)
	if err != nil {
		return err
	}
	defer conn.Close()
	return s.events.keys.refresh(ctx, conn)
}

// attempt connects and streams until something fails, and says whether the
// connection was of any use before that.
func (s *session) attempt(ctx context.Context) (useful bool, err error) {
	conn, err := s.connect(ctx, s.events.position())
	if err != nil {
		return false, err
	}
	stream, err := s.startStream(ctx, conn)
	s.close()
	if err != nil {
		conn.Close()
		return false, err
	}
	before, _ := s.progress.positions()
	openedAt := time.Now()

	err = s.events.endStream(ctx, stream.run(ctx, &s.events))
	if errors.Is(err, errRestart) && s.opts.Slot == "" {
		s.releaseSlot = stream.close
	} else {
		stream.close()
	}
	after, _ := s.progress.positions()
	return after > before || time.Since(openedAt) > maxBackoff, err
}

func (s *session) startStream(ctx context.Context, conn *Conn) (*stream, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	if err := s.takeSlot(ctx, conn); err != nil {
		return nil, err
	}
	row, err := queryRow(ctx, conn.pg, 1, "SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout'")
	if err != nil {
		return nil, err
	}
	senderTimeout, err := time.ParseDuration(row[0] + "ms")
	if err != nil {
		return nil, err
	}
	if s.events.blocks.wanted {
		_, err := query(ctx, conn.pg, fmt.Sprintf(`SELECT set_config(name, least(setting::integer, %d)::text, false)
			FROM pg_settings WHERE name = 'logical_decoding_work_mem'`, blockKiB))
		if err != nil {
			return nil, err
		}
	}
	from, _ := s.progress.positions()
	if !s.streamed {
		s.progress.confirm(from) // Reporting less could move the slot back.
	}
	stream, err := newStream(ctx, conn, &s.progress, streamOptions{
		command: fmt.Sprintf(
			"START_REPLICATION SLOT %s LOGICAL %v (proto_version '2', publication_names %s, messages 'true', binary '%t', streaming '%t')",
			quoteIdentifier(s.slot), from, quoteOption(quoteIdentifier(s.opts.Publication)), s.events.binary, s.events.blocks.wanted),
		senderTimeout: senderTimeout,
		timeout:       cmp.Or(s.opts.Timeout, max(defaultTimeout, senderTimeout)),
	})
	if err == nil {
		s.streamed, s.senderTimeout = true, senderTimeout
	}
	return stream, err
}

// takeSlot checks that the slot is where we left it, or copies a temporary one.
func (s *session) takeSlot(ctx context.Context, conn *Conn) error {
	if s.opts.Slot == "" {
		from := s.slot
		s.slot = temporarySlotName()
		err := conn.copySlot(ctx, from, s.slot, true)
		if sqlState(err) == stateUndefinedObject {
			return causedBy(ErrSlotLost, err, hintNameSlot)
		}
		return err
	}
	confirmed, err := conn.SlotPosition(ctx, s.slot)
	exact := s.streamed || s.opts.StrictConfirm && s.opts.Start.LSN != 0
	if read, _ := s.progress.positions(); exact && confirmed > read {
		return &Error{
			Kind: ErrSlotLost, Hint: hintStartOver,
			Detail: fmt.Sprintf("something else moved %q from %v to %v", s.slot, read, confirmed),
		}
	}
	s.progress.advance(confirmed)
	return err
}
