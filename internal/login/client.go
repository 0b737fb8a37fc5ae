package login

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/upstream"
	"github.com/pgshunt/pgshunt/internal/wire"
)

// Client is a connection and what it said in its start-up packet.
type Client struct {
	// Net is the connection given to Greet, or a *tls.Conn over it.
	Net net.Conn
	// Addr is the client's address, which a PROXY header may have given.
	Addr net.Addr
	// Cancel is set, and nothing below it, if the client came only to cancel.
	Cancel *Cancel

	// User and Database are cut to 63 bytes, as a server cuts them.
	User, Database string
	// Minor is the protocol version agreed on: 3.Minor.
	Minor int
	// Replication is set for both physical and logical replication.
	Replication bool
	// Params holds the parameters as sent, without user, database and _pq_.*.
	Params []upstream.Param
	// Settings holds what SET can apply, from Params and their options. Each
	// name is in lower case and appears once, with the value that wins.
	Settings []upstream.Param
	// Fixed holds the rest, as start-up parameters: it can be given only then.
	Fixed []upstream.Param

	arrived  time.Time
	socket   net.Conn
	tls      *tls.Conn // Net, if that is encrypted
	in       wire.Reader
	physical bool // physical replication, which is in no database
}

// Cancel is the key in a cancel request.
type Cancel struct {
	PID    uint32
	Secret []byte
}

// Rest returns what was read beyond the login, and frees the read buffer. Call
// it once, after Authenticate.
func (c *Client) Rest() []byte { return c.in.Rest() }

// local reports whether the client is on this machine. A load balancer's own
// loopback is not ours, so the socket must be local as well as the address.
func (c *Client) local() bool {
	return isUnix(c.Addr) || ipOf(c.Addr).IsLoopback() && ipOf(c.socket.RemoteAddr()).IsLoopback()
}

func isUnix(addr net.Addr) bool {
	_, ok := addr.(*net.UnixAddr)
	return ok
}

// ipOf returns an address's IP, which is invalid unless it is a TCP address.
func ipOf(addr net.Addr) netip.Addr {
	tcp, _ := addr.(*net.TCPAddr)
	return tcp.AddrPort().Addr().Unmap().WithZone("")
}

func (c *Client) send(message []byte) error {
	_, err := c.Net.Write(message)
	return err
}

// ask sends an authentication request and returns the client's answer.
func (c *Client) ask(request []byte) (codec.Message, error) {
	if err := c.send(request); err != nil {
		return nil, err
	}
	framer := codec.NewFrontendFramer(codec.MaxAuthBody)
	m, err := wire.Next(&c.in, framer.Next)
	switch {
	case err != nil:
		return nil, malformed("password message", err)
	case m.Type() == codec.TypeTerminate:
		return nil, errors.New("the client left when asked for a password")
	case m.Type() != codec.TypePassword:
		return nil, violation(fmt.Sprintf("expected password response, got message type %d", m.Type()))
	default:
		return m, nil
	}
}

func violation(message string) error { return pgerr.New(pgerr.ProtocolViolation, message, "") }

// malformed turns an error from codec into one for the client, and returns any
// other as it is.
func malformed(what string, err error) error {
	if errors.Is(err, codec.ErrMalformed) || errors.Is(err, codec.ErrTooLarge) {
		return violation(fmt.Sprintf("invalid %s: %v", what, err))
	}
	return err
}
