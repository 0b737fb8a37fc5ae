package apply

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgshunt/pgshunt/replication"
)

// operation is what a buffered row asks of the target.
type operation uint8

const (
	opNone operation = iota // inserted, then deleted
	opInsert
	opUpdate
	opDelete
)

// span locates a value in a buffer's data.
type span struct {
	start uint32
	size  int32 // or one of the two below
}

const (
	sizeNull      = -1 // as in PostgreSQL's binary formats
	sizeUnchanged = -2
)

// rowOverhead is roughly what a buffered row costs beyond its values.
const rowOverhead = 32

// buffer holds the net effect of a run of changes to one table. It has no
// pointers for the garbage collector to follow, however many rows it holds.
type buffer struct {
	table *Table
	ops   []operation
	spans []span // one for each column of each row
	data  []byte
	byKey map[uint64]int32
}

var buffers = sync.Pool{New: func() any { return &buffer{byKey: map[uint64]int32{}} }}

func newBuffer(t *Table) *buffer {
	b := buffers.Get().(*buffer)
	b.table = t
	return b
}

func (b *buffer) release() {
	if cap(b.data) > 2*batchSize { // it held an outsize row
		return
	}
	clear(b.byKey)
	*b = buffer{ops: b.ops[:0], spans: b.spans[:0], data: b.data[:0], byKey: b.byKey}
	buffers.Put(b)
}

func (b *buffer) row(i int) []span {
	width := len(b.table.columns)
	return b.spans[i*width : (i+1)*width]
}

func (b *buffer) value(s span) []byte { return b.data[s.start : s.start+uint32(s.size)] }

// merge folds a change into the buffer. It returns false, having done nothing,
// if the change cannot be combined with what is there; an empty buffer takes any.
func (b *buffer) merge(op operation, row Row) bool {
	if !b.table.keyed() {
		b.add(op, row)
		return true
	}
	var hash uint64
	for _, c := range b.table.key {
		hash = hash*31 + xxhash.Sum64(row[c].Data)
	}
	at, seen := b.byKey[hash]
	if !seen {
		b.byKey[hash] = int32(len(b.ops))
		b.add(op, row)
		return true
	}
	stored := b.row(int(at))
	for _, c := range b.table.key {
		if stored[c].size < 0 || !bytes.Equal(b.value(stored[c]), row[c].Data) {
			return false
		}
	}
	net, ok := combine(b.ops[at], op)
	if !ok || net == opUpdate && b.table.constrained() {
		return false
	}
	b.ops[at] = net
	b.store(stored, row)
	return true
}

// combine returns the one operation that does what two on the same key do. A
// pair that makes no sense is left for the target to refuse.
func combine(first, second operation) (operation, bool) {
	exists := first == opInsert || first == opUpdate
	switch {
	case exists == (second == opInsert):
		return opNone, false
	case second == opUpdate:
		return first, true
	case first == opInsert:
		return opNone, true
	case first == opDelete:
		return opUpdate, true
	}
	return second, true
}

func (b *buffer) add(op operation, row Row) {
	b.ops = append(b.ops, op)
	for range row {
		b.spans = append(b.spans, span{size: sizeUnchanged})
	}
	b.store(b.spans[len(b.spans)-len(row):], row)
}

// store overwrites a buffered row with the values that row holds.
func (b *buffer) store(stored []span, row Row) {
	for c, v := range row {
		switch v.Kind {
		case replication.Text:
			stored[c] = span{start: uint32(len(b.data)), size: int32(len(v.Data))}
			b.data = append(b.data, v.Data...)
		case replication.Unchanged:
		default:
			stored[c] = span{size: sizeNull}
		}
	}
}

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
