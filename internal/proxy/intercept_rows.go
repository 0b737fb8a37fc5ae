package proxy

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/intercept"
)

var typeSizes = map[intercept.Type]int16{intercept.Text: -1, intercept.Int4: 4, intercept.Int8: 8}

// describeColumns describes a claimed statement's result, in the formats of a Bind.
func describeColumns(claimed intercept.Statement, formats []codec.Format) []codec.Column {
	names := claimed.Columns()
	types := slices.Repeat([]intercept.Type{intercept.Text}, len(names))
	if typed, ok := claimed.(intercept.Typed); ok {
		types = typed.Types()
	}
	columns := make([]codec.Column, len(names))
	for i, name := range names {
		columns[i] = codec.Column{Name: []byte(name), TypeOID: uint32(types[i]), TypeSize: typeSizes[types[i]], TypeModifier: -1}
		if len(formats) > 0 {
			columns[i].Format = formats[min(i, len(formats)-1)]
		}
	}
	return columns
}

// sendRows sends a result's rows from the job's goroutine, so that a long one
// does not hold up the loop. It leaves those of an Execute that may be suspended.
func (j *job) sendRows(result *intercept.Result, columns []codec.Column, execute *codec.Execute) {
	for i, column := range columns {
		if column.Format == codec.FormatBinary && intercept.Type(column.TypeOID) != intercept.Text {
			integersToBinary(result.Rows, i, int(column.TypeSize))
		}
	}
	if execute == nil {
		j.send(codec.AppendRowDescription(nil, columns...))
	} else if execute.MaxRows > 0 {
		return
	}
	for batch := range slices.Chunk(result.Rows, inspectionBatch) {
		var messages []byte
		for _, row := range batch {
			messages = codec.AppendDataRow(messages, row...)
		}
		j.send(messages)
	}
	result.Rows = nil
}

func integersToBinary(rows [][][]byte, column, size int) {
	for _, row := range rows {
		if row[column] != nil {
			n, _ := strconv.ParseInt(string(row[column]), 10, 64) // the handler has promised the type
			row[column] = binary.BigEndian.AppendUint64(nil, uint64(n))[8-size:]
		}
	}
}
