package login

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/wire"
)

// Greet reads a new connection up to and including its start-up packet or
// cancel request. The caller sets the deadline, and closes the connection.
//
// The Client is never nil: an error that is a *pgconn.PgError is to be sent to
// its Net. Any other means that the client has gone or cannot be spoken to.
func (g *Gate) Greet(conn net.Conn) (*Client, error) {
	c := &Client{Net: conn, Addr: conn.RemoteAddr(), arrived: time.Now(), socket: conn, in: wire.Reader{From: conn}}
	ip, headerMissing := ipOf(c.Addr), false
	if slices.ContainsFunc(g.cfg.ProxyProtocolFrom, func(n config.Network) bool { return n.Contains(ip) }) {
		header, err := wire.Next(&c.in, nextProxyHeader)
		if err == nil && header != nil {
			c.Addr, err = proxiedAddr(header, c.Addr)
		}
		if err != nil {
			return c, malformed("PROXY header", err)
		}
		headerMissing = header == nil
	}
	packet, err := g.negotiate(c)
	switch {
	case err != nil:
		return c, malformed("startup packet", err)
	case packet.Code() == codec.CancelRequestCode: // a peer forwards these with no header
		key, err := codec.DecodeCancelRequest(packet.Body())
		if err != nil {
			return c, fmt.Errorf("invalid cancel request: %w", err)
		}
		c.Cancel = &Cancel{PID: key.ProcessID, Secret: bytes.Clone(key.SecretKey)}
		return c, nil
	case headerMissing:
		// Or every client of a misconfigured balancer would pass for the balancer.
		return c, pgerr.New(pgerr.ProtocolViolation, fmt.Sprintf("expected a PROXY header from %s", ip),
			"The address is in proxy_protocol_from. Turn the PROXY protocol on in the load balancer.")
	default:
		return c, c.start(packet)
	}
}

// negotiate settles encryption, and returns the first packet that is not about it.
func (g *Gate) negotiate(c *Client) (codec.StartupPacket, error) {
	first, err := c.in.Peek()
	if err != nil {
		return nil, err
	}
	if codec.IsTLSHandshake(first) {
		if err := g.startDirectTLS(c); err != nil {
			return nil, err
		}
	}
	var seen []codec.Version
	for {
		packet, err := wire.Next(&c.in, codec.NextStartupPacket)
		if err != nil {
			return nil, err
		}
		code := packet.Code()
		switch {
		case code != codec.SSLRequestCode && code != codec.GSSENCRequestCode:
			return packet, nil
		case slices.Contains(seen, code):
			return nil, violation("encryption was requested twice")
		case c.in.Buffered() > 0:
			// Anyone on the path could have put it there.
			return nil, violation("received unencrypted data after a request for encryption")
		case code == codec.SSLRequestCode && g.tls != nil && c.tls == nil:
			if err = c.send([]byte{'S'}); err == nil {
				err = g.startTLS(c)
			}
			seen = append(seen, codec.GSSENCRequestCode)
		default:
			err = c.send([]byte{'N'})
		}
		if err != nil {
			return nil, err
		}
		seen = append(seen, code)
	}
}

func (g *Gate) startDirectTLS(c *Client) error {
	if g.tls == nil {
		return errors.New("the client began with TLS, and no certificate is configured")
	}
	if err := g.startTLS(c); err != nil {
		return err
	}
	// Without this, a client of another protocol could be led here.
	if c.tls.ConnectionState().NegotiatedProtocol != alpn {
		return violation("received direct SSL connection request without ALPN protocol negotiation extension")
	}
	return nil
}

func (g *Gate) startTLS(c *Client) error {
	conn := tls.Server(wire.Reread(c.Net, c.in.Rest()), g.tls)
	if err := conn.Handshake(); err != nil {
		return fmt.Errorf("TLS handshake: %w", err)
	}
	c.Net, c.tls, c.in.From = conn, conn, conn
	return nil
}

// start takes in a StartupMessage, and tells the client of anything in it that
// is newer than the proxy.
func (c *Client) start(packet codec.StartupPacket) error {
	const newest = codec.Version32
	asked := packet.Code()
	if asked.Major() != newest.Major() {
		return pgerr.New(pgerr.FeatureNotSupported,
			fmt.Sprintf("unsupported frontend protocol %s: server supports %s to %s", asked, codec.Version30, newest), "")
	}
	message, err := codec.DecodeStartupMessage(packet.Body())
	if err != nil {
		return malformed("startup packet", err)
	}
	agreed := min(asked, newest)
	c.Minor = agreed.Minor()
	if unknown := c.takeParams(message); agreed != asked || len(unknown) > 0 {
		if err := c.send(codec.AppendNegotiateProtocolVersion(nil, agreed, unknown...)); err != nil {
			return err
		}
	}
	if c.User == "" {
		return pgerr.New(pgerr.InvalidAuthorization, "no PostgreSQL user name specified in startup packet", "")
	}
	return c.sortParams()
}
