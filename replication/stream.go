package replication

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

const (
	// behindAfter is the age, by the server's clock, from which a commit is backlog.
	behindAfter = 20 * time.Millisecond
	// backlogLull is the silence after which a backlog is taken to have ended.
	backlogLull = 5 * time.Millisecond
	// bufferSize is exceeded only for as long as a larger message takes.
	bufferSize   = 1 << 20
	idleInterval = 100 * time.Millisecond
)

type streamOptions struct {
	command                string
	senderTimeout, timeout time.Duration
}

// stream is a connection on which START_REPLICATION has been sent.
type stream struct {
	conn     net.Conn
	socket   *socket
	framer   codec.Framer
	feedback *feedback
	timeout  time.Duration

	buffer, unread []byte
	behind         bool
}

// newStream takes over conn's socket.
func newStream(ctx context.Context, conn *Conn, p *progress, opts streamOptions) (*stream, error) {
	if err := conn.pg.SyncConn(ctx); err != nil {
		return nil, err
	}
	hijacked, err := conn.pg.Hijack()
	if err != nil {
		return nil, err
	}
	s := &stream{framer: codec.NewBackendFramer(codec.MaxBody), timeout: opts.timeout, buffer: make([]byte, bufferSize)}
	s.socket, s.conn = takeSocket(hijacked.Conn)
	if err := s.start(ctx, opts.command); err != nil {
		s.conn.Close()
		return nil, err
	}
	s.feedback = startFeedback(s.conn, p, opts)
	return s, nil
}

func (s *stream) start(ctx context.Context, command string) error {
	if _, err := s.conn.Write(codec.AppendQuery(nil, command)); err != nil {
		return err
	}
	for {
		for m, err := range s.framer.Messages(&s.unread) {
			if err != nil || m.Type() == codec.TypeCopyBothResponse {
				return err
			}
			if err := checkControl(m); err != nil {
				return err
			}
		}
		if err := s.fill(ctx, func(context.Context) error { return nil }); err != nil {
			return err
		}
	}
}

// run delivers messages until something fails.
func (s *stream) run(ctx context.Context, events *dispatcher) error {
	idle := events.idle
	for {
		for m, err := range s.framer.Messages(&s.unread) {
			switch {
			case err != nil:
			case m.Type() == codec.TypeCopyData:
				err = s.receive(ctx, events, m.Body())
			default:
				err = checkControl(m)
			}
			if err != nil {
				return err
			}
		}
		if err := s.fill(ctx, idle); err != nil {
			return err
		}
	}
}

func (s *stream) receive(ctx context.Context, events *dispatcher, data []byte) error {
	if pgoutput.KindOf(data) == pgoutput.KindKeepalive {
		m, err := pgoutput.DecodeKeepalive(data)
		if err != nil {
			return err
		}
		s.behind = false
		err = events.keepalive(ctx, m.End)
		if m.ReplyRequested {
			s.feedback.reply()
		}
		return err
	}
	m, err := pgoutput.DecodeXLogData(data)
	if err != nil {
		return err
	}
	if events.state == txNone {
		// A slow handler must not make cancellation wait for a whole buffer.
		if err := ctx.Err(); err != nil {
			return err
		}
	} else {
		s.behind = events.tx.Tentative ||
			m.SendTime > pgoutput.NewTimestamp(events.tx.CommitTime)+pgoutput.Timestamp(behindAfter.Microseconds())
	}
	return events.dispatch(ctx, m.Data)
}

// fill adds to the unread bytes.
func (s *stream) fill(ctx context.Context, idle func(context.Context) error) error {
	s.makeRoom()
	for {
		n, err := s.conn.Read(s.buffer[len(s.unread):])
		if n > 0 {
			s.unread = s.buffer[:len(s.unread)+n]
			return nil
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return readFailed(err)
		}
		if err := s.await(ctx, idle); err != nil {
			return err
		}
	}
}

// await waits for the socket to receive, calling idle for as long as nothing is due.
func (s *stream) await(ctx context.Context, idle func(context.Context) error) error {
	for silence := time.Duration(0); silence < s.timeout; {
		if err := ctx.Err(); err != nil {
			return err
		}
		wait := backlogLull
		if !s.behind {
			wait = idleInterval
			if err := idle(ctx); err != nil {
				return err
			}
		}
		if err := s.socket.receive(wait, s.behind); err == nil {
			return nil
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			return readFailed(err)
		}
		s.behind, silence = false, silence+wait
	}
	return fmt.Errorf("the server sent nothing for %v: %w", s.timeout, os.ErrDeadlineExceeded)
}

func readFailed(err error) error { return fmt.Errorf("reading the replication stream: %w", err) }

// makeRoom moves the unread bytes to the front of a buffer that fits their message.
func (s *stream) makeRoom() {
	need := bufferSize
	if h, err := s.framer.Peek(s.unread); err == nil {
		need = max(need, h.Size())
	}
	if need > len(s.buffer) || need < len(s.buffer)/4 {
		s.buffer = make([]byte, need)
	} else if cap(s.unread) == cap(s.buffer) {
		return
	}
	s.unread = s.buffer[:copy(s.buffer, s.unread)]
}

// close reports the final position and waits for the server to hang up, by which
// time it has taken that in and released the slot.
func (s *stream) close() {
	defer s.conn.Close()
	if s.conn.SetDeadline(time.Now().Add(closeTimeout)) != nil || s.feedback.finish() != nil {
		return
	}
	// Inside a transaction the server listens only when its writes block, so read slowly.
	for {
		if _, err := io.CopyN(io.Discard, s.socket.Conn, 4*shortRead); err != nil {
			return
		}
		time.Sleep(backlogLull)
	}
}

// checkControl returns what a message other than CopyData means for the stream.
func checkControl(m codec.Message) error {
	switch m.Type() {
	case codec.TypeCopyDone, codec.TypeCommandComplete:
		return fmt.Errorf("the server ended the replication stream: %w", io.EOF)
	case codec.TypeErrorResponse, codec.TypeNoticeResponse:
		var response pgproto3.ErrorResponse
		if err := response.Decode(m.Body()); err != nil {
			return err
		}
		return explainStreamError(pgconn.ErrorResponseToPgError(&response), m.Type() == codec.TypeNoticeResponse)
	default:
		return nil
	}
}

func explainStreamError(err *pgconn.PgError, notice bool) error {
	switch {
	// PostgreSQL 18 only warns of a missing publication, and skips the changes.
	case err.Routine == "LoadPublications", err.Routine == "get_publication_oid":
		return causedBy(ErrPublicationMissing, err, hintLatePub)
	case notice:
		return nil
	case err.Code == stateObjectInUse:
		return causedBy(ErrSlotInUse, err, hintSlotInUse)
	case err.Code == stateNotInPrerequisite && err.Routine == "ReplicationSlotAcquire":
		return causedBy(ErrSlotLost, err, hintStartOver)
	default:
		return err
	}
}
