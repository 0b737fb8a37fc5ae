package apply

import (
	"bytes"
	"sync"

	"github.com/cespare/xxhash/v2"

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
