package proxy_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/proxytest"
	"github.com/pgshunt/pgshunt/internal/wire"
)

// FuzzProxy gives the state machines any bytes from a client, and any conduct
// from a stand-in server. Each message must get its own kind of answer, in
// order, and the next client must get a clean connection.
func FuzzProxy(f *testing.F) {
	end := codec.AppendSync(nil)
	query := func(sql string) []byte { return codec.AppendQuery(nil, sql) }
	statement := func(name, sql string) []byte {
		m := codec.AppendBind(codec.AppendParse(nil, name, sql, nil), "", name, nil, nil, nil)
		return codec.AppendExecute(codec.AppendDescribe(m, codec.KindPortal, ""), "", 0)
	}
	rows := codec.AppendCopyDone(codec.AppendCopyData(nil, "1\n"))
	conducts := [][]byte{
		nil, {succeed, succeed, fail, succeed, begin}, {notify, begin, succeed, succeed, succeed, succeed, fail},
		codec.AppendReadyForQuery(codec.AppendParseComplete([]byte{succeed, babble}), codec.TxIdle),
	}
	for successes := range 8 { // so that each message fails in turn, the proxy's own too
		conducts = append(conducts, append(make([]byte, successes), fail))
	}
	for _, client := range [][]byte{
		slices.Concat(query("BEGIN"), statement("a", "SELECT 1"), end, query("COMMIT")),
		slices.Concat(statement("", "BEGIN"), statement("a", "SELECT 1"), query("EXECUTE a; DEALLOCATE a"), end),
		slices.Concat(statement("a", "SELECT 1"), statement("b", "SELECT 2"), codec.AppendClose(nil, codec.KindStatement, "a"), end),
		slices.Concat(statement("", "COPY t FROM STDIN"), end, rows, end, query("COPY t FROM STDIN"), rows),
		slices.Concat(query("SET a.b = 1; RESET ALL"), statement("", "DISCARD ALL"), end, query("LISTEN c")),
		slices.Concat(codec.AppendFunctionCall(nil, 715, nil, nil, codec.FormatText), statement("", "SELECT 1"), codec.AppendFlush(nil)),
		codec.AppendParse(nil, "a", "SELECT 1", nil),
		slices.Concat(query("BEGIN"), query("INSERT INTO t VALUES (1)")),
		slices.Concat(query("SELECT 1"), []byte("Q\xff\xff\xff\xff")),
	} {
		for _, server := range conducts {
			f.Add(client, server)
		}
	}

	server := startStandIn(f)
	var proxies []*proxytest.Proxy
	for _, mode := range []string{"session", "transaction"} {
		proxies = append(proxies, proxytest.Start(f, fmt.Sprintf(
			"servers: {main: {url: 'postgres://%s?sslmode=disable'}}\npool: {mode: %s, size: 1, prepared: 1}", server.Addr(), mode)))
	}
	f.Fuzz(func(t *testing.T, client, conduct []byte) {
		// A client that waits for its answers lets its connection be used again.
		// After babble there is no telling what to wait for.
		mayWait := !slices.ContainsFunc(conduct, func(b byte) bool { return b%numChoices == babble })
		for _, round := range []struct {
			*proxytest.Proxy
			patient bool
		}{{proxies[0], false}, {proxies[1], false}, {proxies[1], mayWait}} {
			server.play(conduct)
			replies := converse(t, round.Proxy, client, round.patient)
			if babbled := server.play(nil); !babbled {
				if err := checkAnswers(client, replies); err != nil {
					t.Fatalf("%v in %q", err, replies)
				}
			}
			if next := converse(t, round.Proxy, query("CHECK"), true); bytes.Contains(next, []byte("DIRTY")) {
				t.Fatal("the next client got a connection that was not clean")
			}
			if log := round.Log(); strings.Contains(log, "recovered from a panic") {
				t.Fatal(log)
			}
		}
	})
}

// converse logs in, sends the input and its end, and returns all that comes back.
// A patient client ends its input only once that has been answered.
func converse(t *testing.T, p *proxytest.Proxy, input []byte, patient bool) []byte {
	conn, err := net.Dial("tcp", p.Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	_, _ = conn.Write(codec.AppendStartupMessage(nil, codec.Version30,
		codec.Parameter{Name: "user", Value: "u"}, codec.Parameter{Name: "work_mem", Value: "1MB"}))
	in, framer := wire.Reader{From: conn}, codec.NewBackendFramer(codec.MaxBody)
	for m := codec.Message(nil); m == nil || m.Type() != codec.TypeReadyForQuery; {
		if m, err = wire.Next(&in, framer.Next); err != nil {
			t.Fatalf("login: %v", err)
		}
	}
	answered := make(chan struct{})
	go func() {
		_, _ = conn.Write(input)
		<-answered
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	replies, chunk := in.Rest(), make([]byte, 4096)
	for patient && err == nil && errors.Is(checkAnswers(input, replies), errUnanswered) {
		var n int
		n, err = conn.Read(chunk)
		replies = append(replies, chunk[:n]...)
	}
	close(answered)
	var rest []byte
	if err == nil || errors.Is(err, io.EOF) {
		rest, err = io.ReadAll(conn)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("stuck after %q", replies)
	}
	if err != nil { // a reset, for closing with input unread, may lose replies
		return codec.AppendErrorResponse(nil, codec.Field{Type: codec.FieldSeverity, Value: "FATAL"})
	}
	return append(replies, rest...)
}

// lastAnswers is the messages that end the answer to each kind of request.
var lastAnswers = map[codec.Type]string{
	codec.TypeQuery: "Z", codec.TypeSync: "Z", codec.TypeFunctionCall: "Z", codec.TypeParse: "1",
	codec.TypeBind: "2", codec.TypeClose: "3", codec.TypeDescribe: "Tn", codec.TypeExecute: "CIs",
}

var errUnanswered = errors.New("no answer")

// checkAnswers pairs requests with replies by the protocol's rules.
func checkAnswers(input, replies []byte) error {
	var pending []codec.Type
	requests := codec.NewFrontendFramer(codec.MaxBody)
	for m, err := range requests.Messages(&input) {
		if err != nil || m.Type() == codec.TypeTerminate {
			break
		}
		pending = append(pending, m.Type())
	}
	dropUntil := func(found func(codec.Type) bool) {
		for len(pending) > 0 && !found(pending[0]) {
			pending = pending[1:]
		}
	}
	answerable := func(t codec.Type) bool { return lastAnswers[t] != "" }

	framer := codec.NewBackendFramer(codec.MaxBody)
	for m, err := range framer.Messages(&replies) {
		dropUntil(answerable)
		switch {
		case err != nil:
			return err
		case m.Type() == codec.TypeErrorResponse && pgerr.Parse(m.Body()).Severity == "FATAL":
			return nil
		case m.Type() == codec.TypeNoticeResponse || m.Type() == codec.TypeParameterStatus:
		case len(pending) == 0 && len(input) > 0: // a message may be refused before its end has come
			return nil
		case len(pending) == 0:
			return fmt.Errorf("%q answers nothing", m)
		case m.Type() == codec.TypeCopyInResponse:
			end := slices.IndexFunc(pending, func(t codec.Type) bool { return t == codec.TypeCopyDone || t == codec.TypeCopyFail })
			if end < 0 {
				return nil
			}
			pending = slices.Delete(pending, 1, end+1)
		case strings.ContainsRune(lastAnswers[pending[0]], rune(m.Type())):
			pending = pending[1:]
		case m.Type() == codec.TypeErrorResponse && lastAnswers[pending[0]] != "Z":
			dropUntil(func(t codec.Type) bool { return t == codec.TypeSync })
		case strings.ContainsRune("Z123", rune(m.Type())):
			return fmt.Errorf("%q answers %q", m, pending[0])
		}
	}
	if dropUntil(answerable); len(replies) > 0 || (len(pending) > 0 && len(input) == 0) {
		return fmt.Errorf("%w to %q", errUnanswered, pending)
	}
	return nil
}
