package loop_test

import (
	"bytes"
	"crypto/tls"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/pgshunt/pgshunt/internal/loop"
	"github.com/pgshunt/pgshunt/internal/pgtest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startLoop(t *testing.T) *loop.Loop {
	l := must(loop.New(slog.New(slog.DiscardHandler)))
	done := make(chan error)
	go func() { done <- l.Run() }()
	t.Cleanup(func() {
		l.Stop()
		if err := <-done; err != nil {
			t.Error(err)
		}
		if l.Post(loop.Func(func() {})) {
			t.Error("a stopped loop took a task")
		}
	})
	return l
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// pair returns the two ends of a connection, one ready for a loop.
func pair(t *testing.T, secure bool) (halfCloser, *loop.Conn) {
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer listener.Close()
	var near halfCloser = must(net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(listener.Addr().String()))))
	far := loop.Wrap(must(listener.Accept()))
	if secure {
		certs := pgtest.NewCerts(t)
		client := tls.Client(near, &tls.Config{InsecureSkipVerify: true})
		server := tls.Server(far, &tls.Config{Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(certs.Server.Cert, certs.Server.Key))}})
		go func() { _ = client.Handshake() }() // a failure shows on the other side
		if err := server.Handshake(); err != nil {
			t.Fatal(err)
		}
		near, far = client, server
	}
	t.Cleanup(func() { near.Close() })
	return near, must(loop.Adopt(far, nil))
}

// relay forwards whole records of a fixed size, and panics at one that begins with "panic".
type relay struct {
	to     *loop.Conn
	record int
}

func (r *relay) OnData(in []byte) (n, want int) {
	if bytes.HasPrefix(in, []byte("panic")) {
		panic("as asked")
	}
	if r.to.Congested() {
		return 0, 0
	}
	n = len(in) - len(in)%r.record
	r.to.Forward(in[:n])
	return n, r.record
}

func (r *relay) OnDrain()      { r.to.Resume() }
func (r *relay) OnEOF(error)   { r.to.CloseWrite() }
func (r *relay) OnError(error) { r.to.Close() }

func join(t *testing.T, l *loop.Loop, secure bool, record int) (a, b halfCloser) {
	a, x := pair(t, secure)
	b, y := pair(t, secure)
	l.Call(func() {
		l.Attach(x, &relay{y, record})
		l.Attach(y, &relay{x, record})
	})
	return a, b
}

func TestBothDirectionsFullLoseNothing(t *testing.T) {
	l := startLoop(t)
	data := make([]byte, 12_000_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, secure := range []bool{false, true} {
		for _, record := range []int{1, 3000, 600_000} {
			a, b := join(t, l, secure, record)
			var peers sync.WaitGroup
			for _, conn := range []halfCloser{a, b} {
				peers.Go(func() {
					must(conn.Write(data))
					_ = conn.CloseWrite() // a failure shows as a read that never ends
				})
				peers.Go(func() {
					if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, data) {
						t.Errorf("TLS %t, records of %d: got %d bytes, %v", secure, record, len(got), err)
					}
				})
			}
			peers.Wait()
		}
	}
}

func TestAPanicClosesOnlyItsConnections(t *testing.T) {
	l := startLoop(t)
	a, b := join(t, l, false, 1)
	c, d := join(t, l, false, 1)
	must(a.Write([]byte("panic")))
	for _, conn := range []net.Conn{a, b} {
		if n, err := conn.Read(make([]byte, 1)); err == nil {
			t.Errorf("read %d bytes from a connection that should be closed", n)
		}
	}
	l.Call(func() { panic("in a task") })
	must(c.Write([]byte("fine")))
	if got := must(io.ReadAll(io.LimitReader(d, 4))); string(got) != "fine" {
		t.Errorf("got %q", got)
	}
}

func TestCloseSendsWhatWasWritten(t *testing.T) {
	l := startLoop(t)
	near, far := pair(t, false)
	data := bytes.Repeat([]byte("last words"), 2<<20)
	l.Call(func() {
		l.Attach(far, &relay{far, 1})
		far.Forward(data)
		far.Close()
	})
	if got, err := io.ReadAll(near); err != nil || !bytes.Equal(got, data) {
		t.Errorf("got %d bytes of %d, %v", len(got), len(data), err)
	}
}

// gate leaves its input unread until it is opened.
type gate struct {
	relay
	open    bool
	passing func()
}

func (g *gate) OnData(in []byte) (n, want int) {
	if !g.open {
		return 0, 0
	}
	g.passing()
	return g.relay.OnData(in)
}

func TestHeldOutputWaitsOnlyForResumedHandlers(t *testing.T) {
	l := startLoop(t)
	source, x := pair(t, false)
	sink, y := pair(t, false)
	g := &gate{relay: relay{y, 1}, passing: func() {
		_ = sink.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
		if n, _ := sink.Read(make([]byte, 1)); n > 0 {
			t.Error("held output went ahead by itself")
		}
		_ = sink.SetReadDeadline(time.Time{})
	}}
	l.Call(func() {
		l.Attach(x, g)
		l.Attach(y, &relay{x, 1})
	})
	must(source.Write([]byte("b")))
	for !g.open {
		l.Call(func() {
			if g.open = len(x.Unread()) > 0; g.open {
				must(y.Out().WriteString("a"))
				x.Resume()
				y.Hold()
			}
		})
	}
	l.Call(func() {
		must(y.Out().WriteString("c"))
		y.Hold()
	})
	got := make([]byte, 3)
	if _, err := io.ReadFull(sink, got); err != nil || string(got) != "abc" {
		t.Errorf("got %q, %v", got, err)
	}
}
