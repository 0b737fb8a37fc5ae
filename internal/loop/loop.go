// Package loop moves bytes between sockets and handlers on gnet's poller. It
// knows no protocol.
//
// A Loop and its Conns belong to one goroutine. Other goroutines reach them
// through Post.
package loop

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
)

// Task is work for a loop. Posting a pointer that implements it does not allocate.
type Task interface{ Run() }

// Func adapts a function to Task.
type Func func()

// Run calls f.
func (f Func) Run() { f() }

// Loop is one event loop.
type Loop struct {
	poller *netpoll.Poller
	log    *slog.Logger
	conns  []*Conn // by descriptor

	// Handlers never run inside one another. What one asks of other
	// connections is noted here and done when it has returned.
	unflushed []*Conn
	resumed   []*Conn
	deferred  []Task

	inbox   *inbox
	stopped bool
	pace    pace
}

// New returns a loop that is ready to Run.
func New(log *slog.Logger) (*Loop, error) {
	poller, err := netpoll.OpenPoller()
	if err != nil {
		return nil, fmt.Errorf("open event loop: %w", err)
	}
	inbox, err := newInbox(poller)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open event loop: %w", err), poller.Close())
	}
	return &Loop{poller: poller, log: log, inbox: inbox}, nil
}

// Run serves events until Stop, then closes every connection.
func (l *Loop) Run() (err error) {
	onEvent := l.onEvent
	for !l.stopped && err == nil {
		if err = l.poller.Polling(onEvent); errors.Is(err, errLeavePolling) {
			err = nil
		}
	}
	l.inbox.close()
	for _, c := range l.conns {
		if c != nil {
			c.release()
		}
	}
	return errors.Join(err, l.poller.Close())
}

// Stop ends Run after the tasks already posted. Any goroutine may call it.
func (l *Loop) Stop() { l.inbox.put(Func(func() { l.stopped = true }), true) }

// Post runs the task on the loop. Any goroutine may call it. It reports false
// if the loop has been stopped.
func (l *Loop) Post(task Task) bool { return l.inbox.put(task, false) }

// Call runs f on the loop and waits for it. It reports false if the loop has
// stopped. The loop's own goroutine must not call it.
func (l *Loop) Call(f func()) bool {
	done := make(chan struct{})
	if !l.Post(Func(func() { defer close(done); f() })) {
		return false
	}
	<-done
	return true
}

// Defer runs the task once the running handler has returned. Only the loop's
// own goroutine may call it.
func (l *Loop) Defer(task Task) { l.deferred = append(l.deferred, task) }

// After posts the task once d has passed.
func (l *Loop) After(d time.Duration, task Task) *time.Timer {
	return time.AfterFunc(d, func() { l.Post(task) })
}

func (l *Loop) onEvent(fd int, event netpoll.IOEvent, flags netpoll.IOFlags) error {
	l.pace.begin()
	if fd == l.inbox.wakeFD() {
		for task := range l.inbox.take() {
			l.run(task)
			l.settle()
		}
	} else if fd < len(l.conns) && l.conns[fd] != nil {
		l.conns[fd].onEvent(event, flags)
	}
	if l.pace.end() || l.stopped {
		return errLeavePolling
	}
	return nil
}

// onEvent takes an event only as a reason to try the socket. One that was
// meant for an earlier owner of the descriptor therefore does no harm.
func (c *Conn) onEvent(event netpoll.IOEvent, flags netpoll.IOFlags) {
	l, failed := c.loop, netpoll.IsErrorEvent(event, flags)
	if c.interest&wantWrite != 0 && (failed || netpoll.IsWriteEvent(event)) {
		c.writable()
	}
	if c.loop == l && c.interest&wantRead != 0 && (failed || netpoll.IsReadEvent(event)) {
		c.readable()
	}
	l.settle()
	if edgeTriggered && l.conns[c.fd] == c {
		c.interest = 0
		c.watch()
	}
}

// settle does what handlers have asked for, until they ask for no more.
func (l *Loop) settle() {
	l.flush()
	for len(l.deferred)+len(l.resumed) > 0 {
		for i := 0; i < len(l.deferred); i++ {
			l.run(l.deferred[i])
			l.deferred[i] = nil
			l.flush()
		}
		l.deferred = l.deferred[:0]
		for i := 0; i < len(l.resumed); i++ {
			if c := l.resumed[i]; c != nil {
				l.resumed[i] = nil
				if c.resuming = false; c.built != nil { // from Hold
					c.markUnflushed()
				}
				c.serve()
				l.flush()
			}
		}
		l.resumed = l.resumed[:0]
	}
}

func (l *Loop) flush() {
	for i, c := range l.unflushed {
		if c != nil {
			l.unflushed[i] = nil
			c.unflushed = false
			c.Flush()
		}
	}
	l.unflushed = l.unflushed[:0]
}

func (l *Loop) run(task Task) {
	defer func() {
		if cause := recover(); cause != nil {
			l.logPanic(fmt.Errorf("internal error: %v", cause))
		}
	}()
	task.Run()
}

func (l *Loop) logPanic(err error) {
	l.log.Error("recovered from a panic", "error", err, "stack", string(debug.Stack()))
}
