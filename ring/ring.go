// Package ring provides ring buffers that own memory only while they hold
// bytes. An empty Ring is three words, so a server can give one to each of
// many idle connections.
package ring

// Ring is a first-in, first-out byte queue over a pooled block. The zero
// value is empty and ready to use. It is not safe for concurrent use.
//
// Slices that it returns alias the block. They are valid until the next call
// of Discard, Grow, Unwrap, Write or Reset.
type Ring struct {
	block *block
	head  int
	size  int
}

// Len is the number of unread bytes.
func (r *Ring) Len() int { return r.size }

// Cap is the size of the block, or 0 when the ring holds none.
func (r *Ring) Cap() int {
	if r.block == nil {
		return 0
	}
	return len(r.block.bytes)
}

// Head returns the oldest unread bytes that are contiguous. That is all of
// them unless the ring has wrapped.
func (r *Ring) Head() []byte {
	if r.size == 0 {
		return nil
	}
	end := min(r.head+r.size, len(r.block.bytes))
	return r.block.bytes[r.head:end:end]
}

// Wrapped reports whether there are unread bytes beyond Head.
func (r *Ring) Wrapped() bool { return r.head+r.size > r.Cap() }

// Unwrap makes the unread bytes contiguous.
func (r *Ring) Unwrap() {
	if r.Wrapped() {
		r.move(r.Cap())
	}
}

// Tail returns the contiguous free space after the unread bytes, to read
// into. It is empty when the ring is full or holds no block: see Grow.
func (r *Ring) Tail() []byte {
	if r.block == nil {
		return nil
	}
	bytes := r.block.bytes
	end := r.head + r.size
	if end < len(bytes) {
		return bytes[end:]
	}
	return bytes[end-len(bytes) : r.head : r.head]
}

// Commit adds the first n bytes of Tail to the unread bytes. Committing
// nothing to an empty ring gives its block back.
func (r *Ring) Commit(n int) {
	if n < 0 || r.size+n > r.Cap() {
		panic("ring: Commit beyond the free space")
	}
	if r.size += n; r.size == 0 {
		r.Reset()
	}
}

// Discard drops the oldest n bytes, and gives the block back if they were the last.
func (r *Ring) Discard(n int) {
	if n < 0 || n > r.size {
		panic("ring: Discard beyond the unread bytes")
	}
	if r.size -= n; r.size == 0 {
		r.Reset()
		return
	}
	if r.head += n; r.head >= len(r.block.bytes) {
		r.head -= len(r.block.bytes)
	}
}

// Grow makes the capacity at least n.
func (r *Ring) Grow(n int) {
	if n > r.Cap() {
		r.move(n)
	}
}

// Write appends p, growing as needed. It never fails.
func (r *Ring) Write(p []byte) (int, error) {
	if need := r.size + len(p); need > r.Cap() {
		r.move(max(need, 2*r.Cap()))
	}
	for rest := p; len(rest) > 0; {
		n := copy(r.Tail(), rest)
		r.size += n
		rest = rest[n:]
	}
	return len(p), nil
}

// Reset drops the unread bytes and gives the block back.
func (r *Ring) Reset() {
	if r.block != nil {
		r.block.release()
	}
	*r = Ring{}
}

// move puts the unread bytes at the start of a new block.
func (r *Ring) move(capacity int) {
	next := Ring{block: acquire(capacity), size: r.size}
	if r.size > 0 {
		n := copy(next.block.bytes, r.Head())
		copy(next.block.bytes[n:r.size], r.block.bytes)
	}
	r.Reset()
	*r = next
}
