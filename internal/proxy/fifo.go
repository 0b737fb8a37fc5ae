package proxy

import "slices"

// maxIdleFifo is the capacity that an empty fifo keeps. One long pipeline
// should not cost its memory for good.
const maxIdleFifo = 4096

// fifo is a queue that reuses its memory.
type fifo[T any] struct {
	items []T
	head  int
}

func (q *fifo[T]) len() int    { return len(q.items) - q.head }
func (q *fifo[T]) empty() bool { return len(q.items) == q.head }
func (q *fifo[T]) all() []T    { return q.items[q.head:] }
func (q *fifo[T]) first() *T   { return &q.items[q.head] }
func (q *fifo[T]) last() *T    { return &q.items[len(q.items)-1] }

func (q *fifo[T]) push(item T) {
	if len(q.items) == cap(q.items) && q.head > len(q.items)/2 {
		q.items, q.head = slices.Delete(q.items, 0, q.head), 0
	}
	q.items = append(q.items, item)
}

// pushFront puts items ahead of the queue, in their order.
func (q *fifo[T]) pushFront(items ...T) { q.items = slices.Insert(q.items, q.head, items...) }

func (q *fifo[T]) pop() T {
	var zero T
	item := q.items[q.head]
	q.items[q.head] = zero
	if q.head++; q.empty() {
		q.items, q.head = q.items[:0], 0
		if cap(q.items) > maxIdleFifo {
			q.items = nil
		}
	}
	return item
}

// truncate keeps the first n items.
func (q *fifo[T]) truncate(n int) { q.items = slices.Delete(q.items, q.head+n, len(q.items)) }

func (q *fifo[T]) remove(i int) { q.items = slices.Delete(q.items, q.head+i, q.head+i+1) }
