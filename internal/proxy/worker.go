package proxy

import (
	"slices"
	"time"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/loop"
	"github.com/pgshunt/pgshunt/internal/state"
)

// worker is one event loop and everything that only it touches.
type worker struct {
	proxy *Proxy
	index int
	loop  *loop.Loop
	// stopped is closed when the loop has ended.
	stopped chan struct{}

	sessions []*session
	backends map[*backend]struct{}
	shares   map[shareKey]*share
	watch    stallWatch

	shapes     cache[*shape]
	statements cache[*statement]
	settings   cache[*state.Settings]
	scratch    []byte

	claims  freeList[claim]
	handles freeList[handle]
	flights freeList[flight]

	lastID uint64
}

func newWorker(p *Proxy, index int) (*worker, error) {
	l, err := loop.New(p.log)
	if err != nil {
		return nil, err
	}
	w := &worker{
		proxy: p, index: index, loop: l, stopped: make(chan struct{}),
		backends: make(map[*backend]struct{}),
		shares:   make(map[shareKey]*share),
		lastID:   uint64(index) << 48,
	}
	w.watch.worker = w
	return w, nil
}

// newID returns a number, never zero, that no worker has returned before.
func (w *worker) newID() uint64 {
	w.lastID++
	return w.lastID
}

// intern lets clients with equal settings share one copy.
func (w *worker) intern(settings *state.Settings) *state.Settings {
	if known := w.settings.get(settings.Hash()); known != nil && known.Equal(settings) {
		return known
	}
	w.settings.put(settings.Hash(), settings, len(settings.Key()))
	return settings
}

func (w *worker) add(s *session) {
	s.index = int32(len(w.sessions))
	w.sessions = append(w.sessions, s)
}

func (w *worker) remove(s *session) {
	last := len(w.sessions) - 1
	moved := w.sessions[last]
	w.sessions[s.index], moved.index = moved, s.index
	w.sessions[last] = nil
	w.sessions = w.sessions[:last]
}

// eachSession calls f with every session. f may close the one it is given.
func (w *worker) eachSession(f func(*session)) {
	for _, s := range slices.Backward(w.sessions) {
		f(s)
	}
}

// sweep does the housekeeping that is not worth a timer of its own.
func (w *worker) sweep(idleInTransaction time.Duration) {
	for key, sh := range w.shares {
		if sh.idle() {
			delete(w.shares, key)
		}
	}
	if idleInTransaction == 0 {
		return
	}
	deadline := clock.Now() - idleInTransaction
	w.eachSession(func(s *session) {
		if s.idle() && s.inTransaction() && s.lastReady < deadline {
			s.fatal(errIdleInTransaction(idleInTransaction))
		}
	})
}

// without deletes an item from a list, in place.
func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

// maxFree bounds a freeList after a burst.
const maxFree = 1024

// freeList recycles objects on one loop. The caller resets them.
type freeList[T any] []*T

func (l *freeList[T]) get() *T {
	last := len(*l) - 1
	if last < 0 {
		return new(T)
	}
	item := (*l)[last]
	(*l)[last], *l = nil, (*l)[:last]
	return item
}

func (l *freeList[T]) put(item *T) {
	if len(*l) < maxFree {
		*l = append(*l, item)
	}
}
