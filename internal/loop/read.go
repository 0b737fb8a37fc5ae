package loop

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/pgshunt/pgshunt/ring"
)

// maxReadSize bounds one read, and so both a connection's turn on the loop
// and the backlog that it can cause elsewhere.
const maxReadSize = 256 << 10

// Unread returns the bytes that OnData left, from the first. They are valid,
// and may be forwarded, until the running handler returns.
func (c *Conn) Unread() []byte { return c.in.Head() }

// Skip consumes bytes that OnData left, and resumes. It must not be called
// from the connection's own OnData.
func (c *Conn) Skip(n int) {
	if c.state != writeOnly && c.state < lingering {
		c.in.Discard(n)
		c.Resume()
		if c.state == open && c.interest&wantRead == 0 {
			c.watch()
		}
	}
}

func (c *Conn) readable() {
	c.budget = maxReadSize
	if c.fill() > 0 || c.state != open {
		c.serve()
	}
}

// hasRoom reports whether the ring can take more, if need be by growing.
func (c *Conn) hasRoom() bool {
	return c.in.Len() == 0 || c.in.Len() < c.in.Cap() || c.want > c.in.Len()
}

// fill reads once into the ring and returns how many bytes came.
func (c *Conn) fill() int {
	if c.state >= lingering || !c.hasRoom() {
		return 0
	}
	switch size := c.in.Cap(); {
	case size == 0:
		c.in.Grow(max(int(c.readSize), ring.MinSize))
	case size == c.in.Len():
		// Growing in steps keeps memory in line with the bytes that really
		// arrive, whatever length a header has declared.
		c.in.Grow(min(max(c.want, int(c.readSize)), 4*size))
	}
	tail := c.in.Tail()
	n, err := c.read(tail)
	c.in.Commit(n)
	switch {
	case n == len(tail):
		c.readSize = int32(min(4*c.in.Cap(), maxReadSize))
	case n > 0 && n < int(c.readSize)/16:
		c.readSize -= c.readSize / 4
	}
	if err != nil && !errors.Is(err, errWouldBlock) {
		c.endInput(err)
	}
	return n
}

func (c *Conn) read(p []byte) (n int, err error) {
	if c.tls == nil {
		return c.readSocket(p)
	}
	for n < len(p) && err == nil {
		var m int
		m, err = c.tls.Read(p[n:])
		n += m
	}
	c.decrypted = err == nil
	return n, err
}

func (c *Conn) readSocket(p []byte) (int, error) {
	n, errno := recv(int(c.fd), p)
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return 0, errWouldBlock
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

// offer gives the handler the unread bytes, a segment of the ring at a time.
func (c *Conn) offer(l *Loop) {
	for c.in.Len() > 0 && c.state != writeOnly && c.state < lingering {
		head, wrapped := c.in.Head(), c.in.Wrapped()
		n, want := c.handler.OnData(head)
		l.flush() // before the bytes that were forwarded are discarded
		c.in.Discard(n)
		c.want = want
		if !wrapped || (n < len(head) && want == 0) {
			return
		}
		if n < len(head) {
			c.in.Unwrap()
		}
	}
}
