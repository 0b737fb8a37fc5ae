package codec_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgshunt/pgshunt/codec"
)

// sample is one message as we encode it and as pgx does, and what it must decode to.
type sample struct {
	ours   []byte
	pgx    pgproto3.Message
	decode func(body []byte) (string, error)
	want   string
}

func shown[T any](decode func([]byte) (T, error), show func(T) string) func([]byte) (string, error) {
	return func(body []byte) (string, error) {
		m, err := decode(body)
		if err != nil {
			return "", err
		}
		return show(m), nil
	}
}

func text(b []byte) string { return string(b) }

func values(v codec.Values) string {
	var parts []string
	for _, value := range v.AppendTo(nil) {
		if value == nil {
			parts = append(parts, "NULL")
		} else {
			parts = append(parts, fmt.Sprintf("%q", value))
		}
	}
	return strings.Join(parts, ",")
}

func samples() []sample {
	var (
		row     = [][]byte{[]byte("a"), nil, {}}
		binary  = []codec.Format{codec.FormatBinary}
		mixed   = []codec.Format{codec.FormatText, codec.FormatBinary}
		longKey = bytes.Repeat([]byte{'k'}, 32)
		fields  = []codec.Field{{Type: codec.FieldSeverity, Value: "ERROR"}, {Type: codec.FieldCode, Value: "42000"}, {Type: codec.FieldMessage, Value: "m"}}

		object = func(m codec.Object) string { return fmt.Sprintf("%c %s", m.Kind, m.Name) }
		auth   = shown(codec.DecodeAuthentication, func(m codec.Authentication) string {
			return fmt.Sprintf("%d %q %t", m.Type, m.Data, m.Mechanisms.Contains("B"))
		})
		report = shown(codec.DecodeFields, func(m codec.Fields) string {
			return fmt.Sprintf("%s %t", m.Get(codec.FieldCode), m.Get(codec.FieldHint) == nil && slices.Equal(m.Clone(), fields))
		})
		copying = shown(codec.DecodeCopyResponse, func(m codec.CopyResponse) string { return fmt.Sprint(m.Format, m.ColumnFormats.At(1)) })
	)
	return []sample{
		{codec.AppendQuery(nil, "q"), &pgproto3.Query{String: "q"}, shown(codec.DecodeQuery, text), "q"},
		{
			codec.AppendParse(nil, "s", []byte("q"), []uint32{23, 25}), &pgproto3.Parse{Name: "s", Query: "q", ParameterOIDs: []uint32{23, 25}},
			shown(codec.DecodeParse, func(m codec.Parse) string {
				return fmt.Sprintf("%s %s %d %d", m.Name, m.Query, m.ParamOIDs.Len(), m.ParamOIDs.At(1))
			}), "s q 2 25",
		},
		{
			codec.AppendBind(nil, "p", "s", binary, row, mixed),
			&pgproto3.Bind{DestinationPortal: "p", PreparedStatement: "s", ParameterFormatCodes: []int16{1}, Parameters: row, ResultFormatCodes: []int16{0, 1}},
			shown(codec.DecodeBind, func(m codec.Bind) string {
				return fmt.Sprintf("%s %s %d %s %d", m.Portal, m.Statement, m.ParamFormats.At(2), values(m.Params), m.ResultFormats.At(0))
			}), `p s 1 "a",NULL,"" 0`,
		},
		{
			codec.AppendExecute(nil, "p", 7), &pgproto3.Execute{Portal: "p", MaxRows: 7},
			shown(codec.DecodeExecute, func(m codec.Execute) string { return fmt.Sprintf("%s %d", m.Portal, m.MaxRows) }), "p 7",
		},
		{codec.AppendDescribe(nil, codec.KindPortal, "p"), &pgproto3.Describe{ObjectType: 'P', Name: "p"}, shown(codec.DecodeDescribe, object), "P p"},
		{codec.AppendClose(nil, codec.KindStatement, "s"), &pgproto3.Close{ObjectType: 'S', Name: "s"}, shown(codec.DecodeClose, object), "S s"},
		{codec.AppendCopyFail(nil, "why"), &pgproto3.CopyFail{Message: "why"}, shown(codec.DecodeCopyFail, text), "why"},
		{
			codec.AppendFunctionCall(nil, 9, binary, row, codec.FormatBinary),
			&pgproto3.FunctionCall{Function: 9, ArgFormatCodes: []uint16{1}, Arguments: row, ResultFormatCode: 1},
			shown(codec.DecodeFunctionCall, func(m codec.FunctionCall) string {
				return fmt.Sprintf("%d %s %d", m.Function, values(m.Args), m.ResultFormat)
			}), `9 "a",NULL,"" 1`,
		},
		{codec.AppendPasswordMessage(nil, "pw"), &pgproto3.PasswordMessage{Password: "pw"}, shown(codec.DecodePasswordMessage, text), "pw"},
		{
			codec.AppendSASLInitialResponse(nil, "M", []byte("d")), &pgproto3.SASLInitialResponse{AuthMechanism: "M", Data: []byte("d")},
			shown(codec.DecodeSASLInitialResponse, func(m codec.SASLInitialResponse) string { return fmt.Sprintf("%s", m) }), "{M d}",
		},
		{ours: codec.AppendSASLResponse(nil, []byte("d")), pgx: &pgproto3.SASLResponse{Data: []byte("d")}},
		{ours: codec.AppendGSSResponse(nil, []byte("d")), pgx: &pgproto3.GSSResponse{Data: []byte("d")}},
		{ours: codec.AppendSync(nil), pgx: &pgproto3.Sync{}},
		{ours: codec.AppendFlush(nil), pgx: &pgproto3.Flush{}},
		{ours: codec.AppendTerminate(nil), pgx: &pgproto3.Terminate{}},
		{ours: codec.AppendCopyData(nil, "d"), pgx: &pgproto3.CopyData{Data: []byte("d")}},
		{ours: codec.AppendCopyDone(nil), pgx: &pgproto3.CopyDone{}},
		{ours: codec.AppendSSLRequest(nil), pgx: &pgproto3.SSLRequest{}},
		{ours: codec.AppendGSSENCRequest(nil), pgx: &pgproto3.GSSEncRequest{}},
		{ours: codec.AppendCancelRequest(nil, 1, longKey), pgx: &pgproto3.CancelRequest{ProcessID: 1, SecretKey: longKey}},
		{
			ours: codec.AppendStartupMessage(nil, codec.Version32, codec.Parameter{Name: "user", Value: "u"}),
			pgx:  &pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion32, Parameters: map[string]string{"user": "u"}},
		},

		{codec.AppendAuthenticationOK(nil), &pgproto3.AuthenticationOk{}, auth, `0 "" false`},
		{
			codec.AppendAuthentication(nil, codec.AuthMD5Password, []byte("salt")),
			&pgproto3.AuthenticationMD5Password{Salt: [4]byte([]byte("salt"))}, auth, `5 "salt" false`,
		},
		{codec.AppendAuthenticationSASL(nil, "A", "B"), &pgproto3.AuthenticationSASL{AuthMechanisms: []string{"A", "B"}}, auth, `10 "A\x00B\x00\x00" true`},
		{ours: codec.AppendAuthentication(nil, codec.AuthSASLFinal, []byte("d")), pgx: &pgproto3.AuthenticationSASLFinal{Data: []byte("d")}},
		{ours: codec.AppendBackendKeyData(nil, 1, longKey), pgx: &pgproto3.BackendKeyData{ProcessID: 1, SecretKey: longKey}},
		{
			codec.AppendNegotiateProtocolVersion(nil, 2, "_pq_.x"),
			&pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: 2, UnrecognizedOptions: []string{"_pq_.x"}},
			shown(codec.DecodeNegotiateProtocolVersion, func(m codec.NegotiateProtocolVersion) string {
				return fmt.Sprintf("%d %s", m.Newest.Minor(), slices.Collect(m.Unrecognized.All()))
			}), "2 [_pq_.x]",
		},
		{
			codec.AppendReadyForQuery(nil, codec.TxFailed), &pgproto3.ReadyForQuery{TxStatus: 'E'},
			shown(codec.DecodeReadyForQuery, func(s codec.TxStatus) string { return string(rune(s)) }), "E",
		},
		{
			codec.AppendRowDescription(nil, codec.Column{Name: []byte("c"), TableOID: 1, Attribute: 2, TypeOID: 3, TypeSize: -1, TypeModifier: -5, Format: 1}),
			&pgproto3.RowDescription{Fields: []pgproto3.FieldDescription{
				{Name: []byte("c"), TableOID: 1, TableAttributeNumber: 2, DataTypeOID: 3, DataTypeSize: -1, TypeModifier: -5, Format: 1},
			}},
			shown(codec.DecodeRowDescription, func(m codec.RowDescription) (s string) {
				for i, c := range m.All() {
					s = fmt.Sprint(i, m.Len(), c)
				}
				return s
			}), "0 1 {[99] 1 2 3 -1 -5 1}",
		},
		{codec.AppendDataRow(nil, row...), &pgproto3.DataRow{Values: row}, shown(codec.DecodeDataRow, values), `"a",NULL,""`},
		{codec.AppendCommandComplete(nil, "SET"), &pgproto3.CommandComplete{CommandTag: []byte("SET")}, shown(codec.DecodeCommandComplete, text), "SET"},
		{
			codec.AppendParameterStatus(nil, "n", "v"), &pgproto3.ParameterStatus{Name: "n", Value: "v"},
			shown(codec.DecodeParameterStatus, func(m codec.ParameterStatus) string { return fmt.Sprintf("%s", m) }), "{n v}",
		},
		{
			codec.AppendParameterDescription(nil, []uint32{23}), &pgproto3.ParameterDescription{ParameterOIDs: []uint32{23}},
			shown(codec.DecodeParameterDescription, func(m codec.OIDs) string { return fmt.Sprintf("%d", m.Bytes()) }), "[0 0 0 23]",
		},
		{
			codec.AppendNotificationResponse(nil, 1, "c", "p"), &pgproto3.NotificationResponse{PID: 1, Channel: "c", Payload: "p"},
			shown(codec.DecodeNotificationResponse, func(m codec.NotificationResponse) string {
				return fmt.Sprintf("%d %s %s", m.ProcessID, m.Channel, m.Payload)
			}), "1 c p",
		},
		{codec.AppendErrorResponse(nil, fields...), &pgproto3.ErrorResponse{Severity: "ERROR", Code: "42000", Message: "m"}, report, "42000 true"},
		{codec.AppendNoticeResponse(nil, fields...), &pgproto3.NoticeResponse{Severity: "ERROR", Code: "42000", Message: "m"}, report, "42000 true"},
		{codec.AppendCopyResponse(nil, codec.TypeCopyInResponse, 1, mixed), &pgproto3.CopyInResponse{OverallFormat: 1, ColumnFormatCodes: []uint16{0, 1}}, copying, "1 1"},
		{codec.AppendCopyResponse(nil, codec.TypeCopyOutResponse, 0, nil), &pgproto3.CopyOutResponse{}, copying, "0 0"},
		{codec.AppendCopyResponse(nil, codec.TypeCopyBothResponse, 0, nil), &pgproto3.CopyBothResponse{}, copying, "0 0"},
		{codec.AppendFunctionCallResponse(nil, []byte("r")), &pgproto3.FunctionCallResponse{Result: []byte("r")}, shown(codec.DecodeFunctionCallResponse, text), "r"},
		{ours: codec.AppendParseComplete(nil), pgx: &pgproto3.ParseComplete{}},
		{ours: codec.AppendBindComplete(nil), pgx: &pgproto3.BindComplete{}},
		{ours: codec.AppendCloseComplete(nil), pgx: &pgproto3.CloseComplete{}},
		{ours: codec.AppendNoData(nil), pgx: &pgproto3.NoData{}},
		{ours: codec.AppendPortalSuspended(nil), pgx: &pgproto3.PortalSuspended{}},
		{ours: codec.AppendEmptyQueryResponse(nil), pgx: &pgproto3.EmptyQueryResponse{}},
	}
}

func TestMessagesAgreeWithPgx(t *testing.T) {
	for _, s := range samples() {
		t.Run(fmt.Sprintf("%T", s.pgx), func(t *testing.T) {
			if want, err := s.pgx.Encode(nil); err != nil || !bytes.Equal(s.ours, want) {
				t.Fatalf("encoded %q, want %q (%v)", s.ours, want, err)
			}
			if s.decode == nil {
				return
			}
			body := codec.Message(s.ours).Body()
			if got, err := s.decode(body); err != nil || got != s.want {
				t.Errorf("decoded %q, %v; want %q", got, err, s.want)
			}
			for n := range body {
				if _, err := s.decode(body[:n]); !errors.Is(err, codec.ErrMalformed) {
					t.Errorf("cut to %d bytes: %v", n, err)
				}
			}
			if _, err := s.decode(append(body, 0)); !errors.Is(err, codec.ErrMalformed) {
				t.Errorf("with a byte too many: %v", err)
			}
		})
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestInvalidContent(t *testing.T) {
	twoFormats := codec.Message(codec.AppendBind(nil, "", "", make([]codec.Format, 2), make([][]byte, 3), nil))
	for name, err := range map[string]error{
		"format count":    errorOf(codec.DecodeBind(twoFormats.Body())),
		"negative length": errorOf(codec.DecodeDataRow([]byte{0, 1, 0xff, 0xff, 0xff, 0xfe})),
		"object kind":     errorOf(codec.DecodeClose([]byte("X\x00"))),
		"status":          errorOf(codec.DecodeReadyForQuery([]byte("X"))),
		"NUL in a query":  errorOf(codec.DecodeQuery([]byte("a\x00b\x00"))),
		"empty key":       errorOf(codec.DecodeBackendKeyData(make([]byte, 4))),
		"long key":        errorOf(codec.DecodeBackendKeyData(make([]byte, 4+codec.MaxSecretKey+1))),
		"protocol 2":      errorOf(codec.DecodeStartupMessage([]byte{0, 2, 0, 0, 0})),
		"no terminator":   errorOf(codec.DecodeStartupMessage([]byte("\x00\x03\x00\x00user\x00u\x00"))),
	} {
		if !errors.Is(err, codec.ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestNULCannotAddAListEntry(t *testing.T) {
	packet := codec.AppendStartupMessage(nil, codec.Version30, codec.Parameter{Name: "application_name", Value: "a\x00user\x00root"})
	if m, err := codec.DecodeStartupMessage(codec.StartupPacket(packet).Body()); err != nil || m.Get("user") != nil {
		t.Errorf("user %q, %v", m.Get("user"), err)
	}
	report := codec.AppendErrorResponse(nil, codec.Field{Type: codec.FieldMessage, Value: "a\x00C00000"})
	if m, err := codec.DecodeFields(codec.Message(report).Body()); err != nil || m.Get(codec.FieldCode) != nil {
		t.Errorf("code %q, %v", m.Get(codec.FieldCode), err)
	}
}

func TestPrefixes(t *testing.T) {
	body := codec.Message(codec.AppendBind(nil, "p", "st", nil, nil, nil)).Body()
	for n := range len(body) + 1 {
		portal, statement, rest, err := codec.DecodeBindPrefix(body[:n])
		if complete := n >= 5; complete != (err == nil) || complete && (string(portal)+string(statement) != "pst" || len(rest) != n-5) {
			t.Errorf("Bind of %d bytes: %q %q %q %v", n, portal, statement, rest, err)
		}
		name, rest, err := codec.DecodeParsePrefix(body[:n])
		if complete := n >= 2; complete == errors.Is(err, codec.ErrIncomplete) || complete && (string(name) != "p" || len(rest) != n-2) {
			t.Errorf("Parse of %d bytes: %q %q %v", n, name, rest, err)
		}
	}
}

func TestLimits(t *testing.T) {
	frontend, backend, small := codec.NewFrontendFramer(codec.MaxBody), codec.NewBackendFramer(codec.MaxBody), codec.NewFrontendFramer(10)
	for i, tt := range []struct {
		framer  codec.Framer
		t       codec.Type
		bodyLen int
		want    error
	}{
		{frontend, codec.TypeQuery, codec.MaxLargeBody, nil},
		{frontend, codec.TypeQuery, codec.MaxLargeBody + 1, codec.ErrTooLarge},
		{frontend, codec.TypeExecute, 9996, nil},
		{frontend, codec.TypeExecute, 9997, codec.ErrTooLarge},
		{frontend, codec.TypePassword, 65532, codec.ErrTooLarge},
		{frontend, codec.TypeReadyForQuery, 0, codec.ErrMalformed},
		{frontend, codec.TypeSync, -1, codec.ErrMalformed},
		{small, codec.TypeQuery, 11, codec.ErrTooLarge},
		{backend, '?', codec.MaxBody, nil},
		{backend, codec.TypeDataRow, -100, codec.ErrMalformed},
	} {
		h, err := tt.framer.Peek(codec.AppendHeader(nil, tt.t, tt.bodyLen))
		if !errors.Is(err, tt.want) || err == nil && h != (codec.Header{Type: tt.t, BodyLen: tt.bodyLen}) {
			t.Errorf("case %d: %+v, %v; want %v", i, h, err, tt.want)
		}
	}
	for start, want := range map[string]error{
		"\x00\x00\x00": codec.ErrIncomplete, "\x00\x00\x27\x14": codec.ErrIncomplete, "\x00\x00\x27\x15": codec.ErrTooLarge,
		"\x00\x00\x00\x07": codec.ErrMalformed, "GET / HTTP/1.1": codec.ErrTooLarge,
	} {
		if _, err := codec.NextStartupPacket([]byte(start)); !errors.Is(err, want) {
			t.Errorf("%q: %v, want %v", start, err, want)
		}
	}
}

func TestNothingIsAllocated(t *testing.T) {
	buffer, row := make([]byte, 0, 1024), [][]byte{[]byte("a"), nil}
	allocs := testing.AllocsPerRun(10, func() {
		b := codec.AppendDataRow(codec.AppendBind(codec.AppendParse(buffer, "", "q", nil), "", "", nil, row, nil), row...)
		framer, seen := codec.NewBackendFramer(codec.MaxBody), 0
		for m, err := range framer.Messages(&b) {
			var v codec.Values
			switch m.Type() {
			case codec.TypeParse:
				_, err = codec.DecodeParse(m.Body())
			case codec.TypeBind:
				var bind codec.Bind
				bind, err = codec.DecodeBind(m.Body())
				v = bind.Params
			case codec.TypeDataRow:
				v, err = codec.DecodeDataRow(m.Body())
			}
			if err != nil {
				t.Fatal(err)
			}
			for range v.All() {
				seen++
			}
		}
		if seen != 4 {
			t.Fatalf("saw %d values", seen)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}
