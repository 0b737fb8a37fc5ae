package login_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/login"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/upstream"
	"github.com/pgshunt/pgshunt/internal/wire"
)

// script is a client whose every packet arrives in a read of its own.
type script struct {
	net.Conn
	io.Reader
	received bytes.Buffer
}

func (s *script) Read(p []byte) (int, error)  { return s.Reader.Read(p) }
func (s *script) Write(p []byte) (int, error) { return s.received.Write(p) }
func (s *script) RemoteAddr() net.Addr        { return &net.TCPAddr{IP: net.IPv4(10, 0, 0, 1), Port: 1} }

func greet(gate *login.Gate, packets ...string) (c *login.Client, received string, err error) {
	var readers []io.Reader
	for _, packet := range packets {
		readers = append(readers, strings.NewReader(packet))
	}
	s := &script{Reader: io.MultiReader(readers...)}
	c, err = gate.Greet(s)
	return c, s.received.String(), err
}

func params(pairs ...string) (params []upstream.Param) {
	for pair := range slices.Chunk(pairs, 2) {
		params = append(params, upstream.Param{Name: pair[0], Value: pair[1]})
	}
	return params
}

func startup(v codec.Version, pairs ...string) string {
	return string(codec.AppendStartupMessage(nil, v, params(pairs...)...))
}

var (
	hello      = startup(codec.Version30, "user", "al")
	sslRequest = string(codec.AppendSSLRequest(nil))
	gssRequest = string(codec.AppendGSSENCRequest(nil))
	cancel     = string(codec.AppendCancelRequest(nil, 7, []byte("a long 3.2 secret")))
)

func TestGreeting(t *testing.T) {
	gate, _ := newGate(t, setup{})
	negotiate := func(v codec.Version, unknown ...string) string {
		return string(codec.AppendNegotiateProtocolVersion(nil, v, unknown...))
	}
	for name, tt := range map[string]struct {
		packets     []string
		reply, code string
		minor       int
	}{
		"plain":              {packets: []string{hello}},
		"GSS, then SSL":      {packets: []string{gssRequest, sslRequest, hello}, reply: "NN"},
		"SSL twice":          {packets: []string{sslRequest, sslRequest}, reply: "N", code: pgerr.ProtocolViolation},
		"3.2":                {packets: []string{startup(codec.Version32, "user", "al")}, minor: 2},
		"3.9":                {packets: []string{startup(codec.Version30+9, "user", "al")}, reply: negotiate(codec.Version32), minor: 2},
		"extension":          {packets: []string{startup(codec.Version30, "user", "al", "_pq_.x", "1")}, reply: negotiate(codec.Version30, "_pq_.x")},
		"3.9 and extensions": {packets: []string{startup(codec.Version30+9, "_pq_.x", "", "user", "al", "_pq_.y", "")}, reply: negotiate(codec.Version32, "_pq_.x", "_pq_.y"), minor: 2},
		"2.0":                {packets: []string{startup(2<<16, "user", "al")}, code: pgerr.FeatureNotSupported},
		"no user":            {packets: []string{startup(codec.Version30, "database", "d")}, code: pgerr.InvalidAuthorization},
		"length -1":          {packets: []string{"\xff\xff\xff\xff\x00\x03\x00\x00"}, code: pgerr.ProtocolViolation},
		"length 0":           {packets: []string{"\x00\x00\x00\x00\x00\x03\x00\x00"}, code: pgerr.ProtocolViolation},
		"HTTP":               {packets: []string{"GET / HTTP/1.1\r\n"}, code: pgerr.ProtocolViolation},
		"unlisted balancer":  {packets: []string{fromAfar, hello}, code: pgerr.ProtocolViolation},
		"no terminator":      {packets: []string{hello[:len(hello)-1] + "x"}, code: pgerr.ProtocolViolation},
		"bad replication":    {packets: []string{startup(codec.Version30, "user", "al", "replication", "o")}, code: pgerr.InvalidParameterValue},
		"option, no value":   {packets: []string{startup(codec.Version30, "user", "al", "options", "-c x")}, code: pgerr.SyntaxError},
	} {
		c, reply, err := greet(gate, tt.packets...)
		if pgerr.Code(err) != tt.code || reply != tt.reply {
			t.Errorf("%s: got %q, %v", name, reply, err)
		}
		if tt.code == "" && (err != nil || c.User != "al" || c.Database != "al" || c.Minor != tt.minor || len(c.Params) > 0) {
			t.Errorf("%s: got %+v, %v", name, c, err)
		}
	}

	if c, _, err := greet(gate, cancel); err != nil || c.Cancel.PID != 7 || string(c.Cancel.Secret) != "a long 3.2 secret" {
		t.Errorf("cancel: got %+v, %v", c.Cancel, err)
	}
	if c, _, err := greet(gate, hello+"early"); err != nil || string(c.Rest()) != "early" {
		t.Errorf("lost the bytes behind the start-up packet: %v", err)
	}
}

func TestPlaintextCannotJoinTheTLSSession(t *testing.T) {
	gate, _ := newGate(t, setup{certs: pgtest.NewCerts(t)})
	if _, reply, err := greet(gate, sslRequest+hello); pgerr.Code(err) != pgerr.ProtocolViolation || reply != "" {
		t.Errorf("got %q, %v", reply, err)
	}
}

func TestProxyHeader(t *testing.T) {
	gate, _ := newGate(t, setup{yaml: "proxy_protocol_from: [10.0.0.0/8]"})
	const v2, balancer, refused = "\r\n\r\n\x00\r\nQUIT\n", "10.0.0.1:1", ""
	ipv6 := string(net.ParseIP("2001:db8::7"))
	for header, want := range map[string]string{
		fromAfar: "192.0.2.7:40000",
		"PROXY TCP6 2001:db8::7 2001:db8::1 9 6432\r\n":                                     "[2001:db8::7]:9",
		"PROXY UNKNOWN anything\r\n":                                                        balancer,
		"PROXY TCP4 192.0.2.7\r\n":                                                          refused,
		"PROXY TCP4 name 192.0.2.1 1 2\r\n":                                                 refused,
		"PROXY " + strings.Repeat("x", 200):                                                 refused,
		v2 + "\x21\x11\x00\x0f\xc0\x00\x02\x07\xc0\x00\x02\x01\x00\x09\x19\x20\x04\x00\x00": "192.0.2.7:9",
		v2 + "\x21\x21\x00\x24" + ipv6 + ipv6 + "\x00\x09\x19\x20":                          "[2001:db8::7]:9",
		v2 + "\x20\x00\x00\x00":                                                             balancer,
		v2 + "\x21\x11\x00\x01\x00":                                                         refused,
		v2 + "\x31\x11\x00\x00":                                                             refused,
		"":                                                                                  refused,
	} {
		c, _, err := greet(gate, header+hello)
		if want == refused && pgerr.Code(err) != pgerr.ProtocolViolation || want != refused && (err != nil || c.Addr.String() != want) {
			t.Errorf("%q: got %v, %v", header, c.Addr, err)
		}
	}
	if c, _, err := greet(gate, cancel); err != nil || c.Cancel == nil {
		t.Errorf("a peer's cancel: %v", err)
	}
}

// A server given Fixed, and then Settings by SET, must end up as one given Params.
func TestSettingsMeanWhatTheyDoToAServer(t *testing.T) {
	gate, cfg := newGate(t, setup{})
	settingsOf := func(atStart, later []upstream.Param) string {
		pgConfig, err := pgconn.ParseConfig(server(t).URL("postgres"))
		must(t, err)
		for _, p := range atStart {
			pgConfig.RuntimeParams[p.Name] = p.Value
		}
		conn, err := pgconn.ConnectConfig(t.Context(), pgConfig)
		must(t, err)
		defer conn.Close(t.Context())
		for _, p := range later {
			must(t, conn.ExecParams(t.Context(), "SELECT set_config($1, $2, false)", [][]byte{[]byte(p.Name), []byte(p.Value)}, nil, nil, nil).Read().Err)
		}
		result := conn.ExecParams(t.Context(), "SELECT string_agg(name || '=' || setting, E'\\n') || current_setting('a.b_c', true) FROM pg_settings", nil, nil, nil, nil).Read()
		must(t, result.Err)
		return string(result.Rows[0][0])
	}
	for _, pairs := range [][]string{
		{"options", `-c statement_timeout=90000 --a.b-c=x\ y\\z=1 -cwork_mem=5MB`},
		{"Work_Mem", "6MB", "options", "  -c WORK_MEM=5MB\t--a.b_c=1 -c a.b_c= "},
		{"options", `-e -S 2048 -c ignore_system_indexes=on --a.b_c=trailing\`, "replication", "off"},
	} {
		c, _, err := greet(gate, startup(codec.Version30, append([]string{"user", "al"}, pairs...)...))
		must(t, err)
		if direct := settingsOf(c.Params, nil); direct == "" || settingsOf(c.Fixed, c.Settings) != direct {
			t.Errorf("%q became %q and %q", pairs, c.Fixed, c.Settings)
		}
	}

	conn, err := cfg.Servers["main"].Primary.ConnectAs(t.Context(), pgtest.User, "", upstream.Credential{Password: pgtest.Password})
	must(t, err)
	defer conn.Close(t.Context())
	result := conn.ExecParams(t.Context(), "SELECT name FROM pg_settings WHERE context LIKE '%backend'", nil, nil, nil, nil).Read()
	if must(t, result.Err); len(result.Rows) == 0 {
		t.Fatal("the server lists no connect-time setting")
	}
	for _, row := range result.Rows {
		if c, _, _ := greet(gate, startup(codec.Version30, "user", "al", string(row[0]), "1")); len(c.Fixed) != 1 {
			t.Errorf("%s is not among the fixed settings", row[0])
		}
	}
}

// converse sends each packet, and returns the message that answers the last.
func converse(t *testing.T, conn net.Conn, packets ...string) (m codec.Message) {
	t.Helper()
	in, framer := wire.Reader{From: conn}, codec.NewBackendFramer(codec.MaxBody)
	for _, packet := range packets {
		_, err := io.WriteString(conn, packet)
		must(t, err)
		m, err = wire.Next(&in, framer.Next)
		must(t, err)
	}
	return m
}

func TestMalformedAnswers(t *testing.T) {
	first := func(text string) string {
		return string(codec.AppendSASLInitialResponse(nil, "SCRAM-SHA-256", []byte(text)))
	}
	p := start(t, setup{users: usersFile("al", "pw")})
	for name, packets := range map[string][]string{
		"length -1":       {"p\xff\xff\xff\xff"},
		"oversized":       {"p\x00\x10\x00\x00"},
		"inner length":    {string(codec.AppendMessage(nil, codec.TypePassword, "SCRAM-SHA-256\x00\x7f\xff\xff\xffn,,"))},
		"a query":         {string(codec.AppendQuery(nil, "SELECT 1"))},
		"other mechanism": {string(codec.AppendSASLInitialResponse(nil, "SCRAM-SHA-256-PLUS", []byte("p=tls-server-end-point,,n=,r=x")))},
		"no nonce":        {first("n,,n=")},
		"no proof":        {first("n,,n=,r=x"), string(codec.AppendSASLResponse(nil, []byte("c=biws,r=x")))},
	} {
		m := converse(t, p.dial(t, nil), append([]string{hello}, packets...)...)
		if e := pgerr.Parse(m.Body()); m.Type() != codec.TypeErrorResponse || e.Code != pgerr.ProtocolViolation {
			t.Errorf("%s: got %q", name, m)
		}
	}

	t.Run("an unknown user has a steady salt", func(t *testing.T) {
		salt := func(p *standIn, user string) string {
			_, rest, _ := bytes.Cut(converse(t, p.dial(t, nil), startup(codec.Version30, "user", user), first("n,,n=,r=x")), []byte(",s="))
			return string(rest)
		}
		reloaded := start(t, setup{users: usersFile("al", "pw")})
		if a, b := salt(p, "nobody"), salt(p, "al"); a != salt(reloaded, "nobody") || a == b || len(a) != len(b) {
			t.Errorf("got the salts %s and %s", a, b)
		}
	})
}

func TestDirectTLSNeedsALPN(t *testing.T) {
	conn := start(t, setup{certs: pgtest.NewCerts(t)}).dial(t, &tls.Config{InsecureSkipVerify: true})
	if m := converse(t, conn, ""); !strings.Contains(fmt.Sprint(pgerr.Parse(m.Body())), "ALPN") {
		t.Errorf("got %q", m)
	}
}
