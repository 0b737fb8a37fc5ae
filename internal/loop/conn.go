package loop

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"github.com/valyala/bytebufferpool"
	"golang.org/x/sys/unix"

	"github.com/pgshunt/pgshunt/ring"
)

// lingerTime is how long a closed connection may take to accept its last bytes.
const lingerTime = 10 * time.Second

// Handler is the protocol on a connection.
type Handler interface {
	// OnData is offered the unread bytes, and says how many it consumed. They
	// stay valid, and may be forwarded, until it returns.
	//
	// If it leaves some, want is how many it needs in one piece to go on,
	// counted from the first that it left. A want of 0 means that it is waiting
	// for something else and will call Resume. Meanwhile the ring fills and
	// reading stops, which is all there is to back-pressure.
	OnData(in []byte) (consumed, want int)
	// OnDrain says that a connection is no longer Congested.
	OnDrain()
	// OnEOF says that no more input will come, once OnData has had all that
	// it can use. The connection can still be written to.
	OnEOF(err error)
	// OnError says that the connection has been closed, as writing failed or
	// the handler panicked.
	OnError(err error)
}

type connState uint8

const (
	open       connState = iota
	inputEnded           // the handler has yet to hear of it
	writeOnly
	failed    // the handler has yet to hear of it
	lingering // closed, with bytes still to send
	closed
)

type interest uint8

const (
	wantRead interest = 1 << iota
	wantWrite
)

// Conn is a non-blocking connection. It holds buffers only while bytes are in flight.
type Conn struct {
	loop    *Loop // nil between Detach and Attach
	handler Handler
	tls     *tls.Conn
	err     error // why input ended or the connection failed

	in      ring.Ring
	want    int // from OnData
	backlog ring.Ring

	// Output since the last flush is built, then borrowed.
	built    *bytebufferpool.ByteBuffer
	borrowed []byte

	fd       int32
	readSize int32 // the ring to start with, going by recent reads
	budget   int32 // bytes that TLS may still read from the socket in this event

	state    connState
	interest interest
	// unflushed and resuming mirror membership of the loop's lists.
	unflushed, resuming bool
	// decrypted says that TLS may hold input that the poller cannot see.
	decrypted bool
	// shutting says that CloseWrite is waiting for the backlog.
	shutting bool
}

// Attach puts a new or detached connection on the loop. Failure is reported
// to the handler.
func (l *Loop) Attach(c *Conn, h Handler) {
	c.loop, c.handler = l, h
	if missing := int(c.fd) + 1 - len(l.conns); missing > 0 {
		l.conns = append(l.conns, make([]*Conn, missing)...)
	}
	l.conns[c.fd] = c
	c.watch()
	c.Resume()
}

// Detach takes the connection off its loop, to Attach it to another. It must
// not be called from the connection's own OnData.
func (c *Conn) Detach() {
	c.Flush()
	c.leaveLoop()
}

func (c *Conn) leaveLoop() {
	l := c.loop
	_ = c.setInterest(0) // fails only for a descriptor that is not watched
	if c.unflushed {
		l.unflushed[slices.Index(l.unflushed, c)] = nil
	}
	if c.resuming {
		l.resumed[slices.Index(l.resumed, c)] = nil
	}
	c.unflushed, c.resuming = false, false
	l.conns[c.fd], c.loop = nil, nil
}

// Resume offers the handler its unread bytes again, once the running handler
// has returned.
func (c *Conn) Resume() {
	idle := c.state == open && c.in.Len() == 0 && !c.decrypted
	if !idle && !c.resuming && c.state < lingering && c.loop != nil {
		c.resuming = true
		c.loop.resumed = append(c.loop.resumed, c)
	}
}

// Close sends what has been written, then closes. The handler hears no more.
func (c *Conn) Close() {
	if c.state >= lingering {
		return
	}
	if c.loop == nil {
		c.release()
		return
	}
	c.Flush()
	if c.tls != nil && c.state != failed {
		_ = c.tls.CloseWrite() // only queues the closing alert
		c.sendBacklog()
	}
	if c.state == failed || c.backlog.Len() == 0 {
		c.release()
		return
	}
	c.state = lingering
	c.watch()
	c.loop.After(lingerTime, Func(c.release))
}

// CloseWrite sends what has been written, then ends the output. Input goes on.
func (c *Conn) CloseWrite() {
	c.Flush()
	if c.shutting = c.Congested(); !c.shutting && c.state < failed {
		_ = unix.Shutdown(int(c.fd), unix.SHUT_WR) // a broken socket shows when read
	}
}

func (c *Conn) release() {
	if c.state == closed {
		return
	}
	c.state = closed
	if c.loop != nil {
		c.leaveLoop()
	}
	_ = unix.Close(int(c.fd))
	c.backlog.Reset()
	// The input ring and the built buffer go to the garbage collector, not
	// their pools: a running handler may still hold slices of them.
	c.built, c.borrowed = nil, nil
}

// fail ends the connection. The handler is told later, as it may be running.
func (c *Conn) fail(err error) {
	switch {
	case c.state == lingering:
		c.release()
	case c.state < failed:
		c.state, c.err = failed, err
		c.backlog.Reset()
		c.Resume()
	}
}

// serve tells the handler what has happened.
func (c *Conn) serve() {
	l := c.loop
	defer c.recoverPanic(l)
	if c.state == failed {
		// A peer that says why it is closing makes our next write fail.
		for c.in.Len() < maxReadSize && c.fill() > 0 {
			c.offer(l)
		}
		c.offer(l)
		if c.state == failed {
			c.release()
			c.handler.OnError(c.err)
		}
		return
	}
	c.offer(l)
	for c.decrypted && c.state == open && c.fill() > 0 {
		c.offer(l)
	}
	if c.state == inputEnded && (c.in.Len() == 0 || c.want > 0) {
		c.state = writeOnly
		c.in.Reset()
		c.handler.OnEOF(c.err)
	}
	if c.loop == l {
		c.watch()
	}
}

// recoverPanic confines a handler's panic to its connection.
func (c *Conn) recoverPanic(l *Loop) {
	if cause := recover(); cause != nil {
		err := fmt.Errorf("internal error: %v", cause)
		l.logPanic(err)
		c.release()
		l.run(Func(func() { c.handler.OnError(err) }))
	}
}

// watch asks the poller for the events that the connection can act on.
func (c *Conn) watch() {
	var want interest
	if c.state == open && c.hasRoom() {
		want = wantRead
	}
	if c.backlog.Len() > 0 {
		want |= wantWrite
	}
	if err := c.setInterest(want); err != nil {
		c.fail(err)
	}
}

// setInterest deletes and adds, as the poller cannot modify to write-only.
func (c *Conn) setInterest(want interest) error {
	if want == c.interest {
		return nil
	}
	poller, attachment := c.loop.poller, netpoll.PollAttachment{FD: int(c.fd)}
	var err error
	if c.interest != 0 {
		err = poller.Delete(attachment.FD)
	}
	c.interest = want
	switch want {
	case wantRead:
		return errors.Join(err, poller.AddRead(&attachment, edgeTriggered))
	case wantWrite:
		return errors.Join(err, poller.AddWrite(&attachment, edgeTriggered))
	case wantRead | wantWrite:
		return errors.Join(err, poller.AddReadWrite(&attachment, edgeTriggered))
	}
	return err
}

// endInput notes why nothing more can be read.
func (c *Conn) endInput(err error) {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF // TLS without a closing alert
	}
	if c.state == open {
		c.state, c.err = inputEnded, err
	}
}
