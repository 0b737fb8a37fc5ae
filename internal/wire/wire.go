// Package wire reads whole messages from a blocking connection, for the short
// time that a login takes, and keeps whatever it read beyond them.
package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"

	"github.com/pgshunt/pgshunt/codec"
)

// chunk is how much the buffer grows by. A usual login fits in one.
const chunk = 1024

// Reader never overwrites what it has returned, so a message stays valid for
// as long as it is kept. It allocates for bytes that arrive, not for lengths
// that a peer declares.
type Reader struct {
	From   io.Reader
	unread []byte
}

// Next consumes the prefix that split finds in r's input. It reads more for as
// long as split returns codec.ErrIncomplete, so split must bound the size.
func Next[T ~[]byte](r *Reader, split func(unread []byte) (T, error)) (T, error) {
	for {
		prefix, err := split(r.unread)
		if !errors.Is(err, codec.ErrIncomplete) {
			r.unread = r.unread[len(prefix):]
			return prefix, err
		}
		if err := r.fill(); err != nil {
			return nil, err
		}
	}
}

// Peek returns the unread bytes, of which it waits for at least one.
func (r *Reader) Peek() ([]byte, error) {
	for len(r.unread) == 0 {
		if err := r.fill(); err != nil {
			return nil, err
		}
	}
	return r.unread, nil
}

// Buffered returns the number of unread bytes.
func (r *Reader) Buffered() int { return len(r.unread) }

// Rest consumes and returns the unread bytes, or nil, and frees the buffer.
func (r *Reader) Rest() (rest []byte) {
	if len(r.unread) > 0 {
		rest = bytes.Clone(r.unread)
	}
	r.unread = nil
	return rest
}

func (r *Reader) fill() error {
	if cap(r.unread)-len(r.unread) < chunk/4 {
		r.unread = slices.Grow(r.unread, chunk)
	}
	n, err := r.From.Read(r.unread[len(r.unread):cap(r.unread)])
	r.unread = r.unread[:len(r.unread)+n]
	if n > 0 {
		return nil
	}
	return err
}

// Reread returns a connection that yields bytes already read from conn before
// any more. Errors from conn pass through it unwrapped.
func Reread(conn net.Conn, read []byte) net.Conn {
	if len(read) == 0 {
		return conn
	}
	return &rereader{conn, read}
}

type rereader struct {
	net.Conn
	read []byte
}

func (r *rereader) Read(p []byte) (int, error) {
	if r.read == nil {
		return r.Conn.Read(p)
	}
	n := copy(p, r.read)
	if r.read = r.read[n:]; len(r.read) == 0 {
		r.read = nil
	}
	return n, nil
}

// NetConn returns the connection underneath, as tls.Conn's method does.
func (r *rereader) NetConn() net.Conn { return r.Conn }
