package standin

import (
	"errors"
	"net"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/upstream"
	"github.com/pgshunt/pgshunt/internal/wire"
	"github.com/pgshunt/pgshunt/router"
)

const varcharOID = 1043

// A session is one connection. It has no transactions: in RisingWave a plain
// BEGIN starts nothing.
type session struct {
	server *Server
	conn   net.Conn
	in     wire.Reader
	framer codec.Framer
	out    []byte

	schema              string
	statements, portals map[string]string
	// skipping is set from an error in the extended protocol until Sync.
	skipping bool
}

func serve(server *Server, conn net.Conn) {
	s := &session{
		server: server, conn: conn, in: wire.Reader{From: conn}, framer: codec.NewFrontendFramer(codec.MaxLargeBody),
		schema: "public", statements: make(map[string]string), portals: make(map[string]string),
	}
	err := s.logIn()
	for err == nil {
		var m codec.Message
		if m, err = s.next(); err == nil {
			err = s.handle(m)
		}
	}
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		s.out = pgerr.Append(s.out, pgerr.WithSeverity(e, "FATAL"))
		_ = s.flush() // the connection ends either way
	}
}

func (s *session) flush() error {
	_, err := s.conn.Write(s.out)
	s.out = s.out[:0]
	return err
}

func (s *session) next() (codec.Message, error) {
	if err := s.flush(); err != nil {
		return nil, err
	}
	return wire.Next(&s.in, s.framer.Next)
}

func (s *session) logIn() error {
	packet, err := wire.Next(&s.in, codec.NextStartupPacket)
	if err != nil {
		return err
	}
	switch packet.Code() {
	case codec.SSLRequestCode, codec.GSSENCRequestCode:
		s.out = append(s.out, 'N')
		if err := s.flush(); err != nil {
			return err
		}
		return s.logIn()
	case codec.CancelRequestCode:
		return ErrHangUp
	case codec.Version30:
	default:
		return pgerr.New(pgerr.ProtocolViolation, "unsupported protocol number", "")
	}
	startup, err := codec.DecodeStartupMessage(packet.Body())
	if err != nil {
		return err
	}
	password := s.server.options.Password
	if password != "" {
		if err := s.checkPassword(string(startup.Get("user")), password); err != nil {
			return err
		}
	}
	s.out = codec.AppendAuthenticationOK(s.out)
	if password == "" { // RisingWave sends no key after a password
		s.out = codec.AppendBackendKeyData(s.out, 1, []byte{0, 0, 0, 1})
	}
	s.out = codec.AppendParameterStatus(s.out, "client_encoding", "UTF8")
	s.out = codec.AppendParameterStatus(s.out, "standard_conforming_strings", "on")
	s.out = codec.AppendParameterStatus(s.out, "server_version", "13.14.0")
	s.out = codec.AppendReadyForQuery(s.out, codec.TxIdle)
	return nil
}

func (s *session) checkPassword(user, password string) error {
	salt := []byte("salt")
	s.out = codec.AppendAuthentication(s.out, codec.AuthMD5Password, salt)
	m, err := s.next()
	if err != nil {
		return err
	}
	answer, err := codec.DecodePasswordMessage(m.Body())
	if err != nil || string(answer) != upstream.AnswerMD5(upstream.HashMD5(password, user), salt) {
		return pgerr.New(pgerr.InvalidPassword, "Invalid password", "")
	}
	return nil
}

// handle returns an error only to end the session.
func (s *session) handle(m codec.Message) error {
	var err error
	switch t := m.Type(); {
	case t == codec.TypeTerminate:
		return ErrHangUp
	case t == codec.TypeQuery:
		err = s.query(m.Body())
	case t == codec.TypeSync:
		s.skipping = false
	case !s.skipping:
		err = s.extended(m)
		s.skipping = err != nil
	}
	if errors.Is(err, ErrHangUp) {
		return err
	}
	if err != nil {
		s.out = pgerr.Append(s.out, pgerr.From(err, pgerr.InternalError))
	}
	if m.Type() == codec.TypeQuery || m.Type() == codec.TypeSync {
		s.out = codec.AppendReadyForQuery(s.out, codec.TxIdle)
	}
	return nil
}

func (s *session) query(body []byte) error {
	sql, err := codec.DecodeQuery(body)
	if err != nil {
		return err
	}
	statements := router.Analyze(sql, router.Dialect{}).Statements
	if len(statements) <= 1 {
		return s.execute(string(sql), true)
	}
	for _, st := range statements {
		if err := s.execute(string(sql[st.Start:st.End]), true); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) extended(m codec.Message) error {
	switch m.Type() {
	case codec.TypeParse:
		parse, err := codec.DecodeParse(m.Body())
		s.statements[string(parse.Name)], s.out = string(parse.Query), codec.AppendParseComplete(s.out)
		return err
	case codec.TypeBind:
		bind, err := codec.DecodeBind(m.Body())
		s.portals[string(bind.Portal)], s.out = s.statements[string(bind.Statement)], codec.AppendBindComplete(s.out)
		return err
	case codec.TypeDescribe:
		target, err := codec.DecodeDescribe(m.Body())
		sql := s.portals[string(target.Name)]
		if target.Kind == codec.KindStatement {
			sql, s.out = s.statements[string(target.Name)], codec.AppendParameterDescription(s.out, nil)
		}
		if !s.describe(sql) {
			s.out = codec.AppendNoData(s.out)
		}
		return err
	case codec.TypeExecute:
		execute, err := codec.DecodeExecute(m.Body())
		if err != nil {
			return err
		}
		return s.execute(s.portals[string(execute.Portal)], false)
	case codec.TypeClose:
		s.out = codec.AppendCloseComplete(s.out)
	}
	return nil
}

// describe sends a statement's columns, and reports whether it has any.
func (s *session) describe(sql string) bool {
	var columns []codec.Column
	for _, name := range columnsOf(scan(sql)) {
		columns = append(columns, codec.Column{Name: []byte(name), TypeOID: varcharOID, TypeSize: -1, TypeModifier: -1})
	}
	if columns != nil {
		s.out = codec.AppendRowDescription(s.out, columns...)
	}
	return columns != nil
}

func (s *session) execute(sql string, describe bool) error {
	if router.Scan([]byte(sql)) == router.Empty {
		s.out = codec.AppendEmptyQueryResponse(s.out)
		return nil
	}
	result, err := s.server.run(s, sql)
	if err != nil {
		return err
	}
	if result.notice != "" {
		s.out = pgerr.AppendNotice(s.out, &pgconn.Notice{Message: result.notice})
	}
	if describe {
		s.describe(sql)
	}
	for _, row := range result.rows {
		s.out = codec.AppendDataRow(s.out, row...)
	}
	s.out = codec.AppendCommandComplete(s.out, result.tag)
	return nil
}
