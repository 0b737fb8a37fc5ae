package ring

import (
	"math/bits"
	"sync"
)

const (
	minShift = 11
	maxShift = 21

	// MinSize is the smallest block: room for an everyday request or reply.
	MinSize = 1 << minShift
	// MaxPooledSize is the largest block that is kept for reuse. A larger one
	// is left to the garbage collector, so one huge message costs nothing later.
	MaxPooledSize = 1 << maxShift
)

// block is boxed so that putting it in a sync.Pool does not allocate.
type block struct{ bytes []byte }

// pools holds one pool for each power of two.
var pools [maxShift - minShift + 1]sync.Pool

func class(size int) int { return bits.Len(uint(max(size, MinSize)-1)) - minShift }

func acquire(size int) *block {
	if size > MaxPooledSize {
		return &block{make([]byte, size)}
	}
	c := class(size)
	if b, ok := pools[c].Get().(*block); ok {
		return b
	}
	return &block{make([]byte, MinSize<<c)}
}

func (b *block) release() {
	if len(b.bytes) > MaxPooledSize {
		return
	}
	if poisonReleased {
		// Doubling copies, as the race detector makes a byte loop very slow.
		b.bytes[0] = 0xDB
		for n := 1; n < len(b.bytes); n *= 2 {
			copy(b.bytes[n:], b.bytes[:n])
		}
	}
	pools[class(len(b.bytes))].Put(b)
}
