package replication

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// The server writes each message separately, and a reader that wakes for each one
// slows it down several times over. So a backlog is read in gulps, with pauses that
// let bytes gather.
//
// Over loopback the server also does the work of delivering each write, which is
// half of its time, unless the receive window is shut: it then only adds to its
// queue. So there the window is kept small, and the pauses long enough to fill it.
const (
	// gulpSize is well within the 2.5 MB that Linux queues for a loopback sender.
	gulpSize = 1 << 20
	// shortRead is a read that has left nothing waiting.
	shortRead = 32 << 10
	minPause  = time.Millisecond
	// loopbackWindow is the size that Linux starts with, so nothing shrinks.
	loopbackWindow = 64 << 10
	// A longer loopbackPause suits one-row transactions, but starves a handler of bulk changes.
	loopbackPause = 16 * time.Millisecond
)

// socket lies beneath any TLS, which hands over one message a read and so hides
// how much has arrived. Once taken over it waits only in receive.
type socket struct {
	net.Conn
	buffer, unread []byte

	pause, maxPause time.Duration
	// resume is when a backlog is next to be read.
	resume time.Time
}

func dialSocket(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &socket{Conn: conn}, nil
	}
}

// takeSocket returns the socket under conn, and the connection to use from now on.
func takeSocket(conn net.Conn) (*socket, net.Conn) {
	under := conn
	if secure, ok := conn.(*tls.Conn); ok {
		under = secure.NetConn()
	}
	s, ok := under.(*socket)
	if !ok { // the caller's AfterNetConnect has wrapped it
		s = &socket{Conn: conn}
		conn = s
	}
	s.buffer, s.pause, s.maxPause = make([]byte, gulpSize), minPause, minPause
	if tcp, ok := s.Conn.(*net.TCPConn); ok && runtime.GOOS == "linux" {
		if peer, ok := tcp.RemoteAddr().(*net.TCPAddr); ok && peer.IP.IsLoopback() && tcp.SetReadBuffer(loopbackWindow) == nil {
			s.maxPause = loopbackPause
		}
	}
	return s, conn
}

// Read fails with a time-out, which TLS survives, when all that was received has been read.
func (s *socket) Read(p []byte) (int, error) {
	switch {
	case s.buffer == nil:
		return s.Conn.Read(p)
	case len(s.unread) == 0:
		return 0, os.ErrDeadlineExceeded
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// receive waits for bytes, of which none may be unread. In a backlog it takes a gulp.
func (s *socket) receive(wait time.Duration, backlog bool) error {
	if backlog {
		time.Sleep(time.Until(s.resume))
	}
	if err := s.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return err
	}
	n, err := s.Conn.Read(s.buffer)
	size := n
	for backlog && err == nil && n >= shortRead && size < len(s.buffer) {
		n, err = s.Conn.Read(s.buffer[size:])
		size += n
	}
	if size == 0 {
		return err
	}
	s.unread = s.buffer[:size] // and any error will come again
	s.pace(size, backlog)
	return nil
}

// pace sets the next pause, so that a gulp fills about half of the buffer.
func (s *socket) pace(size int, backlog bool) {
	switch {
	case !backlog || size == len(s.buffer):
		s.pause = max(s.pause/2, minPause)
		return
	case size < len(s.buffer)/2:
		s.pause = min(2*s.pause, s.maxPause)
	}
	s.resume = time.Now().Add(s.pause)
}
