package apply

import (
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
)

// appendSteps turns the buffer into statements. Under a key, deletes go first,
// since keys that differ as bytes may be equal to the index. Without one they
// go last, since they may be of rows that are inserted here.
func (b *buffer) appendSteps(steps []step) []step {
	var rows [opDelete + 1][]int
	for i, op := range b.ops {
		rows[op] = append(rows[op], i)
	}
	if !b.table.keyed() {
		return b.appendDeletes(b.appendInserts(steps, rows[opInsert]), rows[opDelete])
	}
	return b.appendInserts(b.appendUpdates(b.appendDeletes(steps, rows[opDelete]), rows[opUpdate]), rows[opInsert])
}

func (b *buffer) appendDeletes(steps []step, rows []int) []step {
	if len(rows) == 0 {
		return steps
	}
	return append(steps, step{table: b.table, sql: b.table.sql.deleteMany, params: b.arrays(rows, b.table.identity()), rows: len(rows)})
}

func (b *buffer) appendUpdates(steps []step, rows []int) []step {
	if len(rows) == 0 {
		return steps
	}
	s := step{table: b.table, sql: b.table.sql.updateMany, params: b.arrays(rows, b.table.everyColumn()), rows: len(rows)}
	unchanged := func(s span) bool { return s.size == sizeUnchanged }
	if slices.ContainsFunc(rows, func(i int) bool { return slices.ContainsFunc(b.row(i), unchanged) }) {
		masks := appendArrayHeader(nil, len(rows))
		for _, i := range rows {
			masks = binary.BigEndian.AppendUint32(masks, uint32(len(b.table.columns)))
			for _, s := range b.row(i) {
				masks = append(masks, maskByte(unchanged(s)))
			}
		}
		s.sql, s.params = b.table.sql.updateMasked, append(s.params, masks)
	}
	return append(steps, s)
}

func maskByte(unchanged bool) byte {
	if unchanged {
		return 'u'
	}
	return '-'
}

// minCopyRows is about where COPY repays the round trip that it needs.
const minCopyRows = 64

func (b *buffer) appendInserts(steps []step, rows []int) []step {
	switch {
	case len(rows) == 0:
		return steps
	case len(rows) < minCopyRows:
		return append(steps, step{table: b.table, sql: b.table.sql.insertMany, params: b.arrays(rows, b.table.everyColumn()), rows: len(rows)})
	default:
		return append(steps, step{table: b.table, sql: b.table.sql.copyIn, copyData: b.copyText(rows), rows: len(rows)})
	}
}

const arrayHeaderSize = 20

// appendArrayHeader starts a text[] in binary format, which needs no escaping.
func appendArrayHeader(dst []byte, length int) []byte {
	const dimensions, mayHaveNulls, lowerBound = 1, 1, 1
	for _, field := range [...]uint32{dimensions, mayHaveNulls, pgtype.TextOID, uint32(length), lowerBound} {
		dst = binary.BigEndian.AppendUint32(dst, field)
	}
	return dst
}

// arrays returns, for each given column, an array of its values in the rows.
func (b *buffer) arrays(rows, columns []int) [][]byte {
	arrays := make([][]byte, len(columns))
	for n, c := range columns {
		size := arrayHeaderSize
		for _, i := range rows {
			size += 4 + int(max(b.row(i)[c].size, 0))
		}
		array := appendArrayHeader(make([]byte, 0, size), len(rows))
		for _, i := range rows {
			s := b.row(i)[c]
			array = binary.BigEndian.AppendUint32(array, uint32(max(s.size, sizeNull)))
			if s.size > 0 {
				array = append(array, b.value(s)...)
			}
		}
		arrays[n] = array
	}
	return arrays
}

// copyEscapes holds the letter that stands for each byte that COPY's text
// format cannot carry as it is.
var copyEscapes = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}

func (b *buffer) copyText(rows []int) []byte {
	text := make([]byte, 0, len(b.data)+3*len(b.spans))
	for _, i := range rows {
		for _, s := range b.row(i) {
			if s.size < 0 {
				text = append(text, `\N`...)
			} else {
				text = appendEscaped(text, b.value(s))
			}
			text = append(text, '\t')
		}
		text[len(text)-1] = '\n'
	}
	return text
}

func appendEscaped(dst, value []byte) []byte {
	start := 0
	for i, c := range value {
		if letter := copyEscapes[c]; letter != 0 {
			dst = append(append(dst, value[start:i]...), '\\', letter)
			start = i + 1
		}
	}
	return append(dst, value[start:]...)
}
