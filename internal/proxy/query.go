package proxy

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/router"
)

const (
	// maxWholeQuery is the largest Query that is read whole before it is sent
	// on. A larger one is lexed as it streams through.
	maxWholeQuery = 2<<20 - codec.HeaderSize
	// commandPrefix is how much of a larger text its command is looked for in.
	commandPrefix = 64 << 10
)

// query handles a Query, with the results of OnData.
func (s *session) query(h codec.Header, in []byte) (used, want int) {
	if h.BodyLen > maxWholeQuery {
		if len(in) < commandPrefix {
			return 0, commandPrefix
		}
		if command := router.Scan(in[codec.HeaderSize:commandPrefix]); s.streamable(command) {
			return s.beginLarge(h, in, command), 0
		}
	}
	if h.Size() > len(in) {
		return 0, h.Size()
	}
	sql, err := codec.DecodeQuery(codec.Message(in[:h.Size()]).Body())
	if err != nil {
		s.refuse(errProtocol(err))
		return 0, 0
	}
	if s.wholeQuery(sql, in, h.Size()) {
		return h.Size(), 0
	}
	return 0, 0
}

func (s *session) inspectOnce(sql []byte) *shape {
	if s.inspected == nil {
		s.inspected = s.inspect(sql)
	}
	return s.inspected
}

// wholeQuery handles the Query in in[:size], and reports whether it is done with it.
func (s *session) wholeQuery(sql, in []byte, size int) bool {
	sh := s.inspectOnce(sql)
	if claimed, ok := s.match(sh, sql); !ok {
		return false
	} else if claimed != nil {
		s.startJob(sh, claimed, nil, size)
		return false
	}
	if s.canDefer(sh) {
		s.dropUnnamed()
		s.dropPortal(nil)
		s.deferBegin(sh, false)
		s.sendReady()
		return true
	}
	if size == len(in) && s.startRead(read{shape: sh, size: int32(size), form: mergeable}) {
		return false
	}
	if !s.enter(sh) || !s.note(s.active, sh) {
		return false
	}

	b := s.active
	r := request{kind: codec.TypeQuery, command: sh.command, sent: clock.Now(), unnamed: true}
	wait := b.batch.unsettled || sh.Effects&(router.CopiesIn|router.ChangesSettings) != 0
	s.replaceUnnamed(nil)
	s.dropPortal(nil)
	if s.needsScript(sh) {
		s.sendScript(sql, r)
		wait = true
	} else {
		b.conn.Forward(in[:size])
		b.expect(r)
	}
	if wait {
		s.phase = draining
	}
	return true
}

// sendScript sends a Query that has to be followed statement by statement.
func (s *session) sendScript(sql []byte, r request) {
	b, sh := s.active, newShape(router.Analyze(sql, s.told.Dialect())) // for this text's own offsets
	s.expose(b, sh, prelude)
	var text string
	text, r.script = s.newScript(sql, sh.Analysis)
	if len(sh.Statements) == 1 && sh.command == router.Discard {
		r.script.followUp = strings.Join(s.startup.AfterReset(&sh.Statements[0]), ";")
	}
	b.sendQuery(text, r)
}

// canDefer reports whether the text is a BEGIN that can wait for the statement
// after it, which picks the server and saves a round trip. A pinned client has
// nothing to pick, and its server must know to hold back notifications.
func (s *session) canDefer(sh *shape) bool {
	return sh.begin != nil && s.active == nil && s.begin == nil && (!s.pinned() || len(s.profile.targets) > 1)
}

func (s *session) deferBegin(sh *shape, portal bool) {
	s.begin, s.beginPortal, s.status = sh, portal, codec.TxOpen
	tag := "BEGIN"
	if sh.begin.body[0]|' ' == 's' {
		tag = "START TRANSACTION"
	}
	out := s.conn.Out()
	out.B = codec.AppendCommandComplete(out.B, tag)
}

// largeObjectFunctions is the OIDs that drivers call by FunctionCall. Any other
// function might be one that changes the session, with no text to say so.
var largeObjectFunctions = []uint32{715, 952, 953, 954, 955, 956, 957, 958, 964, 1004, 3170, 3171, 3172}

var (
	unseenWrite = &shape{Analysis: &router.Analysis{Effects: router.Writes}, command: router.Empty}
	unseenCall  = &shape{Analysis: &router.Analysis{Effects: router.Writes | router.Taints}, command: router.Empty}
)

// functionCall handles a FunctionCall, with the results of OnData.
func (s *session) functionCall(h codec.Header, in []byte) (used, want int) {
	const oidEnd = codec.HeaderSize + 4
	if len(in) < min(oidEnd, h.Size()) {
		return 0, min(oidEnd, h.Size())
	}
	sh := unseenWrite
	if h.Size() >= oidEnd && !slices.Contains(largeObjectFunctions, binary.BigEndian.Uint32(in[codec.HeaderSize:])) {
		sh = unseenCall
	}
	if b := s.active; (b != nil && b.batch.unsettled && !s.drained()) || !s.enter(sh) || !s.note(s.active, sh) {
		return 0, 0
	}
	s.active.expect(request{kind: codec.TypeFunctionCall})
	return s.pass(h, in), 0
}

// largeQuery is a Query that is streaming through.
type largeQuery struct {
	analyzer *router.Analyzer
	size     int
	// skip is how much of the header is still to come.
	skip int
}

// streamable reports whether a text that begins with this command can be sent
// on before it has all been read. A WITH scans as SELECT, whatever its verb.
func (s *session) streamable(command router.Command) bool {
	return command != router.Unknown && command != router.Empty && !s.worker.proxy.current.Load().wanted.Has(command) &&
		(len(s.profile.targets) == 1 || (!command.FollowsClient() && command != router.Select))
}

func (s *session) beginLarge(h codec.Header, in []byte, command router.Command) int {
	// Waiting for a lease's own first requests would end it unused.
	if (s.active != nil && s.active.owesClient() && !s.drained()) || !s.enter(&bareShapes[command]) {
		return 0
	}
	s.replaceUnnamed(nil)
	s.active.expect(request{kind: codec.TypeQuery, command: command, sent: clock.Now(), unnamed: true})
	s.large = &largeQuery{router.NewAnalyzer(s.told.Dialect()), h.BodyLen, codec.HeaderSize}
	s.framer.Begin(h)
	s.dropping = false
	return s.stream(in)
}

// streamLarge sends on a piece of a large Query. The server runs nothing
// before the closing NUL, so that is held back until the text is known to be
// acceptable, and replaced if it is not.
func (s *session) streamLarge(piece []byte) {
	q, b := s.large, s.active
	text := piece[q.skip:]
	q.skip = 0
	if s.framer.Remaining() > 0 {
		q.analyzer.Write(text)
		b.conn.Forward(piece)
		return
	}
	q.analyzer.Write(bytes.TrimSuffix(text, []byte{0}))
	sh := newShape(q.analyzer.Finish())
	s.large, s.phase = nil, draining
	b.lease.doubtful = true // nothing follows a reset in it to put back a start-up value

	r := b.requests.last()
	r.script = &script{refusal: s.checkLarge(sh, q.size)}
	if r.script.refusal != nil {
		b.conn.Forward(piece[:len(piece)-1])
		_ = b.conn.Out().WriteByte('!')
		return
	}
	for i := range sh.Statements {
		r.script.steps = append(r.script.steps, &sh.Statements[i])
	}
	b.conn.Forward(piece)
}

// checkLarge notes a large Query's effects, or says why it must not run.
func (s *session) checkLarge(sh *shape, size int) *pgconn.PgError {
	t, err := s.route(sh)
	here := s.targetOf(s.active)
	switch {
	case err != nil:
		return err
	case t != nil && t != here:
		return errSpansServers(here, t)
	case s.worker.proxy.current.Load().wants(sh):
		return errTooLargeToRewrite(size)
	case !s.note(s.active, sh):
		err, s.refusal = s.refusal, nil
	}
	return err
}
