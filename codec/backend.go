package codec

import (
	"encoding/binary"
	"iter"
	"slices"

	"github.com/pgshunt/pgshunt/codec/internal/wire"
)

// TxStatus is the transaction state that a ReadyForQuery reports.
type TxStatus byte

// The transaction states.
const (
	TxIdle   TxStatus = 'I'
	TxOpen   TxStatus = 'T'
	TxFailed TxStatus = 'E'
)

// DecodeReadyForQuery decodes a ReadyForQuery.
func DecodeReadyForQuery(body []byte) (TxStatus, error) {
	if len(body) == 1 {
		switch status := TxStatus(body[0]); status {
		case TxIdle, TxOpen, TxFailed:
			return status, nil
		}
	}
	return 0, malformed("ReadyForQuery")
}

// AppendReadyForQuery appends a ReadyForQuery.
func AppendReadyForQuery(dst []byte, status TxStatus) []byte {
	return append(AppendHeader(dst, TypeReadyForQuery, 1), byte(status))
}

// Column describes one column of a result.
type Column struct {
	Name []byte
	// TableOID and Attribute are zero unless the column comes straight from a table.
	TableOID     uint32
	Attribute    int16
	TypeOID      uint32
	TypeSize     int16
	TypeModifier int32
	Format       Format
}

// RowDescription is a view of a result's columns.
type RowDescription struct {
	raw   []byte
	count int
}

// DecodeRowDescription decodes a RowDescription.
func DecodeRowDescription(body []byte) (RowDescription, error) {
	r := wire.NewReader(body)
	m := RowDescription{count: int(r.Uint16()), raw: r.Unread()}
	for i := 0; i < m.count && r.OK(); i++ {
		readColumn(&r)
	}
	return m, check(&r, "RowDescription")
}

// Len returns the number of columns.
func (m RowDescription) Len() int { return m.count }

// All yields each column with its index.
func (m RowDescription) All() iter.Seq2[int, Column] {
	return func(yield func(int, Column) bool) {
		r := wire.NewReader(m.raw)
		for i := range m.count {
			if !yield(i, readColumn(&r)) {
				return
			}
		}
	}
}

func readColumn(r *wire.Reader) Column {
	return Column{
		Name:         r.CString(),
		TableOID:     r.Uint32(),
		Attribute:    int16(r.Uint16()),
		TypeOID:      r.Uint32(),
		TypeSize:     int16(r.Uint16()),
		TypeModifier: int32(r.Uint32()),
		Format:       Format(r.Uint16()),
	}
}

// AppendRowDescription appends a RowDescription.
func AppendRowDescription(dst []byte, columns ...Column) []byte {
	dst, at := begin(dst, TypeRowDescription)
	dst = wire.AppendUint16(dst, uint16(len(columns)))
	for _, c := range columns {
		dst = wire.AppendCString(dst, c.Name)
		dst = wire.AppendUint32(dst, c.TableOID)
		dst = wire.AppendUint16(dst, uint16(c.Attribute))
		dst = wire.AppendUint32(dst, c.TypeOID)
		dst = wire.AppendUint16(dst, uint16(c.TypeSize))
		dst = wire.AppendUint32(dst, uint32(c.TypeModifier))
		dst = wire.AppendUint16(dst, uint16(c.Format))
	}
	return finish(dst, at)
}

var errMalformedDataRow = malformed("DataRow")

// DecodeDataRow decodes a DataRow.
func DecodeDataRow(body []byte) (Values, error) {
	if len(body) >= 2 {
		row := Values{raw: body[2:], count: int(binary.BigEndian.Uint16(body))}
		if measureValues(row.raw, row.count) == len(row.raw) {
			return row, nil
		}
	}
	return Values{}, errMalformedDataRow
}

// DataRowValues yields a DataRow's values, nil for NULL, and sets *err if it finds
// the row malformed. It checks the row as it goes rather than first, so it is the
// faster way to read many rows.
func DataRowValues(body []byte, err *error) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if len(body) < 2 {
			*err = errMalformedDataRow
			return
		}
		// This is valueAt, shaped for the compiler: with no spare capacity, and
		// offsets that cannot overflow, few bounds checks are left in the loop.
		row, size := slices.Clip(body), uint64(len(body))
		offset, left := uint64(2), int(binary.BigEndian.Uint16(row))
		for ; left > 0 && offset+lengthSize <= size; left-- {
			start := offset + lengthSize
			n := binary.BigEndian.Uint32(row[offset:start])
			var value []byte
			if offset = start + uint64(n); offset <= size {
				value = row[start:offset:offset]
			} else if offset = start; n != nullLength {
				break
			}
			if !yield(value) {
				return
			}
		}
		if left > 0 || offset != size {
			*err = errMalformedDataRow
		}
	}
}

// AppendDataRow appends a DataRow. A nil value is NULL.
func AppendDataRow(dst []byte, values ...[]byte) []byte {
	dst, at := begin(dst, TypeDataRow)
	return finish(appendValues(dst, values), at)
}

// DecodeCommandComplete returns the command tag, such as "INSERT 0 1".
func DecodeCommandComplete(body []byte) ([]byte, error) {
	return decodeStringMessage(body, "CommandComplete")
}

// AppendCommandComplete appends a CommandComplete.
func AppendCommandComplete[T Text](dst []byte, tag T) []byte {
	return appendStringMessage(dst, TypeCommandComplete, tag)
}

// ParameterStatus reports the current value of a setting.
type ParameterStatus struct{ Name, Value []byte }

// DecodeParameterStatus decodes a ParameterStatus.
func DecodeParameterStatus(body []byte) (ParameterStatus, error) {
	r := wire.NewReader(body)
	m := ParameterStatus{Name: r.CString(), Value: r.CString()}
	return m, check(&r, "ParameterStatus")
}

// AppendParameterStatus appends a ParameterStatus.
func AppendParameterStatus[N, V Text](dst []byte, name N, value V) []byte {
	dst, at := begin(dst, TypeParameterStatus)
	return finish(wire.AppendCString(wire.AppendCString(dst, name), value), at)
}

// DecodeParameterDescription returns the types of a statement's parameters.
func DecodeParameterDescription(body []byte) (OIDs, error) {
	r := wire.NewReader(body)
	oids := readOIDs(&r)
	return oids, check(&r, "ParameterDescription")
}

// AppendParameterDescription appends a ParameterDescription.
func AppendParameterDescription(dst []byte, oids []uint32) []byte {
	dst, at := begin(dst, TypeParameterDescription)
	return finish(appendOIDs(dst, oids), at)
}

// NotificationResponse delivers a NOTIFY.
type NotificationResponse struct {
	ProcessID        uint32
	Channel, Payload []byte
}

// DecodeNotificationResponse decodes a NotificationResponse.
func DecodeNotificationResponse(body []byte) (NotificationResponse, error) {
	r := wire.NewReader(body)
	m := NotificationResponse{ProcessID: r.Uint32(), Channel: r.CString(), Payload: r.CString()}
	return m, check(&r, "NotificationResponse")
}

// AppendNotificationResponse appends a NotificationResponse.
func AppendNotificationResponse[C, P Text](dst []byte, processID uint32, channel C, payload P) []byte {
	dst, at := begin(dst, TypeNotificationResponse)
	dst = wire.AppendUint32(dst, processID)
	return finish(wire.AppendCString(wire.AppendCString(dst, channel), payload), at)
}

// CopyResponse is the content of a CopyInResponse, CopyOutResponse or CopyBothResponse.
type CopyResponse struct {
	Format        Format
	ColumnFormats Formats
}

// DecodeCopyResponse decodes any of the three messages that start a COPY.
func DecodeCopyResponse(body []byte) (CopyResponse, error) {
	r := wire.NewReader(body)
	m := CopyResponse{Format: Format(r.Byte()), ColumnFormats: readFormats(&r)}
	return m, check(&r, "COPY response")
}

// AppendCopyResponse appends a message of type t: [TypeCopyInResponse],
// [TypeCopyOutResponse] or [TypeCopyBothResponse].
func AppendCopyResponse(dst []byte, t Type, format Format, columnFormats []Format) []byte {
	dst, at := begin(dst, t)
	return finish(appendFormats(append(dst, byte(format)), columnFormats), at)
}

// DecodeFunctionCallResponse returns the function's result, nil for NULL.
func DecodeFunctionCallResponse(body []byte) ([]byte, error) {
	r := wire.NewReader(body)
	result := readValue(&r)
	return result, check(&r, "FunctionCallResponse")
}

// AppendFunctionCallResponse appends a FunctionCallResponse. A nil result is NULL.
func AppendFunctionCallResponse(dst, result []byte) []byte {
	dst, at := begin(dst, TypeFunctionCallResponse)
	return finish(appendValue(dst, result), at)
}

// AppendParseComplete appends a ParseComplete.
func AppendParseComplete(dst []byte) []byte { return AppendHeader(dst, TypeParseComplete, 0) }

// AppendBindComplete appends a BindComplete.
func AppendBindComplete(dst []byte) []byte { return AppendHeader(dst, TypeBindComplete, 0) }

// AppendCloseComplete appends a CloseComplete.
func AppendCloseComplete(dst []byte) []byte { return AppendHeader(dst, TypeCloseComplete, 0) }

// AppendNoData appends a NoData.
func AppendNoData(dst []byte) []byte { return AppendHeader(dst, TypeNoData, 0) }

// AppendPortalSuspended appends a PortalSuspended.
func AppendPortalSuspended(dst []byte) []byte { return AppendHeader(dst, TypePortalSuspended, 0) }

// AppendEmptyQueryResponse appends an EmptyQueryResponse.
func AppendEmptyQueryResponse(dst []byte) []byte { return AppendHeader(dst, TypeEmptyQueryResponse, 0) }
