package codec

import "github.com/pgshunt/pgshunt/codec/internal/wire"

// DecodeQuery returns a Query's SQL text.
func DecodeQuery(body []byte) ([]byte, error) { return decodeStringMessage(body, "Query") }

// AppendQuery appends a Query.
func AppendQuery[T Text](dst []byte, sql T) []byte { return appendStringMessage(dst, TypeQuery, sql) }

// Parse prepares a statement. An empty Name is the unnamed statement.
type Parse struct {
	Name, Query []byte
	ParamOIDs   OIDs
}

// DecodeParse decodes a Parse.
func DecodeParse(body []byte) (m Parse, err error) {
	r := wire.NewReader(body)
	m.Name = r.CString()
	m.Query = r.CString()
	m.ParamOIDs = readOIDs(&r)
	return m, check(&r, "Parse")
}

// DecodeParsePrefix returns the statement name from the start of a Parse body,
// and the rest of prefix, where the SQL text begins. It returns [ErrIncomplete]
// if prefix ends inside the name; for a whole body, that means malformed.
func DecodeParsePrefix(prefix []byte) (name, rest []byte, err error) {
	r := wire.NewReader(prefix)
	if name = r.CString(); !r.OK() {
		return nil, nil, ErrIncomplete
	}
	return name, r.Unread(), nil
}

// AppendParse appends a Parse. A zero or missing OID lets the server infer the type.
func AppendParse[N, Q Text](dst []byte, name N, query Q, paramOIDs []uint32) []byte {
	dst, at := begin(dst, TypeParse)
	dst = wire.AppendCString(wire.AppendCString(dst, name), query)
	return finish(appendOIDs(dst, paramOIDs), at)
}

// Bind makes a portal from a prepared statement and parameter values.
type Bind struct {
	Portal, Statement []byte
	ParamFormats      Formats
	Params            Values
	ResultFormats     Formats
}

// DecodeBind decodes a Bind.
func DecodeBind(body []byte) (m Bind, err error) {
	r := wire.NewReader(body)
	m.Portal = r.CString()
	m.Statement = r.CString()
	m.ParamFormats = readFormats(&r)
	m.Params = readValues(&r)
	m.ResultFormats = readFormats(&r)
	if !m.ParamFormats.fits(m.Params.Len()) {
		r.Fail()
	}
	return m, check(&r, "Bind")
}

// DecodeBindPrefix returns the two names from the start of a Bind body, and the
// rest of prefix. It returns [ErrIncomplete] if prefix ends inside a name; for a
// whole body, that means malformed.
func DecodeBindPrefix(prefix []byte) (portal, statement, rest []byte, err error) {
	r := wire.NewReader(prefix)
	if portal, statement = r.CString(), r.CString(); !r.OK() {
		return nil, nil, nil, ErrIncomplete
	}
	return portal, statement, r.Unread(), nil
}

// AppendBind appends a Bind. A nil parameter is NULL.
func AppendBind[P, S Text](dst []byte, portal P, statement S, paramFormats []Format, params [][]byte, resultFormats []Format) []byte {
	dst, at := begin(dst, TypeBind)
	dst = wire.AppendCString(wire.AppendCString(dst, portal), statement)
	dst = appendValues(appendFormats(dst, paramFormats), params)
	return finish(appendFormats(dst, resultFormats), at)
}

// Execute runs a portal. A MaxRows of zero or less means no limit.
type Execute struct {
	Portal  []byte
	MaxRows int32
}

// DecodeExecute decodes an Execute.
func DecodeExecute(body []byte) (Execute, error) {
	r := wire.NewReader(body)
	m := Execute{Portal: r.CString(), MaxRows: int32(r.Uint32())}
	return m, check(&r, "Execute")
}

// AppendExecute appends an Execute.
func AppendExecute[T Text](dst []byte, portal T, maxRows int32) []byte {
	dst, at := begin(dst, TypeExecute)
	return finish(wire.AppendUint32(wire.AppendCString(dst, portal), uint32(maxRows)), at)
}

// ObjectKind says what a Describe or Close refers to.
type ObjectKind byte

// The kinds of object.
const (
	KindStatement ObjectKind = 'S'
	KindPortal    ObjectKind = 'P'
)

// Object is the content of a Describe or Close.
type Object struct {
	Kind ObjectKind
	Name []byte
}

// DecodeDescribe decodes a Describe.
func DecodeDescribe(body []byte) (Object, error) { return decodeObject(body, "Describe") }

// AppendDescribe appends a Describe.
func AppendDescribe[T Text](dst []byte, kind ObjectKind, name T) []byte {
	return appendObject(dst, TypeDescribe, kind, name)
}

// DecodeClose decodes a Close.
func DecodeClose(body []byte) (Object, error) { return decodeObject(body, "Close") }

// AppendClose appends a Close.
func AppendClose[T Text](dst []byte, kind ObjectKind, name T) []byte {
	return appendObject(dst, TypeClose, kind, name)
}

func decodeObject(body []byte, name string) (Object, error) {
	r := wire.NewReader(body)
	m := Object{Kind: ObjectKind(r.Byte()), Name: r.CString()}
	if m.Kind != KindStatement && m.Kind != KindPortal {
		r.Fail()
	}
	return m, check(&r, name)
}

func appendObject[T Text](dst []byte, t Type, kind ObjectKind, name T) []byte {
	dst, at := begin(dst, t)
	return finish(wire.AppendCString(append(dst, byte(kind)), name), at)
}

// AppendSync appends a Sync.
func AppendSync(dst []byte) []byte { return AppendHeader(dst, TypeSync, 0) }

// AppendFlush appends a Flush.
func AppendFlush(dst []byte) []byte { return AppendHeader(dst, TypeFlush, 0) }

// AppendTerminate appends a Terminate.
func AppendTerminate(dst []byte) []byte { return AppendHeader(dst, TypeTerminate, 0) }

// DecodeCopyFail returns the reason a CopyFail gives.
func DecodeCopyFail(body []byte) ([]byte, error) { return decodeStringMessage(body, "CopyFail") }

// AppendCopyFail appends a CopyFail.
func AppendCopyFail[T Text](dst []byte, reason T) []byte {
	return appendStringMessage(dst, TypeCopyFail, reason)
}

// FunctionCall calls a function by OID, as libpq's large-object interface does.
type FunctionCall struct {
	Function     uint32
	ArgFormats   Formats
	Args         Values
	ResultFormat Format
}

// DecodeFunctionCall decodes a FunctionCall.
func DecodeFunctionCall(body []byte) (FunctionCall, error) {
	r := wire.NewReader(body)
	m := FunctionCall{
		Function:     r.Uint32(),
		ArgFormats:   readFormats(&r),
		Args:         readValues(&r),
		ResultFormat: Format(r.Uint16()),
	}
	if !m.ArgFormats.fits(m.Args.Len()) {
		r.Fail()
	}
	return m, check(&r, "FunctionCall")
}

// AppendFunctionCall appends a FunctionCall. A nil argument is NULL.
func AppendFunctionCall(dst []byte, function uint32, argFormats []Format, args [][]byte, resultFormat Format) []byte {
	dst, at := begin(dst, TypeFunctionCall)
	dst = appendValues(appendFormats(wire.AppendUint32(dst, function), argFormats), args)
	return finish(wire.AppendUint16(dst, uint16(resultFormat)), at)
}
