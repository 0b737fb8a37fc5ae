package bench

import (
	"bytes"
	"context"
	"io"
	"net"
	"time"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

// delayRelay stands in for a network: it forwards TCP connections, and holds
// back each reply for a fixed time without limiting their rate.
type delayRelay struct {
	listener net.Listener
}

func startDelayRelay(ctx context.Context, target string, delay time.Duration) (*delayRelay, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(pgtest.Host, "0"))
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go forward(client, target, delay)
		}
	}()
	return &delayRelay{listener}, nil
}

func (r *delayRelay) addr() string { return r.listener.Addr().String() }

// close stops accepting. Connections end when either side closes them.
func (r *delayRelay) close() { r.listener.Close() }

// forward reports a failure as a network would, by closing the connection.
func forward(client net.Conn, target string, delay time.Duration) {
	defer client.Close()
	server, err := net.DialTimeout("tcp", target, startTimeout)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		server.Close()
	}()

	type packet struct {
		data []byte
		due  time.Time
	}
	const packetsInFlight, packetSize = 1024, 64 << 10
	packets := make(chan packet, packetsInFlight)
	go func() {
		defer close(packets)
		buf := make([]byte, packetSize)
		for {
			n, err := server.Read(buf)
			if err != nil {
				return
			}
			packets <- packet{bytes.Clone(buf[:n]), time.Now().Add(delay)}
		}
	}()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		if _, err := client.Write(p.data); err != nil {
			server.Close()
		}
	}
}
