package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/wire"
)

// maxGreeting bounds all that a server sends before it is ready. PostgreSQL's
// is under a kilobyte, plus any notices from login triggers.
const maxGreeting = 1 << 20

// Param is a start-up parameter, or a setting that a server reported.
type Param = codec.Parameter

// Request says who is logging in, and how.
type Request struct {
	// Database gives way to the URL's, if that names one.
	User, Database string
	// Params follow, and so override, the URL's application_name and options.
	Params     []Param
	Credential Credential
	// Relay, if set, answers the server's password requests instead of the
	// Credential, whose Trust still applies.
	Relay Relay
	// Wrap, if set, is given each *net.TCPConn or *net.UnixConn before any
	// byte is sent, and its result is used, and on failure closed, instead.
	Wrap func(net.Conn) net.Conn
}

// Conn is a connection that has logged in and is ready for a query.
type Conn struct {
	// Net is the wrapped connection, or a *tls.Conn over it. It has no deadline.
	Net net.Conn
	// Params holds the server's ParameterStatus messages, in order.
	Params []Param
	// Notices holds whole NoticeResponse messages.
	Notices [][]byte
	// Rest is what was read beyond ReadyForQuery.
	Rest []byte
	Key  CancelKey
}

// Param returns the value that the server reported for a setting, or "".
func (c *Conn) Param(name string) string {
	for _, p := range slices.Backward(c.Params) {
		if p.Name == name {
			return p.Value
		}
	}
	return ""
}

// Close says goodbye and closes the connection. It waits, until ctx ends, for
// the server to hang up, after which the session counts toward no limit.
func (c *Conn) Close(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { _ = c.Net.Close() })()
	if _, err := c.Net.Write(codec.AppendTerminate(nil)); err == nil {
		_, _ = io.Copy(io.Discard, c.Net)
	}
	_ = c.Net.Close()
}

// errWrongKind marks a host that lacks the URL's target_session_attrs.
var errWrongKind = errors.New("it does not match target_session_attrs")

// Transient reports whether a failure of Connect may pass with time: the
// server is down, starting or stopping, or no host is yet of the wanted kind.
func Transient(err error) bool {
	if code := pgerr.Code(err); code != "" {
		return strings.HasPrefix(code, "57P0")
	}
	_, system := errors.AsType[syscall.Errno](err)
	_, dns := errors.AsType[*net.DNSError](err)
	netErr, _ := errors.AsType[net.Error](err)
	return system || dns || netErr != nil && netErr.Timeout() ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, errWrongKind)
}

// Connect logs in to the first host that is up and has the URL's
// target_session_attrs. Host names are resolved anew each time.
//
// A refusal, by the server or on the Credential's behalf, is or wraps a
// *pgconn.PgError. Any other error names each address and what went wrong.
func (s *Server) Connect(ctx context.Context, req Request) (*Conn, error) {
	kind := s.settings["target_session_attrs"]
	if kind != "prefer-standby" {
		return s.connectKind(ctx, req, kind)
	}
	if req.Relay == nil { // a relayed login has only one try
		if conn, err := s.connectKind(ctx, req, "standby"); !Transient(err) {
			return conn, err
		}
	}
	return s.connectKind(ctx, req, "any")
}

func (s *Server) connectKind(ctx context.Context, req Request, kind string) (*Conn, error) {
	var failures []error
	hosts, first := *s.hosts.Load(), 0
	if kind != "any" {
		first = int(s.likely.Load())
	}
	for n := range hosts {
		i := (first + n) % len(hosts)
		endpoints, err := s.resolve(ctx, hosts[i])
		if err != nil {
			failures = append(failures, fmt.Errorf("could not connect to the server: %w", err))
		}
		for _, e := range endpoints {
			conn, reached, err := s.connectTo(ctx, e, req)
			if reached >= stageChallenged {
				s.reached.Store(true)
			}
			if err == nil {
				if err = checkKind(conn, req.Params, kind); err == nil {
					s.likely.Store(int32(i))
					return conn, nil
				}
				conn.Close(ctx)
			}
			if pgerr.Code(err) != "" && !Transient(err) {
				return nil, err
			}
			failures = append(failures, fmt.Errorf("could not connect to the server at %s: %w", e.address, err))
			if req.Relay != nil && reached >= stageChallenged {
				// The client will not answer twice, but its next login can
				// start at the next host.
				if errors.Is(err, errWrongKind) {
					s.likely.Store(int32((i + 1) % len(hosts)))
				}
				return nil, errors.Join(failures...)
			}
		}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			// A frozen host must not use up the next caller's time as well.
			s.likely.CompareAndSwap(int32(first), int32((i+1)%len(hosts)))
			break
		}
	}
	return nil, errors.Join(failures...)
}

// checkKind applies target_session_attrs.
func checkKind(conn *Conn, params []Param, kind string) error {
	if kind == "any" {
		return nil
	}
	if conn.Param("in_hot_standby") == "" {
		return errors.New("target_session_attrs needs a server that reports in_hot_standby, as PostgreSQL 14 and later do")
	}
	const setting = "default_transaction_read_only"
	// A session that chose to be read-only says nothing about its server.
	chosen := slices.ContainsFunc(params, func(p Param) bool { return strings.Contains(strings.ToLower(p.Name+p.Value), setting) })
	standby := conn.Param("in_hot_standby") == "on"
	readOnly := standby || !chosen && conn.Param(setting) == "on"
	if kind == "primary" && standby || kind == "standby" && !standby || kind == "read-write" && readOnly || kind == "read-only" && !readOnly {
		return fmt.Errorf("%w=%s", errWrongKind, kind)
	}
	return nil
}

// stage is how far a login came.
type stage uint8

const (
	stageDialing stage = iota
	stageSecuring
	stageStarted    // the start-up packet was sent
	stageChallenged // the server asked for a password
	stageAccepted   // the server sent AuthenticationOk
)

// connectTo logs in at one address. Like libpq under sslmode=prefer and allow,
// it tries the other way if TLS fails or pg_hba.conf refuses the first.
func (s *Server) connectTo(ctx context.Context, e endpoint, req Request) (*Conn, stage, error) {
	mode, other := s.settings["sslmode"], e
	switch mode {
	case "allow":
		e.tls = nil
	case "prefer":
		e.optional, other.tls = true, nil
	}
	first := attempt{server: s, req: req}
	conn, err := first.run(ctx, e)
	refused := first.stage == stageStarted && pgerr.Code(err) == pgerr.InvalidAuthorization
	broken := first.stage == stageSecuring && !Transient(err)
	differs := (refused || broken) && (first.link.tls != nil) != (other.tls != nil)
	if !differs || mode != "allow" && mode != "prefer" {
		return conn, first.stage, err
	}
	second := attempt{server: s, req: req}
	conn, otherErr := second.run(ctx, other)
	if otherErr != nil && second.stage < stageChallenged {
		return nil, first.stage, err
	}
	return conn, second.stage, otherErr
}

// attempt is one login over one socket.
type attempt struct {
	server *Server
	req    Request
	link   *link
	stage  stage
	auth   exchange
}

func (a *attempt) run(ctx context.Context, e endpoint) (conn *Conn, err error) {
	if a.link, err = dial(ctx, e, a.req.Wrap); err != nil {
		return nil, err
	}
	a.stage = stageSecuring
	if err = a.link.secure(ctx); err == nil {
		a.stage = stageStarted
		conn, err = a.login()
	}
	if err = a.link.release(ctx, err); err != nil {
		return nil, err
	}
	return conn, nil
}

func (a *attempt) login() (*Conn, error) {
	if _, err := a.link.conn.Write(codec.AppendStartupMessage(nil, codec.Version30, a.startupParams()...)); err != nil {
		return nil, err
	}
	conn := &Conn{Net: a.link.conn}
	in := wire.Reader{From: io.LimitReader(conn.Net, maxGreeting)}
	framer := codec.NewBackendFramer(maxGreeting)
	for {
		m, err := wire.Next(&in, framer.Next)
		if err != nil {
			return nil, fmt.Errorf("reading its reply: %w", err)
		}
		switch t := m.Type(); {
		case t == codec.TypeErrorResponse:
			return nil, pgerr.Parse(m.Body())
		case t == codec.TypeNoticeResponse:
			conn.Notices = append(conn.Notices, m)
		case t == codec.TypeAuthentication && a.stage < stageAccepted:
			err = a.authenticate(m)
		case a.stage < stageAccepted:
			err = fmt.Errorf("expected an authentication request, received message type %q", t)
		case t == codec.TypeParameterStatus:
			var p codec.ParameterStatus
			p, err = codec.DecodeParameterStatus(m.Body())
			conn.Params = append(conn.Params, Param{Name: string(p.Name), Value: string(p.Value)})
		case t == codec.TypeBackendKeyData:
			var key codec.BackendKey
			key, err = codec.DecodeBackendKeyData(m.Body())
			conn.Key = CancelKey{PID: key.ProcessID, secret: bytes.Clone(key.SecretKey), at: a.link.redial()}
		case t == codec.TypeReadyForQuery:
			conn.Rest = in.Rest()
			return conn, nil
		default:
			err = fmt.Errorf("unexpected message type %q during start-up", t)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (a *attempt) startupParams() []Param {
	params := make([]Param, 0, len(a.req.Params)+4)
	params = append(params, Param{Name: "user", Value: a.req.User}, Param{Name: "database", Value: a.server.Database(a.req.Database)})
	for _, name := range []string{"application_name", "options"} {
		if value := a.server.settings[name]; value != "" {
			params = append(params, Param{Name: name, Value: value})
		}
	}
	for _, p := range a.req.Params {
		// A server reads only the last options.
		if shared := a.server.settings["options"]; p.Name == "options" && shared != "" {
			p.Value = shared + " " + p.Value
		}
		params = append(params, p)
	}
	return params
}
