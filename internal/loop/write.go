package loop

import (
	"errors"
	"slices"

	gnetio "github.com/panjf2000/gnet/v2/pkg/io"
	"github.com/valyala/bytebufferpool"
	"golang.org/x/sys/unix"
)

const (
	// maxJoinedCopy is the size up to which copying borrowed bytes after built
	// ones is cheaper than a vectored write, or than a second TLS record.
	maxJoinedCopy = 8 << 10
	// maxPooledBuffer keeps large buffers out of bytebufferpool, which would
	// otherwise hold on to them until it has calibrated itself.
	maxPooledBuffer = 512 << 10
)

var buffers bytebufferpool.Pool

// Forward writes p without copying it, if the socket takes it at once. It
// must stay unchanged until the running handler returns. Slices that follow
// each other in memory become one write.
func (c *Conn) Forward(p []byte) {
	if len(p) == 0 {
		return
	}
	held := c.borrowed
	if n := len(held); n > 0 {
		if cap(held)-n >= len(p) && &held[:n+1][n] == &p[0] {
			c.borrowed = held[:n+len(p)]
			return
		}
		c.Out()
	}
	c.borrowed = p
	c.markUnflushed()
}

// Out returns the buffer to append output to. It is valid until the next call
// of another method.
func (c *Conn) Out() *bytebufferpool.ByteBuffer {
	if c.built == nil {
		c.built = buffers.Get()
	}
	c.built.B = append(c.built.B, c.borrowed...)
	c.borrowed = nil
	c.markUnflushed()
	return c.built
}

// Congested reports whether the socket has refused bytes. The connection
// still takes more, but their source should wait for OnDrain.
func (c *Conn) Congested() bool { return c.backlog.Len() > 0 }

// Encrypted reports whether the connection uses TLS.
func (c *Conn) Encrypted() bool { return c.tls != nil }

func (c *Conn) markUnflushed() {
	if !c.unflushed && c.loop != nil {
		c.unflushed = true
		c.loop.unflushed = append(c.loop.unflushed, c)
	}
}

// Hold keeps the output so far until the handlers that have been resumed have
// run, so that what they add goes in the same write.
func (c *Conn) Hold() {
	if c.unflushed && len(c.borrowed) == 0 && !c.resuming {
		c.loop.unflushed[slices.Index(c.loop.unflushed, c)] = nil
		c.unflushed, c.resuming = false, true
		c.loop.resumed = append(c.loop.resumed, c)
	}
}

// Flush writes now. Without it, output goes when the running handler returns.
func (c *Conn) Flush() {
	if c.built != nil && len(c.borrowed) <= maxJoinedCopy {
		c.built.B = append(c.built.B, c.borrowed...)
		c.borrowed = nil
	}
	first, second := c.borrowed, []byte(nil)
	if c.built != nil {
		first, second = c.built.B, c.borrowed
	}
	if c.state < failed && len(first)+len(second) > 0 {
		c.write(first, second)
		c.watch()
	}
	if c.built != nil && cap(c.built.B) <= maxPooledBuffer {
		buffers.Put(c.built)
	}
	c.built, c.borrowed = nil, nil
}

func (c *Conn) write(first, second []byte) {
	congested := c.Congested()
	if c.tls != nil {
		c.encrypt(first)
		c.encrypt(second)
		if !congested {
			c.sendBacklog()
		}
		return
	}
	n := 0
	if !congested {
		n = c.send(first, second)
	}
	if n < len(first)+len(second) && c.state < failed {
		_, _ = c.backlog.Write(first[min(n, len(first)):])
		_, _ = c.backlog.Write(second[max(n-len(first), 0):])
	}
}

// encrypt adds p's records to the backlog.
func (c *Conn) encrypt(p []byte) {
	if len(p) == 0 {
		return
	}
	if _, err := c.tls.Write(p); err != nil {
		c.fail(err)
	}
}

// send returns how many bytes the socket took.
func (c *Conn) send(first, second []byte) int {
	var n int
	var err error
	if len(second) > 0 {
		n, err = gnetio.Writev(int(c.fd), [][]byte{first, second})
	} else if sent, errno := send(int(c.fd), first); errno != 0 {
		err = errno
	} else {
		n = sent
	}
	if err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
		c.fail(err)
	}
	return max(n, 0)
}

func (c *Conn) sendBacklog() {
	for c.backlog.Len() > 0 {
		head := c.backlog.Head()
		n := c.send(head, nil)
		if n > 0 {
			c.backlog.Discard(n)
		}
		if n < len(head) {
			return
		}
	}
}

func (c *Conn) writable() {
	defer c.recoverPanic(c.loop)
	c.sendBacklog()
	switch {
	case c.Congested() || c.state == failed || c.state == closed:
	case c.state == lingering:
		c.release()
	default:
		c.watch()
		if c.shutting {
			c.CloseWrite()
		}
		c.handler.OnDrain()
	}
}
