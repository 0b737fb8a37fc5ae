package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/wire"
)

// The messages that a client sends.
var (
	syncMessage = codec.AppendSync(nil)
	flush       = codec.AppendFlush(nil)
	copyDone    = codec.AppendCopyDone(nil)
	copyFail    = codec.AppendCopyFail(nil, "given up")
	terminate   = codec.AppendTerminate(nil)
)

func query(sql string) []byte       { return codec.AppendQuery(nil, sql) }
func parse(name, sql string) []byte { return codec.AppendParse(nil, name, sql, nil) }
func copyData(data string) []byte   { return codec.AppendCopyData(nil, data) }

func execute(portal string, maxRows int32) []byte { return codec.AppendExecute(nil, portal, maxRows) }
func describeStatement(name string) []byte {
	return codec.AppendDescribe(nil, codec.KindStatement, name)
}
func describePortal(name string) []byte { return codec.AppendDescribe(nil, codec.KindPortal, name) }
func closeStatement(name string) []byte { return codec.AppendClose(nil, codec.KindStatement, name) }
func closePortal(name string) []byte    { return codec.AppendClose(nil, codec.KindPortal, name) }

func bind(portal, statement string, params ...string) []byte {
	return codec.AppendBind(nil, portal, statement, nil, asBytes(params), nil)
}

func functionCall(oid uint32, args ...string) []byte {
	return codec.AppendFunctionCall(nil, oid, nil, asBytes(args), codec.FormatText)
}

func asBytes(texts []string) (values [][]byte) {
	for _, text := range texts {
		values = append(values, []byte(text))
	}
	return values
}

// run is the Bind and Execute of a prepared statement.
func run(name string, params ...string) []byte {
	return slices.Concat(bind("", name, params...), execute("", 0))
}

// extended is one statement in the extended protocol, without its Sync.
func extended(sql string) []byte {
	return slices.Concat(parse("", sql), run(""))
}

// client sends any messages in any order, and reads replies as lines of text
// from which all that is particular to one server process has been left out.
type client struct {
	tb     testing.TB
	conn   net.Conn
	reader wire.Reader
	pid    uint32
	secret []byte
	params map[string]string
	status codec.TxStatus

	// pending is the messages that have yet to be answered.
	pending           []codec.Type
	skipping, copying bool
	// inBatch says that a Sync is still to be sent.
	inBatch bool
	// transcript, if set, gets a line for each exchange.
	transcript *[]string
}

// dial logs in with pairs of start-up parameters.
func dial(tb testing.TB, url string, params ...string) *client {
	tb.Helper()
	c, err := tryDial(tb, url, params...)
	if err != nil {
		tb.Fatal(err)
	}
	return c
}

func tryDial(tb testing.TB, url string, params ...string) (*client, error) {
	tb.Helper()
	cfg, err := pgconn.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	for pair := range slices.Chunk(params, 2) {
		cfg.RuntimeParams[pair[0]] = pair[1]
	}
	ctx, stop := context.WithTimeout(tb.Context(), pgtest.Patience)
	defer stop()
	conn, err := pgconn.ConnectConfig(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if err := conn.SyncConn(ctx); err != nil {
		return nil, err
	}
	raw, err := conn.Hijack()
	if err != nil {
		return nil, err
	}
	c := newClient(tb, raw.Conn)
	c.pid, c.secret, c.params = raw.PID, raw.SecretKey, raw.ParameterStatuses
	return c, nil
}

func newClient(tb testing.TB, conn net.Conn) *client {
	tb.Helper()
	tb.Cleanup(func() { conn.Close() })
	return &client{tb: tb, conn: conn, reader: wire.Reader{From: conn}, status: codec.TxIdle}
}

// send writes messages in one piece.
func (c *client) send(messages ...[]byte) {
	c.tb.Helper()
	all := slices.Concat(messages...)
	c.expect(all)
	c.write(all)
}

func (c *client) write(raw []byte) {
	c.tb.Helper()
	_ = c.conn.SetWriteDeadline(time.Now().Add(pgtest.Patience))
	if _, err := c.conn.Write(raw); err != nil {
		c.tb.Fatalf("write: %v", err)
	}
}

// expect notes which of the messages a server will answer.
func (c *client) expect(messages []byte) {
	framer := codec.NewFrontendFramer(codec.MaxBody)
	for m, err := range framer.Messages(&messages) {
		if err != nil {
			return
		}
		switch t := m.Type(); {
		case t == codec.TypeFlush || t == codec.TypeCopyData || t == codec.TypeTerminate:
		case c.copying:
			c.copying = t == codec.TypeSync
		case !c.skipping || t == codec.TypeSync:
			c.pending, c.skipping = append(c.pending, t), false
			c.inBatch = t != codec.TypeSync && (t != codec.TypeQuery || c.inBatch)
		}
	}
}

func endsCopy(t codec.Type) bool { return t == codec.TypeCopyDone || t == codec.TypeCopyFail }

// waiting reports whether a reply is due.
func (c *client) waiting() bool {
	for len(c.pending) > 0 && endsCopy(c.pending[0]) {
		c.pending = c.pending[1:]
	}
	return len(c.pending) > 0 && !c.copying
}

// follow crosses off what a reply answers.
func (c *client) follow(m codec.Message) {
	if !c.waiting() {
		return
	}
	first, answered := c.pending[0], false
	switch m.Type() {
	case codec.TypeReadyForQuery:
		c.status, answered = codec.TxStatus(m.Body()[0]), true
	case codec.TypeParseComplete, codec.TypeBindComplete, codec.TypeCloseComplete:
		answered = true
	case codec.TypeRowDescription, codec.TypeNoData:
		answered = first == codec.TypeDescribe
	case codec.TypeCommandComplete, codec.TypeEmptyQueryResponse, codec.TypePortalSuspended:
		answered = first == codec.TypeExecute
	case codec.TypeCopyInResponse, codec.TypeCopyBothResponse:
		end := slices.IndexFunc(c.pending, endsCopy)
		if c.copying = end < 0; c.copying {
			end = len(c.pending) - 1
		}
		c.pending = slices.Delete(c.pending, 1, end+1)
	case codec.TypeErrorResponse:
		if first == codec.TypeQuery || first == codec.TypeFunctionCall {
			break
		}
		next := slices.Index(c.pending, codec.TypeSync)
		if c.skipping = next < 0; c.skipping {
			next = len(c.pending)
		}
		c.pending = c.pending[next:]
	}
	if answered {
		c.pending = c.pending[1:]
	}
}

// The lines that stand for the lack of a message.
const (
	hungUp   = "EOF"
	timedOut = "TIMEOUT"
)

// next reads one message.
func (c *client) next() string {
	_ = c.conn.SetReadDeadline(time.Now().Add(pgtest.Patience))
	framer := codec.NewBackendFramer(codec.MaxBody)
	m, err := wire.Next(&c.reader, framer.Next)
	if err == nil {
		c.follow(m)
		return c.show(m)
	}
	c.pending = nil
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.tb.Error("a reply never came")
		return timedOut
	}
	return hungUp
}

// await reads until all that has been sent is answered, or a COPY wants data.
func (c *client) await() string { return c.readWhile(func(string) bool { return c.waiting() }) }

// rest reads until the other end hangs up.
func (c *client) rest() string {
	return c.readWhile(func(last string) bool { return last != hungUp && last != timedOut })
}

func (c *client) readWhile(more func(last string) bool) string {
	var lines []string
	reports := 0
	for last := ""; more(last); {
		last = c.next()
		lines = append(lines, last)
		// The order of parameters among themselves means nothing.
		if reports++; !strings.HasPrefix(last, "S ") {
			reports = 0
		}
		slices.Sort(lines[len(lines)-reports:])
	}
	return c.record(strings.Join(lines, "; "))
}

func (c *client) record(line string) string {
	if c.transcript != nil {
		*c.transcript = append(*c.transcript, line)
	}
	return line
}

// do sends messages and returns their replies.
func (c *client) do(messages ...[]byte) string {
	c.tb.Helper()
	c.send(messages...)
	return c.await()
}

// exec runs each Query in turn, and fails the test at an error.
func (c *client) exec(statements ...string) {
	c.tb.Helper()
	for _, sql := range statements {
		if got := c.do(query(sql)); strings.Contains("; "+got, "; E ") || !strings.Contains(got, "Z ") {
			c.tb.Fatalf("%.200s: %s", sql, got)
		}
	}
}

// value returns the first row of a Query.
func (c *client) value(sql string) string {
	c.tb.Helper()
	got := c.do(query(sql))
	_, rest, ok := strings.Cut(got, "; D")
	if !ok {
		c.tb.Fatalf("%.200s: %s", sql, got)
	}
	row, _, _ := strings.Cut(rest, "; ")
	return strings.TrimPrefix(row, " ")
}

// greeting is the parameters that came with the login.
func (c *client) greeting() string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(c.params)) {
		lines = append(lines, name+"="+c.params[name])
	}
	return strings.Join(lines, "; ")
}

// cancel sends a cancel request, and returns when it has been dealt with.
func (c *client) cancel() {
	c.tb.Helper()
	addr := c.conn.RemoteAddr()
	conn, err := net.DialTimeout(addr.Network(), addr.String(), pgtest.Patience)
	if err != nil {
		c.tb.Fatal(err)
	}
	defer conn.Close()
	newClient(c.tb, conn).write(codec.AppendCancelRequest(nil, c.pid, c.secret))
	_ = conn.SetReadDeadline(time.Now().Add(pgtest.Patience))
	if _, err := io.ReadAll(conn); err != nil {
		c.tb.Fatalf("cancel: %v", err)
	}
}

// show gives a server's message as its type and what matters of its body.
func (c *client) show(m codec.Message) string {
	var parts []string
	switch body := m.Body(); m.Type() {
	case codec.TypeErrorResponse, codec.TypeNoticeResponse:
		err := pgerr.Parse(body)
		parts = []string{err.Code, err.Message, err.Detail, err.Hint}
		if err.Severity != "ERROR" {
			parts = slices.Insert(parts, 0, err.Severity)
		}
		if err.Position != 0 {
			parts = append(parts, fmt.Sprint("at ", err.Position))
		}
		parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
	case codec.TypeRowDescription:
		description, _ := codec.DecodeRowDescription(body)
		for _, column := range description.All() {
			parts = append(parts, fmt.Sprintf("%s:%d/%d", column.Name, column.TypeOID, column.Format))
		}
	case codec.TypeDataRow:
		values, _ := codec.DecodeDataRow(body)
		for _, value := range values.AppendTo(nil) {
			if parts = append(parts, abridge(value)); value == nil {
				parts[len(parts)-1] = "NULL"
			}
		}
	case codec.TypeNotificationResponse:
		n, _ := codec.DecodeNotificationResponse(body)
		parts = []string{string(n.Channel), string(n.Payload)}
	default:
		parts = []string{abridge(body)}
	}
	return strings.TrimSpace(string(rune(m.Type())) + " " + strings.Join(parts, " "))
}

// abridge gives bytes as one short line.
func abridge(raw []byte) string {
	const longest = 400
	if len(raw) > longest {
		return fmt.Sprintf("%s... (%d bytes, %.6x)", abridge(raw[:60]), len(raw), sha256.Sum256(raw))
	}
	return strings.Map(func(r rune) rune {
		if r < ' ' {
			return '.'
		}
		return r
	}, string(bytes.TrimRight(raw, "\x00")))
}
