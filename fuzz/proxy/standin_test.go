package proxy_test

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/wire"
	"github.com/pgshunt/pgshunt/router"
)

// What a byte of the server's input makes the stand-in do with one message.
const (
	succeed = iota
	fail
	begin
	notify
	// babble sends the rest of the input as it is, and hangs up.
	babble
	numChoices
)

// standIn is a stand-in for a server, which keeps to the protocol until it is told to babble.
type standIn struct {
	net.Listener

	mu      sync.Mutex
	conduct []byte
	babbled bool
}

func startStandIn(f *testing.F) *standIn {
	f.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { listener.Close() })
	s := &standIn{Listener: listener}
	go func() {
		for conn, err := s.Accept(); err == nil; conn, err = s.Accept() {
			go s.serve(conn)
		}
	}()
	return s
}

// play sets the conduct from now on, and reports whether the last led to babble.
func (s *standIn) play(conduct []byte) (babbled bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	babbled, s.conduct, s.babbled = s.babbled, conduct, false
	return babbled
}

func (s *standIn) choose() (choice byte, rest []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.conduct) == 0 {
		return succeed, nil
	}
	choice, rest = s.conduct[0]%numChoices, s.conduct[1:]
	if s.conduct = rest; choice == babble {
		s.conduct, s.babbled = nil, true
	}
	return choice, rest
}

func (s *standIn) serve(conn net.Conn) {
	defer conn.Close()
	in, framer := wire.Reader{From: conn}, codec.NewFrontendFramer(codec.MaxBody)
	startup, err := wire.Next(&in, codec.NextStartupPacket)
	if err != nil {
		return
	}
	if bytes.Contains(startup, []byte("pgshunt")) {
		_, _ = conn.Write(pgerr.Append(nil, pgerr.WithSeverity(pgerr.New(pgerr.InvalidAuthorization, "no look-ups", ""), "FATAL")))
		return
	}
	c := standInConn{status: codec.TxIdle, texts: map[string][]byte{}}
	out := codec.AppendReadyForQuery(codec.AppendAuthenticationOK(nil), c.status)
	for ok := true; ok; {
		_, _ = conn.Write(out)
		m, err := wire.Next(&in, framer.Next)
		if err != nil {
			return
		}
		choice, rest := s.choose()
		if choice == babble {
			_, _ = conn.Write(rest)
			return
		}
		out, ok = c.answer(m, choice)
	}
}

// standInConn is the state of one of the stand-in's connections.
type standInConn struct {
	status codec.TxStatus
	// texts is by "S" or "P" and the name of a statement or portal.
	texts map[string][]byte
	// copying is the kind of request whose COPY is under way.
	copying             codec.Type
	skipping, listening bool
	// unfinished says that a client has left a transaction or a batch open.
	unfinished bool
}

// answer reports false if the connection ends.
func (c *standInConn) answer(m codec.Message, choice byte) (out []byte, ok bool) {
	kind := m.Type()
	switch {
	case kind == codec.TypeTerminate:
		return nil, false
	case c.copying != 0 && (kind == codec.TypeCopyDone || kind == codec.TypeCopyFail):
		kind, c.copying = c.copying, 0
		return c.finish(codec.AppendCommandComplete(nil, "COPY 0"), kind), true
	case lastAnswers[kind] == "", c.skipping && kind != codec.TypeSync, c.copying != 0 && kind == codec.TypeSync:
		return nil, true
	case c.copying != 0:
		return nil, false
	case choice == fail && kind != codec.TypeClose:
		return c.fail(kind), true
	case choice == notify:
		out = pgerr.AppendNotice(nil, pgerr.ParseNotice([]byte("Mhello\x00\x00")))
	case choice == begin && (kind == codec.TypeExecute || bytes.HasPrefix(m.Body(), []byte("BEGIN"))):
		c.status = codec.TxOpen
	}

	first, second, _, _ := codec.DecodeBindPrefix(m.Body())
	name, _, _ := bytes.Cut(m.Body(), []byte{0})
	switch kind {
	case codec.TypeParse:
		c.unfinished = c.unfinished || !beginsLease(second)
		if router.Scan(second) == router.Unknown {
			return c.fail(kind), true
		}
		c.texts["S"+string(first)], out = second, codec.AppendParseComplete(out)
	case codec.TypeBind:
		c.unfinished = c.unfinished || !beginsLease(c.texts["S"+string(second)])
		c.texts["P"+string(first)], out = c.texts["S"+string(second)], codec.AppendBindComplete(out)
	case codec.TypeDescribe:
		c.unfinished, out = true, codec.AppendNoData(out)
	case codec.TypeClose:
		delete(c.texts, string(name))
		out = codec.AppendCloseComplete(out)
	case codec.TypeExecute:
		c.unfinished = c.unfinished || !beginsLease(c.texts["P"+string(name)])
		return c.run(out, kind, c.texts["P"+string(name)]), true
	case codec.TypeQuery:
		return c.run(out, kind, name), true
	}
	return c.finish(out, kind), true
}

// beginsLease reports whether the proxy sends this statement, with no Sync, ahead
// of the next client's. Its COMMIT must not pass for having cleaned up.
func beginsLease(sql []byte) bool {
	return slices.Contains([]string{"BEGIN ISOLATION LEVEL READ COMMITTED", "DISCARD SEQUENCES", "COMMIT"}, string(sql))
}

func (c *standInConn) run(out []byte, kind codec.Type, sql []byte) []byte {
	tag, analysis := "DONE", router.Analyze(sql, router.Dialect{})
	c.listening = c.listening || analysis.Effects&router.Listens != 0
	switch {
	case analysis.Effects&router.CopiesIn != 0:
		c.copying = kind
		return codec.AppendCopyResponse(out, codec.TypeCopyInResponse, codec.FormatText, nil)
	case router.Scan(sql) == router.Begin:
		c.status = codec.TxOpen
	case router.Scan(sql) == router.Commit:
		c.status = codec.TxIdle
	case string(sql) == "CHECK" && (c.status != codec.TxIdle || c.unfinished || c.listening):
		tag = "DIRTY"
	}
	return c.finish(codec.AppendCommandComplete(out, tag), kind)
}

func (c *standInConn) fail(kind codec.Type) []byte {
	if c.skipping, c.unfinished = true, true; c.status == codec.TxOpen {
		c.status = codec.TxFailed
	}
	return c.finish(pgerr.Append(nil, pgerr.New(pgerr.InternalError, "as told", "")), kind)
}

func (c *standInConn) finish(out []byte, kind codec.Type) []byte {
	if lastAnswers[kind] != "Z" {
		return out
	}
	c.skipping, c.unfinished = false, c.status != codec.TxIdle
	return codec.AppendReadyForQuery(out, c.status)
}
