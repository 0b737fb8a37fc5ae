package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/scram"
)

// endpoint is one resolved address of a server, and how to secure it.
type endpoint struct {
	server           *Server
	network, address string
	tls              *tls.Config // nil for plaintext
	optional         bool        // go on in plaintext if the server has no TLS
}

// resolve lists a host's addresses. Leaving that to the dialer would stop at
// the first that accepts, which may be a standby.
func (s *Server) resolve(ctx context.Context, h host) ([]endpoint, error) {
	if h.network == "unix" {
		return []endpoint{{server: s, network: h.network, address: h.address}}, nil
	}
	ips, err := net.DefaultResolver.LookupHost(ctx, h.name)
	_, port, _ := net.SplitHostPort(h.address)
	endpoints := make([]endpoint, len(ips))
	for i, ip := range ips {
		endpoints[i] = endpoint{server: s, network: h.network, address: net.JoinHostPort(ip, port), tls: h.tls}
	}
	return endpoints, err
}

// Addresses looks up every host, and lists what a CancelKey's Address could now be.
func (s *Server) Addresses(ctx context.Context) (addresses []string, err error) {
	for _, h := range *s.hosts.Load() {
		endpoints, err := s.resolve(ctx, h)
		if err != nil {
			return nil, err
		}
		for _, e := range endpoints {
			addresses = append(addresses, e.address)
		}
	}
	return addresses, nil
}

// link is a socket to a server, bounded by a context and by connect_timeout
// until it is released.
type link struct {
	to       endpoint
	conn     net.Conn
	tls      *tls.Conn // conn, if that is encrypted
	loopback bool
	// certified is set once the URL's client certificate has been sent.
	certified bool
	unwatch   func() bool
}

func dial(ctx context.Context, to endpoint, wrap func(net.Conn) net.Conn) (*link, error) {
	dialer := net.Dialer{Timeout: to.server.base.ConnectTimeout}
	raw, err := dialer.DialContext(ctx, to.network, to.address)
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return nil, op.Err // the caller names the address
	} else if err != nil {
		return nil, err
	}
	l := &link{to: to, conn: raw, unwatch: context.AfterFunc(ctx, func() { _ = raw.Close() })}
	if addr, ok := raw.RemoteAddr().(*net.TCPAddr); ok {
		l.loopback = addr.IP.IsLoopback()
	}
	if wrap != nil {
		l.conn = wrap(raw)
	}
	l.restartTimeout()
	return l, nil
}

func (l *link) restartTimeout() {
	if timeout := l.to.server.base.ConnectTimeout; timeout > 0 {
		_ = l.conn.SetDeadline(time.Now().Add(timeout)) // fails only on a closed socket, as the next read will
	}
}

// release lifts the bounds from a link whose work ended with err, and closes
// it unless that work succeeded in time.
func (l *link) release(ctx context.Context, err error) error {
	switch {
	case !l.unwatch():
		err = context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded) && l.to.server.base.ConnectTimeout > 0:
		err = fmt.Errorf("no answer within connect_timeout: %w", err)
	case err == nil:
		err = l.conn.SetDeadline(time.Time{})
	}
	if err != nil {
		_ = l.conn.Close()
	}
	return err
}

// secure starts TLS if the endpoint calls for it.
func (l *link) secure(ctx context.Context) error {
	if l.to.tls == nil {
		return nil
	}
	settings := l.to.server.settings
	direct := settings["sslnegotiation"] == "direct"
	if !direct {
		if offered, err := l.requestTLS(); err != nil || !offered {
			return err
		}
	}
	config := l.to.tls
	if settings["sslcert"] != "" {
		config = config.Clone()
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			l.certified = true
			cert, err := tls.LoadX509KeyPair(settings["sslcert"], settings["sslkey"])
			return &cert, err
		}
	}
	l.tls = tls.Client(l.conn, config)
	l.conn = l.tls
	if err := l.tls.HandshakeContext(ctx); err != nil {
		return fmt.Errorf("TLS handshake: %w", err)
	}
	if direct && l.tls.ConnectionState().NegotiatedProtocol == "" {
		return errors.New("direct TLS reached something that does not speak the postgresql protocol")
	}
	return nil
}

func (l *link) requestTLS() (offered bool, err error) {
	if _, err := l.conn.Write(codec.AppendSSLRequest(nil)); err != nil {
		return false, err
	}
	// Exactly one byte: anything behind it must not pass for encrypted.
	var answer [1]byte
	if _, err := io.ReadFull(l.conn, answer[:]); err != nil {
		return false, fmt.Errorf("asking for TLS: %w", err)
	}
	switch {
	case answer[0] == 'S':
		return true, nil
	case answer[0] != 'N':
		return false, fmt.Errorf("it answered the request for TLS with %q", answer[0])
	case !l.to.optional:
		return false, errors.New("it does not offer TLS, which sslmode requires")
	default:
		return false, nil
	}
}

// binding returns the link's SCRAM channel binding, or nil.
func (l *link) binding() []byte {
	if l.tls == nil || l.to.server.settings["channel_binding"] == "disable" {
		return nil
	}
	return scram.Binding(l.tls.ConnectionState().PeerCertificates[0])
}

// redial returns the endpoint that reaches the same server in the same way.
func (l *link) redial() *endpoint {
	to := l.to
	to.optional = false
	if l.tls == nil {
		to.tls = nil
	}
	return &to
}
