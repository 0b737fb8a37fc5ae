package loop

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/panjf2000/gnet/v2/pkg/socket"
)

// errWouldBlock is temporary, which is what lets crypto/tls resume a read.
var errWouldBlock net.Error = wouldBlockError{}

type wouldBlockError struct{}

func (wouldBlockError) Error() string   { return "no input yet" }
func (wouldBlockError) Timeout() bool   { return true }
func (wouldBlockError) Temporary() bool { return true }

// handover is an ordinary blocking connection for the handshake, and after
// Adopt the non-blocking transport under the same TLS session.
type handover struct {
	net.Conn
	adopted *Conn
}

// Wrap prepares a TCP or Unix connection for Adopt. TLS goes on top of the result.
func Wrap(conn net.Conn) net.Conn { return &handover{Conn: conn} }

// Adopt turns a connection from Wrap, or a *tls.Conn over one, into a Conn to
// Attach. Bytes that were read ahead are offered first. The original is
// closed, whatever the outcome.
func Adopt(conn net.Conn, readAhead []byte) (*Conn, error) {
	c := &Conn{}
	c.tls, c.decrypted = conn.(*tls.Conn)
	for {
		layer, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			break
		}
		conn = layer.NetConn()
	}
	h, ok := conn.(*handover)
	if !ok {
		return nil, errors.Join(fmt.Errorf("cannot adopt a %T", conn), conn.Close())
	}
	defer h.Close() // the duplicate keeps the socket open
	fd, err := duplicate(h)
	if err != nil {
		return nil, fmt.Errorf("move the connection to an event loop: %w", err)
	}
	c.fd, h.adopted = int32(fd), c
	_, _ = c.in.Write(readAhead)
	return c, nil
}

// duplicate takes the descriptor away from the Go runtime's own poller.
func duplicate(conn syscall.Conn) (fd int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(original uintptr) { fd, err = socket.Dup(int(original)) })
	return fd, errors.Join(controlErr, err)
}

// SyscallConn gives access to the socket before Adopt.
func (h *handover) SyscallConn() (syscall.RawConn, error) {
	conn, ok := h.Conn.(syscall.Conn)
	if !ok {
		return nil, fmt.Errorf("a %T has no descriptor", h.Conn)
	}
	return conn.SyscallConn()
}

func (h *handover) Read(p []byte) (int, error) {
	c := h.adopted
	if c == nil {
		return h.Conn.Read(p)
	}
	if c.budget <= 0 && c.state != failed {
		return 0, errWouldBlock
	}
	n, err := c.readSocket(p)
	if c.budget -= int32(n); n < len(p) {
		c.budget = 0 // the socket is empty: save the call that would say so
	}
	return n, err
}

func (h *handover) Write(p []byte) (int, error) {
	if h.adopted == nil {
		return h.Conn.Write(p)
	}
	return h.adopted.backlog.Write(p)
}

func (h *handover) SetWriteDeadline(t time.Time) error {
	if h.adopted == nil {
		return h.Conn.SetWriteDeadline(t)
	}
	return nil
}
