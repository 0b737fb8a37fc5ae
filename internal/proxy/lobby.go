package proxy

import (
	"container/list"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/pgerr"
)

// When room is short, a login that has kept the proxy waiting this long gives
// way. A real client's first bytes follow its handshake at once, whereas a
// later message takes a round trip and perhaps some hashing.
const (
	firstBytePatience = 250 * time.Millisecond
	answerPatience    = 2 * time.Second
)

// These end a login from outside.
var (
	errCrowdedOut = pgerr.New(pgerr.TooManyConnections, "the proxy is short of room, and this client was slow to log in",
		"Connect again, or raise limits.clients and the limit on open files.")
	errShuttingDown = pgerr.New(pgerr.CannotConnectNow, "the proxy is shutting down", "")
	errHungUp       = errors.New("the client has hung up")
)

// visitor is a connection that is logging in. It is a stranger until it has
// said who it is and been counted among the clients.
type visitor struct {
	net.Conn
	// dismiss ends the login with a reason, and gone is closed once the
	// descriptor is free or on a loop.
	dismiss context.CancelCauseFunc
	gone    chan struct{}
	timeout *time.Timer

	// patientUntil is zero unless a Read is waiting for the client.
	patientUntil atomic.Int64
	heard        bool
	written      int
	// bound is the database that it is logging in to, unless it waits for that to resume.
	bound atomic.Pointer[string]

	// These are guarded by lobby.mu.
	place   *list.Element
	counted bool
}

func (v *visitor) Read(p []byte) (int, error) {
	patience := firstBytePatience
	if v.heard {
		patience = answerPatience
	}
	v.patientUntil.Store(int64(clock.Now() + patience))
	defer v.patientUntil.Store(0)
	v.heard = true
	return v.Conn.Read(p)
}

func (v *visitor) Write(p []byte) (int, error) {
	v.written += len(p)
	return v.Conn.Write(p)
}

// SyscallConn gives the socket to whoever asks for its peer, or adopts it.
func (v *visitor) SyscallConn() (syscall.RawConn, error) {
	conn, ok := v.Conn.(syscall.Conn)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	return conn.SyscallConn()
}

// peek reports whether the client has sent what has not been read, or has hung up.
func (v *visitor) peek() (unread, hungUp bool) {
	raw, err := v.SyscallConn()
	if err != nil {
		return false, false
	}
	_ = raw.Control(func(fd uintptr) { // a closed socket has nothing to show
		n, _, err := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK)
		unread, hungUp = n > 0, n == 0 || errors.Is(err, unix.ECONNRESET)
	})
	return unread, hungUp
}

// dawdles reports whether the client, and not a busy proxy, is holding up the login.
func (v *visitor) dawdles(now time.Duration) bool {
	if until := v.patientUntil.Load(); until == 0 || int64(now) < until {
		return false
	}
	unread, _ := v.peek()
	return !unread
}

// lobby is the connections that are logging in.
type lobby struct {
	mu        sync.Mutex
	visitors  list.List // oldest first
	strangers int
	closed    bool
}

// enter adds a stranger, unless there are already as many as the limit.
func (l *lobby) enter(v *visitor, limit int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		v.dismiss(errShuttingDown)
	} else if l.strangers >= limit {
		return false
	}
	l.strangers++
	v.place = l.visitors.PushBack(v)
	return true
}

// count notes that a stranger has become a client, and so leaves room for another.
func (l *lobby) count(v *visitor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	v.counted = true
	l.strangers--
}

func (l *lobby) leave(v *visitor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !v.counted {
		l.strangers--
	}
	l.visitors.Remove(v.place)
	close(v.gone)
}

func (l *lobby) size() (visitors, strangers int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.visitors.Len(), l.strangers
}

// entering reports whether a login to the database is under way.
func (l *lobby) entering(database string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for place := l.visitors.Front(); place != nil; place = place.Next() {
		if bound := place.Value.(*visitor).bound.Load(); bound != nil && (database == AllDatabases || database == *bound) {
			return true
		}
	}
	return false
}

// evict dismisses the oldest stranger, or else counted client, that dawdles,
// and waits until it has gone. It reports whether there was one.
func (l *lobby) evict(counted bool, reason error) bool {
	v := l.dawdler(counted)
	if v != nil {
		v.dismiss(reason)
		<-v.gone
	}
	return v != nil
}

func (l *lobby) dawdler(counted bool) *visitor {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := clock.Now()
	for place := l.visitors.Front(); place != nil; place = place.Next() {
		if v := place.Value.(*visitor); v.counted == counted && v.dawdles(now) {
			v.patientUntil.Store(0) // so that no one else counts on its room
			return v
		}
	}
	return nil
}

// close dismisses everyone, now and later.
func (l *lobby) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for place := l.visitors.Front(); place != nil; place = place.Next() {
		place.Value.(*visitor).dismiss(errShuttingDown)
	}
}
