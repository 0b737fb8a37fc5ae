package codec_test

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/pgshunt/pgshunt/codec"
)

func codecSeeds() [][]byte {
	row, formats := [][]byte{[]byte("a"), nil, {}}, []codec.Format{codec.FormatBinary}
	return [][]byte{
		codec.AppendQuery(nil, "SELECT 1"),
		codec.AppendParse(nil, "s", "SELECT $1", []uint32{23}),
		codec.AppendBind(nil, "p", "s", formats, row, formats),
		codec.AppendDescribe(nil, codec.KindPortal, "p"),
		codec.AppendExecute(nil, "p", 1),
		codec.AppendFunctionCall(nil, 1, formats, row, codec.FormatText),
		codec.AppendSASLInitialResponse(nil, "SCRAM-SHA-256", []byte("n,,")),
		codec.AppendSync(nil),
		codec.AppendAuthenticationSASL(nil, "A", "B"),
		codec.AppendNegotiateProtocolVersion(nil, codec.Version30, "_pq_.x"),
		codec.AppendRowDescription(nil, codec.Column{Name: []byte("c")}),
		codec.AppendDataRow(nil, row...),
		codec.AppendErrorResponse(nil, codec.Field{Type: codec.FieldMessage, Value: "m"}),
		codec.AppendNotificationResponse(nil, 1, "c", "p"),
		codec.AppendCopyResponse(nil, codec.TypeCopyInResponse, codec.FormatText, formats),
		codec.AppendReadyForQuery(nil, codec.TxIdle),
	}
}

// FuzzFramer checks that streaming in chunks of any size finds the messages, and
// the error, that taking them whole does.
func FuzzFramer(f *testing.F) {
	for chunk := range uint8(8) {
		f.Add(slices.Concat(codecSeeds()...), chunk, chunk%2 == 0)
	}
	f.Add([]byte("Q\x7f\xff\xff\xffx"), uint8(1), true)
	f.Add([]byte("D\x00\x00\x00\x03"), uint8(1), false)
	f.Fuzz(func(t *testing.T, input []byte, chunkSize uint8, frontend bool) {
		framer := codec.NewBackendFramer(1 << 16)
		if frontend {
			framer = codec.NewFrontendFramer(1 << 16)
		}
		var whole [][]byte
		var wholeErr error
		rest := input
		for m, err := range framer.Messages(&rest) {
			if wholeErr = err; err == nil {
				whole = append(whole, m)
			}
		}
		if !bytes.Equal(append(slices.Concat(whole...), rest...), input) {
			t.Fatal("bytes were lost")
		}
		if _, err := framer.Next(rest); err == nil || errors.Is(err, codec.ErrIncomplete) != (wholeErr == nil) {
			t.Fatalf("Next gives %v where Messages gave %v", err, wholeErr)
		}
		streamed, err := streamMessages(framer, input, int(chunkSize)+1)
		if !slices.EqualFunc(streamed, whole, bytes.Equal) || (err == nil) != (wholeErr == nil) {
			t.Fatalf("streamed %q, %v; whole %q, %v", streamed, err, whole, wholeErr)
		}
	})
}

func streamMessages(framer codec.Framer, input []byte, chunkSize int) (messages [][]byte, _ error) {
	var unread, current []byte
	for chunk := range slices.Chunk(input, chunkSize) {
		for unread = append(unread, chunk...); len(unread) > 0; {
			if framer.Remaining() == 0 {
				h, err := framer.Peek(unread)
				if errors.Is(err, codec.ErrIncomplete) {
					break
				}
				if err != nil {
					return messages, err
				}
				framer.Begin(h)
			}
			n := framer.Advance(len(unread))
			current, unread = append(current, unread[:n]...), unread[n:]
			if framer.Remaining() == 0 {
				messages, current = append(messages, current), nil
			}
		}
	}
	return messages, nil
}

// FuzzStartupPacket checks that a packet is incomplete until its last byte, and
// that one which decodes encodes to the same bytes.
func FuzzStartupPacket(f *testing.F) {
	f.Add(codec.AppendStartupMessage(nil, codec.Version32, codec.Parameter{Name: "user", Value: "u"}, codec.Parameter{Name: "a"}))
	f.Add(codec.AppendCancelRequest(nil, 1, []byte("keys")))
	f.Add(codec.AppendSSLRequest(nil))
	f.Add([]byte("\x16\x03\x01\x02\x00"))
	f.Fuzz(func(t *testing.T, input []byte) {
		packet, err := codec.NextStartupPacket(input)
		if err != nil {
			return
		}
		if len(packet) > codec.MaxStartupPacket || codec.IsTLSHandshake(packet) {
			t.Fatalf("accepted %q", packet)
		}
		for n := range packet {
			if _, err := codec.NextStartupPacket(input[:n]); !errors.Is(err, codec.ErrIncomplete) {
				t.Fatalf("%d bytes: %v", n, err)
			}
		}
		again := []byte(packet)
		if key, err := codec.DecodeCancelRequest(packet.Body()); err == nil {
			again = codec.AppendCancelRequest(nil, key.ProcessID, key.SecretKey)
		} else if m, err := codec.DecodeStartupMessage(packet.Body()); err == nil {
			var params []codec.Parameter
			for name, value := range m.Parameters() {
				params = append(params, codec.Parameter{Name: string(name), Value: string(value)})
			}
			again = codec.AppendStartupMessage(nil, m.Version, params...)
		}
		if !bytes.Equal(again, packet) {
			t.Fatalf("%q became %q", packet, again)
		}
	})
}

// FuzzMessages gives a body to every decoder. Each must call it malformed or
// encode it back to the same bytes.
func FuzzMessages(f *testing.F) {
	for _, seed := range codecSeeds() {
		f.Add(codec.Message(seed).Body())
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		fuzzFrontendBody(t, body)
		fuzzBackendBody(t, body)
	})
}

func sameBody[M any](t *testing.T, body []byte, decode func([]byte) (M, error), encode func([]byte, M) []byte) {
	t.Helper()
	m, err := decode(body)
	if errors.Is(err, codec.ErrMalformed) {
		return
	}
	const before = "kept"
	encoded, kept := bytes.CutPrefix(encode([]byte(before), m), []byte(before))
	if err != nil || !kept || !bytes.Equal(encoded, codec.AppendMessage(nil, codec.Message(encoded).Type(), body)) {
		t.Fatalf("%T: %q became %q, %v", m, body, encoded, err)
	}
}

func listOf[E any](list interface {
	Len() int
	At(int) E
},
) []E {
	elements := make([]E, list.Len())
	for i := range elements {
		elements[i] = list.At(i)
	}
	return elements
}

func fuzzFrontendBody(t *testing.T, body []byte) {
	t.Helper()
	sameBody(t, body, codec.DecodeQuery, codec.AppendQuery)
	sameBody(t, body, codec.DecodeCopyFail, codec.AppendCopyFail)
	sameBody(t, body, codec.DecodePasswordMessage, codec.AppendPasswordMessage)
	sameBody(t, body, codec.DecodeParse, func(b []byte, m codec.Parse) []byte {
		return codec.AppendParse(b, m.Name, m.Query, listOf(m.ParamOIDs))
	})
	sameBody(t, body, codec.DecodeBind, func(b []byte, m codec.Bind) []byte {
		return codec.AppendBind(b, m.Portal, m.Statement, listOf(m.ParamFormats), m.Params.AppendTo(nil), listOf(m.ResultFormats))
	})
	sameBody(t, body, codec.DecodeExecute, func(b []byte, m codec.Execute) []byte { return codec.AppendExecute(b, m.Portal, m.MaxRows) })
	sameBody(t, body, codec.DecodeDescribe, func(b []byte, m codec.Object) []byte { return codec.AppendDescribe(b, m.Kind, m.Name) })
	sameBody(t, body, codec.DecodeClose, func(b []byte, m codec.Object) []byte { return codec.AppendClose(b, m.Kind, m.Name) })
	sameBody(t, body, codec.DecodeFunctionCall, func(b []byte, m codec.FunctionCall) []byte {
		return codec.AppendFunctionCall(b, m.Function, listOf(m.ArgFormats), m.Args.AppendTo(nil), m.ResultFormat)
	})
	sameBody(t, body, codec.DecodeSASLInitialResponse, func(b []byte, m codec.SASLInitialResponse) []byte {
		return codec.AppendSASLInitialResponse(b, string(m.Mechanism), m.Data)
	})
}

func fuzzBackendBody(t *testing.T, body []byte) {
	t.Helper()
	stringsOf := func(list codec.Strings) (all []string) {
		for s := range list.All() {
			all = append(all, string(s))
		}
		return all
	}
	sameBody(t, body, codec.DecodeReadyForQuery, codec.AppendReadyForQuery)
	sameBody(t, body, codec.DecodeCommandComplete, codec.AppendCommandComplete)
	sameBody(t, body, codec.DecodeFunctionCallResponse, codec.AppendFunctionCallResponse)
	sameBody(t, body, codec.DecodeDataRow, func(b []byte, m codec.Values) []byte { return codec.AppendDataRow(b, m.AppendTo(nil)...) })
	viewed, viewErr := codec.DecodeDataRow(body)
	var err error
	split := slices.Collect(codec.DataRowValues(body, &err))
	if (err == nil) != (viewErr == nil) || err == nil && !reflect.DeepEqual(split, viewed.AppendTo(nil)) {
		t.Fatalf("%q splits into %q, %v, and decodes with %v", body, split, err, viewErr)
	}
	sameBody(t, body, codec.DecodeFields, func(b []byte, m codec.Fields) []byte { return codec.AppendErrorResponse(b, m.Clone()...) })
	sameBody(t, body, codec.DecodeParameterDescription, func(b []byte, m codec.OIDs) []byte {
		return codec.AppendParameterDescription(b, listOf(m))
	})
	sameBody(t, body, codec.DecodeAuthentication, func(b []byte, m codec.Authentication) []byte {
		if m.Type == codec.AuthSASL {
			return codec.AppendAuthenticationSASL(b, stringsOf(m.Mechanisms)...)
		}
		return codec.AppendAuthentication(b, m.Type, m.Data)
	})
	sameBody(t, body, codec.DecodeBackendKeyData, func(b []byte, m codec.BackendKey) []byte {
		return codec.AppendBackendKeyData(b, m.ProcessID, m.SecretKey)
	})
	sameBody(t, body, codec.DecodeNegotiateProtocolVersion, func(b []byte, m codec.NegotiateProtocolVersion) []byte {
		return codec.AppendNegotiateProtocolVersion(b, m.Newest, stringsOf(m.Unrecognized)...)
	})
	sameBody(t, body, codec.DecodeRowDescription, func(b []byte, m codec.RowDescription) []byte {
		var columns []codec.Column
		for _, c := range m.All() {
			columns = append(columns, c)
		}
		return codec.AppendRowDescription(b, columns...)
	})
	sameBody(t, body, codec.DecodeParameterStatus, func(b []byte, m codec.ParameterStatus) []byte {
		return codec.AppendParameterStatus(b, m.Name, m.Value)
	})
	sameBody(t, body, codec.DecodeNotificationResponse, func(b []byte, m codec.NotificationResponse) []byte {
		return codec.AppendNotificationResponse(b, m.ProcessID, m.Channel, m.Payload)
	})
	sameBody(t, body, codec.DecodeCopyResponse, func(b []byte, m codec.CopyResponse) []byte {
		return codec.AppendCopyResponse(b, codec.TypeCopyInResponse, m.Format, listOf(m.ColumnFormats))
	})
}
