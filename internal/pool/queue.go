package pool

import "time"

// Waiter is one request for a connection. It must not be changed or copied
// while it is queued.
type Waiter[C, W comparable] struct {
	// Value is what the pool hands back to its owner.
	Value W
	Fit   Fit
	// Prefer, if set, is taken when it is idle, whatever its fit.
	Prefer C
	// Since is when the wait began.
	Since time.Duration

	link link[W]
}

type link[W comparable] struct {
	value      W
	since      time.Duration
	prev, next *link[W]
	queued     bool
}

// queue is an intrusive list, so that waiting does not allocate. It is in the
// order in which the waits began, which for one that is tried again is earlier
// than its push.
type queue[W comparable] struct {
	first, last *link[W]
	length      int
}

func (q *queue[W]) push(l *link[W], value W, since time.Duration) {
	*l = link[W]{value: value, since: since, prev: q.last, queued: true}
	for l.prev != nil && l.prev.since > since {
		l.prev, l.next = l.prev.prev, l.prev
	}
	if l.prev == nil {
		q.first = l
	} else {
		l.prev.next = l
	}
	if l.next == nil {
		q.last = l
	} else {
		l.next.prev = l
	}
	q.length++
}

func (q *queue[W]) pop() W {
	value := q.first.value
	q.remove(q.first)
	return value
}

func (q *queue[W]) remove(l *link[W]) {
	if l.prev == nil {
		q.first = l.next
	} else {
		l.prev.next = l.next
	}
	if l.next == nil {
		q.last = l.prev
	} else {
		l.next.prev = l.prev
	}
	*l = link[W]{}
	q.length--
}
